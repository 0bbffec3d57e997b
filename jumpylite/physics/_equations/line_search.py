"""MuJoCo's search along a Newton step: Newton's method in one dimension, within a bracket."""

from __future__ import annotations

from typing import NamedTuple

from jumpylite.physics._equations.constraints import Law
from jumpylite.physics._equations.flow import Bag, Flow
from jumpylite.physics._equations.numbers import TINY, Mask, Number, divide, maximum, no, where
from jumpylite.physics._equations.vectors import pick, vec, zeros

_UNBOUNDED = 1e30


class Point(NamedTuple):
    """A length of step, with the change in cost there and its two derivatives."""

    length: Number
    cost: Number
    slope: Number
    curvature: Number


def _either(mask: Mask, a: Point, b: Point) -> Point:
    return Point(*pick(mask, a, b))


class Line:
    """The cost along a Newton step, whose whole length is 1.

    `rows` has each row's law, its residual at the start, and what the whole step adds to that.
    `curvature` is `step @ M @ step`.

    Attributes:
        decrement: `step @ H @ step`, which is minus the slope at the start.
    """

    def __init__(
        self, flow: Flow, rows: Bag[tuple[Law, Number, Number]], curvature: Number
    ) -> None:
        self._flow, self._rows, self._curvature = flow, rows, curvature
        sums = flow.sums([vec(curvature, 0.0)])
        for law, residual, change in rows:
            sums.add(0, vec(law.slope(residual) * change * change, law.force(residual) * change))
        self.decrement, pushed = sums[0]
        self._smooth_slope = pushed - self.decrement

    def start(self) -> Point:
        return Point(0.0, 0.0, -self.decrement, self.decrement)

    def at(self, length: Number) -> Point:
        sums = self._flow.sums([zeros(3)])
        for law, start, change in self._rows:
            x = start + length * change
            cost = law.cost(x) - law.cost(start)
            sums.add(0, vec(cost, -law.force(x) * change, law.slope(x) * change * change))
        cost, slope, curvature = sums[0]
        cost += length * (self._smooth_slope + 0.5 * length * self._curvature)
        slope += self._smooth_slope + length * self._curvature
        return Point(length, cost, slope, curvature + self._curvature)


def search(
    flow: Flow, line: Line, flat: Number, budget: int, wanted: Mask = True
) -> tuple[Number, Number]:
    """The length of step to take, and what it gains.

    The search ends at a slope below `flat`, or after `budget` evaluations of the cost, of which
    the start is one. In a search that lasts over six, MuJoCo also bisects now and then.
    """
    start = line.start()
    state = (start, start, start._replace(length=_UNBOUNDED), wanted)
    for turn in flow.loop(float(budget - 1), state):
        latest, low, high, going = turn.state  # The minimum lies between `low` and `high`.
        length = latest.length - divide(latest.slope, maximum(latest.curvature, TINY * TINY))
        inside = (length > low.length) & (length < high.length)
        length = where(
            inside | no(high.length < _UNBOUNDED), length, 0.5 * (low.length + high.length)
        )
        latest = _either(going, line.at(length), latest)
        low = _either(going & (latest.slope < 0.0), latest, low)
        high = _either(going & no(latest.slope < 0.0), latest, high)
        arrived = abs(latest.slope) < flat
        going &= no(arrived)
        turn.hand_on((latest, low, high, going), going)
    best = _either(arrived, latest, _either(high.cost < low.cost, high, low))
    return best.length, -best.cost
