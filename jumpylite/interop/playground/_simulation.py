"""What stands in for MJX under Playground's envs: our physics state, and our engines."""

import copy
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._core.leaves import as_float
from jumpylite._util.types import Array, ArrayLike, Shape
from jumpylite.interop._shared.adapted_data import AdaptedData, noted, survey_token
from jumpylite.interop._shared.adapted_model import Adaptation
from jumpylite.interop.playground._model import outline, updated

_TIMES = ("time", "history")
# A state holds these whenever the model has any, so they are empty if it does not.
_EMPTY: dict[str, Shape] = {
    "act": (0,),
    "eq_active": (0,),
    "mocap_pos": (0, 3),
    "mocap_quat": (0, 4),
    "userdata": (0,),
}


@jax.tree_util.register_pytree_with_keys_class
class Data(AdaptedData):
    """Stands for `mjx.Data`."""

    __slots__ = ()
    _WITHOUT_MJX = (
        "Read an MjData field as data.cfrc_ext. Of MJX's "
        "functions, mjx.make_data, mjx.forward and mjx.step work inside the env's reset and step, "
        "if they are called by those full names. Outside, use physics.forward(env.sys, data)."
    )

    def _absent(self, name: str) -> Array:
        if name in _EMPTY:
            return jnp.zeros(self.qpos.shape[:-1] + _EMPTY[name])
        if name == "xfrc_applied" and not noted(name):
            # Nothing can have set these. Playground's renderer reads them.
            return jnp.zeros((*self.xpos.shape[:-1], 6))
        return super()._absent(name)

    def __getitem__(self, index: object) -> Self:
        return jax.tree.map(operator.itemgetter(index), self)

    def replace(self, **changes: ArrayLike) -> Self:
        held = {}
        for name, value in changes.items():
            if name in self._fields:
                # A float as a step returns it, so that a scan can carry it. But `physics.State`
                # must see all the digits of a time.
                exact = name in _TIMES and isinstance(value, (np.ndarray, np.floating))
                held[name] = value if exact else as_float(value)
            elif name not in _EMPTY and not noted(name):
                raise self._missing(name)
        return super().replace(**held)


class Simulation(Adaptation):
    """What answers in MJX's place for an env's model, and for changed copies of it.

    Attributes:
        kind: equal for any two that give a function the same trace.
        source: what the env's `mj_model` stood for when it was last in step.
    """

    fields = frozenset({"ctrl"})
    kind: Hashable
    _blank: Data  # What `mjx.make_data` gives, in NumPy.
    _assigned = False  # Whether the first model came from its `System`, and not the reverse.

    def __init__(self, model: mjx.Model, sys: physics.System) -> None:
        super().__init__(model, sys)
        self.source, self._outline = sys, outline(sys._model.mj)

    def holding(self, fields: Iterable[str], backend: physics.Backend) -> Self:
        changed, sys = super().holding(fields, backend), self._first[1]
        changed.kind = self._outline, changed.fields, backend
        # The C engine, because it has nothing to compile.
        rest = sys.qpos0, np.zeros(sys.nv)
        state = physics.init(sys, *rest, fields=changed.fields, backend="mujoco")
        fresh = mujoco.MjData(sys._model.mj)
        values = {name: np.array(getattr(fresh, name, x)) for name, x in state._fields.items()}
        changed._blank = Data(values, Data.of(state, sys)._links)  # type: ignore[arg-type]
        return changed

    def given(self, sys: physics.System, model: mjx.Model) -> Self:
        """The same for an env that is given `sys`, which has made its MJX model `model`."""
        changed = copy.copy(self)
        changed._first = changed._last = model, sys
        changed._assigned = True
        return changed

    def simulates(self, model: mujoco.MjModel | mjx.Model) -> bool:
        """False for a second model, such as one that an env plans with. That stays on MJX."""
        return outline(model) == self._outline

    def _translated(self, model: mjx.Model) -> physics.System:
        if is_tracer(model.opt.timestep) and is_tracer(model.opt.tolerance):
            raise ValueError(
                "This mjx.Model has been an argument of jit, scan or the like, which hides all of "
                "its values, and our engines are compiled for them. Let the function read "
                "self.mjx_model instead of taking it as an argument."
            )
        first, sys = self._first
        return updated(sys, first, model)

    def make_data(self, model: mujoco.MjModel | mjx.Model, *args: object, **sizes: object) -> Data:
        """The model's default inputs. As in MJX, the derived fields are zero."""
        # An `MjModel` cannot hold the traced values that the env may have been given as `sys`.
        source = self._first[1] if self._assigned and isinstance(model, mujoco.MjModel) else model
        mocap = np.flatnonzero(np.asarray(model.body_mocapid) >= 0)
        return self._blank_with(
            qpos=source.qpos0,
            eq_active=source.eq_active0,
            mocap_pos=source.body_pos[mocap],
            mocap_quat=source.body_quat[mocap],
        )

    def _blank_with(self, **values: ArrayLike) -> Data:
        fields = {k: jnp.array(values.get(k, x), float) for k, x in self._blank._fields.items()}
        return Data(fields, self._blank._links)

    def forward(self, model: mjx.Model, data: Data | mjx.Data) -> Data:
        """`data` with its derived fields computed."""
        return self._run(physics.forward, model, data)

    def step(self, model: mjx.Model, data: Data | mjx.Data, action: Array, count: int) -> Data:
        """`data` after `count` timesteps under the controls `action`."""
        return self._run(physics.step, model, data, action, count)

    def _run(
        self,
        call: Callable[..., physics.State],
        model: mjx.Model,
        data: Data | mjx.Data,
        *args: object,
    ) -> Data:
        state = self._ours(data)
        if survey_token():  # A survey needs only the shapes, which stay as they are.
            return Data(state._fields, state._links)
        return Data.of(call(sys := self.sys_for(model), state, *args, self.backend), sys)

    def _ours(self, data: Data | mjx.Data) -> physics.State:
        """`data`, which may be MJX's: from the env before it was adapted, or made in advance."""
        if isinstance(data, physics.State):
            return data
        # A survey cannot see what the env writes to MJX's data, so it notes both forces.
        for name in {"qfrc_applied", "xfrc_applied"} - self.fields:
            if not noted(name) and not is_tracer(force := getattr(data, name)) and force.any():
                raise self._blank._missing(name)
        names = self._blank._fields.keys() & vars(data).keys()
        values = {name: getattr(data, name) for name in names}
        return self._blank_with().replace(
            **{
                k: np.array(x) if k in _TIMES and not is_tracer(x) else jnp.array(x, float)
                for k, x in values.items()
            }
        )


class Posing(Simulation):
    """Puts a pose into the data that `forward` is given, and lists the env's `calls`."""

    def __init__(self, simulation: Simulation, q: Array, qd: Array) -> None:
        vars(self).update(vars(simulation), kind=object())  # A trace would hold this pose.
        self._pose = {"qpos": q, "qvel": qd}
        self.calls: list[str] = []

    def forward(self, model: mjx.Model, data: Data | mjx.Data) -> Data:
        self.calls.append("forward")
        return super().forward(model, self._ours(data).replace(**self._pose))

    def step(self, model: mjx.Model, data: Data | mjx.Data, action: Array, count: int) -> Data:
        self.calls.append("step")
        return super().step(model, data, action, count)
