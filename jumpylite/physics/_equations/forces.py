"""The smooth forces: gravity and the velocity terms, springs, dampers, fluid and actuators."""

from __future__ import annotations

import math
from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import TINY, Number, clip, divide, maximum, sqrt, where
from jumpylite.physics._compiler.vec import Vec, total, vec, zeros
from jumpylite.physics._equations.inertia import applied
from jumpylite.physics._equations.kinematics import Pose
from jumpylite.physics._equations.model import FREE, Model
from jumpylite.physics._equations.tendons import Path, joint_path
from jumpylite.physics._equations.vectors import (
    cross_force,
    cross_motion,
    force_at,
    quaternion_product,
    rotation_vector,
    spatial,
    unit_quaternion,
    velocity_at,
)


def drifts(m: Model, pose: Pose, velocities: list[Vec], qd: Vec) -> list[Vec]:
    """Each body's spatial acceleration while no joint accelerates, with gravity as a lift."""
    found = [spatial(zeros(3), -m.gravity)]
    for body in range(1, m.nbody):
        drift, carrier = found[m.body_parentid[body]], velocities[m.body_parentid[body]]
        for joint in m.joints(body):
            first = m.jnt_dofadr[joint]
            # A free joint's three axes of rotation turn together, and none carries another.
            groups = ((0, 1, 2), (3, 4, 5)) if m.jnt_type[joint] == FREE else ((0,),)
            for group in groups:
                own, moved = zeros(6), carrier
                for dof in group:
                    term = pose.motions[first + dof] * qd[first + dof]
                    own, moved = own + term, moved + term
                drift, carrier = drift + cross_motion(carrier, own), moved
        found.append(drift)
    return found


def bias_force(inertia: Vec, velocity: Vec, acceleration: Vec) -> Vec:
    """The spatial force that a body needs in order to move so, by Newton and Euler."""
    return applied(inertia, acceleration) + cross_force(velocity, applied(inertia, velocity))


def springs(m: Model, q: Vec) -> Vec:
    """The forces of the joints' springs."""
    found = list(zeros(m.nv))
    for joint, (at, dof) in enumerate(zip(m.jnt_qposadr, m.jnt_dofadr, strict=True)):
        stretch = [
            q[at + i] - m.qpos_spring[at + i] for i in range(3 if m.jnt_type[joint] == FREE else 1)
        ]
        if m.jnt_type[joint] == FREE:
            w, *axis = unit_quaternion(m.qpos_spring[at + 3 : at + 7])
            turned = quaternion_product(vec(w, *-Vec(axis)), unit_quaternion(q[at + 3 : at + 7]))
            stretch += rotation_vector(turned)
        found[dof : dof + len(stretch)] = Vec(stretch) * -m.jnt_stiffness[joint]
    return Vec(found)


def tendon_springs(m: Model, tendons: list[Path], qd: Vec) -> Vec:
    """The force of each tendon's spring and damper. Between two lengths the spring is slack."""
    found = []
    for tendon, path in enumerate(tendons):
        low, high = m.tendon_lengthspring[tendon]
        # Clipping to a single length would give it a corner, and a wrong slope.
        stretch = path.length - (low if low == high else clip(path.length, low, high))
        spring = stretch * m.tendon_stiffness[tendon]
        damper = path.speed(qd) * m.tendon_damping[tendon]
        if m.tendon_type[tendon] == mujoco.mjtTendon.mjTENDON_SPATIAL and low == 0 < high:
            found.append(-_cable_tension(spring, damper))
        else:
            found.append(-spring - damper)
    return Vec(found)


def _cable_tension(spring: Number, damper: Number) -> Number:
    """A cable only pulls: its damper can take away the spring's force, or add twice as much."""
    taut = spring > TINY
    most = where(taut, spring, 1.0) * where(damper > 0.0, 2.0, 1.0)
    return where(taut, spring + divide(most * damper, sqrt(most * most + damper * damper)), 0.0)


def external_force(m: Model, pose: Pose, body: int, force: Vec, torque: Vec) -> Vec:
    """The spatial force of a force at a body's centre of mass, and a torque."""
    centre = pose.frames[body].place(m.inertial_frame(body)).pos
    return force_at(centre, force) + spatial(torque, zeros(3))


