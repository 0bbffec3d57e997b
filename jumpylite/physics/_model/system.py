"""The model as envs see it: read like brax's `sys`, and varied under `vmap`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite import _core
from jumpylite._core import float_dtype, is_tracer
from jumpylite._util.checks import suggestion
from jumpylite._util.types import Array, Arrays, PyTree
from jumpylite.physics._model.changes import refuse_undone, refuse_unsafe, warn_if_ignored
from jumpylite.physics._model.compiled import Handle, Model, kept_with_model
from jumpylite.physics._model.derived import derived
from jumpylite.physics._model.elements import KINDS, Element, describe
from jumpylite.physics._model.looks import Looks, looks_of, with_looks
from jumpylite.physics._model.model_fields import (
    COMPILED_IF_PLAIN,
    DERIVED,
    PARTLY_DERIVED,
    UNIT,
    VARIABLE,
)


class _Actuators(NamedTuple):
    ctrl_range: Array
    gear: Array


@jax.tree_util.register_pytree_with_keys_class
class System:
    """A model, from `physics.load`. It is immutable; `tree_replace` gives a changed copy.

    Every field of `mujoco.MjModel` is an attribute, such as `sys.body_mass` `(nbody,)` and
    `sys.opt.timestep`, and `sys.body('torso').mass` reads by name. As a pytree, its leaves
    are the variable fields that have been replaced. Those that give shapes, places, ranges and the
    softness of contacts are leaves only once they have been given a traced or a batched value.
    """

    _model: Model
    _varied: dict[str, PyTree]  # Arrays, or the entries of an `in_axes`.
    # What was written to the `mj_model` of the System that this came from.
    _looks: Looks
    # If an env keeps this beside a newer `sys`: the attribute's name, and the System that it was.
    _retired: tuple[str, System] | None = None

    def __init__(
        self, model: Model, varied: Arrays | None = None, looks: Looks | None = None
    ) -> None:
        self.__dict__.update(_model=model, _varied=dict(varied or {}), _looks=looks or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in KINDS:
            return self._by_name(name)
        if name in ("vis", "stat"):
            # They can be written to, so they must not be the shared model's.
            return getattr(self.mj_model, name)
        return self._field(name)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A System is immutable. Use sys.tree_replace({{{name!r}: value}}).")

    def _by_name(self, kind: str) -> Callable[..., Element]:
        return functools.partial(Element, self._plain._model.mj, self._own, kind)

    def _field(self, field: str) -> Any:
        if (value := self._own(field)) is not None:
            return value
        follows = field in DERIVED and not DERIVED[field].isdisjoint(self._varied)
        return _read(self._plain._model if follows else self._model, field, float_dtype())

    def _own(self, field: str) -> Array | None:
        """The value of a leaf, or of a constant that follows from traced or batched leaves."""
        if field not in DERIVED:
            return self._varied.get(field)
        sources = {k: x for k, x in self._varied.items() if k in DERIVED[field] and np.ndim(x)}
        if all(self._is_plain(*source) for source in sources.items()):
            return None
        return derived(self._model, field, sources)

    def _is_plain(self, field: str, value: PyTree) -> bool:
        return not is_tracer(value) and np.shape(value) == self._shape_of(field)

    @functools.cached_property
    def _plain(self) -> System:
        return System(self._model, self._varied)._folded()

    @functools.cached_property
    def mj_model(self) -> mujoco.MjModel:
        """A copy of the `MjModel`, with the replaced values.

        Pictures are drawn from it. Writing to it does not change the physics: use `tree_replace`.
        Its attributes show traced and batched values too, but MuJoCo's functions cannot see those.
        """
        mj = with_looks(self._plain._model.mj, self._looks)
        return _Varying(mj, self._plain) if self._plain._varied else mj

    def _current_looks(self) -> Looks:
        if "mj_model" not in self.__dict__:
            return self._looks
        return looks_of(self.mj_model, self._plain._model.mj)

    def _with_leaves(self, varied: Arrays) -> System:
        """The same model with these leaves, which are not checked, in place of its own."""
        return System(self._model, varied, self._current_looks())

    @property
    def opt(self) -> _Options:
        """MuJoCo's options, such as `opt.timestep` `()` and `opt.gravity` `(3,)`."""
        return _Options(self)

    @property
    def init_q(self) -> Array:
        """The start pose `(nq,)`: the model's custom numeric `init_qpos`, or else `qpos0`."""
        mj = self._model.mj
        custom = mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_NUMERIC, "init_qpos")
        return self.qpos0 if custom < 0 else jp.array(mj.numeric(custom).data)

    @property
    def link_names(self) -> list[str]:
        """The names of the bodies that have a joint, in the order of a state's `x` and `xd`."""
        return [self._model.mj.body(body).name for body in self._model.layout.bodies]

    @property
    def actuator(self) -> _Actuators:
        """`actuator.ctrl_range` `(nu, 2)`, infinite if unlimited, and `actuator.gear` `(nu,)`."""
        mj = self._model.mj
        limits = np.where(
            mj.actuator_ctrllimited[:, None], mj.actuator_ctrlrange, [-np.inf, np.inf]
        )
        return _Actuators(ctrl_range=jp.array(limits), gear=self.actuator_gear[..., 0])

    def q_size(self) -> int:
        """The number of joint positions, `nq`."""
        return self._model.mj.nq

    def qd_size(self) -> int:
        """The number of joint velocities, `nv`."""
        return self._model.mj.nv

    def act_size(self) -> int:
        """The number of controls, `nu`."""
        return self._model.mj.nu

    def num_links(self) -> int:
        """The number of links."""
        return len(self._model.layout.bodies)

    def replace(self, **changes: PyTree) -> System:
        """`tree_replace`, with keywords."""
        return self.tree_replace(changes)

    def tree_replace(self, changes: Mapping[str, PyTree]) -> System:
        """Return a copy with fields changed, such as `{'body_mass': m, 'opt.timestep': 0.01}`.

        A parameter takes a plain value of its own shape. Only some take traced or batched values:
        masses and inertias, gravity, the friction, softness, size and place of geoms, and the like.
        The error for any other lists them all. A change that needs the model to be compiled again
        raises an error, and one that MuJoCo would ignore gives a warning.

        Derived constants are recomputed, as by `mj_setConst`. What the compiler filled in stays
        until you replace it: a damping from `dampratio`, a spring from `springdamper`, the rest
        length of a tendon, `qpos_spring`, keyframes and `stat`.
        """
        varied, given = dict(self._varied), {}
        for field, value in changes.items():
            if field in VARIABLE and (value is None or type(value) is int):
                varied[field] = value  # An entry of vmap's in_axes.
            else:
                given[field] = self._checked(field, value)
        fixed = {}
        for field, value in given.items():
            compiled = field in COMPILED_IF_PLAIN and field not in varied
            if field in VARIABLE and not (compiled and self._is_plain(field, value)):
                varied[field] = value
            elif field not in DERIVED or field in PARTLY_DERIVED:
                fixed[field] = value
        new = System(
            self._model.edited(fixed) if fixed else self._model,
            {name: value for name, value in varied.items() if value is not None},
            {name: x for name, x in self._current_looks().items() if name not in changes},
        )
        for field, value in given.items():
            if field in DERIVED:
                refuse_undone(self._plain._model, new._plain._model, field, np.asarray(value))
            warn_if_ignored(self._model.mj, new._model.mj, field, value, {*changes, *varied})
        return new

    def _checked(self, field: str, value: PyTree) -> Array:
        """`value` as the model will hold it, or an error if `field` cannot take it."""
        shape = self._shape_of(field)
        if isinstance(value, (list, tuple)):
            is_real = np.asarray(getattr(*self._model.owner(field))).dtype.kind == "f"
            value = jp.asarray(value, float) if is_real else np.asarray(value)
        if field not in VARIABLE and (is_tracer(value) or np.ndim(value) > len(shape)):
            raise ValueError(
                f"{field!r} cannot vary between envs or episodes. Give it one plain value "
                f"of shape {shape}, or vary only {', '.join(VARIABLE)}."
            )
        if np.shape(value)[np.ndim(value) - len(shape) :] != shape:
            raise ValueError(f"{field!r} has shape {shape}, got {np.shape(value)}.")
        if field in UNIT:
            value = self._normalized(field, value)
        if not is_tracer(value):
            # An option may be a member of one of MuJoCo's enums.
            number = int(value) if hasattr(type(value), "__members__") else value
            refuse_unsafe(self._model, field, np.asarray(number))
        if field in VARIABLE and isinstance(value, np.ndarray):
            value = value.copy().view(_core.Array)  # The caller may go on to write to its own.
            value.flags.writeable = False
        return value

    def _normalized(self, field: str, value: PyTree) -> Array:
        if self._is_plain(field, value) and field not in self._varied:
            value = np.asarray(value, np.float64)
        if not is_tracer(value) and (zeros := np.nonzero(~np.asarray(value).any(-1))[-1]).size:
            where = describe(self._model.mj, field, zeros[0])
            raise ValueError(f"{field!r} is all zeros for {where}, which gives no direction.")
        return value / (value * value).sum(-1, keepdims=True) ** 0.5

    def _shape_of(self, field: str) -> tuple[int, ...]:
        owner, name = self._model.owner(field)
        value = getattr(owner, name, ())
        is_option = owner is not self._model.mj and isinstance(value, (int, float))
        if not (is_option or isinstance(value, np.ndarray)):
            fields = [*dir(self._model.mj), *(f"opt.{name}" for name in dir(self._model.mj.opt))]
            raise ValueError(
                f"{field!r} is not a field that can be replaced. Use MjModel's names, such as "
                f"'body_mass' or 'opt.timestep'.{suggestion(field, fields)}"
            )
        return np.shape(value)

    def _folded(self) -> System:
        """The same model with its plain replaced values compiled in, which steps faster."""
        plain = {k: np.asarray(x) for k, x in self._varied.items() if self._is_plain(k, x)}
        if not plain:
            return self
        rest = {field: value for field, value in self._varied.items() if field not in plain}
        return System(self._model.edited(plain), rest, self._current_looks())

    def tree_flatten_with_keys(self) -> tuple[list[tuple], Handle]:
        """For JAX. A field that was not replaced is None, which has no leaves."""
        return self._keyed(), self._model.handle

    @classmethod
    def tree_unflatten(cls, model: Handle, values: list[Array | None]) -> System:
        """For JAX."""
        return cls._of_leaves(model.model(), values)

    def _keyed(self) -> list[tuple]:
        return [(jax.tree_util.GetAttrKey(field), self._varied.get(field)) for field in VARIABLE]

    @classmethod
    def _of_leaves(cls, model: Model, values: list[Array | None]) -> Self:
        return cls(model, {f: v for f, v in zip(VARIABLE, values, strict=True) if v is not None})


