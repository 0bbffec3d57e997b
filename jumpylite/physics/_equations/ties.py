"""Constraints whose forces rounding decides in MuJoCo, so that no other code can repeat them."""

from __future__ import annotations

from collections.abc import Iterator

import mujoco
import numpy as np

from jumpylite.physics._equations.constraints import limited_tendons
from jumpylite.physics._equations.joints import FREE, HINGE
from jumpylite.physics._equations.model import PLANE, Model
from jumpylite.physics._equations.pairs import Pair

# MuJoCo scales a constraint's softness by how readily it gives way at `qpos0`. Below this share
# of how readily it does elsewhere, its force is the product of a rounding error and a huge number.
_RIGID = 1e-8
_EXACT = 1e-13
_POSES = 8


def rigid_contacts(m: Model, touching: list[Pair]) -> list[Pair]:
    """The pairs that can meet although neither body's centre of mass can move."""
    mj = m.mj
    shifts, turns = mj.body_invweight0[mj.geom_bodyid].T
    levers = np.linalg.norm(mj.geom_pos - mj.body_ipos[mj.geom_bodyid], axis=1) + mj.geom_rbound
    spare = (shifts - _RIGID * turns * levers**2).tolist()
    return [x for x in touching if spare[x.first] + spare[x.second] < 1e-12 and _can_meet(m, x)]


def _can_meet(m: Model, pair: Pair) -> bool:
    """False if the pair is a fixed plane and a geom on one hinge that keeps it clear of that."""
    mj, body = m.mj, m.geom_bodyid[pair.second]
    joints = [m.dof_jntid[dof] for dof in m.chain[body]]
    if m.geom_type[pair.first] != PLANE or m.geom_bodyid[pair.first]:
        return True
    if m.varied & {"body_pos", "geom_pos", "geom_size"} or m.body_mocapid[m.body_rootid[body]] >= 0:
        return True
    if [m.jnt_type[joint] for joint in joints] != [HINGE]:
        return True
    mujoco.mj_kinematics(mj, data := mujoco.MjData(mj))
    pivot, normal = data.xanchor[joints[0]], data.geom_xmat[pair.first, 2::3]
    reach = np.linalg.norm(data.geom_xpos[pair.second] - pivot) + m.geom_rbound[pair.second]
    return (pivot - data.geom_xpos[pair.first]) @ normal <= reach + pair.margin(m)


def rigid_tethers(m: Model) -> list[int]:
    """The limited tendons whose length no joint changes at `qpos0`, as where it is least."""
    mj, tendons = m.mj, sorted({limit.number for limit in limited_tendons(m)})
    if not tendons:
        return []
    gives, jacobian = np.zeros(mj.ntendon), np.zeros((mj.ntendon, mj.nv))
    for data in _poses(mj):
        mujoco.mj_comPos(mj, data)
        mujoco.mj_tendon(mj, data)
        mujoco.mju_sparse2dense(
            jacobian, data.ten_J, mj.ten_J_rownnz, mj.ten_J_rowadr, mj.ten_J_colind
        )
        gives = np.maximum(gives, jacobian**2 @ mj.dof_invweight0)
    return [x for x in tendons if mj.tendon_invweight0[x] < _RIGID * gives[x]]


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
