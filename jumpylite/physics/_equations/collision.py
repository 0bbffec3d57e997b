"""Finding the contacts between planes, spheres and capsules."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco

from jumpylite.physics._equations import pairs
from jumpylite.physics._equations.flow import Bag, Flow, Table
from jumpylite.physics._equations.kinematics import Pose
from jumpylite.physics._equations.model import Frame, Model
from jumpylite.physics._equations.numbers import (
    Index,
    Mask,
    Number,
    clip,
    divide,
    no,
    where,
)
from jumpylite.physics._equations.vectors import Vec, X, Y, Z, cross, direction, pick

PLANE, SPHERE, CAPSULE = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("PLANE", "SPHERE", "CAPSULE")
)


class Shape(NamedTuple):
    """A geom in the world: its centre, its own z axis, its radius and half its length."""

    centre: Vec
    axis: Vec
    radius: Number
    half: Number


class Touch(NamedTuple):
    """A point of contact.

    Attributes:
        depth: how far the geoms are within their margin. It is not positive if they are apart.
        point: midway between the two surfaces.
        normal: from the first geom to the second.
        along: a direction from which the friction pyramid takes its first tangent.
    """

    depth: Number
    point: Vec
    normal: Vec
    along: Vec


class Pair(NamedTuple):
    """Two geoms to test. They cannot touch if the square of their distance is over `reach`.

    `slots` has a number for each contact that the test can find, which no other contact has.
    """

    number: Index
    first: Index
    second: Index
    margin: Number
    reach: Number
    slots: tuple[Index, ...]


# The contacts that a test finds, each after its place among those that it could find.
Touches = Iterator[tuple[int, Touch]]


def _on_plane(plane: Shape, centre: Vec, radius: Number, margin: Number, along: Vec) -> Touch:
    gap = (centre - plane.centre) @ plane.axis - radius
    return Touch(margin - gap, centre - plane.axis * (radius + gap * 0.5), plane.axis, along)


def _sideways(normal: Vec) -> Vec:
    return pick(abs(normal[1]) < 0.5, Y, Z)


def _between(
    flow: Flow,
    a: Shape,
    x: Number,
    b: Shape,
    y: Number,
    margin: Number,
    counts: Mask = True,
    which: int = 0,
) -> Touches:
    """The contact of the spheres at `x` along the axis of `a`, and at `y` along that of `b`."""
    centre = a.centre + a.axis * x
    line = b.centre + b.axis * y - centre
    for _ in flow.when(close := counts & _within(line, a.radius + b.radius + margin)):
        normal, length = direction(line, direction(cross(a.axis, b.axis), X)[0])
        gap = length - (a.radius + b.radius)
        point = centre + normal * (a.radius + gap * 0.5)
        yield which, Touch(where(close, margin - gap, 0.0), point, normal, _sideways(normal))


def _within(line: Vec, distance: Number) -> Mask:
    return line @ line < distance * distance


def _plane_sphere(flow: Flow, plane: Shape, ball: Shape, margin: Number) -> Touches:
    touch = _on_plane(plane, ball.centre, ball.radius, margin, _sideways(plane.axis))
    for _ in flow.when(touch.depth > 0.0):
        yield 0, touch


def _plane_capsule(flow: Flow, plane: Shape, rod: Shape, margin: Number) -> Touches:
    for which, end in enumerate((rod.half, -rod.half)):
        touch = _on_plane(plane, rod.centre + rod.axis * end, rod.radius, margin, rod.axis)
        for _ in flow.when(touch.depth > 0.0):
            yield which, touch


def _sphere_sphere(flow: Flow, a: Shape, b: Shape, margin: Number) -> Touches:
    return _between(flow, a, 0.0, b, 0.0, margin)


def _sphere_capsule(flow: Flow, ball: Shape, rod: Shape, margin: Number) -> Touches:
    nearest = clip(rod.axis @ (ball.centre - rod.centre), -rod.half, rod.half)
    return _between(flow, ball, 0.0, rod, nearest, margin)


def _capsule_capsule(flow: Flow, a: Shape, b: Shape, margin: Number) -> Touches:
    apart, cosine = b.centre - a.centre, a.axis @ b.axis
    u, v = a.axis @ apart, -(b.axis @ apart)

    def on_a(y: Number) -> Number:
        return clip(u + cosine * y, -a.half, a.half)

    def on_b(x: Number) -> Number:
        return clip(v + cosine * x, -b.half, b.half)

    skew = 1.0 - cosine * cosine
    parallel = skew < 1e-8
    y = on_b(clip(divide(u + cosine * v, where(parallel, 1.0, skew)), -a.half, a.half))
    yield from _between(flow, a, on_a(y), b, y, margin, no(parallel))
    for _ in flow.when(parallel):  # Then both ends of their overlap count.
        for which, end in enumerate((-b.half, b.half), 1):
            x = on_a(end)
            y = where(abs(x) < a.half, end, on_b(x))
            yield from _between(flow, a, x, b, y, margin, parallel, which)


# For the types of two geoms: their test, and the most contacts that all lanes can find with it.
TESTS: dict[tuple[int, int], tuple[Callable[..., Touches], int]] = {
    (PLANE, SPHERE): (_plane_sphere, 1),
    (PLANE, CAPSULE): (_plane_capsule, 2),
    (SPHERE, SPHERE): (_sphere_sphere, 1),
    (SPHERE, CAPSULE): (_sphere_capsule, 1),
    (CAPSULE, CAPSULE): (_capsule_capsule, 3),
}


class PairSet:
    """The pairs in which one geom moves, or else those in which both do.

    Attributes:
        rough: whether any of them has friction.
        capacity: the most contacts that they can have.
        materials: the parameters of each pair, by its number.
        edges: how many rows each contact has.
    """

    def __init__(self, flow: Flow, m: Model, members: list[tuple[int, int]]) -> None:
        self.rough = any(pairs.dimension(m, pair) > 1 for pair in members)
        self.capacity, self.m, self.edges = 0, m, 4 if self.rough else 1
        materials, groups = [], collections.defaultdict(list)
        for number, pair in enumerate(members):
            bodies = [m.geom_bodyid[geom] for geom in pair]
            moves = tuple(bool(m.chain[body]) for body in bodies)
            other, body = bodies if moves[1] else bodies[::-1]
            materials.append(pairs.material(m, pair, body, other, self.edges))
            types = m.geom_type[pair[0]], m.geom_type[pair[1]]
            margin = m.geom_margin[pair[0]] + m.geom_margin[pair[1]]
            reach = m.geom_rbound[pair[0]] + m.geom_rbound[pair[1]] + margin + 1e-9
            slots = tuple(range(self.capacity, self.capacity + TESTS[types][1]))
            groups[types, moves].append(Pair(number, *pair, margin, reach * reach, slots))
            self.capacity += len(slots)
        self.materials = flow.table(materials)
        # The geoms that stand still are apart from the others, so that their constants stay so.
        used = sorted({geom for pair in members for geom in pair})
        self._geoms = [
            [geom for geom in used if bool(m.chain[m.geom_bodyid[geom]]) == moves]
            for moves in (False, True)
        ]
        places: list[dict[Index, int]] = [{g: i for i, g in enumerate(x)} for x in self._geoms]
        self._groups: dict[tuple, Table[Pair]] = {}
        for (types, moves), rows in groups.items():
            first, second = (places[side] for side in moves)
            numbered = [x._replace(first=first[x.first], second=second[x.second]) for x in rows]
            self._groups[types, moves] = flow.table(numbered)

    def contacts(self, flow: Flow, pose: Pose) -> Bag[tuple[Index, Index, Touch]]:
        """Each contact, after its pair's number and its slot. Its normal points to the `body`."""
        found: Bag[tuple[Index, Index, Touch]] = flow.bag(self.capacity)
        shapes = [flow.table([self._shape(pose, geom) for geom in side]) for side in self._geoms]
        for (types, moves), group in self._groups.items():
            first, second = shapes[moves[0]], shapes[moves[1]]
            for pair in group:
                apart = second[pair.second].centre - first[pair.first].centre
                for _ in flow.when(types[0] == PLANE or apart @ apart < pair.reach):
                    a, b = first[pair.first], second[pair.second]
                    for which, touch in TESTS[types][0](flow, a, b, pair.margin):
                        normal = touch.normal if moves[1] else -touch.normal
                        found.append(
                            (pair.number, pair.slots[which], touch._replace(normal=normal))
                        )
        return found

    def _shape(self, pose: Pose, geom: int) -> Shape:
        m = self.m
        frame: Frame = pose.in_world(m.geom_bodyid[geom], m.attached_frame("geom", geom))
        radius, half, _ = m.geom_size[geom]
        return Shape(frame.pos, frame.rot.z, radius, half)


def pair_sets(flow: Flow, m: Model) -> tuple[PairSet, PairSet]:
    """The pairs with the ground, by which is meant all that stands still, and the others."""
    found: tuple[list, list] = [], []
    for pair in pairs.candidates(m):
        found[all(m.chain[m.geom_bodyid[geom]] for geom in pair)].append(pair)
    return PairSet(flow, m, found[0]), PairSet(flow, m, found[1])
