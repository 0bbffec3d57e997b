"""The `jp` functions that the closed form needs, on scalars.

In NumPy mode a scalar is a Python float. It is 64-bit, as in the C engine, it prints plainly in a
debugger, and its arithmetic is some thirty times as fast as that of an array of shape ().
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import Array, float_dtype, is_jax
from jumpylite._kernels import computed_together, vector
from jumpylite._states import settle
from jumpylite._types import PyTree, Shape

Scalar = Any


def scalars(array: PyTree) -> PyTree:
    """The elements of an array, in nested lists."""
    if not is_jax(array):
        return np.asarray(array, float).tolist()
    return [scalars(row) for row in jp.unstack(array)] if array.ndim else array


def array(elements: PyTree, shape: Shape, like: Scalar) -> Scalar:
    """The array of nested lists of scalars, on the backend of `like`."""
    if is_jax(like):
        return vector(jax.tree.leaves(elements), like.dtype).reshape(shape)
    with np.errstate(over="ignore"):
        return np.array(elements, float_dtype()).reshape(shape).view(Array)


def sin_cos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """The sine and the cosine."""
    if type(angle) is float:
        return (math.sin(angle), math.cos(angle)) if math.isfinite(angle) else (math.nan, math.nan)
    return jp.sin(angle), jp.cos(angle)


def quick_sin_cos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """`sin_cos` to within rounding, for the inner loop."""
    if type(angle) is float or angle.dtype != np.float32:
        return sin_cos(angle)
    return _rational_sin_cos(angle)


@jax.jit
def _rational_sin_cos(angle: Scalar) -> tuple[Scalar, Scalar]:
    # On a CPU, XLA cannot vectorize a kernel that holds a sine, and sines would be half of a step.
    # 2 pi comes in two parts, of which the first times a whole number is exact.
    turns = jp.round(angle * (0.5 / math.pi))
    half = 0.5 * (angle - turns * 6.28125 - turns * (2 * math.pi - 6.28125))
    # tan(half) is y / x, by seven terms of Lambert's continued fraction.
    s = half * half
    y = half * (1 - s * (5 / 39 - s * (2 / 715 - s * (1 / 135135))))
    x = 1 - s * (6 / 13 - s * (10 / 429 - s * (4 / 19305)))
    scale = 1 / (x * x + y * y)
    return 2 * x * y * scale, (x * x - y * y) * scale


def reciprocal(x: Scalar) -> Scalar:
    """`1 / x`, which does not raise at zero."""
    return math.inf if type(x) is float and not x else 1.0 / x


def where(condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """`x` if `condition` holds, and otherwise `y`."""
    if type(condition) is bool:
        return x if condition else y
    return jp.where(condition, x, y)


def fold(body: Callable[..., PyTree], carry: PyTree, rows: Sequence, like: Scalar) -> PyTree:
    """Run `carry = body(carry, row)` for each row. Unless `like` is a float, it is one `scan`."""
    if type(like) is float:
        for row in rows:
            carry = body(carry, row)
        return carry
    # A constant among the results must have the type of the value that it replaces.
    return jp.scan(lambda c, row: (settle(body(c, row), like), None), carry, jp.array(rows))[0]


def together(*values: PyTree, like: Scalar) -> PyTree:
    """Return `values`. Unless `like` is a float, XLA is asked to compute them in one kernel."""
    return values if type(like) is float else computed_together(values, like)
