"""Whether the equations cover a model, and if not, all that is in their way.

`attributes.py` judges each attribute by itself. Here are the limits on size, and the attributes
that the equations have only for some values, or not together.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TypeVar

import mujoco
import numpy as np

from jumpylite.physics._compiler.numbers import Mask
from jumpylite.physics._equations import attributes, collision, sensors, ties
from jumpylite.physics._equations.collision import pairs
from jumpylite.physics._equations.constraints import count_rows
from jumpylite.physics._equations.fields import DERIVED
from jumpylite.physics._equations.model import BOX, CAPSULE, MESH, PLANE, SPHERE, Model, outline
from jumpylite.physics._equations.solver import is_cut_short, is_simple
from jumpylite.physics._equations.wording import elements, lacking, listing, rows_of
from jumpylite.physics._model import contacts
from jumpylite.physics._model.compiled import Model as Loaded
from jumpylite.physics._model.compiled import kept_with_model
from jumpylite.physics._model.plan import INPUTS, Plan

MAX_DOFS, MAX_BODIES, MAX_GEOMS, MAX_PAIRS = 64, 128, 512, 20_000

# A state has these for the sake of a feature, which is then the obstacle.
_STATE_OF_A_FEATURE = {"history", "plastic", "plugin_state", "remainder"}
_SET_CONST = """geom_rbound geom_aabb bvh_aabb body_contype body_conaffinity body_margin
    body_subtreemass body_invweight0 dof_invweight0 dof_M0 tendon_invweight0"""
_SENSOR_TAGS = {"tendonactfrc": "tendonactuatorfrc", "geomdist": "distance"}
_SENSOR_TAGS |= {"geomnormal": "normal", "geomfromto": "fromto"}
_Element = TypeVar("_Element")


def obstacle(plan: Plan) -> str | None:
    """Every reason why the equations cannot carry out `plan` as MuJoCo would, or None."""
    return _obstacle(plan._model, plan._one_step)


@kept_with_model
def _obstacle(model: Loaded, plan: Plan) -> str | None:
    m, senses = outline(plan), "sensordata" in plan.shapes
    guarded = [name for name in attributes.guarded() if senses or not name.startswith("sensor_")]
    features = lacking(m.mj, guarded)
    found = [
        *features,
        *_in_the_model(m, model.is_current),
        *(_in_the_sensors(m) if senses else ()),
    ]
    if "ncon" in plan.shapes:
        gapped = (geom for pair in _gapped(m) for geom in pair.geoms)
        found += _some(m, "it has no list of contacts for geoms with a gap", "geom", gapped)
    fields = plan.shapes.keys() - (INPUTS - _STATE_OF_A_FEATURE) - DERIVED - contacts.FIELDS
    fields -= _STATE_OF_A_FEATURE if features else set()
    if names := [repr(name) for name in sorted(fields)]:
        found.append(f"it does not compute the field{'s' * (len(names) > 1)} {listing(names)}")
    return "; ".join(found) or None


def _some(m: Model, phrase: str, kind: str, ids: Iterable[int]) -> Iterator[str]:
    """The phrase, with the elements that it is about, if there are any."""
    if ids := list(ids):
        yield f"{phrase} ({elements(m.mj, kind, ids)})"


def _in_the_model(m: Model, is_current: bool) -> Iterator[str]:
    mj, colliding = m.mj, len(contacts.colliding(m.mj))
    too_many = [
        f"the model has {count} {what}, and the limit is {most}"
        for count, most, what in (
            (mj.nv, MAX_DOFS, "degrees of freedom"),
            (mj.nbody, MAX_BODIES, "bodies"),
            (colliding, MAX_GEOMS, "geoms that can collide"),
        )
        if count > most
    ]
    yield from too_many
    if not mj.nv:
        yield "the model has no joints"
    yield from _in_the_joints(m)
    in_a_fluid = mj.opt.density > 0 or mj.opt.viscosity > 0
    if in_a_fluid and mj.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        lacks = 'with integrator="implicitfast" it has no fluid forces'
        yield f"{lacks}, from <option density> or <option viscosity>"
    if colliding > MAX_GEOMS:
        return
    touching = pairs.candidate_geoms(m)
    yield from _in_the_contacts(m, touching)
    if len(touching) or count_rows(m):
        yield from _in_the_solver(m)
    if not too_many and len(touching) <= MAX_PAIRS:  # On a large model these would take long.
        yield from ([] if is_current else list(_stale(m))) or _left_to_rounding(m)


def _stale(m: Model) -> Iterator[str]:
    """An `MjModel` that was edited by hand may contradict itself, and then so would the engines."""
    mj, fresh = m.mj, copy.copy(m.mj)
    try:
        mujoco.mj_setConst(fresh, mujoco.MjData(fresh))
    except mujoco.FatalError as error:
        yield f"MuJoCo cannot work out the model's constants ({error})"
        return
    both = {name: (getattr(mj, name), getattr(fresh, name)) for name in _SET_CONST.split()}
    stale = [
        name
        for name, values in both.items()
        # Meshes have millions of boxes, over which `allclose` is slow.
        if not (np.array_equal(*values) or np.allclose(*values, rtol=1e-9, atol=1e-14))
    ]
    if stale:
        yield (
            f"the MjModel was edited and its {stale[0]} is out of date, so call "
            "mujoco.mj_setConst before loading it"
        )


def _in_the_joints(m: Model) -> Iterator[str]:
    mj = m.mj
    if (pushing := np.flatnonzero(mj.dof_frictionloss < 0)).size:
        yield f"it has no negative frictionloss ({rows_of(mj, 'dof_frictionloss', pushing)})"
    for field, attribute in (
        ("actuator_forcerange", "forcerange"),
        ("actuator_ctrlrange", "ctrlrange"),
        ("actuator_actrange", "actrange"),
        ("jnt_actfrcrange", "actuatorfrcrange"),
        ("tendon_lengthspring", "springlength"),
    ):
        backwards = np.greater(*getattr(mj, field).T)
        if field.endswith("range"):
            backwards &= getattr(mj, field.replace("range", "limited")) != 0
        if (rows := np.flatnonzero(backwards)).size:
            yield f"the greater number of {attribute} comes first ({rows_of(mj, field, rows)})"
    for field, attribute in (
        ("jnt_solref", "solreflimit"),
        ("tendon_solref_lim", "solreflimit"),
        ("dof_solref", "solreffriction"),
        ("geom_solref", "solref"),
        ("pair_solref", "solref"),
        ("pair_solreffriction", "solreffriction"),
        ("eq_solref", "solref"),
    ):
        if (mixed := np.flatnonzero(np.not_equal(*(getattr(mj, field) > 0).T))).size:
            yield f"only one number of {attribute} is positive ({rows_of(mj, field, mixed)})"


def _in_the_contacts(m: Model, touching: np.ndarray) -> Iterator[str]:
    mj = m.mj
    if len(touching) > MAX_PAIRS:
        yield f"{len(touching)} pairs of geoms can touch, and the limit is {MAX_PAIRS}"
    yield from in_the_shapes(m, touching, collision.KNOWN)
    yield from in_the_gaps(m, touching)
    if len(touching) and not mj.opt.impratio > 0:
        yield f'it has no <option impratio="{mj.opt.impratio:g}">, which is not positive'
    listed = touching[: mj.npair]
    fixed = [pair for pair, (a, b) in enumerate(mj.geom_bodyid[listed]) if m.chain[a] == m.chain[b]]
    yield from _some(m, "the geoms of a listed pair cannot move against each other", "pair", fixed)


def in_the_gaps(m: Model, touching: np.ndarray) -> Iterator[str]:
    """MuJoCo finds contacts only within the sum of margin and gap, so a negative gap hides some."""
    mj, lacks = m.mj, "it has no negative gap"
    listed, others = touching[: mj.npair], touching[mj.npair :]
    short = others[mj.geom_gap[others].sum(axis=1) < 0]
    yield from _some(m, lacks, "geom", short[mj.geom_gap[short] < 0])
    yield from _some(m, lacks, "pair", np.flatnonzero(mj.pair_gap[: len(listed)] < 0))


def in_the_shapes(
    m: Model, touching: np.ndarray, known: Container[tuple[int, int]]
) -> Iterator[str]:
    """One phrase for each type of geom that is to blame, with the types that it cannot meet."""
    types, count = m.mj.geom_type[touching], int(mujoco.mjtGeom.mjNGEOMTYPES)
    codes = types @ [count, 1]
    partners: dict[int, list[str]] = collections.defaultdict(list)
    geoms: dict[int, list[int]] = collections.defaultdict(list)
    for code in np.unique(codes).tolist():
        if (two := divmod(code, count)) not in known:
            is_rough = two[0] == mujoco.mjtGeom.mjGEOM_HFIELD
            side = 0 if is_rough or two[1] in (PLANE, SPHERE, CAPSULE, BOX) else 1
            partners[two[side]].append(_a_shape(two[1 - side]))
            geoms[two[side]] += np.unique(touching[codes == code, side]).tolist()
    for kind, others in partners.items():
        lacks = f"it has no contacts between {_a_shape(kind)} and {listing(others, 'or')}"
        yield from _some(m, lacks, "geom", geoms[kind])


def _a_shape(kind: int) -> str:
    name = mujoco.mjtGeom(kind).name.removeprefix("mjGEOM_").lower()
    return f"{'an' if name in ('ellipsoid', 'hfield', 'sdf') else 'a'} {name}"


def _left_to_rounding(m: Model) -> Iterator[str]:
    def can_move(pair: pairs.Pair) -> bool:
        return m.chain[m.geom_bodyid[pair.first]] != m.chain[m.geom_bodyid[pair.second]]

    touching = list(filter(can_move, pairs.candidates(m)))
    yield from _some(
        m,
        "an equality would be infinitely stiff, as neither body's centre of mass can move",
        "equality",
        _rigid(ties.rigid_equalities(m)),
    )
    yield from _some(
        m,
        'a contact with <option cone="elliptic"> would be infinitely stiff, as neither body\'s '
        "centre of mass can move",
        "geom",
        (geom for pair in _rigid(ties.rigid_cones(m, touching)) for geom in pair.geoms),
    )
    yield from _some(
        m,
        "a tendon's range or equality would be infinitely stiff, as no joint changes its length in "
        "the pose that the model file gives",
        "tendon",
        _rigid(ties.rigid_tethers(m)),
    )
    known = [x for x in touching if (m.geom_type[x[0]], m.geom_type[x[1]]) in collision.KNOWN]
    yield from _some(
        m,
        "rounding decides whether there is a contact between geoms that just touch in every pose, "
        "so move them apart by 1e-6",
        "geom",
        (geom for pair in ties.grazing(m, known) for geom in pair.geoms),
    )


def _rigid(constraints: Mapping[_Element, Mask]) -> list[_Element]:
    return [element for element, is_rigid in constraints.items() if is_rigid]


def _gapped(m: Model) -> list[pairs.Pair]:
    """MuJoCo lists the contacts within a gap, which have no force, and we do not look for those."""
    has_gaps = m.mj.geom_gap.any() or m.mj.pair_gap.any()
    if not has_gaps or len(contacts.colliding(m.mj)) > MAX_GEOMS:
        return []
    return [pair for pair in pairs.candidates(m) if pair.gap(m)]


def _in_the_sensors(m: Model) -> Iterator[str]:
    found, gapped = collections.defaultdict(list), _gapped(m)
    for sensor in range(m.nsensor):
        for phrase in _in_a_sensor(m, sensor, gapped):
            found[phrase].append(sensor)
    for phrase, ids in found.items():
        yield from _some(m, phrase, "sensor", ids)


def _in_a_sensor(m: Model, sensor: int, gapped: list[pairs.Pair]) -> Iterator[str]:
    kind, objects = sensors.kind_of(m, sensor), mujoco.mjtObj
    parties, site = (m.sensor_objtype[sensor], m.sensor_reftype[sensor]), m.sensor_objid[sensor]
    if kind not in sensors.KINDS:
        yield f"it has no {_SENSOR_TAGS.get(kind, kind)} sensor"
    elif objects.mjOBJ_CAMERA in parties:
        yield "it has no sensors on a camera"
    elif kind in ("force", "torque") and not m.site_bodyid[site]:
        yield f"it has no {kind} sensor on the world"
    elif kind == "rangefinder" and max(m.geom_type, default=0) > MESH:
        yield "it has no rangefinder sensor in a model with an sdf"
    elif kind == "touch" and m.site_type[site] > BOX:
        yield "it has no touch sensor in the shape of a mesh"
    elif kind == "contact":
        if objects.mjOBJ_SITE in parties and m.site_type[site] > BOX:
            yield "it has no contact sensor in the shape of a mesh"
        if any(pair.match(m, sensor) for pair in gapped):
            yield "it has no contact sensor for geoms with a gap"


def _in_the_solver(m: Model) -> Iterator[str]:
    opt, lacks = m.opt, "it cannot stop where MuJoCo does with"
    if opt.solver == mujoco.mjtSolver.mjSOL_CG:
        yield f'{lacks} <option solver="CG">'
    loosest = 1e-5 if is_simple(m) else 1e-6
    if opt.tolerance > loosest:
        yield f'{lacks} <option tolerance="{opt.tolerance:g}">, which is over {loosest:g}'
    if opt.solver == mujoco.mjtSolver.mjSOL_PGS:
        if opt.iterations < 50:
            yield f'{lacks} <option solver="PGS" iterations="{opt.iterations}">, which is under 50'
    elif not is_cut_short(m):
        if opt.ls_tolerance > 1 and opt.tolerance * opt.ls_tolerance > loosest:
            yield f'{lacks} <option ls_tolerance="{opt.ls_tolerance:g}">, which is over 1'
    else:
        for name in ("iterations", "ls_iterations"):
            if (count := getattr(opt, name)) < 1:
                yield f'{lacks} <option {name}="{count}">, which is under 1'
