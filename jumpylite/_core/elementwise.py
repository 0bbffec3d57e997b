"""Elementwise functions of one and two operands. They have fixed arity, for speed."""

from typing import Any

import numpy as np
from numpy import asarray

from jumpylite._core.array import ARRAY_TYPES, Array, Weak, as_number, is_operand, kind_of, single
from jumpylite._core.backend import HOST_TYPES, holds_jax, jax_function, x64
from jumpylite._core.dispatch import Function, describe
from jumpylite._core.dtypes import BOOL, F32, F64, I32, KEPT, Rule, common_dtype
from jumpylite._core.older_numpy import with_ellipsis

_UNARY = {
    Rule.COMMON: """abs absolute bitwise_invert bitwise_not ceil floor invert
        isfinite isinf isnan logical_not negative sign""",
    Rule.NUMERIC: "bitwise_count square",
    Rule.INEXACT: """acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh
        cbrt cos cosh deg2rad degrees exp exp2 expm1 fabs log log10 log1p log2 rad2deg radians
        reciprocal signbit sin sinh spacing sqrt tan tanh""",
}
_BINARY = {
    Rule.COMMON: """add bitwise_and bitwise_or bitwise_xor equal greater greater_equal
        less less_equal logical_and logical_or logical_xor maximum minimum multiply not_equal
        subtract""",
    Rule.NUMERIC: """bitwise_left_shift bitwise_right_shift floor_divide fmod left_shift mod pow
        power remainder right_shift""",
    Rule.INEXACT: """arctan2 atan2 copysign divide float_power heaviside hypot logaddexp logaddexp2
        nextafter true_divide""",
}
BINARY_RULES = {name: rule for rule, names in _BINARY.items() for name in names.split()}

# Of each pair, only the second has a loop for bfloat16.
_SAME_AS = {"degrees": "rad2deg", "radians": "deg2rad"}
_WEAK = frozenset((Weak, int, float, complex))

# `subok=False` spares NumPy its slow search for the class of the result, and `out=...` makes it
# return an array of shape () in place of a scalar.


def unary(name: str, rule: Rule) -> Function:
    """The function of one operand that jax.numpy calls `name`."""
    ufunc = with_ellipsis(getattr(np, _SAME_AS.get(name, name)))
    on_jax, kept = jax_function(f"numpy.{name}"), KEPT[rule]

    def function(x: Any, /) -> Any:
        if type(x) in ARRAY_TYPES and (x.dtype in kept or (x.dtype is F64 and x64())):
            return ufunc(x, out=..., subok=False).view(Array)
        if type(x) not in HOST_TYPES and holds_jax((x,)):
            return on_jax(x)
        out = ufunc(asarray(x, common_dtype((kind_of(x),), rule, x64())), out=...)
        return out.view(Weak if type(x) is Weak else Array)

    return function


def binary(name: str, operator: bool = False) -> Function:
    """The function of two operands that jax.numpy calls `name`.

    As an operator it declines an operand that is no array, so that Python asks that object.
    """
    ufunc = with_ellipsis(np.power if name == "float_power" else getattr(np, name))
    on_jax, rule = jax_function(f"numpy.{name}"), BINARY_RULES[name]
    kept = KEPT[rule]
    integer = I32 if I32 in kept else None

    def function(x: Any, y: Any, /) -> Any:
        x_type, y_type = type(x), type(y)
        if x_type in ARRAY_TYPES:
            dtype = x.dtype
            if y_type in ARRAY_TYPES:
                if (other := y.dtype) is dtype:
                    if dtype is F32 or dtype in kept or (dtype is F64 and x64()):
                        return ufunc(x, y, out=..., subok=False).view(Array)
                elif (dtype is F32 and other is BOOL) or (dtype is BOOL and other is F32):
                    return ufunc(x, y, out=..., subok=False).view(Array)
            elif y_type is float or y_type is int:
                if dtype is F32:
                    return ufunc(x, y and single(y), out=..., subok=False).view(Array)
                if (dtype is integer and y_type is int) or (dtype is F64 and x64()):
                    return ufunc(x, y, out=..., subok=False).view(Array)
        elif (x_type is float or x_type is int) and y_type in ARRAY_TYPES:
            if y.dtype is F32:
                return ufunc(x and single(x), y, out=..., subok=False).view(Array)
            if y.dtype is F64 and x64():
                return ufunc(x, y, out=..., subok=False).view(Array)

        if (x_type not in HOST_TYPES or y_type not in HOST_TYPES) and holds_jax((x, y)):
            return on_jax(as_number(x), as_number(y))
        if operator and not (is_operand(x) and is_operand(y)):
            return NotImplemented
        dtype = common_dtype((kind_of(x), kind_of(y)), rule, x64())
        out = ufunc(asarray(x, dtype), asarray(y, dtype), out=...)
        weak = (x_type is Weak and y_type in _WEAK) or (y_type is Weak and x_type in _WEAK)
        return out.view(Weak if weak else Array)

    return function


FUNCTIONS = {
    name: describe(unary(name, rule), f"numpy.{name}", "x, /")
    for rule, names in _UNARY.items()
    for name in names.split()
} | {name: describe(binary(name), f"numpy.{name}", "x, y, /") for name in BINARY_RULES}