@kept_with_model
def _read(model: Model, field: str, precision: np.dtype) -> Any:
    owner, name = model.owner(field)
    if not hasattr(owner, name):
        raise AttributeError(f"The model has no field {field!r}.{suggestion(name, dir(owner))}")
    value = getattr(owner, name)
    if callable(value):  # Such as `bind`, which could write to the model that kernels are named by.
        raise AttributeError(
            f"A System has MjModel's fields, but not its method {name!r}. Read by name, as in "
            "sys.body('torso').mass, and change values with sys.tree_replace."
        )
    if not isinstance(value, np.ndarray):
        return value
    array: Any = jp.array(value, precision if value.dtype.kind == "f" else None)
    array.flags.writeable = False
    return array


class _Varying(mujoco.MjModel):
    """An `MjModel` that reads from `sys` the traced or batched values, which it cannot hold."""

    def __init__(self, mj: mujoco.MjModel, sys: System) -> None:
        self.__setstate__(mj.__getstate__())
        self._sys = sys

    def __getattribute__(self, name: str) -> Any:
        if name in KINDS or name == "actuator":
            return self._sys._by_name(name)
        if name == "opt" and "opt.gravity" in self._sys._varied:
            return self._sys.opt
        own = None if name.startswith("_") else self._sys._own(name)
        return super().__getattribute__(name) if own is None else own

    def __reduce__(self) -> tuple:
        return _Varying, (copy.copy(self), self._sys)


class _Options:
    def __init__(self, sys: System) -> None:
        self.__dict__["_sys"] = sys

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._sys, f"opt.{name}", value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._sys._field(f"opt.{name}")
