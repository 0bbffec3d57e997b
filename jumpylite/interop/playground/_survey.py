"""Finding the fields of `data` that an env reads or writes, by tracing it without physics."""

import contextvars
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx
from mujoco_playground import MjxEnv, State

from jumpylite._util.types import Array, ArrayLike, Key
from jumpylite.interop._shared.adapted_data import can_be_held
from jumpylite.interop.playground._calls import redirected
from jumpylite.interop.playground._data import EMPTY, Data
from jumpylite.interop.playground._simulation import APPLIED_FORCES, Simulation

_survey: contextvars.ContextVar["_Survey"] = contextvars.ContextVar("survey")


def fields_used(env: MjxEnv, simulation: Simulation) -> set[str]:
    """The fields, beyond the standard ones, that `env`, which is not adapted, needs.

    Tracing goes through every branch that depends on a value, so none is missed.
    """

    def run(key: Key) -> State:
        return env.step(env.reset(key), jnp.zeros(env.action_size))

    survey = _Survey(simulation)
    token = _survey.set(survey)
    try:
        with redirected(survey):
            jax.eval_shape(run, jax.ShapeDtypeStruct((2,), np.uint32))
    finally:
        _survey.reset(token)
    return survey.used


class _Survey(Simulation):
    def __init__(self, simulation: Simulation) -> None:
        self.used = {"ctrl"}
        vars(self).update(vars(simulation.holding(self.used, "mujoco")), kind=object())
        self._example = mujoco.MjData(self.source._model.mj)

    def note(self, name: str) -> Array:
        """Record a field, and return zeros of its shape."""
        value = getattr(self._example, name)
        self.used.add(name)
        return jnp.zeros(np.shape(value))

    def make_data(self, model: mujoco.MjModel | mjx.Model) -> Data:
        return _Watched(self._blank_with()._fields, self._blank._links)

    def forward(self, model: mjx.Model, data: Data | mjx.Data) -> Data:
        if isinstance(data, mjx.Data):  # What the env has written to it cannot be seen.
            self.used.update(APPLIED_FORCES)
        return self.make_data(model)

    def step(self, model: mjx.Model, data: Data | mjx.Data, action: Array, count: int) -> Data:
        return self.forward(model, data)


@jax.tree_util.register_pytree_with_keys_class
class _Watched(Data):
    __slots__ = ()

    def _absent(self, name: str) -> Array:
        if can_be_held(name) and name not in EMPTY:
            return _survey.get().note(name)
        return super()._absent(name)

    def replace(self, **changes: ArrayLike) -> Self:
        for name in changes.keys() - self._fields.keys():
            self._absent(name)
        return self
