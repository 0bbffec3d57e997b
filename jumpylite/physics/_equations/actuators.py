"""Actuators: what they act along, the forces that they make, and their activations."""

import math
from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import (
    TINY,
    Mask,
    Number,
    clip,
    divide,
    maximum,
    no,
    power,
    sqrt,
    where,
)
from jumpylite.physics._compiler.vec import Vec, total, zeros
from jumpylite.physics._equations.joints import BALL
from jumpylite.physics._equations.kinematics import Mocap, Pose, quaternions
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.tendons import Path, joint_path
from jumpylite.physics._equations.vectors import (
    Z,
    force_at,
    quaternion_about,
    quaternion_product,
    relative_turn,
    rotation_of,
    rotation_vector,
    spatial,
)

_Dynamics, _Target = mujoco.mjtDyn, mujoco.mjtTrn
_ON_JOINTS = _Target.mjTRN_JOINT, _Target.mjTRN_JOINTINPARENT


def transmissions(m: Model, pose: Pose, q: Vec, mocap: Mocap, tendons: list[Path]) -> list[Path]:
    """What each actuator acts along, with its gear."""
    found = []
    for kind, ids, gear in zip(m.actuator_trntype, m.actuator_trnid, m.actuator_gear, strict=True):
        if kind == _Target.mjTRN_TENDON:
            found.append(tendons[ids[0]].geared(gear[0]))
        elif kind == _Target.mjTRN_SITE:
            found.append(_on_site(m, pose, q, mocap, ids, gear))
        else:
            found.append(_on_joint(m, q, ids[0], gear, kind == _Target.mjTRN_JOINTINPARENT))
    return found


def _on_joint(m: Model, q: Vec, number: int, gear: Vec, in_parent: bool) -> Path:
    if not (joint := m.joints[number]).turns:
        return joint_path(m, number, q).geared(gear[0])
    turn, axis = joint.orientation(q), Vec(gear[joint.plain : joint.plain + 3])
    if in_parent:
        axis = rotation_of(turn).turn_back(axis)
    length = rotation_vector(turn) @ axis if joint.kind == BALL else 0.0
    return Path(length, dict(zip(joint.dofs, (*gear[: joint.plain], *axis), strict=True)))


def _on_site(m: Model, pose: Pose, q: Vec, mocap: Mocap, ids: tuple[int, ...], gear: Vec) -> Path:
    """The gear is a force and a torque. They are in the axes of the `refsite`, if there is one."""
    sites, force, torque = [site for site in ids if site >= 0], Vec(gear[:3]), Vec(gear[3:])
    bodies = [m.site_bodyid[site] for site in sites]
    frames = [pose.in_world(m.site_bodyid[x], m.attached_frame("site", x)) for x in sites]
    axes = frames[-1].rot
    arms: dict[int, Number] = {}
    for body, frame, sign in zip(bodies, frames, (1.0, -1.0), strict=False):
        push = force_at(frame.pos - pose.origins[body], axes.turn(force))
        push += spatial(axes.turn(torque), zeros(3))
        for dof in m.chain[body]:
            if arms.pop(dof, None) is None:  # A joint that carries both sites has no arm.
                arms[dof] = pose.motions[dof] @ push * sign
    if len(sites) == 1:
        return Path(0.0, arms)
    quats = quaternions(m, q, mocap)
    own, base = (quaternion_product(quats[m.site_bodyid[x]], m.site_quat[x]) for x in sites)
    shift = axes.turn_back(frames[0].pos - frames[1].pos)
    return Path(shift @ force + rotation_vector(relative_turn(base, own)) @ torque, arms)


class Actuation(NamedTuple):
    """What the actuators do.

    Attributes:
        paths, lengths, speeds, forces: those of each actuator.
        damping: how much less each pushes for a unit more of speed.
        torques, pushes: their forces at the joints, and the part that goes along each tendon.
        rates: how fast each activation changes.
    """

    paths: list[Path]
    lengths: Vec
    speeds: list[Number]
    forces: list[Number]
    damping: list[Number]
    torques: Vec
    pushes: Vec
    rates: Vec


