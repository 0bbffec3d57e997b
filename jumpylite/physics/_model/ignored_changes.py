"""Warning of a change to a model that MuJoCo would take, and then not act on."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite._core import is_tracer
from jumpylite._util.types import Array
from jumpylite.physics._model.elements import describe
from jumpylite.physics._model.refused_changes import are_meshes, changed, in_row

_Geom = mujoco.mjtGeom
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
        yield _Ignored(mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE, "on a free joint", cure)
    elif field in ("body_pos", "body_quat"):
        bodies = np.arange(mj.nbody)
        free = np.isin(bodies, mj.jnt_bodyid[mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE])
        world, cure = bodies == 0, "Change 'qpos0' too."
        yield _Ignored(free, "on a body with a free joint", cure, "qpos0", aside=world)
        yield _Ignored(world, "on the world", "Leave its row as it is, and move what is in it.")
    elif field == "geom_size":
        planes = mj.geom_type == _Geom.mjGEOM_PLANE
        yield _Ignored(are_meshes(mj.geom_type), "on a mesh", _SCALE, aside=planes)
        cure = "Leave its row as it is, and give one plain value to 'hfield_size'."
        yield _Ignored(mj.geom_type == _Geom.mjGEOM_HFIELD, "on a height field", cure)
    elif field == "site_size":
        yield _Ignored(are_meshes(mj.site_type), "on a mesh", _SCALE)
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
            rows = rows & in_row(changed(own, np.where(np.isinf(given), own, given)))
        if rows.any():
            element = describe(old, field, int(rows.argmax()))
            message = f"{field!r} has no effect {ignored.where}, as for {element}. {ignored.cure}"
            warnings.warn(message, stacklevel=3)
