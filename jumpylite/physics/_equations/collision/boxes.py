"""Where a box touches a plane, a sphere, a capsule or another box.

Which points of an overlap become contacts is MuJoCo's choice, and so are the tolerances here.
Lanes cannot index by a number, so an axis that differs between them is a unit vector.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import (
    TINY,
    Mask,
    Number,
    clip,
    divide,
    maximum,
    minimum,
    no,
    where,
)
from jumpylite.physics._compiler.vec import Vec, either, total, vec
from jumpylite.physics._equations.collision.bounds import extent
from jumpylite.physics._equations.collision.shapes import (
    NOTHING,
    Shape,
    Touch,
    Touches,
    if_there,
    is_there,
    on_plane,
    sideways,
)
from jumpylite.physics._equations.vectors import UNTURNED, Rotation, X, cross, direction

_FAR = 1e10
_Found = TypeVar("_Found")


def _sign(x: Number) -> Number:
    return where(x < 0.0, -1.0, 1.0)


def _nearest(size: Vec, point: Vec) -> Vec:
    return Vec(clip(x, -half, half) for x, half in zip(point, size, strict=True))


def _least(candidates: Iterable[tuple[Number, _Found]]) -> tuple[Number, _Found]:
    """The first of the candidates with the least number."""
    best, *others = candidates
    for other in others:
        best = either(other[0] < best[0], other, best)
    return best


def _in_world(box: Shape, depth: Number, point: Vec, normal: Vec) -> Touch:
    normal = box.axes.turn(normal)
    return Touch(depth, box.centre + box.axes.turn(point), normal, sideways(normal))


def plane_box(flow: Flow, plane: Shape, box: Shape, margin: Number) -> Touches:
    """Of two opposite corners, the lower one."""
    x, y, z = (axis * half for axis, half in zip(box.axes, box.size, strict=True))
    arms = (x + y + z, 7.0), (x + y - z, 3.0), (x - y + z, 5.0), (x - y - z, 1.0)
    for which, (arm, number) in enumerate(arms):
        touch = on_plane(plane, box.centre - arm * _sign(rise := arm @ plane.axis), 0.0, margin)
        order = where(rise < 0.0, number, 7.0 - number)
        yield from if_there(flow, which, touch._replace(order=order))


def sphere_box(flow: Flow, ball: Shape, box: Shape, margin: Number) -> Touches:
    centre = box.axes.turn_back(ball.centre - box.centre)
    within, face = _least(
        (half - abs(x), axis * where(x > 0.0, -1.0, 1.0))
        for x, half, axis in zip(centre, box.size, UNTURNED, strict=True)
    )
    normal, distance = direction(_nearest(box.size, centre) - centre, face)
    gap = where(distance > 0.0, distance, -within) - ball.radius
    point = centre + normal * (ball.radius + gap * 0.5)
    return if_there(flow, 0, _in_world(box, margin - gap, point, normal))


class _Approach(NamedTuple):
    """Where a segment comes nearest to a box.

    Attributes:
        along: the place on the segment, from its middle.
        point: the place on the box.
        free: 1 for each axis along which the face or the edge that it lies on extends.
    """

    along: Number
    point: Vec
    free: Vec


def capsule_box(flow: Flow, rod: Shape, box: Shape, margin: Number) -> Touches:
    """The nearest point of the capsule's axis, and a second where that runs off the box."""
    middle, axis = box.axes.turn_back(rod.centre - box.centre), box.axes.turn_back(rod.axis)
    overlap, out = _segment_overlap(box.size, middle, axis, rod.half)
    for _ in flow.when(close := overlap > -(rod.radius + margin + 1e-9)):
        # An axis that enters the box is first drawn out of it.
        shift = where(overlap > 0.0, overlap + rod.radius, 0.0)
        middle += out * shift
        first = _approach(box.size, middle, axis, rod.half)
        second, has_second = _run_off(box.size, axis, rod.half, first)
        for which, (along, counts) in enumerate(((first.along, True), (second, has_second))):
            centre = middle + axis * along
            normal, distance = direction(_nearest(box.size, centre) - centre, -out)
            gap = distance - rod.radius
            point = centre + normal * (rod.radius + gap * 0.5) - out * (shift * 0.5)
            touch = _in_world(box, margin - gap + shift, point, normal)
            yield from if_there(flow, which, touch, close & counts)


