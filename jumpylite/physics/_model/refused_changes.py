"""Refusing a change after which a model would contradict what MuJoCo's compiler built from it."""

from __future__ import annotations

from collections.abc import Callable

import mujoco
import numpy as np

from jumpylite.physics._model.compiled import Model
from jumpylite.physics._model.elements import describe
from jumpylite.physics._model.model_fields import BAKED, DERIVED, SETTINGS

RECOMPILE = "Change the model file, or an MjSpec of it, and load that."
_Geom, _Joint, _Wrap = mujoco.mjtGeom, mujoco.mjtJoint, mujoco.mjtWrap
_Rows = Callable[[mujoco.MjModel, np.ndarray], np.ndarray]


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
    for breaks, reason in _SHORTCUTS.get(field, ()):
        if (rows := np.flatnonzero(in_row(changed(old, value)) & breaks(model.mj, value))).size:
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


def _simple(mj: mujoco.MjModel, value: np.ndarray) -> np.ndarray:
    """The bodies whose inertia matrix MuJoCo takes for a constant diagonal."""
    return (mj.body_simple != 0) & (mj.body_dofnum > 0)


def _simple_joints(mj: mujoco.MjModel, value: np.ndarray) -> np.ndarray:
    return _simple(mj, value)[mj.jnt_bodyid] & (mj.jnt_type != _Joint.mjJNT_FREE)


def _skewed(mj: mujoco.MjModel, axes: np.ndarray) -> np.ndarray:
    """The joints of simple bodies that leave the body's axes, or slide along another's."""
    slides = mj.jnt_type == _Joint.mjJNT_SLIDE
    wrong = (np.abs(axes) > 1e-12).sum(axis=1) != 1
    for joint in np.flatnonzero(slides):
        others = slides & (mj.jnt_bodyid == mj.jnt_bodyid[joint])
        wrong[joint] |= np.count_nonzero(np.abs(axes[others] @ axes[joint]) > 1e-12) > 1
    return wrong & _simple_joints(mj, axes) & (mj.jnt_type != _Joint.mjJNT_BALL)


def _tendons_on_simple(mj: mujoco.MjModel, armature: np.ndarray) -> np.ndarray:
    simple = _simple(mj, armature)[mj.dof_bodyid[mj.ten_J_colind]]
    rows = zip(mj.ten_J_rowadr, mj.ten_J_rownnz, strict=True)
    return np.array([simple[first : first + count].any() for first, count in rows], bool)


def _tendons_round_geoms(mj: mujoco.MjModel, armature: np.ndarray) -> np.ndarray:
    owners = np.repeat(np.arange(mj.ntendon), mj.tendon_num)
    return np.isin(np.arange(mj.ntendon), owners[_wraps_geom(mj, armature)])


def _pulling(tendons: _Rows) -> _Rows:
    """The actuators of these tendons."""

    def actuators(mj: mujoco.MjModel, value: np.ndarray) -> np.ndarray:
        pulls = mj.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
        return pulls & np.isin(mj.actuator_trnid[:, 0], np.flatnonzero(tendons(mj, value)))

    return actuators


def _without_hull(mj: mujoco.MjModel, mask: np.ndarray) -> np.ndarray:
    meshes = np.isin(mj.geom_dataid, np.flatnonzero(mj.mesh_graphadr < 0))
    inert = (mj.geom_contype | mj.geom_conaffinity) == 0
    return (mj.geom_type == _Geom.mjGEOM_MESH) & meshes & inert & (mask != 0)


def _solid_vertices(mj: mujoco.MjModel, value: np.ndarray) -> np.ndarray:
    """The vertices of the meshes that are more than a picture."""
    shaped = (mj.geom_type == _Geom.mjGEOM_MESH) | (mj.geom_type == _Geom.mjGEOM_SDF)
    collide = mj.geom_dataid[shaped & ((mj.geom_contype | mj.geom_conaffinity) != 0)]
    solid = (mj.mesh_graphadr >= 0) | np.isin(np.arange(mj.nmesh), [*collide, *mj.site_dataid])
    solid |= (mj.sensor_type == mujoco.mjtSensor.mjSENS_RANGEFINDER).any()
    return np.repeat(solid, mj.mesh_vertnum)


def _wraps_geom(mj: mujoco.MjModel, value: np.ndarray) -> np.ndarray:
    return (mj.wrap_type == _Wrap.mjWRAP_SPHERE) | (mj.wrap_type == _Wrap.mjWRAP_CYLINDER)


def _frictionless(mj: mujoco.MjModel, value: np.ndarray) -> np.ndarray:
    return mj.wrap_capstan == 0


def _wrapped(mj: mujoco.MjModel, value: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(mj.ngeom), mj.wrap_objid[_wraps_geom(mj, value)])


_CURE = 'Leave its row as it is, or give that body simple="false" in the model file.'
_IS_SIMPLE = f"MuJoCo compiled it as simple. {_CURE}"
_MOVES_SIMPLE = f"it moves a body that MuJoCo compiled as simple. {_CURE}"
_NO_HULL = f"its mesh was compiled without the convex hull that contacts need. {RECOMPILE}"
_WRAPS = "MuJoCo has no armature for a tendon that wraps a geom. Leave its row as it is."
# For each field, the rows in which its new value would break a shortcut, and the reason.
_SHORTCUTS: dict[str, list[tuple[_Rows, str]]] = {
    "body_ipos": [(_simple, _IS_SIMPLE)],
    "body_iquat": [(_simple, _IS_SIMPLE)],
    "jnt_pos": [(_simple_joints, _MOVES_SIMPLE)],
    "jnt_axis": [(_skewed, _MOVES_SIMPLE)],
    "tendon_armature": [(_tendons_round_geoms, _WRAPS), (_tendons_on_simple, _MOVES_SIMPLE)],
    "actuator_armature": [
        (_pulling(_tendons_round_geoms), _WRAPS),
        (_pulling(_tendons_on_simple), _MOVES_SIMPLE),
    ],
    "geom_contype": [(_without_hull, _NO_HULL)],
    "geom_conaffinity": [(_without_hull, _NO_HULL)],
    "geom_type": [(_wrapped, f"a tendon wraps it. {RECOMPILE}")],
    "wrap_prm": [(_wraps_geom, f"it tells the way round a geom. {RECOMPILE}")],
    "wrap_capstan": [(_frictionless, f"it was compiled without friction. {RECOMPILE}")],
    "mesh_vert": [(_solid_vertices, f"contacts and rays use shapes built from it. {RECOMPILE}")],
}
