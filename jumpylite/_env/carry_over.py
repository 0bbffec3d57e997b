"""What a wrapper carries from one episode into the next, such as running statistics.

To copy it into the new state would be too late, because `reset` has used it by then, and the
wrappers further out have seen the result. So the reset runs on a copy of the stack that holds it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

import jumpylite as jp
from jumpylite._env import stack
from jumpylite._env.states import with_rows
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import EnvLike, Key, PyTree
from jumpylite.protocol import State


class Lasting:
    """A wrapper whose `reset` goes on from `_carried`, the last episode's `info`."""

    _lasting_keys: tuple[str, ...]  # Those that it cannot go on without.
    _carried: Mapping[str, PyTree] | None = None

    def _lasts(self) -> bool:
        return True


def lasts(env: EnvLike) -> bool:
    """Whether a wrapper of `env` carries anything into the next episode."""
    return any(isinstance(x, Lasting) and x._lasts() for x in stack.layers(env))


def lasting_keys(env: EnvLike) -> list[str]:
    """The keys of `info` that hold the running statistics of the wrappers of `env`."""
    return [key for x in stack.layers(env) if isinstance(x, Lasting) for key in x._lasting_keys]


def reset_after(env: EnvLike, state: State, rng: Key) -> State:
    """Reset `env`, but go on from what outlives an episode in `state`, an earlier state of it.

    That is running statistics, and the keys of `info` in an auto-reset's `keep`. Without either,
    this is `env.reset(rng)`.
    """
    return stack.reset(continuing(env, state), rng)


def continuing(env: Any, state: State) -> EnvLike:
    """A view of `env` whose `reset` goes on from what lasts in `state`."""
    if not lasts(env):
        return env
    for key in sorted(set(lasting_keys(env)) - state.info.keys()):
        raise ValueError(f"This state is not from this env's reset: it lacks info[{key!r}].")
    if stack.role_of(env) == "batch":
        return _ContinuingBatch(env, state)
    own = {"_carried": state.info} if isinstance(env, Lasting) else {}
    return stack.copy_with(env, env=continuing(env.env, state), **own)


class _ContinuingBatch(stack.Layer):
    """A batch whose envs each go on from their own row of `state`.

    The `reset` of a batch hands each env nothing but a key. Its `step` hands each a row of the
    state and of the action, whoever wrote it, so the keys travel as actions. The last `info`
    travels as the physics, which the result replaces whole.
    """

    def __init__(self, env: EnvLike, state: State) -> None:
        super().__init__(env)
        rows = with_rows(state.info, len(state.done))
        self._state = State(rows, None, state.done, state.done)

    def reset(self, rng: Key) -> State:
        keys = rng if key_batch_shape(rng) else jp.random.split(rng, np.shape(self._state.done)[0])
        batch = stack.copy_with(self.env, env=_ResetOnStep(self.env.env))
        return batch.step(self._state, keys)


class _ResetOnStep(stack.Layer):
    def step(self, state: State, action: Key) -> State:
        return reset_after(self.env, state.replace(info=state.pipeline_state), action)
