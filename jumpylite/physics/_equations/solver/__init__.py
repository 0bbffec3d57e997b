"""Newton's method on the constraint problem.

A Newton step takes each constraint for linear, and goes to the minimum of that problem. If all are
on the same linear piece where it ends, it has found the optimum, exactly. A cone that slides is not
linear, and takes steps until the difference is negligible. The derivatives are those of the
optimum, and owe nothing to the steps that led there.
"""

import collections
import functools
import itertools
from collections.abc import Iterable

from jumpylite.physics._compiler.flow import Bag
from jumpylite.physics._compiler.numbers import Mask, Number, no, sqrt, where
from jumpylite.physics._compiler.vec import Vec, pick, total, vec, zeros
from jumpylite.physics._equations.collision.pairs import candidate_geoms
from jumpylite.physics._equations.constraints import count_rows
from jumpylite.physics._equations.constraints.contacts import Contact
from jumpylite.physics._equations.constraints.laws import Clipped, Cone, Pyramid
from jumpylite.physics._equations.constraints.limits import limited_joints, rubbing_dofs
from jumpylite.physics._equations.constraints.materials import is_elliptic
from jumpylite.physics._equations.inertia import Composite
from jumpylite.physics._equations.kinematics import joint_forces
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.solver.islands import islands
from jumpylite.physics._equations.solver.line_search import Line, Term, search
from jumpylite.physics._equations.solver.problem import Inverse, Problem

_ENOUGH_FOR_TWO_LIMITS = {"iterations": 10, "ls_iterations": 5}
_MOST_ROUNDS = 100
# Whole steps nearly always settle in so many rounds. They can cycle, so later ones are searched.
_BOLD_ROUNDS, _BOLD_ROUNDS_IF_TAMED = 4, 10
# A row that is just at its corner may change sides for ever, by rounding alone. From each of these
# rounds on, a step counts as none if its square is this share of the acceleration's. The first are
# for 64 bits, or for the 32 that JAX may run them in.
_STALLED = {0.0: 1e-22, 50.0: 1e-10}, {0.0: 1e-11, 15.0: 1e-9, 25.0: 1e-7, 50.0: 1e-5}
_IDLE = 1e-20, 1e-10


def is_simple(m: Model) -> bool:
    """Whether the only constraints are at most two joint limits."""
    return len(limited_joints(m)) == count_rows(m) <= 2 and not len(candidate_geoms(m))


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
    # A row is most likely to stay as it was last seen, and a new one to be ruled by its reference
    # acceleration. A warm start does no better.
    for group in p.constraints.groups():
        for (_, _, aref, law, slot), memory, _ in group:
            seen = zip(memory[slot], aref, strict=True)
            memory[slot] = Vec(
                where((law.stiffness > 0.0) & no(abs(x) > 0.0), -a, x) for x, a in seen
            )

    bold = _BOLD_ROUNDS_IF_TAMED if is_elliptic(p.m) or rubbing_dofs(p.m) else _BOLD_ROUNDS
    for turn in p.flow.loop(4.0 if simple else float(_MOST_ROUNDS), (zeros(p.m.nv), True)):
        guess, going = turn.state
        # Derivatives need the Hessian of the last round in every lane.
        whole, inverse = p.newton_step(going | p.flow.differentiates)
        result, flags = p.flow.sums([whole]), p.flow.sums([zeros(2)])
        for _ in p.flow.when(wary := not simple and going & (turn.number > bold - 0.5)):
            step, end = whole - guess, whole
            if p.flow.narrow:  # A step from the imbalance is wrong only by a share of itself.
                end = guess + (step := inverse(_imbalance(p, guess)))
                result.add(0, pick(wary, end - whole, zeros(p.m.nv)))
            everything = Vec([1.0] * p.m.ntree)
            line = Line(p.flow, _terms(p, end), everything, step @ p.times_inertia(step))
            rounding: Number = 0.0
            for since, share in _STALLED[p.flow.narrow].items():
                rounding = where(turn.number < since, rounding, share) if since else share
            stalled = wary & (step @ step < (least := rounding * (1.0 + guess @ guess)))
            length, _ = search(p.flow, line, 1e-9 * line.decrement, 20, wary & no(stalled))
            cut = where(wary & no(stalled), 1.0 - length, 0.0)
            result.add(0, step * -cut)
            shortened = cut * cut * (step @ step) > least
            flags.add(0, vec(where(stalled, 1.0, 0.0), where(shortened, 1.0, 0.0)))
        stalled, shortened = (flag > 0.0 for flag in flags[0])
        acceleration = pick(going, result[0], guess)
        going = _move_to(p, acceleration, going & no(stalled), turn.number < bold - 1.5) | shortened
        turn.hand_on((acceleration, going), going)
    correction = functools.partial(_correction, p, inverse, acceleration)
    return p.flow.with_slopes_of(acceleration, correction), no(going)


