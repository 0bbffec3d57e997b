"""What a contact between two geoms is like: its friction, its softness and its law."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import mujoco
import numpy as np

from jumpylite.physics._compiler.flow import Flow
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
from jumpylite.physics._compiler.vec import Vec, either, pick, vec, zeros
from jumpylite.physics._equations.collision.pairs import Pair
from jumpylite.physics._equations.constraints.laws import Cone, Law, Pyramid
from jumpylite.physics._equations.constraints.softness import Softness, softness
from jumpylite.physics._equations.model import Model

# The least that the edge of a pyramid yields to a force, over what its bodies do.
_STIFFEST = 1e-8
# In 32 bits, the least that friction may scale that by. It is reached at a friction of 0.07.
_SLICKEST = 0.01
# MuJoCo scales a contact's softness by how readily the centres of mass move, and that of a wheel on
# a fixed axle cannot. Among several joints, so stiff a contact would round the inertia away, so the
# centres count as moving by this share of what the rims do.
_RIGID = 1e-8
# On one joint it does harm only if the joint cannot move it, as at the tip of a spindle. Then its
# arms are below this, and no motion depends on its stiffness, so it counts as an ordinary contact.
_NO_ARM = 1e-12, 1e-6
# In 32 bits that share is so many times as great, and holds for one joint too.
_SOFTER = 1e4

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class Sides(NamedTuple):
    """A contact pushes `body`, which is part of `link`, along its normal, and `other` against it.

    All that stands still counts as one link, after the last.

    Attributes:
        rubs: for each of the tangents in its set, 1 if it has that one, and otherwise 0.
        least: the least give that it is taken to have.
        idle: the same, if it is on one joint and that cannot move it.
    """

    body: Index
    other: Index
    link: Index
    other_link: Index
    rubs: Vec
    least: Number
    idle: Number


class Material(NamedTuple):
    """A contact's `friction` for each tangent, and the `drag` that damps the speed along those."""

    friction: Vec
    soft: Softness
    drag: Number


class _Surface(NamedTuple):
    solref: Vec
    solimp: Vec
    solreffriction: Vec


class Materials:
    """Those of some pairs, to look up by a pair's number. No code grows with the pairs.

    Attributes:
        size: how many rows each contact has, which is the greatest `condim` among them.
        can_idle: whether any is on a single joint, and infinitely stiff.
    """

    def __init__(self, flow: Flow, m: Model, members: list[Pair]) -> None:
        dimensions = [pair.dimension(m) for pair in members]
        self._m, self._narrow, self.size = m, flow.narrow, max(dimensions, default=1)
        self._gives = flow.table([weights[0] for weights in m.body_invweight0])
        self._least, bodies = least_gives(m), m.geom_bodyid
        twos = zip((pair.sides(m) for pair in members), dimensions, strict=True)
        keys = [(bodies[a], bodies[b], n) for (a, b), n in twos]
        self.sides: Callable[[Index], Sides] = _once_each(flow, keys, self._sides)
        self.can_idle = any(self._idle(body, other) for body, other, _ in keys)

        # A pair that the model lists has parameters of its own, which come after those of geoms.
        owners = [x.governing(m) if x.listed is None else [m.ngeom + x.listed] for x in members]
        frictions = [vec(a, a, b, c, c) for a, b, c in m.geom_friction] + m.pair_friction
        surfaces = [_Surface(*x, zeros(2)) for x in zip(m.geom_solref, m.geom_solimp, strict=True)]
        surfaces += map(_Surface, m.pair_solref, m.pair_solimp, m.pair_solreffriction)
        varies = bool(m.varied & {"geom_friction", "pair_friction"})
        self._friction = _blended(flow, frictions, owners, self._mixed_friction, varies)
        varies = bool(m.varied & {"geom_solref", "geom_solimp"})
        self._softness = _blended(flow, surfaces, owners, self._mixed_softness, varies)

    def of(self, pair: Index, sides: Sides) -> Material:
        return Material(self._friction(pair).times(sides.rubs), *self._softness(pair))

    def with_arms(self, sides: Sides, arms: Vec) -> Sides:
        """The sides of a contact whose rows have these arms at the last joint of its link."""
        is_idle = arms @ arms < _NO_ARM[self._narrow] ** 2
        is_idle &= self._gives[sides.body] < _RIGID * sides.idle
        return sides._replace(least=where(is_idle, sides.idle, sides.least))

    def law(self, sides: Sides, material: Material, depth: Number) -> tuple[Law, Number]:
        """The law of a contact of this depth, and its reference acceleration at rest."""
        m, soft = self._m, material.soft
        give = maximum(self._gives[sides.body] + self._gives[sides.other], sides.least)
        law: Law = Pyramid(0.0)
        scale: Number = 1.0
        if self.size > 1:
            rough, square = sides.rubs[0] > 0.5, material.friction[0] * material.friction[0]
            if is_elliptic(m):
                law = Cone(0.0, where(rough, square * (1 / m.opt.impratio), 1.0))
            else:  # Without friction, the edges of a pyramid are all one row.
                law = Pyramid(0.0, Vec(where(rough, x, 0.5 / len(sides.rubs)) for x in sides.rubs))
                edge = give * (1.0 + square) * square * (2 / m.opt.impratio)
                # The edges stiffen as friction vanishes, until rounding picks those that push.
                if self._narrow:
                    edge = maximum(edge, give * _SLICKEST)
                elif not m.stops_short():  # Where a solver stops depends on the very stiffness.
                    most = soft.least + maximum(soft.rise, 0.0)
                    edge = maximum(edge, give * divide(_STIFFEST, 1.0 - most))
                give, scale = pick(rough, (edge, square * (2 / m.opt.impratio)), (give, 1.0))
        stiffness, spring = soft.at(depth, give)
        stiffness = minimum(stiffness, divide(1 / TINY, scale))
        return law._replace(stiffness=where(depth > 0.0, stiffness, 0.0)), spring * depth

    def _sides(self, key: tuple[int, int, int]) -> Sides:
        m, (body, other, dimension) = self._m, key
        links = m.link_of(body), m.link_of(other) if m.chain[other] else len(m.links)
        rubs = Vec(float(row < dimension) for row in range(1, self.size))
        several = len({*m.chain[body], *m.chain[other]}) > 1
        least = (_SOFTER if self._narrow else several) * (self._least[body] + self._least[other])
        return Sides(body, other, *links, rubs, least, self._idle(body, other))

    def _idle(self, body: int, other: int) -> float:
        m, least = self._m, self._least[body]
        is_rigid = m.mj.body_invweight0[body, 0] < least
        return least / _RIGID if is_rigid and len(m.chain[body] + m.chain[other]) == 1 else 0.0

    def _mixed_friction(self, one: Vec, two: Vec, alone: Number) -> Vec:
        rule = {
            int(mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC): lambda x, y: sqrt(x * y),
            int(mujoco.mjtFricMix.mjFRICMIX_MIN): minimum,
        }.get(self._m.opt.fricmix, maximum)
        friction = pick(alone > 0.5, one, list(map(rule, one, two)))
        return Vec(maximum(x, mujoco.mjMINMU) for x in friction[: self.size - 1])

    def _mixed_softness(
        self, one: _Surface, two: _Surface, alone: Number
    ) -> tuple[Softness, Number]:
        m, refs, imps = self._m, (one.solref, two.solref), (one.solimp, two.solimp)
        standard, solimp = (refs[0][0] > 0.0) & (refs[1][0] > 0.0), (imps[0] + imps[1]) * 0.5
        if m.opt.solmix == mujoco.mjtSolMix.mjSOLMIX_SERIES:
            k, b = _in_series(*refs)
            solref = pick(standard, (_over(2.0, b), _over(b, 2.0 * _root(k))), (-k, -b))
            solimp = vec(*map(_harmonic, imps[0][:2], imps[1][:2]), *solimp[2:])
        else:
            solref = pick(standard, (refs[0] + refs[1]) * 0.5, list(map(minimum, *refs)))
        solref, solimp = either(alone > 0.5, one[:2], (solref, solimp))
        own = is_elliptic(m) & (one.solreffriction @ one.solreffriction > 0.0)
        drag = softness(m, pick(own, one.solreffriction, solref), solimp).damper
        return softness(m, solref, solimp), drag


