"""The constraint problem, and its minimum if each constraint were linear."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow, Memory
from jumpylite.physics._compiler.numbers import Index, Number, divide
from jumpylite.physics._compiler.vec import Vec, zeros
from jumpylite.physics._equations.constraints import Constraints
from jumpylite.physics._equations.constraints.constraint import Constraint
from jumpylite.physics._equations.constraints.contacts import Contact
from jumpylite.physics._equations.inertia import Factors, factor, outer, times_inertia
from jumpylite.physics._equations.kinematics import Pose, joint_forces
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.solver.cholesky import Cholesky
from jumpylite.physics._equations.solver.links import Links

# Solves with a Hessian, through which no derivative passes.
Inverse = Callable[[Vec], Vec]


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

    def times_inertia(self, rates: Vec) -> Vec:
        return times_inertia(self.m, self.pose, self.links.inertias(), rates)

    def newton_step(self) -> tuple[Vec, Inverse]:
        """The minimum under the linear laws at the residuals that were last seen, and its Hessian.

        A contact with the ground only adds to the inertia of its link, and a row on one joint to
        that joint's armature, so the articulated-body algorithm serves for them. It also does for
        contacts without friction within a single tree, which are few. All else needs `Cholesky`.
        """
        m, c = self.m, self.constraints
        mutual, (entries, torques) = c.rows.mutual, self._from_paths()
        added = ((x.on.link, *_as_inertia(x, c.rows.ground.seen)) for x in c.ground)
        inertias, forces = self.links.loaded(added)
        are_few = not mutual.pairs.members or (mutual.materials.size == 1 and m.ntree == 1)
        if are_few and len(entries) == m.nv:
            factors = factor(m, self.pose, inertias, list(entries.values()))
            return self._one_at_a_time(factors.solve(torques, forces), factors)
        matrix = Cholesky(self.flow, m, self.pose, inertias, entries)
        torques += matrix.couple(self._couplings()) + joint_forces(m, self.pose, forces)
        matrix.factor()
        return matrix.solve(torques), lambda x: matrix.solve(x, self.flow.held)

    def _one_at_a_time(self, without: Vec, factors: Factors) -> tuple[Vec, Inverse]:
        """Take in contacts of one row each, by the Sherman-Morrison formula."""
        flow, m, mutual = self.flow, self.m, self.constraints.rows.mutual
        if not mutual.pairs.members:
            return without, lambda x: _held(flow, factors).solve(x)
        result = flow.memory(1, m.nv)
        result[0] = without
        moved_by = flow.table([Vec(float(i in m.chain[x]) for i in range(m.nv)) for x in m.links])
        taken: Bag[tuple[Vec, Number]] = flow.bag(mutual.pairs.capacity, like=(zeros(m.nv), 0.0))
        for on, (axis,), (aref,), law, slot in self.constraints.mutual:
            (slope,) = law.stiffened(mutual.seen[slot], [1.0])
            for _ in flow.when(slope > 0.0):
                signs = moved_by[on.link] - moved_by[on.other]
                jacobian = signs.times([motion @ axis for motion in self.pose.motions])
                responses = flow.sums([factors.solve(jacobian)])
                for earlier, weight in taken:
                    responses.add(0, earlier * -(weight * (earlier @ jacobian)))
                response, so_far = responses[0], result[0]
                weight = divide(slope, 1.0 + slope * (jacobian @ response))
                result[0] = so_far + response * (weight * (aref - jacobian @ so_far))
                taken.append((response, weight))

        def inverse(torques: Vec) -> Vec:
            found = flow.sums([_held(flow, factors).solve(torques)])
            for response, weight in taken:
                response, (weight,) = flow.held(response), flow.held([weight])
                found.add(0, response * -(weight * (response @ torques)))
            return found[0]

        return result[0], inverse

    def _from_paths(self) -> tuple[dict[tuple[int, int], Number], Vec]:
        """The lower triangle of the Hessian, and the forces at the joints, without the links."""
        entries = {(dof, dof): x for dof, x in enumerate(self.m.dof_armature)}
        torques = list(self.torques)
        for path, _, aref, law, slot in self.constraints.on_paths():
            seen = self.constraints.rows.seen[slot]
            (slope,), (offset,) = law.stiffened(seen, [1.0]), law.offset(seen)
            for i, arm in path.arms.items():
                torques[i] += arm * (slope * aref[0] + offset)
                for j in (j for j in path.arms if j <= i):
                    entries[i, j] = entries.get((i, j), 0.0) + slope * arm * path.arms[j]
        return entries, Vec(torques)

    def _couplings(self) -> Iterable[tuple[Index, Index, Vec, Vec]]:
        """The contacts between moving links, with those of each pair of geoms summed."""
        mutual, nothing = self.constraints.rows.mutual, (zeros(21), zeros(6))
        most = min(mutual.pairs.capacity, len(mutual.pairs.members))
        found: Bag[tuple[Index, Index, Vec, Vec]] = self.flow.bag(most, like=(0, 0, *nothing))
        for contact in self.constraints.mutual:
            links = contact.on.link, contact.on.other
            for _ in self.flow.when(abs(contact.on.step) > 0.5):
                found.append((*links, *nothing))
            (stiffness, force), (*_, before, pushed) = _as_inertia(contact, mutual.seen), found[-1]
            found[-1] = *links, before + stiffness, pushed + force
        return found if most else ()


def _as_inertia(contact: Constraint[Contact], seen: Memory) -> tuple[Vec, Vec]:
    """A contact's linear law, as an inertia that is added to its link and a force on that."""
    columns = contact.law.stiffened(seen[contact.slot], contact.axes)
    inertia, force = zeros(21), zeros(6)
    for axis, column, aref in zip(contact.axes, columns, contact.aref, strict=True):
        inertia, force = inertia + outer(axis, column), force + column * aref
    return inertia, force


def _held(flow: Flow, factors: Factors) -> Factors:
    return factors._replace(
        pose=factors.pose._replace(motions=list(map(flow.held, factors.pose.motions))),
        give=dict(zip(factors.give, flow.held(factors.give.values()), strict=True)),
        reaction={dof: flow.held(force) for dof, force in factors.reaction.items()},
    )
