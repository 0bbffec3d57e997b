"""Warning of a change to a model that MuJoCo would take, and then not act on."""

from __future__ import annotations

import warnings
from collections.abc import Collection

import mujoco
import numpy as np

from jumpylite._core import is_tracer
from jumpylite._types import Array


def warn_if_ignored(mj: mujoco.MjModel, field: str, value: Array, others: Collection[str]) -> None:
    """Warn if `value` changes a row of `field` that has no effect, unless `others` see to that.

    A traced value does not show which rows change. It gets the warning where no row has an effect,
    and where a listed pair overrides any.
    """
    if field in ("geom_friction", "geom_solref", "geom_solimp"):
        cure, counts = f"pair_{field[5:]}", (mj.pair_dim > 1) | (field != "geom_friction")
        rows = np.union1d(mj.pair_geom1[counts], mj.pair_geom2[counts])
        kind, where = "geom", "in the contacts that the model lists as a <pair>"
    elif field in ("jnt_range", "actuator_forcerange"):
        cure, kind = field.replace("range", "limited"), field.partition("_")[0]
        rows, where = np.flatnonzero(getattr(mj, cure) == 0), "where the model has no limit"
    elif field == "body_pos":
        rows = mj.jnt_bodyid[mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
        cure, kind, where = "qpos0", "body", "on a body with a free joint"
    else:
        return
    own = getattr(mj, field)
    if not is_tracer(value):
        same = np.isclose(np.asarray(value)[..., rows, :], own[rows])
        rows = rows[~same.all(axis=(*range(same.ndim - 2), -1))]
    elif kind != "geom" and len(rows) < len(own) - (kind == "body"):
        return
    if rows.size and cure not in others:
        name = getattr(mj, kind)(rows[0]).name or int(rows[0])
        advice = "Change" if cure in ("pair_friction", "qpos0") else "Give one plain value to"
        warnings.warn(
            f"{field!r} has no effect {where}, as for the {kind} {name!r}. {advice} {cure!r} too.",
            stacklevel=3,
        )
