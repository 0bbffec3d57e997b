"""Gives `Array` its operators and methods, which are the array functions under other names."""

import operator
from collections.abc import Iterator
from typing import Any

from jumpylite._core import elementwise, indexing
from jumpylite._core.array import Array
from jumpylite._core.backend import HOST_TYPES, check_jax_allowed, is_jax, x64
from jumpylite._core.dispatch import Function
from jumpylite._core.dtypes import F32, F64
from jumpylite._core.namespace import NUMPY

import numpy as np

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "divmod": "divmod",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_METHODS = """all any argmax argmin argpartition argsort astype choose clip cumprod cumsum diagonal
    dot max mean min nonzero prod ptp repeat round searchsorted sort std sum take trace var"""


def _is_operand(x: Any) -> bool:
    return x is not None and (
        isinstance(x, (np.ndarray, np.generic, int, float, complex, list, tuple)) or is_jax(x)
    )


def _operator(special: str, name: str, reflected: bool) -> Function:
    function = NUMPY[name]
    ufunc = getattr(np, name)
    elementwise_float = name in elementwise.FUNCTIONS

    def forward(self: Any, other: Any) -> Any:
        kind, dtype = type(other), self.dtype
        if (
            (kind is float or kind is int or (kind is Array and other.dtype is dtype))
            and (dtype is F32 or (dtype is F64 and x64()))
            and elementwise_float
        ):
            return ufunc(self, other)
        return function(self, other) if _is_operand(other) else NotImplemented

    def backward(self: Any, other: Any) -> Any:
        kind, dtype = type(other), self.dtype
        if (
            (kind is float or kind is int)
            and (dtype is F32 or (dtype is F64 and x64()))
            and elementwise_float
        ):
            return ufunc(other, self)
        return function(other, self) if _is_operand(other) else NotImplemented

    return backward if reflected else forward


def _iterate(self: Any) -> Iterator[Any]:
    if self.ndim == 0:
        raise TypeError("An array of shape () has no elements to iterate over.")
    return iter([indexing.getitem(self, index) for index in range(len(self))])


def install() -> None:
    members: dict[str, Any] = {name: NUMPY[name] for name in _METHODS.split()}
    for special, name in _ARITHMETIC.items():
        # `x += y` rebinds the name and leaves the old array as it was.
        members[f"__{special}__"] = members[f"__i{special}__"] = _operator(special, name, False)
        members[f"__r{special}__"] = _operator(special, name, True)
    for special, name in _COMPARISONS.items():
        members[f"__{special}__"] = _operator(special, name, False)
    members |= {
        "at": property(indexing.Indexer, doc=indexing.Indexer.__doc__),
        "__getitem__": indexing.getitem,
        "__iter__": _iterate,
    }
    for name, member in members.items():
        setattr(Array, name, member)
