"""The contacts as MuJoCo lists them: in its order, and each with its frame and its force."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jumpylite.physics._compiler.flow import Bag, Flow
from jumpylite.physics._compiler.numbers import Index, Mask, Number, no, where
from jumpylite.physics._compiler.vec import Vec, leaves, pick, vec, zeros
from jumpylite.physics._equations.collision.pairs import Pair
from jumpylite.physics._equations.collision.shapes import is_there, tangent_of
from jumpylite.physics._equations.constraints.contacts import by_link
from jumpylite.physics._equations.dynamics import Dynamics
from jumpylite.physics._equations.vectors import Rotation, cross, spatial, velocity_at
from jumpylite.physics._model.contacts import SPANS, UNUSED_ROW

_CORNERS = 8  # The `order` of a `Touch` is below this.


class Listed(NamedTuple):
    """A contact, in the world's axes. The lanes in which it is not `there` must ignore it.

    Attributes:
        pair: the number of its geoms in their set.
        order: numbers that put the contacts into MuJoCo's order, the first of them foremost.
        side: 1 if the normal points to the second of the `geoms`, and otherwise -1.
        force, torque, motion: of the geom that the normal points to, at `pos`, against the other.
    """

    there: Mask
    pair: Index
    order: Vec
    geoms: Vec
    side: Number
    dist: Number
    pos: Vec
    normal: Vec
    tangent: Vec
    force: Vec
    torque: Vec
    motion: Vec

    def facing(self, side: Number) -> Listed:
        """The same contact, or with a `side` of -1 as the other geom has it."""
        turned = self.normal, self.tangent, self.force, self.torque, self.motion
        return Listed(*self[:4], self.side * side, self.dist, self.pos, *(x * side for x in turned))

    @property
    def frame(self) -> Rotation:
        return Rotation(self.normal, self.tangent, cross(self.normal, self.tangent))


def listed(d: Dynamics) -> Iterator[tuple[list[Pair], Iterator[Listed]]]:
    """For each set of pairs, its members and its contacts."""
    m, flow, sets = d.m, d.scene.flow, d.constraints.pushing(d.acceleration)
    every = sorted((x for own, _ in sets for x in own.pairs.members), key=lambda x: x.order(m))
    ranks = {pair: float(_CORNERS * rank) for rank, pair in enumerate(every)}
    origins, velocities = flow.table(d.pose.origins), by_link(flow, m, d.velocities)
    count = flow.memory(1, 1)

    def facts(pair: Pair) -> tuple[int, Vec]:
        pushed, _ = pair.sides(m)
        numbers = ranks[pair], pair.margin(m), 1 if pushed == pair.second else -1, *pair.geoms
        return m.geom_bodyid[pushed], Vec(map(float, (pair.dimension(m) > 3, *numbers)))

    def each(members: list[Pair], pushing: Iterator) -> Iterator[Listed]:
        table = flow.table(list(map(facts, members)))
        for (on, axes, *_), wrench in pushing:
            body, (twists, rank, margin, side, *geoms) = table[on.pair]
            count[0] += vec(where(there := is_there(on.depth), 1.0, 0.0))
            arm, normal, motion = on.point - origins[body], axes[0].linear, on.relative(velocities)
            tangent = tangent_of(normal, on.along, flow.narrow)
            yield Listed(
                *(there, on.pair, vec(rank + on.order, *count[0]), Vec(geoms), side),
                *(margin - on.depth, on.point, normal, tangent * side),
                wrench.linear,
                (wrench.angular - cross(arm, wrench.linear)) * twists,
                spatial(motion.angular, velocity_at(arm, motion)),
            )

    for surfaces, pushing in sets:
        yield surfaces.pairs.members, each(surfaces.pairs.members, pushing)


class Ranking:
    """Sorts rows by their keys. Each lane has its own rows, and may give them its own order."""

    def __init__(self, flow: Flow, capacity: int) -> None:
        self._flow, self._count = flow, flow.sums([zeros(1)])
        self._entries: Bag[tuple[Number, Vec, Vec]] = flow.bag(capacity)

    def add(self, counts: Mask, key: Vec, row: Vec) -> None:
        self._count.add(0, vec(weight := where(counts, 1.0, 0.0)))
        self._entries.append((weight, key, row))

    def first(self, most: int, width: int) -> tuple[Number, list[Vec]]:
        """How many rows there are, and the first of them. Those that are left over are zeros."""
        flow = self._flow
        rows, places = flow.memory(most, width), flow.table([(i, float(i)) for i in range(most)])
        for weight, key, row in self._entries:
            ahead = flow.sums([zeros(1)])
            for other_weight, other, _ in self._entries:
                before: Mask = False
                for x, y in zip(other[::-1], key[::-1], strict=True):
                    before = (x < y) | (no(y < x) & before)
                ahead.add(0, vec(where(before, other_weight, 0.0)))
            own = where(weight > 0.5, ahead[0][0], -1.0)
            for index, place in places:
                for _ in flow.when(here := abs(own - place) < 0.5):
                    rows.add(index, pick(here, row, zeros(width)))
        return self._count[0][0], [rows[index] for index in range(most)]


def fields(d: Dynamics, most: int) -> dict[str, Vec]:
    """The flat fields of a list with this many rows."""
    ranking = Ranking(d.scene.flow, d.scene.rows.most)
    for _, contacts in listed(d):
        for x in (x.facing(x.side) for x in contacts):
            frame = x.frame
            forces = *frame.turn_back(x.force), *frame.turn_back(x.torque)
            ranking.add(x.there, x.order, vec(x.dist, *x.pos, *leaves(frame), *x.geoms, *forces))
    count, rows = ranking.first(most, len(UNUSED_ROW))
    for place, row in enumerate(rows):
        used = count > place + 0.5
        rows[place] = Vec(
            where(used, x, y) if y else x for x, y in zip(row, UNUSED_ROW, strict=True)
        )
    columns = {name: Vec(x for row in rows for x in row[span]) for name, span in SPANS.items()}
    return {"ncon": vec(count), **columns}
