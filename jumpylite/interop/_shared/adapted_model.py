"""Between the model of an adapted env, which is its own library's, and our `System`."""

import abc
import copy
import operator
from collections.abc import Iterable
from typing import Self

import jax
import mujoco
import numpy as np

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._env.references import Managed
from jumpylite._env.settings import is_traced
from jumpylite._util.types import ArrayLike, PyTree


class Adaptation(Managed, abc.ABC):
    """What an adapted env simulates: a `System` for each model, with `fields`, on `backend`."""

    fields: frozenset[str] = frozenset()
    backend: physics.Backend = "auto"

    def __init__(self, model: PyTree, sys: physics.System) -> None:
        self._first = self._last = model, sys

    def holding(self, fields: Iterable[str], backend: physics.Backend) -> Self:
        """The same with further fields, on `backend`."""
        changed = copy.copy(self)
        changed.fields = self.fields.union([fields] if isinstance(fields, str) else fields)
        if any(x.startswith("contact") or x == "ncon" for x in changed.fields):
            changed.fields |= {"geom_xpos", "geom_xmat"}  # For the geoms that are apart.
        changed.backend = backend
        return changed

    def sys_for(self, model: PyTree) -> physics.System:
        """The `System` of the env's model, or of one that replaces it."""
        for known, sys in (self._first, self._last):
            if model is known:
                return sys
        sys = self._translated(model)
        if not is_traced(model):
            self._last = model, sys  # An eager loop must not load a model on every step.
        return sys

    @abc.abstractmethod
    def _translated(self, model: PyTree) -> physics.System:
        """The `System` of a model that is neither the first nor the last."""


def read(model: object, path: str) -> PyTree:
    """The field of any model at a dotted path, such as `'opt.gravity'`."""
    return operator.attrgetter(path)(model)


def differs(old: ArrayLike | None, new: ArrayLike) -> bool:
    """Whether a field of a model has been changed, or may have been."""
    if new is old:
        return False
    if old is None or is_tracer(old) or is_tracer(new):
        return True
    # MJX gives some arrays another axis, and rounds the numbers unless x64 was on at the time.
    old, new = np.asarray(old).ravel(), np.asarray(new).ravel()
    dtype = np.float32 if np.float32 in (old.dtype, new.dtype) else None
    return not np.array_equal(np.asarray(old, dtype), np.asarray(new, dtype))


def held_like(old: PyTree, value: ArrayLike) -> PyTree:
    """`value` as MJX holds `old`: as a JAX array, a NumPy array, or a number or an enum."""
    if not hasattr(old, "shape"):
        return type(old)(value)
    array = np.array(value, old.dtype).reshape(old.shape)
    return array if isinstance(old, np.ndarray) else jax.numpy.asarray(array)


def with_looks(sys: physics.System, own: mujoco.MjModel, source: physics.System) -> physics.System:
    """`sys` with the colours and such that were written to `own` since `source` was made of it."""
    written = physics.System(source._model, source._varied)
    vars(written)["mj_model"] = own  # A System tells what has been written to this.
    looks = {**written._current_looks(), **sys._current_looks()}
    return physics.System(sys._model, sys._varied, looks)
