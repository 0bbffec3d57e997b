"""Whether the equations cover a model. They accept what is listed here, and nothing else.

Every attribute of `MjModel` must be read by the equations, or have no bearing on a step, or hold
the value that turns its feature off. One that a later MuJoCo adds is on no list, so a model that
sets it is refused.
"""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Iterator

import mujoco
import numpy as np

from jumpylite.physics._equations import collision, contact_sensors, pairs, sensors
from jumpylite.physics._equations.constraints import limited_joints, limited_tendons, rubbing_dofs
from jumpylite.physics._equations.fields import DERIVED
from jumpylite.physics._equations.model import FREE, HINGE, PLANE, Model, outline
from jumpylite.physics._equations.solver import is_cut_short, is_simple
from jumpylite.physics._model import Model as Loaded
from jumpylite.physics._model import kept_with_model
from jumpylite.physics._plan import Plan

MAX_DOFS, MAX_BODIES, MAX_GEOMS, MAX_PAIRS = 64, 128, 512, 1000

_INPUTS = {"time", "qpos", "qvel", "qacc_warmstart", "ctrl", "qfrc_applied", "xfrc_applied"}
_INPUTS |= {"mocap_pos", "mocap_quat", "userdata"}

# For each prefix, the attributes that may have any value: the equations read them, or they follow
# from those that they read, or they matter only to features that are refused.
_FREE = {
    "": "qpos0 qpos_spring exclude_signature",
    "actuator_": """trnid gear gainprm biasprm ctrllimited ctrlrange forcelimited forcerange acc0
        length0 lengthrange group ctrladr outadr actrange actlimited actearly dynprm cranklength
        ctrlspec""",
    "body_": """parentid rootid weldid mocapid jntnum jntadr dofnum dofadr treeid geomnum geomadr
        simple sameframe pos quat ipos iquat mass subtreemass inertia invweight0 margin contype
        conaffinity bvhadr bvhnum""",
    "dof_": """bodyid jntid parentid treeid Madr simplenum solref solimp frictionloss armature
        damping invweight0 M0 length""",
    "geom_": """type contype conaffinity condim bodyid dataid matid group priority sameframe solref
        solimp size aabb rbound pos quat friction margin gap rgba castshadow""",
    "jnt_": """qposadr dofadr bodyid group limited actfrclimited solref solimp pos axis stiffness
        range actfrcrange margin""",
    "opt.": """timestep impratio tolerance ls_tolerance gravity wind magnetic density viscosity
        jacobian iterations ls_iterations disableflags enableflags noslip_tolerance ccd_tolerance
        ccd_iterations sdf_initpoints sdf_iterations sleep_tolerance o_margin o_solref o_solimp
        o_friction""",
    "pair_": "dim geom1 geom2 signature solref solreffriction solimp margin gap friction",
    "site_": "type bodyid dataid matid group sameframe size pos quat rgba",
    "tendon_": """adr num matid group treenum treeid width solref_lim solimp_lim solref_fri
        solimp_fri range actfrcrange margin lengthspring length0 invweight0 rgba limited
        stiffness damping""",
    "tree_": "bodyadr bodynum dofadr dofnum sleep_policy",
    "wrap_": "objid prm",
}
# What may be set in a sensor whose readings are asked for.
_SENSING = (
    """type datatype needstage objtype objid reftype refid intprm dim adr cutoff noise user"""
)
# Names, drawing, sensors, keyframes, users' data, meshes as such, and sparsity patterns.
_BYSTANDERS = re.compile(
    r"(name|names|key|cam|light|mat|tex|text|numeric|tuple|skin|sensor|mesh|hfield|oct|bvh|B|D|M"
    r"|ten_J)_\w+|\w+_user|map[DM]2[DM]"
)
_CHOICES = {
    "opt.integrator": ("mjtIntegrator", "mjINT_EULER mjINT_RK4 mjINT_IMPLICITFAST"),
    "opt.solver": ("mjtSolver", "mjSOL_NEWTON mjSOL_CG mjSOL_PGS"),
    "opt.cone": ("mjtCone", "mjCONE_PYRAMIDAL"),
    "opt.fricmix": ("mjtFricMix", "mjFRICMIX_MAX mjFRICMIX_GEOMETRIC mjFRICMIX_MIN"),
    "opt.solmix": ("mjtSolMix", "mjSOLMIX_AVERAGE mjSOLMIX_SERIES"),
    "jnt_type": ("mjtJoint", "mjJNT_FREE mjJNT_SLIDE mjJNT_HINGE"),
    "actuator_trntype": ("mjtTrn", "mjTRN_JOINT mjTRN_TENDON"),
    "actuator_dyntype": ("mjtDyn", "mjDYN_NONE"),
    "actuator_gaintype": ("mjtGain", "mjGAIN_FIXED mjGAIN_AFFINE"),
    "actuator_biastype": ("mjtBias", "mjBIAS_NONE mjBIAS_AFFINE"),
    "wrap_type": ("mjtWrap", "mjWRAP_JOINT mjWRAP_SITE"),
    "tendon_type": ("mjtTendon", "mjTENDON_FIXED mjTENDON_SPATIAL"),
}
_FLAGS = {
    "disableflags": """CONSTRAINT EQUALITY FRICTIONLOSS LIMIT CONTACT GRAVITY CLAMPCTRL WARMSTART
        FILTERPARENT REFSAFE SENSOR MIDPHASE EULERDAMP NATIVECCD ISLAND MULTICCD""",
    "enableflags": "ENERGY",
}
# What the other attributes must hold, where that is not zero.
_UNLINKED = """actuator_actadr actuator_historyadr actuator_plugin body_plugin geom_plugin
    jnt_actuatorid jnt_plasticadr tendon_actuatorid tendon_capadr tendon_plasticadr
    tendon_slipadr sensor_historyadr sensor_plugin"""
