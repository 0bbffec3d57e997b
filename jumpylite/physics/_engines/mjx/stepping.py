"""Carrying out a plan with MJX's functions."""

from __future__ import annotations

import warnings

import jax
import jax.numpy as jnp

from jumpylite._util.types import Arrays
from jumpylite.physics._engines.engine import joined
from jumpylite.physics._engines.mjx import support
from jumpylite.physics._engines.mjx.model import mjx, put
from jumpylite.physics._model import contacts
from jumpylite.physics._model.clock import REMAINDER
from jumpylite.physics._model.plan import INPUTS, KINEMATIC, MAX_VALUE, STEP_FORCES, Plan

_MOMENTA = frozenset({"subtree_linvel", "subtree_angmom"})
# MJX has further fields, but leaves them at zero or lays them out in its own way.
_DYNAMIC = frozenset(
    {"qacc", "qacc_smooth", "qfrc_actuator", "qfrc_bias", "qfrc_constraint", "qfrc_gravcomp"}
    | {"qfrc_passive", "qfrc_smooth", "actuator_force", "actuator_length", "actuator_velocity"}
    | {"act_dot", "crb", "sensordata", "ten_length", "ten_velocity"}
)
_FIELDS = INPUTS | STEP_FORCES | KINEMATIC | _MOMENTA | _DYNAMIC


def obstacle(plan: Plan) -> str | None:
    """Why MJX cannot carry out `plan`, or None if it can."""
    lacking = plan.shapes.keys() - _FIELDS - {REMAINDER}
    missing = sorted({"contact" if name in contacts.FIELDS else name for name in lacking})
    fields = [f"it does not compute the field {name!r}" for name in missing]
    return joined([*support.obstacles(plan), *fields])


def solves(plan: Plan) -> bool:
    """Whether `plan` needs the constraint solver."""
    needing = _DYNAMIC if plan.starts else _DYNAMIC | STEP_FORCES
    return bool(plan.n_frames) or not needing.isdisjoint(plan.shapes)


def run(plan: Plan, inputs: Arrays) -> Arrays:
    """Carry out `plan` for one simulation of JAX values."""
    if plan.n_frames and (difference := joined(support.differences(plan._model))):
        warnings.warn(
            f"MJX differs from MuJoCo's C engine on this model, in {difference}. Pass "
            "backend='mujoco' for MuJoCo's own results.",
            stacklevel=2,
        )
    # By default a GPU multiplies 32-bit matrices with 10 bits of mantissa.
    with jax.default_matmul_precision("highest"):
        model, data = put(plan.mj, {name: inputs[name] for name in plan.varied})
        given = {k: v.astype(getattr(data, k).dtype) for k, v in inputs.items() if k in INPUTS}
        data = data.replace(**given)
        data = _step(plan, model, data) if plan.n_frames else _forward(plan, model, data)
        if not (plan.starts or STEP_FORCES.isdisjoint(plan.shapes)):
            data = mjx.rne_postconstraint(model, data)
        if not _MOMENTA.isdisjoint(plan.shapes):
            data = mjx.subtree_vel(model, data)

    outputs = {}
    for name, shape in plan.shapes.items():
        owner = data._impl if hasattr(data._impl, name) else data
        outputs[name] = getattr(owner, name).reshape(shape).astype(inputs["qpos"].dtype)
    # The C engine takes a NaN or a huge number in any of these for a blow-up.
    judged = [*inputs.values(), outputs["qpos"], outputs["qvel"], outputs["qacc_warmstart"]]
    diverged = ~(abs(jnp.concatenate([x.ravel() for x in judged])) < MAX_VALUE).all()
    if plan.starts:  # There is no earlier state to keep, and this one must be finite.
        outputs = {k: jnp.where(abs(x) < MAX_VALUE, x, 0) for k, x in outputs.items()}
    return {**outputs, "diverged": diverged}


def _forward(plan: Plan, model: mjx.Model, start: mjx.Data) -> mjx.Data:
    if not solves(plan):
        data = mjx.com_vel(model, mjx.com_pos(model, mjx.kinematics(model, start)))
    else:
        data = mjx.forward(model, start)
    # MJX has normalized the quaternions, and may have computed forces for a sensor.
    forces = {f"_impl.{name}": getattr(start._impl, name) for name in STEP_FORCES}
    return data.tree_replace({"qpos": start.qpos, **forces})


def _step(plan: Plan, model: mjx.Model, start: mjx.Data) -> mjx.Data:
    def substep(data: mjx.Data, _: None) -> tuple[mjx.Data, None]:
        # In 64-bit, MJX starts some integers at one width and returns them at the other.
        return jax.tree.map(lambda x, y: y.astype(x.dtype), data, mjx.step(model, data)), None

    return jax.lax.scan(substep, start, length=plan.n_frames)[0]
