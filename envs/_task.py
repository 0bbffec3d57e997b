"""What the MuJoCo tasks share. A task says what is observed, what is rewarded and when it ends."""

from __future__ import annotations

import abc
import dataclasses
import functools
import importlib.resources
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import mujoco

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._guard import checked_action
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

    xml_file: ModelFile
    frame_skip: int
    default_camera_config: dict[str, Any] | None = None
    fields: Sequence[str] = ()
    backend: dataclasses.InitVar[str] = "auto"  # type: ignore[assignment]

    def __post_init__(self, backend: str) -> None:
        extra = [self.fields] if isinstance(self.fields, str) else self.fields
        PipelineEnv.__init__(
            self, _load(self.xml_file), backend, self.frame_skip, fields=(*self._reads, *extra)
        )
        # Also finds a model or an option that does not suit the task, before any tracing.
        rest = physics.init(self.sys, self.sys.qpos0, jp.zeros(self.sys.nv), fields=self._fields)
        action = jp.zeros(self.action_size)
        self._metric_names = (*self._rewards(rest, rest, action), *self._report(rest, rest))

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
        rewards = self._rewards(before, after, action)
        return state.replace(
            pipeline_state=after,
            obs=self._observe(after),
            reward=sum(rewards.values()),
            done=self._terminated(after),
            metrics={**state.metrics, **rewards, **self._report(before, after)},
        )

    @abc.abstractmethod
    def _start(self, rng: Any) -> tuple[Any, Any]:
        """Draw the first positions and velocities."""

    @abc.abstractmethod
    def _observe(self, data: physics.State) -> Any:
        """The observation."""

    @abc.abstractmethod
    def _rewards(self, before: physics.State, after: physics.State, action: Any) -> Terms:
        """The terms that add up to the reward, by their names in `metrics`."""

    def _terminated(self, data: physics.State) -> Any:
        return False

    def _report(self, before: physics.State, after: physics.State) -> Terms:
        """Metrics that are not terms of the reward."""
        return {}

    def _default_camera(self) -> Any:
        if self.default_camera_config or not self._view:
            return self.default_camera_config
        return dict(zip(("distance", "elevation", "lookat"), self._view, strict=True))

    def _noisy_start(self, rng: Any, scale: float, normal_qd: bool = False) -> tuple[Any, Any]:
        """The model's pose at rest, with uniform noise; or normal noise on the velocities."""
        q_key, qd_key = jp.random.split(rng)
        q0, nv = self.sys.qpos0, self.sys.qd_size()
        q = q0 + jp.random.uniform(q_key, q0.shape, minval=-scale, maxval=scale)
        if normal_qd:
            return q, scale * jp.random.normal(qd_key, (nv,))
        return q, jp.random.uniform(qd_key, (nv,), minval=-scale, maxval=scale)

    def _body(self, name: int | str) -> int:
        mj = self.sys.mj_model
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
    stock = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets" / str(xml_file)
    if Path(xml_file).name == str(xml_file) and stock.is_file():
        return _load_stock(str(stock))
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
