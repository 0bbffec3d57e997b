"""What MJX lacks or would ignore in a model, and what it simulates in a way of its own."""

import itertools
from collections.abc import Iterable, Iterator

import mujoco
import numpy as np

from jumpylite.physics._engines.mjx.model import put
from jumpylite.physics._equations import attributes
from jumpylite.physics._equations import model as equations
from jumpylite.physics._equations.collision.pairs import candidate_geoms
from jumpylite.physics._equations.model import BOX, CYLINDER, ELLIPSOID, HFIELD, MESH, outline
from jumpylite.physics._equations.support import in_the_gaps, in_the_shapes
from jumpylite.physics._equations.wording import elements, lacking
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.plan import Plan

# What MJX has beyond our own equations. Whatever else they lack is an obstacle here too.
HAS = frozenset(
    """tendon_armature tendon_frictionloss tendon_actfrclimited wrap_capstan tendon_capnum
    tendon_capadr tendon_slipadr mjDSBL_SPRING mjDSBL_DAMPER mjDSBL_ACTUATION mjDSBL_AUTORESET
    mjENBL_INVDISCRETE mjWRAP_PULLEY mjWRAP_SPHERE mjWRAP_CYLINDER mjWRAP_SPOOL mjDYN_MUSCLE
    mjGAIN_MUSCLE mjBIAS_MUSCLE""".split()  # noqa: SIM905
)
# The types of geom that MJX takes together, the lower first.
MEET = frozenset(itertools.combinations_with_replacement(range(MESH + 1), 2)) - {
    *itertools.product([HFIELD], [HFIELD, ELLIPSOID, CYLINDER]),
    *itertools.product([ELLIPSOID, CYLINDER], [BOX, MESH]),
}
_ANCHORED = int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD)
_SENSOR = mujoco.mjtSensor
_NO_PASSIVE = int(mujoco.mjtDisableBit.mjDSBL_SPRING) | int(mujoco.mjtDisableBit.mjDSBL_DAMPER)


def obstacles(plan: Plan) -> list[str]:
    """All that MJX lacks or would ignore in the plan's model."""
    mj = plan.mj
    found = [*lacking(mj, [x for x in attributes.guarded() if x not in HAS]), *_ignored(mj)]
    found += [*_in_the_contacts(plan), *_in_the_readings(plan), *_in_what_varies(plan)]
    if not found:  # MJX names one thing at a time, and takes long over meshes.
        try:
            put(mj, {})
        except NotImplementedError as error:
            return [f"it lacks a feature of the model ({error})"]
    return found


def _some(mj: mujoco.MjModel, phrase: str, kind: str, mask: Iterable[bool]) -> Iterator[str]:
    if (ids := np.flatnonzero(list(mask))).size:
        yield f"{phrase} ({elements(mj, kind, ids)})"


def _ignored(mj: mujoco.MjModel) -> Iterator[str]:
    yield from _some(mj, "it has no actearly", "actuator", mj.actuator_actearly)
    if not mj.nu:
        alone = "it has no actuatorgravcomp in a model without actuators"
        yield from _some(mj, alone, "joint", mj.jnt_actgravcomp)
    in_a_fluid = mj.opt.density > 0 or mj.opt.viscosity > 0
    if mj.opt.disableflags & _NO_PASSIVE == _NO_PASSIVE and (mj.flg_gravcomp or in_a_fluid):
        yield 'with <flag spring="disable" damper="disable"> it has no gravcomp or fluid forces'
    is_implicit = mj.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if is_implicit and (in_a_fluid or mj.opt.wind.any()):
        yield 'with integrator="implicitfast" it has no <option> density, viscosity or wind'
    both = "it has no limit whose margin lets both ends of the range act at once"
    for kind, prefix in ("joint", "jnt"), ("tendon", "tendon"):
        limited, ends, margin = (
            getattr(mj, f"{prefix}_{x}") for x in ("limited", "range", "margin")
        )
        yield from _some(mj, both, kind, limited & (ends[:, 1] - ends[:, 0] < 2 * margin))


def _in_the_contacts(plan: Plan) -> Iterator[str]:
    mj, touching = plan.mj, candidate_geoms(m := outline(plan))
    yield from in_the_shapes(m, touching, MEET)
    yield from in_the_gaps(m, touching)
    margins = mj.geom_margin[touching].sum(axis=1)
    margins[: mj.npair] = mj.pair_margin[: len(touching)]
    faceted = np.isin(mj.geom_type, [HFIELD, MESH])
    faceted &= np.isin(np.arange(mj.ngeom), touching[margins != 0])
    yield from _some(mj, "it has no margin in the contacts of a mesh or an hfield", "geom", faceted)


