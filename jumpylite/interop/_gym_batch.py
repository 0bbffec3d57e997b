"""The compiled part of a vector env: one call resets or steps the whole batch."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.vector import AutoresetMode

from jumpylite._states import select
from jumpylite.interop import _gym_reset
from jumpylite.interop._gym_view import View, outcome
from jumpylite.wrappers import _inner
from jumpylite.wrappers._auto_reset import next_episode_key


class Episodes(NamedTuple):
    """The episodes under way. Every leaf has a leading axis `N`."""

    state: Any
    keys: Any  # Those that started them.
    steps: Any
    ended: Any


class Batch:
    """`start`, `restart` and `step`, jitted. It never changes, so copies share it."""

    def __init__(self, view: View, mode: AutoresetMode, limit: int | None) -> None:
        self._view, self._mode, self._limit = view, mode, limit
        self.start = jax.jit(self._start)
        self.restart = jax.jit(self._restart)
        self.step = jax.jit(self._step)

    def __deepcopy__(self, memo: Any) -> Batch:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self._view, self._mode, self._limit)

    def _start(self, keys: Any, scale: Any) -> Episodes:
        state = jax.vmap(lambda key: _gym_reset.reset(self._view.env, key, scale))(keys)
        return Episodes(state, keys, jnp.zeros(len(keys), jnp.int32), jnp.zeros(len(keys), bool))

    def _restart(
        self, episodes: Episodes, mask: Any, seeded: Any = None, keys: Any = None, scale: Any = None
    ) -> Any:
        """Start new episodes at `mask`: from `keys` where `seeded`, else each env's next one."""
        following = next_episode_key(episodes.keys)
        keys = following if seeded is None else select(seeded, keys, following)
        return select(mask, self._start(keys, scale), episodes)

    def _step(self, before: Episodes, actions: Any) -> tuple[Episodes, tuple[Any, ...]]:
        """Return the episodes, and what Gymnasium's `step` returns, with `final_obs` at the end."""
        state = jax.vmap(functools.partial(_inner.step, self._view.env))(before.state, actions)
        terminated, truncated, info = outcome(state)
        steps, reward = before.steps + 1, state.reward
        if self._limit is not None:
            truncated |= steps >= self._limit
        after = Episodes(state, before.keys, steps, terminated | truncated)

        final_obs = None
        if self._mode is AutoresetMode.NEXT_STEP:
            # The envs that had ended were stepped with the rest, and that step is dropped.
            reward = jnp.where(before.ended, 0, reward)
            terminated, truncated = terminated & ~before.ended, truncated & ~before.ended
            after = self._restart_if_any(after, before.ended)
        elif self._mode is AutoresetMode.SAME_STEP:
            final_obs = state.obs
            after = self._restart_if_any(after, after.ended)
        return after, (after.state.obs, reward, terminated, truncated, info, final_obs)

    def _restart_if_any(self, episodes: Episodes, mask: Any) -> Episodes:
        return jax.lax.cond(mask.any(), lambda: self._restart(episodes, mask), lambda: episodes)
