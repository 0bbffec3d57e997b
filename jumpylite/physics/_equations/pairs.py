"""Which pairs of geoms may touch, and with what parameters."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite.physics._compiler.numbers import (
    TINY,
    Index,
    Number,
    divide,
    maximum,
    minimum,
    sqrt,
    where,
)
from jumpylite.physics._compiler.vec import Vec, pick, vec
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.softness import Softness, softness

# The least that a contact yields to a force, over what its bodies do.
_STIFFEST = 1e-9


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


class Material(NamedTuple):
    """What a contact between two geoms is like.

    It pushes `body`, which is part of `link`, along the normal, and `other` against it. It has a
    `friction` for each tangent.
    """

    body: Index
    link: Index
    other: Index
    friction: Vec
    softness: Softness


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


def material(m: Model, pair: Pair, edges: int) -> Material:
    """The parameters of a pair, for a contact that is written as so many rows."""
    body, other = (m.geom_bodyid[geom] for geom in pair.sides(m))
    if pair.listed is None:
        friction, solref, solimp = _mixed(m, pair.governing(m))
    else:
        friction = m.pair_friction[pair.listed]
        solref, solimp = m.pair_solref[pair.listed], m.pair_solimp[pair.listed]
    give = m.body_invweight0[body][0] + m.body_invweight0[other][0]
    if pair.dimension(m) == 1:  # Without friction, the edges of a pyramid are all one row.
        friction, give = vec(0.0, 0.0), give * float(edges)
    else:
        friction = Vec(maximum(x, mujoco.mjMINMU) for x in friction[:2])
        square = friction[0] * friction[0]
        # The edges stiffen as the friction vanishes. Past this, rounding picks those that push.
        least = give * divide(_STIFFEST, 1.0 - minimum(maximum(*solimp[:2]), mujoco.mjMAXIMP))
        give = give * (1.0 + square) * square * (2 / m.opt.impratio)
        if not m.stops_short():  # Where a solver stops depends on the very stiffness.
            give = maximum(give, least)
    return Material(body, m.link_of(body), other, friction, softness(m, solref, solimp, give))


def _mixed(m: Model, geoms: list[int]) -> tuple[Vec, Vec, Vec]:
    """The friction, `solref` and `solimp` of one geom, or those of two together."""
    if len(geoms) == 1:
        friction = m.geom_friction[geoms[0]][0]
        return vec(friction, friction), m.geom_solref[geoms[0]], m.geom_solimp[geoms[0]]
    one, two = (m.geom_friction[geom][0] for geom in geoms)
    if m.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC:
        friction = sqrt(one * two)
    else:
        least = m.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_MIN
        friction = minimum(one, two) if least else maximum(one, two)

    refs, imps = ([field[geom] for geom in geoms] for field in (m.geom_solref, m.geom_solimp))
    standard, solimp = (refs[0][0] > 0.0) & (refs[1][0] > 0.0), (imps[0] + imps[1]) * 0.5
    if m.opt.solmix == mujoco.mjtSolMix.mjSOLMIX_SERIES:
        k, b = _in_series(*refs)
        solref = pick(standard, (_over(2.0, b), _over(b, 2.0 * _root(k))), (-k, -b))
        solimp = vec(*map(_harmonic, imps[0][:2], imps[1][:2]), *solimp[2:])
    else:
        solref = pick(standard, (refs[0] + refs[1]) * 0.5, list(map(minimum, *refs)))
    return vec(friction, friction), solref, solimp


def _in_series(*solrefs: Vec) -> tuple[Number, Number]:
    """The stiffness and the damping of two soft surfaces that are pressed together."""
    (k1, b1), (k2, b2) = (
        pick(x > 0.0, (_over(1.0, (x * y) * (x * y)), _over(2.0, x)), (-x, -y)) for x, y in solrefs
    )
    k = _harmonic(k1, k2)
    b = _over(_root(k) * (_over(k2 * b1, _root(k1)) + _over(k1 * b2, _root(k2))), k1 + k2)
    return k, where(k1 > 0.0, where(k2 > 0.0, b, b2), where(k2 > 0.0, b1, _harmonic(b1, b2)))


def _harmonic(x: Number, y: Number) -> Number:
    return _over(2.0 * x * y, x + y)


def _over(x: Number, y: Number) -> Number:
    return divide(x, maximum(y, TINY))


def _root(x: Number) -> Number:
    return sqrt(maximum(x, TINY))
