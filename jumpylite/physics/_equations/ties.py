"""Constraints whose forces rounding decides in MuJoCo, so that no other code can repeat them."""

import functools
import operator
from collections.abc import Iterable, Iterator

import mujoco
import numpy as np

from jumpylite.physics._compiler.numbers import Mask, Number
from jumpylite.physics._compiler.vec import Vec, total
from jumpylite.physics._equations.collision.pairs import Pair, candidates
from jumpylite.physics._equations.constraints import equalities
from jumpylite.physics._equations.constraints.limits import limited_tendons
from jumpylite.physics._equations.constraints.materials import is_elliptic, least_gives
from jumpylite.physics._equations.joints import FREE, SLIDE
from jumpylite.physics._equations.model import Model

# MuJoCo scales a constraint's softness by how readily it gives way at `qpos0`. Below this share
# of how readily it does elsewhere, its force is the product of a rounding error and a huge number.
_RIGID = 1e-8
_EXACT = 1e-13
_POSES = 8


def rigid_equalities(m: Model) -> dict[int, Mask]:
    """For each `connect` and `weld` of bodies that can turn, if their centres of mass stay put."""
    spare, found = _spare_gives(m), {}
    for number in equalities.enabled(m):
        if m.eq_type[number] in (equalities.CONNECT, equalities.WELD):
            a, b = equalities.bodies_of(m, number)
            if m.chain[a] or m.chain[b]:
                found[number] = spare[a] + spare[b] < 1e-12
    return found


def rigid_cones(m: Model, touching: Iterable[Pair]) -> dict[Pair, Mask]:
    """The same for each elliptic contact on several joints."""
    spare, found = _spare_gives(m), {}
    for pair in touching if is_elliptic(m) else ():
        a, b = (m.geom_bodyid[geom] for geom in pair.geoms)
        if len({*m.chain[a], *m.chain[b]}) > 1 < pair.dimension(m):
            found[pair] = spare[a] + spare[b] < 0.0
    return found


def _spare_gives(m: Model) -> list[Number]:
    return [
        give - least for (give, _), least in zip(m.body_invweight0, least_gives(m), strict=True)
    ]


def rigid_tethers(m: Model) -> dict[int, Mask]:
    """For each constrained tendon, if no joint changes its length at `qpos0`, as at its least."""
    mj, tendons = m.mj, [[limit.number] for limit in limited_tendons(m)]
    for number in equalities.enabled(m):
        if m.eq_type[number] == equalities.TENDON:
            tendons.append([x for x in (m.eq_obj1id[number], m.eq_obj2id[number]) if x >= 0])
    if not tendons:
        return {}
    gives, jacobian = np.zeros(mj.ntendon), np.zeros((mj.ntendon, mj.nv))
    for data in _poses(mj):
        mujoco.mj_comPos(mj, data)
        mujoco.mj_tendon(mj, data)
        mujoco.mju_sparse2dense(
            jacobian, data.ten_J, mj.ten_J_rownnz, mj.ten_J_rowadr, mj.ten_J_colind
        )
        gives = np.maximum(gives, jacobian**2 @ mj.dof_invweight0)
    spare, found = m.tendon_invweight0 - Vec((_RIGID * gives).tolist()), dict[int, Mask]()
    for together in tendons:
        for x in together:
            found[x] = found.get(x, False) | (total(spare[y] for y in together) < 0.0)
    return found


def has_turned_rigid(m: Model) -> Mask:
    """Whether the places that vary make one of these rigid, which no obstacle can foresee."""
    if m.varied.isdisjoint(("body_ipos", "body_pos", "qpos0", "site_pos")):
        return False
    slides = [any(m.jnt_type[m.dof_jntid[x]] in (FREE, SLIDE) for x in chain) for chain in m.chain]
    pairs = candidates(m) if is_elliptic(m) else []
    turning = (x for x in pairs if not any(slides[m.geom_bodyid[geom]] for geom in x.geoms))
    masks = *rigid_equalities(m).values(), *rigid_tethers(m).values()
    return functools.reduce(operator.or_, (*masks, *rigid_cones(m, turning).values()), False)


def grazing(m: Model, touching: list[Pair]) -> list[Pair]:
    """The pairs that just touch in every pose, as a ball does that slides and spins on a floor."""
    mj = m.mj
    kinds = [{m.jnt_type[m.dof_jntid[dof]] for dof in chain} for chain in m.chain]
    moved_by = [kinds[body] for body in m.geom_bodyid]
    gaps: dict[Pair, list[float]] = {
        pair: []
        for pair in touching
        if FREE not in moved_by[pair.first] and FREE not in moved_by[pair.second]
    }
    poses = _poses(mj)
    while gaps and (data := next(poses, None)):
        for pair, found in gaps.items():
            far = abs(margin := pair.margin(m)) + 1e-6
            found.append(mujoco.mj_geomDistance(mj, data, *pair.geoms, far, None) - margin)
        gaps = {pair: found for pair, found in gaps.items() if abs(found[-1]) < _EXACT}
    # A gap of exactly zero makes no force. It is zero here too, unless nested bodies add up to it.
    nested = mj.body_parentid[mj.geom_bodyid] > 0
    return [pair for pair, found in gaps.items() if any(found) or nested[list(pair.geoms)].any()]


def _poses(mj: mujoco.MjModel) -> Iterator[mujoco.MjData]:
    """One `MjData`, with its bodies placed in each of a few scattered poses."""
    data, rng = mujoco.MjData(mj), np.random.default_rng(0)
    for offset in rng.normal(size=(_POSES, mj.nq)):
        data.qpos = mj.qpos0 + 0.3 * offset
        mujoco.mj_kinematics(mj, data)
        yield data
