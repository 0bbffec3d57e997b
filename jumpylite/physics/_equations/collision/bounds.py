"""Balls and boxes around geoms, which tell quickly that most pairs cannot touch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import Index, Mask, Number, maximum, sqrt
from jumpylite.physics._compiler.vec import Vec, vec, zeros
from jumpylite.physics._equations.collision.shapes import Shape
from jumpylite.physics._equations.model import (
    BOX,
    CAPSULE,
    CYLINDER,
    ELLIPSOID,
    HFIELD,
    MESH,
    SPHERE,
    Model,
)
from jumpylite.physics._equations.vectors import UNTURNED, Rotation, Z


class Ball(NamedTuple):
    centre: Vec
    radius: Number


class Box(NamedTuple):
    """A box in a geom's frame. The geom lies within `rounding` of it."""

    middle: Vec
    half: Vec
    rounding: Number = 0.0


class Hull(NamedTuple):
    """A geom without its rounding: the sum of a box, an ellipsoid, and a mesh unless that is -1."""

    corner: Vec
    oval: Vec
    mesh: Number = -1.0


class Placed(NamedTuple):
    """A geom in the world, with the radius of a ball about its centre, and tighter bounds."""

    centre: Vec
    axes: Rotation
    size: Vec
    geom: Index
    radius: Number
    box: Box
    hull: Hull

    @property
    def shape(self) -> Shape:
        return Shape(self.centre, self.axes, self.size)


def radius_of(m: Model, geom: int) -> Number:
    """MuJoCo's `geom_rbound`."""
    kind, size = m.geom_type[geom], m.geom_size[geom]
    if "geom_size" not in m.varied or not SPHERE <= kind <= BOX:
        return m.geom_rbound[geom]
    if kind == ELLIPSOID:
        return maximum(maximum(size[0], size[1]), size[2])
    _, half, rounding = box_of(m, geom)
    if kind == CYLINDER:
        half = Vec(half[1:])
    return sqrt(half @ half) + rounding


def box_of(m: Model, geom: int) -> Box:
    """That of a plane or a height field is flat, and has all of it below."""
    kind, (x, y, z) = m.geom_type[geom], m.geom_size[geom]
    if kind < SPHERE:
        return Box(Z * (m.hfield_size[m.geom_dataid[geom]][2] if kind == HFIELD else 0.0), zeros(3))
    if kind in (SPHERE, CAPSULE):
        return Box(zeros(3), Z * (y if kind == CAPSULE else 0.0), x)
    if kind <= BOX:
        return Box(zeros(3), vec(x, x, y) if kind == CYLINDER else vec(x, y, z))
    mesh = m.geom_dataid[geom]
    vertices = m.mj.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]]
    low, high = (Vec(x.tolist()) * 0.5 for x in (vertices.min(axis=0), vertices.max(axis=0)))
    return Box(high + low, high - low)


def hull_of(m: Model, geom: int) -> Hull:
    kind, (x, y, _) = m.geom_type[geom], m.geom_size[geom]
    if kind == MESH:
        return Hull(zeros(3), zeros(3), float(m.geom_dataid[geom]))
    if kind == CYLINDER:
        return Hull(Z * y, vec(x, x, 0.0))
    half = box_of(m, geom).half
    return Hull(zeros(3), half) if kind == ELLIPSOID else Hull(half, zeros(3))


def ball_around(m: Model, geoms: Sequence[int]) -> Ball:
    """One that holds the balls of these geoms, in their body."""
    places, radii = m.mj.geom_pos[geoms], m.mj.geom_rbound[geoms, None]
    centre = Vec((0.5 * (np.min(places - radii, 0) + np.max(places + radii, 0))).tolist())
    radius: Number = 0.0
    for geom in geoms:
        arm = m.attached_frame("geom", geom).pos - centre
        radius = maximum(radius, sqrt(arm @ arm) + radius_of(m, geom))
    return Ball(centre, radius)


def balls_meet(a: Ball | Placed, b: Ball | Placed, margin: Number) -> Mask:
    apart, reach = b.centre - a.centre, a.radius + b.radius + margin
    return apart @ apart < reach * reach


def box_reaches_down(floor: Placed, b: Placed, margin: Number) -> Mask:
    """Whether a geom's box comes down to a plane, or to the top of a height field."""
    up = b.axes.turn_back(floor.axes.z)
    height = (b.centre - floor.centre) @ floor.axes.z + up @ b.box.middle - floor.box.middle[2]
    return height < extent(b.box.half, up) + b.box.rounding + margin


def if_boxes_meet(flow: Flow, a: Placed, b: Placed, margin: Number, near: Mask) -> Iterator[Mask]:
    """Enter unless the ball of `b` misses the box of `a`, or a face parts the two boxes."""
    reach = a.box.rounding + b.box.rounding + margin
    apart = a.axes.turn_back(b.centre - a.centre) - a.box.middle
    beyond = Vec(maximum(abs(x) - half, 0.0) for x, half in zip(apart, a.box.half, strict=True))
    within = a.box.rounding + b.radius + margin
    for _ in flow.when(near := near & (beyond @ beyond < within * within)):
        turned = Rotation(*map(a.axes.turn_back, b.axes))
        apart += turned.turn(b.box.middle)
        for own, other, axis in zip(UNTURNED, turned, range(3), strict=True):
            across = extent(b.box.half, turned.turn_back(own))
            near &= abs(apart[axis]) < a.box.half[axis] + across + reach
            near &= abs(apart @ other) < b.box.half[axis] + extent(a.box.half, other) + reach
        for _ in flow.when(near):
            yield near


def extent(half: Vec, axis: Sequence[Number]) -> Number:
    """How far a box reaches along an axis of its own frame."""
    return half @ [abs(x) for x in axis]
