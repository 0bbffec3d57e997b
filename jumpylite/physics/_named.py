"""One element of a model by name, as `sys.body('torso')` gives it."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from jumpylite._types import Arrays

KINDS = frozenset(
    """body cam camera eq equality exclude geom hfield jnt joint key keyframe light mat material
    mesh numeric pair sensor site skin tendon tex texture tuple""".split()  # noqa: SIM905
)


class Element:
    """Has the attributes of MuJoCo's own view, with replaced values, and cannot be changed."""

    def __init__(
        self, mj: mujoco.MjModel, varied: Arrays, kind: str, *which: int | str, **named: str
    ):
        view = getattr(mj, kind)(*which, **named)
        self.__dict__.update(_mj=mj, _varied=varied, _kind=kind, _view=view)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._view, name)
        if not isinstance(value, np.ndarray):
            return value
        for field, rows in self._sources(name):
            if field in self._varied:
                whole, inner = self._varied[field], getattr(self._mj, field).ndim - 1
                part = whole[(..., rows, *[slice(None)] * inner)]
                return part.reshape(*part.shape[: part.ndim - inner - 1], *value.shape)
        value = value.copy()
        value.flags.writeable = False
        return value

    def _sources(self, name: str) -> list[tuple[str, slice]]:
        """The model's fields that the attribute may be part of, and its rows there."""
        view = self._view
        own = slice(view.id, view.id + 1)
        if self._kind not in ("jnt", "joint"):
            return [(f"{self._kind}_{name}", own)]
        dofs = slice(view.dofadr[0], view.dofadr[0] + len(view.damping))
        positions = slice(view.qposadr[0], view.qposadr[0] + len(view.qpos0))
        return [(f"jnt_{name}", own), (f"dof_{name}", dofs), (name, positions)]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A System is immutable. Use sys.tree_replace with the whole field.")

    def __dir__(self) -> list[str]:
        return dir(self._view)

    def __repr__(self) -> str:
        return f"<{self._kind} {self._view.name or self._view.id!r}>"
