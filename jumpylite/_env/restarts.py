"""Starting new episodes: for the auto-reset, `collect` and the adapters.

Running statistics, and the keys in `keep` and `lasting_info`, outlive an episode, whoever starts
the next. To copy them into the new state would be too late, because `reset` has used them by then,
and the wrappers further out have seen the result. So it runs on a copy of the stack that has them.
"""

from collections.abc import Callable, Mapping, Set
from typing import Any, TypeVar

import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import maybe_any, select
from jumpylite._env import stack
from jumpylite._env.copies import copy_with
from jumpylite._env.description import (
    PRESERVED,
    Declaration,
    Keep,
    declaration,
    describe,
    is_wrapper,
    lasting_info,
)
from jumpylite._env.ownership import shared_keys, users_keys
from jumpylite._env.states import State, info_of, require, with_info, with_rows
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite._xla import noise
from jumpylite._xla.fusing import compiled_any
from jumpylite._xla.sparse_branch import where_any

Tree = TypeVar("Tree")

# fold_in(key, i) equals split(key, n)[i], so a small number would repeat a key that the env uses.
_NEXT_EPISODE = 0x7E5E7001


def restart(ended: Array, start: Callable[[], Tree], current: Tree) -> Tree:
    """Take `start()` for the envs where `ended` is nonzero, and `current` for the others.

    `start` runs only if some env has ended, in this batch or in any enclosing `vmap`. A leaf that
    it takes over from `current` costs no select.
    """
    if not maybe_any(ended):
        return current
    ended = ended != 0
    if compiled_any(ended) is None:
        # In eager JAX, even if nothing ended: skipping would put off compiling these
        # operations until the middle of the user's loop.
        return select(ended, start(), current)
    return where_any(ended, lambda flag: select(flag, start(), current), current)


def next_episode_key(key: Key) -> Key:
    """The key, or batch of keys, that starts the episode after the one that `key` started."""
    if key_batch_shape(key):
        return jp.vmap(next_episode_key)(key)
    return noise.fold_in(key, _NEXT_EPISODE)


def reset_after(env: EnvLike, state: State, rng: Key) -> State:
    """Reset `env`, but go on from what outlives an episode in `state`, an earlier state of it.

    That is running statistics, the keys of `info` in an auto-reset's `keep`, and those in an env's
    `lasting_info`. Without any, this is `env.reset(rng)`.
    """
    return stack.reset(continuing(env, state), rng)


def lasts(env: Any) -> bool:
    """Whether `env` or a wrapper of it carries anything into the next episode."""
    if lasting_info(env):
        return True
    return is_wrapper(env) and bool((x := declaration(env)).lasting or x.keep or lasts(env.env))


def continuing(env: Any, state: State, forgets: Array | bool = False) -> EnvLike:
    """A view of `env` whose `reset` goes on from what lasts in `state`.

    If a single env `forgets`, the keys in `keep` and `lasting_info` start afresh all the same.
    """
    if not lasts(env):
        return env
    view = _with_what_wrappers_keep(env, state, forgets) if is_wrapper(env) else env
    if not (names := lasting_info(env)):
        return view
    for name in sorted(set(names) - state.info.keys()):
        raise ValueError(
            f"{type(env).__name__}.lasting_info names {name!r}, which its reset does not put in "
            f"info. The keys there are {sorted(state.info)}."
        )
    last = info_of(state, names)
    if np.ndim(state.done):
        rows = with_rows(last, len(state.done)).keys() - shared_keys(env, state)
        for name in sorted(last.keys() - rows):
            raise ValueError(
                f"{type(env).__name__}.lasting_info names {name!r}, which the whole batch shares, "
                "but its envs start their episodes one by one. Give it a row for each env and set "
                f"info_axes = {{{name!r}: 0}}, or put that wrapper inside the batch."
            )
    view = copy_with(view, last_info=last)
    return view if forgets is False else _Forgetting(view, forgets)


def with_last_info(env: EnvLike, last: Mapping[str, PyTree]) -> EnvLike:
    """A view of `env` whose resets read `last`, which is empty for a first episode."""

    def reading(layer: Any) -> EnvLike:
        own = {name: last[name] for name in lasting_info(layer) if name in last}
        return copy_with(layer, last_info=own) if lasting_info(layer) else layer

    return stack.rebuild(env, reading)


def _with_what_wrappers_keep(env: Any, state: State, forgets: Array | bool) -> EnvLike:
    declared = declaration(env)
    if declared.role == "batch":
        return _ContinuingBatch(env, state)
    inner = continuing(env.env, state, forgets)
    if declared.keep:
        inner = _Keeper(inner, declared.keep, state.info, forgets)
    for name in declared.lasting:
        require(state, name)
    return copy_with(env, env=inner, **({"_carried": state.info} if declared.lasting else {}))


def kept_keys(env: EnvLike, keep: Keep, start: State) -> Set[str]:
    """The keys that `keep` stands for in `start`, a state from the `reset` of `env`.

    A `reset` that reads a key from the last episode has the last word on it.
    """
    if not keep:
        return frozenset()
    if keep is True:
        return users_keys(env, start) - describe(env).lasting_info
    for name in sorted(keep - start.info.keys() - {PRESERVED}):
        raise ValueError(
            f"keep names {name!r}, which the env's reset does not put in info. "
            f"Its keys are {sorted(start.info)}."
        )
    return (keep & start.info.keys()) - describe(env).lasting_info


def without_auto_reset(env: EnvLike) -> EnvLike:
    """A view of `env` for a caller that starts each episode itself, with `reset_after`."""

    def left(layer: Any) -> EnvLike:
        if not is_wrapper(layer) or (declared := declaration(layer)).role != "auto_reset":
            return layer
        return _Keeper(layer.env, declared.keep, {}) if declared.keep else layer.env

    return stack.rebuild(env, left)


class _Keeper(stack.Layer):
    """What is left of an auto-reset when its caller starts the episodes.

    Its `reset` takes the keys in `keep` over from the `last` info, unless it `forgets`.
    """

    keeps_observations = True

    def __init__(self, env: EnvLike, keep: Keep, last: PyTree, forgets: PyTree = False) -> None:
        super().__init__(env)
        self._declaration, self._last, self._forgets = Declaration(keep=keep), last, forgets

    def reset(self, rng: Key) -> State:
        start = stack.reset(self.env, rng)
        names = kept_keys(self.env, self._declaration.keep, start) & self._last.keys()
        fresh, last = ({name: info[name] for name in names} for info in (start.info, self._last))
        return with_info(start, select(self._forgets, fresh, last))


class _Forgetting(stack.Layer):
    """Resets its env without the `last_info` that this holds, if it `forgets`."""

    def __init__(self, env: EnvLike, forgets: PyTree) -> None:
        super().__init__(env)
        self._forgets = forgets

    def reset(self, rng: Key) -> State:
        first = stack.reset(with_last_info(self.env, {}), noise.spare(rng))
        return select(self._forgets, first, stack.reset(self.env, rng))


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
        batch = copy_with(self.env, env=_ResetOnStep(self.env.env))
        return batch.step(self._state, keys)


class _ResetOnStep(stack.Layer):
    def step(self, state: State, action: Key) -> State:
        return reset_after(self.env, state.replace(info=state.pipeline_state), action)
