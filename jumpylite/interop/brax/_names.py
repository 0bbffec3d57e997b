"""A changed brax `sys` as the env's own code reads it.

It holds a mass both as `body_mass` and as `link.inertia.mass`, and what follows from that besides.
The user changes one of them, and the env may read another, as the humanoid's observation does.
"""

import contextlib
import contextvars
import operator
from collections.abc import Iterator

import jax.numpy as jnp
import mujoco
import numpy as np
from brax import base

from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._util.types import PyTree
from jumpylite.interop._shared.adapting import held_like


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
    ours = [path for path, x in view._changes.items() if _read(sys, path) is x]
    return sys.tree_replace({path: _read(view.given, path) for path in ours})


def agreeing(sys: base.System, model: physics.System, shared: list[str]) -> dict[str, PyTree]:
    """The changes that make `sys` agree with our `model` of it. `shared` has MuJoCo's names."""
    model = model._plain
    mj, varied = model._model.mj, model._varied
    changed = {
        path
        for path in shared
        if path in varied or not np.array_equal(_read(mj, path), _read(sys.mj_model, path))
    }
    changed |= {"body_subtreemass"} if "body_mass" in changed else set()
    changes = {}
    for path in changed:
        if not is_tracer(old := _read(sys, path)):
            new = _read(model, path)
            changes[path] = new if is_tracer(new) else held_like(old, new)
    for path, (sources, value) in _own_names(sys, model).items():
        if not changed.isdisjoint(sources.split()):
            changes[path] = value()
    return changes


def _own_names(sys: base.System, model: physics.System) -> dict[str, tuple[str, PyTree]]:
    """For each of brax's own fields, those of MuJoCo's that it repeats, and how to compute it."""
    mj = model._model.mj
    motors = np.flatnonzero(mj.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT))
    kinds = mj.jnt_type[mj.dof_jntid]
    single = kinds >= int(mujoco.mjtJoint.mjJNT_SLIDE)  # And hinges.
    endless = np.array([-np.inf, np.inf])

    def of(name: str) -> PyTree:
        return jnp.asarray(_read(model, name))

    def part(name: str, index: object = ...) -> tuple[str, PyTree]:
        return name, lambda: of(name)[index]

    def placed(name: str, old: PyTree) -> tuple[str, PyTree]:
        return name, lambda: jnp.where(free_links(mj), old, of(name)[1:])

    def bounds(kind: str) -> PyTree:
        return jnp.where(of(f"{kind}limited")[:, None], of(f"{kind}range"), endless)

    def motor_bounds(kind: str) -> tuple[str, PyTree]:
        return f"{kind}limited {kind}range", lambda: bounds(kind)[motors]

    def bias(column: int) -> tuple[str, PyTree]:
        def value() -> PyTree:
            return (of("actuator_biasprm")[:, column] * (mj.actuator_biastype != 0))[motors]

        return "actuator_biasprm actuator_biastype", value

    return {
        **{name: part(f"opt.{name}") for name in ("gravity", "viscosity", "density")},
        "link.inertia.mass": part("body_mass", np.s_[1:]),
        "link.inertia.i": ("body_inertia", lambda: of("body_inertia")[1:, None] * np.eye(3)),
        "link.inertia.transform.pos": part("body_ipos", np.s_[1:]),
        "link.inertia.transform.rot": part("body_iquat", np.s_[1:]),
        "link.transform.pos": placed("body_pos", sys.link.transform.pos),
        "link.transform.rot": placed("body_quat", sys.link.transform.rot),
        "dof.armature": part("dof_armature"),
        "dof.damping": part("dof_damping"),
        "dof.stiffness": ("jnt_stiffness", lambda: of("jnt_stiffness")[mj.dof_jntid] * single),
        "dof.limit": (
            "jnt_limited jnt_range",
            lambda: tuple(jnp.where(single[:, None], bounds("jnt_")[mj.dof_jntid], endless).T),
        ),
        "actuator.gear": part("actuator_gear", (motors, 0)),
        "actuator.gain": part("actuator_gainprm", (motors, 0)),
        "actuator.bias_q": bias(1),
        "actuator.bias_qd": bias(2),
        "actuator.ctrl_range": motor_bounds("actuator_ctrl"),
        "actuator.force_range": motor_bounds("actuator_force"),
    }


def free_links(mj: mujoco.MjModel) -> np.ndarray:
    """A mask `(links, 1)` of those whose `transform` brax clears, because `q` has their pose."""
    free = mj.jnt_bodyid[mj.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    return np.isin(range(1, mj.nbody), free)[:, None]


def _read(node: object, path: str) -> PyTree:
    return operator.attrgetter(path)(node)
