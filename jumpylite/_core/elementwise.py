"""Elementwise functions of one and two operands. They have fixed arity, for speed."""

from typing import Any

import numpy as np
from numpy import asarray

from jumpylite._core.array import ARRAY_TYPES, Array, Weak, kind_of, wrap
from jumpylite._core.backend import HOST_TYPES, holds_jax, is_jax, jax_function, x64
from jumpylite._core.dispatch import Function, describe
from jumpylite._core.dtypes import BOOL, F32, F64, I32, Rule, common_dtype

_UNARY = {
    Rule.COMMON: """abs absolute bitwise_count bitwise_invert bitwise_not ceil conj conjugate floor
        invert isfinite isinf isnan logical_not negative positive sign trunc""",
    Rule.NUMERIC: "square",
    Rule.INEXACT: """acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh
        cbrt cos cosh deg2rad degrees exp exp2 expm1 fabs log log10 log1p log2 rad2deg radians
        reciprocal signbit sin sinh spacing sqrt tan tanh""",
}
_BINARY = {
    Rule.COMMON: """add bitwise_and bitwise_or bitwise_xor equal fmax fmin gcd greater greater_equal
        lcm less less_equal logical_and logical_or logical_xor maximum minimum multiply not_equal
        subtract""",
    Rule.NUMERIC: """bitwise_left_shift bitwise_right_shift floor_divide fmod left_shift mod pow
        power remainder right_shift""",
    Rule.INEXACT: """arctan2 atan2 copysign divide float_power heaviside hypot logaddexp logaddexp2
        nextafter true_divide""",
}
# In jax.numpy these are `ufunc` objects, with `reduce`, `accumulate`, `outer` and the like.
UFUNCS = """add bitwise_and bitwise_or bitwise_xor logaddexp logaddexp2 logical_and logical_or
    logical_xor maximum minimum multiply negative subtract""".split()  # noqa: SIM905

# The narrow dtypes that each rule leaves as they are.
_KEPT = {Rule.COMMON: {F32, I32, BOOL}, Rule.NUMERIC: {F32, I32}, Rule.INEXACT: {F32}}


def unary(name: str, rule: Rule) -> Function:
    """The function of one operand that jax.numpy calls `name`."""
    ufunc, on_jax, kept = getattr(np, name), jax_function(f"numpy.{name}"), _KEPT[rule]

    def function(x: Any, /) -> Any:
        if type(x) in ARRAY_TYPES and (x.dtype in kept or (x.dtype is F64 and x64())):
            out = ufunc(x)
        elif type(x) not in HOST_TYPES and holds_jax((x,)):
            return on_jax(x)
        else:
            out = ufunc(asarray(x, common_dtype((kind_of(x),), rule, x64())))
        return out if type(out) is Array else asarray(out).view(Array)

    return function


def binary(name: str, rule: Rule, on_jax: Function | None = None) -> Function:
    """The function of two operands that jax.numpy calls `name`."""
    ufunc = np.power if name == "float_power" else getattr(np, name)
    on_jax = on_jax or jax_function(f"numpy.{name}")
    kept = _KEPT[rule]

    def function(x: Any, y: Any, /) -> Any:
        x_type, y_type = type(x), type(y)
        if x_type in ARRAY_TYPES:
            dtype = x.dtype
            if y_type in ARRAY_TYPES:
                ready = y.dtype is dtype and (dtype in kept or (dtype is F64 and x64()))
            else:
                ready = (y_type is float or y_type is int) and (
                    dtype is F32 or (dtype is F64 and x64())
                )
        else:
            ready = (
                (x_type is float or x_type is int)
                and y_type in ARRAY_TYPES
                and (y.dtype is F32 or (y.dtype is F64 and x64()))
            )
        if ready:
            out = ufunc(x, y)
            return out if type(out) is Array else asarray(out).view(Array)

        if (x_type not in HOST_TYPES or y_type not in HOST_TYPES) and holds_jax((x, y)):
            return on_jax(x, y)
        dtype = common_dtype((kind_of(x), kind_of(y)), rule, x64())
        out = asarray(ufunc(asarray(x, dtype), asarray(y, dtype)))
        if (x_type is Weak or y_type is Weak) and {x_type, y_type} <= {Weak, int, float, complex}:
            return out.view(Weak)
        return out.view(Array)

    return function


def _ufunc_method(name: str, method: str) -> Function:
    on_jax = jax_function(f"numpy.{name}.{method}")

    def call(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_jax, (*args, *kwargs.values()))):
            return on_jax(*args, **kwargs)
        return wrap(getattr(getattr(np, name), method)(*args, **kwargs))

    return call


FUNCTIONS: dict[str, Function] = {}
RULES: dict[str, Rule] = {}
for _table, _make, _parameters in ((_UNARY, unary, "x, /"), (_BINARY, binary, "x, y, /")):
    for _rule, _names in _table.items():
        for _name in _names.split():
            FUNCTIONS[_name] = describe(_make(_name, _rule), f"numpy.{_name}", _parameters)
            RULES[_name] = _rule
