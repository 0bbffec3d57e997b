"""Where the bodies are, and how each degree of freedom moves them."""

from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite.physics._compiler.vec import Vec, zeros
from jumpylite.physics._equations.joints import BALL, FREE, HINGE, SLIDE, Joint
from jumpylite.physics._equations.model import Frame, Model
from jumpylite.physics._equations.vectors import (
    NO_TURN,
    UNTURNED,
    Z,
    about,
    cross,
    quaternion_about,
    quaternion_product,
    rotation_of,
    spatial,
    unit_quaternion,
)

_NEAR = 2.0  # In metres.


class Mocap(NamedTuple):
    """The poses of the mocap bodies."""

    pos: list[Vec]
    quat: list[Vec]


class Pose(NamedTuple):
    """A configuration. Positions are relative to the origin of the body's tree.

    Attributes:
        origins: for each body, where the origin of its tree is in the world.
        frames: each body's frame.
        anchors, axes: those of each joint.
        motions: for each degree of freedom, the spatial velocity that a unit of it gives.
    """

    origins: list[Vec]
    frames: list[Frame]
    anchors: list[Vec]
    axes: list[Vec]
    motions: list[Vec]

    def in_world(self, body: int, local: Frame) -> Frame:
        """The world frame of something that is fixed in a body."""
        pos, rot = self.frames[body].place(local)
        return Frame(self.origins[body] + pos, rot)


def pose_at(m: Model, q: Vec, q0: Vec, mocap: Mocap) -> Pose:
    """Forward kinematics, where hinges and slides are at rest at `q0`."""
    pose = Pose([zeros(3)], [Frame(zeros(3), UNTURNED)], [], [], [])
    for body in range(1, m.nbody):
        parent = m.body_parentid[body]
        if (which := m.body_mocapid[body]) < 0:
            pos, rot = pose.frames[parent].place(m.body_frame(body))
        else:
            pos, rot = mocap.pos[which], rotation_of(unit_quaternion(mocap.quat[which]))
        for joint in m.joints_in(body):
            at, pivot, own_axis = joint.at, m.jnt_pos[joint.number], m.jnt_axis[joint.number]
            anchor, axis = pos + rot.turn(pivot), rot.turn(own_axis)
            if joint.kind == FREE:
                pos, rot = Vec(q[at : at + 3]), rotation_of(joint.orientation(q))
                anchor, axis = pos, Z
            elif joint.kind == SLIDE:
                pos += axis * (q[at] - q0[at])
            else:
                if joint.kind == BALL:
                    rot = rot.then(rotation_of(joint.orientation(q)))
                else:
                    rot = rot.then(about(own_axis, q[at] - q0[at]))
                pos = anchor - rot.turn(pivot)
            pose.anchors.append(anchor)
            pose.axes.append(axis)
        offset = zeros(3) if parent else rot.turn(_origin_in(m, body))
        pose.origins.append(pose.origins[parent] if parent else pos + offset)
        pose.frames.append(Frame(pos if parent else zeros(3) - offset, rot))
        for joint in m.joints_in(body):
            if not parent:
                pose.anchors[joint.number] -= pose.origins[body]
            pose.motions.extend(_motions(pose, joint))
    return pose


def _origin_in(m: Model, root: int) -> Vec:
    """The origin of a tree in the frame of its root. It is zero, unless the links are far away.

    An inertia about a distant point loses its digits to the square of that distance.
    """
    mj, points = m.mj, []
    if any(joint.kind == FREE for joint in m.joints_in(root)):
        return zeros(3)
    for body in m.links:
        if mj.body_rootid[body] == root and not m.chain[m.body_parentid[body]]:
            point = mj.body_ipos[body].copy()
            while body != root:
                mujoco.mju_rotVecQuat(point, point.copy(), mj.body_quat[body])
                point, body = point + mj.body_pos[body], m.body_parentid[body]
            points.append(point)
    mean = np.mean(points or [np.zeros(3)], axis=0)
    return Vec(mean.tolist()) if np.linalg.norm(mean) > _NEAR else zeros(3)


def _motions(pose: Pose, joint: Joint) -> list[Vec]:
    anchor, own_axis = pose.anchors[joint.number], pose.axes[joint.number]
    if joint.kind == SLIDE:
        return [spatial(zeros(3), own_axis)]
    axes = pose.frames[joint.body].rot if joint.turns else [own_axis]
    slides = [spatial(zeros(3), axis) for axis in UNTURNED if joint.kind == FREE]
    return slides + [spatial(axis, cross(anchor, axis)) for axis in axes]


def quaternions(m: Model, q: Vec, mocap: Mocap) -> list[Vec]:
    """The orientation of each body. A matrix would not tell MuJoCo's choice of sign."""
    found = [NO_TURN]
    for body in range(1, m.nbody):
        if (which := m.body_mocapid[body]) < 0:
            quat = quaternion_product(found[m.body_parentid[body]], m.body_quat[body])
        else:
            quat = unit_quaternion(mocap.quat[which])
        for joint in m.joints_in(body):
            if joint.kind == FREE:
                quat = joint.orientation(q)
            elif joint.kind == BALL:
                quat = quaternion_product(quat, joint.orientation(q))
            elif joint.kind == HINGE:
                turn = quaternion_about(m.jnt_axis[joint.number], q[joint.at] - m.qpos0[joint.at])
                quat = quaternion_product(quat, turn)
        found.append(quat)
    return found


def body_motions(m: Model, pose: Pose, rates: Vec) -> list[Vec]:
    """The spatial velocity of each body, given those of the joints: `J @ rates`."""
    found = [zeros(6)]
    for body in range(1, m.nbody):
        motion = found[m.body_parentid[body]]
        for dof in m.dofs[body]:
            motion += pose.motions[dof] * rates[dof]
        found.append(motion)
    return found


def welded(m: Model, vectors: list[Vec]) -> list[Vec]:
    """The vectors, with those of bodies that have no joint moved to the links that carry them."""
    found = list(vectors)
    for body in reversed(m.moving):
        if not m.dofs[body]:
            found[m.body_parentid[body]] += found[body]
            found[body] = zeros(len(found[body]))
    return found


def subtree_sums(m: Model, vectors: list[Vec]) -> list[Vec]:
    """For each body, the sum of the vectors of it and of all that it carries."""
    found = list(vectors)
    for body in reversed(range(1, m.nbody)):
        found[m.body_parentid[body]] += found[body]
    return found


def joint_forces(m: Model, pose: Pose, forces: list[Vec]) -> Vec:
    """What a spatial force on each body comes to at the joints: `J.T @ forces`."""
    carried = subtree_sums(m, forces)
    return Vec(motion @ carried[m.dof_bodyid[dof]] for dof, motion in enumerate(pose.motions))
