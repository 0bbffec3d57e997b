"""Gives `Array` its operators and methods, which are the array functions under other names."""

from typing import Any

import numpy as np

from jumpylite._core import elementwise, indexing
from jumpylite._core.array import Array, is_operand
from jumpylite._core.backend import is_jax
from jumpylite._core.dispatch import Function
from jumpylite._core.namespace import NUMPY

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
_UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}
_METHODS = """all any argmax argmin argpartition argsort astype choose clip conj conjugate cumprod
    cumsum diagonal dot max mean min nonzero prod ptp repeat round searchsorted sort std sum take
    trace var"""


def _operator(name: str) -> Function:
    if name in elementwise.BINARY_RULES:
        return elementwise.binary(name, operator=True)
    function = NUMPY[name]

    def operator(x: Any, y: Any) -> Any:
        if type(x) is type(y) or all(is_operand(z) or is_jax(z) for z in (x, y)):
            return function(x, y)
        return NotImplemented

    return operator


def _reflected(operator: Function) -> Function:
    return lambda self, other: operator(other, self)


def _array_wrap(self: Any, out: Any, context: Any = None, return_scalar: bool = False) -> Any:
    # In `np.float64(2) * x` the scalar does not defer to `x`: it calls a ufunc, which widens.
    if context and isinstance(context[1][0], np.generic):
        ufunc, operands, index = context
        if ufunc.__name__ in elementwise.BINARY_RULES and len(operands) == 2:
            return NUMPY[ufunc.__name__](*operands)
        if ufunc is np.divmod and len(operands) == 2:
            return NUMPY["divmod"](*operands)[index]
    return out.view(Array)


def _round(self: Any, ndigits: int | None = None) -> Any:
    return self.round().astype(int) if ndigits is None else self.round(ndigits)


def _compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
    return NUMPY["compress"](condition, self, *args, **kwargs)


def _refuse_change(self: Any, *args: Any, **kwargs: Any) -> None:
    self[...] = None


def install() -> None:
    members: dict[str, Any] = {name: NUMPY[name] for name in _METHODS.split()}
    for special, name in _ARITHMETIC.items():
        # `x += y` rebinds the name and leaves the old array as it was.
        operator = members[f"__{special}__"] = members[f"__i{special}__"] = _operator(name)
        members[f"__r{special}__"] = _reflected(operator)
    members |= {f"__{special}__": _operator(name) for special, name in _COMPARISONS.items()}
    members |= {f"__{special}__": NUMPY[name] for special, name in _UNARY.items()}
    members |= dict.fromkeys(("fill", "partition", "put", "resize"), _refuse_change)
    members |= {
        "at": property(indexing.Indexer, doc=indexing.Indexer.__doc__),
        "block_until_ready": lambda self: self,
        "compress": _compress,
        "__array_wrap__": _array_wrap,
        "__getitem__": indexing.getitem,
        "__iter__": indexing.iterate,
        "__round__": _round,
    }
    for name, member in members.items():
        setattr(Array, name, member)
