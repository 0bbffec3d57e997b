"""Finding the contacts of a model: which test a pair of geoms gets, and looping over the pairs."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.flow import Bag, Flow, Memory, Table
from jumpylite.physics._compiler.numbers import Index, Mask, Number, no, where
from jumpylite.physics._compiler.vec import vec
from jumpylite.physics._equations.collision import bounds, boxes, convex, hulls, pairs, shapes
from jumpylite.physics._equations.collision.bounds import Ball, Placed
from jumpylite.physics._equations.collision.shapes import APART, Shape, Touch, Touches, is_there
from jumpylite.physics._equations.failures import NO_ROOM
from jumpylite.physics._equations.kinematics import Pose
from jumpylite.physics._equations.model import (
    BOX,
    CAPSULE,
    CYLINDER,
    HFIELD,
    MESH,
    PLANE,
    SPHERE,
    Frame,
    Model,
)
from jumpylite.physics._equations.vectors import UNTURNED

# For the types of two geoms: their test, and the most contacts that all lanes can find with it.
TESTS: dict[tuple[int, int], tuple[Callable[[Flow, Shape, Shape, Number], Touches], int]] = {
    (PLANE, SPHERE): (shapes.plane_sphere, 1),
    (PLANE, CAPSULE): (shapes.plane_capsule, 2),
    (PLANE, CYLINDER): (shapes.plane_cylinder, 4),
    (PLANE, BOX): (boxes.plane_box, 4),
    (SPHERE, SPHERE): (shapes.sphere_sphere, 1),
    (SPHERE, CAPSULE): (shapes.sphere_capsule, 1),
    (SPHERE, BOX): (boxes.sphere_box, 1),
    (CAPSULE, CAPSULE): (shapes.capsule_capsule, 3),
    (CAPSULE, BOX): (boxes.capsule_box, 2),
    (BOX, BOX): (boxes.box_box, 13),
}
# MuJoCo's own tests take the rest of these.
KNOWN = frozenset(itertools.combinations_with_replacement(range(MESH + 1), 2))
# A set of pairs that could have more contacts than the first number has room for the second, in
# each simulation. One that finds more counts as diverged.
_ALWAYS_FIT, ROOM = 4096, 512
_ANY = -1
_SLACK, _ROUNDING = 1e-9, 1e-6  # The second covers vertices in 32 bits.


class _Trial(NamedTuple):
    """Two geoms to test, by their places in `_Geoms`, and the first slot of their contacts.

    Unless sizes vary, their centres must be nearer than the root of `within` for them to touch.
    """

    number: int
    first: Index
    second: Index
    slot: Index
    terms: convex.Terms
    within: Number


class _Run(NamedTuple):
    """Trials in a row that are all between the same two clusters, with their greatest reach."""

    first: Index
    second: Index
    reach: Number
    start: Index
    length: Index


class _Kind(NamedTuple):
    """What the pairs of one loop share. A type that makes no difference to the code is `_ANY`."""

    first: int
    second: int
    moves: tuple[bool, bool]


class _Geoms:
    """The geoms that may touch. Those that stand still are apart, so that constants stay so.

    A cluster is all such geoms of a moving body, or else one that stands still.
    """

    def __init__(self, m: Model, used: list[int]) -> None:
        self._m = m
        self._last: Pose | None = None
        self._sides = [[geom for geom in used if m.moves(geom) == side] for side in (False, True)]
        self._bounds = {geom: bounds.bounds_of(m, geom) for geom in used}
        self.place = {geom: place for side in self._sides for place, geom in enumerate(side)}
        self.cluster = self.place.copy()
        self._balls: list[tuple[int, Ball]] = []
        for body, group in itertools.groupby(self._sides[True], m.geom_bodyid.__getitem__):
            radii = {geom: self._bounds[geom][0] for geom in group}
            self.cluster |= dict.fromkeys(radii, len(self._balls))
            self._balls.append((body, bounds.ball_around(m, radii)))

    def span(self, pair: pairs.Pair) -> Number:
        """The sum of the radii of the balls around two geoms."""
        return self._bounds[pair.first][0] + self._bounds[pair.second][0]

    def at(self, flow: Flow, pose: Pose) -> tuple[list[Table[Placed]], list[Table]]:
        """The geoms, and the balls around the clusters: those that stand still, and the others."""
        if pose is not self._last:
            placed = [flow.table([self._placed(pose, x) for x in side]) for side in self._sides]
            balls = [
                Ball(pose.in_world(body, Frame(ball.centre, UNTURNED)).pos, ball.radius)
                for body, ball in self._balls
            ]
            self._last, self._tables = pose, (placed, [placed[False], flow.table(balls)])
        return self._tables

    def _placed(self, pose: Pose, geom: int) -> Placed:
        m = self._m
        centre, axes = pose.in_world(m.geom_bodyid[geom], m.attached_frame("geom", geom))
        return Placed(centre, axes, m.geom_size[geom], geom, *self._bounds[geom])


class PairSet:
    """The pairs in which one geom moves, or else those in which both do.

    Attributes:
        members: the pairs, by their numbers.
        slots: how many contacts they can have. Each has a number below this, its slot.
        capacity: the most contacts in a bag of them.
    """

    def __init__(
        self, flow: Flow, m: Model, members: list[pairs.Pair], geoms: _Geoms, senses: bool
    ) -> None:
        self.members, self.slots, self._m, self._geoms = members, 0, m, geoms
        groups = collections.defaultdict(list)
        for number, pair in enumerate(members):
            types = m.geom_type[pair.first], m.geom_type[pair.second]
            reach = (margin := pair.margin(m)) + pair.gap(m)
            moves = m.moves(pair.first), m.moves(pair.second)
            if types in TESTS and not (senses and pair.needs_mujocos_order(m)):
                most, kind = TESTS[types][1], _Kind(*types, moves)
            else:
                most = mujoco.mj_maxContact(m.mj, *pair.geoms, reach > 0)
                kind = _Kind(types[0] if types[0] <= HFIELD else _ANY, _ANY, moves)
            is_flat = float(not reach and {*types} <= {PLANE, HFIELD, BOX, MESH})
            places = geoms.place[pair.first], geoms.place[pair.second]
            terms = convex.Terms(margin, reach, most, is_flat)
            span = 0.0 if "geom_size" in m.varied else geoms.span(pair) + (reach + _SLACK)
            groups[kind].append(_Trial(number, *places, self.slots, terms, span * span))
            self.slots += most
        self._groups = [(kind, *self._in_runs(flow, kind, x)) for kind, x in groups.items()]
        self._ways = flow.sparse_memory(len(members) * any(x.first == _ANY for x in groups), 3)
        self._is_tight = self.slots > _ALWAYS_FIT and flow.lanes > 1
        self.capacity = ROOM * flow.lanes if self._is_tight else self.slots

    def _in_runs(
        self, flow: Flow, kind: _Kind, trials: list[_Trial]
    ) -> tuple[Table[_Trial], Table[_Run] | None]:
        """The trials, and their runs if those are long enough to be worth a test of their own."""
        runs, table, start = collections.defaultdict(list), [], 0
        for trial in trials:
            first, second, _ = self.members[trial.number]
            runs[self._geoms.cluster[first], self._geoms.cluster[second]].append(trial)
        if kind.first in (PLANE, HFIELD) or len(trials) < 2 * len(runs) + 16:
            return flow.table(trials), None
        for (first, second), run in runs.items():
            table.append(_Run(first, second, max(x.terms.reach for x in run), start, len(run)))
            start += len(run)
        return flow.table([trial for run in runs.values() for trial in run]), flow.table(table)

    def contacts(self, flow: Flow, pose: Pose, wanted: Mask) -> Bag[tuple[Index, Index, Touch]]:
        """Each contact, after its pair's number and its slot. Its normal points to the `body`.

        Those of one pair follow each other, and no lane changes the order of another's.
        """
        found: Bag[tuple[Index, Index, Touch]] = flow.bag(self.capacity)
        placed, balls = self._geoms.at(flow, pose)
        count = flow.memory(1, 1) if self._is_tight else None
        for _ in flow.when(wanted):
            for kind, trials, runs in self._groups:
                for trial, near in _in_reach(flow, kind, trials, runs, balls):
                    for which, touch in self._test(flow, kind, trial, placed, near):
                        if not kind.moves[1]:
                            touch = touch._replace(normal=-touch.normal)
                        for kept in [touch] if count is None else _if_room(flow, count, touch):
                            found.append((trial.number, trial.slot + which, kept))
        return found

    def _test(
        self, flow: Flow, kind: _Kind, trial: _Trial, placed: list[Table[Placed]], near: Mask
    ) -> Iterator[tuple[Index, Touch]]:
        """The contacts of one pair, each after its place. Geoms that are apart are not tested."""

        def both() -> tuple[Placed, Placed]:
            """Each call loads the geoms anew, so that a branch loads only what it reads."""
            return placed[kind.moves[0]][trial.first], placed[kind.moves[1]][trial.second]

        for _ in flow.when(near := kind.first == PLANE or near & self._meet(trial, *both())):
            if kind.second == _ANY:
                for close in self._if_close(flow, kind, trial, both, near):
                    meeting = convex.Meeting(*both(), trial.terms)
                    yield from convex.touches(flow, self._m, meeting, close)
                continue
            (a, b), (test, _) = both(), TESTS[kind.first, kind.second]
            for which, touch in test(flow, a.shape, b.shape, trial.terms.margin):
                yield which, touch._replace(depth=where(near, touch.depth, APART))

    def _meet(self, trial: _Trial, a: Placed, b: Placed) -> Mask:
        if "geom_size" in self._m.varied:
            return bounds.balls_meet(a, b, trial.terms.reach + _SLACK)
        apart = b.centre - a.centre
        return apart @ apart < trial.within

    def _if_close(
        self,
        flow: Flow,
        kind: _Kind,
        trial: _Trial,
        both: Callable[[], tuple[Placed, Placed]],
        near: Mask,
    ) -> Iterator[Mask]:
        """Enter if a lane needs MuJoCo's test, which may take a gap in its tolerance for none."""
        reach = abs(trial.terms.reach) + (abs(self._m.opt.ccd_tolerance) + _ROUNDING)
        if kind.first != _ANY:
            reach *= 2.0  # A margin both lifts a height field and swells the geom.
            for _ in flow.when(near := near & bounds.box_reaches_down(*both(), reach)):
                close = hulls.reaches_down(flow, *both(), reach, near, kind.first == HFIELD)
                for _ in flow.when(close):
                    yield close
            return
        for boxed in bounds.if_boxes_meet(flow, *both(), reach, near):
            apart = hulls.are_apart(flow, *both(), reach, boxed, self._ways, trial.number)
            for _ in flow.when(close := boxed & no(apart)):
                yield close


