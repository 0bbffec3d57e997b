"""MuJoCo's search along a Newton step: Newton's method in one dimension, within a bracket."""

from __future__ import annotations

from typing import NamedTuple

from jumpylite.physics._equations.constraints import Law
from jumpylite.physics._equations.flow import Bag, Flow
from jumpylite.physics._equations.numbers import (
    TINY,
    Mask,
    Number,
    divide,
    maximum,
    minimum,
    no,
    where,
)
from jumpylite.physics._equations.vectors import either, pick, vec, zeros

_UNBOUNDED = 1e30
# Newton's steps often lead back to an end of the bracket, and a secant often just halves it. MuJoCo
# leaves such ties to rounding. This margin settles them as it most often does.
_TIE = 1e-9
_MOST_PLAIN_STEPS = 6


class Point(NamedTuple):
    """A length of step, with the change in cost there and its two derivatives."""

    length: Number
    cost: Number
    slope: Number
    curvature: Number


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
    the start is one. It takes up to six of Newton's steps, while they stay within the bracket. Then
    it is `wary`: it tries a step from either end, or else the secant by the Illinois rule, and it
    bisects after a secant that did not halve the bracket.
    """
    start = line.start()
    far = start._replace(length=_UNBOUNDED, slope=1.0)
    state = (start, start, far, vec(start.slope, far.slope), False, False, wanted)
    for turn in flow.loop(float(budget - 1), state):
        latest, low, high, pulls, wary, bisects, going = turn.state
        bounded, width = high.length < _UNBOUNDED, high.length - low.length
        tries = [_newton(either(wary, end, latest)) for end in (low, high)]
        fits = [no(bounded) | (x > low.length + _TIE) & (x < high.length - _TIE) for x in tries]
        tires = bounded & no(wary) & (turn.number > _MOST_PLAIN_STEPS - 0.5)
        secant = no(fits[0] | fits[1] | bisects) | tires
        share = where(bisects, 0.5, divide(pulls[0], minimum(pulls[0] - pulls[1], -TINY * TINY)))
        length = where(secant | bisects, low.length + width * share, where(fits[0], *tries))
        latest = either(going, line.at(where(going, length, 0.0)), latest)

        short, wary = latest.slope < 0.0, wary | secant
        pulls = pulls * where(wary, 0.5, 1.0)
        pulls = pick(short, (latest.slope, pulls[1]), (pulls[0], latest.slope))
        low, high = either(going & short, latest, low), either(going & no(short), latest, high)
        bisects = secant & (high.length - low.length > (0.5 + _TIE) * width)
        arrived = abs(latest.slope) < flat
        going &= no(arrived)
        turn.hand_on((latest, low, high, pulls, wary, bisects, going), going)
    best = either(arrived, latest, either(high.cost < low.cost, high, low))
    return best.length, -best.cost


def _newton(point: Point) -> Number:
    return point.length - divide(point.slope, maximum(point.curvature, TINY * TINY))
