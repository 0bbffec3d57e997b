"""The rows of the constraint problem: limits, joint friction and contacts.

MuJoCo's acceleration `a` minimizes `(a - a0) @ M @ (a - a0) / 2` plus a cost for each row, where
`a0` is the acceleration without constraints. A row's cost depends on its residual `J @ a - aref`.
Rows are of three kinds, by how the solver takes them in.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow, Memory, Table
from jumpylite.physics._compiler.numbers import Index, Mask, Number, clip, divide, maximum, where
from jumpylite.physics._compiler.vec import Vec, total, vec, zeros
from jumpylite.physics._equations.collision import PairSet, pair_sets
from jumpylite.physics._equations.joints import FREE
from jumpylite.physics._equations.kinematics import Pose, body_motions
from jumpylite.physics._equations.materials import Material, material
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.shapes import Touch
from jumpylite.physics._equations.softness import Softness, softness
from jumpylite.physics._equations.tendons import Path, through_tendons
from jumpylite.physics._equations.vectors import X, Y, cross, direction, force_at

_FAR = 1e30  # No residual is lower than minus this, and it is finite in 32-bit too.


class Law(NamedTuple):
    """A row's force: `-stiffness * residual` from `low` to `high`, and constant beyond.

    The defaults are those of a row that can push but not pull.
    """

    stiffness: Number
    low: Number = -_FAR
    high: Number = 0.0

    def held(self, residual: Number) -> Number:
        return clip(residual, self.low, self.high)

    def force(self, residual: Number) -> Number:
        return -self.stiffness * self.held(residual)

    def cost(self, residual: Number) -> Number:
        return self.force(residual) * (0.5 * self.held(residual) - residual)

    def slope(self, residual: Number) -> Number:
        """The stiffness where the force follows the residual, and zero where it is constant."""
        return where((residual < self.high) & (residual > self.low), self.stiffness, 0.0)

    def offset(self, residual: Number) -> Number:
        """The force where it is constant, and zero where it follows the residual."""
        return -self.stiffness * where(residual < self.high, self._floor(residual), self.high)

    def differs(self, one: Number, other: Number) -> Mask:
        """Whether two residuals are on different pieces."""
        return ((one < self.high) ^ (other < self.high)) | ((one > self.low) ^ (other > self.low))

    def _floor(self, residual: Number) -> Number:
        return where(residual > self.low, 0.0, self.low)


class OneSided(NamedTuple):
    """A `Law` with the defaults, in fewer operations."""

    stiffness: Number

    def slope(self, residual: Number) -> Number:
        return where(residual < 0.0, self.stiffness, 0.0)

    def offset(self, residual: Number) -> Number:
        return 0.0

    def force(self, residual: Number) -> Number:
        return -self.slope(residual) * residual

    def differs(self, one: Number, other: Number) -> Mask:
        return (one < 0.0) ^ (other < 0.0)


class JointRow(NamedTuple):
    """A row on one degree of freedom, whose Jacobian is `sign`."""

    dof: int
    sign: Number
    aref: Number
    law: Law | OneSided


class Contact(NamedTuple):
    """A contact, whose rows are the edges of its friction pyramid, or its normal alone.

    Attributes:
        pushes: the normal and, with friction, the two tangents scaled by it.
        axes: the Jacobian of each. With the ground it is a spatial force, on the material's link.
        aref: the reference acceleration of each.
        depth: as in a `Touch`.
    """

    material: Index
    link: Index
    slot: Index
    point: Vec
    pushes: tuple[Vec, ...]
    axes: tuple[Vec, ...]
    aref: Vec
    law: OneSided
    depth: Number

    def residuals(self, acceleration: Vec) -> Vec:
        return Vec(edges(Vec(axis @ acceleration for axis in self.axes) - self.aref))

    def force(self, acceleration: Vec) -> Vec:
        found = zeros(3)
        for edge, x in zip(edges(self.pushes), self.residuals(acceleration), strict=True):
            found += edge * self.law.force(x)
        return found


def edges(parts: Sequence[Any]) -> list[Any]:
    """From a number or a vector for the normal and the scaled tangents, the same for each row."""
    normal, *sides = parts
    return [edge for side in sides for edge in (normal + side, normal - side)] or [normal]


class Limit(NamedTuple):
    """A joint's or a tendon's limit. Its `side` is 1 for the lower, -1 for the upper, or else 0.

    With 0 it stands for whichever is nearer, since the two cannot act at once.
    """

    number: int
    side: float
    range: Vec
    margin: float

    def depth(self, x: Number) -> Number:
        below, above = self.range[0] - x, x - self.range[1]
        return {1.0: below, -1.0: above, 0.0: maximum(below, above)}[self.side] + self.margin

    def row(self, soft: Softness, x: Number, speed: Number) -> tuple[Number, Number, Number]:
        """The sign of the Jacobian, the reference acceleration and the stiffness."""
        sign = self.side or where(x < (self.range[0] + self.range[1]) * 0.5, 1.0, -1.0)
        stiffness, aref = soft.at(depth := self.depth(x))
        return sign, aref - soft.damper * sign * speed, where(depth > 0.0, stiffness, 0.0)


def _limits(m: Model, kind: str) -> list[Limit]:
    if m.disables("LIMIT", "CONSTRAINT"):
        return []
    found = []
    columns = (getattr(m, f"{kind}_{name}") for name in ("limited", "range", "margin"))
    for index, (limited, ends, margin) in enumerate(zip(*columns, strict=True)):
        both = f"{kind}_range" in m.varied or ends[1] - ends[0] <= 2 * margin
        sides = (1.0, -1.0) if both else (0.0,)
        found += [Limit(index, side, ends, margin) for side in sides if limited]
    return found


def limited_joints(m: Model) -> list[Limit]:
    return [limit for limit in _limits(m, "jnt") if m.jnt_type[limit.number] != FREE]


def limited_tendons(m: Model) -> list[Limit]:
    return _limits(m, "tendon")


def rubbing_dofs(m: Model) -> list[int]:
    if m.disables("FRICTIONLOSS", "CONSTRAINT"):
        return []
    every = "dof_frictionloss" in m.varied
    return [dof for dof in range(m.nv) if every or m.mj.dof_frictionloss[dof]]


def _joint_limit(m: Model, limit: Limit, q: Vec, qd: Vec) -> JointRow:
    joint, dof = limit.number, m.jnt_dofadr[limit.number]
    soft = softness(m, m.jnt_solref[joint], m.jnt_solimp[joint], m.dof_invweight0[dof])
    sign, aref, stiffness = limit.row(soft, q[m.jnt_qposadr[joint]], qd[dof])
    return JointRow(dof, sign, aref, OneSided(stiffness))


def _friction(m: Model, dof: int, qd: Vec) -> JointRow:
    soft = softness(m, m.dof_solref[dof], m.dof_solimp[dof], m.dof_invweight0[dof])
    stiffness, _ = soft.at(0.0)
    bound = divide(m.dof_frictionloss[dof], stiffness)
    law = Law(where(bound > 0.0, stiffness, 0.0), -bound, bound)
    return JointRow(dof, 1.0, -soft.damper * qd[dof], law)


def _pushes(touch: Touch, friction: Vec, rough: bool) -> tuple[Vec, ...]:
    if not rough:
        return (touch.normal,)
    normal = touch.normal
    spare, _ = direction(X - normal * normal[0], Y)  # For a capsule that stands on its end.
    tangent, _ = direction(touch.along - normal * (normal @ touch.along), spare)
    return normal, tangent * friction[0], cross(normal, tangent) * friction[1]


class Surfaces:
    """A set of pairs, with the material of each and the number of rows in each contact."""

    def __init__(self, flow: Flow, m: Model, pairs: PairSet) -> None:
        self.members, self.contacts = pairs.members, pairs.contacts
        self.capacity, self.slots = pairs.capacity, pairs.slots
        self.rough = any(pair.dimension(m) > 1 for pair in self.members)
        self.edges = 4 if self.rough else 1
        self.materials = flow.table([material(m, pair, self.edges) for pair in self.members])


class Rows:
    """What a model's constraints keep from one state to the next, within one call.

    Attributes:
        ground, mutual: the pairs of geoms in which one moves, and those in which both do.
        at_joints, at_ground, at_mutual: the residuals that each row was last seen to have.
    """

    def __init__(self, flow: Flow, m: Model) -> None:
        self.ground, self.mutual = (Surfaces(flow, m, pairs) for pairs in pair_sets(flow, m))
        # The solver takes in a tendon's limit as it does a contact between moving bodies.
        self.tendon_slots = self.mutual.slots
        self.mutual.slots += len(limited_tendons(m))
        self.mutual.capacity += len(limited_tendons(m))
        self.most = len(rubbing_dofs(m)) + len(limited_joints(m))
        self.at_joints = flow.memory(1, self.most)
        self.at_ground = flow.sparse_memory(self.ground.slots, self.ground.edges)
        self.at_mutual = flow.sparse_memory(self.mutual.slots, self.mutual.edges)
        self.most += sum(pairs.capacity * pairs.edges for pairs in (self.ground, self.mutual))


class Group(NamedTuple):
    """Some rows: their laws, their `aref`, where they are remembered, and their residuals."""

    laws: Sequence[Law | OneSided]
    aref: Vec
    memory: Memory
    slot: Index
    residuals: list[Vec]


class Constraints:
    """All the rows at one state. No contacts are looked for unless they are `wanted`.

    Attributes:
        ground, between: the contacts with what stands still, and those between moving bodies.
        stops: the limits of tendons.
    """

    def __init__(
        self,
        flow: Flow,
        m: Model,
        rows: Rows,
        pose: Pose,
        q: Vec,
        qd: Vec,
        tendons: list[Path],
        wanted: Mask,
    ) -> None:
        self.flow, self.m, self.rows, self.pose, self._state = flow, m, rows, pose, (q, qd)
        origins = flow.table([pose.origins[body] for body in m.links])
        velocities = self._of_links(qd)
        moved_by = flow.table([Vec(float(d in chain) for d in range(m.nv)) for chain in m.chain])

        def on_link(material: Material, point: Vec, push: Vec) -> Vec:
            return force_at(point - origins[material.link], push)

        def at_joints(material: Material, point: Vec, push: Vec) -> Vec:
            forces = [force_at(point - pose.origins[body], push) for body in m.dof_bodyid]
            signs = moved_by[material.body] - moved_by[material.other]
            return signs.times([a @ b for a, b in zip(pose.motions, forces, strict=True)])

        self.ground = self._contacts(rows.ground, on_link, velocities.__getitem__, wanted)
        self.between = self._contacts(rows.mutual, at_joints, lambda link: qd, wanted)
        limits = enumerate(limited_tendons(m), rows.tendon_slots)
        self._tendons = tendons
        self.stops = [self._tendon_limit(slot, x, tendons[x.number]) for slot, x in limits]
        self._taut = flow.table([row for _, _, row in self.stops])

    @property
    def mutual(self) -> Iterator[Contact]:
        """The contacts between moving bodies, and the limits of tendons in their form."""
        return itertools.chain(self.between, self._taut)

    def _tendon_limit(self, slot: int, limit: Limit, path: Path) -> tuple[int, Number, Contact]:
        """The tendon's number, the way in which its limit pushes, and the row."""
        m, tendon, count = self.m, limit.number, self.rows.mutual.edges
        give = m.tendon_invweight0[tendon] * float(count)
        soft = softness(m, m.tendon_solref_lim[tendon], m.tendon_solimp_lim[tendon], give)
        sign, aref, stiffness = limit.row(soft, path.length, path.speed(self._state[1]))
        sides = zeros(count // 2)
        axes = path.jacobian(m.nv) * sign, *(zeros(m.nv) for _ in sides)
        row = Contact(0, 0, slot, zeros(0), (), axes, vec(aref, *sides), OneSided(stiffness), 0.0)
        return tendon, sign, row

    def joints(self) -> list[JointRow]:
        """The rows of joint friction and of limits. They are worked out where they are needed."""
        m, (q, qd) = self.m, self._state
        rubbing = [_friction(m, dof, qd) for dof in rubbing_dofs(m)]
        return rubbing + [_joint_limit(m, limit, q, qd) for limit in limited_joints(m)]

    def onset_of_friction(self, acceleration: Vec) -> Vec:
        """Zeros, with the slopes that a `frictionloss` of zero has, though its row is left out."""
        m = self.m

        def sliding() -> Vec:
            torques = list(zeros(m.nv))
            for dof in rubbing_dofs(m):
                row = _friction(m, dof, self._state[1])
                slip = acceleration[dof] - row.aref
                against = where(slip < 0.0, 1.0, where(slip > 0.0, -1.0, 0.0))
                torques[dof] = m.dof_frictionloss[dof] * where(
                    row.law.stiffness > 0.0, 0.0, against
                )
            return Vec(torques)

        still = zeros(m.nv)
        return self.flow.with_slopes_of(still, sliding) if "dof_frictionloss" in m.varied else still

    def past_a_limit(self) -> Mask:
        past: Mask = False
        for limit in limited_joints(self.m):
            past |= limit.depth(self._state[0][self.m.jnt_qposadr[limit.number]]) > 0.0
        return past

    def _of_links(self, rates: Vec) -> Table[Vec]:
        motions = body_motions(self.m, self.pose, rates)
        return self.flow.table([motions[body] for body in self.m.links])

    def _contacts(
        self,
        pairs: Surfaces,
        jacobian: Callable[[Material, Vec, Vec], Vec],
        velocity: Callable[[Index], Vec],
        wanted: Mask,
    ) -> Bag[Contact]:
        found: Bag[Contact] = self.flow.bag(pairs.capacity)
        for number, slot, touch in pairs.contacts(self.flow, self.pose, wanted):
            material = pairs.materials[number]
            pushes, rates = _pushes(touch, material.friction, pairs.rough), velocity(material.link)
            axes = tuple(jacobian(material, touch.point, push) for push in pushes)
            stiffness, rest = material.softness.at(touch.depth)
            aref = [-material.softness.damper * (axis @ rates) for axis in axes]
            aref[0] += rest
            law = OneSided(where(touch.depth > 0.0, stiffness, 0.0))
            place = number, material.link, slot, touch.point
            found.append(Contact(*place, pushes, axes, Vec(aref), law, touch.depth))
        return found

    def groups(self, *accelerations: Vec) -> Iterator[Group]:
        """All rows, with their residuals under each of the accelerations."""
        rows, joints = self.rows, self.joints()
        residuals = [Vec(x.sign * a[x.dof] - x.aref for x in joints) for a in accelerations]
        yield Group(
            [x.law for x in joints], Vec(x.aref for x in joints), rows.at_joints, 0, residuals
        )
        moved = [self._of_links(a) for a in accelerations]
        for contact in self.ground:
            yield _group(contact, rows.at_ground, [motions[contact.link] for motions in moved])
        for contact in self.mutual:
            yield _group(contact, rows.at_mutual, accelerations)

    def cost(self, *accelerations: Vec) -> Vec:
        """The cost of all rows under each of the accelerations."""
        costs = self.flow.sums([zeros(len(accelerations))])
        for group in self.groups(*accelerations):
            laws = [Law(*law) for law in group.laws]
            costs.add(0, Vec(total(map(Law.cost, laws, each)) for each in group.residuals))
        return costs[0]

    def forces(self, acceleration: Vec) -> tuple[Vec, list[Vec]]:
        """The forces at the joints, and the contacts' spatial force on each body."""
        m, torques = self.m, list(self.onset_of_friction(acceleration))
        for dof, sign, aref, law in self.joints():
            torques[dof] += sign * law.force(sign * acceleration[dof] - aref)
        stopped = through_tendons(m, self._tendons, self.tendon_forces(acceleration))
        forces, origins = self.flow.sums([zeros(6)] * m.nbody), self.flow.table(self.pose.origins)
        for pairs, pushing in self.pushing(acceleration):
            for contact, push in pushing:
                material = pairs.materials[contact.material]
                for body, force in ((material.body, push), (material.other, -push)):
                    forces.add(body, force_at(contact.point - origins[body], force))
        return stopped + torques, [forces[body] for body in range(m.nbody)]

    def tendon_forces(self, acceleration: Vec) -> Vec:
        """The force of the limits along each tendon."""
        found = list(zeros(self.m.ntendon))
        for tendon, sign, row in self.stops:
            found[tendon] += sign * total(map(row.law.force, row.residuals(acceleration)))
        return Vec(found)

    def pushing(self, acceleration: Vec) -> list[tuple[Surfaces, Iterator[tuple[Contact, Vec]]]]:
        """For each set of pairs: its contacts, each with the force on its material's `body`."""
        moved = self._of_links(acceleration)
        return [
            (self.rows.ground, ((x, x.force(moved[x.link])) for x in self.ground)),
            (self.rows.mutual, ((x, x.force(acceleration)) for x in self.between)),
        ]


def _group(contact: Contact, memory: Memory, accelerations: Sequence[Vec]) -> Group:
    aref, residuals = Vec(edges(contact.aref)), [contact.residuals(a) for a in accelerations]
    return Group([contact.law] * len(aref), aref, memory, contact.slot, residuals)
