"""The numbers of a model as the equations read them, of which some may differ by simulation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jumpylite.physics._compiler.numbers import Number, Numbers
from jumpylite.physics._compiler.vec import Vec, zeros
from jumpylite.physics._equations.joints import Joint, joints_of
from jumpylite.physics._equations.vectors import UNTURNED, Rotation, rotation_of
from jumpylite.physics._model.plan import Plan

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)
_Same = mujoco.mjtSameFrame


class Frame(NamedTuple):
    """A position and an orientation."""

    pos: Vec
    rot: Rotation

    def place(self, local: Frame) -> Frame:
        """The frame that is at `local` within this one."""
        return Frame(self.pos + self.rot.turn(local.pos), self.rot.then(local.rot))


class Model:
    """Has `MjModel`'s arrays as attributes, each a vector or a list of them.

    `varied` holds the flat values of the fields that do not come from `mj`.
    """

    dof_invweight0: Vec
    body_invweight0: list[Vec]
    tendon_invweight0: Vec
    tendon_length0: Vec
    eq_data: list[Vec]

    def __init__(self, mj: mujoco.MjModel, varied: Mapping[str, Numbers]) -> None:
        self.mj, self.varied, self.joints = mj, frozenset(varied), joints_of(mj)
        self.gravity = Vec(varied.get("opt.gravity", mj.opt.gravity.tolist()))
        if self.disables("GRAVITY"):
            self.gravity = zeros(3)
        for name in self.varied - {"opt.gravity"}:
            setattr(self, name, shaped(varied[name], getattr(mj, name).shape))
        # The degrees of freedom of each body, and those of it and all that carry it.
        self.dofs = [
            range(first, first + count)
            for first, count in zip(self.body_dofadr, self.body_dofnum, strict=True)
        ]
        self.chain: list[list[int]] = [[]]
        for body in range(1, mj.nbody):
            self.chain.append([*self.chain[self.body_parentid[body]], *self.dofs[body]])
        self.moving = [body for body, chain in enumerate(self.chain) if chain]
        # A link is a body with a joint, and all that is welded to it.
        self.links = [body for body in self.moving if self.dofs[body]]

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.mj, name)
        if isinstance(value, np.ndarray):
            is_geometry = name.endswith(("pos", "quat", "axis"))
            value = shaped((_exact(value) if is_geometry else value).ravel().tolist(), value.shape)
        setattr(self, name, value)
        return value

    def disables(self, *flags: str) -> bool:
        """Whether the model turns off any of these, named as in `mjtDisableBit`."""
        bits = (getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}") for flag in flags)
        return any(self.mj.opt.disableflags & bit for bit in bits)

    def stops_short(self, iterations: int = 20, ls_iterations: int = 10) -> bool:
        """Whether the solver has fewer iterations than these, which suffice for any constraints.

        Where MuJoCo stops is then part of the model's physics.
        """
        opt = self.mj.opt
        if opt.solver == mujoco.mjtSolver.mjSOL_PGS:  # It has no line search.
            return False
        return bool(opt.iterations < iterations or opt.ls_iterations < ls_iterations)

    def moves(self, geom: int) -> bool:
        """Whether a joint carries a geom."""
        return bool(self.chain[self.geom_bodyid[geom]])

    def link_of(self, body: int) -> int:
        """The place in `links` of a moving body's link."""
        return self.links.index(self.dof_bodyid[self.chain[body][-1]])

    def joints_in(self, body: int) -> list[Joint]:
        return self.joints[self.body_jntadr[body] :][: self.body_jntnum[body]]

    def body_frame(self, body: int) -> Frame:
        """Where a body is in its parent, with its joints at rest."""
        return Frame(self.body_pos[body], _rotation(self.body_quat[body]))

    def inertial_frame(self, body: int) -> Frame:
        """A body's centre of mass and principal axes, in the body."""
        if "body_iquat" in self.varied:
            return Frame(self.body_ipos[body], rotation_of(self.body_iquat[body]))
        frame = Frame(self.body_ipos[body], _rotation(self.body_iquat[body]))
        if "body_ipos" in self.varied:
            return frame
        return self._aligned(frame, self.body_sameframe[body], body)

    def attached_frame(self, kind: str, index: int) -> Frame:
        """Where a `'geom'` or a `'site'` is in its body."""
        pos, quat, same, body = (
            getattr(self, f"{kind}_{name}")[index]
            for name in ("pos", "quat", "sameframe", "bodyid")
        )
        if f"{kind}_quat" in self.varied:
            return Frame(pos, rotation_of(quat))
        frame = Frame(pos, _rotation(quat))
        shifts = self.varied & {"body_ipos", "body_iquat", f"{kind}_pos"}
        return frame if shifts else self._aligned(frame, same, body)

    def _aligned(self, frame: Frame, same: int, body: int) -> Frame:
        """MuJoCo takes a frame that is within 1e-6 of its body's, or of its inertia's, for that."""
        if same == _Same.mjSAMEFRAME_NONE:
            return frame
        if same in (_Same.mjSAMEFRAME_BODY, _Same.mjSAMEFRAME_BODYROT):
            other = Frame(zeros(3), UNTURNED)
        else:
            other = self.inertial_frame(body)
        whole = same in (_Same.mjSAMEFRAME_BODY, _Same.mjSAMEFRAME_INERTIA)
        return other if whole else Frame(frame.pos, other.rot)


def outline(plan: Plan) -> Model:
    """The plan's model with its own values in the fields that vary, to ask about its structure."""
    return Model(plan.mj, {name: x.ravel().tolist() for name, x in plan._own_values.items()})


def shaped(flat: Numbers, shape: tuple[int, ...]) -> Vec | list[Vec]:
    """The vector, or the rows of the matrix, that has these elements."""
    return Vec(flat) if len(shape) < 2 else in_rows(flat, shape[0], shape[1])


def in_rows(flat: Numbers, count: int, size: int) -> list[Vec]:
    """These elements as `count` vectors of this size."""
    return [Vec(flat[row * size : (row + 1) * size]) for row in range(count)]


def _exact(values: np.ndarray) -> np.ndarray:
    """Make exact the zeros and ones that rounding has blurred, so that their products drop out."""
    return np.where(np.abs(values - np.round(values)) < 1e-14, np.round(values), values)


def _rotation(quaternion: tuple[Number, ...]) -> Rotation:
    return Rotation(*map(Vec, _exact(np.array(rotation_of(quaternion))).tolist()))
