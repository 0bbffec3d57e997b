"""What the samplers of `jumpylite.random` share: keys, shapes, dispatch and uniform floats."""

import functools
import importlib
import inspect
import math
import operator
import os
import statistics
from collections.abc import Callable
from sys import modules
from typing import Any

import numpy as np
from numpy import ndarray

from jumpylite._core import threefry
from jumpylite._core.array import promote
from jumpylite._core.backend import P, dispatched, jax_attribute
from jumpylite._core.crossing import to_numpy
from jumpylite._core.dtypes import F32, F64, U32, canonical, float_dtype

# The settings of JAX that change its streams, at the values that NumPy mode implements.
_SETTINGS = {
    "jax_threefry_partitionable": True,
    "jax_default_prng_impl": "threefry2x32",
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
    "jax_legacy_random_uniform": True,
    "jax_random_normal_mode": "low",
}
_SET_IN_ENVIRONMENT = any(name.upper() in os.environ for name in _SETTINGS)


class OtherStream(Exception):
    """The call asks for a variant of a sampler that only JAX implements."""


def _default_streams() -> bool:
    if "jax" not in modules and not _SET_IN_ENVIRONMENT:
        return True
    config = (modules.get("jax") or importlib.import_module("jax")).config
    return all(getattr(config, name, value) == value for name, value in _SETTINGS.items())


def sampler(on_host: Callable[P, Any]) -> Callable[P, Any]:
    """Dispatches to `jax.random`, which also draws for a NumPy key what the host cannot."""

    parameters = frozenset(inspect.signature(on_host).parameters)

    @functools.wraps(on_host)
    def function(*args: P.args, **kwargs: P.kwargs) -> Any:
        # Any other keyword, such as `out_sharding`, is for JAX to follow or to refuse.
        if _default_streams() and parameters.issuperset(kwargs):
            try:
                return on_host(*args, **kwargs)
            except OtherStream:
                pass
        with jax_attribute("ensure_compile_time_eval")():
            return to_numpy(jax_attribute(f"random.{on_host.__name__}")(*args, **kwargs))

    return dispatched("random")(function)


def require_low(mode: str | None) -> None:
    """Leaves the draw to JAX if `mode` selects another algorithm."""
    if mode not in (None, "low"):
        raise OtherStream


def words(key: Any) -> list[int]:
    """The two words of one raw key."""
    if isinstance(key, ndarray) and key.shape == (2,) and key.dtype == U32:
        return key.tolist()
    if isinstance(key, ndarray) and key.shape[-1:] == (2,) and key.dtype == U32:
        raise ValueError(
            f"Expected one key of shape (2,), got a batch of shape {key.shape}. "
            "Index it, or map over it with jp.vmap."
        )
    found = f"{key.dtype} of shape {key.shape}" if isinstance(key, ndarray) else repr(key)
    raise TypeError(
        f"Expected a key, uint32 of shape (2,), got {found}. Make one with jp.random.PRNGKey(seed)."
    )


def _shape(x: Any) -> tuple[int, ...]:
    return x.shape if isinstance(x, ndarray) else promote(x)[0].shape  # Refuses a list.


def as_shape(shape: Any, *parameters: Any) -> tuple[int, ...]:
    """The shape of a draw, to which the parameters must broadcast. None means their own shape."""
    shapes = [_shape(x) for x in parameters if type(x) is not float and type(x) is not int]
    if shape is None:
        return np.broadcast_shapes(*shapes)
    shape = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    if shape and min(shape) < 0:
        raise ValueError(f"A shape has no negative sizes, got {shape}.")
    if any(shapes) and np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(
            f"Parameters of shapes {shapes} do not broadcast to the draw's shape {shape}. "
            f"Pass shape={np.broadcast_shapes(shape, *shapes)}."
        )
    return shape


def as_float(dtype: Any) -> np.dtype:
    """The dtype of a draw of floats."""
    if dtype is None:
        return float_dtype()
    if isinstance(dtype, (int, float, ndarray)):
        raise TypeError(
            f"Expected a dtype, got {dtype!r}. Pass bounds by keyword, as minval= and maxval=."
        )
    dtype = canonical(dtype)
    if dtype in (F32, F64):
        return dtype
    if dtype.kind in "biu":
        raise ValueError(f"This sampler draws floats, got {dtype}. For integers use randint.")
    raise OtherStream


