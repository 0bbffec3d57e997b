"""The contacts that MuJoCo's own tests find for us, and their derivatives.

Moving both geoms together moves their contacts along, which is exact. What a move of one against
the other does, or a change of size, comes from differences.
"""

import functools
from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.flow import Flow, Memory, Routine, Rows
from jumpylite.physics._compiler.numbers import Index, Mask, Number, divide, maximum, no, where
from jumpylite.physics._compiler.vec import Vec, pick, total, vec, zeros
from jumpylite.physics._equations.collision.bounds import Placed
from jumpylite.physics._equations.collision.shapes import Touch, Touches, if_there, sideways
from jumpylite.physics._equations.failures import MUJOCO_FAILED
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.vectors import Rotation, cross, quaternion_of, rotation_of

# A row is an `mjPreContact`: the distance, the point, the normal, and a tangent or zeros.
NARROW_PHASE = Routine("narrow phase", mujoco.mjMAXCONPAIR, 10)
_FAR = 1e30
# The tolerance and the iterations with which round shapes collide smoothly enough for differences.
_PRECISE = 1e-15, 200
# Even so their contacts are only good to the root of that, so they need the longer first nudge.
_ROUND, _SHORTER = 1e-3, 1 / 20
_FLAT, _NUDGES = (1e-6, 2e-4), (3.0, 2.0)
_CURVED = 100.0  # A second derivative up to this is no sign of a corner within the nudge.
_STEEPEST = 300.0  # A steeper difference is a jump to another of several equally good points.


class Terms(NamedTuple):
    """How two geoms meet.

    Attributes:
        reach: the margin and the gap, within which MuJoCo looks for contacts.
        most: how many it can find.
        is_flat: 1 if the geoms have no round part, not even a margin, and otherwise 0.
    """

    margin: Number
    reach: Number
    most: Index
    is_flat: Number


class Meeting(NamedTuple):
    a: Placed
    b: Placed
    terms: Terms

    def rows(self, flow: Flow, wanted: Mask, tolerance: float, iterations: int) -> Rows:
        first, second = (
            (*x.centre, *(y for row in x.axes.rows() for y in row), *x.size, x.rbound)
            for x in self[:2]
        )
        arguments = self.terms.reach, self.terms.most, tolerance, iterations, self.a.geom, *first
        finite = total(map(abs, first + second)) < _FAR  # MuJoCo indexes by these numbers.
        return flow.call(NARROW_PHASE, wanted & finite, (*arguments, self.b.geom, *second))


def touches(flow: Flow, m: Model, meeting: Meeting, wanted: Mask) -> Touches:
    """Each contact, after its place among them. A lane fails if MuJoCo raises an error."""
    origin = zeros(3)
    if flow.narrow:  # Far from the origin, 32 bits would lose a nudge.
        origin, _ = _smaller(flow, meeting)
        a, b = (x._replace(centre=x.centre - origin) for x in meeting[:2])
        meeting = meeting._replace(a=a, b=b)
    rows = meeting.rows(flow, wanted, m.opt.ccd_tolerance, m.opt.ccd_iterations)
    flow.fail(rows.count < 0.0, MUJOCO_FAILED)
    if flow.differentiates:
        changes = _changes(flow, meeting, rows, "geom_size" in m.varied)
    for which, there, row in rows:
        flow.fail(no(abs(row[0]) < _FAR), MUJOCO_FAILED)
        if flow.differentiates:
            row = flow.with_slopes_of(row, functools.partial(changes.__getitem__, which))
        distance, point, normal, tangent = _parts(row)
        along = pick(tangent @ tangent < 0.25, sideways(normal), tangent)
        touch = Touch(meeting.terms.margin - distance, origin + point, normal, along)
        yield from if_there(flow, which, touch, there)


def _parts(row: Vec) -> tuple[Number, Vec, Vec, Vec]:
    return row[0], Vec(row[1:4]), Vec(row[4:7]), Vec(row[7:])


def _smaller(flow: Flow, meeting: Meeting) -> tuple[Vec, Number]:
    """The centre and the radius of the smaller geom, without slopes."""
    a, b = meeting[:2]
    is_less = (a.radius > 0.0) & (a.radius < b.radius)
    *centre, radius = flow.held(pick(is_less, (*a.centre, a.radius), (*b.centre, b.radius)))
    return Vec(centre), radius


