"""The equalities of joints and of tendons, `connect` and `weld`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import TINY, Number, minimum, where
from jumpylite.physics._compiler.vec import Vec, total, vec, zeros
from jumpylite.physics._equations.constraints.constraint import Constraint, Instant, row
from jumpylite.physics._equations.constraints.laws import Clipped
from jumpylite.physics._equations.constraints.softness import softness
from jumpylite.physics._equations.kinematics import Mocap, Pose, quaternions
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.tendons import Path, joint_path, summed
from jumpylite.physics._equations.vectors import (
    NO_TURN,
    UNTURNED,
    cross,
    direction,
    force_at,
    quaternion_product,
    relative_turn,
    rotation_of,
    spatial,
    velocity_at,
)

CONNECT, WELD, JOINT, TENDON = (
    int(getattr(mujoco.mjtEq, f"mjEQ_{x}")) for x in ("CONNECT", "WELD", "JOINT", "TENDON")
)
_ROWS = {CONNECT: 3, WELD: 6}


class _Error(NamedTuple):
    """A length that should be zero, its acceleration while no joint has any, and its give."""

    path: Path
    drift: Number
    give: Number


class _Anchor(NamedTuple):
    """A point on a body, in that body's tree, and a turn from the body's axes."""

    body: int
    point: Vec
    turn: Vec


def enabled(m: Model) -> range:
    """The equalities that a state can switch on."""
    return range(0 if m.disables("EQUALITY", "CONSTRAINT") else m.neq)


def count_rows(m: Model) -> int:
    return sum(_ROWS.get(m.eq_type[number], 1) for number in enabled(m))


def bodies_of(m: Model, number: int) -> list[int]:
    """The two that a `connect` or a `weld` holds together."""
    both = [m.eq_obj1id[number], m.eq_obj2id[number]]
    return [m.site_bodyid[site] for site in both] if _joins_sites(m, number) else both


def equalities(m: Model, now: Instant) -> Iterator[Constraint[Path]]:
    quats = quaternions(m, now.q, now.mocap) if WELD in m.eq_type else []
    for number in enabled(m):
        if m.eq_type[number] in (JOINT, TENDON):
            errors = [_polynomial(m, now, number)]
        else:
            anchors = _anchors(m, now.pose, number)
            errors = list(_apart(m, now, *anchors))
            if m.eq_type[number] == WELD:
                errors += _askew(m, now, quats, m.eq_data[number][10], *anchors)
        soft = softness(m, m.eq_solref[number], m.eq_solimp[number])
        _, depth = direction(lengths := Vec(x.path.length for x in errors), lengths)
        for path, drift, give in errors if errors[0].path.arms else ():
            stiffness, spring = soft.at(depth, give)
            aref = -spring * path.length - soft.damper * path.speed(now.qd) - drift
            stiffness = where(now.eq_active[number], minimum(stiffness, 1 / TINY), 0.0)
            yield row(path, aref, Clipped(stiffness))


def data_at_rest(m: Model, pose: Pose, mocap: Mocap) -> list[Vec]:
    """`eq_data`, with the parts that MuJoCo derives so that the equalities hold in this pose."""
    found, quats = list(m.eq_data), quaternions(m, m.qpos0, mocap)
    for number, (kind, data) in enumerate(zip(m.eq_type, m.eq_data, strict=True)):
        if not _joins_sites(m, number) and (kind == CONNECT or (kind == WELD and data[11])):
            given, other = bodies_of(m, number)[:: 1 if kind == CONNECT else -1]
            point = pose.origins[given] + _placed(pose, given, data[:3]) - pose.origins[other]
            pos, rot = pose.frames[other]
            turn = relative_turn(quats[other], quats[given])
            found[number] = vec(*data[:3], *rot.turn_back(point - pos), *turn, *data[10:])
    return found


def _joins_sites(m: Model, number: int) -> bool:
    return m.eq_objtype[number] == mujoco.mjtObj.mjOBJ_SITE


def _polynomial(m: Model, now: Instant, number: int) -> _Error:
    """One joint or tendon should be a polynomial of another, or a constant."""

    def stretch(index: int) -> tuple[Path, Number]:
        if m.eq_type[number] == TENDON:
            path, rest = now.tendons[index], m.tendon_length0[index]
            give = m.tendon_invweight0[index]
        else:
            path, rest = joint_path(m, index, now.q), m.qpos0[m.jnt_qposadr[index]]
            give = m.dof_invweight0[m.jnt_dofadr[index]]
        return path._replace(length=path.length - rest), give

    (first, give), second = stretch(m.eq_obj1id[number]), m.eq_obj2id[number]
    other, more = stretch(second) if second >= 0 else (Path(0.0, {}), 0.0)
    value: Number = 0.0
    slope: Number = 0.0
    for coefficient in reversed(m.eq_data[number][:5]):
        value, slope = value * other.length + coefficient, slope * other.length + value
    path = summed([first, other.geared(-slope)])._replace(length=first.length - value)
    return _Error(path, 0.0, give + more)


def _placed(pose: Pose, body: int, local: tuple[Number, ...]) -> Vec:
    return pose.frames[body].pos + pose.frames[body].rot.turn(local)


def _anchors(m: Model, pose: Pose, number: int) -> list[_Anchor]:
    data, bodies = m.eq_data[number], bodies_of(m, number)
    if _joins_sites(m, number):
        sites = m.eq_obj1id[number], m.eq_obj2id[number]
        ends = [(m.attached_frame("site", site).pos, m.site_quat[site]) for site in sites]
    elif m.eq_type[number] == WELD:
        ends = [(Vec(data[3:6]), Vec(data[6:10])), (Vec(data[:3]), NO_TURN)]
    else:
        ends = [(Vec(data[:3]), NO_TURN), (Vec(data[3:6]), NO_TURN)]
    both = zip(bodies, ends, strict=True)
    return [_Anchor(body, _placed(pose, body, pos), turn) for body, (pos, turn) in both]


def _between(m: Model, pose: Pose, length: Number, *ends: tuple[int, Vec]) -> Path:
    """The path on which a unit push is each of these spatial forces on its body."""
    arms = [{dof: pose.motions[dof] @ push for dof in m.chain[body]} for body, push in ends]
    return summed([Path(length, {}, ends), *(Path(0.0, each) for each in arms)])


def _apart(m: Model, now: Instant, one: _Anchor, two: _Anchor) -> Iterator[_Error]:
    """How far the first point is from the second, along each of the world's axes."""

    def drift(body: int, point: Vec, _: Vec) -> Vec:
        turning = cross(now.velocities[body].angular, velocity_at(point, now.velocities[body]))
        return velocity_at(point, now.drifts[body]) + turning

    gaps = now.pose.origins[one.body] - now.pose.origins[two.body] + one.point - two.point
    give = total(m.body_invweight0[anchor.body][0] for anchor in (one, two))
    for axis, gap, rate in zip(UNTURNED, gaps, drift(*one) - drift(*two), strict=True):
        ends = (one.body, force_at(one.point, axis)), (two.body, -force_at(two.point, axis))
        yield _Error(_between(m, now.pose, gap, *ends), rate, give)


def _askew(
    m: Model, now: Instant, quats: list[Vec], scale: Number, one: _Anchor, two: _Anchor
) -> Iterator[_Error]:
    """The vector part of the quaternion of the first as seen from the second, times a scale."""
    own, base = (quaternion_product(quats[x.body], x.turn) for x in (one, two))
    w, *sines = relative_turn(base, own) * scale
    carrier = now.velocities[two.body].angular
    spin = now.velocities[one.body].angular - carrier
    drift = now.drifts[one.body].angular - now.drifts[two.body].angular - cross(carrier, spin)
    give = total(m.body_invweight0[anchor.body][1] for anchor in (one, two))
    for axis, sine in zip(UNTURNED, sines, strict=True):
        torque = rotation_of(base).turn(axis * w + cross(sines, axis)) * 0.5
        push = spatial(torque, zeros(3))
        path = _between(m, now.pose, sine, (one.body, push), (two.body, -push))
        yield _Error(path, torque @ drift - 0.25 * (spin @ spin) * sine, give)
