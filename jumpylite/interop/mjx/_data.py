"""`mjx.Data`: our physics state with MJX's methods."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite import physics
from jumpylite._core.leaves import as_float
from jumpylite._util.types import Array, ArrayLike, Arrays, Shape
from jumpylite.interop._shared.adapted_contacts import SIZES
from jumpylite.interop._shared.adapted_data import AdaptedData, noted
from jumpylite.interop._shared.redirection import is_redirected, undisturbed
from jumpylite.interop.mjx._model import Model, real

# A state holds these whenever the model has any, so they are empty if it does not.
_EMPTY: dict[str, Shape] = {
    "act": (0,),
    "eq_active": (0,),
    "mocap_pos": (0, 3),
    "mocap_quat": (0, 4),
    "userdata": (0,),
}


@jax.tree_util.register_pytree_with_keys_class
class Data(AdaptedData):
    """Stands for `mjx.Data`. That of an adapted env holds only the fields that the env uses.

    Any other has all of MJX's fields but `qfrc_inverse`, and they are NaN if a step diverges. Its
    `_impl` has `cinert`, `cfrc_ext`, `ten_velocity`, `actuator_velocity`, `ncon` and `contact`.
    """

    __slots__ = ()
    _WITHOUT_MJX = (
        "Read an MjData field as data.cfrc_ext. The functions of jumpylite.interop.mjx stand in "
        "for MJX's inside the env's reset and step, if they are called by their full names, such "
        "as mjx.forward. Outside, use physics.forward(env.sys, data)."
    )
    impl = real.Impl.JAX
    bind = real.Data.bind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return real.Data if is_redirected() else type(self)  # For `isinstance`.

    @staticmethod
    def _blank(sys: physics.System, fields: Iterable[str]) -> physics.State:
        """A state that holds `fields`, with the values of a new `MjData`."""
        sys, mj = physics.System(sys._model), sys._model.mj
        state = physics.init(sys, mj.qpos0, np.zeros(mj.nv), fields=fields, backend=_NO_ENGINE)
        fresh = mujoco.MjData(mj)
        values: dict = {k: np.array(getattr(fresh, k, x)) for k, x in state._fields.items()}
        return physics.State(values, state._links)

    @staticmethod
    def _start(model: Model | physics.System | mujoco.MjModel) -> Arrays:
        """The inputs that new data takes from its model."""
        mocap = np.flatnonzero(np.asarray(model.body_mocapid) >= 0)
        poses = {"mocap_pos": model.body_pos, "mocap_quat": model.body_quat} if mocap.size else {}
        return {"qpos": model.qpos0, "eq_active": model.eq_active0} | {
            name: x[mocap] for name, x in poses.items()
        }

    def _stepped(self, m: Model, ctrl: Array, n_frames: int) -> Self:
        return self.of(undisturbed(physics.step, m._sys, self, ctrl, n_frames, m._backend), m._sys)

    def _updated(self, m: Model, names: Collection[str] | None = None) -> Self:
        """With these derived fields, or all, computed from the inputs."""
        new = self.of(undisturbed(physics.forward, m._sys, self, m._backend), m._sys)
        if names is None:
            return new
        found = {k: x for k, x in new._fields.items() if k in {*names, "diverged", SIZES}}
        return type(self)(self._fields | found, self._links)

    def _absent(self, name: str) -> Array:
        if name in _EMPTY:
            return jnp.zeros(self.qpos.shape[:-1] + _EMPTY[name])
        if name == "xfrc_applied" and not noted(name):
            # Nothing can have set these. Playground's renderer reads them.
            return jnp.zeros((*self.xpos.shape[:-1], 6))
        return super()._absent(name)

    def __getitem__(self, index: object) -> Self:
        return jax.tree.map(operator.itemgetter(index), self)

    def where(self, done: Array, other: Self) -> Self:
        """`other` where `done` is true, and otherwise this."""
        return jax.tree.map(lambda x, y: jnp.where(done, x, y), other, self)

    def replace(self, **changes: ArrayLike) -> Self:
        """Return a copy with fields changed. Derived fields catch up at the next step."""
        held = {}
        for name, value in changes.items():
            if name in self._fields:
                held[name] = self._as_held(name, value)
            elif name not in _EMPTY and not noted(name):
                raise self._missing(name)
        return super().replace(**held)

    def _as_held(self, name: str, value: ArrayLike) -> ArrayLike:
        if not hasattr(self._fields[name], "dtype"):
            return value  # An entry of vmap's in_axes.
        # A float as a step returns it, so that a scan can carry it. But `physics.State` must see
        # all the digits of a time.
        exact = name in physics._clock.TIMED and isinstance(value, (np.ndarray, np.floating))
        return value if exact else as_float(value)


class _NoEngine(physics.Engine):
    """It shows the shapes of a state, and has nothing to compile."""

    name = "none"

    def run(self, plan: physics.Plan, inputs: Arrays) -> Arrays:
        return {name: np.zeros(shape) for name, shape in plan._outputs.items()}  # type: ignore[misc]


_NO_ENGINE = _NoEngine()
