"""How the forces of a constraint follow from its residuals, `J @ a - aref`.

Near some residuals, each law is linear: the forces are `offset - H @ residuals`. Each law has these
methods:

- `stiffened(residuals, parts)` is `H @ parts`, where each row has a part: a number or a vector.
- `offset(residuals)` is the constant part of the forces.
- `differs(old, new, narrow)` tells whether the linear law at `old` is wrong at `new`.
- `tamed(old, new)` is where to take the law next, after a Newton step from `old` to `new`. Friction
  that has turned round has most likely stepped over the narrow range in which it sticks.
- `along(residuals, change)` is the cost, with its slope and its curvature as the residuals change.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from jumpylite.physics._compiler.numbers import (
    TINY,
    Mask,
    Number,
    clip,
    divide,
    maximum,
    no,
    sqrt,
    where,
)
from jumpylite.physics._compiler.vec import Vec, pick, total, vec, zeros

_FAR = 1e30  # No residual is as large as this, and it is finite in 32-bit too.
_CLOSE = 1e-10, 1e-4  # The share of a sliding contact's force that its linear law may be wrong by.


class Clipped(NamedTuple):
    """One row, whose force is `-stiffness * residual` from `low` to `high`, and constant beyond."""

    stiffness: Number
    low: Number = -_FAR
    high: Number = _FAR

    def slope(self, residual: Number) -> Number:
        return where((residual < self.high) & (residual > self.low), self.stiffness, 0.0)

    def stiffened(self, residuals: Vec, parts: Sequence[Any]) -> list[Any]:
        return [parts[0] * self.slope(residuals[0])]

    def offset(self, residuals: Vec) -> Vec:
        floor = where(residuals[0] > self.low, 0.0, self.low)
        return vec(-self.stiffness * where(residuals[0] < self.high, floor, self.high))

    def differs(self, old: Vec, new: Vec, narrow: bool) -> Mask:
        (x,), (y,) = old, new
        return ((x < self.high) ^ (y < self.high)) | ((x > self.low) ^ (y > self.low))

    def tamed(self, old: Vec, new: Vec) -> Vec:
        (x,), (y,) = old, new
        crossed = ((x < self.high) ^ (y < self.high)) & ((x > self.low) ^ (y > self.low))
        return pick(crossed, zeros(1), new)

    def along(self, residuals: Vec, change: Vec) -> Vec:
        (x,), (rate,) = residuals, change
        pull = self.stiffness * (held := clip(x, self.low, self.high))
        return vec(pull * (x - 0.5 * held), pull * rate, self.slope(x) * rate * rate)


class Pyramid(NamedTuple):
    """A normal, and tangents that are scaled by their friction. Each edge can push but not pull.

    The two edges of a tangent have its `share` of the stiffness. Without tangents it is a limit.
    """

    stiffness: Number
    shares: Vec = Vec()

    def stiffened(self, residuals: Vec, parts: Sequence[Any]) -> list[Any]:
        slopes = [where(x < 0.0, stiffness, 0.0) for stiffness, x in self._edges(residuals)]
        normal, *sides = parts
        found = [normal * total(slopes)]
        for side, one, other in zip(sides, slopes[::2], slopes[1::2], strict=False):
            found[0] += side * (one - other)
            found.append(normal * (one - other) + side * (one + other))
        return found

    def offset(self, residuals: Vec) -> Vec:
        return zeros(len(residuals))

    def differs(self, old: Vec, new: Vec, narrow: bool) -> Mask:
        both = zip(self._edges(old), self._edges(new), strict=True)
        return functools.reduce(operator.or_, ((x < 0.0) ^ (y < 0.0) for (_, x), (_, y) in both))

    def tamed(self, old: Vec, new: Vec) -> Vec:
        return new

    def along(self, residuals: Vec, change: Vec) -> Vec:
        found = zeros(3)
        for (stiffness, x), (_, rate) in zip(*map(self._edges, (residuals, change)), strict=True):
            slope = where(x < 0.0, stiffness, 0.0)
            found += (slope * x * x, slope * x * rate, slope * rate * rate)
        return found.times((0.5, 1.0, 1.0))

    def springs(self, residuals: Vec, parts: Sequence[Vec]) -> list[tuple[Number, Vec]]:
        """Each edge as a row by itself: its stiffness if it pushes, and its mix of the `parts`."""
        both = zip(self._edges(residuals), self._edges(parts), strict=True)
        return [(where(x < 0.0, stiffness, 0.0), part) for (stiffness, x), (_, part) in both]

    def _edges(self, residuals: Sequence[Any]) -> list[tuple[Number, Any]]:
        """The stiffness and the residual of each."""
        normal, *sides = residuals
        return [
            (self.stiffness * share, edge)
            for side, share in zip(sides, self.shares, strict=True)
            for edge in (normal + side, normal - side)
        ] or [(self.stiffness, normal)]


class Cone(NamedTuple):
    """An elliptic cone, on the same rows as a pyramid. Its tangents are `softer` by a factor.

    With a residual `n` at the normal, and one of length `t` at the tangents, it parts if `n > t`.
    It sticks if `softer * n + t < 0`, and then each row is a spring. In between it slides.
    """

    stiffness: Number
    softer: Number

    def stiffened(self, residuals: Vec, parts: Sequence[Any]) -> list[Any]:
        firm, across, way = self._linear(residuals)
        normal, *sides = parts
        ahead = functools.reduce(operator.add, map(operator.mul, sides, way))
        pressed = (normal - ahead) * firm
        back = pressed + ahead * across
        return [pressed, *(side * across - back * x for side, x in zip(sides, way, strict=True))]

    def offset(self, residuals: Vec) -> Vec:
        return zeros(len(residuals))

    def differs(self, old: Vec, new: Vec, narrow: bool) -> Mask:
        (was, before, start), (firm, across, way) = self._linear(old), self._linear(new)
        turn, drift = (way - start) @ (way - start), across - before
        # The error is of the second order. Written so, it has no rounding error of the first.
        error = turn * (firm * firm * turn + drift * drift)
        other_zone = (firm < was) | (was < firm) | (turn > 0.5) & (firm > 0.0)
        return other_zone | (error > _CLOSE[narrow] * _CLOSE[narrow] * across * across)

    def tamed(self, old: Vec, new: Vec) -> Vec:
        turned = (self._linear(old)[2] @ new[1:] < 0.0) & (self._linear(new)[0] > 0.0)
        return pick(turned, vec(-1.0, *zeros(len(new) - 1)), new)

    def along(self, residuals: Vec, change: Vec) -> Vec:
        pull, bend = Vec(self.stiffened(residuals, residuals)), self.stiffened(residuals, change)
        return vec(0.5 * (pull @ residuals), pull @ change, change @ bend)

    def _linear(self, residuals: Vec) -> tuple[Number, Number, Vec]:
        """The stiffness of the normal, that across the way in which it slides, and that way."""
        normal, sides = residuals[0], Vec(residuals[1:])
        slip = sqrt(maximum(sides @ sides, TINY * TINY))
        sticks = self.softer * normal + slip < 0.0
        slides = no(sticks) & (normal < slip)
        firm = self.stiffness * where(
            sticks, 1.0, where(slides, divide(1.0, 1.0 + self.softer), 0.0)
        )
        inverse = divide(1.0, where(sticks, self.softer, slip))
        across = firm * inverse * where(sticks, 1.0, slip - normal)
        return firm, across, sides * where(slides, inverse, 0.0)


Law = Clipped | Pyramid | Cone


def force(law: Law, residuals: Vec) -> Vec:
    """The force along each row."""
    return law.offset(residuals) - law.stiffened(residuals, residuals)
