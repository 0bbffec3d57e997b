"""Our physics state as Playground's envs read it."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from mujoco.batch import DATA_FIELDS

from jumpylite import physics
from jumpylite._core.leaves import as_float
from jumpylite._util.types import Array, ArrayLike, PyTree, Shape
from jumpylite.interop._shared.adapting import can_be_held

# MjData has these as rows of 9.
_MATRICES = frozenset(name for name in DATA_FIELDS if name.endswith("xmat")) | {"ximat"}
TIMES = ("time", "history")
# A state holds these whenever the model has any, so they are empty if it does not.
EMPTY: dict[str, Shape] = {
    "act": (0,),
    "eq_active": (0,),
    "mocap_pos": (0, 3),
    "mocap_quat": (0, 4),
    "userdata": (0,),
}


@jax.tree_util.register_pytree_with_keys_class
class Data(physics.State):
    """Stands for `mjx.Data`: a physics state with MJX's shapes and methods."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Array:
        if name == "_impl":
            raise AttributeError(
                "An adapted env has no data._impl, which belongs to MJX. Read an MjData field as "
                "data.cfrc_ext, and contacts through contact sensors. Of MJX's functions, "
                "mjx.make_data, mjx.forward and mjx.step work inside the env's reset and step, if "
                "they are called by those full names. Outside, use physics.forward(env.sys, data)."
            )
        if name.startswith("_"):
            raise AttributeError(name)
        value = self._fields[name] if name in self._fields else self._absent(name)
        return value.reshape(*value.shape[:-1], 3, 3) if name in _MATRICES else value

    def _absent(self, name: str) -> Array:
        """The value of a field that is not held."""
        if name in EMPTY:
            return jnp.zeros(self.qpos.shape[:-1] + EMPTY[name])
        if name == "xfrc_applied":  # Nothing can have set these. Playground's renderer reads them.
            return jnp.zeros((*self.xpos.shape[:-1], 6))
        raise self._missing(name)

    def _missing(self, name: str) -> AttributeError:
        cure = (
            "It can have only the arrays of MjData that a step computes. For contacts, add a "
            "contact sensor to the model, and read data.sensordata."
        )
        if can_be_held(name):
            cure = f"Ask for it with adapt(env, fields=[{name!r}])."
        return AttributeError(
            f"This env's data has no {name!r}; it has {', '.join(self._fields)}. {cure}"
        )

    def __getitem__(self, index: object) -> Self:
        return jax.tree.map(operator.itemgetter(index), self)

    def replace(self, **changes: ArrayLike) -> Self:
        """Return a copy with fields changed. Derived fields catch up at the next step."""
        held = {}
        for name, value in changes.items():
            if name in self._fields:
                # A float as a step returns it, so that a scan can carry it. But `physics.State`
                # must see all the digits of a time.
                exact = name in TIMES and isinstance(value, (np.ndarray, np.floating))
                array: PyTree = value if exact else as_float(value)
                held[name] = array.reshape(*array.shape[:-2], 9) if name in _MATRICES else array
            elif name not in EMPTY:
                raise self._missing(name)
        return type(self)(super().replace(**held)._fields, self._links)

    def tree_replace(self, changes: Mapping[str, ArrayLike]) -> Self:
        """`replace`, with a dict."""
        return self.replace(**changes)
