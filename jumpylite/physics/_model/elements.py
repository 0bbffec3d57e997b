"""One element of a model by name, as `sys.body('torso')` gives it."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from jumpylite._util.types import Array

KINDS = frozenset(
    """body cam camera eq equality exclude geom hfield jnt joint key keyframe light mat material
    mesh numeric pair sensor site skin tendon tex texture tuple""".split()  # noqa: SIM905
)
# The prefix of a kind's fields, where that is not the kind's name.
_PREFIXES = {"camera": "cam", "equality": "eq", "joint": "jnt", "keyframe": "key"}
_PREFIXES |= {"material": "mat", "texture": "tex"}


def describe(mj: mujoco.MjModel, field: str, row: int) -> str:
    """What a row of `field` belongs to, in the words of the model file: "the geom 'foot'"."""
    kind = field.partition("_")[0]
    if field == "actuator_ctrlrange":  # An actuator may have several controls.
        row = bisect.bisect(mj.actuator_ctrladr, row) - 1
    elif field == "mesh_vert":
        row = bisect.bisect(mj.mesh_vertadr, row) - 1
    elif kind == "wrap":
        kind, row = "tendon", bisect.bisect(mj.tendon_adr, row) - 1
    kind = {prefix: name for name, prefix in _PREFIXES.items()}.get(kind, kind)
    name = mujoco.mj_id2name(mj, mujoco.mju_str2Type(kind), row)
    return f"the {kind} {name or int(row)!r}"


class Element:
    """Has the attributes of MuJoCo's own view, with replaced values, and cannot be changed.

    `own` gives a field's value where that is not the one in `mj`, and otherwise None.
    """

    def __init__(
        self,
        mj: mujoco.MjModel,
        own: Callable[[str], Array | None],
        kind: str,
        *which: int | str,
        **named: str,
    ):
        view = getattr(mj, kind)(*which, **named)
        self.__dict__.update(_mj=mj, _own=own, _kind=kind, _view=view)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._view, name)
        if not isinstance(value, np.ndarray):
            return value
        for field, rows in self._sources(name):
            if (whole := self._own(field)) is not None:
                inner = getattr(self._mj, field).ndim - 1
                part = whole[(..., rows, *[slice(None)] * inner)]
                return part.reshape(*part.shape[: part.ndim - inner - 1], *value.shape)
        value = value.copy()
        value.flags.writeable = False
        return value

    def _sources(self, name: str) -> list[tuple[str, slice]]:
        """The model's fields that the attribute may be part of, and its rows there."""
        view = self._view
        own = slice(view.id, view.id + 1)
        if self._kind == "actuator" and name in ("gear", "acc0", "length0"):
            first = self._mj.actuator_outadr[view.id]
            own = slice(first, first + self._mj.actuator_outnum[view.id])
        if (prefix := _PREFIXES.get(self._kind, self._kind)) != "jnt":
            return [(f"{prefix}_{name}", own)]
        dofs = slice(view.dofadr[0], view.dofadr[0] + len(view.damping))
        positions = slice(view.qposadr[0], view.qposadr[0] + len(view.qpos0))
        return [(f"jnt_{name}", own), (f"dof_{name}", dofs), (name, positions)]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A System is immutable. Use sys.tree_replace with the whole field.")

    def __dir__(self) -> list[str]:
        return dir(self._view)

    def __repr__(self) -> str:
        return f"<{self._kind} {self._view.name or self._view.id!r}>"