def _in_the_readings(plan: Plan) -> Iterator[str]:
    mj = plan.mj
    kinds = mj.sensor_type if "sensordata" in plan.shapes else mj.sensor_type[:0]
    yield from _some(mj, "it has no <tactile>", "sensor", kinds == _SENSOR.mjSENS_TACTILE)
    if mj.geom_gap.any() or mj.pair_gap.any():
        unseen = "its <contact> sensors miss the contacts within a gap"
        yield from _some(mj, unseen, "sensor", kinds == _SENSOR.mjSENS_CONTACT)
    gauges = np.isin(kinds, [int(_SENSOR.mjSENS_FORCE), int(_SENSOR.mjSENS_TORQUE)])
    if gauges.any() or {"cfrc_ext", "cfrc_int"} & plan.shapes.keys():
        unfelt = (
            "its <force> and <torque> sensors, cfrc_ext and cfrc_int miss the pull of <spatial>"
        )
        yield from _some(mj, unfelt, "tendon", mj.tendon_type == mujoco.mjtTendon.mjTENDON_SPATIAL)


def _in_what_varies(plan: Plan) -> Iterator[str]:
    mj = plan.mj
    for name in ("qpos0", "body_pos"):
        if name in plan.varied and np.isin(mj.eq_type, _ANCHORED).any():
            yield f"{name} cannot vary in a model with connect or weld constraints"
    if "body_gravcomp" in plan.varied and mj.opt.disableflags & _NO_PASSIVE == _NO_PASSIVE:
        yield 'body_gravcomp cannot vary with <flag spring="disable" damper="disable">'
    # For these, MJX takes the geoms' bounds from the model as it was loaded.
    few_pairs = mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_NUMERIC, "max_geom_pairs") >= 0
    if "geom_size" in plan.varied and (mj.nhfield or few_pairs):
        yield "geom_size cannot vary in a model with a height field or with max_geom_pairs"


@kept_with_model
def differences(model: Model) -> tuple[str, ...]:
    """What MJX simulates in this model otherwise than the C engine does, in some states."""
    return tuple(_differences(model.mj))


def _differences(mj: mujoco.MjModel) -> Iterator[str]:
    touching = candidate_geoms(equations.Model(mj, {}))
    if mj.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        yield from _in_implicitfast(mj)
    anchored = "the force of a connect or weld constraint between moving bodies"
    yield from _some(mj, anchored, "equality", np.isin(mj.eq_type, _ANCHORED))
    stuck = "the solver, which fails while a mocap body touches a geom that has no joints either"
    yield from _some(mj, stuck, "geom", _may_touch_the_unmoving(mj))
    own_way = np.isin(mj.geom_type, [HFIELD, ELLIPSOID, CYLINDER, BOX, MESH])
    own_way &= np.isin(np.arange(mj.ngeom), touching)
    yield from _some(
        mj, "the points of contact of shapes but spheres and capsules", "geom", own_way
    )
    for cap in ("max_contact_points", "max_geom_pairs"):
        if len(touching) and mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_NUMERIC, cap) >= 0:
            yield f'the contacts that it drops beyond <numeric name="{cap}">'


def _in_implicitfast(mj: mujoco.MjModel) -> Iterator[str]:
    treats, by_gain = "how implicitfast treats", mj.actuator_gainprm[:, 2] != 0
    damped = (mj.actuator_biasprm[:, 2] != 0) | by_gain
    limited = mj.actuator_forcelimited | mj.jnt_actfrclimited.any() | mj.tendon_actfrclimited.any()
    saturates = (damped & limited) | (by_gain & mj.actuator_ctrllimited)
    yield from _some(mj, f"{treats} a servo that is at its force limit", "actuator", saturates)
    loose = mj.tree_dofnum[mj.dof_treeid[mj.jnt_dofadr]] == 6
    loose &= mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    yield from _some(mj, f"{treats} a spinning free body", "joint", loose)
    dragged = mj.tendon_damping != 0
    on_a_tendon = mj.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
    dragged[mj.actuator_trnid[damped & on_a_tendon, 0]] = True
    branching = (drags and _joins_branches(mj, tendon) for tendon, drags in enumerate(dragged))
    yield from _some(mj, f"{treats} damping between branches", "tendon", branching)


def _joins_branches(mj: mujoco.MjModel, tendon: int) -> bool:
    """Whether the tendon moves two joints of which neither carries the other."""
    dofs = set(mj.ten_J_colind[mj.ten_J_rowadr[tendon] :][: mj.ten_J_rownnz[tendon]].tolist())
    dof = max(dofs, default=-1)
    while dof >= 0:
        dofs.discard(dof)
        dof = int(mj.dof_parentid[dof])
    return bool(dofs)


def _may_touch_the_unmoving(mj: mujoco.MjModel) -> Iterator[bool]:
    """For each geom, whether MJX seeks contacts of it that MuJoCo skips. `<exclude>` cures it."""
    bodies, excluded = mj.geom_bodyid, mj.exclude_signature
    welds = mj.body_weldid[bodies]
    unmoving = mj.body_dofnum[welds] == 0
    for geom, body in enumerate(bodies):
        hits = (
            mj.geom_contype[geom] & mj.geom_conaffinity
            | mj.geom_conaffinity[geom] & mj.geom_contype
        )
        signatures = (np.minimum(body, bodies) << 16) + np.maximum(body, bodies)
        others = (hits != 0) & unmoving & (welds != welds[geom]) & ~np.isin(signatures, excluded)
        yield bool(unmoving[geom] and welds[geom] and others.any())
