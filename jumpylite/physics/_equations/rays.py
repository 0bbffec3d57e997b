"""Where rays first meet the geoms, as in `mj_ray`."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite.physics._compiler.flow import Flow, Routine
from jumpylite.physics._compiler.numbers import (
    TINY,
    Mask,
    Number,
    clip,
    divide,
    maximum,
    minimum,
    no,
    sqrt,
    where,
)
from jumpylite.physics._compiler.vec import Vec, pick, total, vec, zeros
from jumpylite.physics._equations.collision.bounds import Box, bounds_of, extent
from jumpylite.physics._equations.kinematics import Pose
from jumpylite.physics._equations.model import (
    BOX,
    CAPSULE,
    CYLINDER,
    ELLIPSOID,
    HFIELD,
    MESH,
    PLANE,
    SPHERE,
    Frame,
    Model,
)
from jumpylite.physics._equations.vectors import X, Y, Z, cross, direction

# From a mesh or a height field, and a ray in its frame, to the distance and the normal, if it hits.
RAY_ON_SURFACE = Routine("ray on a surface", 1, 4)
_FAR, _ROUNDING = 1e30, 1e-6
_RUN = 8  # So many geoms in a row are first ruled out together.
_DATA = "DIST", "DIR", "ORIGIN", "POINT", "NORMAL", "DEPTH"


class Ray(NamedTuple):
    """It goes along the unit vector `way`, and passes through the body that it `ignores`."""

    start: Vec
    way: Vec
    ignores: Number = -1.0


class Hit(NamedTuple):
    """A miss has -1, -1 and zeros."""

    distance: Number
    geom: Number
    normal: Vec


class _Geom(NamedTuple):
    number: Number
    body: Number
    frame: Frame
    size: Vec
    box: Box


def visible(mj: mujoco.MjModel) -> np.ndarray:
    """The geoms that a ray can meet, which are all but the wholly transparent."""
    alpha, painted = mj.geom_rgba[:, 3].copy(), mj.geom_matid >= 0
    alpha[painted] = mj.mat_rgba[mj.geom_matid[painted], 3]
    return np.flatnonzero(alpha)


def is_fixed(m: Model, body: int) -> bool:
    """Whether a body is in the same place in every state."""
    carried = m.chain[body] or m.body_mocapid[m.body_rootid[body]] >= 0
    return not (carried or (body and "body_pos" in m.varied))


def cast(
    flow: Flow, m: Model, bodies: Mapping[int, Frame], geoms: Iterable[int], rays: Sequence[Ray]
) -> list[Hit]:
    """What each ray meets first among `geoms`, given the world frames of their `bodies`.

    A geom is tried only if it lies in the way of the rays as a whole, so keep like rays together.
    """
    groups = collections.defaultdict(list)  # What is fixed is apart, so that constants stay so.
    for geom in geoms:
        body = m.geom_bodyid[geom]
        frame = bodies[body].place(m.attached_frame("geom", geom))
        placed = _Geom(float(geom), float(body), frame, m.geom_size[geom], _box(m, geom))
        groups[m.geom_type[geom], is_fixed(m, body)].append(placed)
    may_reach, numbered = _beam(rays), flow.table(list(enumerate(rays)))
    best = flow.memory(len(rays), 5)
    for index in range(len(rays)):
        best[index] = vec(_FAR, -1.0, *zeros(3))
    for (kind, fixed), group in groups.items():
        for x, near in _in_the_way(flow, group, may_reach if kind != PLANE else lambda _: True):
            radius = sqrt(x.box.middle @ x.box.middle) + sqrt(x.box.half @ x.box.half)
            radius += x.box.rounding + _ROUNDING
            for which, (start, way, ignores) in numbered:
                wanted, start = near & (abs(x.body - ignores) > 0.5), start - x.frame.pos
                if is_small := not fixed and kind != PLANE:  # What is fixed is often wide and flat.
                    wanted &= cross(start, way) @ cross(start, way) < radius * radius
                for _ in flow.when(wanted if is_small else True):
                    local = x.frame.rot.turn_back(start), x.frame.rot.turn_back(way)
                    hits, distance, normal = _meet(flow, kind, x, *local, wanted)
                    least, winner, *_ = before = best[which]
                    wins = (distance < least) | (no(least < distance) & (x.number < winner))
                    found = distance, x.number, *x.frame.rot.turn(normal)
                    best[which] = pick(wanted & hits & wins, found, before)
    return [
        Hit(where(geom < 0.0, -1.0, distance), geom, direction(Vec(normal), zeros(3))[0])
        for distance, geom, *normal in map(best.__getitem__, range(len(rays)))
    ]


def rangefinders(flow: Flow, m: Model, pose: Pose) -> dict[int, Vec]:
    """The reading of each such sensor, by its number."""
    rays, readings = {}, {}
    for sensor in np.flatnonzero(m.mj.sensor_type == mujoco.mjtSensor.mjSENS_RANGEFINDER).tolist():
        body = m.site_bodyid[site := m.sensor_objid[sensor]]
        pos, rot = pose.in_world(body, m.attached_frame("site", site))
        rays[sensor] = Ray(pos, rot.z, float(body))
    bodies = [Frame(x + pos, rot) for x, (pos, rot) in zip(pose.origins, pose.frames, strict=True)]
    hits = cast(flow, m, dict(enumerate(bodies)), visible(m.mj).tolist(), list(rays.values()))
    for (sensor, (start, way, _)), (distance, geom, normal) in zip(rays.items(), hits, strict=True):
        way, point = (pick(geom < 0.0, zeros(3), x) for x in (way, start + way * distance))
        parts = [distance], way, start, point, normal, [distance]
        bits = (1 << int(getattr(mujoco.mjtRayDataField, f"mjRAYDATA_{name}")) for name in _DATA)
        asked = (x for x, bit in zip(parts, bits, strict=True) if m.sensor_intprm[sensor][0] & bit)
        readings[sensor] = Vec(x for part in asked for x in part)
    return readings


def _box(m: Model, geom: int) -> Box:
    if m.geom_type[geom] != HFIELD:
        return bounds_of(m, geom)[2]
    x, y, top, base = m.hfield_size[m.geom_dataid[geom]]
    return Box(Z * (0.5 * (top - base)), vec(x, y, 0.5 * (top + base)))


def _bounds(x: _Geom) -> Vec:
    """How far a geom reaches along the world's three axes, and then against them."""
    (pos, rot), (middle, half, rounding) = x.frame, x.box
    centre = pos + rot.turn(middle)
    reach = Vec(extent(half, row) + rounding + _ROUNDING for row in rot.rows())
    return vec(*(reach + centre), *(reach - centre))


