"""The limits of joints and tendons, and the friction in joints."""

from collections.abc import Iterator
from typing import NamedTuple

from jumpylite.physics._compiler.numbers import Number, divide, maximum, where
from jumpylite.physics._compiler.vec import Vec
from jumpylite.physics._equations.constraints.constraint import Constraint, Instant, row
from jumpylite.physics._equations.constraints.laws import Clipped, Pyramid
from jumpylite.physics._equations.constraints.softness import Softness, softness
from jumpylite.physics._equations.joints import BALL, FREE
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.tendons import Path, joint_path
from jumpylite.physics._equations.vectors import X, direction, rotation_vector


class Limit(NamedTuple):
    """A joint's or a tendon's limit. Its `side` is 1 for the lower, -1 for the upper, or else 0.

    With 0 it stands for whichever is nearer, since the two cannot act at once.
    """

    number: int
    side: float
    range: Vec
    margin: float

    def depth(self, x: Number) -> Number:
        below, above = self.range[0] - x, x - self.range[1]
        return {1.0: below, -1.0: above, 0.0: maximum(below, above)}[self.side] + self.margin

    def on(self, path: Path, qd: Vec, soft: Softness, give: Number) -> Constraint[Path]:
        middle = (self.range[0] + self.range[1]) * 0.5
        sign = self.side or where(path.length < middle, 1.0, -1.0)
        stiffness, spring = soft.at(depth := self.depth(path.length), give)
        aref = spring * depth - soft.damper * sign * path.speed(qd)
        return row(path.geared(sign), aref, Pyramid(where(depth > 0.0, stiffness, 0.0)))


def _limits(m: Model, kind: str) -> Iterator[Limit]:
    columns = (getattr(m, f"{kind}_{name}") for name in ("limited", "range", "margin"))
    for index, (limited, ends, margin) in enumerate(zip(*columns, strict=True)):
        if not limited or m.disables("LIMIT", "CONSTRAINT"):
            continue
        if kind == "jnt" and m.jnt_type[index] == BALL:  # Its angle has no lower limit.
            yield Limit(index, -1.0, Vec([maximum(*ends)] * 2), margin)
        elif f"{kind}_range" in m.varied or ends[1] - ends[0] <= 2 * margin:
            yield from (Limit(index, side, ends, margin) for side in (1.0, -1.0))
        else:
            yield Limit(index, 0.0, ends, margin)


def limited_joints(m: Model) -> list[Limit]:
    return [limit for limit in _limits(m, "jnt") if m.jnt_type[limit.number] != FREE]


def limited_tendons(m: Model) -> list[Limit]:
    return list(_limits(m, "tendon"))


def rubbing_dofs(m: Model) -> list[int]:
    if m.disables("FRICTIONLOSS", "CONSTRAINT"):
        return []
    every = "dof_frictionloss" in m.varied
    return [dof for dof in range(m.nv) if every or m.mj.dof_frictionloss[dof]]


def position(m: Model, number: int, q: Vec) -> Path:
    """What a joint's limit bounds. For a ball, that is the angle that it has turned by."""
    if not (joint := m.joints[number]).turns:
        return joint_path(m, number, q)
    axis, angle = direction(rotation_vector(joint.orientation(q)), X)
    return Path(angle, dict(zip(joint.dofs, axis, strict=True)))


def limits(m: Model, now: Instant) -> Iterator[Constraint[Path]]:
    for limit in limited_joints(m):
        joint = limit.number
        soft = softness(m, m.jnt_solref[joint], m.jnt_solimp[joint])
        give = m.dof_invweight0[m.jnt_dofadr[joint]]
        yield limit.on(position(m, joint, now.q), now.qd, soft, give)
    for limit in limited_tendons(m):
        tendon = limit.number
        soft = softness(m, m.tendon_solref_lim[tendon], m.tendon_solimp_lim[tendon])
        yield limit.on(now.tendons[tendon], now.qd, soft, m.tendon_invweight0[tendon])


def friction(m: Model, dof: int, qd: Vec) -> Constraint[Path]:
    soft = softness(m, m.dof_solref[dof], m.dof_solimp[dof])
    stiffness, _ = soft.at(0.0, m.dof_invweight0[dof])
    bound = divide(m.dof_frictionloss[dof], stiffness)
    law = Clipped(where(bound > 0.0, stiffness, 0.0), -bound, bound)
    return row(Path(0.0, {dof: 1.0}), -soft.damper * qd[dof], law)
