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

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, PyTree
from jumpylite.interop._shared.adapted_contacts import Contact, in_slots, sizes_of, slots_of

# MjData holds these as rows of 9, and MJX as matrices.
MATRICES = frozenset(name for name in DATA_FIELDS if name.endswith("xmat")) | {"ximat"}


class AdaptedData(physics.State):
    """A physics state with the shapes and methods of `mjx.Data`."""

    __slots__ = ()
    _WITHOUT_MJX: ClassVar[str]  # What to do in place of calling MJX's functions on it.
    _AS_ROWS: ClassVar[frozenset[str]] = MATRICES

    @classmethod
    def of(cls, state: physics.State, sys: physics.System) -> Self:
        """`state`, which is one of `sys`."""
        fields, layout = state._fields, sys._model.layout
        if "ncon" in fields:
            # The env's code cannot know that a list may be too short for its contacts.
            full = fields["ncon"] > fields["contact_dist"].shape[-1]
            diverged = jp.where(full, 1.0, fields["diverged"])
            fields = {**fields, "diverged": diverged, **sizes_of(sys, fields["qpos"])}
            layout = layout._replace(slots=slots_of(sys))
        return cls(fields, layout)

    @property
    def contact(self) -> Contact:  # type: ignore[override]
        """The contacts, each in the slot that MJX has for it."""
        if "ncon" not in self._fields:
            raise AttributeError  # Python goes on to `__getattr__`, which has the advice.
        return in_slots(self, self._links.slots)  # type: ignore[arg-type]

    @property
    def ncon(self) -> int:
        """As in MJX, the number of slots."""
        return self.contact.dist.shape[-1]

    def __getattr__(self, name: str) -> Array:
        if name == "_impl":
            if "ncon" in self._fields:
                return _Impl(self)  # type: ignore[return-value]
            raise AttributeError(
                "An adapted env's physics state has no _impl, which is MJX's, but for the contacts "
                f"of adapt(env, fields=['contact']). {self._WITHOUT_MJX}"
            )
        if name.startswith("_"):
            raise AttributeError(name)
        value = self._fields[name] if name in self._fields else self._absent(name)
        return value.reshape(*value.shape[:-1], 3, 3) if name in self._AS_ROWS else value

    def _of_impl(self, name: str) -> PyTree:
        """Of what MJX has in `_impl`, the contacts."""
        if name not in ("contact", "ncon"):
            raise AttributeError(
                f"This _impl has only contact and ncon, not {name!r}. {self._WITHOUT_MJX}"
            )
        return getattr(self, name)

    def _absent(self, name: str) -> Array:
        """The value of a field that is not held."""
        if name == "contact" and (current := _survey.get(None)):
            current.used.add(name)  # The code may catch the error, and go on without.
        if not noted(name):
            raise self._missing(name)
        return jnp.zeros(self.qpos.shape[:-1] + np.shape(getattr(_survey.get().example, name)))

    def _missing(self, name: str) -> AttributeError:
        cure = "It can have only the arrays of MjData that a step computes, and the contacts."
        if can_be_held(name) or (name in ("contact", "ncon") and "ncon" not in self._fields):
            cure = f"Ask for it with adapt(env, fields=[{name!r}])."
        return AttributeError(
            f"This physics state has no {name!r}; it has {', '.join(self._fields)}. {cure}"
        )

    def replace(self, **changes: PyTree) -> Self:
        """Return a copy with fields changed. Derived fields catch up at the next step."""
        changes = {k: x for k, x in changes.items() if k in self._fields or not noted(k)}
        for name in changes.keys() & self._AS_ROWS:
            changes[name] = changes[name].reshape(*changes[name].shape[:-2], 9)
        return type(self)(super().replace(**changes)._fields, self._links)

    def tree_replace(self, changes: Mapping[str, PyTree]) -> Self:
        """`replace`, with a dict."""
        return self.replace(**changes)

    def tree_flatten(self) -> tuple[list[Array], tuple]:
        """For JAX."""
        values, static = super().tree_flatten()
        return values, (*static, survey_token())


class _Impl:
    """Stands for the `_impl` of MJX's data."""

    def __init__(self, data: AdaptedData) -> None:
        self._data = data

    def __getattr__(self, name: str) -> PyTree:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._data._of_impl(name)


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