def _in_the_way(
    flow: Flow, geoms: list[_Geom], may_reach: Callable[[Vec], Mask]
) -> Iterator[tuple[_Geom, Mask]]:
    """The geoms whose bounds the rays may reach, and in which lanes."""
    bounds, runs = list(map(_bounds, geoms)), []
    for first in range(0, len(geoms), _RUN):
        run = bounds[first : first + _RUN]
        around = Vec(functools.reduce(maximum, side) for side in zip(*run, strict=True))
        runs.append((first, len(run), around))
    own, table = flow.table(bounds), flow.table(geoms)
    for start, length, around in flow.table(runs):
        for _ in flow.when(len(runs) == 1 or may_reach(around)):
            for offset in flow.count_up_to(length):
                for _ in flow.when(near := may_reach(own[start + offset])):
                    yield table[start + offset], near


def _beam(rays: Sequence[Ray]) -> Callable[[Vec], Mask]:
    """A test of `_bounds`. At each distance, the rays are within a box whose sides move evenly."""
    sides = []
    for sign, axis in ((sign, axis) for sign in (1.0, -1.0) for axis in range(3)):
        start = functools.reduce(minimum, (ray.start[axis] * sign for ray in rays))
        speed = functools.reduce(minimum, (ray.way[axis] * sign for ray in rays))
        leaves = speed > TINY
        sides.append((start, leaves, divide(1.0, where(leaves, speed, minimum(speed, -TINY)))))

    def may_reach(bounds: Vec) -> Mask:
        first: Number = 0.0
        last: Number = _FAR
        for bound, (start, leaves, pace) in zip(bounds, sides, strict=True):
            passes = (bound - start) * pace
            first = maximum(first, where(leaves, 0.0, passes))
            last = minimum(last, where(leaves, passes, _FAR))
        return no(last < first)

    return may_reach


def _meet(
    flow: Flow, kind: int, x: _Geom, start: Vec, way: Vec, wanted: Mask
) -> tuple[Mask, Number, Vec]:
    """Whether a ray in the geom's frame hits it, how far away, and a normal of any length."""
    if kind == PLANE:  # It has one side, and ends where its picture does.
        falls = way[2] < -TINY
        distance = divide(start[2], where(falls, -way[2], 1.0))
        hits = falls & no(distance < 0.0)
        for at, half in zip((start + way * distance)[:2], x.size[:2], strict=True):
            hits &= no((half > 0.0) & (abs(at) > half))
        return hits, distance, Z
    if kind in (HFIELD, MESH):
        box = _in_box(start - x.box.middle, way, x.box.half + [_ROUNDING] * 3)
        wanted &= box.is_ahead & (total(map(abs, start + way)) < _FAR)  # MuJoCo indexes by these.
        return _on_surface(flow, x.number, start, way, wanted)
    span, normal_at = SOLIDS[kind](start, way, x.size)
    distance = where(span.enters < 0.0, span.leaves, span.enters)
    return span.is_ahead, distance, normal_at(start + way * distance)