def _correction(p: Problem, inverse: Inverse, optimum: Vec) -> Vec:
    """A Newton step from the optimum. It is zero, and changes with the problem as the optimum does.

    The Hessian can be held, because its own change would multiply forces that are in balance.
    """
    if is_elliptic(p.m):  # A cone's Hessian has changed a little over the last step.
        _, inverse = p.newton_step()
    return inverse(_imbalance(p, p.flow.held(optimum)))


def _imbalance(p: Problem, acceleration: Vec) -> Vec:
    """The forces at the joints that are left over at this acceleration."""
    torques, _, contacts = p.constraints.forces(acceleration)
    loads = [smooth + contact for smooth, contact in zip(p.forces, contacts, strict=True)]
    excess = p.torques + torques + joint_forces(p.m, p.pose, loads)
    return excess - p.times_inertia(acceleration)


def _as_far_as_mujoco(p: Problem, warm_start: Vec) -> Vec:
    """Follow MuJoCo's start, line search and stop."""
    start, opt, inertia = p.unconstrained(), p.m.opt, Composite(p.m, p.pose, p.links.inertias())
    if not p.m.disables("WARMSTART"):
        warm, cold = p.constraints.cost(warm_start, start)
        warm += 0.5 * total(inertia.square(warm_start - start))
        start = pick(warm > cold, start, warm_start)
    # Each island has a search and a stop of its own. A Newton step serves them all.
    table = p.flow.table(islands(p.constraints))
    for turn in p.flow.loop(float(opt.iterations), (start, Vec([1.0] * p.m.ntree))):
        guess, unfinished = turn.state
        _move_to(p, guess, wanted := total(unfinished) > 0.5)
        onset = p.constraints.onset_of_friction(guess)
        whole, _ = p._replace(torques=p.torques + onset).newton_step(wanted)
        terms, squares = _terms(p, whole), inertia.square(whole - guess)
        results, still = p.flow.sums([guess]), p.flow.sums([zeros(p.m.ntree)])
        for island in (x for x in table for _ in p.flow.when(x @ unfinished > 0.5)):
            part = [island[tree] for tree in p.m.dof_treeid]
            step, tolerance = (whole - guess).times(part), opt.tolerance * (inertia.diagonal @ part)
            line = Line(p.flow, terms, island, squares @ part)
            going = (island @ unfinished > 0.5) & (
                (turn.number < 0.5) | (0.5 * line.decrement > tolerance)
            )
            flat = tolerance * opt.ls_tolerance * sqrt(step @ step)
            length, gain = search(p.flow, line, flat, opt.ls_iterations, going)
            move = step * where(going, length, 0.0)
            # A start that is the optimum already is kept, where any start beside it would be moved.
            idle = going & (step @ step < _IDLE[p.flow.narrow] * (1.0 + guess @ guess))
            results.add(0, p.flow.with_slopes_of(move, functools.partial(pick, idle, step, move)))
            still.add(0, island * where(going & (gain > tolerance), 1.0, 0.0))
        result, unfinished = results[0], still[0]
        turn.hand_on((result, unfinished), total(unfinished) > 0.5)
    return result


def _move_to(p: Problem, acceleration: Vec, wanted: Mask, tames: Mask = False) -> Mask:
    """Remember the residuals there, and tell whether the linear laws of before are wrong there."""
    changes = p.flow.sums([vec(0.0)])
    for group in p.constraints.groups(acceleration):
        differs: Mask = False
        for (*_, law, slot), memory, (residuals,) in group:
            new = pick(wanted & (law.stiffness > 0.0), residuals, old := memory[slot])
            memory[slot] = pick(tames, law.tamed(old, new), new)
            differs |= law.differs(old, new, p.flow.narrow)
        changes.add(0, vec(where(differs, 1.0, 0.0)))
    return wanted & (changes[0][0] > 0.0)


def _terms(p: Problem, whole: Vec) -> list[Iterable[Term]]:
    """The constraints that act, on the way from where they were last seen to `whole`."""
    flow, m = p.flow, p.m
    trees = flow.table([m.body_treeid[body] for body in m.links])
    shapes = itertools.product((Clipped, Pyramid, Cone), (1, 3, 4, 6))
    bags: dict[tuple, Bag[Term]] = {shape: flow.bag(p.constraints.rows.most) for shape in shapes}
    for group in p.constraints.groups(whole):
        found = collections.defaultdict(list)
        for (on, *_, law, slot), memory, (end,) in group:
            tree = trees[on.link] if type(on) is Contact else m.dof_treeid[max(on.arms, default=0)]
            cost, *_ = law.along(start := memory[slot], zeros(len(end)))
            found[type(law), len(end)].append(Term(law, start, end - start, cost, tree))
        for shape, terms in found.items():
            for term in flow.table(terms):
                for _ in flow.when(term.law.stiffness > 0.0):
                    bags[shape].append(term)
    return list(bags.values())
