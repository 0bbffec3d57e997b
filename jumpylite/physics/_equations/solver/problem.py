"""The constraint problem, and its minimum if each constraint were linear."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow, Memory
from jumpylite.physics._compiler.numbers import Index, Mask, Number, divide, no, where
from jumpylite.physics._compiler.vec import Vec, pick, vec, zeros
from jumpylite.physics._equations.constraints import Constraints
from jumpylite.physics._equations.constraints.constraint import Constraint
from jumpylite.physics._equations.constraints.contacts import Contact, Surfaces
from jumpylite.physics._equations.constraints.laws import Pyramid
from jumpylite.physics._equations.constraints.materials import is_elliptic, stiffness_over_inertia
from jumpylite.physics._equations.inertia import Factors, factor, outer, times_inertia
from jumpylite.physics._equations.kinematics import Pose, joint_forces
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.solver.cholesky import Cholesky
from jumpylite.physics._equations.solver.links import Links
from jumpylite.physics._equations.vectors import cross, spatial

# Solves with a Hessian, through which no derivative passes.
Inverse = Callable[[Vec], Vec]
_Entries = dict[tuple[int, int], Number]
# Up to so many edges that push, it is quicker to solve for each than to use `Cholesky`, except in a
# tree of so few degrees of freedom that all its blocks are cheap.
_FEW_EDGES, _SMALL_TREE = 8, 18
_SWAMPS = 1e6  # Beside so many times itself, a 32-bit number keeps one digit.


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

    def newton_step(self, wanted: Mask = True) -> tuple[Vec, Inverse]:
        """The minimum under the linear laws at the residuals that were last seen, and its Hessian.

        A contact with the ground only adds to the inertia of its link, and a row on one joint to
        that joint's armature, so the articulated-body algorithm serves for them. It also does for a
        few contacts within a single tree, and those without friction are taken to be few. All else
        needs `Cholesky`. A lane in which the step is not `wanted` may get zeros.
        """
        flow, m, c = self.flow, self.m, self.constraints
        mutual, (entries, torques) = c.rows.mutual, self._from_paths()
        if self._ground_swamps_a_link():
            self.links.load(())
            return self._in_blocks(entries, torques, with_ground=True)
        self.links.load((x.on.link, *_as_inertia(x, c.rows.ground.seen)) for x in c.ground)
        is_tree = len(entries) == m.nv and (m.ntree == 1 or not mutual.pairs.members)
        if is_tree and mutual.materials.size == 1:
            return self._articulated(entries, torques, wanted, mutual.pairs.capacity)
        if not (is_tree and flow.branches and m.nv > _SMALL_TREE) or is_elliptic(m):
            return self._in_blocks(entries, torques)
        # Each lane chooses by its own contacts, so that its bits do not depend on another's.
        count, result = flow.sums([zeros(1)]), flow.sums([zeros(m.nv)])
        for _, slope, _ in self._edges():
            count.add(0, vec(where(slope > 0.0, 1.0, 0.0)))
        many = count[0][0] > _FEW_EDGES + 0.5
        for _ in flow.when(own := wanted & no(many)):
            found, _ = self._articulated(entries, torques, own, _FEW_EDGES * flow.lanes)
            result.add(0, pick(own, found, zeros(m.nv)))
        for _ in flow.when(own := wanted & many):
            result.add(0, pick(own, self._in_blocks(entries, torques)[0], zeros(m.nv)))
        return result[0], lambda x: self._in_blocks(entries, torques)[1](x)

    def _in_blocks(
        self, entries: _Entries, torques: Vec, with_ground: bool = False
    ) -> tuple[Vec, Inverse]:
        inertias, forces = self.links.loaded()
        matrix = Cholesky(self.flow, self.m, self.pose, inertias, entries)
        ground, mutual = self.constraints.contacts()
        if with_ground:
            torques += matrix.couple(self._couplings(matrix, *ground))
        pushes = matrix.couple(self._couplings(matrix, *mutual))
        torques += pushes + joint_forces(self.m, self.pose, forces)
        matrix.factor()
        return matrix.solve(torques), lambda x: matrix.solve(x, self.flow.held)

    def _articulated(
        self, entries: _Entries, torques: Vec, wanted: Mask, most: int
    ) -> tuple[Vec, Inverse]:
        """At `most` so many edges between links come in by the Sherman-Morrison formula."""
        flow, m, mutual = self.flow, self.m, self.constraints.rows.mutual
        inertias, forces = self.links.loaded()
        factors = factor(m, self.pose, inertias, list(entries.values()))
        without = factors.solve(torques, forces)
        if not mutual.pairs.members:
            return without, lambda x: _held(flow, factors).solve(x)
        result = flow.memory(1, m.nv)
        result[0] = without
        moved_by = flow.table([Vec(float(i in m.chain[x]) for i in range(m.nv)) for x in m.links])
        taken: Bag[tuple[Vec, Number]] = flow.bag(most, like=(zeros(m.nv), 0.0))
        for on, slope, (*axis, aref) in self._edges():
            for _ in flow.when((slope := where(wanted, slope, 0.0)) > 0.0):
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

    def _edges(self) -> Iterator[tuple[Contact, Number, Vec]]:
        """The edges of the pyramids between links: the stiffness of each, and its axis and aref."""
        seen = self.constraints.rows.mutual.seen
        for on, axes, aref, law, slot in self.constraints.mutual:
            assert isinstance(law, Pyramid)
            rows = [vec(*axis, x) for axis, x in zip(axes, aref, strict=True)]
            for slope, row in self.flow.table(law.springs(seen[slot], rows)):
                yield on, slope, row

    def _from_paths(self) -> tuple[_Entries, Vec]:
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

    def _couplings(
        self, matrix: Cholesky, surfaces: Surfaces, contacts: Iterable[Constraint[Contact]]
    ) -> Iterable[tuple[Index, Index, Vec, Vec]]:
        """The contacts, with those of each pair of geoms summed."""
        nothing = zeros(21), zeros(6)
        most = min(surfaces.pairs.capacity, len(surfaces.pairs.members))
        found: Bag[tuple[Index, Index, Vec, Vec]] = self.flow.bag(most, like=(0, 0, *nothing))
        for contact in contacts:
            links = contact.on.link, contact.on.other
            for _ in self.flow.when(abs(contact.on.step) > 0.5):
                found.append((*links, *nothing))
            centre = matrix.centre(*links)
            axes = (spatial(x.angular - cross(centre, x.linear), x.linear) for x in contact.axes)
            stiffness, force = _as_inertia(contact._replace(axes=tuple(axes)), surfaces.seen)
            *_, before, pushed = found[-1]
            found[-1] = *links, before + stiffness, pushed + force
        return found if most else ()

    def _ground_swamps_a_link(self) -> bool:
        """Whether a contact with the ground, added to a link's inertia, could round that away."""
        pairs = self.constraints.rows.ground.pairs.members if self.flow.narrow else ()
        return any(stiffness_over_inertia(self.m, pair) > _SWAMPS for pair in pairs)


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
