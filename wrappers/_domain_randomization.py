"""A batch of envs, each with a fixed model of its own."""

import functools
from collections.abc import Callable

import jax
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_jax, is_tracer
from jumpylite._core.leaves import on_host
from jumpylite._env import drawn_model, stack
from jumpylite._env.description import Declaration, describe
from jumpylite._util.types import Array, EnvLike, PyTree
from jumpylite.protocol import State
from jumpylite.wrappers._randomize import Randomizer, sys_of
from jumpylite.wrappers._vmap import Method, VmapWrapper

RandomizationFn = Callable[[PyTree], tuple[PyTree, PyTree]]


class DomainRandomizationVmapWrapper(Randomizer, VmapWrapper, stack.Layer):
    """Run `N` envs, each on its own model, drawn once.

    As in brax, `randomization_fn(sys)` returns `(batched_sys, in_axes)`: the model with a leading
    axis `N` on some fields, and a like tree with 0 at those fields and None elsewhere. `reset`
    takes `N` keys, and `step` takes actions of shape `(N, action_size)`.

    A traced value does not show which of its rows change. So if `randomization_fn` uses `jax.vmap`,
    a change that MuJoCo ignores draws a warning only if no row could have an effect.
    """

    wrapper_role = "batch"
    _declaration = Declaration(wrapper_role, own_models=True)

    def __init__(self, env: EnvLike, randomization_fn: RandomizationFn) -> None:
        super().__init__(env)
        self._source = sys_of(env)
        self._models, self._in_axes = randomization_fn(self._source)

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
        ours = isinstance(self._source, physics.System)
        return self.env if ours and self._models._model == self._source._model else self._member(0)

    def _members_look_different(self) -> bool:
        def shows(sys: PyTree) -> bool:
            return drawn_model.varies_visibly(describe(stack.with_sys(self.env, sys)).base)

        return bool(jax.vmap(shows, (self._in_axes,), None)(self._models))

    def _vmapped(self, method_of: Callable[[EnvLike], Method], like: Array) -> Method:
        if not _is_equal(self.env.sys, self._source):
            raise ValueError(
                "The env has been given a new sys since this batch's models were drawn from the "
                "old one. Wrap the env again. To keep both batches, give each an env of its own."
            )

        def one(sys: PyTree, *args: PyTree) -> State:
            return method_of(stack.with_sys(self.env, sys))(*args)

        # randomization_fn usually draws with jax.random, which must not end NumPy mode.
        models = self._models if is_jax(like) else jp.to_numpy(self._models)
        return functools.partial(jp.vmap(one, (self._in_axes, 0, 0)), models)


def _is_equal(sys: PyTree, other: PyTree) -> bool:
    if sys is other:
        return True
    (leaves, structure), (others, theirs) = map(jax.tree.flatten, (sys, other))
    return structure == theirs and all(  # type: ignore[operator]
        x is y or (not (is_tracer(x) or is_tracer(y)) and np.array_equal(x, y))
        for x, y in zip(leaves, others, strict=True)
    )
