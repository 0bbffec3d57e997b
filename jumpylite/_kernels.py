"""Forms of simple operations that XLA compiles quickly on a CPU.

XLA makes a kernel for each result, copies into it all the cheap operations that lead there, and
compiles each distinct kernel apart, at some 40 ms for the smallest. That is most of the time to an
env's first step. Nothing here changes what is computed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jumpylite._core import is_jax, is_tracer

Leaves = list[Any]


def computed_once(x: Any) -> Any:
    """Return `x`, whose computation is then not copied into each kernel that reads it."""
    return _over_one(x) if is_jax(x) else x


@jax.jit
def _over_one(x: Any) -> Any:
    # A division is not cheap. This one is by 1, which LLVM can tell and XLA cannot.
    bits = lax.bitcast_convert_type(x, np.dtype(f"u{x.dtype.itemsize}"))
    one = np.ones((), bits.dtype)
    return lax.div(x, lax.min(lax.bitwise_or(bits, one), one).astype(x.dtype))


def vector(elements: Sequence[Any], dtype: Any) -> Any:
    """`jnp.array(elements, dtype)` for numbers and JAX scalars, without a loop for each."""
    result = jnp.asarray(np.array([0 if is_jax(x) else x for x in elements], dtype))
    for element in {id(x): x for x in elements if is_jax(x)}.values():
        result = jnp.where(np.array([x is element for x in elements]), element, result)
    return result


def computed_together(tree: Any, like: Any) -> Any:
    """Return `tree`, with one kernel for all its tracers that have the float type of `like`."""
    if not is_tracer(like) or jax.default_backend() != "cpu":
        return tree
    leaves, structure = jax.tree.flatten(tree)
    alike = {id(x): x for x in leaves if is_tracer(x) and jax.typeof(x) == jax.typeof(like)}
    new = dict(zip(alike, _unchanged(list(alike.values())), strict=True))
    return jax.tree.unflatten(structure, [new.get(id(x), x) for x in leaves])


@jax.custom_jvp
@jax.jit
def _unchanged(inputs: Leaves) -> Leaves:
    return _reduction(inputs, lambda _: [], 0)


_unchanged.defjvp(lambda primals, tangents: (*primals, *tangents), symbolic_zeros=True)


def in_one_kernel(
    function: Callable[..., Any], *args: Any, otherwise: Callable[..., Any] | None = None
) -> Any:
    """Return `function(*args)`, compiled as a whole.

    The JAX values among the arguments and results are scalars of one float type. `function` closes
    over no JAX value and has no `lax` loop. On an accelerator and under differentiation it is an
    ordinary call: of `otherwise`, if that is given, which computes the same and may have loops.
    """
    ordinary = otherwise or function
    if jax.default_backend() != "cpu":
        return ordinary(*args)
    given = _Template(args)
    result: Any = None

    @jax.jit
    def flat(inputs: Leaves) -> Leaves:
        nonlocal result
        result = _Template(tree := function(*given.fill(inputs)))
        return result.pick(tree)

    def flat_ordinary(inputs: Leaves) -> Leaves:
        return result.pick(ordinary(*given.fill(inputs)))

    inputs = given.pick(args)
    count = len(jax.eval_shape(flat, inputs))
    fused = jax.custom_jvp(lambda inputs: _reduction(inputs, flat, count)[len(inputs) :])
    fused.defjvp(lambda primals, tangents: jax.jvp(flat_ordinary, primals, tangents))
    return result.fill(fused(inputs))


class _Template:
    """A tree with gaps where it held JAX values."""

    def __init__(self, tree: Any) -> None:
        leaves, self._structure = jax.tree.flatten(tree)
        self._fixed = [None if is_jax(x) else x for x in leaves]

    def pick(self, tree: Any) -> Leaves:
        pairs = zip(self._fixed, jax.tree.leaves(tree), strict=True)
        return [x for fixed, x in pairs if fixed is None]

    def fill(self, values: Leaves) -> Any:
        remaining = iter(values)
        leaves = [next(remaining) if x is None else x for x in self._fixed]
        return jax.tree.unflatten(self._structure, leaves)


def _reduction(inputs: Leaves, function: Callable[[Leaves], Leaves], count: int) -> Leaves:
    """The inputs, and then the `count` results of `function(inputs)`, element by element."""
    # Only a reduction gives one kernel several results. This one adds -0.0 to each input, which
    # changes no float, and applies `function` to the sums. So XLA may combine in any order.
    zero, axis = np.array(-0.0, inputs[0].dtype), inputs[0].ndim

    def combine(a: Leaves, b: Leaves) -> tuple[Any, ...]:
        sums = list(map(lax.add, a[: len(inputs)], b))
        # Each result must seem to read its own operand. Otherwise StableHLO, when it drops unused
        # results, may pair the others with the wrong operands and give wrong values.
        never = lax.lt(sums[0], sums[0])
        own = zip(a[len(inputs) :], function(sums), strict=True)
        return *sums, *(lax.select(never, operand, result) for operand, result in own)

    widths = [(0, 0, 0)] * axis + [(0, 1, 0)]
    operands = [lax.pad(lax.expand_dims(x, [axis]), zero, widths) for x in inputs]
    operands += operands[:1] * count
    return list(lax.reduce(tuple(operands), (zero,) * len(operands), combine, (axis,)))