def uniform(key: Any, shape: tuple[int, ...], dtype: np.dtype, low: Any, high: Any) -> ndarray:
    """Floats in [low, high), bit for bit those of XLA on a CPU."""
    digits = 23 if dtype == F32 else 52
    width = 8 * dtype.itemsize
    unit = (threefry.bits(words(key), shape, width) >> (width - digits)) * 2.0**-digits
    if type(low) is float and type(high) is float and low == 0.0 and high == 1.0:
        return np.asarray(unit, dtype)
    low, high = np.asarray(low, dtype), np.asarray(high, dtype)
    # XLA fuses the multiply and the add, so the product must not be rounded on its own.
    scaled = unit * (high - low) + low if digits == 23 else _fused(unit, high - low, low)
    return np.asarray(np.maximum(np.asarray(scaled, dtype), low))


def _fused(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in float64 with one rounding, by carrying each operation's exact error."""
    with np.errstate(all="ignore"):
        a_high, b_high = (x * 134217729.0 - (x * 134217729.0 - x) for x in (a, b))
        a_low, b_low = a - a_high, b - b_high
        product = a * b
        lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        total = product + c
        part = total - product
        lost = lost + ((product - (total - part)) + (c - part))
        return np.where(np.isfinite(lost), total + lost, total)


_quantile = statistics.NormalDist().inv_cdf


def normal_from_uniform(u: ndarray) -> ndarray:
    """`sqrt(2) * erfinv(u)`."""
    # The lower tail keeps its precision, where 1 - p would round.
    values = [
        math.copysign(_quantile(0.5 - 0.5 * abs(x)) if -1 < x < 1 else x * math.inf, x)
        for x in u.ravel().tolist()
    ]
    return np.array(values, u.dtype).reshape(u.shape)


def uniform_from_normal(x: ndarray) -> ndarray:
    """`erf(x / sqrt(2))`."""
    values = [math.erf(value) for value in np.ravel(x / math.sqrt(2)).tolist()]
    return np.array(values, x.dtype).reshape(x.shape)


def gumbel(key: Any, shape: tuple[int, ...], dtype: np.dtype) -> ndarray:
    """Standard Gumbel floats."""
    return -np.log(-np.log(uniform(key, shape, dtype, np.finfo(dtype).tiny, 1.0)))


def _plan_range(dtype: np.dtype, width: int, low: Any, high: Any) -> tuple[int, int, int]:
    """The start, span and weight of a high word, in Python's integers, which cannot overflow."""
    limits = np.iinfo(dtype)
    low = min(max(int(low), limits.min), limits.max)
    span = max(min(int(high), limits.max + 1) - low, 1)
    return low % 2**width, span % 2**width, (2 ** (width // 2) % span) ** 2 % 2**width % span


def integers(key: Any, shape: tuple[int, ...], dtype: np.dtype, low: Any, high: Any) -> ndarray:
    """Integers in [low, high): two random words as one long number, modulo the span."""
    width = max(8 * dtype.itemsize, 32)
    plan = np.frompyfunc(functools.partial(_plan_range, dtype, width), 2, 3)
    low, span, weight = np.array(plan(np.asarray(low), np.asarray(high)), f"u{width // 8}")
    first, second = threefry.blocks(words(key), (2,)).tolist()
    upper, lower = (threefry.bits(half, shape or (1,), width) for half in (first, second))
    modulus = np.maximum(span, 1)
    offset = (upper % modulus * weight + lower % modulus) % modulus
    # The span of a whole dtype wraps to 0, and then any word will do.
    return (low + np.where(span, offset, lower)).astype(dtype).reshape(shape)


def shuffle(key: Any, x: ndarray, axis: int) -> ndarray:
    """Sorts `x` by random words, often enough that a tie through all rounds is unlikely."""
    state = words(key)
    for _ in range(math.ceil(3 * math.log(max(x.size, 1)) / math.log(2**32 - 1))):
        state, draw = threefry.blocks(state, (2,)).tolist()
        order = np.argsort(threefry.bits(draw, x.shape, 32), axis, stable=True)
        x = np.take_along_axis(x, order, axis)
    return x


def check_enough(count: int, size: int) -> None:
    if count > size:
        raise ValueError(
            f"Cannot draw {count} of {size} entries without replacement. Draw fewer, or pass "
            "replace=True."
        )


def best(scores: ndarray, count: int) -> ndarray:
    """The indices of the `count` highest scores along the first axis."""
    check_enough(count, len(scores))
    return np.argsort(-scores, 0, stable=True)[:count]
