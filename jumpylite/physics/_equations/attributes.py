"""What the equations do with each attribute of `MjModel` and `MjOption`.

An attribute is `READ` as MuJoCo reads it, or is `PASSED_ON` to MuJoCo, or has no effect on a step
(`INERT`, `IMPLIED`, `MOOT`), or is `LACKING`, and then an obstacle unless it is off. A flag counts
as an attribute, and so does each value of an enum. One that a later MuJoCo adds is on no list, so
it counts as lacking.
"""

import functools
from typing import NamedTuple

import mujoco


def _names(text: str = "", **by_prefix: str) -> frozenset[str]:
    names = set(text.split())
    for prefix, endings in by_prefix.items():
        names |= {prefix + ("." if prefix == "opt" else "_") + x for x in endings.split()}
    return frozenset(names)


READ = _names(
    "qpos0 qpos_spring exclude_signature flg_gravcomp",
    opt="""timestep integrator gravity wind magnetic density viscosity impratio cone fricmix solmix
        solver iterations ls_iterations tolerance ls_tolerance disableflags""",
    actuator="""trntype trnid gear gaintype gainprm biastype biasprm ctrllimited ctrlrange
        forcelimited forcerange actadr dynprm actlimited actrange actearly""",
    body="""parentid rootid weldid mocapid jntnum jntadr dofnum dofadr treeid simple sameframe pos
        quat ipos iquat mass inertia invweight0 gravcomp""",
    dof="bodyid jntid treeid solref solimp frictionloss armature damping invweight0",
    eq="type objtype obj1id obj2id solref solimp data",
    geom="""type contype conaffinity condim bodyid priority sameframe solref solimp size rbound pos
        quat friction margin gap""",
    jnt="""type qposadr dofadr bodyid limited actfrclimited solref solimp pos axis stiffness range
        actfrcrange margin actgravcomp""",
    pair="dim geom1 geom2 solref solimp margin gap friction solreffriction",
    sensor="type datatype objtype objid reftype refid intprm dim cutoff",
    site="type bodyid sameframe size pos quat",
    tendon="""type adr num limited solref_lim solimp_lim range margin stiffness damping lengthspring
        length0 invweight0""",
    tree="dofnum",
    wrap="objid prm",
    mjDSBL="""CONSTRAINT FRICTIONLOSS LIMIT CONTACT GRAVITY CLAMPCTRL WARMSTART FILTERPARENT REFSAFE
        SENSOR EULERDAMP ISLAND EQUALITY""",
    mjINT="EULER RK4 IMPLICITFAST",
    mjSOL="NEWTON CG PGS",
    mjCONE="PYRAMIDAL ELLIPTIC",
    mjEQ="CONNECT WELD JOINT TENDON",
    mjFRICMIX="MAX GEOMETRIC MIN",
    mjSOLMIX="AVERAGE SERIES",
    mjJNT="FREE BALL SLIDE HINGE",
    mjTRN="JOINT JOINTINPARENT TENDON SITE",
    mjDYN="NONE INTEGRATOR FILTER FILTEREXACT",
    mjGAIN="FIXED AFFINE",
    mjBIAS="NONE AFFINE",
    mjWRAP="JOINT SITE",
    mjTENDON="FIXED SPATIAL",
)

# The kernel hands these to MuJoCo's own tests of two geoms.
PASSED_ON = _names(opt="ccd_tolerance ccd_iterations", geom="dataid", mjDSBL="NATIVECCD MULTICCD")

# No engine's step depends on these: they are for drawing, for users, or choose a way to compute.
# Only a rangefinder reads some: it sees through what is wholly transparent.
INERT = _names(
    "vis stat signature names names_map paths",
    opt="jacobian sdf_initpoints",
    actuator="user",
    body="user",
    eq="active0",  # It is where a state starts.
    geom="matid group rgba castshadow user",
    jnt="group user",
    sensor="noise user",
    site="matid group rgba user",
    tendon="matid group width rgba user",
    mjDSBL="MIDPHASE",
)

