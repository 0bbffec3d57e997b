"""What the `touch` and `contact` sensors read."""

from __future__ import annotations

from collections.abc import Sequence

import mujoco

from jumpylite.physics._compiler.numbers import (
    TINY,
    Mask,
    Number,
    divide,
    maximum,
    minimum,
    no,
    sqrt,
    where,
)
from jumpylite.physics._compiler.vec import Vec, vec, zeros
from jumpylite.physics._equations.collision.pairs import Pair
from jumpylite.physics._equations.collision.shapes import is_there
from jumpylite.physics._equations.dynamics import Dynamics
from jumpylite.physics._equations.model import BOX, CAPSULE, CYLINDER, SPHERE, Model
from jumpylite.physics._equations.vectors import Z

_Object, _Sensor = mujoco.mjtObj, mujoco.mjtSensor
FOUND, FORCE = (
    1 << int(getattr(mujoco.mjtConDataField, f"mjCONDATA_{x}")) for x in ("FOUND", "FORCE")
)
NET_FORCE = 3  # The last of the reductions.
_FAR = 1e10


def match(m: Model, sensor: int, pair: Pair) -> float:
    """1 if the sensor's second party is what the pair's contacts push along their normals.

    It is -1 if that is its first party, and 0 if the sensor does not see the pair.
    """

    def has(kind: int, index: int, geom: int) -> bool:
        body = m.geom_bodyid[geom]
        while kind == _Object.mjOBJ_XBODY and body > index:
            body = m.body_parentid[body]
        return not kind or index == (geom if kind == _Object.mjOBJ_GEOM else body)

    first = m.sensor_objtype[sensor], m.sensor_objid[sensor]
    if m.sensor_type[sensor] == _Sensor.mjSENS_TOUCH:
        first = _Object.mjOBJ_BODY.value, m.site_bodyid[first[1]]
    second = m.sensor_reftype[sensor], m.sensor_refid[sensor]
    for one, two in (pair.geoms, pair.geoms[::-1]):
        if has(*first, one) and has(*second, two):
            return 1.0 if two == pair.sides(m)[0] else -1.0
    return 0.0


def readings(d: Dynamics) -> dict[int, Vec]:
    """The reading of each such sensor, by its number."""
    m, flow = d.m, d.scene.flow
    kinds = _Sensor.mjSENS_TOUCH, _Sensor.mjSENS_CONTACT
    sensors = [sensor for sensor, kind in enumerate(m.sensor_type) if kind in kinds]
    sums = {sensor: flow.sums([zeros(4)]) for sensor in sensors}
    for surfaces, pushing in d.constraints.pushing(d.acceleration):
        members = surfaces.pairs.members
        sides = flow.table([Vec(match(m, x, pair) for x in sensors) for pair in members])
        for contact, wrench in pushing:
            on, push, normal = contact.on, wrench.linear, contact.axes[0].linear
            for sensor, side in zip(sensors, sides[on.pair], strict=True):
                if m.sensor_type[sensor] == _Sensor.mjSENS_CONTACT:
                    count = where(is_there(on.depth), abs(side), 0.0)
                    sums[sensor].add(0, vec(count, *push * side))
                    continue
                for _ in flow.when(abs(side) > 0.5):
                    felt = _ray_meets_site(d, m.sensor_objid[sensor], on.point, normal * side)
                    sums[sensor].add(0, vec(where(felt, push @ normal * abs(side), 0.0)))
    return {sensor: _in_slots(m, sensor, sums[sensor][0]) for sensor in sensors}


def _in_slots(m: Model, sensor: int, totals: Vec) -> Vec:
    (count, *force), (data, reduction, slots) = totals, m.sensor_intprm[sensor]
    if m.sensor_type[sensor] == _Sensor.mjSENS_TOUCH:
        return vec(count)
    if reduction != NET_FORCE:
        return Vec(where(count > slot + 0.5, count, 0.0) for slot in range(slots))
    values = [count] * bool(data & FOUND) + force * bool(data & FORCE)
    return vec(*values, *zeros(m.sensor_dim[sensor] - len(values)))


def _ray_meets_site(d: Dynamics, site: int, start: Vec, way: Vec) -> Mask:
    m = d.m
    pos, rot = d.pose.in_world(m.site_bodyid[site], m.attached_frame("site", site))
    start, way, kind = rot.turn_back(start - pos), rot.turn_back(way), m.site_type[site]
    x, y, z = m.site_size[site]

    def meets(*bounds: Sequence[float], centre: float = 0.0) -> Mask:
        """Whether it meets what lies within all of these ellipsoids. A size of 0 is no bound."""
        enters: Number = 0.0
        leaves: Number = _FAR
        for sizes in bounds:
            scales = [1 / size if size else 0.0 for size in sizes]
            first, last = _within_unit_ball((start - Z * centre).times(scales), way.times(scales))
            enters, leaves = maximum(enters, first), minimum(leaves, last)
        return no(leaves < enters)

    if kind == BOX:
        return meets((x, 0, 0), (0, y, 0), (0, 0, z))
    if kind not in (CAPSULE, CYLINDER):
        return meets((x, x, x) if kind == SPHERE else (x, y, z))
    found = meets((x, x, 0), (0, 0, y))
    for end in (y, -y) if kind == CAPSULE else ():
        found |= meets((x, x, x), centre=end)
    return found


def _within_unit_ball(start: Vec, way: Vec) -> tuple[Number, Number]:
    """When a line enters the ball, and when it leaves. If it misses, it leaves first."""
    speed, ahead, outside = way @ way, -(start @ way), start @ start - 1.0
    still = speed < TINY
    square = where(still, -outside, ahead * ahead - speed * outside)
    half, per_speed = sqrt(maximum(square, TINY * TINY)), divide(1.0, where(still, 1.0, speed))
    leaves = where(still, _FAR, (ahead + half) * per_speed)
    return where(still, 0.0, (ahead - half) * per_speed), where(square < 0.0, -1.0, leaves)
