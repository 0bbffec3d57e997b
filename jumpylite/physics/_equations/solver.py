"""Newton's method on the constraint problem.

The cost is made of quadratic pieces. A Newton step goes to the minimum of the piece that it starts
on, so a step that ends on the same piece has found the optimum, exactly. Its derivatives are
those of that piece's minimum, and owe nothing to the steps that led there.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow
from jumpylite.physics._compiler.numbers import Mask, Number, divide, no, sqrt, where
from jumpylite.physics._compiler.vec import Vec, pick, total, vec, zeros
from jumpylite.physics._equations.constraints import (
    Constraints,
    Contact,
    Law,
    edges,
    limited_joints,
    limited_tendons,
    rubbing_dofs,
)
from jumpylite.physics._equations.inertia import (
    Factors,
    diagonal_of,
    energy,
    factor,
    outer,
    times_inertia,
)
from jumpylite.physics._equations.islands import islands
from jumpylite.physics._equations.kinematics import Pose, joint_forces
from jumpylite.physics._equations.line_search import Line, search
from jumpylite.physics._equations.links import Links
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.pairs import candidate_geoms

_ENOUGH_FOR_TWO_LIMITS = {"iterations": 10, "ls_iterations": 5}
_MOST_ROUNDS = 100
# Whole steps nearly always settle in so many rounds. They can cycle, so later ones are searched.
_BOLD_ROUNDS = 4


class Problem(NamedTuple):
    """The links, the smooth forces at the joints and on the bodies, and the constraints."""

    flow: Flow
    m: Model
    pose: Pose
    links: Links
    torques: Vec
    forces: list[Vec]
    constraints: Constraints

    def unconstrained(self) -> Vec:
        factors = factor(self.m, self.pose, self.links.inertias(), self.m.dof_armature)
        return factors.solve(self.torques, self.forces)


class Hessian(NamedTuple):
    """That of one piece. Its inverse lacks `weight * outer(response, response)` for each update."""

    factors: Factors
    updates: Iterable[tuple[Vec, Number]]


def is_simple(m: Model) -> bool:
    """Whether the only constraints are at most two joint limits."""
    return len(limited_joints(m)) <= 2 and not (
        rubbing_dofs(m) or limited_tendons(m) or len(candidate_geoms(m))
    )


def is_cut_short(m: Model) -> bool:
    """Whether the model gives Newton's method too few iterations to be sure to converge."""
    return m.stops_short(**_ENOUGH_FOR_TWO_LIMITS) if is_simple(m) else m.stops_short()


def solve(p: Problem, warm_start: Vec) -> tuple[Vec, Mask]:
    """The acceleration, and whether it was found."""
    if not p.constraints.rows.most:
        return p.unconstrained(), True
    if is_cut_short(p.m):
        return _as_far_as_mujoco(p, warm_start), True
    if not is_simple(p.m):
        return _to_the_optimum(p, simple=False)
    # Two joint limits make four pieces, and whole steps visit none of them twice.
    stopped = p.flow.sums([zeros(p.m.nv)])
    for _ in p.flow.when(past := p.constraints.past_a_limit()):
        stopped.add(0, _to_the_optimum(p, simple=True)[0])
    return pick(past, stopped[0], p.unconstrained()), True


def _to_the_optimum(p: Problem, simple: bool) -> tuple[Vec, Mask]:
    # The start does not change the result. A row is most likely to stay as it was last seen, and
    # a new one to be ruled by its reference acceleration. A warm start does no better.
    for laws, aref, memory, slot, _ in p.constraints.groups():
        seen = zip(laws, memory[slot], aref, strict=True)
        memory[slot] = Vec(
            where((law.stiffness > 0.0) & no(abs(x) > 0.0), -a, x) for law, x, a in seen
        )

    for turn in p.flow.loop(4.0 if simple else float(_MOST_ROUNDS), (zeros(p.m.nv), True)):
        guess, going = turn.state
        whole, hessian = _newton_step(p)
        result, flags = p.flow.sums([whole]), p.flow.sums([zeros(2)])
        for _ in p.flow.when(wary := not simple and going & (turn.number > _BOLD_ROUNDS - 0.5)):
            step, line = whole - guess, _line(p, guess, whole)
            # A row that is just at its corner may change sides for ever, by rounding alone.
            rounding = where(turn.number < _MOST_ROUNDS / 2, 1e-22, 1e-10)  # In 64-bit, or in 32.
            stalled = wary & (step @ step < rounding * (1.0 + guess @ guess))
            length, _ = search(p.flow, line, 1e-9 * line.decrement, 20, wary & no(stalled))
            cut = where(wary & no(stalled), 1.0 - length, 0.0)
            result.add(0, step * -cut)
            flags.add(0, vec(where(stalled, 1.0, 0.0), abs(cut)))
        stalled, shortened = (flag > 0.0 for flag in flags[0])
        acceleration = result[0]
        going = _move_to(p, acceleration, going & no(stalled)) | shortened
        turn.hand_on((acceleration, going), going)
    correction = functools.partial(_correction, p, hessian, acceleration)
    return p.flow.with_slopes_of(acceleration, correction), no(going)


