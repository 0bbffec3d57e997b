"""What the `touch` and `contact` sensors read."""

import mujoco

from jumpylite.physics._compiler.numbers import TINY, Mask, Numbers, divide, maximum, minimum, where
from jumpylite.physics._compiler.vec import Vec, pick, vec, zeros
from jumpylite.physics._equations.collision.pairs import (
    BY_DISTANCE,
    BY_FORCE,
    NET_FORCE,
    ONLY_FOUND,
    ranking_sensors,
)
from jumpylite.physics._equations.contact_list import Listed, Ranking, listed
from jumpylite.physics._equations.dynamics import Dynamics
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.rays import SOLIDS
from jumpylite.physics._equations.vectors import X, Y, Z, cross, direction

_Sensor = mujoco.mjtSensor


def readings(d: Dynamics) -> dict[int, Vec]:
    """The reading of each such sensor, by its number."""
    m, flow = d.m, d.scene.flow
    ranked = {sensor: Ranking(flow, d.scene.rows.most) for sensor in ranking_sensors(m)}
    kinds = _Sensor.mjSENS_TOUCH, _Sensor.mjSENS_CONTACT
    sensors = [sensor for sensor, kind in enumerate(m.sensor_type) if kind in kinds]
    sums = {sensor: flow.sums([zeros(11)]) for sensor in sensors if sensor not in ranked}
    for members, contacts in listed(d):
        sides = flow.table([Vec(pair.match(m, x) for x in sensors) for pair in members])
        for contact in contacts:
            for sensor, side in zip(sensors, sides[contact.pair], strict=True):
                seen, site = abs(side) > 0.5, m.sensor_objid[sensor]
                if m.sensor_type[sensor] == _Sensor.mjSENS_TOUCH:
                    for _ in flow.when(seen):
                        felt = _ray_meets_site(d, site, contact.pos, contact.normal * side)
                        push = where(felt, contact.force @ contact.normal, 0.0)
                        sums[sensor].add(0, vec(push, *zeros(10)))
                    continue
                counts = seen & contact.there
                if m.sensor_objtype[sensor] == mujoco.mjtObj.mjOBJ_SITE:
                    counts &= _ray_meets_site(d, site, contact.pos, zeros(3))
                if sensor in ranked:
                    for _ in flow.when(counts):
                        ranked[sensor].add(counts, *_entry(m, sensor, contact.facing(side)))
                elif m.sensor_intprm[sensor][0] == ONLY_FOUND:
                    sums[sensor].add(0, vec(where(counts, 1.0, 0.0), *zeros(10)))
                else:
                    sums[sensor].add(0, pick(counts, _terms(contact.facing(side)), zeros(11)))
    found = {sensor: _from_sums(m, sensor, x[0]) for sensor, x in sums.items()}
    for sensor, ranking in ranked.items():
        data, _, slots = m.sensor_intprm[sensor]
        count, rows = ranking.first(slots, m.sensor_dim[sensor] // slots)
        if data & ONLY_FOUND:
            rows = [vec(row[0] * count, *row[1:]) for row in rows]
        found[sensor] = Vec(x for row in rows for x in row)
    return found


def _chosen(m: Model, sensor: int, *parts: Numbers) -> Vec:
    """Those of the parts, which are in the order of `mjtConDataField`, that the sensor gives."""
    data = m.sensor_intprm[sensor][0]
    return Vec(x for bit, part in enumerate(parts) if data >> bit & 1 for x in part)


def _entry(m: Model, sensor: int, x: Listed) -> tuple[Vec, Vec]:
    """What a contact is sorted by, and its slot."""
    first = {BY_DISTANCE: [x.dist], BY_FORCE: [-(x.force @ x.force)]}
    force, torque, *speeds = map(
        x.frame.turn_back, (x.force, x.torque, x.motion.linear, x.motion.angular)
    )
    row = _chosen(m, sensor, [1.0], force, torque, [x.dist], x.pos, x.normal, x.tangent, *speeds)
    return vec(*first.get(m.sensor_intprm[sensor][1], ()), *x.order), row


def _terms(x: Listed) -> Vec:
    """A contact's part in the count, the weight, the weighted place and the net spatial force."""
    _, weight = direction(x.force, Z)
    return vec(1.0, weight, *x.pos * weight, *x.force, *(x.torque + cross(x.pos, x.force)))


def _from_sums(m: Model, sensor: int, totals: Vec) -> Vec:
    (count, weight), (_, reduction, slots) = totals[:2], m.sensor_intprm[sensor]
    if m.sensor_type[sensor] == _Sensor.mjSENS_TOUCH:
        return vec(count)
    if reduction != NET_FORCE:
        return Vec(where(count > slot + 0.5, count, 0.0) for slot in range(slots))
    pos, force = Vec(totals[2:5]) * divide(1.0, maximum(weight, TINY)), Vec(totals[5:8])
    torque, some = Vec(totals[8:]) - cross(pos, force), minimum(count, 1.0)
    values = _chosen(m, sensor, [count], force, torque, [0.0], pos, X * some, Y * some)
    return vec(*values, *zeros(m.sensor_dim[sensor] - len(values)))


def _ray_meets_site(d: Dynamics, site: int, start: Vec, way: Vec) -> Mask:
    """With a `way` of zero, whether `start` is within the site."""
    m = d.m
    pos, rot = d.pose.in_world(m.site_bodyid[site], m.attached_frame("site", site))
    local = rot.turn_back(start - pos), rot.turn_back(way)
    span, _ = SOLIDS[m.site_type[site]](*local, m.site_size[site])
    return span.is_ahead
