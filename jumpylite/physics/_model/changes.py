"""Judging a change to a model.

One that contradicts what MuJoCo's compiler built is refused, and one that it ignores is warned of.
"""

import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite._core import is_tracer
from jumpylite._util.types import Array
from jumpylite.physics._model.compiled import Model
from jumpylite.physics._model.elements import describe
from jumpylite.physics._model.model_fields import BAKED, DERIVED, SETTINGS

_RECOMPILE = "Change the model file, or an MjSpec of it, and load that."
_Geom, _Joint, _Wrap = mujoco.mjtGeom, mujoco.mjtJoint, mujoco.mjtWrap
_CURE = 'Leave its row as it is, or give that body simple="false" in the model file.'
_MOVES_SIMPLE = f"it moves a body that MuJoCo compiled as simple. {_CURE}"
_SCALE = "Set the mesh's 'scale' in the model file, or in an MjSpec of it, and load that."
_IN_PAIRS = {
    f"geom_{name}": f"pair_{name}"
    for name in ("friction", "solref", "solimp", "margin", "gap", "adhesion")
} | {"geom_condim": "pair_dim"}
_OF_MESHES = {
    "mesh_scale": _SCALE,
    "mesh_pos": "Change 'geom_pos'.",
    "mesh_quat": "Change 'geom_quat'.",
}
# Fields that need room in the state: what for, its address, and the attribute that makes room.
_NEED_ROOM = {
    "jnt_springyield": ("plasticity", "jnt_plasticadr", "springyield"),
    "tendon_springyield": ("plasticity", "tendon_plasticadr", "springyield"),
    "flex_yield": ("plasticity", "flex_plasticadr", "yield"),
    "actuator_delay": ("a history", "actuator_historyadr", "nsample"),
    "sensor_delay": ("a history", "sensor_historyadr", "nsample"),
    "sensor_interval": ("a history", "sensor_historyadr", "nsample"),
}


