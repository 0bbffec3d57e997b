"""Vectors, rotations and spatial vectors over any kind of number.

A spatial vector has six numbers, the angular part first, in the world's axes. It is taken about
the origin of its kinematic tree, so that far from the world's origin no digits are lost.
"""

from __future__ import annotations

from typing import NamedTuple

from jumpylite.physics._compiler.numbers import TINY, Number, Numbers, divide, sin_cos, sqrt, where
from jumpylite.physics._compiler.vec import Vec, pick, vec

X, Y, Z = vec(1.0, 0.0, 0.0), vec(0.0, 1.0, 0.0), vec(0.0, 0.0, 1.0)


def cross(a: Numbers, b: Numbers) -> Vec:
    return vec(a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


def direction(v: Vec, otherwise: Vec, least: float = TINY) -> tuple[Vec, Number]:
    """`v` as a unit vector and a length. If it is too short to have a direction, `otherwise`."""
    short = (square := v @ v) < least * least
    length = sqrt(where(short, 1.0, square))  # The root has no derivative at zero.
    return pick(short, otherwise, v * divide(1.0, length)), where(short, 0.0, length)


class Rotation(NamedTuple):
    """A rotation matrix, as its three columns."""

    x: Vec
    y: Vec
    z: Vec

    def turn(self, v: Numbers) -> Vec:
        """From the rotated frame's axes to the outer ones."""
        return self.x * v[0] + self.y * v[1] + self.z * v[2]

    def turn_back(self, v: Numbers) -> Vec:
        return vec(self.x @ v, self.y @ v, self.z @ v)

    def then(self, inner: Rotation) -> Rotation:
        """The frame that is rotated by `inner` within this one."""
        return Rotation(*map(self.turn, inner))

    def rows(self) -> list[tuple[Number, ...]]:
        return list(zip(*self, strict=True))


UNTURNED = Rotation(X, Y, Z)
NO_TURN = vec(1.0, 0.0, 0.0, 0.0)


def about(axis: Vec, angle: Number) -> Rotation:
    """The rotation about a unit vector, by Rodrigues' formula."""
    sin, cos = sin_cos(angle)
    along = [axis * x for x in axis]
    return Rotation(
        *(a + (e - a) * cos + cross(axis, e) * sin for e, a in zip(UNTURNED, along, strict=True))
    )


def quaternion_about(axis: Vec, angle: Number) -> Vec:
    sin, cos = sin_cos(angle * 0.5)
    return vec(cos, *(axis * sin))


def quaternion_of(turn: Vec) -> Vec:
    """The quaternion of a rotation vector. It is smooth at zero, where there is no axis."""
    small = (square := turn @ turn) < 1e-6
    angle = sqrt(where(small, 1.0, square))
    sin, cos = sin_cos(angle * 0.5)
    scale = where(small, 0.5 - square * (1 / 48 - square * (1 / 3840)), divide(sin, angle))
    return vec(where(small, 1.0 - square * (1 / 8 - square * (1 / 384)), cos), *(turn * scale))


def rotation_vector(quaternion: Vec) -> Vec:
    """The shortest turn that a unit quaternion stands for."""
    w, *rest = quaternion
    # The tangent of a quarter of the angle, then of a sixteenth, whose series is short.
    tangent = Vec(rest) * divide(where(w < 0.0, -1.0, 1.0), 1.0 + abs(w))
    for _ in range(2):
        tangent *= divide(1.0, 1.0 + sqrt(1.0 + tangent @ tangent))
    series: Number = 0.0
    for k in reversed(range(11)):
        series = 1 / (2 * k + 1) - series * (tangent @ tangent)
    return tangent * (16.0 * series)


def quaternion_product(a: Vec, b: Vec) -> Vec:
    u, v = Vec(a[1:]), Vec(b[1:])
    return vec(a[0] * b[0] - u @ v, *(v * a[0] + u * b[0] + cross(u, v)))


def relative_turn(base: Vec, own: Vec) -> Vec:
    """One unit quaternion, as seen from another."""
    return quaternion_product(vec(base[0], *-Vec(base[1:])), own)


def unit_quaternion(quaternion: Numbers) -> Vec:
    return direction(Vec(quaternion), NO_TURN)[0]


def rotation_of(quaternion: Numbers) -> Rotation:
    """The matrix of a unit quaternion."""
    w, x, y, z = quaternion
    x2, y2, z2 = x + x, y + y, z + z
    return Rotation(
        vec(1.0 - y2 * y - z2 * z, x2 * y + z2 * w, x2 * z - y2 * w),
        vec(x2 * y - z2 * w, 1.0 - x2 * x - z2 * z, y2 * z + x2 * w),
        vec(x2 * z + y2 * w, y2 * z - x2 * w, 1.0 - x2 * x - y2 * y),
    )


def spatial(angular: Numbers, linear: Numbers) -> Vec:
    return Vec((*angular, *linear))


def force_at(point: Vec, force: Vec) -> Vec:
    """The spatial force of a push on a point."""
    return spatial(cross(point, force), force)


def velocity_at(point: Vec, motion: Vec) -> Vec:
    """How a point moves with a body that has this spatial motion."""
    return motion.linear + cross(motion.angular, point)


def cross_motion(v: Vec, motion: Vec) -> Vec:
    """The rate at which a motion changes as it is carried along with velocity `v`."""
    spin = v.angular
    linear = cross(spin, motion.linear) + cross(v.linear, motion.angular)
    return spatial(cross(spin, motion.angular), linear)


def cross_force(v: Vec, force: Vec) -> Vec:
    """The same for a force or a momentum."""
    spin = v.angular
    angular = cross(spin, force.angular) + cross(v.linear, force.linear)
    return spatial(angular, cross(spin, force.linear))
