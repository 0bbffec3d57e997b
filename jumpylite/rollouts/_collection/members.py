"""One env of a batch, as an env of its own."""

import jax
import numpy as np

import jumpylite as jp
from jumpylite import wrappers
from jumpylite._env import stack
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, EnvLike, Key, PyTree, Shape
from jumpylite.protocol import State, Wrapper
from jumpylite.rollouts._collection import full_reset

# Beside time limits and auto-resets, these do the same for one env as for each of a batch.
_ENV_BY_ENV = (Wrapper, wrappers.EvalWrapper, wrappers.RandomizeWrapper)


def take(tree: PyTree, batch: Shape, member: int) -> PyTree:
    """A NumPy copy of one env's part of `tree`, and of what the batch shares."""
    index = np.unravel_index(member, batch) if batch else ()

    def part(x: Array) -> Array:
        rows = np.asarray(jp.to_numpy(x))  # A leaf at a time, since this copies the batch.
        return jp.array(rows[index] if rows.shape[: len(batch)] == batch else rows)

    return jax.tree.map(part, tree)


def alone(env: EnvLike, first: State, key: Key, member: int) -> tuple[EnvLike, Key] | None:
    """`env` without its batch axis, and the key that starts this member.

    None if that might change a step, as when a wrapper of the user's sees the whole batch.
    """
    batch = np.shape(first.done)
    if not batch:
        return env, jp.to_numpy(key)
    found = stack.find(env, "batch")
    # Playground's auto-reset works only on a batch.
    if len(batch) > 1 or len(found) != 1 or full_reset.find(env):
        return None
    layers = list(stack.layers(env))
    for layer in layers[: [x is found[0] for x in layers].index(True)]:
        if type(layer) not in _ENV_BY_ENV and not stack.role_of(layer):
            return None
    shares_key = "reset_key" in first.info and key_batch_shape(first.info["reset_key"]) != batch
    if shares_key or (inner := _inside(found[0], member)) is None:
        return None
    key = jp.to_numpy(key)
    keys = key if key_batch_shape(key) else jp.random.split(key, batch)
    return stack.rebuild(env, lambda x: inner if x is found[0] else x), keys[member]


def _inside(layer: Wrapper, member: int) -> EnvLike | None:
    """The env that this batch wrapper runs for one member, if that can be known."""
    if type(layer) is wrappers.DomainRandomizationVmapWrapper:
        sys = jax.tree.map(
            lambda axis, x: x if axis is None else jp.take(x, member, axis),
            layer._in_axes,
            jp.to_numpy(layer._models),
            is_leaf=lambda axis: axis is None,
        )
        return stack.with_sys(layer.env, sys)
    # Another library's batch can give its members nothing of their own if it holds nothing else.
    plain = not isinstance(layer, Wrapper) and vars(layer).keys() <= {"env", "batch_size"}
    return layer.env if plain or type(layer) is wrappers.VmapWrapper else None


class AmongOthers(Wrapper):
    """One env of a batch that can't be taken apart. The others repeat one step beside it."""

    def __init__(self, env: EnvLike, member: int, states: State, actions: PyTree) -> None:
        super().__init__(env)
        self._member, self._batch = member, np.shape(states.done)
        self._others = jp.to_numpy((states, actions))

    def reset(self, rng: Key) -> State:
        """Reset the batch from its key, and return this env's state."""
        return take(stack.reset(self.env, rng), self._batch, self._member)

    def step(self, state: State, action: Array) -> State:
        """Step the batch with this state and action in their places."""
        action = jp.asarray(action) if isinstance(action, list) else action
        states, actions = jax.tree.map(self._put, self._others, (state, action))
        return take(stack.stepper(self.env)(states, actions), self._batch, self._member)

    def _put(self, rows: Array, row: Array) -> Array:
        if rows.shape[: len(self._batch)] != self._batch:
            return row
        return rows.at[np.unravel_index(self._member, self._batch)].set(row)