# MuJoCo works these out from those that are read, to find things sooner.
IMPLIED = _names(
    "ten_J_rownnz ten_J_rowadr ten_J_colind mapM2M mapM2D mapD2M",
    actuator="ctrladr outadr actnum",
    body="geomnum geomadr subtreemass margin contype conaffinity bvhadr bvhnum",
    dof="parentid Madr simplenum M0",
    geom="aabb",
    pair="signature",
    sensor="adr needstage",
    tendon="treenum treeid",
    tree="bodyadr bodynum dofadr",
)

# These matter only to a feature that is lacking, or to a field that the equations do not give.
MOOT = _names(
    "flg_surfacevel flg_adhesion cap_tendonid efmC_perm plugin",
    opt="noslip_tolerance sdf_iterations sleep_tolerance o_margin o_solref o_solimp o_friction",
    actuator="acc0 length0 lengthrange group cranklength ctrlspec",
    dof="length",
    site="dataid",
    tendon="solref_fri solimp_fri actfrcrange tensionref",
    tree="sleep_policy",
    mjENBL="ENERGY",
)

# Every array with such a prefix is of one kind.
FAMILIES = {
    **dict.fromkeys(_names("name key light mat tex skin text numeric tuple"), INERT),
    **dict.fromkeys(_names("bvh B D M"), IMPLIED),
    **dict.fromkeys(_names("mesh hfield"), PASSED_ON),
    **dict.fromkeys(_names("cam oct plugin flex flexedge flexelem flexvert"), MOOT),
}

# The attributes whose values are those of an enum, or its bits.
CHOICES = {
    "opt.integrator": mujoco.mjtIntegrator,
    "opt.solver": mujoco.mjtSolver,
    "opt.cone": mujoco.mjtCone,
    "opt.fricmix": mujoco.mjtFricMix,
    "opt.solmix": mujoco.mjtSolMix,
    "jnt_type": mujoco.mjtJoint,
    "eq_type": mujoco.mjtEq,
    "actuator_trntype": mujoco.mjtTrn,
    "actuator_dyntype": mujoco.mjtDyn,
    "actuator_gaintype": mujoco.mjtGain,
    "actuator_biastype": mujoco.mjtBias,
    "tendon_type": mujoco.mjtTendon,
    "wrap_type": mujoco.mjtWrap,
}
FLAGS = {"opt.disableflags": mujoco.mjtDisableBit, "opt.enableflags": mujoco.mjtEnableBit}


class Lack(NamedTuple):
    """A feature in the words of a model file, and the value of its attribute that turns it off.

    It has no words if it only comes along with another feature, which has them.
    """

    words: str = ""
    off: int = 0


def _lacks(words: str, names: str, off: int = 0) -> dict[str, Lack]:
    return dict.fromkeys(names.split(), Lack(words, off))


