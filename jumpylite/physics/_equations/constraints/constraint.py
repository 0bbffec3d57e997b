"""The one record of every kind of constraint, and the state that it is worked out from."""

from typing import Generic, NamedTuple, TypeVar

from jumpylite.physics._compiler.numbers import Index, Mask, Number
from jumpylite.physics._compiler.vec import Vec, vec
from jumpylite.physics._equations.constraints.laws import Law
from jumpylite.physics._equations.kinematics import Mocap, Pose
from jumpylite.physics._equations.tendons import Path

Place = TypeVar("Place")


class Instant(NamedTuple):
    """A state, with the spatial velocity and the drift of each body and the path of each tendon."""

    q: Vec
    qd: Vec
    mocap: Mocap
    eq_active: list[Mask]
    pose: Pose
    velocities: list[Vec]
    drifts: list[Vec]
    tendons: list[Path]


class Constraint(NamedTuple, Generic[Place]):
    """Rows that share a law. One that does not act has no stiffness.

    Attributes:
        on: a `Path` through some joints, or a `Contact` between two links.
        axes: the Jacobian of each row, by the rates of those joints or by the motion of the first
            link against the second.
        aref: the reference acceleration of each row.
        slot: a number that it keeps from one state to the next.
    """

    on: Place
    axes: tuple[Vec, ...]
    aref: Vec
    law: Law
    slot: Index = 0

    def residuals(self, acceleration: Vec) -> Vec:
        return Vec(axis @ acceleration for axis in self.axes) - self.aref


def row(path: Path, aref: Number, law: Law) -> Constraint[Path]:
    """The constraint on the length of a path."""
    return Constraint(path, (Vec(path.arms.values()),), vec(aref), law)