_OFF = {"actuator_ctrlnum": 1, "actuator_outnum": 1, **dict.fromkeys(_UNLINKED.split(), -1)}
_SET_CONST = """geom_rbound body_contype body_conaffinity body_margin body_subtreemass
    body_invweight0 dof_invweight0 tendon_invweight0"""
_FEATURES = {
    "neq": "equality constraints",
    "nflex": "flexes",
    "nplugin": "plugins",
    "nhistory": "delays",
}


def obstacle(plan: Plan) -> str | None:
    """Why the equations cannot carry out `plan` as MuJoCo would, or None if they can."""
    return _obstacle(plan._model, plan._one_step)


@kept_with_model
def _obstacle(model: Loaded, plan: Plan) -> str | None:
    m = outline(plan)
    try:
        if reason := next(_in_the_model(m), None):
            return reason
    except mujoco.FatalError as error:
        return f"MuJoCo cannot work out the model's constants ({error})"
    for name in sorted(plan.shapes.keys() - _INPUTS - DERIVED):
        return f"it does not compute the field {name!r}"
    return next(_in_the_sensors(m), None) if "sensordata" in plan.shapes else None


def _in_the_model(m: Model) -> Iterator[str]:
    mj = m.mj
    for count, most, what in (
        (mj.nv, MAX_DOFS, "degrees of freedom"),
        (mj.nbody, MAX_BODIES, "bodies"),
        (mj.ngeom, MAX_GEOMS, "geoms"),
    ):
        if count > most:
            yield f"the model has {count} {what}, and the limit is {most}"
    if not mj.nv:
        yield "the model has no joints"
    yield from (f"it has no {what}" for size, what in _FEATURES.items() if getattr(mj, size))
    yield from _unlisted(mj)
    yield from _stale(mj)
    yield from _in_the_joints(m)
    touching = pairs.candidates(m)
    yield from _in_the_contacts(m, touching)
    if touching or limited_joints(m) or limited_tendons(m) or rubbing_dofs(m):
        yield from _in_the_solver(m)
    if mj.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        yield from (f"it has no {x} under the implicitfast integrator" for x in _not_implicit(m))