def fluid_force(m: Model, pose: Pose, body: int, velocity: Vec) -> Vec:
    """Viscous and quadratic drag on the box that has the body's mass and inertia."""
    viscosity, density = max(m.opt.viscosity, 0.0), max(m.opt.density, 0.0)
    if not (viscosity > 0 or density > 0):
        return zeros(6)
    mass, moments = m.body_mass[body], m.body_inertia[body]
    scale = divide(6.0, maximum(mass, TINY))
    sides = [sqrt(maximum(total(moments) - 2.0 * moment, TINY) * scale) for moment in moments]
    sides = [where(mass < TINY, 0.0, side) for side in sides]
    diameter = total(sides) * (1 / 3)
    centre, axes = pose.frames[body].place(m.inertial_frame(body))
    spin = axes.turn_back(velocity.angular)
    flow = axes.turn_back(velocity_at(centre, velocity) - m.opt.wind.tolist())
    force, torque = [], []
    for i in range(3):
        a, b = sides[i - 1], sides[i - 2]
        drag = 3 * math.pi * viscosity * diameter + 0.5 * density * a * b * abs(flow[i])
        force.append(-drag * flow[i])
        viscous = math.pi * viscosity * diameter * diameter * diameter
        paddle = density / 64 * sides[i] * (a * a * a * a + b * b * b * b)
        torque.append(-(viscous + paddle * abs(spin[i])) * spin[i])
    return external_force(m, pose, body, axes.turn(force), axes.turn(torque))


class Actuation(NamedTuple):
    """What the actuators do.

    Attributes:
        lengths, speeds, forces: those of each actuator.
        torques, pushes: their forces at the joints, and the part that goes along each tendon.
        damping: at each degree of freedom, how much less they push for a unit more of speed.
    """

    lengths: list[Number]
    speeds: list[Number]
    forces: list[Number]
    torques: Vec
    pushes: Vec
    damping: Vec


def _limited(force: Number, slope: Number, limits: Vec) -> tuple[Number, Number]:
    return clip(force, *limits), where((force > limits[0]) & (force < limits[1]), slope, 0.0)


def actuate(m: Model, q: Vec, qd: Vec, tendons: list[Path], ctrl: Vec) -> Actuation:
    """The forces of actuators that have no state, and drive one joint or one tendon each."""
    lengths, speeds, forces = [], [], []
    torques, damping, pushes = list(zeros(m.nv)), list(zeros(m.nv)), list(zeros(m.ntendon))
    for actuator, control in enumerate(ctrl):
        target, gear = m.actuator_trnid[actuator][0], m.actuator_gear[actuator][0]
        on_joint = m.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_JOINT
        path = (joint_path(m, target, q) if on_joint else tendons[target]).geared(gear)
        if m.actuator_ctrllimited[actuator] and not m.disables("CLAMPCTRL"):
            control = clip(control, *m.actuator_ctrlrange[actuator])
        gain, bias = Vec(m.actuator_gainprm[actuator][:3]), Vec(m.actuator_biasprm[actuator][:3])
        if m.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED:
            gain = Vec((gain[0], 0.0, 0.0))
        if m.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE:
            bias = zeros(3)
        law = gain * control + bias
        lengths.append(path.length)
        speeds.append(path.speed(qd))
        force, slope = law @ (1.0, lengths[-1], speeds[-1]), law[2]
        if m.actuator_forcelimited[actuator]:
            force, slope = _limited(force, slope, m.actuator_forcerange[actuator])
        forces.append(force)
        if not on_joint:
            pushes[target] += force * gear
        for dof, arm in path.arms.items():
            torques[dof] += force * arm
            damping[dof] -= slope * arm * arm
    for joint, dof in enumerate(m.jnt_dofadr):
        if m.jnt_actfrclimited[joint]:
            torques[dof], damping[dof] = _limited(
                torques[dof], damping[dof], m.jnt_actfrcrange[joint]
            )
    return Actuation(lengths, speeds, forces, Vec(torques), Vec(pushes), Vec(damping))