def _if_room(flow: Flow, count: Memory, touch: Touch) -> Iterator[Touch]:
    """Each lane counts its own contacts, and a bag has room for those of all."""
    count[0] += vec(where(there := is_there(touch.depth), 1.0, 0.0))
    flow.fail(full := count[0][0] > ROOM + 0.5, NO_ROOM)
    for _ in flow.when(there & no(full)):
        yield touch._replace(depth=where(full, APART, touch.depth))


def _in_reach(
    flow: Flow, kind: _Kind, trials: Table[_Trial], runs: Table[_Run] | None, balls: list[Table]
) -> Iterator[tuple[_Trial, Mask]]:
    """The trials whose clusters are near, and in which lanes. What stands still is often flat."""
    if runs is None:
        yield from ((trial, True) for trial in trials)
        return
    meet = bounds.balls_meet if all(kind.moves) else bounds.box_meets_ball
    for run in runs:
        both = balls[kind.moves[0]][run.first], balls[kind.moves[1]][run.second]
        near = meet(*(both[::-1] if kind.moves[0] else both), 2.0 * abs(run.reach) + _ROUNDING)
        for _ in flow.when(near):
            for offset in flow.count_up_to(run.length):
                yield trials[run.start + offset], near


def pair_sets(flow: Flow, m: Model, senses: bool) -> tuple[PairSet, PairSet]:
    """The pairs with the ground, by which is meant all that stands still, and the others."""
    found: tuple[list, list] = [], []
    for pair in pairs.candidates(m):
        if m.geom_type[pair.second] > HFIELD:  # Planes and height fields pass through each other.
            found[all(map(m.moves, pair.geoms))].append(pair)
    geoms = _Geoms(m, sorted({geom for side in found for pair in side for geom in pair.geoms}))
    return PairSet(flow, m, found[0], geoms, senses), PairSet(flow, m, found[1], geoms, senses)