def _correction(p: Problem, hessian: Hessian, optimum: Vec) -> Vec:
    """A Newton step from the optimum. It is zero, and changes with the problem as the optimum does.

    The Hessian can be held, because its own change would multiply forces that are in balance.
    """
    m, held = p.m, p.flow.held
    torques, contacts = p.constraints.forces(optimum := held(optimum))
    loads = [smooth + contact for smooth, contact in zip(p.forces, contacts, strict=True)]
    excess = p.torques + torques + joint_forces(m, p.pose, loads)
    excess -= times_inertia(m, p.pose, p.links.inertias(), optimum)

    give, reaction = hessian.factors.give, hessian.factors.reaction
    factors = hessian.factors._replace(
        pose=p.pose._replace(motions=list(map(held, p.pose.motions))),
        give=dict(zip(give, held(give.values()), strict=True)),
        reaction={dof: held(force) for dof, force in reaction.items()},
    )
    step = p.flow.sums([factors.solve(excess)])
    for response, weight in hessian.updates:
        response, (weight,) = held(response), held([weight])
        step.add(0, response * -(weight * (response @ excess)))
    return step[0]


def _as_far_as_mujoco(p: Problem, warm_start: Vec) -> Vec:
    """Follow MuJoCo's start, line search and stop."""
    start, opt = p.unconstrained(), p.m.opt
    if not p.m.disables("WARMSTART"):
        warm, cold = p.constraints.cost(warm_start, start)
        warm += energy(p.m, p.pose, p.links.inertias(), warm_start - start)
        start = pick(warm > cold, start, warm_start)
    # Each island has a search and a stop of its own. A Newton step serves them all.
    parts, masses = islands(p.constraints), diagonal_of(p.m, p.pose, p.links.inertias())
    table = p.flow.table(parts)
    for turn in p.flow.loop(float(opt.iterations), (start, Vec([1.0] * p.m.nv))):
        guess, unfinished = turn.state
        _move_to(p, guess, total(unfinished) > 0.5)
        onset = p.constraints.onset_of_friction(guess)
        whole, _ = _newton_step(p._replace(torques=p.torques + onset))
        results, still = p.flow.sums([guess]), p.flow.sums([zeros(p.m.nv)])
        for part in table:
            step, tolerance = (whole - guess).times(part), opt.tolerance * (masses @ part)
            line = _line(p, guess, guess + step)
            going = (part @ unfinished > 0.5) & (
                (turn.number < 0.5) | (0.5 * line.decrement > tolerance)
            )
            flat = tolerance * opt.ls_tolerance * sqrt(step @ step)
            length, gain = search(p.flow, line, flat, opt.ls_iterations, going)
            move = step * where(going, length, 0.0)
            # A start that is the optimum already is kept, where any start beside it would be moved.
            idle = going & (step @ step < 1e-20 * (1.0 + guess @ guess))
            results.add(0, p.flow.with_slopes_of(move, functools.partial(pick, idle, step, move)))
            still.add(0, part * where(going & (gain > tolerance), 1.0, 0.0))
        result, unfinished = results[0], still[0]
        turn.hand_on((result, unfinished), total(unfinished) > 0.5)
    return result


