"""Our `mjx` for a Playground env, which keeps MJX's model, and holds only the fields it uses."""

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterable
from types import ModuleType
from typing import Self

import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx
from mujoco_playground._src import mjx_env

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._env.pose_check import Spy
from jumpylite._util.types import Array, ArrayLike, PyTree
from jumpylite.interop import mjx as ours
from jumpylite.interop._shared.adapted_data import noted, survey_token
from jumpylite.interop._shared.adapted_model import Adaptation
from jumpylite.interop._shared.redirection import redirected
from jumpylite.interop.mjx import Data
from jumpylite.interop.playground._model import outline, updated

_STAGES = "kinematics", "com_pos", "com_vel", "camlight", "collision"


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
        changed._blank = Data.of(Data._blank(sys, changed.fields), physics.System(sys._model))
        return changed

    def answering(self) -> contextlib.AbstractContextManager[None]:
        """Within this, the thread's calls of MJX on the env's model come here."""

        def steps(m: mjx.Model, data: Data, action: Array, n_substeps: int = 1) -> Data:
            return self.step(m, data, action, int(n_substeps)) if n_substeps else data

        def call(module: ModuleType, name: str, *args: object, **named: object) -> PyTree:
            model, *rest = args or [named.pop("model" if module is mjx_env else "m")]
            function = answers[module, name] if self.simulates(model) else vars(module)[name]
            return function(model, *rest, **named)

        answers: dict[tuple[ModuleType, str], Callable[..., PyTree]] = {
            (mjx, "make_data"): self.make_data,
            (mjx, "forward"): lambda m, d: self.forward(m, d),
            (mjx, "step"): lambda m, d: self.step(m, d, d.ctrl, 1),
            (mjx_env, "step"): steps,  # Its own loop over `mjx.step` would be slower.
            **{(mjx, name): functools.partial(self._stage, name) for name in (*_STAGES, "ray")},
        }
        stand_ins = {place: functools.partial(call, *place) for place in answers}
        return redirected(stand_ins, (self.kind, survey_token()))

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
        return self._blank_with(**Data._start(source))

    def _blank_with(self, **values: ArrayLike) -> Data:
        fields = {k: jnp.array(values.get(k, x), float) for k, x in self._blank._fields.items()}
        return Data(fields, self._blank._links)

    def forward(self, model: mjx.Model, data: Data | mjx.Data) -> Data:
        """`data` with its derived fields computed."""
        return self._run(ours.forward, model, data)

    def step(self, model: mjx.Model, data: Data | mjx.Data, action: Array, count: int) -> Data:
        """`data` after `count` timesteps under the controls `action`."""
        return self._run(lambda m, d: d._stepped(m, action, count), model, data)

    def _stage(self, name: str, m: mjx.Model, d: PyTree, *args: object, **named: object) -> PyTree:
        if not isinstance(d, physics.State):  # MJX's own data stays MJX's until it is simulated.
            return vars(mjx)[name](m, d, *args, **named)
        if name == "ray":
            return ours.ray(ours.Model(self.sys_for(m)), self._ours(d), *args, **named)  # type: ignore[arg-type]
        return self._run(getattr(ours, name), m, d)

    def _run(
        self, call: Callable[[ours.Model, Data], Data], model: mjx.Model, data: Data | mjx.Data
    ) -> Data:
        if survey_token():  # A survey needs only the shapes, which stay as they are.
            return self._ours(data)
        return call(ours.Model(self.sys_for(model), self.backend), self._ours(data))

    def _ours(self, data: Data | mjx.Data) -> Data:
        """`data`, which may be MJX's: from the env before it was adapted, or made in advance."""
        if isinstance(data, physics.State):
            return Data(data._fields, self._blank._links)
        # A survey cannot see what the env writes to MJX's data, so it notes both forces.
        for name in {"qfrc_applied", "xfrc_applied"} - self.fields:
            if not noted(name) and not is_tracer(force := getattr(data, name)) and force.any():
                raise self._blank._missing(name)
        names = self._blank._fields.keys() & vars(data).keys()
        values = {name: getattr(data, name) for name in names}
        for name, x in values.items():
            is_exact = name in physics._clock.TIMED and not is_tracer(x)
            values[name] = np.array(x) if is_exact else jnp.array(x, float)
        return self._blank_with().replace(**values)


class Spied(Simulation):
    """Shows a spy each pose that `forward` is given, and the result."""

    def __init__(self, simulation: Simulation, spy: Spy) -> None:
        vars(self).update(vars(simulation), kind=object())  # A trace would leave the spy out.
        self._spy = spy

    def forward(self, model: mjx.Model, data: Data | mjx.Data) -> Data:
        return self._spy((data.qpos, data.qvel), super().forward(model, data))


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
