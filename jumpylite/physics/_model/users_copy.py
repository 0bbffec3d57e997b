"""The copy of a model that a user is handed as `sys.mj_model`."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, Protocol

import mujoco
import numpy as np

from jumpylite._util.types import ArrayLike, Arrays
from jumpylite.physics._model.elements import KINDS, Element
from jumpylite.physics._model.model_fields import DERIVED, LOOKS

# Values for pictures, by paths such as 'geom_rgba' and 'vis.global_.fovy'.
Looks = dict[str, ArrayLike]


def looks(written: mujoco.MjModel, original: mujoco.MjModel) -> Looks:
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


class _System(Protocol):
    _varied: Arrays

    def _by_name(self, kind: str) -> Callable[..., Element]: ...


class Varying(mujoco.MjModel):
    """An `MjModel` that reads from `sys` the traced or batched values, which it cannot hold."""

    def __init__(self, mj: mujoco.MjModel, sys: _System) -> None:
        self.__setstate__(mj.__getstate__())
        self._sys = sys

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_"):
            if name in KINDS or name == "actuator":
                return self._sys._by_name(name)
            varied = self._sys._varied
            follows = name in DERIVED and not DERIVED[name].isdisjoint(varied)
            is_option = name == "opt" and "opt.gravity" in varied
            if name in varied or follows or is_option:
                return getattr(self._sys, name)
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple:
        return Varying, (copy.copy(self), self._sys)
