"""The parts of `jax.lax` that environments use, for both backends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core.array import promote, wrap
from jumpylite._core.backend import dispatched, jax_function
from jumpylite._core.branches import cond, switch
from jumpylite._core.convert import backend_of, to_numpy
from jumpylite._core.crossing import missing_from
from jumpylite._core.loops import fori_loop, scan, while_loop
from jumpylite._core.loops import map_leading as map
from jumpylite._core.ordering import argsort
from jumpylite._core.slices import (
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_index_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    same_dtype,
)

if TYPE_CHECKING:
    from jumpylite._util.types import Array, ArrayLike
else:
    __getattr__ = missing_from("lax")

__all__ = [
    "clamp",
    "cond",
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "fori_loop",
    "map",
    "scan",
    "select",
    "stop_gradient",
    "switch",
    "top_k",
    "while_loop",
]

_Tree = TypeVar("_Tree")
_jax_stop_gradient = jax_function("lax.stop_gradient")


def stop_gradient(x: _Tree) -> _Tree:
    """Returns the pytree `x` with its values and shapes, and lets no gradient flow through it."""
    return _jax_stop_gradient(x) if backend_of(x) == "jax" else to_numpy(x)


@dispatched("lax")
def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` held between two bounds, which have its dtype, and its shape or the shape ()."""
    low, x, high = same_dtype(min, x, max)
    if not {low.shape, high.shape} <= {(), x.shape}:
        raise TypeError(
            f"clamp does not broadcast, but got bounds of shapes {low.shape} and {high.shape} for "
            f"{x.shape}. Use jp.clip."
        )
    return wrap(np.minimum(np.maximum(x, low), high))


@dispatched("lax")
def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """Picks from two arrays of one shape and dtype. `pred` is boolean, of that shape or ()."""
    (pred,), (on_true, on_false) = promote(pred), same_dtype(on_true, on_false)
    if on_true.shape != on_false.shape or pred.shape not in ((), on_true.shape):
        raise TypeError(
            f"select does not broadcast, but got shapes {pred.shape}, {on_true.shape} and "
            f"{on_false.shape}. Use jp.where."
        )
    if pred.dtype.kind not in "biu":
        raise TypeError(f"The predicate of select must be boolean, got {pred.dtype}. Use jp.where.")
    return wrap(np.where(pred, on_true, on_false))


@dispatched("lax")
def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> Sequence[Array]:
    """The `k` largest entries along `axis`, largest first, and their indices: each (..., k)."""
    (x,) = promote(operand)
    if not 0 <= k <= x.shape[normalize_axis_index(axis, x.ndim)]:
        raise ValueError(f"Cannot take the top {k} along axis {axis} of shape {x.shape}.")
    if x.dtype.kind == "c":
        raise ValueError("top_k cannot order complex numbers. Pass their real parts or sizes.")
    key = x
    if x.dtype.kind not in "biu":  # Unlike the sorts, it orders zeros and NaNs by their signs.
        bits = x.view(f"i{x.itemsize}")
        key = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    index = argsort(key, axis, descending=True, dtype=np.int32).take(np.arange(k), axis)
    return wrap([np.take_along_axis(x, index, axis), index])
