"""Host versions of the reductions, factories and other functions that differ from NumPy's."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple

from jumpylite._core.array import promote, result_dtype, wrap
from jumpylite._core.creation import array, cast
from jumpylite._core.dispatch import Function, host_version
from jumpylite._core.dtypes import Rule, count_terms, join, total_dtype
from jumpylite._core.older_numpy import with_ellipsis


def _reduction(ufunc: np.ufunc) -> Function:
    # NumPy's own functions of these names take longer to reach the ufunc than it takes to run.
    reduce = with_ellipsis(ufunc.reduce)

    def compute(a: ndarray, axis: Any = None, promote_integers: bool = True, **options: Any) -> Any:
        if not promote_integers and a.dtype.kind in "iu":
            options.setdefault("dtype", a.dtype)
        return reduce(a, axis, out=..., **options)

    return compute


host_version("sum")(_reduction(np.add))
host_version("prod")(_reduction(np.multiply))
host_version("max", "amax")(_reduction(np.maximum))
host_version("min", "amin")(_reduction(np.minimum))
host_version("all")(_reduction(np.logical_and))
host_version("any")(_reduction(np.logical_or))


def _cumulative(accumulate: Function) -> Function:
    def compute(a: ndarray, axis: Any = None, dtype: Any = None, **options: Any) -> ndarray:
        dtype = dtype or (int if a.dtype == bool else a.dtype)
        return accumulate(a, axis=axis, dtype=dtype, **options)

    return compute


host_version("cumsum")(_cumulative(ndarray.cumsum))
host_version("cumprod")(_cumulative(ndarray.cumprod))
for _name in ("cumulative_prod", "nancumsum", "nancumprod"):
    host_version(_name)(_cumulative(getattr(np, _name)))


@host_version("mean")
def _mean(a: ndarray, axis: Any = None, **options: Any) -> Any:
    if options:
        return a.mean(axis, **options)
    total = np.add.reduce(a, axis)
    return total / (a.size // (total.size or 1))


def _spread(compute: Function) -> Function:
    def spread(a: ndarray, *args: Any, **options: Any) -> Any:
        out = compute(a, *args, **options)
        if ddof := options.get("ddof") or options.get("correction"):
            # With no degree of freedom left, NumPy gives infinity.
            counted = np.broadcast_to(options.get("where", True), a.shape)
            axis = args[0] if args else options.get("axis")
            return np.where(counted.sum(axis).reshape(out.shape) > ddof, out, np.nan)
        return out

    return spread


host_version("var")(_spread(np.var))
host_version("std")(_spread(np.std))


@host_version("average")
def _average(
    a: ndarray,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    # NumPy raises where the weights add up to zero.
    if weights is None:
        out = a.mean(axis, keepdims=keepdims)
        total = np.asarray(count_terms(a.shape, axis), a.dtype)
    else:
        if weights.shape != a.shape:
            axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
            if axis is None or weights.shape != tuple(a.shape[x] for x in axes):
                raise ValueError(
                    f"Weights of shape {weights.shape} must have the shape {a.shape} of the "
                    f"array, or that of its axis={axis}."
                )
            padded = weights.reshape(weights.shape + (1,) * (a.ndim - len(axes)))
            weights = np.moveaxis(padded, range(len(axes)), axes)
        total = weights.sum(axis, keepdims=keepdims)
        out = (a * weights).sum(axis, keepdims=keepdims) / total
    return (out, np.broadcast_to(total, out.shape).copy()) if returned else out


@host_version("clip")
def _clip(arr: ndarray, min: Any = None, max: Any = None) -> ndarray:
    return arr if min is None and max is None else arr.clip(min, max)


@host_version("stack")
def _stack(arrays: Any, axis: int = 0, dtype: Any = None) -> ndarray:
    alike = axis == 0 and len({x.shape for x in arrays}) == 1
    out = np.array(arrays) if alike else np.stack(arrays, axis)
    return out if dtype is None else cast(out, dtype)


@host_version("concatenate")
def _concatenate(arrays: Any, axis: Any = 0, dtype: Any = None) -> ndarray:
    out = np.concatenate(arrays, axis)
    return out if dtype is None else cast(out, dtype)


def _stacking(stack: Function) -> Function:
    return lambda tup, dtype=None: stack(tup) if dtype is None else cast(stack(tup), dtype)


for _name in ("hstack", "vstack", "dstack"):
    host_version(_name)(_stacking(getattr(np, _name)))


@host_version("cross")
def _cross(a: ndarray, b: ndarray, *axes: Any, **options: Any) -> ndarray:
    if a.shape == b.shape == (3,) and a.dtype.kind == "f" and not axes and not options:
        (x, y, z), (u, v, w) = a.tolist(), b.tolist()  # A tenth of the time that np.cross takes.
        return np.array([y * w - z * v, z * u - x * w, x * v - y * u], a.dtype)
    return np.cross(a, b, *axes, **options)


@host_version("gradient")
def _gradient(f: ndarray, *spacing: Any, **options: Any) -> Any:
    arrays = promote(f, *spacing, rule=Rule.INEXACT)
    dtype = arrays[0].dtype
    out = np.gradient(*[x.astype(total_dtype(dtype, 2), copy=False) for x in arrays], **options)
    return [x.astype(dtype) for x in out] if isinstance(out, tuple) else out.astype(dtype)


@host_version("einsum")
def _einsum(*args: Any, preferred_element_type: Any = None) -> ndarray:
    # The operands follow the subscripts, or alternate with their lists of axes.
    places = range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)
    operands = promote(*[args[place] for place in places])
    dtype = preferred_element_type or operands[0].dtype
    wide = total_dtype(dtype, max(x.size for x in operands))
    values = list(args)
    for place, x in zip(places, operands, strict=True):
        values[place] = x.astype(wide, copy=False)
    return np.asarray(np.einsum(*values, optimize=len(operands) > 2 or wide != dtype), dtype)


@host_version("block")
def _block(arrays: Any) -> ndarray:
    def leaves(x: Any) -> list[Any]:
        return [leaf for item in x for leaf in leaves(item)] if isinstance(x, list) else [x]

    return np.block(arrays).astype(result_dtype(leaves(arrays)), copy=False)


@host_version("pad")
def _pad(x: ndarray, pad_width: Any, mode: Any = "constant", **options: Any) -> ndarray:
    if not callable(mode):
        return np.pad(x, pad_width, "constant" if mode == "empty" else mode, **options)

    def fill(row: ndarray, *args: Any) -> None:
        row[:] = mode(wrap(row.copy()), *args)

    return np.pad(x, pad_width, fill, **options)


@host_version("interp")
def _interp(
    x: ndarray, xp: ndarray, fp: ndarray, left: Any = None, right: Any = None, period: Any = None
) -> ndarray:
    out = np.interp(x.real, xp.real, fp, period=period)
    if period is not None:
        return out
    for value, outside, end, inner in ((left, x < xp[0], 0, 1), (right, x > xp[-1], -1, -2)):
        if isinstance(value, str) and value == "extrapolate":
            value = fp[end] + (x - xp[end]) * (fp[inner] - fp[end]) / (xp[inner] - xp[end])
        if value is not None:
            out = np.where(outside, value, out)
    return out


@host_version("arange")
def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> ndarray:
    if dtype is None and not (type(start) is int and stop is step is None):
        dtype = result_dtype([x for x in (start, stop, step) if x is not None])
    return np.asarray(np.arange(start, stop, step), dtype)


@host_version("histogram")
def _histogram(
    a: ndarray, bins: Any = 10, range: Any = None, weights: Any = None, density: Any = None
) -> tuple[ndarray, ndarray]:
    # np.histogram takes differences of a running total, which one infinite weight spoils.
    edges = np.histogram_bin_edges(a, bins, range, weights)
    flat = None if weights is None else weights.ravel()
    counts = np.histogramdd(a.ravel(), [edges], weights=flat, density=density)[0]
    return counts.astype(a.dtype), edges.astype(a.dtype)


@host_version("histogramdd")
def _histogramdd(sample: ndarray, *args: Any, **options: Any) -> tuple[ndarray, Any]:
    counts, edges = np.histogramdd(sample, *args, **options)
    whole = options.get("weights") is None and not options.get("density")
    return counts.astype(int) if whole else counts, edges


@host_version("histogram2d")
def _histogram2d(x: ndarray, y: ndarray, bins: Any = 10, **options: Any) -> tuple[ndarray, ...]:
    bins = [bins, bins] if hasattr(bins, "__len__") and len(bins) > 2 else bins
    counts, edges = _histogramdd(np.stack([x, y], 1), bins, **options)
    return counts, *edges


@host_version("round", "around")
def _round(a: ndarray, decimals: int = 0) -> ndarray:
    if a.dtype.kind in "iu" and decimals < 0:
        raise NotImplementedError("JAX does not round integers. Convert them with .astype(float).")
    return a.round(decimals)


@host_version("sinc")
def _sinc(x: ndarray) -> ndarray:
    infinite = np.isinf(x)
    return np.where(infinite, 0, np.sinc(np.where(infinite, 0, x)))


@host_version("polyval")
def _polyval(p: ndarray, x: ndarray) -> ndarray:
    # NumPy starts from 0 * x, which is NaN at an infinity.
    total = np.zeros(np.broadcast_shapes(p.shape[1:], x.shape), x.dtype)
    for index, coefficient in enumerate(p):
        total = (total * x if index else total) + coefficient
    return total


@host_version("polymul")
def _polymul(a1: ndarray, a2: ndarray, trim_leading_zeros: bool = False) -> ndarray:
    return np.polymul(a1, a2) if trim_leading_zeros else np.convolve(a1, a2)


@host_version("polyfit")
def _polyfit(x: ndarray, y: ndarray, deg: int, *args: Any, **options: Any) -> Any:
    out = np.polyfit(x, y, deg, *args, **options)
    full = isinstance(out, tuple) and len(out) == 5
    return (*out[:2], int(out[2]), *out[3:]) if full else out


@host_version("polydiv")
def _polydiv(u: ndarray, v: ndarray, trim_leading_zeros: bool = False) -> tuple[ndarray, ndarray]:
    quotient, remainder = np.polydiv(u, v)
    padding = 0 if trim_leading_zeros else len(u) - len(remainder)
    return quotient, np.pad(remainder, (padding, 0))


@host_version("roots")
def _roots(p: ndarray, strip_zeros: bool = True) -> ndarray:
    roots = np.roots(p).astype(complex)
    missing = 0 if strip_zeros else len(p) - 1 - len(roots)
    return np.pad(roots, (0, missing), constant_values=complex(np.nan, np.nan))


def _comparison(compare: Function) -> Function:
    # Unlike most of jax.numpy, these take lists.
    return lambda a1, a2, *args, **kw: compare(*promote(array(a1), array(a2)), *args, **kw)


host_version("array_equal")(_comparison(np.array_equal))
host_version("array_equiv")(_comparison(np.array_equiv))
host_version("empty_like")(np.zeros_like)
host_version("positive")(lambda x: x)
host_version("conj", "conjugate")(ndarray.conj)
host_version("reshape")(lambda a, shape, order="C": a.reshape(shape, order=order))
host_version("outer")(lambda a, b: a.reshape(-1, 1) * b.ravel())
host_version("vander")(lambda x, *args, **kw: np.vander(x, *args, **kw).astype(x.dtype))


def _spaced(compute: Function) -> Function:
    def spaced(start: ndarray, stop: ndarray, *args: Any, **options: Any) -> Any:
        # NumPy would compute at the precision of the ends, and only then widen to `dtype`.
        wide = join(start.dtype, options.get("dtype", start.dtype))
        return compute(start.astype(wide), stop.astype(wide), *args, **options)

    return spaced


for _name in ("linspace", "logspace", "geomspace"):
    host_version(_name)(_spaced(getattr(np, _name)))


def _frequencies(compute: Function) -> Function:
    return lambda n, d=1.0, dtype=None: np.asarray(compute(n, d), dtype)


host_version("fftfreq", module="numpy.fft")(_frequencies(np.fft.fftfreq))
host_version("rfftfreq", module="numpy.fft")(_frequencies(np.fft.rfftfreq))