def _changes(flow: Flow, meeting: Meeting, rows: Rows, sized: bool) -> Memory:
    """For each row, numbers that change with the geoms as it does."""
    a, b = meeting[:2]
    changes = flow.memory(NARROW_PHASE.most, NARROW_PHASE.width)
    for _ in flow.when(found := rows.count > 0.5):
        centre, length = _smaller(flow, meeting)
        (spin, shift), (b_spin, b_shift) = (_motion(flow, x, centre) for x in (a, b))
        for which, _, row in rows:
            _, point, normal, tangent = _parts(row)
            carried = shift + cross(spin, point - centre)
            changes[which] = vec(0.0, *carried, *cross(spin, normal), *cross(spin, tangent))

        amounts = [
            *(b_spin - spin),
            *vec(*(b_shift - shift), *a.size, *b.size) * divide(1.0, length),
        ]
        units = [Vec(float(i == j) for j in range(12)) for i in range(12 if sized else 6)]
        nudging = _Nudging(flow, meeting, rows, found, centre, length)
        for way, amount in flow.table(list(zip(units, amounts, strict=False))):
            slopes = nudging.slopes(way)
            for which, there, _ in rows:
                changes[which] += pick(there, flow.held(slopes[which]), zeros(10)) * amount
    return changes


def _motion(flow: Flow, x: Placed, pivot: Vec) -> tuple[Vec, Vec]:
    """Zeros, with the slopes of a geom's turn and of the shift of its point at `pivot`."""
    spin, centre = zeros(3), flow.held(x.centre)
    for axis in x.axes:
        spin += cross(still := flow.held(axis), axis - still) * 0.5
    return spin, x.centre - centre + cross(spin, pivot - centre)


class _Nudging:
    """Central differences. A way to nudge is a turn about `pivot`, a shift, and two growths.

    Distances count in units of `length`.
    """

    def __init__(
        self, flow: Flow, meeting: Meeting, rows: Rows, wanted: Mask, pivot: Vec, length: Number
    ) -> None:
        self._flow, self._meeting, self._rows, self._wanted = flow, meeting, rows, wanted
        self._pivot, self._length = pivot, length
        self._scales = Vec([divide(1.0, length)] * 4 + [1.0] * 6)
        self._middle = meeting.rows(flow, wanted, *_PRECISE)

    def slopes(self, way: Vec) -> Memory:
        """Each number of each row takes the nudge over which it bends least."""
        flow, (_, most, width) = self._flow, NARROW_PHASE
        first = where(self._meeting.terms.is_flat > 0.5, _FLAT[flow.narrow], _ROUND)
        straight = _CURVED * first
        slopes, bends = flow.memory(most, width), flow.memory(most, width)
        for which, _, row in self._rows:  # What jumps at every nudge stays with the first geom.
            _, point, normal, _ = _parts(row)
            parting = normal @ (cross(way[:3], point - self._pivot) + Vec(way[3:6]) * self._length)
            slopes[which], bends[which] = vec(parting, *zeros(9)), Vec([0.5] * width)
        for turn in flow.loop(_NUDGES[flow.narrow], (first, self._wanted)):
            nudge, going = turn.state
            sides = [self._nudged(way * x).rows(flow, going, *_PRECISE) for x in (nudge, -nudge)]
            rough = flow.sums([vec(0.0)])
            for which, there, row in self._rows:
                ahead, behind, middle = (self._nearest(x, row) for x in (*sides, self._middle))
                counts = going & there & (ahead[0] + behind[0] + middle[0] < 1.0)
                best = []
                columns = ahead[1:], behind[1:], middle[1:], slopes[which], bends[which]
                for scale, x, y, z, old, least in zip(self._scales, *columns, strict=True):
                    slope = (x - y) * divide(0.5, nudge)
                    steep = abs(slope * scale)
                    bend = divide(abs(x + y - 2.0 * z) * scale, nudge * (1.0 + steep))
                    wins = counts & (least > straight) & (bend < least) & (steep < _STEEPEST)
                    best.append(pick(wins, (slope, bend), (old, least)))
                    rough.add(0, vec(where(there, maximum(best[-1][1] - straight, 0.0), 0.0)))
                slopes[which], bends[which] = map(Vec, zip(*best, strict=True))
            going &= rough[0][0] > 0.0
            turn.hand_on((nudge * _SHORTER, going), going)
        return slopes

    def _nudged(self, by: Vec) -> Meeting:
        a, b = self._meeting[:2]
        turn = rotation_of(quaternion_of(Vec(by[:3])))
        shift, *growths = (Vec(by[i : i + 3]) * self._length for i in (3, 6, 9))
        centre = self._pivot + turn.turn(b.centre - self._pivot) + shift
        b = b._replace(centre=centre, axes=Rotation(*map(turn.turn, b.axes)))
        a, b = (x._replace(size=x.size + more) for x, more in zip((a, b), growths, strict=True))
        return self._meeting._replace(a=a, b=b)

    def _nearest(self, rows: Rows, target: Vec) -> Vec:
        """The square of how far the nearest row is, and that row. A nudge may change the order."""
        best = self._flow.memory(1, 1 + len(target))
        best[0] = vec(1.0, *target)
        for _, there, row in rows:
            off = (row - target).times(self._scales)
            best[0] = pick(there & (off @ off < best[0][0]), (off @ off, *row), best[0])
        return best[0]
