"""What MuJoCo derives from the inertia at `qpos0`, for a model whose inertia varies."""

import functools
import operator

from jumpylite.physics._compiler.numbers import TINY, Mask, divide, maximum
from jumpylite.physics._compiler.vec import Vec, total, vec, zeros
from jumpylite.physics._equations.constraints.equalities import data_at_rest
from jumpylite.physics._equations.inertia import applied, body_inertias, entry, factor, outer
from jumpylite.physics._equations.kinematics import Mocap, pose_at
from jumpylite.physics._equations.model import Model
from jumpylite.physics._equations.tendons import tendon_paths
from jumpylite.physics._equations.vectors import UNTURNED, force_at

_INERTIAL = {"body_mass", "body_inertia", "body_ipos", "body_iquat", "body_pos"}
_INERTIAL |= {"dof_armature", "qpos0"}
_ONLY_SLIDES = 2  # In `body_simple`.


def set_inverse_weights(m: Model) -> Mask:
    """Work out how readily each joint, body and tendon gives way, as `mj_setConst` does.

    These weights scale the softness of every constraint. It also sets where the equalities hold.
    Returns whether the inertia is positive, as MuJoCo's compiler sees to for a model's own. If it
    is not, MuJoCo's step blows up.
    """
    if not (m.varied & _INERTIAL or (m.ntendon and "site_pos" in m.varied)):
        return True
    mocap = [body for body in range(m.nbody) if m.body_mocapid[body] >= 0]
    poses = Mocap([m.body_pos[body] for body in mocap], [m.body_quat[body] for body in mocap])
    pose = pose_at(m, m.qpos0, m.qpos0, poses)
    factors = factor(m, pose, body_inertias(m, pose), m.dof_armature)
    inverse = [zeros(21)] * m.nbody  # Each body's `J @ inv(M) @ J.T`.
    dofs, bodies = list(m.dof_invweight0), list(m.body_invweight0)
    for body in m.moving:
        inverse[body] = inverse[m.body_parentid[body]]
        for dof in m.dofs[body]:
            motion, recoil = pose.motions[dof], applied(inverse[body], factors.reaction[dof])
            dofs[dof] = factors.give[dof] + factors.reaction[dof] @ recoil
            inverse[body] += outer(motion, motion * dofs[dof] - recoil) - outer(recoil, motion)
        centre = pose.frames[body].place(m.inertial_frame(body)).pos
        pushes = [force_at(centre, axis) for axis in UNTURNED]
        weight = total(push @ applied(inverse[body], push) for push in pushes) * (1 / 3)
        turning = total(entry(inverse[body], axis, axis) for axis in range(3)) * (1 / 3)
        if m.body_simple[body] == _ONLY_SLIDES:
            weight = divide(1.0, maximum(m.body_mass[body], TINY))
            dofs[m.dofs[body].start : m.dofs[body].stop] = [weight] * len(m.dofs[body])
        bodies[body] = vec(weight, turning)
    for group in (group for joint in m.joints for group in joint.groups):
        mean = total(dofs[dof] for dof in group) * (1 / len(group))
        dofs[group.start : group.stop] = [mean] * len(group)
    m.dof_invweight0, m.body_invweight0 = Vec(dofs), bodies
    tendons = tendon_paths(m, pose, m.qpos0)
    m.tendon_length0, m.eq_data = Vec(x.length for x in tendons), data_at_rest(m, pose, poses)
    pulls = (path.jacobian(m.nv) for path in tendons)
    m.tendon_invweight0 = Vec(pull @ factors.solve(pull) for pull in pulls)
    return functools.reduce(operator.and_, (give > 0.0 for give in factors.give.values()))
