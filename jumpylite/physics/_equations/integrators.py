"""One timestep, by semi-implicit Euler, `implicitfast` or RK4."""

from __future__ import annotations

from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import Mask, Number, divide, no, sin_cos, sqrt, where
from jumpylite.physics._compiler.vec import Vec, pick, zeros
from jumpylite.physics._equations import sensors
from jumpylite.physics._equations.dynamics import Dynamics, Scene
from jumpylite.physics._equations.inertia import applied, factor, times_inertia
from jumpylite.physics._equations.kinematics import subtree_sums
from jumpylite.physics._equations.model import FREE, Model
from jumpylite.physics._equations.solver import is_cut_short
from jumpylite.physics._equations.vectors import (
    cross,
    quaternion_of,
    quaternion_product,
    spatial,
    unit_quaternion,
)

_Integrator = mujoco.mjtIntegrator


class Stepped(NamedTuple):
    """The new state, the dynamics that were worked out last, and whether all of them were sound.

    `acceleration` is the solver's, or for RK4 the mean over its stages. `sensed` is what
    the sensors read, if that was not in the `last` dynamics: RK4 reads them in its first stage.
    """

    q: Vec
    qd: Vec
    acceleration: Vec
    last: Dynamics
    sound: Mask
    sensed: Vec | None = None


def timestep(scene: Scene, q: Vec, qd: Vec, warm_start: Vec, advances: Mask) -> Stepped:
    """Advance by a timestep. Unless it `advances`, `last` describes the state that was given."""
    m = scene.m
    if m.opt.integrator == _Integrator.mjINT_RK4:
        return _runge_kutta(scene, q, qd, warm_start, where(advances, 4.0, 1.0))
    dynamics = Dynamics(scene, q, qd, warm_start)
    qd += _implicit_acceleration(dynamics) * m.opt.timestep
    q = moved(m, q, qd * m.opt.timestep)
    return Stepped(q, qd, dynamics.acceleration, dynamics, _is_sound(dynamics))


def within_bounds(numbers: Vec) -> Mask:
    """Whether none is NaN, or so large that MuJoCo would take it for a blow-up."""
    within: Mask = True
    for x in numbers:
        within &= abs(x) < mujoco.mjMAXVAL
    return within


def _is_sound(dynamics: Dynamics) -> Mask:
    return dynamics.solved & within_bounds(dynamics.acceleration)


def moved(m: Model, q: Vec, offset: Vec) -> Vec:
    """The positions after a displacement of each degree of freedom."""
    result = list(q)
    for kind, at, dof in zip(m.jnt_type, m.jnt_qposadr, m.jnt_dofadr, strict=True):
        for i in range(3 if kind == FREE else 1):
            result[at + i] += offset[dof + i]
        if kind == FREE:
            turn = quaternion_of(Vec(offset[dof + 3 : dof + 6]))
            result[at + 3 : at + 7] = quaternion_product(unit_quaternion(q[at + 3 : at + 7]), turn)
    return Vec(result)


def _implicit_acceleration(d: Dynamics) -> Vec:
    """The acceleration with the damping taken at the new velocity: `(M + h B) x = force`."""
    m, h = d.m, d.m.opt.timestep
    fast = m.opt.integrator == _Integrator.mjINT_IMPLICITFAST
    if not fast and m.disables("EULERDAMP"):
        return d.acceleration
    damped: Mask = fast
    driven: Mask = False
    for x in m.dof_damping:
        damped, driven = damped | (x > 0.0), driven | (x < 0.0)
    # MuJoCo leaves it explicit if none is positive. At zero, the implicit form has the right slope.
    span = where(damped | no(driven), h, 0.0)
    damping = (m.dof_damping + d.actuation.damping if fast else m.dof_damping) * span
    inertias = d.links.inertias()
    factors = factor(m, d.pose, inertias, m.dof_armature + damping)
    if is_cut_short(m):
        force = d.smooth_force() + d.constraint_force()
        result = list(pick(damped, factors.solve(force), d.acceleration))
    else:  # At the optimum the force is `M a`, which is quicker to have.
        force = times_inertia(m, d.pose, inertias, d.acceleration)
        result = list(d.acceleration - factors.solve(damping.times(d.acceleration)))
    for joint, first in enumerate(m.jnt_dofadr):
        if fast and m.jnt_type[joint] == FREE and m.tree_dofnum[m.dof_treeid[first]] == 6:
            result[first : first + 6] = _tumbling(d, m.jnt_bodyid[joint], damping, force)
    return Vec(result)