_FLAGS_LACKED = _names(
    mjDSBL="SPRING DAMPER ACTUATION AUTORESET",
    mjENBL="OVERRIDE FWDINV INVDISCRETE SLEEP DIAGEXACT IPC SPECULATIVE PRIMALNOSLIP",
)
LACKING = {
    "nflex": Lack("<flex> or <flexcomp>"),
    "nplugin": Lack("<plugin>"),
    "nhistory": Lack("delay or nsample"),
    "opt.noslip_iterations": Lack("<option noslip_iterations>"),
    "opt.disableactuator": Lack("<option actuatorgroupdisable>"),
    "mjINT_IMPLICIT": Lack('<option integrator="implicit">'),
    "mjINT_DISCRETE": Lack('<option integrator="discrete">'),
    **{
        flag: Lack(f'<flag {flag[7:].lower()}="{"enable" if "ENBL" in flag else "disable"}">')
        for flag in sorted(_FLAGS_LACKED)
    },
    "geom_surfacevel": Lack("surfacevel"),
    "geom_fluid": Lack('fluidshape="ellipsoid"'),
    **_lacks("adhesion", "geom_adhesion pair_adhesion"),
    **_lacks("springyield", "jnt_springyield tendon_springyield"),
    **_lacks("stiffness of more than one number", "jnt_stiffnesspoly tendon_stiffnesspoly"),
    **_lacks("damping of more than one number", "dof_dampingpoly tendon_dampingpoly"),
    "tendon_armature": Lack("armature on a tendon"),
    "tendon_frictionloss": Lack("frictionloss on a tendon"),
    "tendon_actfrclimited": Lack("actuatorfrcrange on a tendon"),
    "wrap_capstan": Lack("capstan"),
    "mjWRAP_PULLEY": Lack("<pulley>"),
    **_lacks("<geom> on the path of a tendon", "mjWRAP_SPHERE mjWRAP_CYLINDER mjWRAP_SPOOL"),
    "actuator_armature": Lack("armature on an actuator"),
    **_lacks("damping on an actuator", "actuator_damping actuator_dampingpoly"),
    **_lacks("delay or nsample", "actuator_delay actuator_history sensor_delay sensor_history"),
    "sensor_interval": Lack("interval"),
    "mjTRN_SLIDERCRANK": Lack("cranksite"),
    "mjTRN_BODY": Lack("<adhesion>"),
    **_lacks("<muscle>", "mjDYN_MUSCLE mjGAIN_MUSCLE mjBIAS_MUSCLE"),
    **_lacks("<dcmotor>", "mjDYN_DCMOTOR mjGAIN_DCMOTOR mjBIAS_DCMOTOR"),
    **_lacks("<pid>", "mjDYN_PID mjGAIN_PID"),
    **_lacks("<orientation>", "mjTRN_SO3 mjGAIN_SO3 mjBIAS_SO3"),
    **{f"mj{x}_USER": Lack(f'{x.lower()}type="user"') for x in ("DYN", "GAIN", "BIAS")},
    **_lacks("", "mjTRN_UNDEFINED mjWRAP_NONE tendon_capnum"),
    **_lacks("", "mjEQ_FLEX mjEQ_FLEXVERT mjEQ_FLEXSTRAIN mjEQ_DISTANCE"),
    **_lacks("", "actuator_ctrlnum actuator_outnum", off=1),
    **_lacks(
        "",
        """actuator_historyadr actuator_plugin body_plugin geom_plugin
        jnt_actuatorid jnt_plasticadr sensor_historyadr sensor_plugin tendon_actuatorid
        tendon_capadr tendon_plasticadr tendon_slipadr""",
        off=-1,
    ),
}


@functools.cache
def holders() -> dict[str, str]:
    """Each flag and each value of an enum, with the attribute that holds it."""
    enums = (CHOICES | FLAGS).items()
    return {name: field for field, enum in enums for name in enum.__members__ if "_" in name}


def every_attribute() -> list[str]:
    """Those of the installed MuJoCo, but for the sizes of its arrays and of its memory."""
    empty = mujoco.MjModel.from_xml_string("<mujoco/>")
    names = [f"opt.{name}" for name in vars(mujoco.MjOption) if not name.startswith("_")]
    for name, member in vars(mujoco.MjModel).items():
        if isinstance(member, property) and name != "opt" and not name.startswith("_"):
            is_size = name.startswith("n") and isinstance(getattr(empty, name), int)
            if name in LACKING or not is_size:
                names.append(name)
    return [*names, *holders()]


def is_harmless(name: str) -> bool:
    """Whether the equations follow MuJoCo, whatever the value of this attribute."""
    listed = any(name in kind for kind in (READ, PASSED_ON, INERT, IMPLIED, MOOT, CHOICES, FLAGS))
    return listed or name.partition("_")[0] in FAMILIES


@functools.cache
def guarded() -> list[str]:
    """The attributes that must be off."""
    return [name for name in every_attribute() if not is_harmless(name)]
