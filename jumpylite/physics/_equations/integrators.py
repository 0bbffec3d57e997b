"""One timestep, by semi-implicit Euler, `implicitfast` or RK4."""

from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import Mask, Number, divide, no, sin_cos, sqrt, where
from jumpylite.physics._compiler.vec import Vec, pick, zeros
from jumpylite.physics._equations import sensors
from jumpylite.physics._equations.actuators import has_wrapping_state, next_activations
from jumpylite.physics._equations.dynamics import Dynamics, Scene
from jumpylite.physics._equations.inertia import Factors, applied, factor, times_inertia
from jumpylite.physics._equations.joints import FREE
from jumpylite.physics._equations.kinematics import subtree_sums
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.solver import is_cut_short
from jumpylite.physics._equations.vectors import cross, quaternion_of, quaternion_product, spatial

_Integrator = mujoco.mjtIntegrator
# A damping that joins several degrees of freedom, and the Jacobian of what it acts along.
_Damper = tuple[Number, Vec]


class Stepped(NamedTuple):
    """The new state, the dynamics that were worked out last, and whether all of them were sound.

    `acceleration` is the solver's, or for RK4 the mean over its stages. `sensed` is what
    the sensors read, if that was not in the `last` dynamics: RK4 reads them in its first stage.
    """

    q: Vec
    qd: Vec
    act: Vec
    acceleration: Vec
    last: Dynamics
    sound: Mask
    sensed: Vec | None = None


def timestep(scene: Scene, q: Vec, qd: Vec, act: Vec, warm_start: Vec, advances: Mask) -> Stepped:
    """Advance by a timestep. Unless it `advances`, `last` describes the state that was given."""
    m = scene.m
    if m.opt.integrator == _Integrator.mjINT_RK4:
        return _runge_kutta(scene, q, qd, act, warm_start, where(advances, 4.0, 1.0))
    dynamics = Dynamics(scene, q, qd, act, warm_start)
    qd += _implicit_acceleration(dynamics) * m.opt.timestep
    q = moved(m, q, qd * m.opt.timestep)
    act = next_activations(m, dynamics.actuation.lengths, act, dynamics.actuation.rates)
    return Stepped(q, qd, act, dynamics.acceleration, dynamics, _is_sound(dynamics))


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
    for joint in m.joints:
        for at, dof in joint.places:
            result[at] += offset[dof]
        if joint.turns:
            turn = quaternion_of(Vec(offset[joint.spin]))
            result[joint.quaternion] = quaternion_product(joint.orientation(q), turn)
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
    damping, dampers = _dampers(d) if fast else (m.dof_damping * span, [])
    inertias = d.links.inertias()
    factors = factor(m, d.pose, inertias, m.dof_armature + damping)
    if is_cut_short(m):
        force = d.smooth_force() + d.constraint_force()
        result = list(pick(damped, _solve(factors, dampers, force), d.acceleration))
    else:  # At the optimum the force is `M a`, which is quicker to have.
        force = times_inertia(m, d.pose, inertias, d.acceleration)
        drag = damping.times(d.acceleration)
        for strength, arms in dampers:
            drag += arms * (strength * (arms @ d.acceleration))
        result = list(d.acceleration - _solve(factors, dampers, drag))
    for joint in m.joints:
        if fast and joint.kind == FREE and m.tree_dofnum[m.dof_treeid[joint.dof]] == 6:
            result[joint.dof : joint.dofs.stop] = _tumbling(d, joint.body, damping, dampers, force)
    return Vec(result)


def _dampers(d: Dynamics) -> tuple[Vec, list[_Damper]]:
    """`h B` for `implicitfast`: its terms on one degree of freedom each, and the others.

    MuJoCo leaves explicit the tendons and actuators that join two branches, or two trees.
    """
    m, h = d.m, d.m.opt.timestep
    diagonal, others = list(m.dof_damping), []
    strengths, paths = (*d.tendon_damping, *d.actuation.damping), (*d.tendons, *d.actuation.paths)
    for strength, path in zip(strengths, paths, strict=True):
        if len(path.arms) == 1:
            ((dof, arm),) = path.arms.items()
            diagonal[dof] += strength * arm * arm
        elif path.arms and path.arms.keys() <= set(m.chain[m.dof_bodyid[max(path.arms)]]):
            others.append((strength * h, path.jacobian(m.nv)))
    return Vec(diagonal) * h, others


