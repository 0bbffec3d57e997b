"""The compiled part of a vector env: one call resets or steps the whole batch."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode

from jumpylite._core.leaves import select
from jumpylite._env import stack
from jumpylite._env.description import describe, usual_length
from jumpylite._env.restarts import next_episode_key, restart
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite.interop._shared import starts
from jumpylite.interop._shared.view import View, outcome
from jumpylite.protocol import State


class Episodes(NamedTuple):
    """The episodes under way. Every leaf has a leading axis `N`."""

    state: State
    keys: Key  # Those that will start the next ones.
    steps: Array
    ended: Array
    start_info: PyTree


def time_limit(env: EnvLike, name: str, given: int | None) -> int:
    """The most actions in an episode: as `given` by the argument `name`, or else as is usual."""
    own = describe(env).max_actions
    if given is None:
        return own or usual_length(env)
    return min(positive_int(name, given), own or given)


class Batch:
    """`start`, `restart` and `step`, jitted. It never changes, so copies share it."""

    def __init__(self, view: View, mode: AutoresetMode, limit: int | None) -> None:
        self._view, self._mode, self._limit = view, mode, limit
        self.start = jax.jit(self._start)
        self.restart = jax.jit(self._restart)
        self.step = jax.jit(self._step)

    def __deepcopy__(self, memo: object) -> Batch:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return Batch, (self._view, self._mode, self._limit)

    def reset(
        self, episodes: Episodes | None, seed: PyTree, size: int, scale: PyTree = None
    ) -> Episodes:
        """Start all envs anew, from a `seed` as `keys_for` takes it. The first start needs one."""
        seeded, keys = starts.keys_for(seed, size)
        if episodes is None:
            return self.start(keys, scale)
        return self.restart(episodes, np.ones(size, bool), seeded, keys, scale)

    def _start(
        self, keys: Key, scale: Array | None, last: State | None = None, seeded: Array | None = None
    ) -> Episodes:
        def one(key: Key, last: State | None, seeded: Array | None) -> State:
            afresh = False if seeded is None else seeded
            return starts.reset(self._view.env, key, scale, last, afresh)

        state = jax.vmap(one)(keys, last, seeded)
        steps, info = jnp.zeros(len(keys), jnp.int32), jax.vmap(self._view.start_info)(state)
        return Episodes(state, next_episode_key(keys), steps, steps != 0, info)

    def _restart(
        self, episodes: Episodes, mask: Array, seeded: Array, keys: Key, scale: Array | None
    ) -> Episodes:
        """Start new episodes at `mask`: from `keys` where `seeded`, else each env's next one."""
        keys = select(seeded, keys, episodes.keys)
        return restart(mask, lambda: self._start(keys, scale, episodes.state, seeded), episodes)

    def _step(self, before: Episodes, actions: Array) -> tuple[Episodes, tuple[PyTree, ...]]:
        """Return the episodes, and what Gymnasium's `step` returns, with `final_obs` at the end."""
        state = jax.vmap(stack.stepper(self._view.env))(before.state, actions)
        terminated, truncated, info = outcome(state)
        steps, reward = before.steps + 1, state.reward
        if self._limit is not None:
            truncated |= steps >= min(self._limit, jnp.iinfo(steps.dtype).max)
        after = before._replace(state=state, steps=steps, ended=terminated | truncated)

        final_obs, due, last = None, after.ended, state
        if self._mode is AutoresetMode.NEXT_STEP:
            # The envs that had ended were stepped with the rest, and that step is dropped.
            reward, due, last = jnp.where(before.ended, 0, reward), before.ended, before.state
            terminated, truncated = terminated & ~due, truncated & ~due
        elif self._mode is AutoresetMode.SAME_STEP:
            final_obs = state.obs
        if self._mode is not AutoresetMode.DISABLED:
            after = restart(due, lambda: self._start(before.keys, None, last), after)
        return after, (after.state.obs, reward, terminated, truncated, info, final_obs)
