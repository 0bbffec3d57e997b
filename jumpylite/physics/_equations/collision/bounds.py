"""Balls and boxes around geoms, which tell quickly that most pairs cannot touch."""

from collections.abc import Iterator, Mapping, Sequence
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
    rbound: Number  # MuJoCo's own radius, which is wider for a mesh.
    box: Box
    hull: Hull

    @property
    def shape(self) -> Shape:
        return Shape(self.centre, self.axes, self.size)


def bounds_of(m: Model, geom: int) -> tuple[Number, Number, Box, Hull]:
    """The last four fields of a `Placed`."""
    kind, (x, y, z) = m.geom_type[geom], m.geom_size[geom]
    rbound, none = m.geom_rbound[geom], zeros(3)
    if kind == MESH:
        mesh = m.geom_dataid[geom]
        vertices = m.mj.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]].astype(float)
        low, high = (Vec(x.tolist()) * 0.5 for x in (vertices.min(axis=0), vertices.max(axis=0)))
        radius = min(rbound, float(np.linalg.norm(vertices, axis=1).max()) + m.opt.ccd_tolerance)
        return radius, rbound, Box(high + low, high - low), Hull(none, none, float(mesh))
    if kind < SPHERE:  # The box is flat, and has all of the plane or the height field below it.
        top = m.hfield_size[m.geom_dataid[geom]][2] if kind == HFIELD else 0.0
        return rbound, rbound, Box(Z * top, none), Hull(none, none)
    size = vec(x, y, z)
    radius, half, rounding, corner, oval = {
        SPHERE: (x, none, x, none, none),
        CAPSULE: (x + y, Z * y, x, Z * y, none),
        ELLIPSOID: (maximum(maximum(x, y), z), size, 0.0, none, size),
        CYLINDER: (sqrt(x * x + y * y), vec(x, x, y), 0.0, Z * y, vec(x, x, 0.0)),
        BOX: (sqrt(size @ size), size, 0.0, size, none),
    }[kind]
    radius = radius if "geom_size" in m.varied else rbound
    return radius, radius, Box(none, half, rounding), Hull(corner, oval)


def ball_around(m: Model, radii: Mapping[int, Number]) -> Ball:
    """One that holds the balls of these geoms, in their body."""
    places, own = m.mj.geom_pos[[*radii]], m.mj.geom_rbound[[*radii], None]
    centre = Vec((0.5 * (np.min(places - own, 0) + np.max(places + own, 0))).tolist())
    radius: Number = 0.0
    for geom, reach in radii.items():
        arm = m.attached_frame("geom", geom).pos - centre
        radius = maximum(radius, sqrt(arm @ arm) + reach)
    return Ball(centre, radius)


def balls_meet(a: Ball | Placed, b: Ball | Placed, margin: Number) -> Mask:
    apart, reach = b.centre - a.centre, a.radius + b.radius + margin
    return apart @ apart < reach * reach


def box_meets_ball(a: Placed, b: Ball | Placed, margin: Number) -> Mask:
    apart = a.axes.turn_back(b.centre - a.centre) - a.box.middle
    beyond = Vec(maximum(abs(x) - half, 0.0) for x, half in zip(apart, a.box.half, strict=True))
    reach = a.box.rounding + b.radius + margin
    return beyond @ beyond < reach * reach


def box_reaches_down(floor: Placed, b: Placed, margin: Number) -> Mask:
    """Whether a geom's box comes down to a plane, or to the top of a height field."""
    up = b.axes.turn_back(floor.axes.z)
    height = (b.centre - floor.centre) @ floor.axes.z + up @ b.box.middle - floor.box.middle[2]
    return height < extent(b.box.half, up) + b.box.rounding + margin


def if_boxes_meet(flow: Flow, a: Placed, b: Placed, margin: Number, near: Mask) -> Iterator[Mask]:
    """Enter unless the ball of `b` misses the box of `a`, or a face parts the two boxes."""
    reach = a.box.rounding + b.box.rounding + margin
    for _ in flow.when(near := near & box_meets_ball(a, b, margin)):
        turned = Rotation(*map(a.axes.turn_back, b.axes))
        apart = a.axes.turn_back(b.centre - a.centre) - a.box.middle + turned.turn(b.box.middle)
        for own, other, axis in zip(UNTURNED, turned, range(3), strict=True):
            across = extent(b.box.half, turned.turn_back(own))
            near &= abs(apart[axis]) < a.box.half[axis] + across + reach
            near &= abs(apart @ other) < b.box.half[axis] + extent(a.box.half, other) + reach
        for _ in flow.when(near):
            yield near


def extent(half: Vec, axis: Sequence[Number]) -> Number:
    """How far a box reaches along an axis of its own frame."""
    return half @ [abs(x) for x in axis]
