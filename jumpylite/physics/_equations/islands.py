"""The islands of the constraint problem: the groups of trees that constraints join."""

from __future__ import annotations

import itertools

from jumpylite.physics._compiler.numbers import Mask, no, where
from jumpylite.physics._compiler.vec import Vec, zeros
from jumpylite.physics._equations.constraints import Constraints
from jumpylite.physics._equations.model import Model


def islands(c: Constraints) -> list[Vec]:
    """For each tree, 1 at the degrees of freedom of the island that it is the first tree of."""
    m, flow = c.m, c.flow
    if m.ntree == 1 or m.disables("ISLAND"):
        return [Vec([1.0] * m.nv)]
    twos = list(itertools.combinations(range(m.ntree), 2))

    def joining(trees: set[int]) -> Vec:
        return Vec(float(trees.issuperset(two)) for two in twos)

    bodies = [[m.geom_bodyid[geom] for geom in pair.geoms] for pair in c.rows.mutual.members]
    by_pair = flow.table([joining({m.body_treeid[body] for body in two}) for two in bodies])
    counts = flow.sums([zeros(len(twos))])
    for contact in c.between:
        counts.add(0, by_pair[contact.material] * where(contact.law.stiffness > 0.0, 1.0, 0.0))
    for tendon, _, row in c.stops:
        counts.add(0, joining(_trees_of(m, tendon)) * where(row.law.stiffness > 0.0, 1.0, 0.0))

    trees = range(m.ntree)
    joined: dict[tuple[int, int], Mask] = {(tree, tree): True for tree in trees}
    for (a, b), count in zip(twos, counts[0], strict=True):
        joined[a, b] = joined[b, a] = count > 0.0
    for via, (a, b) in itertools.product(trees, twos):
        joined[a, b] = joined[b, a] = joined[a, b] | joined[a, via] & joined[via, b]
    found = []
    for tree in trees:
        is_first: Mask = True
        for earlier in range(tree):
            is_first &= no(joined[earlier, tree])
        found.append(Vec(where(is_first & joined[tree, x], 1.0, 0.0) for x in m.dof_treeid))
    return found


def _trees_of(m: Model, tendon: int) -> set[int]:
    wraps = range(m.tendon_adr[tendon], m.tendon_adr[tendon] + m.tendon_num[tendon])
    owners = m.site_bodyid if m.tendon_type[tendon] else m.jnt_bodyid
    return {m.body_treeid[owners[m.wrap_objid[wrap]]] for wrap in wraps}
