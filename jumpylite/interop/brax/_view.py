"""A changed brax `sys` as the env's own code reads it.

It holds a mass both as `body_mass` and as `link.inertia.mass`, and what follows from that besides.
The user changes one of them, and the env may read another, as the humanoid's observation does.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from brax import base

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._util.types import PyTree
from jumpylite.interop._shared.adapted_model import held_like, read
from jumpylite.interop.brax._own_fields import LIMIT_ENDS, own_fields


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


def agreeing(sys: base.System, model: physics.System, shared: list[str]) -> dict[str, PyTree]:
    """The changes that make `sys` agree with our `model` of it. `shared` has MuJoCo's names."""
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
