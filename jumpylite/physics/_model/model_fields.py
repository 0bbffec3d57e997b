"""The fields of a model, by what a change to each of them means.

A real number is a parameter, and can be set, unless it is listed as derived or as baked. A whole
number is part of the model's structure, and cannot be set, unless it is listed as a setting.
"""

import re
from collections.abc import Callable, Sequence

import mujoco


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The fields that may differ between the envs of a batch, or between episodes.
VARIABLE = tuple(
    """actuator_biasprm actuator_dynprm actuator_forcerange actuator_gainprm actuator_gear
    body_gravcomp body_inertia body_ipos body_mass body_pos dof_armature dof_damping
    dof_frictionloss geom_friction geom_pos geom_size geom_solimp geom_solref jnt_range
    jnt_stiffness opt.gravity pair_friction qpos0 site_pos site_quat""".split()  # noqa: SIM905
)
# Of the variable fields, those whose plain values are compiled into the model, as any other field's
# are. They become leaves only when they are traced or batched, and then they stay leaves.
COMPILED_IF_PLAIN = _names(
    """actuator_dynprm actuator_forcerange body_gravcomp body_pos geom_pos geom_size geom_solimp
    geom_solref jnt_range pair_friction site_pos site_quat"""
)

_POSE = "qpos0 body_pos"
# Tendons join sites and wrap geoms, and actuators push sites.
_PATHS = f"{_POSE} geom_pos geom_size site_pos site_quat"
_INERTIA = f"{_PATHS} body_mass body_inertia body_ipos dof_armature"
# What `mj_setConst` writes, and the variable fields that each depends on.
DERIVED = {
    field: _names(sources)
    for fields, sources in {
        "body_subtreemass": "body_mass",
        "body_sameframe": "body_ipos",
        "geom_sameframe": "body_ipos geom_pos",
        "site_sameframe": "body_ipos site_pos site_quat",
        "geom_aabb geom_rbound geom_fluid": "geom_size",
        "bvh_aabb dof_length": "body_ipos geom_pos geom_size " + _POSE,
        "cam_pos0 cam_mat0 light_pos0 light_dir0 eq_data": _POSE,
        "flexedge_length0 flexvert_weight0 flexelem_weight0": _POSE,
        "cam_poscom0 light_poscom0": f"{_POSE} body_mass body_ipos",
        "tendon_length0 wrap_prm": _PATHS,
        "actuator_length0": f"{_PATHS} actuator_gear",
        "dof_M0": f"{_POSE} body_mass body_inertia body_ipos dof_armature actuator_gear",
        # An actuator's armature counts by the square of its gear.
        """body_invweight0 dof_invweight0 tendon_invweight0 flexedge_invweight0
        actuator_acc0""": f"{_INERTIA} actuator_gear",
        """body_contype body_conaffinity body_margin jnt_actuatorid tendon_actuatorid
        tree_sleep_policy""": "",
    }.items()
    for field in fields.split()
}
# Of those, the ones that also hold parameters.
PARTLY_DERIVED = _names("eq_data geom_fluid wrap_prm")

# Real numbers from which the compiler built other arrays that `mj_setConst` leaves as they are.
BAKED = _names(
    """oct_aabb oct_coeff mesh_hulledge_vert mesh_polynormal flex_vert flex_vert0 flex_node
    flex_node0 flex_vertweight flex_size"""
)
# The compiler scales each row of these to a length of 1, and the engines count on it.
UNIT = _names("body_quat body_iquat geom_quat site_quat cam_quat jnt_axis light_dir")
# What shows in a picture, and has no part in the motion.
LOOKS = re.compile(r"(cam|light|mat|skin)_\w+|\w+_(rgba|matid|group)|tex_data|site_size")

Choices = Callable[[mujoco.MjModel], Sequence[int]]


def _members(kind: type, *names: str) -> Choices:
    members = {x: getattr(kind, x) for x in names or dir(kind) if x.startswith("mj")}
    return lambda mj: sorted(int(x) for name, x in members.items() if "_" in name)


# The whole numbers that can be set, with the values that they can be given, or None for any.
SETTINGS: dict[str, Choices | None] = {
    field: choices
    for fields, choices in {
        """geom_contype geom_conaffinity geom_priority flex_contype flex_conaffinity flex_priority
        geom_group site_group jnt_group tendon_group actuator_group flex_group skin_group
        cam_resolution cam_output opt.iterations opt.ls_iterations opt.noslip_iterations
        opt.ccd_iterations opt.sdf_initpoints opt.sdf_iterations opt.disableflags opt.enableflags
        opt.disableactuator""": None,
        """jnt_limited jnt_actfrclimited jnt_actgravcomp tendon_limited tendon_actfrclimited
        actuator_ctrllimited actuator_forcelimited actuator_actlimited actuator_actearly
        eq_active0 geom_castshadow light_castshadow light_active mat_texuniform
        flex_flatskin""": lambda mj: (0, 1),
        "geom_condim pair_dim flex_condim": lambda mj: (1, 3, 4, 6),
        "geom_matid site_matid tendon_matid flex_matid skin_matid": lambda mj: range(-1, mj.nmat),
        "mat_texid light_texid": lambda mj: range(-1, mj.ntex),
        "cam_targetbodyid light_targetbodyid": lambda mj: range(-1, mj.nbody),
        "tex_data": lambda mj: range(256),
        "geom_type site_type": _members(
            mujoco.mjtGeom,
            *(f"mjGEOM_{x}" for x in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")),
        ),
        "actuator_gaintype": _members(mujoco.mjtGain, "mjGAIN_FIXED", "mjGAIN_AFFINE"),
        "actuator_biastype": _members(mujoco.mjtBias, "mjBIAS_NONE", "mjBIAS_AFFINE"),
        "cam_mode light_mode": _members(mujoco.mjtCamLight),
        "cam_projection": _members(mujoco.mjtProjection),
        "light_type": _members(mujoco.mjtLightType),
        "opt.integrator": _members(mujoco.mjtIntegrator),
        "opt.solver": _members(mujoco.mjtSolver),
        "opt.cone": _members(mujoco.mjtCone),
        "opt.jacobian": _members(mujoco.mjtJacobian),
        "opt.fricmix": _members(mujoco.mjtFricMix),
        "opt.solmix": _members(mujoco.mjtSolMix),
    }.items()
    for field in fields.split()
}
