"""The lengths of tendons, and how the joints change them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco

from jumpylite.physics._compiler.numbers import Number, Numbers
from jumpylite.physics._compiler.vec import Vec, total, zeros
from jumpylite.physics._equations.kinematics import Pose
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.vectors import X, direction, force_at


class Path(NamedTuple):
    """What a tendon or an actuator acts along.

    Attributes:
        arms: how much the length grows with each degree of freedom that it depends on.
        ends: the bodies that it runs between, with the spatial force of a unit push on each.
    """

    length: Number
    arms: dict[int, Number]
    ends: tuple[tuple[int, Vec], ...] = ()

    def speed(self, qd: Numbers) -> Number:
        return total(qd[dof] * arm for dof, arm in self.arms.items())

    def jacobian(self, nv: int) -> Vec:
        return Vec(self.arms.get(dof, 0.0) for dof in range(nv))

    def geared(self, ratio: Number) -> Path:
        arms = {dof: arm * ratio for dof, arm in self.arms.items()}
        return Path(self.length * ratio, arms, tuple((x, push * ratio) for x, push in self.ends))


def summed(parts: list[Path]) -> Path:
    """The path whose length is the sum of these."""
    arms: dict[int, Number] = {}
    for dof, arm in (item for part in parts for item in part.arms.items()):
        arms[dof] = arms.get(dof, 0.0) + arm
    ends = tuple(end for part in parts for end in part.ends)
    return Path(total(part.length for part in parts), arms, ends)


def joint_path(m: Model, joint: int, q: Vec) -> Path:
    """The position of a hinge or a slide."""
    return Path(q[m.jnt_qposadr[joint]], {m.jnt_dofadr[joint]: 1.0})


def tendon_paths(m: Model, pose: Pose, q: Vec) -> list[Path]:
    """Each tendon: a sum of joint positions, or a line from site to site."""
    found = []
    for kind, first, count in zip(m.tendon_type, m.tendon_adr, m.tendon_num, strict=True):
        objects, ratios = m.wrap_objid[first : first + count], m.wrap_prm[first : first + count]
        if kind == mujoco.mjtTendon.mjTENDON_FIXED:
            parts = [joint_path(m, j, q).geared(x) for j, x in zip(objects, ratios, strict=True)]
        else:
            parts = [x for pair in itertools.pairwise(objects) for x in _stretch(m, pose, *pair)]
        found.append(summed(parts))
    return found


def through_tendons(m: Model, tendons: list[Path], forces: Numbers) -> Vec:
    """What a force along each tendon comes to at the joints."""
    found = zeros(m.nv)
    for path, force in zip(tendons, forces, strict=True):
        found += path.jacobian(m.nv) * force
    return found


def _stretch(m: Model, pose: Pose, *sites: int) -> Iterator[Path]:
    """The line between two sites, in a part for each end."""
    bodies = [m.site_bodyid[site] for site in sites]
    ends = [pose.in_world(m.site_bodyid[x], m.attached_frame("site", x)).pos for x in sites]
    along, length = direction(ends[1] - ends[0], X)
    shared = set(m.chain[bodies[0]]) & set(m.chain[bodies[1]])
    for body, end, outward, share in zip(bodies, ends, (-along, along), (0.0, length), strict=True):
        push = force_at(end - pose.origins[body], outward)
        arms = {dof: pose.motions[dof] @ push for dof in m.chain[body] if dof not in shared}
        yield Path(share, arms, ((body, push),))
