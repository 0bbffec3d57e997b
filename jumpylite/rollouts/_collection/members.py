"""One env of a batch, as an env of its own."""

import jax
import numpy as np

import jumpylite as jp
from jumpylite import wrappers
from jumpylite._env import stack
from jumpylite._env.description import declaration, describe, varies_the_model
from jumpylite._env.ownership import shared_keys
from jumpylite._env.states import info_of, with_info, without_info
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, EnvLike, Key, PyTree, Shape
from jumpylite.protocol import State, Wrapper

# Beside time limits and auto-resets, these do the same for one env as for each of a batch.
_ENV_BY_ENV = (Wrapper, wrappers.EvalWrapper, wrappers.RandomizeWrapper)


def take(tree: PyTree, batch: Shape, member: int) -> PyTree:
    """A NumPy copy of one env's part of `tree`, and of what the batch shares."""
    index = np.unravel_index(member, batch) if batch else ()

    def part(x: Array) -> Array:
        rows = np.asarray(jp.to_numpy(x))  # A leaf at a time, since this copies the batch.
        return jp.array(rows[index] if rows.shape[: len(batch)] == batch else rows)

    return jax.tree.map(part, tree)


def state_of(env: EnvLike, states: State, member: int) -> State:
    """`take` for the states of `env`, whose declarations say what they share."""
    shared = info_of(states, shared_keys(env, states))
    own = take(without_info(states, shared), np.shape(states.done), member)
    return with_info(own, jp.to_numpy(shared))


def alone(env: EnvLike, first: State, key: Key, member: int) -> tuple[EnvLike, Key] | None:
    """`env` without its batch axis, and the key that starts this member.

    None if that might change a step, as when a wrapper of the user's sees the whole batch.
    """
    batch, key, described = np.shape(first.done), jp.to_numpy(key), describe(env)
    if not batch:
        return env, key
    needs_a_batch = any(declaration(x).splits_keys for x in described.auto_resets)
    if len(batch) > 1 or len(described.batches) != 1 or needs_a_batch or shared_keys(env, first):
        return None
    (layer,) = described.batches
    if not all(type(x) in _ENV_BY_ENV or declaration(x).role for x in described.outside(layer)):
        return None
    inner = layer.env
    if type(layer) is wrappers.DomainRandomizationVmapWrapper:
        inner = stack.with_sys(inner, jp.to_numpy(layer._member(member).sys))
    elif varies_the_model(layer):
        return None
    keys = key if key_batch_shape(key) else jp.random.split(key, batch)
    return stack.swapped(env, layer, inner), keys[member]


class AmongOthers(Wrapper):
    """One env of a batch that can't be taken apart. The others repeat one step beside it."""

    def __init__(self, env: EnvLike, member: int, states: State, actions: PyTree) -> None:
        super().__init__(env)
        self._member, self._batch = member, np.shape(states.done)
        self._shared = shared_keys(env, states)
        self._others = jp.to_numpy((without_info(states, self._shared), actions))

    def reset(self, rng: Key) -> State:
        """Reset the batch from its key, and return this env's state."""
        return state_of(self.env, stack.reset(self.env, rng), self._member)

    def step(self, state: State, action: Array) -> State:
        """Step the batch with this state and action in their places."""
        action = jp.asarray(action) if isinstance(action, list) else action
        own = without_info(state, self._shared)
        states, actions = jax.tree.map(self._put, self._others, (own, action))
        states = with_info(states, info_of(state, self._shared))
        return state_of(self.env, stack.stepper(self.env)(states, actions), self._member)

    def _put(self, rows: Array, row: Array) -> Array:
        if rows.shape[: len(self._batch)] != self._batch:
            return row
        return rows.at[np.unravel_index(self._member, self._batch)].set(row)
