"""The forces that need no actuator: gravity and the velocity terms, springs, dampers and fluid."""

import functools
import math

import mujoco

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
from jumpylite.physics._compiler.vec import Vec, total, zeros
from jumpylite.physics._equations.inertia import applied
from jumpylite.physics._equations.kinematics import Pose, joint_forces
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.tendons import Path
from jumpylite.physics._equations.vectors import (
    cross_force,
    cross_motion,
    force_at,
    relative_turn,
    rotation_vector,
    spatial,
    velocity_at,
)


def drifts(m: Model, pose: Pose, velocities: list[Vec], qd: Vec) -> list[Vec]:
    """Each body's spatial acceleration while no joint accelerates, with gravity as a lift."""
    found = [spatial(zeros(3), -m.gravity)]
    for body in range(1, m.nbody):
        drift, carrier = found[m.body_parentid[body]], velocities[m.body_parentid[body]]
        for group in (group for joint in m.joints_in(body) for group in joint.groups):
            own, moved = zeros(6), carrier
            for dof in group:
                term = pose.motions[dof] * qd[dof]
                own, moved = own + term, moved + term
            drift, carrier = drift + cross_motion(carrier, own), moved
        found.append(drift)
    return found


def bias_force(inertia: Vec, velocity: Vec, acceleration: Vec) -> Vec:
    """The spatial force that a body needs in order to move so, by Newton and Euler."""
    return applied(inertia, acceleration) + cross_force(velocity, applied(inertia, velocity))


def springs(m: Model, q: Vec) -> Vec:
    """The forces of the joints' springs."""
    found: list[Number] = []
    for joint in m.joints:
        stretch = [q[at] - m.qpos_spring[at] for at, _ in joint.places]
        if joint.turns:
            stretch += rotation_vector(relative_turn(*map(joint.orientation, (m.qpos_spring, q))))
        found += Vec(stretch) * -m.jnt_stiffness[joint.number]
    return Vec(found)


def tendon_springs(m: Model, tendons: list[Path], qd: Vec) -> tuple[Vec, list[Number]]:
    """The force of each tendon's spring and damper, and how much less it is for more speed.

    Between two lengths the spring is slack.
    """
    forces, damping = [], list(m.tendon_damping)
    for tendon, path in enumerate(tendons):
        low, high = m.tendon_lengthspring[tendon]
        # Clipping to a single length would give it a corner, and a wrong slope.
        stretch = path.length - (low if low == high else clip(path.length, low, high))
        spring, damper = stretch * m.tendon_stiffness[tendon], path.speed(qd) * damping[tendon]
        if m.tendon_type[tendon] == mujoco.mjtTendon.mjTENDON_SPATIAL and low == 0 < high:
            # A cable only pulls: its damper can take away the spring's force, or add twice as much.
            taut = spring > TINY
            most = where(taut, spring, 1.0) * where(damper > 0.0, 2.0, 1.0)
            share = where(taut, divide(most, sqrt(most * most + damper * damper)), 0.0)
            spring, damper = where(taut, spring, 0.0), damper * share
            damping[tendon] *= share * share * share
        forces.append(-spring - damper)
    return Vec(forces), damping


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


def gravity_compensation(m: Model, pose: Pose) -> tuple[Vec, Vec]:
    """The part of its force at the joints that is passive, and the part that actuators give."""
    acts: Mask = m.flg_gravcomp
    if "body_gravcomp" in m.varied:  # MuJoCo has none unless one is positive. Zero keeps its slope.
        least, most = (functools.reduce(end, m.body_gravcomp) for end in (minimum, maximum))
        acts = (most > 0.0) | no(least < 0.0)
    if acts is False:
        return zeros(m.nv), zeros(m.nv)
    lifts = [
        external_force(m, pose, body, m.gravity * -(mass * where(acts, share, 0.0)), zeros(3))
        for body, (mass, share) in enumerate(zip(m.body_mass, m.body_gravcomp, strict=True))
    ]
    driven = [float(m.jnt_actgravcomp[joint.number]) for joint in m.joints for _ in joint.dofs]
    torques = joint_forces(m, pose, lifts)
    return torques.times([1.0 - x for x in driven]), torques.times(driven)
