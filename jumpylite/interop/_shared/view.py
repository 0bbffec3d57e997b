"""What a peer sees of an env, single or batched: spaces, outcomes and frames."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite._core import float_dtype
from jumpylite._env import stack
from jumpylite._env.copies import copy_with
from jumpylite._env.ownership import check_auto_reset
from jumpylite._env.restarts import without_auto_reset
from jumpylite._env.states import endings
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, EnvLike, Json, PyTree
from jumpylite.interop._shared import starts
from jumpylite.interop._shared.env_argument import given_env
from jumpylite.protocol import Env, State, Wrapper

RENDER_MODES = ["rgb_array", "depth_array", "rgbd_tuple"]


class View:
    """One env, with the arguments of `GymEnv`. It never changes, so copies share it."""

    def __init__(
        self,
        env: str | EnvLike,
        render_mode: str | None,
        width: int = 480,
        height: int = 480,
        camera_name: str | None = None,
        camera_id: int | None = None,
        max_geom: int = 1000,
        visual_options: Mapping[int, bool] | None = None,
        **task_options: Any,
    ) -> None:
        env = given_env(env, task_options)
        takes = inspect.signature(env.render).parameters if hasattr(env, "render") else ()
        self._modes = RENDER_MODES if "depth" in takes else RENDER_MODES[:1]
        if render_mode not in (None, *self._modes):
            raise ValueError(
                f"render_mode must be None or {' or '.join(map(repr, self._modes))} for this env, "
                f"got {render_mode!r}. For a window, use gymnasium.wrappers.HumanRendering on top "
                "of 'rgb_array'."
            )
        if camera_name is not None and camera_id is not None:
            raise ValueError("camera_name and camera_id both choose the camera. Pass one of them.")
        positive_int("max_geom", max_geom)  # Our scenes always have room for the whole model.
        self._mode = render_mode
        self.env: Any = without_auto_reset(env)
        self.runs_numpy = isinstance(getattr(env, "unwrapped", env), Env)
        camera = camera_id if camera_name is None else camera_name
        self._picture: Json = {"height": height, "width": width, "camera": camera}
        if visual_options:
            self._picture["visual_options"] = visual_options

    def __deepcopy__(self, memo: object) -> View:
        return self

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("jit_")}

    @functools.cached_property
    def jit_reset(self) -> Any:
        return jax.jit(functools.partial(starts.reset, self.env))

    @functools.cached_property
    def jit_step(self) -> stack.Step:
        return jax.jit(stack.stepper(self.env))

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        """The spaces of one observation and of one action."""
        key = jp.random.PRNGKey(0)
        if self.runs_numpy:
            state = stack.reset(self.env, key)
        else:
            state = self.jit_reset.eval_shape(key, None, None, False)
        if state.done.shape:
            raise ValueError(
                f"Expected a single env, got a batch of {state.done.shape[0]}. Leave batch_size "
                "out, and let a vector env make the batch, as in GymVectorEnv(env, num_envs)."
            )
        check_auto_reset(self.env, state, key)
        low, high = (np.array(x, np.float32) for x in Wrapper(self.env).action_range)
        bounds = Wrapper(self.env).observation_range or ()
        return _space(state.obs, *bounds), gymnasium.spaces.Box(low, high)

    def start_info(self, state: State) -> dict[str, PyTree]:
        """The `info` of the reset that gave one env's `state`: a task's position, if it has one."""
        task, data = getattr(self.env, "unwrapped", None), getattr(state, "pipeline_state", None)
        if not isinstance(task, envs.Task) or not isinstance(data, physics.State):
            return {}
        if (rest := getattr(state.info.get("sys"), "qpos0", None)) is not None:  # Randomized.
            task = copy_with(task, sys=task.sys.replace(qpos0=rest))
        return task._start_report(data)

    def metadata(self) -> Json:
        """Gymnasium's `metadata`. Without a `render_fps` or a `dt`, it has 30 frames a second."""
        fps = getattr(self.env, "render_fps", round(1 / float(getattr(self.env, "dt", 1 / 30))))
        return {"render_modes": list(self._modes), "render_fps": max(fps, 1)}

    def frame(self, state: State) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """One env's picture: uint8 `(height, width, 3)`, its depths `(height, width)`, or both."""
        if self._mode == "depth_array":
            return self._drawn(state, depth=True)
        colours = self._drawn(state)
        return (colours, self._drawn(state, depth=True)) if self._mode == "rgbd_tuple" else colours

    def frames(self, batch: State) -> tuple[PyTree, ...]:
        """The `frame` of each env in a batch."""
        batch = jax.device_get(batch)
        states = (jax.tree.map(operator.itemgetter(i), batch) for i in range(len(batch.done)))
        return tuple(map(self.frame, states))

    def _drawn(self, state: State, **style: bool) -> np.ndarray:
        # brax draws a list of pipeline states, and MuJoCo Playground a list of states.
        env: Any = stack.in_episode(self.env, state)
        frames = env.render([getattr(state, "pipeline_state", state)], **self._picture, **style)
        return np.array(frames[0])


def _space(obs: PyTree, *bounds: PyTree) -> gymnasium.Space[Any]:
    if isinstance(obs, Mapping):
        return gymnasium.spaces.Dict({k: _space(obs[k], *(x[k] for x in bounds)) for k in obs})
    if isinstance(obs, (tuple, list)):
        return gymnasium.spaces.Tuple([_space(*x) for x in zip(obs, *bounds, strict=True)])
    if bounds:
        low, high = (np.full(obs.shape, x, obs.dtype) for x in bounds)
        return gymnasium.spaces.Box(low, high, dtype=obs.dtype)
    if obs.dtype == bool:
        return gymnasium.spaces.Box(0, 1, obs.shape, obs.dtype)
    if obs.dtype.kind == "f":
        return gymnasium.spaces.Box(-np.inf, np.inf, obs.shape, obs.dtype)
    limits = np.iinfo(obs.dtype)
    return gymnasium.spaces.Box(limits.min, limits.max, obs.shape, obs.dtype)


def outcome(state: State) -> tuple[Array, Array, dict[str, PyTree]]:
    """`terminated`, `truncated` and `info` for the step that led to `state`."""
    reported = {name: value for name, value in state.info.items() if name == "diverged"}
    return *endings(state), {**state.metrics, **reported}


def fresh(tree: PyTree) -> PyTree:
    """Plain, writable NumPy arrays that nothing else refers to."""
    return jax.tree.map(np.array, tree)


def checked_action(action: PyTree, space: gymnasium.Space[Any]) -> np.ndarray:
    """A private copy of `action`, which must have the shape of `space`."""
    action = np.array(action, float_dtype())
    if action.shape != space.shape:
        raise ValueError(f"This env takes actions of shape {space.shape}, got {action.shape}.")
    return action