def actuate(m: Model, paths: list[Path], qd: Vec, act: Vec, ctrl: Vec, lift: Vec) -> Actuation:
    """`lift` is the part of the gravity compensation that counts as the actuators' force."""
    speeds, forces, damping, rates = [path.speed(qd) for path in paths], [], [], []
    torques, pushes = list(lift), list(zeros(m.ntendon))
    for actuator, (path, drive) in enumerate(zip(paths, ctrl, strict=True)):
        if m.actuator_ctrllimited[actuator] and not m.disables("CLAMPCTRL"):
            drive = clip(drive, *m.actuator_ctrlrange[actuator])
        if (at := m.actuator_actadr[actuator]) >= 0:
            rates.append(_rate(m, actuator, act[at], drive))
            early = m.actuator_actearly[actuator]
            drive = _next_activation(m, actuator, act[at], rates[at]) if early else act[at]
        gain, bias = _gain_and_bias(m, actuator)
        law = gain * _nearest_turn(m, actuator, drive, path.length) + bias
        force, slope = law @ (1.0, path.length, speeds[actuator]), law[2]
        if m.actuator_forcelimited[actuator]:
            slope = where(_within(force, m.actuator_forcerange[actuator]), slope, 0.0)
            force = clip(force, *m.actuator_forcerange[actuator])
        forces.append(force)
        damping.append(-slope)
        if m.actuator_trntype[actuator] == _Target.mjTRN_TENDON:
            pushes[m.actuator_trnid[actuator][0]] += force * m.actuator_gear[actuator][0]
        for dof, arm in path.arms.items():
            torques[dof] += force * arm
    for joint in (joint for joint in m.joints if m.jnt_actfrclimited[joint.number]):
        torque, limits = torques[joint.dof], m.jnt_actfrcrange[joint.number]
        torques[joint.dof] = clip(torque, *limits)
        for actuator, (target, _) in enumerate(m.actuator_trnid):
            if target == joint.number and m.actuator_trntype[actuator] in _ON_JOINTS:
                damping[actuator] = where(_within(torque, limits), damping[actuator], 0.0)
    lengths = Vec(path.length for path in paths)
    return Actuation(paths, lengths, speeds, forces, damping, Vec(torques), Vec(pushes), Vec(rates))


def _within(force: Number, limits: Vec) -> Mask:
    return (force > limits[0]) & (force < limits[1])


def _gain_and_bias(m: Model, actuator: int) -> tuple[Vec, Vec]:
    """Each has a constant, and a factor for the length and for the speed."""
    gain, bias = Vec(m.actuator_gainprm[actuator][:3]), Vec(m.actuator_biasprm[actuator][:3])
    if m.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED:
        gain = Vec((gain[0], 0.0, 0.0))
    return gain, zeros(3) if m.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE else bias


def _circle(m: Model, actuator: int) -> tuple[Mask, Number]:
    """Whether it is a servo whose length is an arc of a circle, and if so the radius."""
    kind, (first, second) = m.actuator_trntype[actuator], m.actuator_trnid[actuator]
    gear, (gain, bias) = m.actuator_gear[actuator], _gain_and_bias(m, actuator)
    if kind == _Target.mjTRN_SITE and second >= 0:
        axis, others = Vec(gear[3:]), gear[:3]
    elif kind in _ON_JOINTS and m.joints[first].kind == BALL:
        axis, others = Vec(gear[:3]), ()
    else:
        return False, 1.0
    is_fixed = m.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
    is_servo = is_fixed and m.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_AFFINE
    wraps = no(total(map(abs, (gain[0] + bias[1], *others))) > 0.0) & (axis @ axis > 0.0) & is_servo
    return wraps, sqrt(where(wraps, axis @ axis, 1.0))


def _nearest_turn(m: Model, actuator: int, target: Number, start: Number) -> Number:
    """The target, less the whole turns between it and `start` if the actuator has a circle."""
    wraps, radius = _circle(m, actuator)
    if wraps is False:
        return target
    error = rotation_vector(quaternion_about(Z, divide(target - start, radius)))[2]
    return where(wraps, start + error * radius, target)


def has_wrapping_state(m: Model) -> Mask:
    """Whether an activation is kept within half a turn of its actuator's length."""
    found: Mask = False
    for actuator, at in enumerate(m.actuator_actadr):
        found |= at >= 0 and _circle(m, actuator)[0]
    return found


def _time_constant(m: Model, actuator: int) -> Number:
    return maximum(m.actuator_dynprm[actuator][0], TINY)


def _rate(m: Model, actuator: int, activation: Number, control: Number) -> Number:
    if m.actuator_dyntype[actuator] == _Dynamics.mjDYN_INTEGRATOR:
        return control
    error = _nearest_turn(m, actuator, control, activation) - activation
    return error * divide(1.0, _time_constant(m, actuator))


def _next_activation(m: Model, actuator: int, activation: Number, rate: Number) -> Number:
    span: Number = m.opt.timestep
    if m.actuator_dyntype[actuator] == _Dynamics.mjDYN_FILTEREXACT:
        time = _time_constant(m, actuator)
        span = time * (1.0 - power(1 / math.e, divide(span, time)))
    activation += rate * span
    limited = m.actuator_actlimited[actuator]
    return clip(activation, *m.actuator_actrange[actuator]) if limited else activation


def next_activations(m: Model, lengths: Vec, act: Vec, rates: Vec) -> Vec:
    """The activations after a timestep at these rates."""
    found = []
    for actuator, (at, length) in enumerate(zip(m.actuator_actadr, lengths, strict=True)):
        if at >= 0:
            after = _next_activation(m, actuator, act[at], rates[at])
            found.append(_nearest_turn(m, actuator, after, length))
    return Vec(found)