def _not_implicit(m: Model) -> Iterator[str]:
    """The forces whose derivatives `implicitfast` takes in, and which join several joints."""
    mj = m.mj
    if mj.opt.density > 0 or mj.opt.viscosity > 0:
        yield "fluid forces"
    if mj.tendon_damping.any():
        yield "damping of tendons"
    damps = (mj.actuator_gainprm[:, 2] != 0) | (mj.actuator_biasprm[:, 2] != 0)
    damps |= bool(m.varied & {"actuator_gainprm", "actuator_biasprm"})
    if (damps & (mj.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON)).any():
        yield "velocity feedback on tendons"


@functools.cache
def _attributes() -> list[str]:
    """Those of this MuJoCo's `MjModel` and options that cannot have just any value."""
    free = {prefix + name for prefix, names in _FREE.items() for name in names.split()}
    names = [*vars(mujoco.MjModel), *(f"opt.{name}" for name in vars(mujoco.MjOption))]
    return [
        name
        for name in sorted(set(names) - free)
        if not (name.removeprefix("opt.").startswith("_") or _BYSTANDERS.fullmatch(name))
    ]


def _unlisted(mj: mujoco.MjModel) -> Iterator[str]:
    for name in _attributes():
        is_option = name.startswith("opt.")
        value = getattr(mj.opt, name[4:]) if is_option else getattr(mj, name)
        if name in _CHOICES:
            kind, known = getattr(mujoco, _CHOICES[name][0]), _CHOICES[name][1].split()
            for choice in np.unique(value):
                if kind(choice).name not in known:
                    yield f"it does not have {kind(choice).name}, which is in {name}"
        elif (is_option or isinstance(value, np.ndarray)) and np.any(value != _OFF.get(name, 0)):
            yield f"the model sets {name}, which it does not implement"
    for field, kind in (
        ("disableflags", mujoco.mjtDisableBit),
        ("enableflags", mujoco.mjtEnableBit),
    ):
        for name, bit in kind.__members__.items():
            is_set = "_" in name and getattr(mj.opt, field) & int(bit)
            if is_set and name.partition("_")[2] not in _FLAGS[field].split():
                yield f"it does not have the flag {name}"


def _stale(mj: mujoco.MjModel) -> Iterator[str]:
    """An `MjModel` that was edited by hand may contradict itself, and then so would the engines."""
    fresh = copy.copy(mj)
    mujoco.mj_setConst(fresh, mujoco.MjData(fresh))
    for name in _SET_CONST.split():
        if not np.allclose(getattr(mj, name), getattr(fresh, name), rtol=1e-9, atol=1e-14):
            yield f"the model's {name} is out of date, so call mujoco.mj_setConst before loading it"


