"""Whose each key of a state's `info` is, and so whether it has a row for each env of a batch.

What an env writes inside a batch wrapper has rows, and so has what a known wrapper writes. Other
code that sees the whole batch says which in `info_axes`. A shape cannot tell, because four numbers
that a batch of four shares look like one number for each env.
"""

from collections.abc import Collection, Set
from typing import Any

import jax
import numpy as np

from jumpylite._env import info_keys, stack
from jumpylite._env.description import PEERS_STARTS, Description, Role, describe, holds, is_known
from jumpylite._env.states import State
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import EnvLike, Key
from jumpylite._xla.noise import spare

# No env has all the keys of one of these by chance.
_OF_AN_AUTO_RESET = (
    ("final_obs", "reset_key"),
    ("final_obs", "first_state"),
    *((name,) for name in PEERS_STARTS),
)


def users_keys(env: EnvLike, state: State) -> Set[str]:
    """The keys of `state.info` that belong neither to the library nor to a known wrapper."""
    return state.info.keys() - {"diverged", *describe(env).owners}


def shared_keys(env: EnvLike, state: State) -> Set[str]:
    """The keys of `state.info` whose values all envs of the batch share."""
    if not (batch := np.shape(state.done)):
        return set()
    described, key = describe(env), state.info.get("reset_key")
    shared = {name for name, axis in _axes(described).items() if axis is None}
    if key is not None and "reset_key" in described.owners and key_batch_shape(key) != batch:
        shared.add("reset_key")  # The batch beneath that auto-reset takes one key for all.
    return shared & state.info.keys()


def undeclared_keys(env: EnvLike, first: State, rng: Key) -> Set[str]:
    """The keys of `first`, which is `env.reset(rng)`, that may have rows or be shared."""
    if not (batch := np.shape(first.done)):
        return set()
    described = describe(env)
    axes = _axes(described)
    shapes = {name: list(map(np.shape, jax.tree.leaves(x))) for name, x in first.info.items()}
    for name, axis in axes.items():
        lacks_rows = any(shape[:1] != batch[:1] for shape in shapes.get(name, ()))
        if axis is not None and (axis != 0 or lacks_rows):
            raise ValueError(
                f"info_axes gives info[{name!r}] the axis {axis!r}. Use 0 if each of its arrays "
                f"leads with a row for each of the {batch[0]} envs, or None if they all share it."
            )
    # A lone number can only be shared.
    names = {name for name, each in shapes.items() if any(each)}
    names -= {*axes, *described.owners, *info_keys.ENDINGS}
    if not (names and described.batches):
        return names
    unknown = [x for x in described.outside(described.batches[-1]) if not is_known(x)]
    return names - _keys_beneath(env, unknown[-1], first, rng) if unknown else set()


def refuse_undeclared(names: Collection[str]) -> None:
    """Raise if there are any `undeclared_keys`, for a caller that treats the envs one by one."""
    for name in sorted(names):
        raise ValueError(
            f"info[{name!r}] comes from code that sees the whole batch, so it is not known whether "
            f"each env has a row of it. In the class that adds it, set info_axes = {{{name!r}: 0}} "
            f"if so, or info_axes = {{{name!r}: None}} if the batch shares it. Or put that wrapper "
            "inside the batch."
        )


def _axes(described: Description) -> dict[str, int | None]:
    """The `info_axes` of all that see a whole batch. Without a batch wrapper, the base is one."""
    if described.batches:
        seeing = *described.outside(described.batches[-1]), described.batches[-1]
    else:
        seeing = *described.layers, described.base
    return {k: axis for x in seeing if holds(x, "info_axes") for k, axis in x.info_axes.items()}


def refuse_hidden(
    env: EnvLike, first: State, keys: Collection[str], writer: str, role: Role | None = None
) -> None:
    """Raise if the reset state `first` has the `keys` of a `writer` that `env` does not show."""
    if set(keys) <= first.info.keys() and set(keys).isdisjoint(describe(env).owners):
        raise _not_declared(keys, writer, role)


def check_auto_reset(env: EnvLike, first: State, rng: Key) -> None:
    """Raise if `first`, which is `env.reset(rng)`, leaves open who starts the next episode."""
    described = describe(env)
    if not described.auto_resets:
        for keys in _OF_AN_AUTO_RESET:
            refuse_hidden(env, first, keys, "an auto-reset", "auto_reset")
    if "final_obs" not in first.info or "final_obs" in described.owners:
        return
    unknown = [x for x in described.layers if not is_known(x)]
    if described.auto_resets:
        if "final_obs" in _keys_beneath(env, described.auto_resets[-1], first, rng):
            raise ValueError(
                "An auto-reset needs the key 'final_obs' for an episode's last observation, but "
                "the env beneath it already has info['final_obs']. Rename the env's key."
            )
    elif unknown and "final_obs" not in _keys_beneath(env, unknown[-1], first, rng):
        raise _not_declared(["final_obs"], "an auto-reset", "auto_reset")


def _not_declared(keys: Collection[str], writer: str, role: Role | None) -> ValueError:
    cure = f"If a wrapper of yours is one, set wrapper_role = {role!r} in its class. " * bool(role)
    return ValueError(
        f"This env's info has {', '.join(map(repr, keys))}, which {writer} writes, but none is "
        f"among its wrappers. {cure}If a class of yours holds another env, keep that in self.env. "
        "Otherwise give the keys other names."
    )


def _keys_beneath(env: EnvLike, layer: Any, first: State, rng: Key) -> Set[str]:
    """The keys of `first.info` that come from inside `layer`. To see them takes another reset."""
    spy = _Spy(layer.env)
    stack.reset(stack.with_inside(env, layer, spy), spare(rng))
    return spy.seen[0] if spy.seen else first.info.keys()  # brax's randomization skips wrappers.


class _Spy(stack.Layer):
    def __init__(self, env: EnvLike) -> None:
        super().__init__(env)
        self.seen: list[Set[str]] = []  # A list, so that a copy of this wrapper adds to it too.

    def reset(self, rng: Key) -> State:
        state = stack.reset(self.env, rng)
        self.seen.append(set(state.info))
        return state
