"""`jax.random` for both backends: the same key gives the same draw in NumPy and in JAX.

A NumPy key is raw, uint32 of shape (2,). A JAX key, raw or typed, runs `jax.random`. Typed keys
exist only in JAX, so there is no `key` here, and `jax_debug_key_reuse` finds nothing in NumPy mode.

JAX draws for a NumPy key too if the dtype is complex or has 16 bits, if `mode` is not `'low'`, or
if one of its settings has changed its random numbers.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core import sampling, threefry
from jumpylite._core.array import Array, promote, wrap
from jumpylite._core.backend import x64
from jumpylite._core.crossing import missing_from
from jumpylite._core.dtypes import U32, Rule, canonical
from jumpylite._core.sampling import as_float, as_shape, require_low, sampler, words

if TYPE_CHECKING:
    from jumpylite._util.types import ArrayLike, DTypeLike, Key, ShapeLike
else:
    __getattr__ = missing_from("random")

__all__ = [
    "PRNGKey",
    "bernoulli",
    "bits",
    "categorical",
    "choice",
    "exponential",
    "fold_in",
    "gumbel",
    "normal",
    "permutation",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
]


def _check_fits(value: object, name: str, low: int, high: int) -> None:
    if type(value) is int and not low <= value < high:
        raise OverflowError(
            f"{name} must lie between {low} and {high - 1}, as in JAX; got {value}."
        )


def _integer(value: Any, name: str) -> int:
    if type(value) is not int and (np.ndim(value) or np.asarray(value).dtype.kind not in "iub"):
        raise TypeError(
            f"{name} must be one integer, got {value!r}. For many keys, use jp.random.split."
        )
    return int(value)


@sampler
def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """Makes a raw key, uint32 of shape (2,), from an integer of shape ()."""
    if impl not in (None, "threefry2x32"):
        raise sampling.OtherStream
    _check_fits(seed, "The seed", -(2**63), 2**63)
    number = _integer(seed, "The seed")
    wide = x64() and np.asarray(seed).itemsize == 8
    high = number >> 32 & 0xFFFFFFFF if wide else 0
    return np.array([high, number & 0xFFFFFFFF], U32).view(Array)


@sampler
def split(key: Key, num: ShapeLike = 2) -> Array:
    """Splits a key into independent keys: (num, 2) if it is raw, (num,) if it is typed."""
    shape = (num,) if type(num) is int and num >= 0 else as_shape(num)
    return threefry.blocks(words(key), shape).view(Array)


@sampler
def fold_in(key: Key, data: ArrayLike) -> Array:
    """Derives a key, of the shape of `key`, from it and a 32-bit integer of shape ()."""
    _check_fits(data, "The data to fold in", 0, 2**32)
    counter = _integer(data, "The data to fold in") & 0xFFFFFFFF
    return np.array(threefry.encrypt(words(key), counter), U32).view(Array)


@sampler
def bits(key: Key, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Array:
    """Draws unsigned integers of the given shape, uniformly over all their bits."""
    dtype = canonical(np.uint64 if dtype is None else dtype)
    if dtype.kind != "u":
        raise ValueError(f"bits draws unsigned integers, such as jp.uint32, got dtype {dtype}.")
    return threefry.bits(words(key), as_shape(shape), 8 * dtype.itemsize).view(Array)


@sampler
def uniform(
    key: Key,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    """Draws floats of the given shape from [minval, maxval). The bounds broadcast to the shape."""
    dtype = as_float(dtype)
    return sampling.uniform(key, as_shape(shape, minval, maxval), dtype, minval, maxval).view(Array)


@sampler
def randint(
    key: Key, shape: ShapeLike, minval: ArrayLike, maxval: ArrayLike, dtype: DTypeLike | None = None
) -> Array:
    """Draws integers of the given shape from [minval, maxval). The bounds broadcast to it."""
    dtype = canonical(int if dtype is None else dtype)
    if dtype.kind not in "iu":
        raise TypeError(f"randint draws integers, got dtype {dtype}. For floats use uniform.")
    limit = 2**63 if x64() else 2**31
    for bound in (minval, maxval):
        _check_fits(bound, "A bound that is a Python integer", -limit, limit)
    shape = as_shape(shape, minval, maxval)
    return sampling.integers(key, shape, dtype, minval, maxval).view(Array)


@sampler
def bernoulli(
    key: Key, p: ArrayLike = 0.5, shape: ShapeLike | None = None, mode: str = "low"
) -> Array:
    """Draws booleans that are true with probability `p`. The shape defaults to that of `p`."""
    require_low(mode)
    (p,) = promote(p)
    if p.dtype.kind in "biu":
        raise TypeError(f"The probability must be a float, such as 1.0, got dtype {p.dtype}.")
    return wrap(sampling.uniform(key, as_shape(shape, p), as_float(p.dtype), 0.0, 1.0) < p)


@sampler
def normal(key: Key, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Array:
    """Draws standard normal floats of the given shape."""
    dtype = as_float(dtype)
    low = 2.0 ** (-24 if dtype.itemsize == 4 else -53) - 1.0
    u = sampling.uniform(key, as_shape(shape), dtype, low, 1.0)
    return sampling.normal_from_uniform(u).view(Array)


@sampler
def truncated_normal(
    key: Key,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Draws standard normal floats within (lower, upper). The shape defaults to the bounds'.

    Far in a tail the two modes round apart, by about 0.01 between 4 and 5 in float32.
    """
    dtype, shape = as_float(dtype), as_shape(shape, lower, upper)
    lower, upper = np.asarray(lower, dtype), np.asarray(upper, dtype)
    u = sampling.uniform(key, shape, dtype, *map(sampling.uniform_from_normal, (lower, upper)))
    inside = np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf)
    return wrap(np.clip(sampling.normal_from_uniform(u), *inside))


