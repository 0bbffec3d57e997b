"""A compiled MuJoCo model as a constant that caches and JAX can compare."""

from __future__ import annotations

import copy
import functools
import hashlib
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Concatenate, ParamSpec, TypeVar

import mujoco
import numpy as np

from jumpylite._util.types import ArrayLike
from jumpylite.physics._model.parts import Directory
from jumpylite.physics._model.state import Layout


def disable_log_file() -> None:
    """Stop MuJoCo from writing MUJOCO_LOG.TXT into the working directory, in this process."""
    config = mujoco.MjLogConfig.get()
    if config.logfile == "MUJOCO_LOG.TXT":  # A file that the user chose stays.
        config.logto_file = False
        config.set()


_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


class _Shelf(dict[Hashable, object]):
    """What has been worked out for a model. It lasts as long as any equal model does."""


_shelves: weakref.WeakValueDictionary[tuple, _Shelf] = weakref.WeakValueDictionary()


def kept_with_model(
    function: Callable[Concatenate[Model, _Rest], _Result],
) -> Callable[Concatenate[Model, _Rest], _Result]:
    """Cache a function of a model and of hashable positional arguments, until the model goes."""

    @functools.wraps(function)
    def cached(model: Model, *arguments: _Rest.args, **_: _Rest.kwargs) -> _Result:
        shelf, key = model.shelf, (function, arguments)
        if key not in shelf:  # If two threads come here, both get the first one's result.
            shelf.setdefault(key, function(model, *arguments, **_))
        return shelf[key]  # type: ignore[return-value]

    return cached


class Model:
    """An `MjModel` that nobody changes. Equal contents share scratch memory and compiled code.

    Attributes:
        is_current: `mj_setConst` is known to have run on it, which saves a copy to find that out.
    """

    def __init__(self, mj: mujoco.MjModel, is_current: bool = False) -> None:
        self.mj, self.is_current = mj, is_current

    @functools.cached_property
    def layout(self) -> Layout:
        mj = self.mj
        # As in brax, a link is a body with a joint; other bodies are part of their parents.
        bodies = np.flatnonzero(mj.body_jntnum)
        ends = mj.sensor_adr + mj.sensor_dim
        names = [mj.sensor(index).name for index in range(mj.nsensor)]
        sensors = zip(names, mj.sensor_adr.tolist(), ends.tolist(), strict=True)
        return Layout(
            tuple(bodies.tolist()),
            tuple(mj.body_rootid[bodies].tolist()),
            tuple(sensor for sensor in sensors if sensor[0]),
            Directory(mj),
        )

    @functools.cached_property
    def binary(self) -> np.ndarray:
        """The model in MuJoCo's binary format."""
        buffer = np.zeros(mujoco.mj_sizeModel(self.mj), np.uint8)
        mujoco.mj_saveModel(self.mj, None, buffer)
        return buffer

    @functools.cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(self.binary.data).digest()

    @functools.cached_property
    def shelf(self) -> _Shelf:
        return _shelves.setdefault(("loaded", self._digest), _Shelf())

    @functools.cached_property
    def planned(self) -> Model:
        """This model as plans hold it, with a shelf apart.

        JAX keeps a trace for as long as its function lives, and a trace holds plans. If a plan led
        back to the shelf that holds that function, neither would ever be freed.
        """
        twin = Model(self.mj, self.is_current)
        shelf = _shelves.setdefault(("planned", self._digest), _Shelf())
        vars(twin).update(binary=self.binary, _digest=self._digest, shelf=shelf)
        return twin

    @functools.cached_property
    def handle(self) -> Handle:
        return Handle(self)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._digest == other._digest

    def __reduce__(self) -> tuple:
        return Model, (self.mj,)

    def __deepcopy__(self, memo: dict) -> Model:
        return self

    def owner(self, field: str) -> tuple[object, str]:
        """Split `'opt.gravity'` or `'body_mass'` into an object and its attribute."""
        return (self.mj.opt, field[4:]) if field.startswith("opt.") else (self.mj, field)

    def checked(self) -> Model:
        """This model, or an error if no engine could step it rightly."""
        opt = self.mj.opt
        if not 0 < opt.timestep < np.inf:
            raise ValueError(f"The model's timestep must be positive, got {opt.timestep}.")
        for flag in ("sleep", "ipc"):
            if opt.enableflags & getattr(mujoco.mjtEnableBit, f"mjENBL_{flag.upper()}"):
                raise ValueError(
                    f"The model enables {flag}, for which MuJoCo keeps data between steps that a "
                    f'state cannot hold. Remove <flag {flag}="enable"/>.'
                )
        if (flexes := np.flatnonzero(self.mj.flex_ipc)).size:
            name = mujoco.mj_id2name(self.mj, mujoco.mjtObj.mjOBJ_FLEX, flexes[0])
            raise ValueError(
                f"The flex {name or int(flexes[0])!r} has ipc contact, for which MuJoCo keeps data "
                'between steps that a state cannot hold. Remove ipc="true" from its <contact>.'
            )
        return self

    def edited(self, changes: Mapping[str, ArrayLike]) -> Model:
        """A model with these fields changed, and the constants derived from them up to date."""
        model = Model(mj := copy.copy(self.mj), is_current=True)
        for field, value in changes.items():
            owner, name = model.owner(field)
            setattr(owner, name, value if np.ndim(value) else type(getattr(owner, name))(value))
        if "body_ipos" in changes or "body_iquat" in changes:
            moved = mj.body_ipos.any(axis=1) | mj.body_iquat[:, 1:].any(axis=1)
            mj.body_simple[moved & needlessly_simple(mj)] = 0
        try:
            mujoco.mj_setConst(model.checked().mj, mujoco.MjData(mj))
        except mujoco.FatalError as error:
            raise ValueError(
                f"MuJoCo cannot take this change to {', '.join(map(repr, changes))} ({error}). "
                "Change the model file, or an MjSpec of it, and load that."
            ) from None
        return model


class Handle:
    """Stands for a model in the structure of a pytree, and does not keep its shelf alive.

    JAX holds on to the structures of thousands of past arguments. But a structure may be all that
    is left of a model, as when a jitted function returns a new one, so this holds the `MjModel`.
    """

    def __init__(self, model: Model) -> None:
        _ = model.shelf  # So that what is worked out under an equal handle lasts with this model.
        self._mj, self._digest, self._held = model.mj, model._digest, weakref.ref(model)

    def model(self) -> Model:
        """The model, or an equal one if it has been freed."""
        if (model := self._held()) is None:
            self._held = weakref.ref(model := Model(self._mj))
            vars(model).update(_digest=self._digest, handle=self)
        return model

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._digest == other._digest

    def __reduce__(self) -> tuple:
        return Handle, (self.model(),)


def needlessly_simple(mj: mujoco.MjModel) -> np.ndarray:
    """The "simple" bodies without joints. The flag saves nothing, and pins the centre of mass."""
    return (mj.body_simple != 0) & (mj.body_dofnum == 0) & (np.arange(mj.nbody) > 0)
