"""The rows of contacts."""

from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow, Table
from jumpylite.physics._compiler.numbers import Index, Mask, Number
from jumpylite.physics._compiler.vec import Vec, vec, zeros
from jumpylite.physics._equations.collision import PairSet
from jumpylite.physics._equations.collision.shapes import Touch, tangent_of
from jumpylite.physics._equations.constraints.constraint import Constraint, Instant
from jumpylite.physics._equations.constraints.materials import Materials
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.vectors import cross, force_at, spatial, velocity_at


class Contact(NamedTuple):
    """Where two links touch. Its rows are spatial forces on the first, in that link's tree.

    They are the normal, and then what friction resists, each scaled by its friction: sliding along
    two tangents, spinning about the normal, and rolling about the tangents.

    Attributes:
        pair: the number of its geoms in their set.
        shift: where the origin of the first link's tree is in the second's.
        point, depth, along, order: as in a `Touch`.
        step: how far its pair's number is from that of the contact before it.
    """

    pair: Index
    link: Index
    other: Index
    shift: Vec
    point: Vec
    depth: Number
    along: Vec
    order: Number
    step: Number

    def relative(self, motions: Table[Vec]) -> Vec:
        """How the first link moves against the second."""
        other = motions[self.other]
        return motions[self.link] - spatial(other.angular, velocity_at(self.shift, other))


def by_link(flow: Flow, m: Model, motions: list[Vec]) -> Table[Vec]:
    """From the motion of each body, that of each link and then that of the ground."""
    return flow.table([*(motions[body] for body in m.links), zeros(6)])


class Surfaces:
    """A set of pairs of geoms, with what their contacts keep from one state to the next.

    Attributes:
        seen: for each slot, the residuals that its contact was last seen to have.
    """

    def __init__(self, flow: Flow, m: Model, pairs: PairSet) -> None:
        self._flow, self._m, self.pairs = flow, m, pairs
        self.materials = Materials(flow, m, pairs.members)
        self.seen = flow.sparse_memory(pairs.slots, self.materials.size)
        self._numbers = flow.table([float(x + 1) for x in range(len(pairs.members))])

    def contacts(
        self, now: Instant, velocities: Table[Vec], wanted: Mask
    ) -> Bag[Constraint[Contact]]:
        flow, m = self._flow, self._m
        origins = flow.table([now.pose.origins[body] for body in (*m.links, m.links[0])])
        found: Bag[Constraint[Contact]] = flow.bag(self.pairs.capacity)
        latest = flow.memory(1, 1)
        if self.materials.can_idle:
            axles = flow.table([now.pose.motions[m.chain[body][-1]] for body in m.links])
        for pair, slot, touch in self.pairs.contacts(flow, now.pose, wanted):
            sides = self.materials.sides(pair)
            material, origin = self.materials.of(pair, sides), origins[sides.link]
            shift, step = origin - origins[sides.other_link], self._numbers[pair] - latest[0][0]
            latest[0] = vec(self._numbers[pair])
            place = touch.point, touch.depth, touch.along, touch.order
            on = Contact(pair, sides.link, sides.other_link, shift, *place, step)
            axes = _axes(touch, origin, material.friction, flow.narrow)
            velocity = on.relative(velocities)
            if self.materials.can_idle:
                sides = self.materials.with_arms(sides, Vec(x @ axles[sides.link] for x in axes))
            law, rest = self.materials.law(sides, material, touch.depth)
            aref = [-material.soft.damper * (axes[0] @ velocity) + rest]
            aref += [-material.drag * (axis @ velocity) for axis in axes[1:]]
            found.append(Constraint(on, axes, Vec(aref), law, slot))
        return found


def _axes(touch: Touch, origin: Vec, friction: Vec, narrow: bool) -> tuple[Vec, ...]:
    normal, point = touch.normal, touch.point - origin
    tangent = tangent_of(normal, touch.along, narrow)
    frame = normal, tangent, cross(normal, tangent)
    ways = [way * scale for way, scale in zip(frame * 2, (1.0, *friction), strict=False)]
    return *(force_at(point, way) for way in ways[:3]), *(spatial(x, zeros(3)) for x in ways[3:])
