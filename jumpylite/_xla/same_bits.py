"""Arithmetic for starts that gives the same bits in NumPy and in compiled code.

One addition, product, quotient or square root rounds alike on any CPU. But a compiler may merge a
product with the operation after it, and each library has a logarithm and a cosine of its own. In a
chaotic task, a difference in the start's last bit makes another episode within 40 steps.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jumpylite._core import Array as HostArray
from jumpylite._core import is_jax
from jumpylite._core.leaves import settle
from jumpylite._util.types import Array, ArrayLike, PyTree
from jumpylite._xla.callbacks import call_back

# Taylor series in x**2, highest power first: of sin(2 pi x) / x, and of 2 artanh(x) / x.
_SINE = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(6, -1, -1)]
_ARTANH = [2 / (2 * k + 1) for k in range(4, -1, -1)]


def product(a: ArrayLike, b: Array) -> Array:
    """`a * b` without its last bit. Clearing that bit keeps a compiler from merging the product."""
    x = a * b
    return _even_in_jax(x) if is_jax(x) else _even(x)


def _even(x: PyTree) -> Array:
    return (x.view(f"i{x.dtype.itemsize}") & -2).view(x.dtype)


_even_in_jax = jax.custom_jvp(_even)
_even_in_jax.defjvp(lambda primals, tangents: (_even_in_jax(*primals), tangents[0]))


def centred(draws: Array, scale: ArrayLike) -> Array:
    """Turn draws from [0, 1) into draws from [-scale, scale)."""
    return product(scale, 2 * draws - 1)  # A draw has 24 bits, so the inner part is exact.


def normal(first: Array, second: Array, scale: ArrayLike) -> Array:
    """Turn two arrays of draws from [0, 1) into normal draws, by the Box-Muller transform."""
    return product(scale, _on_a_cpu(_box_muller, first, second))


def root(draws: Array) -> Array:
    """The square roots of draws from [0, 1)."""
    return _on_a_cpu(_root, draws)


def _on_a_cpu(function: Callable[..., PyTree], *draws: Array) -> Array:
    """`function` of draws of one shape. A GPU rounds quotients and square roots in its own way."""

    def in_numpy(*draws: Array) -> np.ndarray:
        return np.asarray(function(*map(np.asarray, draws)))

    if not is_jax(draws[0]):
        return in_numpy(*draws).view(HostArray)  # type: ignore[return-value]
    if jax.default_backend() == "cpu":
        return function(*draws)
    result = jax.ShapeDtypeStruct(draws[0].shape, draws[0].dtype)
    return settle(call_back(in_numpy, result, *draws), draws)


def _root(x: PyTree) -> PyTree:
    return jnp.sqrt(x) if is_jax(x) else np.sqrt(x)


def _box_muller(first: PyTree, second: PyTree) -> PyTree:
    return product(_root(abs(2 * _log(1 - first))), cosine(second))


def cosine(turns: Array) -> Array:
    """`cos(2 pi turns)` to six digits, for `turns` from 0 to 1."""
    return _odd_series(_SINE, abs(turns - 0.5) - 0.25)


def sine(turns: Array) -> Array:
    """`sin(2 pi turns)` to six digits, for `turns` from 0 to 1."""
    return cosine(abs(turns - 0.25))


def _log(x: Array) -> Array:
    xp: PyTree = jnp if is_jax(x) else np
    fraction, exponent = xp.frexp(x)
    low = fraction < math.sqrt(0.5)
    fraction, exponent = xp.where(low, 2 * fraction, fraction), exponent - low
    near_one = _odd_series(_ARTANH, (fraction - 1) / (fraction + 1))
    return near_one + product(math.log(2), exponent.astype(x.dtype))


def _odd_series(coefficients: list[float], x: Array) -> Array:
    square, total = product(x, x), coefficients[0]
    for coefficient in coefficients[1:]:
        total = product(total, square) + coefficient  # type: ignore[assignment]
    return product(total, x)
