"""The last observations, side by side."""

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import maybe_any, select, settle
from jumpylite._env import info_keys, stack
from jumpylite._env.description import Declaration
from jumpylite._env.states import replace, require, with_info
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers._episode import restarted


class HistoryWrapper(stack.Layer):
    """Observe the last `length` observations of `env`, oldest first, joined along their last axis.

    An episode starts with `length` copies of its first observation. Each entry of a dict has its
    own history. `info['final_obs']` is the history that the step led to, on either side of the
    auto-reset, and `info['obs_history']` has the observations apart, `(length, ...)`.
    """

    _declaration = Declaration(keys=info_keys.HISTORY)

    def __init__(self, env: EnvLike, length: int) -> None:
        super().__init__(env)
        self._length = positive_int("length", length)

    @property
    def observation_size(self) -> PyTree:
        """The wrapped env's size, with a last axis that is `length` times as long."""

        def longer(size: PyTree) -> PyTree:
            if not _is_shape(size):
                return size * self._length
            *leading, last = size or (1,)
            return *leading, last * self._length

        return jax.tree.map(longer, self.env.observation_size, is_leaf=_is_shape)

    @property
    def observation_range(self) -> tuple[PyTree, PyTree] | None:  # type: ignore[override]
        """The wrapped env's bounds, repeated as its observations are."""
        bounds = Wrapper(self.env).observation_range
        # One number bounds a whole array, however long.
        return jax.tree.map(lambda x: jp.tile(x, self._length) if np.ndim(x) else x, bounds)

    def reset(self, rng: Key) -> State:
        """Start an episode, and the history."""
        state = self._reset_beneath(rng)
        history = self._filled(state.obs, axis := state.done.ndim)
        added = {"obs_history": history}
        if self._has_final_obs(state):
            added["final_obs"] = _joined(self._filled(state.info["final_obs"], axis), axis)
        obs, added = settle((_joined(history, axis), added), rng)
        return replace(with_info(state, added), obs=obs)

    def step(self, state: State, action: Array) -> State:
        """Step, and put the new observation in the place of the oldest."""
        require(state, "obs_history")
        old, axis = state.info["obs_history"], np.ndim(state.done)
        rows = (slice(None),) * axis

        def pushed(obs: PyTree) -> PyTree:
            def push(past: Array, x: Array) -> Array:
                return jp.concatenate([past[*rows, 1:], jp.expand_dims(x, axis)], axis)

            return jax.tree.map(push, old, obs)

        # The env may read its last observation, so it gets that back as it left it.
        last = jax.tree.map(lambda past: past[*rows, -1, ...], old)
        has_final = self._has_final_obs(state)
        before = with_info(state, {"final_obs": last}) if has_final else state
        new = self._step_beneath(before, action, obs=last)
        history = pushed(new.obs)
        if has_final:
            new.info["final_obs"] = _joined(pushed(new.info["final_obs"]), axis)
        if maybe_any(ended := restarted(self.env, state, new)):
            history = select(ended, self._filled(new.obs, axis), history)
        new.info["obs_history"] = history
        return replace(new, obs=_joined(history, axis))

    def _filled(self, obs: PyTree, axis: int) -> PyTree:
        return jax.tree.map(lambda x: jp.repeat(jp.expand_dims(x, axis), self._length, axis), obs)


def _is_shape(size: PyTree) -> bool:
    return isinstance(size, tuple) and all(isinstance(n, int) for n in size)


def _joined(history: PyTree, axis: int) -> PyTree:
    """The observations that lie along `axis`, one after another on their own last axis."""

    def join(x: Array) -> Array:
        if x.ndim == axis + 1:
            return x
        x = jp.moveaxis(x, axis, -2)
        return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])

    return jax.tree.map(join, history)
