"""Frames and their velocities, with brax's methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jumpylite as jp
from jumpylite import math

if TYPE_CHECKING:
    from jumpylite._util.types import Array, ArrayLike, Shape

_Spatial = TypeVar("_Spatial", "Transform", "Motion")


def _take(x: Array, i: ArrayLike, axis: int) -> Array:
    return jp.take(x, i, axis, mode="wrap")


class Motion(NamedTuple):
    """The angular velocity of a frame and the linear velocity of its origin: each `(..., 3)`."""

    ang: Array
    vel: Array

    @classmethod
    def create(cls, ang: ArrayLike | None = None, vel: ArrayLike | None = None) -> Motion:
        """A motion whose missing part is zero."""
        if ang is None and vel is None:
            raise ValueError("Pass ang, vel or both. For no motion, use Motion.zero().")
        zero = jp.zeros_like(jp.asarray(vel if ang is None else ang))
        return cls(*(zero if x is None else jp.asarray(x) for x in (ang, vel)))

    @classmethod
    def zero(cls, shape: Shape = ()) -> Motion:
        """No motion, with the leading axes `shape`."""
        return cls.create(jp.zeros((*shape, 3)))

    def take(self, i: ArrayLike, axis: int = 0) -> Motion:
        """The entries `i` along `axis`, as one link of `xd`. Indices wrap around."""
        return Motion(_take(self.ang, i, axis), _take(self.vel, i, axis))


class Transform(NamedTuple):
    """A frame within another: `pos` `(..., 3)` and `rot` `(..., 4)`, w first."""

    pos: Array
    rot: Array

    @classmethod
    def create(cls, pos: ArrayLike | None = None, rot: ArrayLike | None = None) -> Transform:
        """A transform whose missing part changes nothing."""
        if pos is None and rot is None:
            raise ValueError("Pass pos, rot or both. For no change, use Transform.zero().")
        rest = cls.zero(jp.asarray(rot if pos is None else pos).shape[:-1])
        return cls(
            rest.pos if pos is None else jp.asarray(pos),
            rest.rot if rot is None else jp.asarray(rot),
        )

    @classmethod
    def zero(cls, shape: Shape = ()) -> Transform:
        """The transform that changes nothing, with the leading axes `shape`."""
        return cls(jp.zeros((*shape, 3)), jp.zeros((*shape, 4)).at[..., 0].set(1.0))

    def take(self, i: ArrayLike, axis: int = 0) -> Transform:
        """The entries `i` along `axis`, as one link of `x`. Indices wrap around."""
        return Transform(_take(self.pos, i, axis), _take(self.rot, i, axis))

    def do(self, o: _Spatial) -> _Spatial:
        """Brings a `Transform` out of this frame, or a `Motion` into it, as brax does."""
        if isinstance(o, Transform):
            return Transform(
                self.pos + math.rotate(o.pos, self.rot), math.quat_mul(self.rot, o.rot)
            )
        if not isinstance(o, Motion):
            raise TypeError(
                f"do takes a Transform or a Motion from jumpylite.base, got {type(o)}. For a "
                "point, pass Transform.create(pos=point)."
            )
        at_origin = o.vel + jp.cross(o.ang, self.pos)
        return Motion(math.inv_rotate(o.ang, self.rot), math.inv_rotate(at_origin, self.rot))

    def inv_do(self, o: _Spatial) -> _Spatial:
        """Undoes `do`."""
        back = math.quat_inv(self.rot)
        return Transform(math.rotate(-self.pos, back), back).do(o)

    def to_local(self, t: Transform) -> Transform:
        """This frame as seen from the frame `t`."""
        return t.inv_do(self)
