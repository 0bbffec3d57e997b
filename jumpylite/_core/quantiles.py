"""Host versions of the quantiles. NumPy's treat ties and infinities otherwise."""

import math
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple

from jumpylite._core.array import promote
from jumpylite._core.dispatch import Function, host_version
from jumpylite._core.dtypes import Rule

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf")


def _of_rows(rows: ndarray, q: ndarray, method: str, skip_nan: bool) -> ndarray:
    """The quantiles `(len(rows), len(q))` of sorted rows."""
    missing = np.isnan(rows).sum(1, keepdims=True)
    last = np.maximum(rows.shape[1] - 1 - missing, 0)
    place = q * last.astype(q.dtype)
    low, high = (
        np.take_along_axis(rows, np.clip(rounded(place).astype(int), 0, last), 1)
        for rounded in (np.floor, np.ceil)
    )
    beyond = place - np.floor(place)
    if method == "linear":
        out = low.astype(q.dtype) * (1 - beyond) + high.astype(q.dtype) * beyond  # As in JAX.
    elif method == "midpoint":
        out = (low + high) / 2
    else:
        out = np.where(beyond <= {"lower": 1, "nearest": 0.5, "higher": 0}[method], low, high)
    return out if skip_nan else np.where(missing, np.nan, out)


def _quantile(skip_nan: bool, whole: float) -> Function:
    def compute(
        a: ndarray,
        q: Any,
        axis: Any = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
        weights: Any = None,
    ) -> ndarray:
        if method not in _METHODS:
            raise ValueError(f"The methods are {', '.join(_METHODS)}; got {method!r}.")
        q = promote(np.asarray(q), rule=Rule.INEXACT)[0] / whole
        if method == "inverted_cdf" or weights is not None or not a.size:
            in_numpy: Function = np.nanquantile if skip_nan else np.quantile
            return in_numpy(a, q, axis, method=method, keepdims=keepdims, weights=weights)
        axes = normalize_axis_tuple(tuple(range(a.ndim)) if axis is None else axis, a.ndim)
        rows = np.moveaxis(a, axes, range(-len(axes), 0))
        rows = np.sort(rows.reshape(-1, math.prod(a.shape[x] for x in axes)))
        shape = [1 if x in axes else n for x, n in enumerate(a.shape) if keepdims or x not in axes]
        return _of_rows(rows, q.ravel(), method, skip_nan).T.reshape((*q.shape, *shape))

    return compute


def _median(skip_nan: bool) -> Function:
    quantile = _quantile(skip_nan, 1)

    def compute(a: ndarray, axis: Any = None, keepdims: bool = False) -> ndarray:
        if not a.size:
            return a.mean(axis, keepdims=keepdims)
        return quantile(a, 0.5, axis, method="midpoint", keepdims=keepdims)

    return compute


for _prefix in ("", "nan"):
    host_version(f"{_prefix}quantile")(_quantile(bool(_prefix), 1))
    host_version(f"{_prefix}percentile")(_quantile(bool(_prefix), 100))
    host_version(f"{_prefix}median")(_median(bool(_prefix)))
