"""Our engines in MJX's place."""

import copy
from collections.abc import Iterable

import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._util.types import Array, ArrayLike
from jumpylite.interop.playground._calls import Physics
from jumpylite.interop.playground._data import TIMES, Data
from jumpylite.interop.playground._model import Models

APPLIED_FORCES = ("qfrc_applied", "xfrc_applied")


def blank_data(mj: mujoco.MjModel, sys: physics.System, fields: Iterable[str]) -> Data:
    """What `mjx.make_data` gives, in NumPy, with the standard fields and `fields`."""
    # The C engine, because it has nothing to compile.
    state = physics.init(sys, sys.qpos0, np.zeros(sys.nv), fields=fields, backend="mujoco")
    fresh = mujoco.MjData(mj)
    values = {name: np.array(getattr(fresh, name, x)) for name, x in state._fields.items()}
    return Data(values, state._links)  # type: ignore[arg-type]


class Simulation(Physics):
    """Carries out an env's calls on `backend`, with data that holds `fields`."""

    def __init__(
        self, mj: mujoco.MjModel, models: Models, fields: Iterable[str], backend: physics.Backend
    ) -> None:
        super().__init__(mj)
        self.models, self.fields, self.backend = models, frozenset(fields), backend
        self.kind = self._outline, self.fields, backend
        self._blank = blank_data(mj, models._sys, self.fields)

    def on(self, models: Models) -> "Simulation":
        """The same for other models."""
        changed = copy.copy(self)
        changed.models = models
        return changed

    def make_data(self, model: mujoco.MjModel | mjx.Model) -> Data:
        # An `MjModel` cannot hold the traced values that the env may have been given as `sys`.
        stands_in = self.models.assigned and isinstance(model, mujoco.MjModel)
        source = self.models._sys if stands_in else model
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
        state = physics.forward(self.models.sys_for(model), self._ours(data), self.backend)
        return Data(state._fields, state._links)

    def step(self, model: mjx.Model, data: Data | mjx.Data, action: Array, count: int) -> Data:
        sys = self.models.sys_for(model)
        state = physics.step(sys, self._ours(data), action, count, self.backend)
        return Data(state._fields, state._links)

    def _ours(self, data: Data | mjx.Data) -> physics.State:
        """`data`, which may be MJX's: from the env before it was adapted, or made in advance."""
        if isinstance(data, physics.State):
            return data
        for name in set(APPLIED_FORCES) - self.fields:
            if not is_tracer(force := getattr(data, name)) and force.any():
                raise self._blank._missing(name)
        names = self._blank._fields.keys() & vars(data).keys()
        values = {name: getattr(data, name) for name in names}
        return self._blank_with().replace(
            **{
                k: np.array(x) if k in TIMES and not is_tracer(x) else jnp.array(x, float)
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
