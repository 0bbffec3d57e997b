"""The islands of the constraint problem: the groups of trees that constraints join."""

import itertools

from jumpylite.physics._compiler.numbers import Mask, no, where
from jumpylite.physics._compiler.vec import Vec, zeros
from jumpylite.physics._equations.constraints import Constraints


def islands(c: Constraints) -> list[Vec]:
    """For each tree, 1 at the trees of the island that it is the first tree of."""
    m, flow = c.m, c.flow
    if m.ntree == 1 or m.disables("ISLAND"):
        return [Vec([1.0] * m.ntree)]
    trees, twos = range(m.ntree), list(itertools.combinations(range(m.ntree), 2))
    # For each tree, how many constraints lead from it to each other.
    counts = flow.sums([zeros(m.ntree)] * m.ntree)
    tree_of = flow.table([m.body_treeid[body] for body in m.links])
    one_at = flow.table([Vec(float(tree == x) for x in trees) for tree in trees])
    for contact in c.mutual:
        acts = where(contact.law.stiffness > 0.0, 1.0, 0.0)
        counts.add(tree_of[contact.on.link], one_at[tree_of[contact.on.other]] * acts)
    for row in c.on_paths():
        for a, b in itertools.pairwise(sorted({m.dof_treeid[dof] for dof in row.on.arms})):
            counts.add(a, one_at[b] * where(row.law.stiffness > 0.0, 1.0, 0.0))

    joined: dict[tuple[int, int], Mask] = {(tree, tree): True for tree in trees}
    for a, b in twos:
        joined[a, b] = joined[b, a] = counts[a][b] + counts[b][a] > 0.0
    for via, (a, b) in itertools.product(trees, twos):
        joined[a, b] = joined[b, a] = joined[a, b] | joined[a, via] & joined[via, b]
    found = []
    for tree in trees:
        is_first: Mask = True
        for earlier in range(tree):
            is_first &= no(joined[earlier, tree])
        found.append(Vec(where(is_first & joined[tree, x], 1.0, 0.0) for x in trees))
    return found
