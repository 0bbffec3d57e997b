"""Our physics state as code that was written for MJX reads it.

It holds only the fields that the code uses. A survey finds those, by tracing the code once.
"""

import contextlib
import contextvars
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS

from jumpylite import physics
from jumpylite._util.types import Array, PyTree

# MjData holds these as rows of 9, and MJX as matrices.
_MATRICES = frozenset(name for name in DATA_FIELDS if name.endswith("xmat")) | {"ximat"}


class AdaptedData(physics.State):
    """A physics state with the shapes and methods of `mjx.Data`."""

    __slots__ = ()
    _WITHOUT_MJX: ClassVar[str]  # What to do in place of calling MJX's functions on it.

    def __getattr__(self, name: str) -> Array:
        if name == "_impl":
            raise AttributeError(
                f"An adapted env's physics state has no _impl, which is MJX's. {self._WITHOUT_MJX}"
            )
        if name.startswith("_"):
            raise AttributeError(name)
        value = self._fields[name] if name in self._fields else self._absent(name)
        return value.reshape(*value.shape[:-1], 3, 3) if name in _MATRICES else value

    def _absent(self, name: str) -> Array:
        """The value of a field that is not held."""
        if not noted(name):
            raise self._missing(name)
        return jnp.zeros(self.qpos.shape[:-1] + np.shape(getattr(_survey.get().example, name)))

    def _missing(self, name: str) -> AttributeError:
        cure = (
            "It can have only the arrays of MjData that a step computes. For contacts, use "
            "adapt(env, fields=['cfrc_ext']), or add a contact sensor to the model and read "
            "sensordata."
        )
        if can_be_held(name):
            cure = f"Ask for it with adapt(env, fields=[{name!r}])."
        return AttributeError(
            f"This physics state has no {name!r}; it has {', '.join(self._fields)}. {cure}"
        )

    def replace(self, **changes: PyTree) -> Self:
        """Return a copy with fields changed. Derived fields catch up at the next step."""
        changes = {k: x for k, x in changes.items() if k in self._fields or not noted(k)}
        for name in changes.keys() & _MATRICES:
            changes[name] = changes[name].reshape(*changes[name].shape[:-2], 9)
        return type(self)(super().replace(**changes)._fields, self._links)

    def tree_replace(self, changes: Mapping[str, PyTree]) -> Self:
        """`replace`, with a dict."""
        return self.replace(**changes)

    def tree_flatten(self) -> tuple[list[Array], tuple]:
        """For JAX."""
        values, static = super().tree_flatten()
        return values, (*static, survey_token())


class _Survey(NamedTuple):
    token: Hashable
    example: mujoco.MjData
    used: set[str]


_survey: contextvars.ContextVar[_Survey] = contextvars.ContextVar("survey")


@contextlib.contextmanager
def survey(mj: mujoco.MjModel) -> Iterator[set[str]]:
    """Collect the fields that states of the model `mj` are asked for, and give zeros for them."""
    before = _survey.set(_Survey(object(), mujoco.MjData(mj), used := set[str]()))
    try:
        yield used
    finally:
        _survey.reset(before)


def noted(name: str) -> bool:
    """Record that a field is used. False outside a survey, and if no state can hold it."""
    if (current := _survey.get(None)) and can_be_held(name):
        current.used.add(name)
        return True
    return False


def survey_token() -> Hashable:
    """For the keys of JAX's caches: a survey's traces must serve nothing else, nor it another's."""
    return current.token if (current := _survey.get(None)) else None


@functools.lru_cache(256)
def can_be_held(name: str) -> bool:
    """Whether `fields=[name]` would put this field of MJX's data into a state."""
    if name not in DATA_FIELDS:
        return False
    try:
        physics.engine_for(physics.load("<mujoco/>"), fields=[name], backend="mujoco")
    except ValueError:
        return False
    return True
