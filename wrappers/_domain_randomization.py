"""A batch of envs, each with a fixed model of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import _inner
from jumpylite.wrappers._rebuild import sys_of, with_sys
from jumpylite.wrappers._vmap import key_per_env, step_each


class DomainRandomizationVmapWrapper(Wrapper):
    """Run `N` envs, each on its own model, drawn once.

    As in brax, `randomization_fn(sys)` returns `(batched_sys, in_axes)`: the model with a leading
    axis `N` on some fields, and a like tree with 0 at those fields and None elsewhere. `reset`
    takes `N` keys, and `step` takes actions of shape `(N, action_size)`.
    """

    def __init__(self, env: Any, randomization_fn: Callable[[Any], tuple[Any, Any]]) -> None:
        super().__init__(env)
        self._models, self._in_axes = randomization_fn(sys_of(env))

    def reset(self, rng: Any) -> State:
        """Start `N` episodes."""
        return self._map(_inner.reset, rng, key_per_env(rng, None))

    def step(self, state: State, action: Any) -> State:
        """Step every env on its model."""
        return step_each(functools.partial(self._map, _inner.step, state.done), state, action)

    def _map(self, call: Callable[..., Any], mode_of: Any, *args: Any) -> Any:
        # randomization_fn usually draws with jax.random, which must not end NumPy mode.
        models = self._models if is_jax(mode_of) else jp.to_numpy(self._models)
        return jp.vmap(
            lambda sys, *rest: call(with_sys(self.env, sys), *rest),
            in_axes=(self._in_axes, *[0] * len(args)),
        )(models, *args)
