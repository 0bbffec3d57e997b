"""JAX's default dtypes and promotion rules, expressed in NumPy dtypes."""

import enum
import functools
import math
from typing import Any

import numpy as np

from jumpylite._core.backend import x64

BOOL = np.dtype(bool)
I32, I64, U32, U64 = (np.dtype(code) for code in ("int32", "int64", "uint32", "uint64"))
F32, F64, C64, C128 = (np.dtype(code) for code in "fdFD")

NARROWER: dict[np.dtype, np.dtype] = {F64: F32, I64: I32, U64: U32, C128: C64}
# Python's numbers are weakly typed: they take on the width of the arrays they meet.
WEAK_TYPES: dict[str, type] = {"i": int, "f": float, "c": complex}

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}  # bfloat16 and float8 have kind "V".


class Rule(enum.IntEnum):
    """What becomes of the operands' common dtype before a function computes."""

    COMMON = 0  # It stays.
    NUMERIC = 1  # Booleans become int32.
    INEXACT = 2  # Booleans and integers become floats of their own width, at least 32 bits.
    FLOAT = 3  # Booleans and integers become the default float.
    AT_LEAST_SINGLE = 4  # As INEXACT, and 16-bit floats become float32.


# The 32-bit dtypes that each rule leaves as they are.
KEPT = {
    Rule.COMMON: {F32, I32, U32, BOOL},
    Rule.NUMERIC: {F32, I32, U32},
    Rule.INEXACT: {F32},
    Rule.FLOAT: {F32},
    Rule.AT_LEAST_SINGLE: {F32},
}


def float_dtype() -> np.dtype:
    """The default float: float32, or float64 when `jax_enable_x64` is on."""
    return F64 if x64() else F32


def canonical(dtype: Any) -> np.dtype:
    """The dtype that JAX uses when asked for `dtype`: 32-bit unless `jax_enable_x64` is on."""
    if dtype is float:
        return F64 if x64() else F32
    dtype = np.dtype(dtype)
    return NARROWER[dtype] if dtype in NARROWER and not x64() else dtype


def rank(dtype: np.dtype) -> int:
    """Orders the kinds: boolean 0, integer 1, float 2, complex 3."""
    if dtype.kind not in _RANKS:
        raise TypeError(f"Arrays hold booleans and numbers only, as in JAX; got dtype {dtype}.")
    return _RANKS[dtype.kind]


def join(a: np.dtype, b: np.dtype) -> np.dtype:
    """The common dtype of two arrays. Unlike in NumPy, an integer never widens a float."""
    low, high = sorted((a, b), key=rank)
    if low == high or rank(low) < 2 <= rank(high):
        return high
    return np.promote_types(*(F32 if dtype.kind == "V" else dtype for dtype in (low, high)))


@functools.cache
def common_dtype(kinds: tuple[Any, ...], rule: Rule, wide: bool) -> np.dtype:
    """The dtype in which operands of these dtypes or Python types are combined."""
    dtype: np.dtype = BOOL
    weak: np.dtype = BOOL
    for kind in kinds:
        # Compare by identity: np.dtype("float64") == float.
        if kind is int or kind is float or kind is complex:
            weak = join(weak, np.dtype(kind))
        else:
            strong = np.dtype(kind)
            dtype = join(dtype, strong if wide else NARROWER.get(strong, strong))
    if rank(weak) > rank(dtype):
        dtype = join(dtype, C64) if rank(dtype) == 2 else weak

    if rule is Rule.NUMERIC and dtype == BOOL:
        dtype = I32
    elif rule in (Rule.INEXACT, Rule.AT_LEAST_SINGLE) and rank(dtype) < 2:
        dtype = F64 if dtype.itemsize == 8 else F32
    elif rule is Rule.AT_LEAST_SINGLE:
        dtype = join(dtype, F32)
    elif rule is Rule.FLOAT and rank(dtype) < 2:
        dtype = F64
    return dtype if wide else NARROWER.get(dtype, dtype)


def with_precision(dtype: np.dtype, model: np.dtype) -> np.dtype:
    """The real or complex `dtype` at the precision of the inexact dtype `model`."""
    if dtype.kind == "c":
        return join(model, C64)
    return np.finfo(model).dtype if model.kind == "c" else model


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
    """The dtype in which to add up this many terms of `dtype`.

    XLA adds in a tree, and 16-bit floats in 32 bits. NumPy mostly adds one term after another, in
    their own dtype, so that a float16 total of ones stops at 2,048. A wider total makes up for it.
    """
    if rank(dtype) < 2 or (dtype.itemsize >= 4 and terms <= FEW_TERMS):
        return dtype
    return C128 if dtype.kind == "c" else F64
