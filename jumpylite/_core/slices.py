"""`lax`'s slices that start at a computed index. A start out of range moves into range."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core.array import promote, wrap
from jumpylite._core.backend import dispatched
from jumpylite._core.gathering import integers

_lax = dispatched("lax")


def same_dtype(*values: Any) -> list[ndarray]:
    """The values as plain arrays, if they have one dtype."""
    arrays = [promote(x)[0] for x in values]
    if len({x.dtype for x in arrays}) > 1:
        dtypes = " and ".join(str(x.dtype) for x in arrays)
        raise TypeError(f"lax does not promote, but got {dtypes}. Convert one with .astype.")
    return arrays


def _window(shape: tuple[int, ...], starts: Any, sizes: Any, negative: Any) -> tuple[slice, ...]:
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


def _replace(items: Sequence[Any], axis: int, item: Any) -> list[Any]:
    axis = normalize_axis_index(axis, len(items))
    return [*items[:axis], item, *items[axis + 1 :]]


@_lax
def dynamic_slice(
    operand: Any,
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Any:
    """The block of shape `slice_sizes` that starts at one integer of shape () for each axis."""
    (x,) = promote(operand)
    return wrap(x[_window(x.shape, start_indices, slice_sizes, allow_negative_indices)])


@_lax
def dynamic_update_slice(
    operand: Any,
    update: Any,
    start_indices: Any,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Any:
    """`operand`, of unchanged shape, with `update` in the block that starts at `start_indices`."""
    x, update = same_dtype(operand, update)
    out = x.copy()
    out[_window(x.shape, start_indices, update.shape, allow_negative_indices)] = update
    return wrap(out)


@_lax
def dynamic_slice_in_dim(
    operand: Any,
    start_index: Any,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Any:
    """`slice_size` entries along `axis`, from `start_index`. The other axes keep their shape."""
    starts = _replace([0] * operand.ndim, axis, start_index)
    sizes = _replace(operand.shape, axis, slice_size)
    return dynamic_slice(operand, starts, sizes, allow_negative_indices=allow_negative_indices)


@_lax
def dynamic_index_in_dim(
    operand: Any,
    index: Any,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Any:
    """The entry at `index` along `axis`. That axis has size 1, or is dropped from the shape."""
    out = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return out if keepdims else out.squeeze(axis)


@_lax
def dynamic_update_slice_in_dim(
    operand: Any, update: Any, start_index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Any:
    """`operand`, of unchanged shape, with `update` written along `axis` from `start_index`."""
    starts = _replace([0] * operand.ndim, axis, start_index)
    return dynamic_update_slice(
        operand, update, starts, allow_negative_indices=allow_negative_indices
    )


@_lax
def dynamic_update_index_in_dim(
    operand: Any, update: Any, index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Any:
    """`operand`, of unchanged shape, with `update` at `index` along `axis`, which it may lack."""
    update = update if np.ndim(update) == operand.ndim else np.expand_dims(update, axis)
    return dynamic_update_slice_in_dim(
        operand, update, index, axis, allow_negative_indices=allow_negative_indices
    )
