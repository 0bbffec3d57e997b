"""Actions kept within the env's range."""

import numpy as np

import jumpylite as jp
from jumpylite._env import stack
from jumpylite._util.types import Array, ArrayLike, EnvLike
from jumpylite.protocol import State


class ClipActionWrapper(stack.Layer):
    """Clip each action to `env.action_range`, or to [-1, 1] if the env states none.

    MuJoCo clips the force of a motor by itself, but a task's control cost sees the whole action.
    It keeps the env's `action_range`, whereas Gymnasium's wrapper reports an unbounded one.
    """

    keeps_observations = True

    def step(self, state: State, action: Array) -> State:
        """Step with the clipped action."""
        low, high = self.action_range
        return stack.stepper(self.env)(state, jp.clip(checked(self, action), low, high))


def checked(env: EnvLike, action: ArrayLike) -> Array:
    """`action` as an array. The bounds would broadcast one of another size, and hide the slip."""
    if np.shape(action := jp.asarray(action))[-1:] != (env.action_size,):
        raise ValueError(
            f"This env takes actions of shape ({env.action_size},), or (N, {env.action_size}) for "
            f"a batch, got {np.shape(action)}."
        )
    return action