def _segment_overlap(size: Vec, middle: Vec, axis: Vec, half: Number) -> tuple[Number, Vec]:
    """The least that a segment overlaps a box along any separating axis, and the way out."""
    ways = [(way, 1.0) for way in UNTURNED] + [direction(cross(e, axis), X) for e in UNTURNED]
    found = []
    for way, length in ways:
        overlap = extent(size, way) + half * abs(way @ axis) - abs(way @ middle)
        found.append((where(length > 0.0, overlap, _FAR), way * _sign(way @ middle)))
    return _least(found)


def _approach(size: Vec, middle: Vec, axis: Vec, half: Number) -> _Approach:
    """Try the two ends over the faces, and then the twelve edges. A tie goes to the earlier."""
    ends = []
    for along in (-half, half):
        point = _nearest(size, end := middle + axis * along)
        free = Vec(where(abs(x) > limit, 0.0, 1.0) for x, limit in zip(end, size, strict=True))
        square = where(total(free) > 1.5, (end - point) @ (end - point), _FAR)
        ends.append((square, _Approach(along, point, free)))
    least, best = _least(ends)
    for i, edge in enumerate(UNTURNED):
        j, k = (other for other in range(3) if other != i)
        skew = 1.0 - axis[i] * axis[i]
        parallel = skew * (size[i] * half) * (size[i] * half) < TINY
        per_skew = divide(1.0, where(parallel, 1.0, skew))
        for side_k, side_j in itertools.product((-1.0, 1.0), repeat=2):
            centre = UNTURNED[j] * (side_j * size[j]) + UNTURNED[k] * (side_k * size[k])
            apart = centre - middle
            crossing = (axis[i] * (axis @ apart) - apart[i]) * per_skew
            unbounded = axis @ apart + axis[i] * clip(crossing, -size[i], size[i])
            along = clip(unbounded, -half, half)
            wanted = axis[i] * along - apart[i]
            at = clip(wanted, -size[i], size[i])
            line = apart + edge * at - axis * along
            # It counts as a corner too if the edge's line comes nearest beyond the edge.
            corner = where(abs(wanted) > size[i], wanted, crossing)
            is_corner = abs(corner) > size[i]
            point = centre + edge * where(is_corner, _sign(corner) * size[i], at)
            nearer = no(parallel) & (line @ line < least - TINY)
            approach = _Approach(along, point, edge * where(is_corner, 0.0, 1.0))
            least, best = either(nearer, (line @ line, approach), (least, best))
    return best


def _run_off(size: Vec, axis: Vec, half: Number, near: _Approach) -> tuple[Number, Mask]:
    """The place on a segment of its second contact, and whether it has one.

    From the first, it lies along the face or the edge that the segment is most nearly level with.
    """
    free, fixed = [x > 0.5 for x in near.free], vec(1.0, 1.0, 1.0) - near.free
    # At an edge or a corner: on which axes does the segment head back over the box?
    inward = [(u > 0.0) ^ (x > 0.0) for u, x in zip(axis, near.point, strict=True)]
    count = fixed @ [where(x, 1.0, 0.0) for x in inward]
    at_face, at_corner = total(fixed) < 1.5, total(fixed) > 2.5
    grazes = (count > 0.5) & (count < total(fixed) - 0.5)

    followed: list[Mask] = []
    odd = [x ^ (count > 1.5) for x in inward]
    steep = total(where(x, u * u, 0.0) for x, u in zip(odd, axis, strict=True)) > 0.5
    for i in range(3):
        after, before = (i + 1) % 3, (i + 2) % 3
        leads = (free[before] & (abs(axis[i]) > abs(axis[after]))) | (
            free[after] & no(abs(axis[before]) > abs(axis[i]))
        )
        off_face = (at_corner & no(odd[i] ^ steep)) | (no(at_face) & leads)
        followed.append(off_face)
    forward: Mask = False
    for follows, heads_in in zip(followed, inward, strict=True):
        forward |= follows & heads_in
    way = where(at_face, -_sign(near.along), where(forward, 1.0, -1.0))

    reach = half - way * near.along
    for i in range(3):
        room = size[i] - _sign(way * axis[i]) * near.point[i]
        ends = (
            (free[i] | followed[i]) & (room < reach * abs(axis[i])) & (no(at_face) | (room > 0.0))
        )
        reach = where(ends, divide(room, where(ends, abs(axis[i]), 1.0)), reach)
    return near.along + way * reach, (at_face & (total(fixed) > 0.5)) | grazes