def _changed(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which elements differ by more than their rounding to 32 bits, in any model of a batch."""
    if old.dtype.kind == "f":
        differs = ~np.isclose(new, old, rtol=2e-7, atol=1e-12, equal_nan=True)
    else:
        differs = np.asarray(new != old)
    return np.asarray(differs.any(axis=tuple(range(differs.ndim - old.ndim))))


def _in_row(mask: np.ndarray) -> np.ndarray:
    """Whether each row has an element that is true."""
    return np.asarray(mask.any(axis=tuple(range(1, mask.ndim))))


def _are_meshes(types: np.ndarray) -> np.ndarray:
    """Which of these types of geom take their shape from a mesh."""
    return (types == _Geom.mjGEOM_MESH) | (types == _Geom.mjGEOM_SDF)


def refuse_unsafe(model: Model, field: str, value: np.ndarray) -> None:
    """Raise if `field` cannot take `value`, which may be a batch of values."""
    old = np.asarray(getattr(*model.owner(field)))
    if old.dtype.kind != "f":
        _refuse_structure(model.mj, field, old, value)
    if field in BAKED and _changed(old, value).any():
        raise ValueError(
            f"{field!r} cannot change, because MuJoCo's compiler built other arrays from it. "
            + _RECOMPILE
        )
    if field == "hfield_data" and ((value < 0) | (value > 1)).any():
        raise ValueError(
            "'hfield_data' must be from 0 to 1, or MuJoCo misses contacts. Scale it to that, and "
            "give the height in the third column of 'hfield_size'."
        )
    for breaks, reason in _shortcuts(model.mj, field, value):
        if (rows := np.flatnonzero(_in_row(_changed(old, value)) & breaks)).size:
            where = describe(model.mj, field, rows[0])
            raise ValueError(f"{field!r} cannot vary for {where}, because {reason}")


def refuse_undone(old: Model, new: Model, field: str, value: np.ndarray) -> None:
    """Raise if an element of the derived `field` was given neither its old value nor its new."""
    before, after = getattr(old.mj, field), getattr(new.mj, field)
    if (_changed(before, value) & ~np.isclose(after, value, rtol=1e-5, equal_nan=True)).any():
        raise ValueError(
            f"MuJoCo derives {field!r} from other fields, so it cannot be set to this "
            "value. Change those fields, or the model file."
        )


def _refuse_structure(mj: mujoco.MjModel, field: str, old: np.ndarray, value: np.ndarray) -> None:
    if value.dtype.kind == "f" and np.any(value % 1):
        raise ValueError(f"{field!r} takes whole numbers, got {value}.")
    if field in DERIVED or not (differs := _changed(old, value)).any():
        return
    if field not in SETTINGS:
        raise ValueError(
            f"{field!r} cannot change, because it is part of the model's structure, from which "
            f"MuJoCo's compiler built other arrays. {_RECOMPILE}"
        )
    if choices := SETTINGS[field]:
        valid, ends = choices(mj), np.append(value[differs], old[differs])
        if (wrong := ends[~np.isin(ends, valid)]).size:
            listed = f"{valid[0]} to {valid[-1]}" if isinstance(valid, range) else list(valid)
            raise ValueError(
                f"{field!r} can change only among the values {listed}, and {int(wrong[0])} is not "
                f"one of them. {_RECOMPILE}"
            )


def _shortcuts(
    mj: mujoco.MjModel, field: str, value: np.ndarray
) -> Iterator[tuple[np.ndarray, str]]:
    """Masks of the rows in which a new `value` would break a shortcut, each with the reason."""
    # MuJoCo takes the inertia matrix of these bodies for a constant diagonal.
    simple = (mj.body_simple != 0) & (mj.body_dofnum > 0)
    if field in ("body_ipos", "body_iquat"):
        yield simple, f"MuJoCo compiled it as simple. {_CURE}"
    elif field in ("jnt_pos", "jnt_axis"):
        joints = simple[mj.jnt_bodyid] & (mj.jnt_type != _Joint.mjJNT_FREE)
        yield joints & _skewed(mj, value) if field == "jnt_axis" else joints, _MOVES_SIMPLE
    elif field == "tendon_armature":
        tendons, moves = np.arange(mj.ntendon), simple[mj.dof_bodyid[mj.ten_J_colind]]
        wraps = np.isin(tendons, np.repeat(tendons, mj.tendon_num)[_wraps_geom(mj)])
        yield wraps, "MuJoCo has no armature for a tendon that wraps a geom. Leave it as it is."
        rows = zip(mj.ten_J_rowadr, mj.ten_J_rownnz, strict=True)
        yield np.array([moves[first:][:count].any() for first, count in rows], bool), _MOVES_SIMPLE
    elif field == "actuator_armature":
        pulls = mj.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
        for tendons, reason in _shortcuts(mj, "tendon_armature", value):
            yield pulls & np.isin(mj.actuator_trnid[:, 0], np.flatnonzero(tendons)), reason
    elif field in ("geom_contype", "geom_conaffinity"):
        bare = np.isin(mj.geom_dataid, np.flatnonzero(mj.mesh_graphadr < 0)) & ~_collides(mj)
        reason = f"its mesh was compiled without the convex hull that contacts need. {_RECOMPILE}"
        yield (mj.geom_type == _Geom.mjGEOM_MESH) & bare & (value != 0), reason
    elif field == "geom_type":
        wrapped = np.isin(np.arange(mj.ngeom), mj.wrap_objid[_wraps_geom(mj)])
        yield wrapped, f"a tendon wraps it. {_RECOMPILE}"
    elif field == "wrap_prm":
        yield _wraps_geom(mj), f"it tells the way round a geom. {_RECOMPILE}"
    elif field == "wrap_capstan":
        yield mj.wrap_capstan == 0, f"it was compiled without friction. {_RECOMPILE}"
    elif field == "mesh_vert":  # Only a mesh that is no more than a picture may change.
        used = [*mj.geom_dataid[_are_meshes(mj.geom_type) & _collides(mj)], *mj.site_dataid]
        solid = (mj.mesh_graphadr >= 0) | np.isin(np.arange(mj.nmesh), used)
        solid |= (mj.sensor_type == mujoco.mjtSensor.mjSENS_RANGEFINDER).any()
        reason = f"contacts and rays use shapes built from it. {_RECOMPILE}"
        yield np.repeat(solid, mj.mesh_vertnum), reason


def _skewed(mj: mujoco.MjModel, axes: np.ndarray) -> np.ndarray:
    """The joints that leave their body's axes, or slide along another's."""
    slides = mj.jnt_type == _Joint.mjJNT_SLIDE
    wrong = (np.abs(axes) > 1e-12).sum(axis=1) != 1
    for joint in np.flatnonzero(slides):
        others = slides & (mj.jnt_bodyid == mj.jnt_bodyid[joint])
        wrong[joint] |= np.count_nonzero(np.abs(axes[others] @ axes[joint]) > 1e-12) > 1
    return wrong & (mj.jnt_type != _Joint.mjJNT_BALL)


def _collides(mj: mujoco.MjModel) -> np.ndarray:
    return (mj.geom_contype | mj.geom_conaffinity) != 0


def _wraps_geom(mj: mujoco.MjModel) -> np.ndarray:
    return (mj.wrap_type == _Wrap.mjWRAP_SPHERE) | (mj.wrap_type == _Wrap.mjWRAP_CYLINDER)


class _Ignored(NamedTuple):
    """A mask of the rows of a field that have no effect.

    A change that includes the field `unless` has seen to the cure. A traced value does not show
    which rows change, so it gets the warning only if these are all the rows, but for those `aside`.
    """

    rows: np.ndarray
    where: str
    cure: str
    unless: str | None = None
    aside: np.ndarray | bool = False


def _ignored(mj: mujoco.MjModel, field: str, traced: bool) -> Iterator[_Ignored]:
    if twin := _IN_PAIRS.get(field):
        counts = (mj.pair_dim > 1) | (twin != "pair_friction")
        paired = np.isin(np.arange(mj.ngeom), [mj.pair_geom1[counts], mj.pair_geom2[counts]])
        where = "in the contacts that the model lists as a <pair>"
        advice = "Change" if twin == "pair_friction" else "Give one plain value to"
        yield _Ignored(paired, where, f"{advice} {twin!r} too.", twin, aside=~paired)
    elif field.endswith("range") and hasattr(mj, switch := field.replace("range", "limited")):
        cure = f"Give one plain value to {switch!r} too."
        yield _Ignored(getattr(mj, switch) == 0, "where the model has no limit", cure)
    elif field in _NEED_ROOM:
        what, address, attribute = _NEED_ROOM[field]
        cure = f"Give it a positive {attribute!r} in the model file."
        yield _Ignored(getattr(mj, address) < 0, f"where it was compiled without {what}", cure)
    elif field in _OF_MESHES:
        yield _Ignored(np.ones(mj.nmesh, bool), "once a mesh is compiled", _OF_MESHES[field])
    elif field == "jnt_limited":
        cure = "Leave its row as it is, or give the body slides and a ball joint in the model file."
        yield _Ignored(mj.jnt_type == _Joint.mjJNT_FREE, "on a free joint", cure)
    elif field in ("body_pos", "body_quat"):
        bodies = np.arange(mj.nbody)
        free = np.isin(bodies, mj.jnt_bodyid[mj.jnt_type == _Joint.mjJNT_FREE])
        world, cure = bodies == 0, "Change 'qpos0' too."
        yield _Ignored(free, "on a body with a free joint", cure, "qpos0", aside=world)
        yield _Ignored(world, "on the world", "Leave its row as it is, and move what is in it.")
    elif field == "geom_size":
        planes = mj.geom_type == _Geom.mjGEOM_PLANE
        yield _Ignored(_are_meshes(mj.geom_type), "on a mesh", _SCALE, aside=planes)
        cure = "Leave its row as it is, and give one plain value to 'hfield_size'."
        yield _Ignored(mj.geom_type == _Geom.mjGEOM_HFIELD, "on a height field", cure)
    elif field == "site_size":
        yield _Ignored(_are_meshes(mj.site_type), "on a mesh", _SCALE)
    elif field == "actuator_biasprm" and not traced:  # A common randomizer scales motors' zeros.
        unbiased = mj.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE
        cure = "Set 'actuator_biastype' to 1, which is affine, too."
        yield _Ignored(unbiased, "where the model has no bias", cure)
    elif field == "cam_fovy":
        sized, cure = mj.cam_sensorsize[:, 1] != 0, "Change the focal length in 'cam_intrinsic'."
        yield _Ignored(sized, "on a camera with a sensor size", cure, "cam_intrinsic")
    elif field == "cam_intrinsic":
        cure = "Change 'cam_fovy', or set 'cam_sensorsize' too."
        yield _Ignored(mj.cam_sensorsize[:, 1] == 0, "on a camera without a sensor size", cure)


def warn_if_ignored(
    old: mujoco.MjModel, new: mujoco.MjModel, field: str, value: Array, others: Collection[str]
) -> None:
    """Warn if `value` changes a row of `field` that has no effect in the model `old` or in `new`.

    `others` are the fields that change with it.
    """
    found = list(_ignored(new, field, traced := is_tracer(value)))
    before = found if new is old else _ignored(old, field, traced)
    for was, ignored in zip(before, found, strict=True):
        if ignored.unless in others or not (rows := was.rows & ignored.rows).any():
            continue
        if traced:
            rows = rows & (rows | ignored.aside).all()
        else:
            own, given = getattr(old, field), np.asarray(value)
            # An infinite end of a range asks for no limit.
            rows = rows & _in_row(_changed(own, np.where(np.isinf(given), own, given)))
        if rows.any():
            element = describe(old, field, int(rows.argmax()))
            message = f"{field!r} has no effect {ignored.where}, as for {element}. {ignored.cure}"
            warnings.warn(message, stacklevel=3)
