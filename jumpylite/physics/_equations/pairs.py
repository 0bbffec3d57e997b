"""Which pairs of geoms may touch, and with what parameters."""

from __future__ import annotations

import math
from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.numbers import Index, Number, maximum, minimum, sqrt
from jumpylite.physics._equations.softness import Softness, softness


class Material(NamedTuple):
    """What a contact between two geoms is like.

    It pushes `body`, which is part of `link`, along the normal, and `other` against it.
    """

    body: Index
    link: Index
    other: Index
    friction: Number
    softness: Softness


def candidates(m: Model) -> list[tuple[int, int]]:
    """The pairs that pass MuJoCo's filters, each with the geom of the lower type first."""
    if m.disables("CONTACT", "CONSTRAINT"):
        return []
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
    swap = mj.geom_type[g] > mj.geom_type[h]
    first, second = np.where(swap, h, g)[keep], np.where(swap, g, h)[keep]
    return list(zip(first.tolist(), second.tolist(), strict=True))


def governing(m: Model, pair: tuple[int, int]) -> list[int]:
    """The geoms whose parameters count: the one of higher priority, or both."""
    highest = max(m.geom_priority[geom] for geom in pair)
    return [geom for geom in pair if m.geom_priority[geom] == highest]


def dimension(m: Model, pair: tuple[int, int]) -> int:
    """The pair's `condim`."""
    return max(m.geom_condim[geom] for geom in governing(m, pair))


def material(m: Model, pair: tuple[int, int], body: int, other: int, edges: int) -> Material:
    """Mix the parameters of two geoms, for a contact that is written as so many rows."""
    geoms = governing(m, pair)
    give = m.body_invweight0[body][0] + m.body_invweight0[other][0]
    friction: Number
    if dimension(m, pair) == 1:  # Without friction, the edges of a pyramid are all one row.
        friction, give = 0.0, give * float(edges)
    else:
        friction = maximum(_friction(m, geoms), mujoco.mjMINMU)
        square = friction * friction
        give = give * (1.0 + square) * square * (2 / m.opt.impratio)
    solref, solimp = m.mj.geom_solref[geoms], m.mj.geom_solimp[geoms]
    if m.opt.solmix == mujoco.mjtSolMix.mjSOLMIX_SERIES and len(geoms) == 2:
        mixed = _in_series(solref, solimp)
    else:
        standard = (solref[:, 0] > 0).all()
        mixed = solref.mean(axis=0) if standard else solref.min(axis=0), solimp.mean(axis=0)
    return Material(body, m.link_of(body), other, friction, softness(m, *mixed, give))


def _friction(m: Model, geoms: list[int]) -> Number:
    one, two = m.geom_friction[geoms[0]][0], m.geom_friction[geoms[-1]][0]
    if m.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC:
        return sqrt(one * two)
    least = m.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_MIN
    return minimum(one, two) if least else maximum(one, two)


def _in_series(solref: np.ndarray, solimp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parameters of two soft surfaces that are pressed together."""
    (k1, b1), (k2, b2) = (
        (1 / (x * y) ** 2, 2 / x) if x > 0 else (-x, -y) for x, y in solref.tolist()
    )
    if k1 and k2:
        k = _harmonic(k1, k2)
        b = math.sqrt(k) * (k2 * b1 / math.sqrt(k1) + k1 * b2 / math.sqrt(k2)) / (k1 + k2)
    else:
        k, b = 0.0, b2 if k1 else b1 if k2 else _harmonic(b1, b2)
    standard = (solref[:, 0] > 0).all()
    impedance = [*(_harmonic(*ends) for ends in solimp.T[:2]), *solimp.mean(axis=0)[2:]]
    return np.array((2 / b, b / (2 * math.sqrt(k))) if standard else (-k, -b)), np.array(impedance)


def _harmonic(x: float, y: float) -> float:
    return 2 * x * y / (x + y) if x and y else 0.0