def _on_surface(
    flow: Flow, geom: Number, start: Vec, way: Vec, wanted: Mask
) -> tuple[Mask, Number, Vec]:
    """MuJoCo finds the triangle, and the plane of that gives the derivative."""
    found = flow.sums([zeros(5)])
    for _ in flow.when(wanted):
        for _, there, row in flow.call(RAY_ON_SURFACE, wanted, (geom, *start, *way)):
            found.add(0, vec(where(there, 1.0, 0.0), *row))
    count, distance, *rest = found[0]
    hits, normal = count > 0.5, Vec(rest)

    def to_plane() -> Vec:
        point, speed = flow.held(start + way * distance), normal @ way
        return vec(divide(normal @ (point - start), where(abs(speed) > TINY, speed, 1.0)))

    return hits, flow.with_slopes_of(vec(distance), to_plane)[0], normal


class _Span(NamedTuple):
    """The part of a line that is within a convex shape. If there is none, it leaves first."""

    enters: Number
    leaves: Number

    @property
    def is_ahead(self) -> Mask:
        return no(self.leaves < maximum(self.enters, 0.0))

    def within(self, other: _Span) -> _Span:
        return _Span(maximum(self.enters, other.enters), minimum(self.leaves, other.leaves))


def _span(middle: Number, half: Number, is_still: Mask, is_out: Mask) -> _Span:
    """A line that `is_still` comes no nearer to the shape, so all of it is in or out."""
    ends = where(is_out, -_FAR, _FAR)
    return _Span(where(is_still, -ends, middle - half), where(is_still, ends, middle + half))


def _in_slab(start: Number, way: Number, half: Number) -> _Span:
    pace = divide(1.0, where(is_still := abs(way) < TINY, 1.0, way))
    return _span(-start * pace, half * abs(pace), is_still, abs(start) > half)


def _in_box(start: Vec, way: Vec, half: Vec) -> _Span:
    return functools.reduce(_Span.within, map(_in_slab, start, way, half))


def _in_ball(start: Vec, way: Vec, radius: Number) -> _Span:
    per_speed = divide(1.0, where(is_still := way @ way < TINY * TINY, 1.0, way @ way))
    middle = -(start @ way) * per_speed
    nearest = start + way * middle
    is_out = (room := radius * radius - nearest @ nearest) < 0.0
    return _span(middle, sqrt(where(is_out, 1.0, room * per_speed)), is_still | is_out, is_out)


# Each solid gives its span, and a function from a point of its surface to the normal.
_Solid = tuple[_Span, Callable[[Vec], Vec]]


def _sphere(start: Vec, way: Vec, size: Vec) -> _Solid:
    return _in_ball(start, way, size[0]), lambda point: point


def _ellipsoid(start: Vec, way: Vec, size: Vec) -> _Solid:
    scales = Vec(divide(1.0, x) for x in size)
    return _in_ball(start.times(scales), way.times(scales), 1.0), scales.times(scales).times


def _cylinder(start: Vec, way: Vec, size: Vec) -> _Solid:
    def normal_at(point: Vec) -> Vec:
        out = point.times(X + Y)
        return pick(abs(point[2]) - size[1] > sqrt(out @ out) - size[0], point - out, out)

    tube = _in_ball(start.times(X + Y), way.times(X + Y), size[0])
    return tube.within(_in_slab(start[2], way[2], size[1])), normal_at


def _capsule(start: Vec, way: Vec, size: Vec) -> _Solid:
    (enters, leaves), (radius, half, _) = _cylinder(start, way, size)[0], size
    enters, leaves = pick(leaves < enters, (_FAR, -_FAR), (enters, leaves))
    for end in (half, -half):
        ball = _in_ball(start - Z * end, way, radius)
        enters, leaves = minimum(enters, ball.enters), maximum(leaves, ball.leaves)
    return _Span(enters, leaves), lambda point: point - Z * clip(point[2], -half, half)


def _brick(start: Vec, way: Vec, size: Vec) -> _Solid:
    def normal_at(point: Vec) -> Vec:
        x, y, z = Vec(map(abs, point)) - size
        return pick(z > maximum(x, y), Z, pick(y > x, Y, X)).times(point)

    return _in_box(start, way, size), normal_at


SOLIDS = {
    SPHERE: _sphere,
    CAPSULE: _capsule,
    ELLIPSOID: _ellipsoid,
    CYLINDER: _cylinder,
    BOX: _brick,
}
