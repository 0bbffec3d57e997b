"""What the numbers of each kind of joint mean."""

from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.vec import Vec
from jumpylite.physics._equations.vectors import unit_quaternion

FREE, BALL, SLIDE, HINGE = (
    int(getattr(mujoco.mjtJoint, f"mjJNT_{x}")) for x in ("FREE", "BALL", "SLIDE", "HINGE")
)
_KINDS = {FREE: (3, True), BALL: (0, True), SLIDE: (1, False), HINGE: (1, False)}


class Joint(NamedTuple):
    """A joint has some `plain` numbers, which add up, and then a rotation if it `turns`.

    A rotation is a quaternion in `qpos`, and a spin about the body's own axes in `qvel`.

    Attributes:
        at, dof: where the joint starts in `qpos`, and in `qvel`.
    """

    number: int
    kind: int
    body: int
    at: int
    dof: int
    plain: int
    turns: bool

    @property
    def dofs(self) -> range:
        return range(self.dof, self.dof + self.plain + 3 * self.turns)

    @property
    def groups(self) -> list[range]:
        """The degrees of freedom that move together, so that none of them carries another."""
        return [group for group in (self.dofs[: self.plain], self.dofs[self.plain :]) if group]

    @property
    def places(self) -> list[tuple[int, int]]:
        """Where each plain number is in `qpos`, and in `qvel`."""
        return [(self.at + i, self.dof + i) for i in range(self.plain)]

    @property
    def quaternion(self) -> slice:
        """Where the rotation is in `qpos`."""
        return slice(self.at + self.plain, self.at + self.plain + 4)

    @property
    def spin(self) -> slice:
        """Where the rotation is in `qvel`."""
        return slice(self.dof + self.plain, self.dofs.stop)

    def orientation(self, q: Vec) -> Vec:
        """The rotation in these positions, as a unit quaternion."""
        return unit_quaternion(q[self.quaternion])


def joints_of(mj: mujoco.MjModel) -> list[Joint]:
    columns = (x.tolist() for x in (mj.jnt_type, mj.jnt_bodyid, mj.jnt_qposadr, mj.jnt_dofadr))
    rows = enumerate(zip(*columns, strict=True))
    return [Joint(i, kind, body, at, dof, *_KINDS[kind]) for i, (kind, body, at, dof) in rows]