class _Edges(NamedTuple):
    """An edge of each box, as the axis that it runs along, and the normal to both."""

    own: Vec
    other: Vec
    normal: Vec


def box_box(flow: Flow, a: Shape, b: Shape, margin: Number) -> Touches:
    """On the axis of least overlap: the corners of two faces' overlap, or two edges' crossing."""
    # The second box, as the first sees it.
    seen = Shape(
        a.axes.turn_back(b.centre - a.centre), Rotation(*map(a.axes.turn_back, b.axes)), b.size
    )

    def overlap(axis: Vec) -> Number:
        reach = extent(a.size, axis) + extent(b.size, seen.axes.turn_back(axis))
        return reach - abs(axis @ seen.centre)

    faces = [(overlap(axis), (axis, axis, 0.0)) for axis in UNTURNED]
    faces += [(overlap(x), (x, own, 1.0)) for x, own in zip(seen.axes, UNTURNED, strict=True)]
    at_face, (face_normal, face, is_second) = _least(faces)
    for _ in flow.when(is_there(at_face + margin)):
        least, edges = at_face, _Edges(X, X, face_normal)
        for own, (turned, other) in itertools.product(
            UNTURNED, zip(seen.axes, UNTURNED, strict=True)
        ):
            normal, sine = direction(cross(own, turned), X)
            amount = overlap(normal)
            wins = (sine > 1e-8) & (amount + 1e-6 * abs(amount) < least)
            least, edges = either(wins, (amount, _Edges(own, other, normal)), (least, edges))
        # An axis that is nearly the face's must overlap clearly less, or a stack would flicker.
        nearly = (abs(edges.normal @ face_normal) > 0.99) & (
            least > at_face - 0.05 * abs(at_face) - NOTHING[flow.narrow]
        )
        touches = is_there(least + margin)
        for _ in flow.when(crossed := touches & no(nearly)):
            yield from if_there(flow, 12, _edge_on_edge(a, seen, edges, margin), crossed)
        for _ in flow.when(flat := touches & nearly):
            below, above = either(is_second > 0.5, (b, a), (a, b))
            for which, touch, counts in _face_on_face(below, above, face, margin, flow.narrow):
                normal = touch.normal * (1.0 - 2.0 * is_second)
                yield from if_there(flow, which, touch._replace(normal=normal), flat & counts)


def _edge_on_edge(a: Shape, seen: Shape, edges: _Edges, margin: Number) -> Touch:
    normal = edges.normal * _sign(edges.normal @ seen.centre)

    def middles(size: Vec, edge: Vec, toward: Vec) -> list[Vec]:
        """That of the outermost edge. If a face is outermost, those of its two sides."""
        signs = [[where(abs(x) < 1e-9, side, _sign(x)) for x in toward] for side in (1.0, -1.0)]
        return [(size - size.times(edge)).times(x) for x in signs]

    other, halves = seen.axes.turn(edges.other), (a.size @ edges.own, seen.size @ edges.other)
    cosine, found = edges.own @ other, []
    per_skew = divide(1.0, maximum(1.0 - cosine * cosine, TINY))
    theirs = middles(seen.size, edges.other, -seen.axes.turn_back(normal))
    for start, end in itertools.product(middles(a.size, edges.own, normal), theirs):
        apart = seen.centre + seen.axes.turn(end) - start
        u, v = edges.own @ apart, other @ apart
        x = clip((u - cosine * v) * per_skew, -halves[0], halves[0])
        y = clip(cosine * x - v, -halves[1], halves[1])
        x = clip(u + cosine * y, -halves[0], halves[0])
        line = apart + other * y - edges.own * x
        found.append((line @ line, (line @ normal, start + edges.own * x + line * 0.5)))
    _, (gap, point) = _least(found)
    return _in_world(a, margin - gap, point, normal)


