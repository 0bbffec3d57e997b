"""Finding the contacts of a model: which test a pair of geoms gets, and looping over the pairs."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow, Table
from jumpylite.physics._compiler.numbers import Index, Mask, Number, sqrt
from jumpylite.physics._equations import boxes, pairs, shapes
from jumpylite.physics._equations.kinematics import Pose
from jumpylite.physics._equations.model import BOX, CAPSULE, CYLINDER, PLANE, SPHERE, Model
from jumpylite.physics._equations.shapes import Shape, Touch, Touches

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


class _Trial(NamedTuple):
    """Two geoms to test. They cannot touch if the square of their distance is over `reach`.

    `slots` has a number for each contact that the test can find, which no other contact has.
    """

    number: Index
    first: Index
    second: Index
    margin: Number
    reach: Number
    slots: tuple[Index, ...]


def _bounding_radius(m: Model, geom: int) -> Number:
    if "geom_size" not in m.varied:
        return m.geom_rbound[geom]
    kind, size = m.geom_type[geom], m.geom_size[geom]
    if kind == BOX:
        return sqrt(size @ size)
    return size[0] if kind == SPHERE else size[0] + size[1]


def _test(
    flow: Flow, types: tuple[int, int], pair: _Trial, firsts: Table[Shape], seconds: Table[Shape]
) -> Iterator[tuple[Index, Touch]]:
    """The contacts of one pair, each after its slot. Geoms that are far apart are not tested."""
    apart = seconds[pair.second].centre - firsts[pair.first].centre
    for _ in flow.when(types[0] == PLANE or apart @ apart < pair.reach):
        first, second = firsts[pair.first], seconds[pair.second]
        for which, touch in TESTS[types][0](flow, first, second, pair.margin):
            yield pair.slots[which], touch


class PairSet:
    """The pairs in which one geom moves, or else those in which both do.

    Attributes:
        members: the pairs, by their numbers.
        capacity: the most contacts that they can have.
        slots: how many numbers there are to tell those apart.
    """

    def __init__(self, flow: Flow, m: Model, members: list[pairs.Pair]) -> None:
        self.members, self.capacity, self.m = members, 0, m
        # The geoms that stand still are apart from the others, so that their constants stay so.
        used = sorted({geom for pair in members for geom in pair.geoms})
        self._geoms = [[geom for geom in used if m.moves(geom) == side] for side in (False, True)]
        groups = collections.defaultdict(list)
        for number, pair in enumerate(members):
            types = m.geom_type[pair.first], m.geom_type[pair.second]
            moves, margin = tuple(map(m.moves, pair.geoms)), pair.margin(m)
            first, second = (self._geoms[m.moves(geom)].index(geom) for geom in pair.geoms)
            reach = _bounding_radius(m, pair.first) + _bounding_radius(m, pair.second)
            reach = reach + margin + 1e-9
            slots = tuple(range(self.capacity, self.capacity + TESTS[types][1]))
            groups[types, moves].append(_Trial(number, first, second, margin, reach * reach, slots))
            self.capacity += len(slots)
        self.slots = self.capacity
        self._groups: dict[tuple, Table[_Trial]] = {k: flow.table(x) for k, x in groups.items()}

    def contacts(self, flow: Flow, pose: Pose, wanted: Mask) -> Bag[tuple[Index, Index, Touch]]:
        """Each contact, after its pair's number and its slot. Its normal points to the `body`."""
        found: Bag[tuple[Index, Index, Touch]] = flow.bag(self.capacity)
        for _ in flow.when(wanted):
            placed = [
                flow.table([self._shape(pose, geom) for geom in side]) for side in self._geoms
            ]
            for (types, moves), group in self._groups.items():
                for pair in group:
                    for slot, touch in _test(flow, types, pair, placed[moves[0]], placed[moves[1]]):
                        normal = touch.normal if moves[1] else -touch.normal
                        found.append((pair.number, slot, touch._replace(normal=normal)))
        return found

    def _shape(self, pose: Pose, geom: int) -> Shape:
        m = self.m
        frame = pose.in_world(m.geom_bodyid[geom], m.attached_frame("geom", geom))
        return Shape(*frame, m.geom_size[geom])


def pair_sets(flow: Flow, m: Model) -> tuple[PairSet, PairSet]:
    """The pairs with the ground, by which is meant all that stands still, and the others."""
    found: tuple[list, list] = [], []
    for pair in pairs.candidates(m):
        found[all(map(m.moves, pair.geoms))].append(pair)
    return PairSet(flow, m, found[0]), PairSet(flow, m, found[1])
