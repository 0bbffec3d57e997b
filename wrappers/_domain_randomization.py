"""A batch of envs, each with a fixed model of its own."""

from collections.abc import Callable

import jax
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_jax, is_tracer
from jumpylite._core.leaves import on_host
from jumpylite._env import drawn_model, settings, stack
from jumpylite._env.copies import ALREADY_DRAWN, copy_with
from jumpylite._env.declarations import Declaration
from jumpylite._env.poses import pose_arguments
from jumpylite._env.states import after_step
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers._randomize import sys_of
from jumpylite.wrappers._vmap import Pose, key_per_env, per_env, pose_per_env, reset_one

RandomizationFn = Callable[[PyTree], tuple[PyTree, PyTree]]


class DomainRandomizationVmapWrapper(stack.Layer):
    """Run `N` envs, each on its own model, drawn once.

    As in brax, `randomization_fn(sys)` returns `(batched_sys, in_axes)`: the model with a leading
    axis `N` on some fields, and a like tree with 0 at those fields and None elsewhere. `reset`
    takes `N` keys, and `step` takes actions of shape `(N, action_size)`.
    """

    wrapper_role = "batch"
    _declaration = Declaration(wrapper_role, own_models=True)
    _pose: Pose = ()

    def __init__(self, env: EnvLike, randomization_fn: RandomizationFn) -> None:
        super().__init__(env)
        self._source = sys_of(env)
        self._models, self._in_axes = randomization_fn(self._source)

    @property
    def sys(self) -> PyTree:
        """The model from which those of the batch were drawn."""
        return self.env.sys

    @sys.setter
    def sys(self, value: PyTree) -> None:
        raise AttributeError(ALREADY_DRAWN)

    def __getattr__(self, name: str) -> PyTree:
        return self._alike().dt if name == "dt" else super().__getattr__(name)

    @settings.passed_on
    def action_range(self) -> tuple[Array, Array]:
        """The bounds `(low, high)` of an action, under the models that were drawn."""
        return Wrapper(self._alike()).action_range

    def render(self, states: PyTree, *args: int, **kwargs: int) -> PyTree:
        """Draw the env `member` of the batch with its own model. See `PipelineEnv.render`."""
        member = args[3] if len(args) > 3 else kwargs.get("member")
        if member is None and self._members_look_different():
            raise ValueError(
                "Each env of this batch has shapes or places of its own. Render the states of the "
                "whole batch, and say which env to draw, as with member=0."
            )
        return self._member(member or 0).render(states, *args, **kwargs)

    def _member(self, index: int) -> PyTree:
        """The env beneath, with the model of one member of the batch."""

        def row(axis: int | None, x: Array) -> Array:
            if axis is None:
                return x
            if index not in range(-(size := x.shape[axis]), size):
                raise ValueError(f"There is no member {index!r} in a batch of {size}.")
            return jp.take(on_host(x), index, axis)

        sys = jax.tree.map(row, self._in_axes, self._models, is_leaf=lambda axis: axis is None)
        return stack.with_sys(self.env, drawn_model.with_looks_of(self._source, sys))

    def _alike(self) -> PyTree:
        """The env beneath, with what all the models have in common, such as a timestep."""
        ours = isinstance(self._source, physics.System)
        return self.env if ours and self._models._model is self._source._model else self._member(0)

    def _members_look_different(self) -> bool:
        found = []

        def look(sys: PyTree) -> None:
            found.append(
                drawn_model.varies_visibly(Wrapper(stack.with_sys(self.env, sys)).unwrapped)
            )

        jax.vmap(look, (self._in_axes,))(self._models)
        return found[0]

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
        return reset_one(stack.with_sys(self.env, sys), key, pose)

    def _step_one(self, sys: PyTree, state: State, action: Array) -> State:
        return stack.stepper(stack.with_sys(self.env, sys))(state, action)

    def _models_like(self, value: Array) -> PyTree:
        if not _is_equal(self.env.sys, self._source):
            raise ValueError(
                "The env has been given a new sys since this batch's models were drawn from the "
                "old one. Wrap the env again. To keep both batches, give each an env of its own."
            )
        # randomization_fn usually draws with jax.random, which must not end NumPy mode.
        return self._models if is_jax(value) else jp.to_numpy(self._models)


def _is_equal(sys: PyTree, other: PyTree) -> bool:
    if sys is other:
        return True
    (leaves, structure), (others, theirs) = map(jax.tree.flatten, (sys, other))
    return structure == theirs and all(  # type: ignore[operator]
        x is y or (not (is_tracer(x) or is_tracer(y)) and np.array_equal(x, y))
        for x, y in zip(leaves, others, strict=True)
    )