@sampler
def exponential(key: Key, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Array:
    """Draws exponential floats of mean 1, of the given shape."""
    return wrap(-np.log1p(-sampling.uniform(key, as_shape(shape), as_float(dtype), 0.0, 1.0)))


@sampler
def gumbel(
    key: Key, shape: ShapeLike = (), dtype: DTypeLike | None = None, mode: str | None = None
) -> Array:
    """Draws standard Gumbel floats of the given shape."""
    require_low(mode)
    return wrap(sampling.gumbel(key, as_shape(shape), as_float(dtype)))


@sampler
def categorical(
    key: Key,
    logits: ArrayLike,
    axis: int = -1,
    shape: ShapeLike | None = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Draws indices along `axis` with probabilities `softmax(logits, axis)`.

    The shape defaults to that of `logits` without `axis`, which must broadcast to it.
    """
    require_low(mode)
    (logits,) = promote(logits)
    axis, dtype = normalize_axis_index(axis, logits.ndim), as_float(logits.dtype)
    shape = as_shape(shape, np.moveaxis(logits, axis, 0)[0])
    extra = len(shape) - logits.ndim + 1
    if replace:
        place = extra + axis
        noise = sampling.gumbel(key, (*shape[:place], logits.shape[axis], *shape[place:]), dtype)
        return wrap(np.argmax(noise + logits, place))
    scores = np.moveaxis(logits + sampling.gumbel(key, logits.shape, dtype), axis, 0)
    return wrap(sampling.best(scores, math.prod(shape[:extra])).astype(np.int32).reshape(shape))


@sampler
def permutation(key: Key, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """Shuffles `x` along `axis`, keeping its shape. An integer `n` stands for `arange(n)`."""
    (x,) = promote(x)
    if x.ndim == 0:
        x = np.arange(_integer(x, "The length of a permutation"))
    if independent or x.ndim == 1:
        return wrap(sampling.shuffle(key, x, axis))
    return wrap(x.take(sampling.shuffle(key, np.arange(x.shape[axis]), 0), axis))


@sampler
def choice(
    key: Key,
    a: ArrayLike,
    shape: ShapeLike = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draws entries along `axis` of `a`, or of `arange(a)`. `shape` takes the place of that axis.

    `p`, of shape (n,), holds the entries' probabilities; without it they are equal.
    """
    require_low(mode)
    if not np.iterable(shape):
        raise TypeError(f"The shape of a choice must be a tuple. Pass shape=({shape},).")
    (a,) = promote(a)
    size = a.shape[axis] if a.ndim else _integer(a, "The number of entries")
    shape = as_shape(shape)
    count = math.prod(shape)
    if count and size <= 0:
        raise ValueError("There is nothing to choose from. Pass at least one entry.")
    if p is not None:
        (p,) = promote(p, rule=Rule.INEXACT)
        if p.shape != (size,):
            raise ValueError(f"p must have shape ({size},), one for each entry, got {p.shape}.")

    if p is None and replace:
        index = sampling.integers(key, shape, canonical(int), 0, size)
    elif p is None:
        sampling.check_enough(count, size)
        index = sampling.shuffle(key, np.arange(size), 0)[:count]
    elif replace:
        totals = np.cumsum(p)
        u = sampling.uniform(key, shape, as_float(p.dtype), 0.0, 1.0)
        index = np.searchsorted(totals, totals[-1] * (1 - u))
    else:
        with np.errstate(divide="ignore"):
            scores = sampling.gumbel(key, (size,), as_float(p.dtype)) + np.log(p)
        index = sampling.best(scores, count)
    index = np.reshape(index, shape)
    return wrap(a.take(index, axis) if a.ndim else index)
