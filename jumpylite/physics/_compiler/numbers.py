"""The numbers that the equations compute with: Python floats, or symbols that stand for them.

The values decide here too. On floats an operation happens at once. On a symbol it is recorded, to
become machine code or a JAX computation. Both must come to the same bits, so the equations never
ask which kind they hold, and never branch on a number with `if`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from jumpylite.physics._compiler.operations import Op


class Symbol:  # No ABC, since `isinstance` is slow on one.
    """A number, a truth value or an index that will be known only when the code runs."""

    __slots__ = ()

    def apply(self, operation: Op, *operands: Number) -> Symbol:
        """Record an operation. One of the operands is this symbol. The result may be a float."""
        raise NotImplementedError

    def __add__(self, other: Number) -> Symbol:
        return self.apply(Op.ADD, self, other)

    def __sub__(self, other: Number) -> Number:
        return self.apply(Op.ADD, self, -other)

    def __rsub__(self, other: Number) -> Number:
        return self.apply(Op.ADD, other, -self)

    def __mul__(self, other: Number) -> Number:
        return self.apply(Op.MUL, self, other)

    def __neg__(self) -> Number:
        return self.apply(Op.NEG, self)

    def __abs__(self) -> Number:
        return self.apply(Op.ABS, self)

    def __lt__(self, other: Number) -> Mask:
        return self.apply(Op.LESS, self, other)

    def __gt__(self, other: Number) -> Mask:
        return self.apply(Op.LESS, other, self)

    def __and__(self, other: Mask) -> Mask:
        return self.apply(Op.AND, self, other)

    def __or__(self, other: Mask) -> Mask:
        return self.apply(Op.OR, self, other)

    def __xor__(self, other: Mask) -> Mask:
        return self.apply(Op.XOR, self, other)

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no value yet. Use where() or flow.when().")

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__


Number = float | Symbol
Mask = bool | Symbol
Index = int | Symbol
Numbers = Sequence[Number]

# MuJoCo's floor under anything that it divides by.
TINY = 1e-15


def no(mask: Mask) -> Mask:
    """The opposite of a truth value."""
    return mask ^ True


def where(mask: Mask, x: Number, y: Number) -> Number:
    """`x` if `mask` holds, and otherwise `y`."""
    if isinstance(mask, Symbol):
        return mask.apply(Op.WHERE, mask, x, y)
    return x if mask else y


def minimum(x: Number, y: Number) -> Number:
    """The lesser of two, or `x` if one is NaN."""
    if symbols := _symbols(x, y):
        return symbols[0].apply(Op.MIN, x, y)
    return y if y < x else x


def maximum(x: Number, y: Number) -> Number:
    """The greater of two, or `x` if one is NaN."""
    if symbols := _symbols(x, y):
        return symbols[0].apply(Op.MAX, x, y)
    return y if x < y else x


def _symbols(*operands: Number) -> list[Symbol]:
    return [x for x in operands if isinstance(x, Symbol)]


def clip(x: Number, low: Number, high: Number) -> Number:
    """The nearest number to `x` from `low` to `high`."""
    return minimum(maximum(x, low), high)


def divide(x: Number, y: Number) -> Number:
    """`x / y`, which does not raise at zero."""
    if symbols := _symbols(x, y):
        return symbols[0].apply(Op.DIV, x, y)
    return x / y if y else x * math.inf  # type: ignore[operator]


def sqrt(x: Number) -> Number:
    """The square root, or NaN."""
    if isinstance(x, Symbol):
        return x.apply(Op.SQRT, x)
    return math.sqrt(x) if x >= 0 else math.nan


def power(x: Number, exponent: Number) -> Number:
    """`x ** exponent`, for `x` from 0 to 1."""
    if exponent in (1.0, 2.0):
        return x if exponent == 1.0 else x * x
    if symbols := _symbols(x, exponent):
        return symbols[0].apply(Op.POW, x, exponent)
    return math.pow(x, exponent)  # type: ignore[arg-type]


def sin_cos(angle: Number) -> tuple[Number, Number]:
    """The sine and the cosine."""
    if isinstance(angle, Symbol):
        return angle.apply(Op.SIN, angle), angle.apply(Op.COS, angle)
    return sine(angle), cosine(angle)


# For 64 bits and for 32: pi in two parts, the first so short that its product with a whole number
# is exact, the terms that a series needs, and a number so large that a sum with it has no fraction.
_PI = (3.141592651605606, 1.984187159361081e-09), (3.140625, math.pi - 3.140625)
_TERMS, _WHOLE = (11, 7), (1.5 * 2.0**52, 1.5 * 2.0**23)
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(11)]


def sine(angle: Number, narrow: bool = False) -> Number:
    """The sine by sums and products alone, which vectorize and are the same on every system."""
    rest, sign = _within_half_turn(angle, narrow)
    return _polynomial(_SINE[: _TERMS[narrow]], rest * rest) * (rest * sign)


def cosine(angle: Number, narrow: bool = False) -> Number:
    """The cosine, likewise."""
    rest, sign = _within_half_turn(angle, narrow)
    return _polynomial(_COSINE[: _TERMS[narrow]], rest * rest) * sign


def _within_half_turn(angle: Number, narrow: bool) -> tuple[Number, Number]:
    (head, tail), whole = _PI[narrow], _WHOLE[narrow]
    halves = angle * (1 / math.pi) + whole - whole
    odd = abs(halves * 0.5 - (halves * 0.5 + whole - whole))
    return angle - halves * head - halves * tail, 1.0 - 4.0 * odd


def _polynomial(coefficients: Sequence[float], x: Number) -> Number:
    """The even and the odd powers apart, which halves the chain of operations to wait for."""
    square, parts = x * x, []
    for half in (coefficients[::2], coefficients[1::2]):
        part: Number = half[-1]
        for coefficient in half[-2::-1]:
            part = part * square + coefficient
        parts.append(part)
    return parts[1] * x + parts[0]
