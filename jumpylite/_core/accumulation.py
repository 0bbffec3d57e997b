"""The dtype in which sums are taken.

XLA adds in a tree, and 16-bit floats in 32 bits. NumPy mostly adds one term after another, in the
terms' own dtype, so that a float16 total of ones stops at 2,048. A wider total makes up for both.
"""

import enum
import math
from typing import Any

import numpy as np

from jumpylite._core.dtypes import C128, F64, rank

# With up to this many terms, a float32 total is good to about five digits in any order.
FEW_TERMS = 1024


class Widening(enum.IntEnum):
    """Which floats a function widens before it computes. The result is rounded back."""

    NO = 0
    HALF = 1  # Those of 16 bits.
    LONG_OR_HALF = 2  # Also those of which it adds up many.


def count_terms(shape: tuple[int, ...], axis: Any) -> int:
    """How many entries a reduction over `axis` adds up for each result."""
    axes = axis if isinstance(axis, tuple) else (axis,)
    if all(isinstance(x, (int, np.integer)) and -len(shape) <= x < len(shape) for x in axes):
        return math.prod(shape[x] for x in axes)
    return math.prod(shape)


def total_dtype(dtype: np.dtype, terms: int) -> np.dtype:
    """The dtype in which to add up this many terms of `dtype`."""
    if rank(dtype) < 2 or (dtype.itemsize >= 4 and terms <= FEW_TERMS):
        return dtype
    return C128 if dtype.kind == "c" else F64
