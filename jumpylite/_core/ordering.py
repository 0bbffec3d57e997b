"""Host versions of the functions that sort and search. Equal elements keep their order."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core.dispatch import host_version
from jumpylite._core.dtypes import I32

_FEW = 64


def _refuse(options: dict[str, Any]) -> None:
    if options:
        raise TypeError(f"JAX's sorts take no {' or '.join(options)}. They are always stable.")


@host_version("sort")
def _sort(a: ndarray, axis: Any = -1, *, descending: bool = False, **options: Any) -> ndarray:
    _refuse(options)
    if axis is None:
        a, axis = a.ravel(), 0
    if descending:
        return np.flip(_sort(np.flip(a, axis), axis), axis)
    out = a.copy()
    out.sort(axis, stable=a.size <= _FEW)
    # The unstable sort of many elements is far quicker, and differs only in the signs of zeros.
    if a.size > _FEW and a.dtype.kind in "fc" and (a == 0).any():
        before, after = np.moveaxis(a, axis, -1), np.moveaxis(out, axis, -1)
        after[after == 0] = before[before == 0]
    return out


@host_version("argsort")
def argsort(
    a: ndarray, axis: Any = -1, *, descending: bool = False, dtype: Any = None, **options: Any
) -> ndarray:
    _refuse(options)
    if axis is None:
        a, axis = a.ravel(), 0
    if descending:
        order = a.shape[axis] - 1 - np.flip(np.flip(a, axis).argsort(axis, stable=True), axis)
    else:
        order = a.argsort(axis, stable=True)
    return order if dtype is None else order.astype(dtype)


@host_version("partition")
def _partition(a: ndarray, kth: int, axis: int = -1) -> ndarray:
    low, high = np.split(np.sort(a, axis), [normalize_axis_index(kth, a.shape[axis]) + 1], axis)
    return np.concatenate([low, np.flip(high, axis)], axis)


@host_version("argpartition")
def _argpartition(a: ndarray, kth: int, axis: int = -1) -> ndarray:
    low, high = np.split(argsort(a, axis), [normalize_axis_index(kth, a.shape[axis]) + 1], axis)
    return np.concatenate([low, np.sort(high, axis)], axis, dtype=I32)


def _ignoring_nan(find: Any, worst: float) -> Any:
    def compute(a: ndarray, axis: Any = None, keepdims: bool = False) -> ndarray:
        missing = np.isnan(a)
        index = find(np.where(missing, worst, a) if missing.any() else a, axis, keepdims=keepdims)
        return np.where(missing.all(axis, keepdims=keepdims), -1, index)

    return compute


host_version("nanargmax")(_ignoring_nan(np.argmax, -np.inf))
host_version("nanargmin")(_ignoring_nan(np.argmin, np.inf))
host_version("argmax")(ndarray.argmax)
host_version("argmin")(ndarray.argmin)
host_version("digitize")(lambda *args, **kw: np.asarray(np.digitize(*args, **kw), I32))
host_version("searchsorted")(lambda *args, **kw: np.asarray(np.searchsorted(*args, **kw), I32))
