"""The `jp` functions that the closed form needs, on scalars.

In NumPy mode a scalar is a Python float. It is 64-bit, as in the C engine, it prints plainly in a
debugger, and its arithmetic is some thirty times as fast as that of an array of shape ().
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import jumpylite as jp
from jumpylite._core import Array, float_dtype, is_jax

Scalar = Any


def scalars(array: Any) -> Any:
    """The elements of an array, in nested lists."""
    if not is_jax(array):
        return np.asarray(array, float).tolist()
    return [scalars(row) for row in jp.unstack(array)] if array.ndim else array


def array(elements: Any, shape: tuple[int, ...], like: Any) -> Any:
    """The array of nested lists of scalars, on the backend of `like`."""
    if is_jax(like):
        return jp.array(elements, like.dtype).reshape(shape)
    with np.errstate(over="ignore"):
        return np.array(elements, float_dtype()).reshape(shape).view(Array)


def sin_cos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """The sine and the cosine."""
    if type(angle) is float:
        return (math.sin(angle), math.cos(angle)) if math.isfinite(angle) else (math.nan, math.nan)
    # On a CPU, XLA repeats a sine or a tangent in each kernel that needs it, and cannot vectorize
    # those kernels. A quotient it computes once, so both go by way of the half-angle's.
    half = 0.5 * angle
    tan = jp.sin(half) / jp.cos(half)
    scale = 2 / (1 + tan * tan)
    return tan * scale, scale - 1


def reciprocal(x: Scalar) -> Scalar:
    """`1 / x`, which does not raise at zero."""
    return math.inf if type(x) is float and not x else 1.0 / x


def where(condition: Any, x: Scalar, y: Scalar) -> Scalar:
    """`x` if `condition` holds, and otherwise `y`."""
    if type(condition) is bool:
        return x if condition else y
    return jp.where(condition, x, y)


def fold(body: Callable[[Any, Any], Any], carry: Any, rows: Sequence[Any], like: Scalar) -> Any:
    """Run `carry = body(carry, row)` for each row. Unless `like` is a float, it is one `scan`."""
    if type(like) is float:
        for row in rows:
            carry = body(carry, row)
        return carry
    return jp.scan(lambda carry, row: (body(carry, row), None), carry, jp.array(rows))[0]
