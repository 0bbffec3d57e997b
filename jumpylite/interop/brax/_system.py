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
import mujoco
import numpy as np
from brax import base
from brax.io import mjcf

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._util.types import ArrayLike, PyTree
from jumpylite.interop._shared.adapting import loaded
from jumpylite.interop.brax._names import View, agreeing, free_links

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


class Models:
    """Our models for the brax `sys` of an env, and for those that replace it."""

    def __init__(self, sys: base.System) -> None:
        self._first = self._last = sys, converted(sys)
        self._view: View | None = None

    def model_for(self, sys: base.System) -> physics.System:
        """Our model for `sys`, which may be a changed copy, or have been loaded anew."""
        for known, model in (self._first, self._last):
            if sys is known:
                return model
        related = [x for x in (self._first, self._last) if x[0].mj_model is sys.mj_model]
        model = updated(related[0][1], related[0][0], sys) if related else converted(sys)
        if not any(map(is_tracer, jax.tree.leaves(sys))):
            self._last = sys, model  # An eager loop must not load a model on every step.
        return model

    def view_of(self, sys: base.System) -> View:
        """`sys` as the env's own code is to read it."""
        if (view := self._view) is None or view.given is not sys:
            model = self.model_for(sys)
            shared = [path for path, _ in _fields(sys) if _is_mujocos(model, path)]
            with jax.ensure_compile_time_eval():  # The env may branch on a plain value.
                view = View(sys, agreeing(sys, model, shared))
            if not any(map(is_tracer, jax.tree.leaves(sys))):
                self._view = view
        return view

    def source_of(self, sys: base.System) -> physics.System:
        """The earliest of our models that came from the `mj_model` of `sys`."""
        first, model = self._first
        return model if first.mj_model is sys.mj_model else self.model_for(sys)


def converted(sys: base.System) -> physics.System:
    """Our model for a brax `sys`, with all that has been changed in it since it was loaded."""
    with warnings.catch_warnings(), jax.ensure_compile_time_eval():
        warnings.filterwarnings("ignore", "Brax System")  # The user has had this one already.
        original = mjcf.load_model(copy.copy(sys.mj_model))
    return updated(loaded(sys.mj_model), original, sys)._folded()


def updated(model: physics.System, old: base.System, new: base.System) -> physics.System:
    """Return `model`, which stands for the brax `sys` `old`, changed to stand for `new`."""
    before = dict(_fields(old))
    changed = {path: value for path, value in _fields(new) if _differs(before.get(path), value)}
    changed.pop("init_q", None)  # Only the env's own code reads it.
    if not changed.keys().isdisjoint(("body_mass", "link.inertia.mass")):
        changed.pop("body_subtreemass", None)  # It follows.
    named = {path: changed.pop(path) for path in list(changed) if _is_mujocos(model, path)}
    for path, value in changed.items():
        if is_tracer(value) or not path.startswith(_TUNING):
            model = model.tree_replace(_translated(model, path, value))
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
            yield from zip(("dof.limit[0]", "dof.limit[1]"), value, strict=True)
        elif hasattr(value, "shape") or np.isscalar(value) or hasattr(value, "__index__"):
            yield path, value


def _differs(old: ArrayLike | None, new: ArrayLike) -> bool:
    if new is old:
        return False
    if old is None or is_tracer(new):
        return True
    # The model may have been loaded with x64 on and be adapted with it off, or the reverse.
    old, new = np.asarray(old), np.asarray(new)
    dtype = np.float32 if np.float32 in (old.dtype, new.dtype) else None
    return not np.array_equal(np.asarray(old, dtype), np.asarray(new, dtype))


def _is_mujocos(model: physics.System, path: str) -> bool:
    return hasattr(*model._model.owner(path))


def _translated(model: physics.System, path: str, value: PyTree) -> dict[str, ArrayLike]:
    """The changes to `MjModel`'s fields that do what `value` does in one of brax's own."""
    mj = model.mj_model
    links = np.s_[1:]
    motors = np.flatnonzero(mj.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT))
    joints = np.flatnonzero(mj.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE))  # And hinges.
    dofs = mj.jnt_dofadr[joints]

    def put(field: str, index: object, part: ArrayLike) -> dict[str, ArrayLike]:
        return {field: jp.asarray(getattr(model, field)).at[index].set(part)}

    def placed(field: str, cleared: list[int]) -> dict[str, ArrayLike]:
        untouched = free_links(mj) & (value == np.array(cleared)).all(-1, keepdims=True)
        return put(field, links, jp.where(untouched, getattr(model, field)[links], value))

    def bound(kind: str, index: object, part: ArrayLike) -> dict[str, ArrayLike]:
        # Where there is no limit, MuJoCo has a switch, and brax has infinities.
        limited = getattr(model, f"{kind}limited")[:, None] != 0
        ranges = jp.where(limited, getattr(model, f"{kind}range"), jp.array([-np.inf, np.inf]))
        ranges = ranges.at[index].set(part)
        if is_tracer(ranges):  # Only the range can vary, so each of these gets a limit.
            switches = limited[:, 0].at[index[0] if isinstance(index, tuple) else index].set(True)
        else:
            switches = np.isfinite(ranges).any(axis=1)
        ranges = jp.where(switches[:, None], ranges, getattr(model, f"{kind}range"))
        return {f"{kind}range": ranges, f"{kind}limited": switches}

    affine = {"actuator_biastype": mj.actuator_biastype.clip(int(mujoco.mjtBias.mjBIAS_AFFINE))}
    value = value if is_tracer(value) else np.asarray(value)
    match path:
        case "gravity" | "viscosity" | "density":
            return {f"opt.{path}": value}
        case "link.inertia.mass":
            return put("body_mass", links, value)
        case "link.inertia.i":
            if not is_tracer(value) and (value * (1 - np.eye(3))).any():
                raise ValueError(
                    "sys.link.inertia.i must be diagonal. Give the principal moments there, and "
                    "their axes in link.inertia.transform.rot."
                )
            return put("body_inertia", links, jp.diagonal(value, axis1=1, axis2=2))
        case "link.inertia.transform.pos":
            return put("body_ipos", links, value)
        case "link.inertia.transform.rot":
            return put("body_iquat", links, value)
        case "link.transform.pos":
            return placed("body_pos", [0, 0, 0])
        case "link.transform.rot":
            return placed("body_quat", [1, 0, 0, 0])
        case "dof.armature" | "dof.damping":
            return {path.replace(".", "_"): value}
        case "dof.stiffness":
            return put("jnt_stiffness", joints, value[dofs])
        case "dof.limit[0]" | "dof.limit[1]":
            return bound("jnt_", (joints, int(path[-2])), value[dofs])
        case "actuator.gear":
            return put("actuator_gear", (motors, 0), value)
        case "actuator.gain":
            return put("actuator_gainprm", (motors, 0), value)
        case "actuator.bias_q":
            return put("actuator_biasprm", (motors, 1), value) | affine
        case "actuator.bias_qd":
            return put("actuator_biasprm", (motors, 2), value) | affine
        case "actuator.ctrl_range":
            return bound("actuator_ctrl", motors, value)
        case "actuator.force_range":
            return bound("actuator_force", motors, value)
    raise ValueError(
        f"sys.{path} has been changed, and MuJoCo has no such field. Change one with an MjModel "
        "name instead, such as 'jnt_axis', 'geom_solref' or 'geom_friction'."
    )
