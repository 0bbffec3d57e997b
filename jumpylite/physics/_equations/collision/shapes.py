"""Where planes, spheres, capsules and cylinders touch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import TINY, Index, Mask, Number, clip, divide, no, where
from jumpylite.physics._compiler.vec import Vec, pick
from jumpylite.physics._equations.vectors import Rotation, X, Y, Z, cross, direction

# The depth of a contact that is not there.
APART = -1.0
# A length that is only rounding, in 64 bits and in 32.
NOTHING = TINY, 3e-7


class Shape(NamedTuple):
    """A geom in the world, with MuJoCo's three numbers for its size."""

    centre: Vec
    axes: Rotation
    size: Vec

    @property
    def axis(self) -> Vec:
        return self.axes.z

    @property
    def radius(self) -> Number:
        return self.size[0]

    @property
    def half(self) -> Number:
        """Half the length of a capsule or a cylinder."""
        return self.size[1]


class Touch(NamedTuple):
    """A point of contact.

    Attributes:
        depth: how far the geoms are within their margin. It is negative if they are apart.
        point: midway between the two surfaces.
        normal: from the first geom to the second.
        along: a direction from which the friction pyramid takes its first tangent.
        order: MuJoCo lists a pair's contacts by this, and then in the order that they are found.
    """

    depth: Number
    point: Vec
    normal: Vec
    along: Vec
    order: Number = 0.0


# The contacts that a test finds, each after its place among those that it could find.
Touches = Iterator[tuple[Index, Touch]]


def is_there(depth: Number) -> Mask:
    """Whether MuJoCo lists a contact. One of no depth is listed, though it exerts no force."""
    return depth > -TINY


def sideways(normal: Vec) -> Vec:
    """What MuJoCo takes the first tangent from, where the shapes do not suggest one."""
    return pick(abs(normal[1]) < 0.5, Y, Z)


def tangent_of(normal: Vec, along: Vec, narrow: bool) -> Vec:
    """The first tangent of a contact's frame."""
    spare, _ = direction(X - normal * normal[0], Y)  # For a capsule that stands on its end.
    if narrow:  # However short, this is square to the normal.
        return direction(cross(normal, cross(along, normal)), spare)[0]
    return direction(along - normal * (normal @ along), spare)[0]


def if_there(flow: Flow, which: Index, touch: Touch, counts: Mask = True) -> Touches:
    """The contact, if it `counts` and the geoms reach each other."""
    depth = where(counts, touch.depth, APART)
    for _ in flow.when(is_there(depth)):
        yield which, touch._replace(depth=depth)


def on_plane(plane: Shape, centre: Vec, radius: Number, margin: Number) -> Touch:
    """Where a ball, or with no radius a point, meets a plane."""
    gap = (centre - plane.centre) @ plane.axis - radius
    point = centre - plane.axis * (radius + gap * 0.5)
    return Touch(margin - gap, point, plane.axis, sideways(plane.axis))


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
    line, reach = b.centre + b.axis * y - centre, a.radius + b.radius + margin
    for _ in flow.when(close := counts & (line @ line < reach * reach + TINY)):
        normal, length = direction(
            line, direction(cross(a.axis, b.axis), X)[0], NOTHING[flow.narrow]
        )
        gap = length - (a.radius + b.radius)
        point = centre + normal * (a.radius + gap * 0.5)
        yield which, Touch(where(close, margin - gap, APART), point, normal, sideways(normal))


def plane_sphere(flow: Flow, plane: Shape, ball: Shape, margin: Number) -> Touches:
    return if_there(flow, 0, on_plane(plane, ball.centre, ball.radius, margin))


def plane_capsule(flow: Flow, plane: Shape, rod: Shape, margin: Number) -> Touches:
    for which, end in enumerate((rod.half, -rod.half)):
        touch = on_plane(plane, rod.centre + rod.axis * end, rod.radius, margin)
        yield from if_there(flow, which, touch._replace(along=rod.axis))


def plane_cylinder(flow: Flow, plane: Shape, can: Shape, margin: Number) -> Touches:
    """The lowest point of each rim, and two more that make a triangle on the lower one."""
    down = pick(can.axis @ plane.axis > 0.0, -can.axis, can.axis)
    slope = cross(down, cross(down, plane.axis))
    spoke = direction(slope, can.axes.x)[0] * can.radius
    lower, upper = can.centre + down * can.half, can.centre - down * can.half
    lowest = on_plane(plane, lower + spoke, 0.0, margin)
    for _ in flow.when(touches := is_there(lowest.depth)):
        yield 0, lowest
        back, across = lower - spoke * 0.5, cross(spoke, down) * math.sqrt(0.75)
        for which, point in enumerate((upper + spoke, back + across, back - across), 1):
            yield from if_there(flow, which, on_plane(plane, point, 0.0, margin), touches)


def sphere_sphere(flow: Flow, a: Shape, b: Shape, margin: Number) -> Touches:
    return _between(flow, a, 0.0, b, 0.0, margin)


def sphere_capsule(flow: Flow, ball: Shape, rod: Shape, margin: Number) -> Touches:
    nearest = clip(rod.axis @ (ball.centre - rod.centre), -rod.half, rod.half)
    return _between(flow, ball, 0.0, rod, nearest, margin)


def capsule_capsule(flow: Flow, a: Shape, b: Shape, margin: Number) -> Touches:
    apart, cosine = b.centre - a.centre, a.axis @ b.axis
    u, v = a.axis @ apart, -(b.axis @ apart)

    def on_a(y: Number) -> Number:
        return clip(u + cosine * y, -a.half, a.half)

    def on_b(x: Number) -> Number:
        return clip(v + cosine * x, -b.half, b.half)

    skew, crossing = 1.0 - cosine * cosine, u + cosine * v
    if flow.narrow:  # The same, without the differences that lose a small angle.
        across = cross(a.axis, b.axis)
        skew, crossing = across @ across, across @ cross(apart, b.axis)
    parallel = skew < 1e-8
    y = on_b(clip(divide(crossing, where(parallel, 1.0, skew)), -a.half, a.half))
    yield from _between(flow, a, on_a(y), b, y, margin, no(parallel))
    for _ in flow.when(parallel):  # Then both ends of their overlap count.
        for which, end in enumerate((-b.half, b.half), 1):
            x = on_a(end)
            y = where(abs(x) < a.half, end, on_b(x))
            yield from _between(flow, a, x, b, y, margin, parallel, which)
