"""The parts of `jax.lax` that environments use, for both backends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core.array import promote, wrap
from jumpylite._core.backend import dispatched, jax_function
from jumpylite._core.branches import cond, switch
from jumpylite._core.crossing import backend_of, missing_from, to_numpy
from jumpylite._core.gathering import integers
from jumpylite._core.loops import fori_loop, scan, while_loop
from jumpylite._core.loops import map_leading as map
from jumpylite._core.ordering import argsort

if TYPE_CHECKING:
    from jumpylite._util.types import Array, ArrayLike, Shape

    _Starts = Array | np.ndarray | Sequence[ArrayLike]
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

_T = TypeVar("_T")
_lax = dispatched("lax")
_jax_stop_gradient = jax_function("lax.stop_gradient")


def stop_gradient(x: _T) -> _T:
    """Returns the pytree `x` with its values and shapes, and lets no gradient flow through it."""
    return _jax_stop_gradient(x) if backend_of(x) == "jax" else to_numpy(x)


@_lax
def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` held between two bounds, which have its dtype, and its shape or the shape ()."""
    low, x, high = _same_dtype(min, x, max)
    if not {low.shape, high.shape} <= {(), x.shape}:
        raise TypeError(
            f"clamp does not broadcast, but got bounds of shapes {low.shape} and {high.shape} for "
            f"{x.shape}. Use jp.clip."
        )
    return wrap(np.minimum(np.maximum(x, low), high))


@_lax
def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """Picks from two arrays of one shape and dtype. `pred` is boolean, of that shape or ()."""
    (pred,), (on_true, on_false) = promote(pred), _same_dtype(on_true, on_false)
    if on_true.shape != on_false.shape or pred.shape not in ((), on_true.shape):
        raise TypeError(
            f"select does not broadcast, but got shapes {pred.shape}, {on_true.shape} and "
            f"{on_false.shape}. Use jp.where."
        )
    if pred.dtype.kind not in "biu":
        raise TypeError(f"The predicate of select must be boolean, got {pred.dtype}. Use jp.where.")
    return wrap(np.where(pred, on_true, on_false))


@_lax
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


def _same_dtype(*values: ArrayLike) -> list[np.ndarray]:
    """The values as plain arrays, if they have one dtype."""
    arrays = [promote(x)[0] for x in values]
    if len({x.dtype for x in arrays}) > 1:
        dtypes = " and ".join(str(x.dtype) for x in arrays)
        raise TypeError(f"lax does not promote, but got {dtypes}. Convert one with .astype.")
    return arrays


# The slices that start at a computed index. A start out of range moves into range.


def _window(
    shape: Shape, starts: _Starts, sizes: Sequence[int], negative: bool | Sequence[bool]
) -> tuple[slice, ...]:
    if not len(starts) == len(sizes) == len(shape) or any(
        not 0 <= size <= limit for size, limit in zip(sizes, shape, strict=True)
    ):
        raise TypeError(
            f"A slice of shape {tuple(sizes)} with {len(starts)} start indices does not fit shape "
            f"{shape}. Give one start, and one size that fits, for each axis."
        )
    window = []
    for axis, wraps in enumerate(np.broadcast_to(negative, len(shape))):
        start = int(integers(np.asarray(starts[axis])))
        start += shape[axis] if start < 0 and wraps else 0
        start = min(max(start, 0), shape[axis] - sizes[axis])
        window.append(slice(start, start + sizes[axis]))
    return tuple(window)


def _replace(items: Sequence[_T], axis: int, item: _T) -> list[_T]:
    axis = normalize_axis_index(axis, len(items))
    return [*items[:axis], item, *items[axis + 1 :]]


@_lax
def dynamic_slice(
    operand: ArrayLike,
    start_indices: _Starts,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """The block of shape `slice_sizes` that starts at one integer of shape () for each axis."""
    (x,) = promote(operand)
    return wrap(x[_window(x.shape, start_indices, slice_sizes, allow_negative_indices)])


@_lax
def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: _Starts,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """`operand`, of unchanged shape, with `update` in the block that starts at `start_indices`."""
    x, update = _same_dtype(operand, update)
    out = x.copy()
    out[_window(x.shape, start_indices, update.shape, allow_negative_indices)] = update
    return wrap(out)


@_lax
def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`slice_size` entries along `axis`, from `start_index`. The other axes keep their shape."""
    starts = _replace([0] * np.ndim(operand), axis, start_index)
    sizes = _replace(np.shape(operand), axis, slice_size)
    return dynamic_slice(operand, starts, sizes, allow_negative_indices=allow_negative_indices)


@_lax
def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The entry at `index` along `axis`. That axis has size 1, or is dropped from the shape."""
    out = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return out if keepdims else out.squeeze(axis)


@_lax
def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`operand`, of unchanged shape, with `update` written along `axis` from `start_index`."""
    starts = _replace([0] * np.ndim(operand), axis, start_index)
    return dynamic_update_slice(
        operand, update, starts, allow_negative_indices=allow_negative_indices
    )


@_lax
def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`operand`, of unchanged shape, with `update` at `index` along `axis`, which it may lack."""
    update = update if np.ndim(update) == np.ndim(operand) else np.expand_dims(update, axis)
    return dynamic_update_slice_in_dim(
        operand, update, index, axis, allow_negative_indices=allow_negative_indices
    )
