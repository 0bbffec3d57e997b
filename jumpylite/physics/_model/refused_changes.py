"""Refusing a change after which a model would contradict what MuJoCo's compiler built from it."""

from __future__ import annotations

from collections.abc import Iterator

import mujoco
import numpy as np

from jumpylite.physics._model.compiled import Model
from jumpylite.physics._model.elements import describe
from jumpylite.physics._model.model_fields import BAKED, DERIVED, SETTINGS

RECOMPILE = "Change the model file, or an MjSpec of it, and load that."
_Geom, _Joint, _Wrap = mujoco.mjtGeom, mujoco.mjtJoint, mujoco.mjtWrap
_CURE = 'Leave its row as it is, or give that body simple="false" in the model file.'
_MOVES_SIMPLE = f"it moves a body that MuJoCo compiled as simple. {_CURE}"


def changed(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which elements differ by more than their rounding to 32 bits, in any model of a batch."""
    if old.dtype.kind == "f":
        differs = ~np.isclose(new, old, rtol=2e-7, atol=1e-12, equal_nan=True)
    else:
        differs = np.asarray(new != old)
    return np.asarray(differs.any(axis=tuple(range(differs.ndim - old.ndim))))


def in_row(mask: np.ndarray) -> np.ndarray:
    """Whether each row has an element that is true."""
    return np.asarray(mask.any(axis=tuple(range(1, mask.ndim))))


def are_meshes(types: np.ndarray) -> np.ndarray:
    """Which of these types of geom take their shape from a mesh."""
    return (types == _Geom.mjGEOM_MESH) | (types == _Geom.mjGEOM_SDF)


def refuse_unsafe(model: Model, field: str, value: np.ndarray) -> None:
    """Raise if `field` cannot take `value`, which may be a batch of values."""
    old = np.asarray(getattr(*model.owner(field)))
    if old.dtype.kind != "f":
        _refuse_structure(model.mj, field, old, value)
    if field in BAKED and changed(old, value).any():
        raise ValueError(
            f"{field!r} cannot change, because MuJoCo's compiler built other arrays from it. "
            + RECOMPILE
        )
    if field == "hfield_data" and ((value < 0) | (value > 1)).any():
        raise ValueError(
            "'hfield_data' must be from 0 to 1, or MuJoCo misses contacts. Scale it to that, and "
            "give the height in the third column of 'hfield_size'."
        )
    for breaks, reason in _shortcuts(model.mj, field, value):
        if (rows := np.flatnonzero(in_row(changed(old, value)) & breaks)).size:
            where = describe(model.mj, field, rows[0])
            raise ValueError(f"{field!r} cannot vary for {where}, because {reason}")


def refuse_undone(old: Model, new: Model, field: str, value: np.ndarray) -> None:
    """Raise if an element of the derived `field` was given neither its old value nor its new."""
    before, after = getattr(old.mj, field), getattr(new.mj, field)
    if (changed(before, value) & ~np.isclose(after, value, rtol=1e-5, equal_nan=True)).any():
        raise ValueError(
            f"MuJoCo derives {field!r} from other fields, so it cannot be set to this "
            "value. Change those fields, or the model file."
        )


def _refuse_structure(mj: mujoco.MjModel, field: str, old: np.ndarray, value: np.ndarray) -> None:
    if value.dtype.kind == "f" and np.any(value % 1):
        raise ValueError(f"{field!r} takes whole numbers, got {value}.")
    if field in DERIVED or not (differs := changed(old, value)).any():
        return
    if field not in SETTINGS:
        raise ValueError(
            f"{field!r} cannot change, because it is part of the model's structure, from which "
            f"MuJoCo's compiler built other arrays. {RECOMPILE}"
        )
    if choices := SETTINGS[field]:
        valid, ends = choices(mj), np.append(value[differs], old[differs])
        if (wrong := ends[~np.isin(ends, valid)]).size:
            listed = f"{valid[0]} to {valid[-1]}" if isinstance(valid, range) else list(valid)
            raise ValueError(
                f"{field!r} can change only among the values {listed}, and {int(wrong[0])} is not "
                f"one of them. {RECOMPILE}"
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
        reason = f"its mesh was compiled without the convex hull that contacts need. {RECOMPILE}"
        yield (mj.geom_type == _Geom.mjGEOM_MESH) & bare & (value != 0), reason
    elif field == "geom_type":
        wrapped = np.isin(np.arange(mj.ngeom), mj.wrap_objid[_wraps_geom(mj)])
        yield wrapped, f"a tendon wraps it. {RECOMPILE}"
    elif field == "wrap_prm":
        yield _wraps_geom(mj), f"it tells the way round a geom. {RECOMPILE}"
    elif field == "wrap_capstan":
        yield mj.wrap_capstan == 0, f"it was compiled without friction. {RECOMPILE}"
    elif field == "mesh_vert":  # Only a mesh that is no more than a picture may change.
        used = [*mj.geom_dataid[are_meshes(mj.geom_type) & _collides(mj)], *mj.site_dataid]
        solid = (mj.mesh_graphadr >= 0) | np.isin(np.arange(mj.nmesh), used)
        solid |= (mj.sensor_type == mujoco.mjtSensor.mjSENS_RANGEFINDER).any()
        reason = f"contacts and rays use shapes built from it. {RECOMPILE}"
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
