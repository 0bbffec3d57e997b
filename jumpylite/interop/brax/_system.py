"""From brax's `sys` to ours.

A brax `sys` holds most of the model three times: in `mj_model`, as it was loaded; in fields with
`MjModel`'s names, which the MJX backend reads; and in fields of brax's own, which the others read.
Users change either of the last two, so we start from the first and apply what differs.
"""

import copy
import dataclasses
import warnings
from collections.abc import Iterator

import jax
import numpy as np
from brax import base
from brax.io import mjcf

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._env.settings import is_traced
from jumpylite._util.types import ArrayLike, PyTree
from jumpylite.interop._shared.adapted_model import Adaptation, differs, loaded
from jumpylite.interop.brax._own_fields import LIMIT_ENDS, own_fields
from jumpylite.interop.brax._view import View, agreeing

# These tune brax's own solvers, and mean nothing to MuJoCo.
_TUNING = (
    "ang_damping",
    "baumgarte_erp",
    "collide_scale",
    "dof.invweight",
    "elasticity",
    "enable_fluid",
    "joint_scale_",
    "link.constraint_",
    "link.invweight",
    "matrix_inv_iterations",
    "solver_",
    "spring_",
    "vel_damping",
)


class Models(Adaptation):
    """Our models for the brax `sys` of an env, and for those that replace it."""

    _view: View | None = None

    def __init__(self, sys: base.System) -> None:
        super().__init__(sys, _converted(sys))

    def _translated(self, sys: base.System) -> physics.System:
        for known, model in (self._first, self._last):
            if known.mj_model is sys.mj_model:
                return _updated(model, known, sys)
        return _converted(sys)  # It has been loaded anew.

    def view_of(self, sys: base.System) -> View:
        """`sys` as the env's own code is to read it."""
        if (view := self._view) is None or view.given is not sys:
            model = self.sys_for(sys)
            shared = [path for path, _ in _fields(sys) if _is_mujocos(model, path)]
            with jax.ensure_compile_time_eval():  # The env may branch on a plain value.
                view = View(sys, agreeing(sys, model, shared))
            if not is_traced(sys):
                self._view = view
        return view

    def source_of(self, sys: base.System) -> physics.System:
        """The earliest of our models that came from the `mj_model` of `sys`."""
        first, model = self._first
        return model if first.mj_model is sys.mj_model else self.sys_for(sys)


def _converted(sys: base.System) -> physics.System:
    """Our model for a brax `sys`, with all that has been changed in it since it was loaded."""
    with warnings.catch_warnings(), jax.ensure_compile_time_eval():
        warnings.filterwarnings("ignore", "Brax System")  # The user has had this one already.
        original = mjcf.load_model(copy.copy(sys.mj_model))
    return _updated(loaded(sys.mj_model), original, sys)._folded()


def _updated(model: physics.System, old: base.System, new: base.System) -> physics.System:
    """Return `model`, which stands for the brax `sys` `old`, changed to stand for `new`."""
    before = dict(_fields(old))
    changed = {path: value for path, value in _fields(new) if differs(before.get(path), value)}
    changed.pop("init_q", None)  # Only the env's own code reads it.
    if not changed.keys().isdisjoint(("body_mass", "link.inertia.mass")):
        changed.pop("body_subtreemass", None)  # It follows.
    named = {path: changed.pop(path) for path in list(changed) if _is_mujocos(model, path)}
    for path, value in changed.items():
        if field := own_fields(new, model).get(path):
            value = value if is_tracer(value) else np.asarray(value)
            model = model.tree_replace(field.changes(value))
        elif is_tracer(value) or not path.startswith(_TUNING):
            raise ValueError(
                f"sys.{path} has been changed, and MuJoCo has no such field. Change one with an "
                "MjModel name instead, such as 'jnt_axis', 'geom_solref' or 'geom_friction'."
            )
    return model.tree_replace(named)


def _fields(node: PyTree, prefix: str = "") -> Iterator[tuple[str, ArrayLike]]:
    """The arrays and numbers in a brax `sys`, by dotted path."""
    for field in dataclasses.fields(node):
        path, value = prefix + field.name, getattr(node, field.name)
        if field.name.startswith("_") or path == "stat":
            continue
        if dataclasses.is_dataclass(value):
            yield from _fields(value, path + ".")
        elif path == "dof.limit" and value is not None:
            yield from zip(LIMIT_ENDS, value, strict=True)
        elif hasattr(value, "shape") or np.isscalar(value) or hasattr(value, "__index__"):
            yield path, value


def _is_mujocos(model: physics.System, path: str) -> bool:
    return hasattr(*model._model.owner(path))
