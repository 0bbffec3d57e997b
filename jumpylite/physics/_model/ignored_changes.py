"""Warning of a change to a model that MuJoCo would take, and then not act on."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite._core import is_tracer
from jumpylite._util.types import Array
from jumpylite.physics._model.elements import describe
from jumpylite.physics._model.refused_changes import changed, in_row

_Geom = mujoco.mjtGeom
Rows = Callable[[mujoco.MjModel], np.ndarray]


class _Ignored(NamedTuple):
    """Rows of a field that have no effect.

    A traced value does not show which rows change, so `if_traced` judges from the model and the
    mask of these rows whether to warn of one. A change that includes `unless` has seen to the cure.
    """

    rows: Rows
    where: str
    cure: str
    unless: str | None = None
    if_traced: Callable[[mujoco.MjModel, np.ndarray], np.bool_] = lambda mj, rows: rows.all()


def _overridden(twin: str) -> _Ignored:
    def rows(mj: mujoco.MjModel) -> np.ndarray:
        counts = (mj.pair_dim > 1) | (twin != "pair_friction")
        return np.isin(np.arange(mj.ngeom), [mj.pair_geom1[counts], mj.pair_geom2[counts]])

    where = "in the contacts that the model lists as a <pair>"
    advice = "Change" if twin == "pair_friction" else "Give one plain value to"
    return _Ignored(rows, where, f"{advice} {twin!r} too.", twin, lambda mj, rows: rows.any())


def _unlimited(switch: str) -> _Ignored:
    cure = f"Give one plain value to {switch!r} too."
    return _Ignored(lambda mj: getattr(mj, switch) == 0, "where the model has no limit", cure)


def _compiled_without(what: str, attribute: str, rows: Rows) -> _Ignored:
    cure = f"Give it a positive {attribute!r} in the model file."
    return _Ignored(rows, f"where the model was compiled without {what}", cure)


def _free_bodies(mj: mujoco.MjModel) -> np.ndarray:
    return np.isin(np.arange(mj.nbody), mj.jnt_bodyid[mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE])


def _meshes(types: np.ndarray) -> np.ndarray:
    return (types == _Geom.mjGEOM_MESH) | (types == _Geom.mjGEOM_SDF)


def _all_but_planes(mj: mujoco.MjModel, rows: np.ndarray) -> np.bool_:
    return (rows | (mj.geom_type == _Geom.mjGEOM_PLANE)).all()


def _never(mj: mujoco.MjModel, rows: np.ndarray) -> np.bool_:
    return np.False_


_SCALE = "Set the mesh's 'scale' in the model file, or in an MjSpec of it, and load that."
_POSE = [
    _Ignored(
        _free_bodies,
        "on a body with a free joint",
        "Change 'qpos0' too.",
        "qpos0",
        lambda mj, rows: rows[1:].all(),
    ),
    _Ignored(
        lambda mj: np.arange(mj.nbody) == 0,
        "on the world",
        "Leave its row as it is, and move its geoms and bodies.",
        if_traced=_never,
    ),
]
_RANGES = "jnt_ jnt_actfrc tendon_ tendon_actfrc actuator_ctrl actuator_force actuator_act"
_IGNORED: dict[str, list[_Ignored]] = {
    **{f"{kind}range": [_unlimited(f"{kind}limited")] for kind in _RANGES.split()},
    **{
        f"geom_{name}": [_overridden(f"pair_{name}")]
        for name in ("friction", "solref", "solimp", "margin", "gap", "adhesion")
    },
    "geom_condim": [_overridden("pair_dim")],
    "jnt_limited": [
        _Ignored(
            lambda mj: mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE,
            "on a free joint",
            "Leave its row as it is, or give the body slides and a ball joint in the model file.",
        )
    ],
    "body_pos": _POSE,
    "body_quat": _POSE,
    "geom_size": [
        _Ignored(lambda mj: _meshes(mj.geom_type), "on a mesh", _SCALE, None, _all_but_planes),
        _Ignored(
            lambda mj: mj.geom_type == _Geom.mjGEOM_HFIELD,
            "on a height field",
            "Leave its row as it is, and give one plain value to 'hfield_size'.",
        ),
    ],
    "site_size": [_Ignored(lambda mj: _meshes(mj.site_type), "on a mesh", _SCALE)],
    **{
        field: [_Ignored(lambda mj: np.ones(mj.nmesh, bool), "once a mesh is compiled", cure)]
        for field, cure in (
            ("mesh_scale", _SCALE),
            ("mesh_pos", "Change 'geom_pos'."),
            ("mesh_quat", "Change 'geom_quat'."),
        )
    },
    "actuator_biasprm": [
        _Ignored(
            lambda mj: mj.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE,
            "where the model has no bias",
            "Set 'actuator_biastype' to 1, which is affine, too.",
            if_traced=_never,  # A common randomizer scales the zeros of motors too.
        )
    ],
    "cam_fovy": [
        _Ignored(
            lambda mj: mj.cam_sensorsize[:, 1] != 0,
            "on a camera with a sensor size",
            "Change the focal length in 'cam_intrinsic'.",
            "cam_intrinsic",
        )
    ],
    "cam_intrinsic": [
        _Ignored(
            lambda mj: mj.cam_sensorsize[:, 1] == 0,
            "on a camera without a sensor size",
            "Change 'cam_fovy', or set 'cam_sensorsize' too.",
        )
    ],
    "jnt_springyield": [
        _compiled_without("plasticity", "springyield", lambda mj: mj.jnt_plasticadr < 0)
    ],
    "tendon_springyield": [
        _compiled_without("plasticity", "springyield", lambda mj: mj.tendon_plasticadr < 0)
    ],
    "flex_yield": [_compiled_without("plasticity", "yield", lambda mj: mj.flex_plasticadr < 0)],
    "actuator_delay": [
        _compiled_without("a history", "nsample", lambda mj: mj.actuator_historyadr < 0)
    ],
    **{
        field: [_compiled_without("a history", "nsample", lambda mj: mj.sensor_historyadr < 0)]
        for field in ("sensor_delay", "sensor_interval")
    },
}


def warn_if_ignored(
    old: mujoco.MjModel, new: mujoco.MjModel, field: str, value: Array, others: Collection[str]
) -> None:
    """Warn if `value` changes a row of `field` that has no effect in the model `old` or in `new`.

    `others` are the fields that change with it.
    """
    for ignored in _IGNORED.get(field, ()):
        if ignored.unless in others or not (rows := ignored.rows(old)).any():
            continue
        rows = rows if new is old else rows & ignored.rows(new)
        if is_tracer(value):
            rows = rows & ignored.if_traced(new, rows)
        else:
            own, given = getattr(old, field), np.asarray(value)
            # An infinite end of a range asks for no limit.
            rows = rows & in_row(changed(own, np.where(np.isinf(given), own, given)))
        if rows.any():
            element = describe(old, field, int(rows.argmax()))
            message = f"{field!r} has no effect {ignored.where}, as for {element}. {ignored.cure}"
            warnings.warn(message, stacklevel=3)