def _tumbling(d: Dynamics, body: int, damping: Vec, force: Vec) -> list[Number]:
    """For a lone free body, `implicitfast` takes the gyroscopic forces at the new velocity too."""
    m, dofs = d.m, d.m.dofs[body]
    inertia, spin = subtree_sums(m, d.links.inertias())[body], d.velocities[body].angular
    motions = [d.pose.motions[dof] for dof in dofs]

    def gyroscopic(a: Vec, b: Vec) -> Vec:
        momentum = applied(inertia, spatial(b, zeros(3)))
        return spatial(cross(a, momentum.angular), cross(a, momentum.linear))

    slopes = [gyroscopic(s.angular, spin) + gyroscopic(spin, s.angular) for s in motions]
    rows = []
    for i, (dof, motion) in enumerate(zip(dofs, motions, strict=True)):
        row = [
            motion @ (applied(inertia, other) + slope * m.opt.timestep)
            for other, slope in zip(motions, slopes, strict=True)
        ]
        row[i] += m.dof_armature[dof] + damping[dof]
        rows.append(Vec([*row, force[dof]]))
    for i in range(6):  # Gauss-Jordan elimination.
        pivot = rows[i] * divide(1.0, rows[i][i])
        rows = [pivot if j == i else row - pivot * row[i] for j, row in enumerate(rows)]
    return [row[6] for row in rows]


def _runge_kutta(scene: Scene, q: Vec, qd: Vec, warm_start: Vec, stages: Number) -> Stepped:
    m, h = scene.m, scene.m.opt.timestep
    still, sensed = zeros(m.nv), zeros(m.nsensordata * scene.senses)
    for stage in scene.flow.loop(stages, (still, still, still, still, True, sensed)):
        rate, acceleration, travel, gain, sound, sensed = stage.state
        first, last = stage.number < 0.5, stage.number > 2.5
        reach = where(first, 0.0, where(last, h, h / 2))
        offset, velocity = rate * reach, qd + acceleration * reach
        dynamics = Dynamics(scene, moved(m, q, offset), velocity, warm_start)
        rate, weight = _rate_of_offset(m, offset, velocity), where(first | last, h / 6, h / 3)
        travel, gain = travel + rate * weight, gain + dynamics.acceleration * weight
        sound &= _is_sound(dynamics)
        if scene.senses:
            sensed = pick(first, sensors.readings(dynamics), sensed)
        stage.hand_on((rate, dynamics.acceleration, travel, gain, sound, sensed))
    return Stepped(moved(m, q, travel), qd + gain, gain * (1 / h), dynamics, sound, sensed)


def _rate_of_offset(m: Model, offset: Vec, velocity: Vec) -> Vec:
    """Munthe-Kaas's correction: a free body's spin, as the rate of its rotation vector."""
    rate = list(velocity)
    for joint, first in enumerate(m.jnt_dofadr):
        if m.jnt_type[joint] == FREE:
            turned = slice(first + 3, first + 6)
            twist = cross(offset[turned], velocity[turned])
            second = cross(offset[turned], twist) * _second_order(Vec(offset[turned]))
            rate[turned] = twist * 0.5 + second + velocity[turned]
    return Vec(rate)


def _second_order(turn: Vec) -> Number:
    small = (square := turn @ turn) < 1e-4
    half = 0.5 * sqrt(where(small, 1.0, square))
    sin, cos = sin_cos(half)
    exact = divide(sin - half * cos, 4.0 * half * half * sin)
    return where(small, 1 / 12 + square * (1 / 720), exact)