def _turned_to(box: Shape, face: Vec) -> Shape:
    """The same box, with its axes renamed so that this one is the third."""
    x, y, z = face
    order = Rotation(vec(z, x, y), vec(y, z, x), face)
    return Shape(box.centre, box.axes.then(order), order.turn_back(box.size))


def _face_on_face(
    below: Shape, above: Shape, face: Vec, margin: Number, narrow: bool
) -> Iterable[tuple[int, Touch, Mask]]:
    """The corners of the overlap of a face of `below` with the face of `above` that opposes it."""
    below = _turned_to(below, face)
    up = below.axis * _sign(below.axis @ (above.centre - below.centre))
    below = below._replace(axes=below.axes._replace(z=up))
    facing = _least((-abs(axis @ up), own) for axis, own in zip(above.axes, UNTURNED, strict=True))
    above = _turned_to(above, facing[1])
    u, v, w = (below.axes.turn_back(x) * half for x, half in zip(*above[1:], strict=True))
    centre = below.axes.turn_back(above.centre - below.centre) - w * _sign(w[2])

    width, length, height = below.size
    close = 1e-12 if narrow else 1e-14 * (width * width + length * length)
    corners = _overlap_corners(centre, u, v, width, length, NOTHING[narrow])
    earlier: list[tuple[Vec, Mask]] = []
    for which, (corner, counts) in enumerate(corners):
        gap = corner[2] - height
        counts &= is_there(margin - gap)
        for other, counted in earlier:
            x, y, _ = corner - other
            counts &= no(counted & (x * x + y * y < close))
        earlier.append((corner, counts))
        point = corner - UNTURNED.z * (gap * 0.5)
        yield which, _in_world(below, margin - gap, point, UNTURNED.z), counts


def _overlap_corners(
    centre: Vec, u: Vec, v: Vec, width: Number, length: Number, nothing: float
) -> Iterable[tuple[Vec, Mask]]:
    """Twelve points of a parallelogram, and whether each is a corner of its part over a rectangle.

    They are the ends of each side's part over the rectangle, and the rectangle's own corners.
    """
    for middle, side in ((u, v), (-v, u), (-u, -v), (v, -u)):
        start: Number = -1.0
        end: Number = 1.0
        over: Mask = True
        for x, step, limit in zip(centre + middle, side, (width, length), strict=False):
            level = abs(step) < nothing
            per_step = divide(1.0, where(level, 1.0, step))
            crossing, span = -x * per_step, limit * abs(per_step)
            start = maximum(start, where(level, -1.0, crossing - span))
            end = minimum(end, where(level, 1.0, crossing + span))
            over &= no(level & (abs(x) > limit + nothing))
        over &= no(end < start)
        yield centre + middle + side * clip(start, -1.0, 1.0), over
        yield centre + middle + side * clip(end, -1.0, 1.0), over & (end < 1.0)
    area = u[0] * v[1] - u[1] * v[0]
    per_area = divide(1.0, where(abs(area) < TINY, 1.0, area))
    for x, y in itertools.product((width, -width), (length, -length)):
        x, y = x - centre[0], y - centre[1]
        s, t = (x * v[1] - y * v[0]) * per_area, (y * u[0] - x * u[1]) * per_area
        yield centre + u * s + v * t, (abs(s) < 1.0) & (abs(t) < 1.0)
