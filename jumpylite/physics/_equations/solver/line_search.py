"""MuJoCo's search along a Newton step: Newton's method in one dimension, within a bracket."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import (
    TINY,
    Index,
    Mask,
    Number,
    clip,
    divide,
    maximum,
    minimum,
    no,
    where,
)
from jumpylite.physics._compiler.vec import Vec, either, pick, vec, zeros
from jumpylite.physics._equations.constraints.laws import Law

_UNBOUNDED = 1e30
# Newton's steps often lead to the other end of the bracket, and a secant often just halves it.
# MuJoCo leaves such ties to rounding. This margin settles them as it most often does.
_TIE = 1e-9, 1e-5
_NOISE = 2e-6  # In 32 bits, the share of its parts by which a slope may be wrong.
_LEAST_SHARE = 0.1  # Of the bracket, that a secant keeps from either end.


class Point(NamedTuple):
    """A length of step, with the change in cost there and its two derivatives."""

    length: Number
    cost: Number
    slope: Number
    curvature: Number


class Term(NamedTuple):
    """The `cost` of a constraint on some `tree`, whose residuals a whole step moves by `change`."""

    law: Law
    residuals: Vec
    change: Vec
    cost: Number
    tree: Index


class Line:
    """The cost along a Newton step, whose whole length is 1.

    Of the `terms`, which are in groups of one shape, only those count whose tree has a 1 in
    `island`. `curvature` is `step @ M @ step`.

    Attributes:
        decrement: `step @ H @ step`, which is minus the slope at the start.
        noise: a slope that is too small to tell from zero in 32 bits.
    """

    def __init__(
        self, flow: Flow, terms: list[Iterable[Term]], island: Vec, curvature: Number
    ) -> None:
        self._flow, self._terms, self._curvature = flow, terms, curvature
        self._island = flow.table(island)
        _, slope, bend = self._of_constraints(0.0, True)
        self.decrement = curvature + bend
        self._smooth_slope = -slope - self.decrement
        self.noise = _NOISE * (abs(slope) + self.decrement)

    def start(self) -> Point:
        return Point(0.0, 0.0, -self.decrement, self.decrement)

    def at(self, length: Number, wanted: Mask) -> Point:
        cost, slope, curvature = self._of_constraints(length, wanted)
        cost += length * (self._smooth_slope + 0.5 * length * self._curvature)
        slope += self._smooth_slope + length * self._curvature
        return Point(length, cost, slope, curvature + self._curvature)

    def _of_constraints(self, length: Number, wanted: Mask) -> Vec:
        sums = self._flow.sums([zeros(3)])
        for law, residuals, change, cost, tree in itertools.chain(*self._terms):
            for _ in self._flow.when(
                wanted & (law.stiffness * (share := self._island[tree]) > 0.0)
            ):
                found = law.along(residuals + change * length, change) - (cost, 0.0, 0.0)
                sums.add(0, found * share)
        return sums[0]


def search(
    flow: Flow, line: Line, flat: Number, budget: int, wanted: Mask = True
) -> tuple[Number, Number]:
    """The length of step to take, and what it gains.

    The search ends at a slope below `flat`, or after `budget` evaluations of the cost, of which
    the start is one. Its `opening` is Newton's steps until one crosses the minimum, or three if the
    first overshoots it. Then it takes Newton's step from an end of the bracket that it has not yet
    tried. If none fits or they are slow, it takes the secant by the Illinois rule, and it bisects
    after a secant that did not halve the bracket.
    """
    start, tie = line.start(), _TIE[flow.narrow]
    # This end must never be the best, though rounding can leave the other costlier than the start.
    far = start._replace(length=_UNBOUNDED, cost=_UNBOUNDED, slope=1.0)
    flat = maximum(flat, line.noise) if flow.narrow else flat
    state = (start, start, far, vec(1.0, 1.0), 0.0, False, True, True, False, False, wanted)
    for turn in flow.loop(float(budget - 1), state):
        latest, low, high, weights, slow_steps = turn.state[:5]
        low_tried, high_tried, opening, secant, bisects, going = turn.state[5:]
        bounded, width = high.length < _UNBOUNDED, high.length - low.length
        tries = _newton(low), _newton(high)
        fit = tries[0] < high.length - tie, tries[1] > low.length + tie
        low_fits, high_fits = no(bounded) | fit[0] & no(low_tried), fit[1] & no(high_tried)
        from_low = low_fits & no(high_fits & (high.slope < -low.slope))
        secant |= no(low_fits | high_fits | bisects)
        plain = no(secant | bisects)
        opening &= no(bounded) | plain & no(low.length > 0.0) & (turn.number < 2.5)

        pulls = weights.times((low.slope, high.slope))
        share = divide(pulls[0], minimum(pulls[0] - pulls[1], -TINY * TINY))
        share = where(bisects, 0.5, clip(share, _LEAST_SHARE, 1.0 - _LEAST_SHARE))
        length = where(plain, where(from_low, *tries), low.length + width * share)
        latest = either(going, line.at(where(going, length, 0.0), going), latest)

        short = latest.slope < 0.0
        creeps = from_low & (latest.slope < 0.5 * low.slope)
        creeps |= no(from_low) & (latest.slope > 0.5 * high.slope)
        low, high = either(going & short, latest, low), either(going & no(short), latest, high)
        low_tried = no(short) & (low_tried | opening | plain & from_low)
        high_tried = short & (high_tried | opening | plain & no(from_low))
        kept = weights * where(opening, 1.0, 0.5)
        weights = pick(short, (1.0, kept[1]), (kept[0], 1.0))
        slow = no(opening | bisects) & (high.length - low.length > (0.5 + tie) * width)
        secant, bisects = slow & plain & (creeps | (slow_steps > 1.5)), slow & secant
        slow_steps = where(slow, slow_steps + 1.0, 0.0)
        arrived = abs(latest.slope) < flat
        going &= no(arrived)
        masks = low_tried, high_tried, opening, secant, bisects, going
        turn.hand_on((latest, low, high, weights, slow_steps, *masks), going)
    best = either(arrived, latest, either(high.cost < low.cost, high, low))
    return best.length, -best.cost


def _newton(point: Point) -> Number:
    return point.length - divide(point.slope, maximum(point.curvature, TINY * TINY))
