"""`jax.random` for both backends: the same key gives the same draw in NumPy and in JAX.

A NumPy key is raw, uint32 of shape (2,). A JAX key, raw or typed, runs `jax.random`.
"""

from typing import Any

import numpy as np

from jumpylite._core import sampling, threefry
from jumpylite._core.array import Array
from jumpylite._core.backend import x64
from jumpylite._core.dtypes import U32
from jumpylite._core.sampling import as_float, as_shape, require_defaults, sampler, words


def _integer(value: Any, name: str) -> int:
    if type(value) is not int and (np.ndim(value) or np.asarray(value).dtype.kind not in "iub"):
        raise TypeError(
            f"{name} must be one integer, got {value!r}. For many keys, use jp.random.split."
        )
    return int(value)


@sampler
def PRNGKey(seed: Any, *, impl: Any = None) -> Any:
    """Makes a raw key, uint32 of shape (2,), from an integer of shape ()."""
    if impl not in (None, "threefry2x32"):
        raise sampling.OtherStream
    number = _integer(seed, "The seed")
    wide = x64() and np.asarray(seed).itemsize == 8
    return np.array([number >> 32 & 0xFFFFFFFF if wide else 0, number & 0xFFFFFFFF], U32).view(
        Array
    )


@sampler
def split(key: Any, num: int | tuple[int, ...] = 2) -> Any:
    """Splits a key into independent keys: (num, 2) if it is raw, (num,) if it is typed."""
    shape = (num,) if type(num) is int and num >= 0 else as_shape(num)
    return threefry.blocks(words(key), shape).view(Array)


@sampler
def fold_in(key: Any, data: Any) -> Any:
    """Derives a key, of the shape of `key`, from it and a 32-bit integer of shape ()."""
    counter = _integer(data, "The data to fold in") & 0xFFFFFFFF
    return np.array(threefry.block(words(key), counter), U32).view(Array)


@sampler
def uniform(
    key: Any,
    shape: Any = (),
    dtype: Any = None,
    minval: Any = 0.0,
    maxval: Any = 1.0,
    **options: Any,
) -> Any:
    """Draws floats of the given shape from [minval, maxval). The bounds broadcast to the shape."""
    require_defaults(options)
    dtype = as_float(dtype)
    return sampling.uniform(key, as_shape(shape, minval, maxval), dtype, minval, maxval).view(Array)


@sampler
def normal(key: Any, shape: Any = (), dtype: Any = None, **options: Any) -> Any:
    """Draws standard normal floats of the given shape."""
    require_defaults(options)
    dtype = as_float(dtype)
    low = 2.0 ** (-24 if dtype.itemsize == 4 else -53) - 1.0
    u = sampling.uniform(key, as_shape(shape), dtype, low, 1.0)
    return sampling.normal_from_uniform(u).view(Array)
