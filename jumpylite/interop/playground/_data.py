"""Our physics state as Playground's envs read it."""

import operator
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jumpylite._core.leaves import as_float
from jumpylite._util.types import Array, ArrayLike, Shape
from jumpylite.interop._shared.adapted_data import AdaptedData, noted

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
class Data(AdaptedData):
    """Stands for `mjx.Data`."""

    __slots__ = ()
    _WITHOUT_MJX = (
        "Read an MjData field as data.cfrc_ext, and contacts through contact sensors. Of MJX's "
        "functions, mjx.make_data, mjx.forward and mjx.step work inside the env's reset and step, "
        "if they are called by those full names. Outside, use physics.forward(env.sys, data)."
    )

    def _absent(self, name: str) -> Array:
        if name in EMPTY:
            return jnp.zeros(self.qpos.shape[:-1] + EMPTY[name])
        if name == "xfrc_applied" and not noted(name):
            # Nothing can have set these. Playground's renderer reads them.
            return jnp.zeros((*self.xpos.shape[:-1], 6))
        return super()._absent(name)

    def __getitem__(self, index: object) -> Self:
        return jax.tree.map(operator.itemgetter(index), self)

    def replace(self, **changes: ArrayLike) -> Self:
        held = {}
        for name, value in changes.items():
            if name in self._fields:
                # A float as a step returns it, so that a scan can carry it. But `physics.State`
                # must see all the digits of a time.
                exact = name in TIMES and isinstance(value, (np.ndarray, np.floating))
                held[name] = value if exact else as_float(value)
            elif name not in EMPTY and not noted(name):
                raise self._missing(name)
        return super().replace(**held)
