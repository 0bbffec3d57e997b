"""One env behind Gymnasium's API."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_jax
from jumpylite._env import stack
from jumpylite._env.copies import copy_with
from jumpylite._env.description import describe
from jumpylite._env.pose_check import only_observing
from jumpylite._env.restarts import continuing, lasts, next_episode_key, with_last_info
from jumpylite._env.simulated import setup_of
from jumpylite._env.states import info_of, physics_of, replace, with_info, with_physics
from jumpylite._util.types import Array, ArrayLike, EnvLike, Json, Key, PyTree
from jumpylite.interop._shared import starts, view
from jumpylite.interop._shared.view import fresh
from jumpylite.protocol import State, Wrapper

# What a step reads besides the pose.
_NOT_POSE = sorted({*physics._plan.INPUTS, physics._clock.REMAINDER} - {"qpos", "qvel"})


class GymEnv(gymnasium.Env[Any, Any]):
    """A `gymnasium.Env`. Our envs run in NumPy mode, and all others under `jit`.

    Observations are `(observation_size,)` or a dict of arrays, and actions are `(action_size,)`.
    A step's `info` holds the env's metrics and `diverged`, and a reset's a task's `pose_metrics`.
    There is no time limit but the env's own `EpisodeWrapper`, or Gymnasium's `TimeLimit`, which
    `gymnasium.make` adds.

    Args:
        env: a task's name, or a single env with brax's `reset`, `step` and `action_size`. Its
            auto-reset wrapper, if it has one, is left out, but its `keep` holds.
        render_mode: None, `'rgb_array'`, `'depth_array'` or `'rgbd_tuple'`.
        **options: `width`, `height`, `camera_name` or `camera_id`, `max_geom` and `visual_options`,
            as in Gymnasium, and the named task's options.

    Attributes:
        state: the env's `State`, or None before the first reset. It may be replaced.
    """

    metadata = {"render_modes": view.RENDER_MODES}  # noqa: RUF012

    def __init__(self, env: str | EnvLike, render_mode: str | None = None, **options: Any) -> None:
        self._view = view.View(env, render_mode, **options)
        self.observation_space, self.action_space = self._view.spaces()
        self.metadata = self._view.metadata()
        self.render_mode = render_mode
        self.state: PyTree = None
        self._key: PyTree = starts.key_for(0)  # That of the current episode.
        self._last_info: Mapping[str, PyTree] = {}  # What its reset was given.
        self._seeded: list[object] | None = None

    @property
    def dt(self) -> float:
        """Seconds of simulated time in one step of the task."""
        return float(self._view.env.dt)

    def reset(
        self, *, seed: int | None = None, options: Json | None = None
    ) -> tuple[PyTree, dict[str, PyTree]]:
        """Start an episode: with a seed, the one that the env starts from `PRNGKey(seed)`.

        Later ones follow from that seed, until you replace `np_random` or draw from it.
        The only `options` are the pendulum's `x_init` and `y_init`, its largest angle and speed.
        """
        scale = starts.start_scale(self._view.env, options)
        seeded = seed is not None
        if not seeded and self.state is None:
            seed = starts.untouched_seed(self.np_random_seed, self.np_random)
        if seed is not None:
            self._key = starts.key_for(seed)
            if seeded:
                super().reset(seed=int(seed))
            self._seeded = starts.mark(self.np_random)
        elif self._seeded == starts.mark(self.np_random):
            self._key = next_episode_key(self._key)
        else:
            self._key, self._seeded = starts.random_keys(self.np_random), None
        last = self.state if lasts(self._view.env) else None
        self._last_info = {} if last is None or seeded else dict(last.info)
        if self._view.runs_numpy:
            self.state = starts.reset(self._view.env, jp.array(self._key), scale, last, seeded)
        else:
            self.state = self._view.jit_reset(self._key, scale, last, seeded)
        return fresh(self.state.obs), _numbers(self._view.start_info(self.state))

    def step(self, action: PyTree) -> tuple[PyTree, float, bool, bool, dict[str, PyTree]]:
        """Take an action of shape `(action_size,)`."""
        state = self._started()
        action = view.checked_action(action, self.action_space)
        if is_jax(state.done):
            self.state = self._view.jit_step(state, action)
            state = jax.device_get(self.state)
        else:
            state = self.state = stack.stepper(self._view.env)(state, jp.asarray(action))
        terminated, truncated, info = view.outcome(state)
        info = _numbers(info)
        return fresh(state.obs), float(state.reward), bool(terminated), bool(truncated), info

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> None:
        """Move to the positions `qpos` `(nq,)` and velocities `qvel` `(nv,)`, in this episode.

        All else that a step reads stays as it is, such as the time, activations and applied forces.
        """
        state = self._started()
        key = jp.to_jax(self._key) if is_jax(state.done) else jp.asarray(self._key)
        env = continuing(stack.in_episode(self._view.env, state), state)
        env = with_last_info(env, self._last_info)
        q, qd, old = jp.array(qpos, float), jp.array(qvel, float), physics_of(state)
        # Only a reset can tell what an env observes without a step.
        if (setup := setup_of(env)) and isinstance(old, physics.State):
            posed = old.replace(qpos=q, qvel=qd, diverged=jp.zeros_like(old.diverged))
            data = type(old)(physics.forward(setup.sys, posed, setup.backend)._fields, posed._links)
            env = stack.with_base(env, lambda x: copy_with(x, pipeline_init=lambda *_, **__: data))
            start = _first_look(env, key, q, qd)
        else:  # The env has physics of its own, which only its `reset_to` can derive anything from.
            start = _first_look(env, key, q, qd)
            kept = {name: getattr(old, name) for name in _NOT_POSE if hasattr(old, name)}
            data = replace(physics_of(start), **kept) if kept else physics_of(start)
        raw = info_of(start, describe(env).owners.keys() & {"raw_obs", "obs_history"})
        moved = replace(with_physics(with_info(state, raw), data), obs=start.obs, done=start.done)
        self.state = moved if is_jax(state.done) else jp.to_numpy(moved)

    def render(self) -> Any:
        """The current picture in the `render_mode`, or None without one."""
        return None if self.render_mode is None else self._view.frame(self._started())

    def _started(self) -> State:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("There is no episode yet. Call env.reset() first.")
        return self.state


def _numbers(info: dict[str, PyTree]) -> dict[str, PyTree]:
    return jax.tree.map(lambda x: np.array(x)[()], info)


def _first_look(env: EnvLike, key: Key, q: Array, qd: Array) -> State:
    """A start at this pose. The episode goes on, so its `info` may describe any other."""
    with only_observing():
        return Wrapper(env).reset_to(key, q, qd)