def _solve(factors: Factors, dampers: list[_Damper], force: Vec) -> Vec:
    """Take in the dampers one at a time, by the Sherman-Morrison formula."""
    result = factors.solve(force)
    taken: list[tuple[Vec, Number]] = []
    for strength, arms in dampers:
        response = factors.solve(arms)
        for earlier, weight in taken:
            response -= earlier * (weight * (earlier @ arms))
        weight = divide(strength, 1.0 + strength * (arms @ response))
        result -= response * (weight * (arms @ result))
        taken.append((response, weight))
    return result


def _tumbling(
    d: Dynamics, body: int, damping: Vec, dampers: list[_Damper], force: Vec
) -> list[Number]:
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
        for strength, arms in dampers:
            row = [x + strength * arms[dof] * arms[j] for x, j in zip(row, dofs, strict=True)]
        rows.append(Vec([*row, force[dof]]))
    for i in range(6):  # Gauss-Jordan elimination.
        pivot = rows[i] * divide(1.0, rows[i][i])
        rows = [pivot if j == i else row - pivot * row[i] for j, row in enumerate(rows)]
    return [row[6] for row in rows]


def _runge_kutta(
    scene: Scene, q: Vec, qd: Vec, act: Vec, warm_start: Vec, stages: Number
) -> Stepped:
    m, h = scene.m, scene.m.opt.timestep
    still, sensed = (zeros(m.nv), zeros(m.nv), zeros(m.na)), zeros(m.nsensordata * scene.senses)
    # The rates and their sums are those of the positions, the velocities and the activations.
    for stage in scene.flow.loop(stages, (still, still, True, sensed, zeros(m.nu))):
        rates, sums, sound, sensed, lengths = stage.state
        first, last = stage.number < 0.5, stage.number > 2.5
        reach = where(first, 0.0, where(last, h, h / 2))
        offset, velocity = rates[0] * reach, qd + rates[1] * reach
        d = Dynamics(scene, moved(m, q, offset), velocity, act + rates[2] * reach, warm_start)
        rates = _rate_of_offset(m, offset, velocity), d.acceleration, d.actuation.rates
        weight = where(first | last, h / 6, h / 3)
        sums = tuple(so_far + rate * weight for so_far, rate in zip(sums, rates, strict=True))
        sound &= _is_sound(d)
        if scene.senses:
            sensed = pick(first, sensors.readings(d), sensed)
        lengths = pick(first, d.actuation.lengths, lengths)
        stage.hand_on((rates, sums, sound, sensed, lengths))
    travel, gain, rise = sums
    # To wrap an activation, MuJoCo puts back the lengths of the first stage, and leaves them so.
    lengths = pick(has_wrapping_state(m), lengths, d.actuation.lengths)
    d.actuation = d.actuation._replace(lengths=lengths)
    act = next_activations(m, lengths, act, rise * (1 / h))
    return Stepped(moved(m, q, travel), qd + gain, act, gain * (1 / h), d, sound, sensed)


def _rate_of_offset(m: Model, offset: Vec, velocity: Vec) -> Vec:
    """Munthe-Kaas's correction: a joint's spin, as the rate of its rotation vector."""
    rate = list(velocity)
    for spin in (joint.spin for joint in m.joints if joint.turns):
        twist = cross(offset[spin], velocity[spin])
        second = cross(offset[spin], twist) * _second_order(Vec(offset[spin]))
        rate[spin] = twist * 0.5 + second + velocity[spin]
    return Vec(rate)


def _second_order(turn: Vec) -> Number:
    small = (square := turn @ turn) < 1e-4
    half = 0.5 * sqrt(where(small, 1.0, square))
    sin, cos = sin_cos(half)
    exact = divide(sin - half * cos, 4.0 * half * half * sin)
    return where(small, 1 / 12 + square * (1 / 720), exact)
