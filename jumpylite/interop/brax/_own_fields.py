"""The fields of brax's own in a `sys`, each of which repeats a part of MuJoCo's."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np
from brax import base

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import is_tracer
from jumpylite._util.types import Array, ArrayLike, PyTree
from jumpylite.interop._shared.adapted_model import read

# brax holds the two ends of `dof.limit` as a pair of arrays.
LIMIT_ENDS = "dof.limit[0]", "dof.limit[1]"


class OwnField(NamedTuple):
    """How a field of brax's follows from the `sources` among MuJoCo's, and they from it."""

    sources: tuple[str, ...]
    value: Callable[[], Array]
    changes: Callable[[PyTree], dict[str, ArrayLike]]  # Those that do what this value would.


def own_fields(sys: base.System, model: physics.System) -> dict[str, OwnField]:
    """The fields of `sys` by their paths, in terms of our `model` of it."""
    mj, links = model._model.mj, np.s_[1:]
    motors = np.flatnonzero(mj.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT))
    joints = np.flatnonzero(mj.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE))  # And hinges.
    dofs = mj.jnt_dofadr[joints]
    free = np.isin(
        range(1, mj.nbody), mj.jnt_bodyid[mj.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    )

    def of(name: str) -> Array:
        return jp.asarray(read(model, name))

    def whole(name: str) -> OwnField:
        return OwnField((name,), lambda: of(name), lambda x: {name: x})

    def part(name: str, index: PyTree) -> OwnField:
        return OwnField(
            (name,), lambda: of(name)[index], lambda x: {name: of(name).at[index].set(x)}
        )

    def by_dof(of_joints: OwnField, elsewhere: float) -> OwnField:
        sources, value, changes = of_joints
        spread = jp.full(mj.nv, elsewhere).at[dofs].set
        return OwnField(sources, lambda: spread(value()), lambda x: changes(x[dofs]))

    def placed(name: str, own: Array, cleared: list[int]) -> OwnField:
        # brax clears the `transform` of a free link, because `q` has its pose.
        sources, value, changes = part(name, links)

        def unless_cleared(x: PyTree) -> dict[str, ArrayLike]:
            untouched = free & (x == np.array(cleared)).all(-1)
            return changes(jp.where(untouched[:, None], value(), x))

        return OwnField(sources, lambda: jp.where(free[:, None], own, value()), unless_cleared)

    def bias(column: int) -> OwnField:
        sources, value, changes = part("actuator_biasprm", (motors, column))
        kinds = mj.actuator_biastype
        affine = {"actuator_biastype": kinds.clip(int(mujoco.mjtBias.mjBIAS_AFFINE))}
        return OwnField(
            (*sources, *affine),
            lambda: value() * (kinds[motors] != 0),
            lambda x: changes(x) | affine,
        )

    def bounds(kind: str, rows: np.ndarray, ends: int | slice = np.s_[:]) -> OwnField:
        # Where there is no limit, MuJoCo has a switch, and brax has infinities.
        sources = limited, stored = f"{kind}limited", f"{kind}range"

        def ranges() -> Array:
            return jp.where(of(limited)[:, None] != 0, of(stored), jp.array([-np.inf, np.inf]))

        def changes(x: PyTree) -> dict[str, ArrayLike]:
            new = ranges().at[rows, ends].set(x)
            if is_tracer(new):  # Only the range can vary, so each of these gets a limit.
                switches = (of(limited) != 0).at[rows].set(True)
            else:
                switches = jp.isfinite(new).any(axis=1)
            return {stored: jp.where(switches[:, None], new, of(stored)), limited: switches}

        return OwnField(sources, lambda: ranges()[rows, ends], changes)

    inertia, frames = part("body_inertia", links), sys.link.transform
    return {
        **{name: whole(f"opt.{name}") for name in ("gravity", "viscosity", "density")},
        "link.inertia.mass": part("body_mass", links),
        "link.inertia.i": OwnField(
            inertia.sources,
            lambda: inertia.value()[:, None] * jp.eye(3),
            lambda x: inertia.changes(_principal_moments(x)),
        ),
        "link.inertia.transform.pos": part("body_ipos", links),
        "link.inertia.transform.rot": part("body_iquat", links),
        "link.transform.pos": placed("body_pos", frames.pos, [0, 0, 0]),
        "link.transform.rot": placed("body_quat", frames.rot, [1, 0, 0, 0]),
        "dof.armature": whole("dof_armature"),
        "dof.damping": whole("dof_damping"),
        "dof.stiffness": by_dof(part("jnt_stiffness", joints), 0.0),
        LIMIT_ENDS[0]: by_dof(bounds("jnt_", joints, 0), -np.inf),
        LIMIT_ENDS[1]: by_dof(bounds("jnt_", joints, 1), np.inf),
        "actuator.gear": part("actuator_gear", (motors, 0)),
        "actuator.gain": part("actuator_gainprm", (motors, 0)),
        "actuator.bias_q": bias(1),
        "actuator.bias_qd": bias(2),
        "actuator.ctrl_range": bounds("actuator_ctrl", motors),
        "actuator.force_range": bounds("actuator_force", motors),
    }


def _principal_moments(inertias: Array) -> Array:
    if not is_tracer(inertias) and (inertias * (1 - np.eye(3))).any():
        raise ValueError(
            "sys.link.inertia.i must be diagonal. Give the principal moments there, and their "
            "axes in link.inertia.transform.rot."
        )
    return jp.diagonal(inertias, axis1=1, axis2=2)
