"""The base class of tasks on a MuJoCo model, which makes `reset` and `step` from their rules."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import mujoco

import jumpylite as jp
from jumpylite import physics
from jumpylite._core.leaves import copy_containers
from jumpylite._env import settings
from jumpylite._env.guard import checked_action, pure_step
from jumpylite._env.references import Managed
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, Arrays, Key, PyTree
from jumpylite.envs._base.pipeline import PipelineEnv
from jumpylite.envs._base.rules import Rules, as_metrics, done_unless, total
from jumpylite.protocol import State

ModelFile: TypeAlias = str | os.PathLike[str] | mujoco.MjSpec | mujoco.MjModel


class Stock(str, Managed):
    """The name of one of Gymnasium's models, which no file in the working directory displaces."""


@dataclasses.dataclass(eq=False, kw_only=True)
class Task(Rules, PipelineEnv):
    """An env defined by `start`, `observe` and `rewards`, and optionally `healthy` and `report`.

    Its options are its dataclass fields. A subclass changes a default by assigning to it.

    Attributes:
        xml_file: whatever `physics.load` takes: a path, XML text, an `MjSpec` or an `MjModel`. If
            no file has the name that you give, it may be that of one of Gymnasium's models. The
            default of a stock task is always Gymnasium's.
        frame_skip: physics timesteps in one step.
        default_camera_config: the `camera` that `render` uses unless it is given one.
        fields: further `MjData` fields for the pipeline state to hold, such as `'sensordata'`.
        backend: the engine; see `physics.init`.
    """

    default_episode_length: ClassVar[int] = 1000
    # The entries of `report` that need no step. Gymnasium's `reset` gives them as its `info`.
    pose_metrics: ClassVar[tuple[str, ...]] = (
        "x_position",
        "y_position",
        "z_distance_from_origin",
        "distance_from_origin",
    )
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
    backend: dataclasses.InitVar[physics.Backend] = "auto"

    def __post_init__(self, backend: physics.Backend | None = None) -> None:  # noqa: RUF033
        backend = backend or self.backend  # A subclass may declare it as a plain field.
        positive_int("frame_skip", self.frame_skip)
        fields = self._with_own_fields(self.fields)
        PipelineEnv.__init__(self, _load(self.xml_file), backend, self.frame_skip, fields=fields)
        if not isinstance(getattr(type(self), "backend", None), property):
            vars(self)["backend"] = super().backend  # A subclass's default hides the property.
        # Asking now finds a model or an option that does not suit the task, before any tracing.
        # But the rules may read an attribute that a subclass's constructor has yet to set.
        with contextlib.suppress(AttributeError):
            _ = self._metric_names

    def __setattr__(self, name: str, value: PyTree) -> None:
        if "_fields" in vars(self):  # The constructor has read the options already.
            if name in self.__dataclass_fields__:  # An option may add a term to the reward.
                vars(self).pop("_metric_names", None)
            if name == "xml_file":
                self.sys = _load(value)
            elif name == "frame_skip":
                self._n_frames = positive_int(name, value)
            elif name == "fields":
                self._fields = self._with_own_fields(value)
            elif name == "backend":
                raise AttributeError("backend cannot be changed. Make a new env with backend=.")
        super().__setattr__(name, value)

    def _with_own_fields(self, fields: Sequence[str]) -> tuple[str, ...]:
        return (*self._reads, *([fields] if isinstance(fields, str) else fields))

    @settings.same_for_any_model
    def _metric_names(self) -> tuple[str, ...]:
        rest = self.pipeline_init(self.sys.qpos0, jp.zeros(self.sys.nv))
        report = self.report(rest, rest)
        rewards = self.rewards(rest, jp.zeros(self.action_size), report)
        for method, result in ("report", report), ("rewards", rewards):
            if not isinstance(result, Mapping):
                raise TypeError(
                    f"{type(self).__name__}.{method} must return a dict of numbers by their names, "
                    f"such as {{'height': data.q[2]}}, got {result!r}."
                )
        return (*rewards, *report)

    @settings.derived
    def action_range(self) -> tuple[Array, Array]:
        """The bounds `(low, high)` of an action, each `(action_size,)`."""
        low, high = self.sys.actuator.ctrl_range.T
        return low, high

    def reset(self, rng: Key) -> State:
        """Start an episode from one key."""
        pose = self.start(rng)
        if pose is None or getattr(pose, "ndim", 2) < 2:
            raise TypeError(
                f"{type(self).__name__}.start must return the positions and the velocities. To "
                "start at rest, write `return q, jp.zeros(self.sys.nv)`."
            )
        data = self.pipeline_init(*pose)
        zero = jp.zeros(())
        return State(data, self.observe(data), zero, zero, dict.fromkeys(self._metric_names, zero))

    @pure_step
    def step(self, state: State, action: Array) -> State:
        """Return the state that follows an action of shape `(action_size,)`."""
        action = checked_action(self, action, self.sys.act_size())
        before = state.pipeline_state
        after = self.pipeline_step(before, action)
        report = self.report(before, after)
        rewards = as_metrics(self.rewards(after, action, report))
        done = done_unless(self.healthy(after) if self.terminate_when_unhealthy else True)
        metrics = state.metrics | rewards | as_metrics(report)
        info = copy_containers(state.info)
        return State(after, self.observe(after), total(rewards), done, metrics, info)

    def _start_report(self, data: physics.State) -> Arrays:
        report = self.report(data, data)
        return as_metrics({name: report[name] for name in self.pose_metrics if name in report})

    def _reads_derived_fields(self) -> bool:
        if type(self).step is not Task.step:
            return True
        rest = self.pipeline_init(self.sys.qpos0, jp.zeros(self.sys.nv))
        inputs = ("qpos", "qvel", "act", "time")
        bare = physics.State({x: getattr(rest, x) for x in inputs if hasattr(rest, x)})
        try:
            self.report(bare, rest)
        except AttributeError:
            return True
        return False

    def _default_camera(self) -> physics.Camera:
        if self.default_camera_config or not self._view:
            return self.default_camera_config
        return dict(zip(("distance", "elevation", "lookat"), self._view, strict=True))

    def _body(self, name: int | str) -> int:
        mj = self.sys._model.mj
        index = mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_BODY, name) if type(name) is str else name
        if index not in range(mj.nbody):
            known = ", ".join(filter(None, (mj.body(i).name for i in range(mj.nbody))))
            raise ValueError(f"The model has no body {name!r}. Its bodies are {known}.")
        return int(index)


# The dataclass has taken the default of `backend`, so the name can go back to the property.
del Task.backend


def _load(xml_file: ModelFile) -> physics.System:
    """Load a model as `physics.load` does, or else one of Gymnasium's by its bare name."""
    if not isinstance(xml_file, str | os.PathLike):
        return physics.load(xml_file)
    # Found without importing gymnasium, which would be most of the time to a first NumPy step.
    package: Any = importlib.util.find_spec("gymnasium")
    stock = Path(package.origin).parent / "envs" / "mujoco" / "assets" / xml_file
    local = not isinstance(xml_file, Stock) and os.path.isfile(xml_file)
    if Path(xml_file).name == str(xml_file) and not local and stock.is_file():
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
