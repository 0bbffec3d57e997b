"""A batch of envs, each with a fixed model of its own."""

from collections.abc import Callable

import jumpylite as jp
from jumpylite import _stack
from jumpylite._copies import copy_with, pose_arguments
from jumpylite._core import is_jax
from jumpylite._states import after_step
from jumpylite._types import Array, ArrayLike, EnvLike, Key, PyTree
from jumpylite.protocol import State
from jumpylite.wrappers._randomize import sys_of
from jumpylite.wrappers._vmap import Pose, key_per_env, per_env, pose_per_env, reset_one

RandomizationFn = Callable[[PyTree], tuple[PyTree, PyTree]]


class DomainRandomizationVmapWrapper(_stack.Layer):
    """Run `N` envs, each on its own model, drawn once.

    As in brax, `randomization_fn(sys)` returns `(batched_sys, in_axes)`: the model with a leading
    axis `N` on some fields, and a like tree with 0 at those fields and None elsewhere. `reset`
    takes `N` keys, and `step` takes actions of shape `(N, action_size)`.
    """

    wrapper_role = "batch"
    _pose: Pose = ()

    def __init__(self, env: EnvLike, randomization_fn: RandomizationFn) -> None:
        super().__init__(env)
        self._models, self._in_axes = randomization_fn(sys_of(env))

    @property
    def sys(self) -> PyTree:
        """The model from which those of the batch were drawn."""
        return self.env.sys

    @sys.setter
    def sys(self, value: PyTree) -> None:
        raise AttributeError(
            "This batch's models have been drawn, so a new sys would have no effect. Assign it to "
            "the bare env, and wrap that again."
        )

    def reset(self, rng: Key) -> State:
        """Start `N` episodes."""
        reset, keys = jp.vmap(self._reset_one, (self._in_axes, 0, 0)), key_per_env(rng, None)
        return reset(self._models_like(rng), keys, pose_per_env(self._pose, len(keys)))

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Start `N` episodes at `q` `(N, nq)` and `qd` `(N, nv)`, or all at one pose."""
        rng, q, qd = pose_arguments(rng, q, qd)
        return copy_with(self, _pose=(q, qd)).reset(rng)

    def step(self, state: State, action: Array) -> State:
        """Step every env on its model."""
        step = jp.vmap(self._step_one, (self._in_axes, 0, 0))
        return after_step(step(self._models_like(state.done), *per_env(state, action)), state)

    def _reset_one(self, sys: PyTree, key: Key, pose: Pose) -> State:
        return reset_one(_stack.with_sys(self.env, sys), key, pose)

    def _step_one(self, sys: PyTree, state: State, action: Array) -> State:
        return _stack.stepper(_stack.with_sys(self.env, sys))(state, action)

    def _models_like(self, value: Array) -> PyTree:
        # randomization_fn usually draws with jax.random, which must not end NumPy mode.
        return self._models if is_jax(value) else jp.to_numpy(self._models)