def is_elliptic(m: Model) -> bool:
    return bool(m.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC)


def least_gives(m: Model) -> list[float]:
    """For each body, `_RIGID` of how readily the farthest point of its geoms is turned."""
    mj, reach = m.mj, np.zeros(m.nbody)
    levers = np.linalg.norm(mj.geom_pos - mj.body_ipos[mj.geom_bodyid], axis=1) + mj.geom_rbound
    np.maximum.at(reach, mj.geom_bodyid, levers)
    return (_RIGID * mj.body_invweight0[:, 1] * reach**2).tolist()


def stiffness_over_inertia(m: Model, pair: Pair) -> float:
    """Roughly, for a contact a millimetre deep with the ground, about the root of its tree."""
    mj, geom = m.mj, pair.sides(m)[0]
    solimp = mj.geom_solimp[pair.governing(m)].mean(axis=0)
    friction = mj.geom_friction[pair.governing(m), 0].max()
    if pair.listed is not None:
        solimp, friction = mj.pair_solimp[pair.listed], mj.pair_friction[pair.listed, 0]
    impedance = min(np.interp(1e-3, [0, solimp[2]], solimp[:2]), mujoco.mjMAXIMP)
    stiffness = impedance / (1 - impedance)
    if pair.dimension(m) > 1:
        square = 1.0 if is_elliptic(m) else friction * friction
        stiffness *= mj.opt.impratio / max(square, _SLICKEST)
    body, place = mj.geom_bodyid[geom], mj.geom_pos[geom]
    give, turn = mj.body_invweight0[body]
    reach = np.linalg.norm(place) + mj.geom_rbound[geom]
    while mj.body_parentid[body]:
        reach, body = reach + np.linalg.norm(mj.body_pos[body]), mj.body_parentid[body]
    return float(stiffness * reach * reach * turn / max(give, TINY))


def _once_each(
    flow: Flow, keys: list[_Key], make: Callable[[_Key], _Value]
) -> Callable[[Index], _Value]:
    """Looks up `make(keys[i])`, which is worked out once for each distinct key."""
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    values, chosen = flow.table(list(map(make, places))), flow.table([places[key] for key in keys])
    return lambda index: values[chosen[index]]


def _blended(
    flow: Flow, parameters: Sequence[Any], owners: list[list[int]], mix: Callable, varies: bool
) -> Callable[[Index], Any]:
    """Looks up the mix of the parameters of one owner or two. Those that vary are mixed then."""
    twos = [(each[0], each[-1], float(len(each) == 1)) for each in owners]
    if not varies:
        keys = [(parameters[a], parameters[b], alone) for a, b, alone in twos]
        return _once_each(flow, keys, lambda key: mix(*key))
    table, chosen = flow.table(parameters), flow.table(twos)

    def mixed(index: Index) -> Any:
        a, b, alone = chosen[index]
        return mix(table[a], table[b], alone)

    return mixed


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
