"""What a user has written to `sys.mj_model` for the sake of pictures."""

from __future__ import annotations

import copy
import functools
import operator

import mujoco
import numpy as np

from jumpylite._util.types import ArrayLike
from jumpylite.physics._model.model_fields import DERIVED, LOOKS

# Values for pictures, by paths such as 'geom_rgba' and 'vis.global_.fovy'.
Looks = dict[str, ArrayLike]


def looks_of(written: mujoco.MjModel, original: mujoco.MjModel) -> Looks:
    """What has been written to a copy of `original` that shows in a picture."""
    found = {}
    for path in _paths():
        value, old = map(operator.attrgetter(path), (written, original))
        if not np.array_equal(value, old):
            found[path] = copy.copy(value)
    return found


def with_looks(mj: mujoco.MjModel, written: Looks) -> mujoco.MjModel:
    """A copy of `mj` with these values."""
    mj = copy.copy(mj)
    for path, value in written.items():
        *parents, name = path.split(".")
        setattr(functools.reduce(getattr, parents, mj), name, value)
    return mj


@functools.cache
def _paths() -> list[str]:
    def inside(path: str, struct: object) -> list[str]:
        return [f"{path}.{name}" for name in dir(struct) if not name.startswith("_")]

    vis = mujoco.MjModel.from_xml_string("<mujoco/>").vis
    groups = [name for name in dir(vis) if isinstance(getattr(type(vis), name), property)]
    return [
        *(name for name in dir(mujoco.MjModel) if LOOKS.fullmatch(name) and name not in DERIVED),
        *(path for group in groups for path in inside(f"vis.{group}", getattr(vis, group))),
        *inside("stat", mujoco.MjStatistic),
    ]
