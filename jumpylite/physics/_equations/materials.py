"""What a contact between two geoms is like."""

from __future__ import annotations

from typing import NamedTuple

import mujoco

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
from jumpylite.physics._equations.pairs import Pair
from jumpylite.physics._equations.softness import Softness, softness

# The least that a contact yields to a force, over what its bodies do.
_STIFFEST = 1e-9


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
