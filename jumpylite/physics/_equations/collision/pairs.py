"""Which pairs of geoms may touch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jumpylite.physics._equations.model import Model


class Pair(NamedTuple):
    """Two geoms, that of the lower type first, and their `<pair>` if the model lists one."""

    first: int
    second: int
    listed: int | None = None

    @property
    def geoms(self) -> tuple[int, int]:
        return self.first, self.second

    def sides(self, m: Model) -> tuple[int, int]:
        """The geom that a contact pushes along its normal, which can move, and the other."""
        return (self.second, self.first) if m.moves(self.second) else self.geoms

    def governing(self, m: Model) -> list[int]:
        """The geoms whose parameters count: the one of higher priority, or both."""
        highest = max(m.geom_priority[geom] for geom in self.geoms)
        return [geom for geom in self.geoms if m.geom_priority[geom] == highest]

    def dimension(self, m: Model) -> int:
        """The pair's `condim`."""
        if self.listed is not None:
            return m.pair_dim[self.listed]
        return max(m.geom_condim[geom] for geom in self.governing(m))

    def margin(self, m: Model) -> float:
        if self.listed is not None:
            return m.pair_margin[self.listed]
        return m.geom_margin[self.first] + m.geom_margin[self.second]

    def gap(self, m: Model) -> float:
        if self.listed is not None:
            return m.pair_gap[self.listed]
        return m.geom_gap[self.first] + m.geom_gap[self.second]


def candidates(m: Model) -> list[Pair]:
    """The pairs that the model lists, and the others that pass MuJoCo's filters."""
    numbered = enumerate(candidate_geoms(m).tolist())
    return [Pair(g, h, number if number < m.npair else None) for number, (g, h) in numbered]


def candidate_geoms(m: Model) -> np.ndarray:
    """The geoms of the `candidates`, as an array `(pairs, 2)`."""
    if m.disables("CONTACT", "CONSTRAINT"):
        return np.zeros((0, 2), int)
    listed, others = np.column_stack([m.mj.pair_geom1, m.mj.pair_geom2]), _filtered(m)
    taken = np.isin(others @ [m.ngeom, 1], np.sort(listed) @ [m.ngeom, 1])
    geoms = np.concatenate([listed, others[~taken]])
    first, second = m.mj.geom_type[geoms.T]
    return np.where((first > second)[:, None], geoms[:, ::-1], geoms)


def _filtered(m: Model) -> np.ndarray:
    mj = m.mj
    active = np.flatnonzero(mj.geom_contype | mj.geom_conaffinity)
    g, h = active[np.array(np.triu_indices(len(active), 1))]
    keep = (mj.geom_contype[g] & mj.geom_conaffinity[h]) != 0
    keep |= (mj.geom_contype[h] & mj.geom_conaffinity[g]) != 0
    one, two = mj.geom_bodyid[g], mj.geom_bodyid[h]
    keep &= np.isin(one, m.moving) | np.isin(two, m.moving)
    keep &= ~np.isin((np.minimum(one, two) << 16) + np.maximum(one, two), mj.exclude_signature)
    a, b = mj.body_weldid[one], mj.body_weldid[two]
    keep &= a != b
    if not m.disables("FILTERPARENT"):
        parent = mj.body_weldid[mj.body_parentid]
        keep &= (a == 0) | (b == 0) | ((parent[a] != b) & (parent[b] != a))
    return np.column_stack([g[keep], h[keep]])
