"""The functions that read and write by index, with JAX's rules for strays."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core.array import promote
from jumpylite._core.backend import holds_jax, jax_function
from jumpylite._core.dispatch import Function, host_version
from jumpylite._core.indexing import Selection


def integers(indices: ndarray) -> ndarray:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"Indices must be integers, got {indices.dtype}. Use .astype(int).")
    return indices


@host_version("take")
def _take(
    a: ndarray, indices: ndarray, axis: Any = None, mode: Any = "fill", fill_value: Any = None
) -> ndarray:
    if axis is None:
        a, axis = a.ravel(), 0
    if mode in ("clip", "wrap"):
        return a.take(integers(indices), axis, mode=mode)
    if mode != "fill":
        raise ValueError(f"The modes of take are 'fill', 'clip' and 'wrap', got {mode!r}.")
    try:
        return a.take(integers(indices), axis)
    except IndexError:
        index = (*[slice(None)] * normalize_axis_index(axis, a.ndim), indices)
        return Selection(a, index).get(mode="fill", fill_value=fill_value)


def _along_axis(arr: ndarray, indices: ndarray, axis: int | None) -> Selection:
    if axis is None:
        arr, axis = arr.ravel(), 0
    if indices.ndim != arr.ndim:
        raise ValueError(f"Indices of shape {indices.shape} need as many axes as {arr.shape}.")
    index: list[ndarray] = list(np.indices(arr.shape, sparse=True))
    index[axis] = integers(indices)
    return Selection(arr, tuple(index))


@host_version("take_along_axis")
def _take_along_axis(
    arr: ndarray,
    indices: ndarray,
    axis: Any = -1,
    mode: Any = "fill",
    fill_value: Any = None,
    **options: Any,
) -> ndarray:
    return _along_axis(arr, indices, axis).get(mode=mode, fill_value=fill_value, **options)


def refuse_inplace(inplace: bool) -> None:
    if inplace:
        raise ValueError("Arrays are immutable, as in JAX. Pass inplace=False and use the result.")


@host_version("put_along_axis")
def _put_along_axis(
    arr: ndarray, indices: ndarray, values: Any, axis: Any, inplace: bool = True, mode: Any = None
) -> ndarray:
    refuse_inplace(inplace)
    return _along_axis(arr, indices, axis).set(values, mode=mode).reshape(arr.shape)


@host_version("put")
def _put(a: ndarray, ind: ndarray, v: ndarray, mode: Any = None, inplace: bool = True) -> ndarray:
    refuse_inplace(inplace)
    if mode not in (None, "clip", "wrap"):
        raise ValueError(f"The modes of put are None, 'clip' and 'wrap', got {mode!r}.")
    if not (a.size and v.size):
        return a
    ind = ind % a.size if mode == "wrap" else ind.clip(0, a.size - 1) if mode else ind
    return (
        Selection(a.ravel(), ind.ravel()).set(np.resize(v, ind.size), mode="clip").reshape(a.shape)
    )


def _on_a_copy(change: Function) -> Function:
    def compute(a: ndarray, *args: Any, inplace: bool = True, **options: Any) -> ndarray:
        refuse_inplace(inplace)
        change(a := a.copy(), *args, **options)
        return a

    return compute


host_version("fill_diagonal")(_on_a_copy(np.fill_diagonal))
host_version("place")(_on_a_copy(lambda a, mask, vals: np.place(a, mask, vals.astype(a.dtype))))


@host_version("unravel_index")
def _unravel_index(indices: ndarray, shape: Any) -> tuple[ndarray, ...]:
    size = np.prod(shape)
    inside = np.clip(integers(indices), -size, size - 1) % size
    return tuple(np.asarray(x, indices.dtype) for x in np.unravel_index(inside, shape))


@host_version("ravel_multi_index")
def _ravel_multi_index(
    multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C", dtype: Any = None
) -> ndarray:
    if mode != "ignore":
        flat = np.ravel_multi_index(multi_index, dims, mode, order)
    else:
        outer = [dims[axis + 1 :] if order == "C" else dims[:axis] for axis in range(len(dims))]
        flat = sum(i * np.prod(rest, dtype=int) for i, rest in zip(multi_index, outer, strict=True))
    return np.asarray(flat, dtype or multi_index[0].dtype)


def segment_sum(
    data: Any,
    segment_ids: Any,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
) -> Any:
    """Sums the rows of `data` (n, ...) that share an id (n,), as `jax.ops.segment_sum` does.

    Returns shape (num_segments, ...), and drops ids out of range. `num_segments` defaults to the
    largest id plus one, and must be given if the ids are traced.
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    if holds_jax((data, segment_ids, num_segments)):
        if num_segments is None and not holds_jax((segment_ids,)):
            num_segments = int(np.max(segment_ids)) + 1  # Under jit, JAX's maximum is a tracer.
        return jax_function("ops.segment_sum")(data, segment_ids, num_segments, *hints, mode)
    data, ids = np.asarray(data), integers(np.asarray(segment_ids))
    count = int(ids.max()) + 1 if num_segments is None else num_segments
    totals = np.zeros((count, *data.shape[1:]), promote(data)[0].dtype)
    return Selection(totals, ids).add(data, mode=mode, wrap_negative_indices=False)
