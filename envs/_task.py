"""What the MuJoCo tasks share. A task says what is observed, what is rewarded and when it ends."""

from __future__ import annotations

import abc
import dataclasses
import functools
import importlib.util
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import mujoco

import jumpylite as jp
from jumpylite import _noise, physics
from jumpylite._checks import positive_int
from jumpylite.envs._guard import checked_action
from jumpylite.envs._options import check_options
from jumpylite.envs._pipeline import PipelineEnv
from jumpylite.protocol import State

ModelFile = str | os.PathLike[str]
Terms = dict[str, Any]


@dataclasses.dataclass(eq=False, kw_only=True)
class Task(PipelineEnv):
    """A task whose definition and options are those of its Gymnasium v5 namesake."""

    default_episode_length: ClassVar[int] = 1000
    # The MjData fields that the task needs beyond the standard ones.
    _reads: ClassVar[tuple[str, ...]] = ()
    # For a model whose own view is a poor one: the camera's distance, elevation and target.
    _view: ClassVar[tuple[float, float, tuple[float, ...]] | None] = None
    # Unannotated, so that they are options only of the tasks that declare them.
    healthy_reward = 1.0
    terminate_when_unhealthy = True

    xml_file: ModelFile
    frame_skip: int
    default_camera_config: dict[str, Any] | None = None
    fields: Sequence[str] = ()
    backend: dataclasses.InitVar[str] = "auto"

    def __post_init__(self, backend: str) -> None:
        check_options(self)
        positive_int("frame_skip", self.frame_skip)
        extra = [self.fields] if isinstance(self.fields, str) else self.fields
        PipelineEnv.__init__(
            self, _load(self.xml_file), backend, self.frame_skip, fields=(*self._reads, *extra)
        )
        # Also finds a model or an option that does not suit the task, before any tracing.
        rest = self.pipeline_init(self.sys.qpos0, jp.zeros(self.sys.nv))
        self._metric_names = tuple(self._judge(rest, rest, jp.zeros(self.action_size))[2])

    @functools.cached_property
    def action_range(self) -> tuple[Any, Any]:
        """The bounds `(low, high)` of an action, each `(action_size,)`."""
        low, high = self.sys.actuator.ctrl_range.T
        return low, high

    def reset(self, rng: Any) -> State:
        """Start an episode from one key."""
        data = self.pipeline_init(*self._start(rng))
        zero = jp.zeros(())
        return State(data, self._observe(data), zero, zero, dict.fromkeys(self._metric_names, zero))

    def step(self, state: State, action: Any) -> State:
        """Return the state that follows an action of shape `(action_size,)`."""
        action = checked_action(self, action, self.sys.act_size())
        before = state.pipeline_state
        after = self.pipeline_step(before, action)
        reward, done, metrics = self._judge(before, after, action)
        metrics = {**state.metrics, **metrics}
        return State(after, self._observe(after), reward, done, metrics, dict(state.info))

    def _judge(
        self, before: physics.State, after: physics.State, action: Any
    ) -> tuple[Any, Any, Terms]:
        """The reward, `done` and the metrics of a step."""
        report, healthy = self._report(before, after), self._healthy(after)
        rewards = self._rewards(after, action, report)
        done = None
        if healthy is not None:
            alive = healthy.astype(action.dtype)
            rewards["reward_survive"] = self.healthy_reward * alive
            done = 1.0 - alive if self.terminate_when_unhealthy else None
        done = jp.zeros(()) if done is None else done
        return functools.reduce(operator.add, rewards.values()), done, {**rewards, **report}

    @abc.abstractmethod
    def _start(self, rng: Any) -> tuple[Any, Any]:
        """Draw the first positions and velocities."""

    @abc.abstractmethod
    def _observe(self, data: physics.State) -> Any:
        """The observation."""

    def _rewards(self, data: physics.State, action: Any, report: Terms) -> Terms:
        """The terms of the reward, by their names in `metrics`, besides that for health."""
        return {}

    def _healthy(self, data: physics.State) -> Any:
        """Whether the body is still up, which earns `healthy_reward`; None if it cannot fall."""
        return None

    def _report(self, before: physics.State, after: physics.State) -> Terms:
        """Metrics that are not terms of the reward."""
        return {}

    def _default_camera(self) -> Any:
        if self.default_camera_config or not self._view:
            return self.default_camera_config
        return dict(zip(("distance", "elevation", "lookat"), self._view, strict=True))

    def _noisy_start(self, rng: Any, scale: float, normal_qd: bool = False) -> tuple[Any, Any]:
        """The model's pose at rest, with uniform noise; or normal noise on the velocities."""
        q0, nv = self.sys.qpos0, self.sys.qd_size()
        q, *qd = _noise.uniform(rng, len(q0), *[nv] * (2 if normal_qd else 1))
        q = q0 + (2 * scale * q - scale)
        if not normal_qd:
            return q, 2 * scale * qd[0] - scale
        # The Box-Muller transform.
        return q, scale * jp.sqrt(-2 * jp.log(1 - qd[0])) * jp.cos(2 * jp.pi * qd[1])

    def _body(self, name: int | str) -> int:
        mj = self.sys._model.mj
        index = mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_BODY, name) if type(name) is str else name
        if index not in range(mj.nbody):
            known = ", ".join(filter(None, (mj.body(i).name for i in range(mj.nbody))))
            raise ValueError(f"{self.xml_file} has no body {name!r}. Its bodies are {known}.")
        return int(index)


# The dataclass has taken the default of `backend`, so the name can go back to the property.
del Task.backend


def squared(x: Any) -> Any:
    """The sum of squares, as in a control cost."""
    return (x * x).sum()


def between(x: Any, bounds: tuple[float, float]) -> Any:
    """Whether `x` lies strictly inside `bounds`."""
    return (bounds[0] < x) & (x < bounds[1])


def _load(xml_file: ModelFile) -> physics.System:
    """Load one of Gymnasium's models by its bare name, or any other by its path."""
    # Found without importing gymnasium, which would be most of the time to a first NumPy step.
    package: Any = importlib.util.find_spec("gymnasium")
    stock = Path(package.origin).parent / "envs" / "mujoco" / "assets" / xml_file
    if Path(xml_file).name == str(xml_file) and stock.is_file():
        return _load_stock(str(stock)).replace()
    return physics.load(xml_file)


@functools.cache
def _load_stock(path: str) -> physics.System:
    # The cheetah's file uses a deprecated attribute, which is nothing our users can mend.
    config, quiet = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    quiet.logto_console = quiet.logto_file = False
    quiet.set()
    try:
        return physics.load(path)
    finally:
        config.set()