def _in_the_joints(m: Model) -> Iterator[str]:
    mj = m.mj
    driven = mj.actuator_trnid[mj.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    if (mj.jnt_type[driven] == FREE).any():
        yield "it has no actuators on a free joint"
    for solref in (mj.jnt_solref, mj.dof_solref, mj.geom_solref, mj.pair_solref):
        if ((solref[:, 0] > 0) != (solref[:, 1] > 0)).any():
            yield "a solref mixes the standard and the direct format"


def _in_the_contacts(m: Model, touching: list[pairs.Pair]) -> Iterator[str]:
    if len(touching) > MAX_PAIRS:
        yield f"{len(touching)} pairs of geoms can touch, and the limit is {MAX_PAIRS}"
    for pair in touching:
        types = m.geom_type[pair.first], m.geom_type[pair.second]
        if types not in collision.TESTS:
            one, other = (mujoco.mjtGeom(x).name.removeprefix("mjGEOM_").lower() for x in types)
            yield f"it has no contacts between a {one} and a {other}"
        if (dimension := pair.dimension(m)) > 3:
            yield f"it has no contacts with condim={dimension}"
        bodies = [m.geom_bodyid[geom] for geom in pair.geoms]
        if m.chain[bodies[0]] == m.chain[bodies[1]]:
            yield "a listed pair of geoms cannot move against each other"
        if sum(m.body_invweight0[body][0] for body in bodies) < 1e-12 and _can_meet(m, pair):
            yield "a contact would be infinitely stiff, as neither body's centre of mass can move"


def _can_meet(m: Model, pair: pairs.Pair) -> bool:
    """False if the pair is a fixed plane and a geom on one hinge that keeps it clear of that."""
    mj, body = m.mj, m.geom_bodyid[pair.second]
    joints = [m.dof_jntid[dof] for dof in m.chain[body]]
    if m.geom_type[pair.first] != PLANE or m.geom_bodyid[pair.first]:
        return True
    if m.varied & {"body_pos", "geom_pos", "geom_size"} or m.body_mocapid[m.body_rootid[body]] >= 0:
        return True
    if [m.jnt_type[joint] for joint in joints] != [HINGE]:
        return True
    mujoco.mj_kinematics(mj, data := mujoco.MjData(mj))
    pivot, normal = data.xanchor[joints[0]], data.geom_xmat[pair.first, 2::3]
    reach = np.linalg.norm(data.geom_xpos[pair.second] - pivot) + m.geom_rbound[pair.second]
    return (pivot - data.geom_xpos[pair.first]) @ normal <= reach + pair.margin(m)


def _in_the_sensors(m: Model) -> Iterator[str]:
    mj, objects = m.mj, mujoco.mjtObj
    for name in (name for name in vars(mujoco.MjModel) if name.startswith("sensor_")):
        if name[7:] not in _SENSING.split() and np.any(getattr(mj, name) != _OFF.get(name, 0)):
            yield f"the model sets {name}, which it does not implement"
    for sensor in range(mj.nsensor):
        kind, parties = (
            sensors.kind_of(m, sensor),
            (m.sensor_objtype[sensor], m.sensor_reftype[sensor]),
        )
        if kind not in sensors.KINDS:
            yield f"it has no {kind} sensor"
        if objects.mjOBJ_CAMERA in parties:
            yield "it has no sensors on a camera"
        if kind in ("force", "torque") and not m.site_bodyid[m.sensor_objid[sensor]]:
            yield f"it has no {kind} sensor on the world"
        if (
            kind == "touch"
            and m.site_type[m.sensor_objid[sensor]] > mujoco.mjtGeom.mjGEOM_BOX.value
        ):
            yield "it has no touch sensor in the shape of a mesh"
        if kind != "contact":
            continue
        data, reduction, _ = m.sensor_intprm[sensor]
        known = contact_sensors.FOUND | contact_sensors.FORCE * (
            reduction == contact_sensors.NET_FORCE
        )
        if data & ~known or objects.mjOBJ_SITE in parties:
            yield "its contact sensors give only `found` and the net `force`, and match by no site"
        if any(x.gap(m) and contact_sensors.match(m, sensor, x) for x in pairs.candidates(m)):
            yield "it has no contact sensor for geoms with a gap"


def _in_the_solver(m: Model) -> Iterator[str]:
    opt = m.opt
    if opt.solver == mujoco.mjtSolver.mjSOL_CG:
        yield "it cannot stop where the CG solver would"
    if opt.solver == mujoco.mjtSolver.mjSOL_PGS and opt.iterations < 50:
        yield "the PGS solver is cut short, at fewer than 50 iterations"
    if opt.tolerance > 1e-6 and not is_simple(m):
        yield f"it cannot stop where a solver tolerance of {opt.tolerance:g} would"
    if not is_cut_short(m):
        return
    if min(opt.iterations, opt.ls_iterations) < 1:
        yield "the solver has no iterations"
