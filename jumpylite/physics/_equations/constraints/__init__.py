"""The constraint problem: joint friction, limits, equalities and contacts.

MuJoCo's acceleration `a` minimizes `(a - a0) @ M @ (a - a0) / 2` plus a cost for each constraint,
where `a0` is the acceleration without them. That cost depends on the residuals `J @ a - aref`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow, Memory
from jumpylite.physics._compiler.numbers import Mask, where
from jumpylite.physics._compiler.vec import Vec, zeros
from jumpylite.physics._equations.collision import pair_sets
from jumpylite.physics._equations.constraints import equalities, limits
from jumpylite.physics._equations.constraints.constraint import Constraint, Instant
from jumpylite.physics._equations.constraints.contacts import Contact, Surfaces, by_link
from jumpylite.physics._equations.constraints.laws import force
from jumpylite.physics._equations.kinematics import body_motions
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.tendons import Path
from jumpylite.physics._equations.vectors import cross, spatial


def count_rows(m: Model) -> int:
    """How many rows the constraints have, other than those of contacts."""
    kinds = limits.rubbing_dofs, limits.limited_joints, limits.limited_tendons
    return sum(len(kind(m)) for kind in kinds) + equalities.count_rows(m)


class Rows:
    """What a model's constraints keep from one state to the next, within one call.

    Attributes:
        ground, mutual: the pairs of geoms in which one moves, and those in which both do.
        seen: the residuals that the other rows were last seen to have.
        most: the most constraints that there can be.
    """

    def __init__(self, flow: Flow, m: Model, senses: bool) -> None:
        self.ground, self.mutual = (Surfaces(flow, m, x) for x in pair_sets(flow, m, senses))
        self.seen = flow.memory(count := count_rows(m), 1)
        self.most = count + self.ground.pairs.capacity + self.mutual.pairs.capacity


class Visit(NamedTuple):
    """A constraint, where it is remembered, and its residuals under some accelerations."""

    constraint: Constraint
    memory: Memory
    residuals: list[Vec]


class Constraints:
    """All of them at one state. No contacts are looked for unless they are `wanted`.

    Attributes:
        ground, mutual: the contacts with what stands still, and those between moving bodies.
    """

    def __init__(self, flow: Flow, m: Model, rows: Rows, now: Instant, wanted: Mask) -> None:
        self.flow, self.m, self.rows, self.now = flow, m, rows, now
        velocities, both = by_link(flow, m, now.velocities), (rows.ground, rows.mutual)
        self.ground, self.mutual = (x.contacts(now, velocities, wanted) for x in both)

    def on_paths(self) -> list[Constraint[Path]]:
        """All but the contacts. They are worked out where they are needed."""
        m, now = self.m, self.now
        found = [limits.friction(m, dof, now.qd) for dof in limits.rubbing_dofs(m)]
        found += (*limits.limits(m, now), *equalities.equalities(m, now))
        return [constraint._replace(slot=slot) for slot, constraint in enumerate(found)]

    def contacts(self) -> list[tuple[Surfaces, Bag[Constraint[Contact]]]]:
        return [(self.rows.ground, self.ground), (self.rows.mutual, self.mutual)]

    def groups(self, *accelerations: Vec) -> Iterator[list[Visit]]:
        """All constraints, in groups that are each one stretch of code."""
        yield [
            Visit(x, self.rows.seen, [x.residuals(_at(x.on, a)) for a in accelerations])
            for x in self.on_paths()
        ]
        flow, m = self.flow, self.m
        moved = [by_link(flow, m, body_motions(m, self.now.pose, a)) for a in accelerations]
        for surfaces, contacts in self.contacts():
            for x in contacts:
                yield [Visit(x, surfaces.seen, [x.residuals(x.on.relative(a)) for a in moved])]

    def cost(self, *accelerations: Vec) -> Vec:
        """The cost of all constraints under each of the accelerations."""
        costs = self.flow.sums([zeros(len(accelerations))])
        for group in self.groups(*accelerations):
            found = zeros(len(accelerations))
            for constraint, _, residuals in group:
                found += [constraint.law.along(x, zeros(len(x)))[0] for x in residuals]
            costs.add(0, found)
        return costs[0]

    def onset_of_friction(self, acceleration: Vec) -> Vec:
        """Zeros, with the slopes that a `frictionloss` of zero has, though its row is left out."""
        m = self.m

        def sliding() -> Vec:
            torques = list(zeros(m.nv))
            for dof in limits.rubbing_dofs(m):
                row = limits.friction(m, dof, self.now.qd)
                slip = acceleration[dof] - row.aref[0]
                against = where(slip < 0.0, 1.0, where(slip > 0.0, -1.0, 0.0))
                against = where(row.law.stiffness > 0.0, 0.0, against)
                torques[dof] = m.dof_frictionloss[dof] * against
            return Vec(torques)

        still = zeros(m.nv)
        return self.flow.with_slopes_of(still, sliding) if "dof_frictionloss" in m.varied else still

    def past_a_limit(self) -> Mask:
        past: Mask = False
        for limit in limits.limited_joints(self.m):
            past |= limit.depth(limits.position(self.m, limit.number, self.now.q).length) > 0.0
        return past

    def forces(self, acceleration: Vec) -> tuple[Vec, list[Vec], list[Vec]]:
        """The paths' forces at the joints, and the spatial forces of paths and contacts by body."""
        m, torques = self.m, list(self.onset_of_friction(acceleration))
        pulls = [zeros(6)] * m.nbody
        for constraint in self.on_paths():
            (push,) = force(constraint.law, constraint.residuals(_at(constraint.on, acceleration)))
            for dof, arm in constraint.on.arms.items():
                torques[dof] += arm * push
            for body, end in constraint.on.ends:
                pulls[body] += end * push
        pushes = self.flow.sums([zeros(6)] * m.nbody)
        origins = self.flow.table(self.now.pose.origins)
        for surfaces, pushing in self.pushing(acceleration):
            for contact, wrench in pushing:
                sides = surfaces.materials.sides(contact.on.pair)
                moment = cross(origins[sides.body] - origins[sides.other], wrench.linear)
                pushes.add(sides.body, wrench)
                pushes.add(sides.other, -spatial(wrench.angular + moment, wrench.linear))
        return Vec(torques), pulls, [pushes[body] for body in range(m.nbody)]

    def pushing(
        self, acceleration: Vec
    ) -> list[tuple[Surfaces, Iterator[tuple[Constraint[Contact], Vec]]]]:
        """For each set of pairs: its contacts, each with its spatial force on its first link."""
        moved = by_link(self.flow, self.m, body_motions(self.m, self.now.pose, acceleration))

        def pushed(contact: Constraint[Contact]) -> tuple[Constraint[Contact], Vec]:
            forces = force(contact.law, contact.residuals(contact.on.relative(moved)))
            return contact, Vec(forces @ column for column in zip(*contact.axes, strict=True))

        return [(surfaces, map(pushed, contacts)) for surfaces, contacts in self.contacts()]


def _at(path: Path, rates: Vec) -> Vec:
    return Vec(rates[dof] for dof in path.arms)
