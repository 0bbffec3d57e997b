"""Host versions of the functions whose shape depends on values, unless `size` fixes it."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple

from jumpylite._core.dispatch import Function, host_version


def _fit(x: ndarray, size: int | None, fill: Any, axis: int = 0) -> ndarray:
    """Cuts or pads an axis to `size`. The padding defaults to the first entry."""
    if size is None:
        return x
    x = np.moveaxis(x, axis, 0)
    out = np.zeros((size, *x.shape[1:]), x.dtype)
    out[:] = fill if fill is not None else x[0] if len(x) else 0
    out[: len(x)] = x[:size]
    return np.moveaxis(out, 0, axis)


@host_version("nonzero")
def _nonzero(a: ndarray, *, size: Any = None, fill_value: Any = 0) -> tuple[ndarray, ...]:
    pairs = zip(a.nonzero(), np.broadcast_to(fill_value, a.ndim), strict=True)
    return tuple(_fit(index, size, fill) for index, fill in pairs)


@host_version("flatnonzero")
def _flatnonzero(a: ndarray, **options: Any) -> ndarray:
    return _nonzero(a.ravel(), **options)[0]


@host_version("argwhere")
def _argwhere(a: ndarray, *, size: Any = None, fill_value: Any = 0) -> ndarray:
    return _fit(np.argwhere(a), size, fill_value)


@host_version("where")
def _where(condition: ndarray, x: Any = None, y: Any = None, **options: Any) -> Any:
    if x is None and y is None:
        return _nonzero(condition, **options)
    if x is None or y is None or options:
        raise TypeError("where takes either both x and y, or neither and perhaps a size.")
    return np.where(condition, x, y)


@host_version("compress")
def _compress(
    condition: ndarray, a: ndarray, axis: Any = None, *, size: Any = None, fill_value: Any = 0
) -> ndarray:
    return _fit(np.compress(condition, a, axis), size, fill_value, axis or 0)


@host_version("extract")
def _extract(condition: ndarray, arr: ndarray, **options: Any) -> ndarray:
    return _compress(condition.ravel(), arr, **options)


@host_version("repeat")
def _repeat(a: ndarray, repeats: Any, axis: Any = None, total_repeat_length: Any = None) -> ndarray:
    out = a.repeat(repeats, axis)
    if total_repeat_length is None:
        return out
    return _fit(out, total_repeat_length, a.take(-1, axis) if a.size else 0, axis or 0)


@host_version("bincount")
def _bincount(x: ndarray, weights: Any = None, minlength: int = 0, length: Any = None) -> ndarray:
    counts = _fit(np.bincount(np.maximum(x, 0), weights, minlength), length, 0)
    return counts if weights is None else counts.astype(weights.dtype)


@host_version("mask_indices")
def _mask_indices(n: int, mask_func: Function, k: int = 0, size: Any = None) -> Any:
    return _nonzero(np.asarray(mask_func(np.ones((n, n), np.int32), k)), size=size)


@host_version("unique")
def _unique(
    ar: ndarray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    size: Any = None,
    fill_value: Any = None,
) -> Any:
    if not (return_index or return_inverse or return_counts):
        return _fit(np.unique(ar, axis=axis, equal_nan=equal_nan), size, fill_value, axis or 0)
    values, index, inverse, counts = np.unique(ar, True, True, True, axis, equal_nan=equal_nan)
    return (
        _fit(values, size, fill_value, axis or 0),
        *[_fit(index, size, None)] * return_index,
        *[inverse] * return_inverse,
        *[_fit(counts, size, 0)] * return_counts,
    )


def _named_unique(model: Function, *wanted: bool) -> Function:
    result = type(model(np.zeros(0)))
    return lambda x, **options: result(*_unique(x, *wanted, equal_nan=False, **options))


host_version("unique_all")(_named_unique(np.unique_all, True, True, True))
host_version("unique_counts")(_named_unique(np.unique_counts, False, False, True))
host_version("unique_inverse")(_named_unique(np.unique_inverse, False, True))
host_version("unique_values")(lambda x, **options: _unique(x, equal_nan=False, **options))


def _set_operation(compute: Function) -> Function:
    def sized(*args: Any, size: Any = None, fill_value: Any = None, **options: Any) -> Any:
        out = compute(*args, **options)
        if not isinstance(out, tuple):
            return _fit(out, size, fill_value)
        return _fit(out[0], size, fill_value), *(_fit(index, size, None) for index in out[1:])

    return sized


for _name in ("intersect1d", "setxor1d", "union1d"):
    host_version(_name)(_set_operation(getattr(np, _name)))


@host_version("setdiff1d")
def _setdiff1d(
    ar1: ndarray, ar2: ndarray, assume_unique: bool = False, size: Any = None, fill_value: Any = 0
) -> ndarray:
    return _fit(np.setdiff1d(ar1, ar2, assume_unique), size, fill_value)


@host_version("trim_zeros")
def _trim_zeros(filt: ndarray, trim: str = "fb", axis: Any = None) -> ndarray:
    # NumPy 2.1 trims only vectors, and has no `axis`.
    if filt.ndim < 1 or trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(
            f"trim_zeros takes an array with at least one axis, and trim 'f', 'b' or 'fb'; got the "
            f"shape {filt.shape} and {trim!r}."
        )
    parts, indices = [slice(None)] * filt.ndim, filt.nonzero()
    for i in range(filt.ndim) if axis is None else normalize_axis_tuple(axis, filt.ndim):
        start, stop = (indices[i].min(), indices[i].max() + 1) if filt.any() else (filt.shape[i], 0)
        parts[i] = slice(start * ("f" in trim.lower()), stop if "b" in trim.lower() else None)
    return filt[tuple(parts)]
