"""One element of a model by name, as `sys.body('torso')` gives it."""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from jumpylite._util.types import Array
from jumpylite.physics._model.model_fields import DERIVED, VARIABLE

KINDS = frozenset(
    """body cam camera eq equality exclude geom hfield jnt joint key keyframe light mat material
    mesh numeric pair sensor site skin tendon tex texture tuple""".split()  # noqa: SIM905
)
# The kinds whose fields have another prefix than their name.
_BY_PREFIX = {"cam": "camera", "jnt": "joint", "wrap": "tendon"}
# Where an element may have several rows, the array that holds its first.
_STARTS = {"actuator_ctrlrange": "actuator_ctrladr", "mesh_vert": "mesh_vertadr"}


def owners(mj: mujoco.MjModel, field: str, rows: np.ndarray) -> np.ndarray:
    """The number of the element that each of these rows of `field` belongs to."""
    if field.startswith("wrap_"):
        return np.searchsorted(mj.tendon_adr, rows, "right") - 1
    if field in _STARTS:
        return np.searchsorted(getattr(mj, _STARTS[field]), rows, "right") - 1
    return mj.dof_jntid[rows] if field.startswith("dof_") else rows


def describe(mj: mujoco.MjModel, field: str, row: int) -> str:
    """What a row of `field` belongs to, in the words of the model file: "the geom 'foot'"."""
    prefix, index = field.partition("_")[0], int(owners(mj, field, np.array(row)))
    kind = _BY_PREFIX.get(prefix, prefix)
    return f"the {kind} {mujoco.mj_id2name(mj, mujoco.mju_str2Type(kind), index) or index!r}"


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
        for field in (*VARIABLE, *DERIVED):
            # The attribute is a view of a field, and its place in memory tells of which part.
            if field.endswith(name) and np.shares_memory(value, held := getattr(self._mj, field)):
                if (whole := self._own(field)) is None:
                    break
                start = (value.ctypes.data - held.ctypes.data) // held.itemsize
                batch = whole.shape[: whole.ndim - held.ndim]
                part = whole.reshape(*batch, held.size)[..., start : start + value.size]
                return part.reshape(*batch, *value.shape)
        value = value.copy()
        value.flags.writeable = False
        return value

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A System is immutable. Use sys.tree_replace with the whole field.")

    def __dir__(self) -> list[str]:
        return dir(self._view)

    def __repr__(self) -> str:
        return f"<{self._kind} {self._view.name or self._view.id!r}>"
