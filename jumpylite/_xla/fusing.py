"""Forms of simple operations that XLA compiles quickly on a CPU.

XLA makes a kernel for each result, copies into it all the cheap operations that lead there, and
compiles each distinct kernel apart, at some 40 ms for the smallest. That is most of the time to an
env's first step. Nothing here changes what is computed.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jumpylite._core import is_jax, is_tracer
from jumpylite._util.types import Array, PyTree


def computed_once(x: Array) -> Array:
    """Return `x`, whose computation is then not copied into each kernel that reads it."""
    return _over_one(x) if is_jax(x) else x


@jax.jit
def _over_one(x: Array) -> Array:
    # XLA does not copy a division. min(bits | 1, 1) is always 1, which only LLVM can tell.
    bits = lax.bitcast_convert_type(x, np.dtype(f"u{x.dtype.itemsize}"))
    one = np.ones((), bits.dtype)
    return lax.div(x, lax.min(lax.bitwise_or(bits, one), one).astype(x.dtype))


def computed_together(tree: PyTree, like: Array) -> PyTree:
    """Return `tree`, with one kernel for all its tracers that are floats shaped as `like` is."""
    if not is_tracer(like) or jax.default_backend() != "cpu":
        return tree
    leaves, structure = jax.tree.flatten(tree)
    alike = {id(x): x for x in leaves if is_tracer(x) and jax.typeof(x) == jax.typeof(like)}
    new = dict(zip(alike, _joined(list(alike.values())), strict=True))
    return jax.tree.unflatten(structure, [new.get(id(x), x) for x in leaves])


@jax.custom_jvp
def _joined(inputs: list[Array]) -> list[Array]:
    return _joined_if_batched(inputs) if inputs else []


# Differentiation goes around the reduction, so that a value with no derivative gains none.
_joined.defjvp(lambda primals, tangents: (primals[0], tangents[0]), symbolic_zeros=True)


@jax.custom_batching.custom_vmap
def _joined_if_batched(inputs: list[Array]) -> list[Array]:
    return _through_reduction(inputs)


@_joined_if_batched.def_vmap
def _(
    size: int, in_batched: list[list[bool]], inputs: list[Array]
) -> tuple[list[Array], list[bool]]:
    # Likewise, a value that a whole vmap shares must not gain a batch axis.
    (batched,) = in_batched
    joined = iter(_joined(list(itertools.compress(inputs, batched))))
    return [next(joined) if flag else x for x, flag in zip(inputs, batched, strict=True)], batched


@jax.jit
def _through_reduction(inputs: list[Array]) -> list[Array]:
    # Only a reduction gives one kernel several results. This one adds -0.0, which changes no float.
    zero, axis = np.array(-0.0, inputs[0].dtype), inputs[0].ndim
    widths = [(0, 0, 0)] * axis + [(0, 1, 0)]
    operands = [lax.pad(lax.expand_dims(x, [axis]), zero, widths) for x in inputs]
    return lax.reduce(operands, [zero] * len(inputs), lambda a, b: list(map(lax.add, a, b)), [axis])


def compiled_any(mask: Array) -> Array | None:
    """Whether `mask` is true in any member of any enclosing `vmap`; None if it is known already.

    A traced result can steer a real branch, where a batched one would run both sides. None means
    that the operations run one by one, so that `lax` control flow would compile on every call.
    """
    if not is_tracer(mask):
        return None
    found = in_any_member(jnp.any(mask))
    return found if is_tracer(found) else None


@jax.custom_batching.custom_vmap
def in_any_member(flags: jax.Array) -> jax.Array:
    """The flags that are true in any member of any enclosing `vmap`."""
    return flags


@in_any_member.def_vmap
def _(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_member(flags.any(0)), False
