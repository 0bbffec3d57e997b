"""Between brax's `sys` and ours.

A brax `sys` holds most of the model three times: in `mj_model`, as it was loaded; in fields with
`MjModel`'s names, which the MJX backend reads; and in fields of brax's own, which the others read.
Users change either of the last two, so we start from the first and apply what differs.

The env may read the other one, as the humanoid's observation reads `link.inertia.mass` after a
change to `body_mass`. So its code sees a `View`, in which both agree with our model.
"""

import contextlib
import contextvars
import copy
import dataclasses
import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from brax import base
from brax.io import mjcf

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._env.settings import is_traced
from jumpylite._util.types import ArrayLike, PyTree
from jumpylite.interop._shared.adapted_model import Adaptation, differs, held_like, read
from jumpylite.interop.brax._own_fields import LIMIT_ENDS, own_fields

# These only tune how near brax's own solvers come to the physics, which MuJoCo solves itself.
_TUNING = (
    "baumgarte_erp",
    "collide_scale",
    "joint_scale_",
    "link.constraint_stiffness",
    "matrix_inv_iterations",
    "solver_",
)


class View:
    """The `given` sys, and the `whole` of it, in which `changes` make all its names agree."""

    def __init__(self, given: base.System, changes: dict[str, PyTree]) -> None:
        self.given, self._changes = given, changes
        self.whole = given.tree_replace(changes)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        token = _shown.set(self)
        try:
            yield
        finally:
            _shown.reset(token)


_shown: contextvars.ContextVar[View | None] = contextvars.ContextVar("shown", default=None)


def as_read(sys: base.System) -> base.System:
    """`sys`, made whole if its env is running."""
    view = _shown.get()
    return view.whole if view and view.given is sys else sys


def as_given(sys: base.System) -> base.System:
    """`sys` without what `as_read` put into it, which would undo a later change to another name."""
    if not (view := _shown.get()):
        return sys
    ours = [path for path, x in view._changes.items() if read(sys, path) is x]
    return sys.tree_replace({path: read(view.given, path) for path in ours})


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
            with jax.ensure_compile_time_eval():  # The env may branch on a plain value.
                view = View(sys, _agreeing(sys, model))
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
    return _updated(physics._refreshed(sys.mj_model), original, sys)._folded()


def _updated(model: physics.System, old: base.System, new: base.System) -> physics.System:
    """Return `model`, which stands for the brax `sys` `old`, changed to stand for `new`."""
    before = dict(_fields(old))
    changed = {path: value for path, value in _fields(new) if differs(before.get(path), value)}
    changed.pop("init_q", None)  # Only the env's own code reads it.
    if not changed.keys().isdisjoint(("body_mass", "link.inertia.mass")):
        for path in ("body_subtreemass", "link.invweight", "dof.invweight"):
            changed.pop(path, None)  # It follows.
    has_no_fluid = not changed.pop("enable_fluid", True)
    named = {path: changed.pop(path) for path in list(changed) if _is_mujocos(model, path)}
    for path, value in changed.items():
        if field := own_fields(new, model).get(path):
            value = value if is_tracer(value) else np.asarray(value)
            model = model.tree_replace(field.changes(value))
        elif is_tracer(value) or not path.startswith(_TUNING):
            raise ValueError(
                f"sys.{path} has been changed, and MuJoCo has no such field. Change one with an "
                "MjModel name instead, such as 'geom_solref' for a bounce, 'dof_damping' or "
                "'jnt_axis'."
            )
    model = model.tree_replace(named)
    if has_no_fluid and (model.opt.density > 0 or model.opt.viscosity > 0):
        raise ValueError(
            "sys.enable_fluid has been turned off, and MuJoCo has no such switch. Set "
            "'opt.density' and 'opt.viscosity' to 0 too."
        )
    return model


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


def _agreeing(sys: base.System, model: physics.System) -> dict[str, PyTree]:
    """The changes that make `sys` agree with our `model` of it."""
    shared = [path for path, _ in _fields(sys) if _is_mujocos(model, path)]
    model = model._plain
    mj, varied = model._model.mj, model._varied
    changed = {
        path
        for path in shared
        if path in varied or not np.array_equal(read(mj, path), read(sys.mj_model, path))
    }
    changed |= {"body_subtreemass"} if "body_mass" in changed else set()
    changes = {}
    for path in changed:
        if not is_tracer(old := read(sys, path)):
            new = read(model, path)
            changes[path] = new if is_tracer(new) else held_like(old, new)
    for path, field in own_fields(sys, model).items():
        if not changed.isdisjoint(field.sources):
            changes[path] = jnp.asarray(field.value())
    if LIMIT_ENDS[0] in changes:
        changes["dof.limit"] = tuple(map(changes.pop, LIMIT_ENDS))
    return changes