def _move_to(p: Problem, acceleration: Vec, wanted: Mask) -> Mask:
    """Remember the rows' residuals there, and tell whether that is on another piece."""
    changes = p.flow.sums([vec(0.0)])
    for laws, _, memory, slot, (residuals,) in p.constraints.groups(acceleration):
        old = memory[slot]
        rows = zip(laws, residuals, old, strict=True)
        memory[slot] = new = Vec(where(wanted & (law.stiffness > 0.0), x, y) for law, x, y in rows)
        differs: Mask = False
        for law, x, y in zip(laws, new, old, strict=True):
            differs |= law.differs(x, y)
        changes.add(0, vec(where(differs, 1.0, 0.0)))
    return changes[0][0] > 0.0


def _newton_step(p: Problem) -> tuple[Vec, Hessian]:
    """The minimum of the quadratic piece that the rows were last seen on, and its Hessian."""
    m, constraints = p.m, p.constraints
    diagonal, torques = list(m.dof_armature), list(p.torques)
    for row, residual in zip(constraints.joints(), constraints.rows.at_joints[0], strict=True):
        slope = row.law.slope(residual)
        diagonal[row.dof] += slope
        torques[row.dof] += row.sign * (slope * row.aref + row.law.offset(residual))

    seen = constraints.rows.at_ground
    added = ((x.link, *_as_inertia(x, seen[x.slot])) for x in constraints.ground)
    inertias, forces = p.links.loaded(added)
    factors = factor(m, p.pose, inertias, diagonal)
    return _with_mutual_contacts(p, factors, factors.solve(torques, forces))


def _as_inertia(contact: Contact, residuals: Vec) -> tuple[Vec, Vec]:
    """The edges that push, as an inertia that is added to the link and a force on it."""
    slopes = [contact.law.slope(residual) for residual in residuals]
    normal, *sides = contact.axes
    weighted = [normal * total(slopes)]
    for side, one, other in zip(sides, slopes[::2], slopes[1::2], strict=False):
        weighted[0] += side * (one - other)
        weighted.append(normal * (one - other) + side * (one + other))
    inertia, force = zeros(21), zeros(6)
    for axis, column, aref in zip(contact.axes, weighted, contact.aref, strict=True):
        inertia, force = inertia + outer(axis, column), force + column * aref
    return inertia, force


def _with_mutual_contacts(p: Problem, factors: Factors, without: Vec) -> tuple[Vec, Hessian]:
    """Take in the contacts between bodies one row at a time, by the Sherman-Morrison formula."""
    flow, rows = p.flow, p.constraints.rows
    if not rows.mutual.capacity:
        return without, Hessian(factors, ())
    result = flow.memory(1, p.m.nv)
    result[0] = without
    taken: Bag[tuple[Vec, Number]]
    taken = flow.bag(rows.mutual.capacity * rows.mutual.edges, like=(without, 0.0))
    for contact in p.constraints.mutual:
        slopes = map(contact.law.slope, rows.at_mutual[contact.slot])
        each = zip(edges(contact.axes), edges(contact.aref), slopes, strict=True)
        for jacobian, aref, slope in flow.table(list(each)):
            for _ in flow.when(slope > 0.0):
                responses = flow.sums([factors.solve(jacobian)])
                for earlier, weight in taken:
                    responses.add(0, earlier * -(weight * (earlier @ jacobian)))
                response, so_far = responses[0], result[0]
                weight = divide(slope, 1.0 + slope * (jacobian @ response))
                result[0] = so_far + response * (weight * (aref - jacobian @ so_far))
                taken.append((response, weight))
    return result[0], Hessian(factors, taken)


def _line(p: Problem, guess: Vec, whole: Vec) -> Line:
    """The cost from `guess` toward the end of its Newton step."""
    curvature: Number = 2.0 * energy(p.m, p.pose, p.links.inertias(), whole - guess)
    rows: Bag[tuple[Law, Number, Number]]
    rows = p.flow.bag(p.constraints.rows.most, like=(Law(0.0), 0.0, 0.0))
    for group in p.constraints.groups(guess, whole):
        for law, start, end in zip(group.laws, *group.residuals, strict=True):
            for _ in p.flow.when(law.stiffness > 0.0):
                rows.append((Law(*law), start, end - start))
    return Line(p.flow, rows, curvature)
