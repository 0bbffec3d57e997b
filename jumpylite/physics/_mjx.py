"""MuJoCo's MJX as an engine, with the fields and the conventions of the C engine."""

from __future__ import annotations

import functools
from typing import Any

import jax

from jumpylite.physics import _callback
from jumpylite.physics._bounds import out_of_bounds, screened
from jumpylite.physics._mjx_model import mjx, put, refusal
from jumpylite.physics._plan import INPUTS, STEP_FORCES, Plan

Arrays = dict[str, Any]

_KINEMATIC = frozenset(
    {"xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "subtree_com", "cinert"}
    | {"geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cdof", "cdof_dot", "cvel"}
)
_MOMENTA = frozenset({"subtree_linvel", "subtree_angmom"})
# MJX has further fields, but leaves them at zero or lays them out in its own way.
_DYNAMIC = frozenset(
    {"qacc", "qacc_smooth", "qfrc_actuator", "qfrc_bias", "qfrc_constraint", "qfrc_gravcomp"}
    | {"qfrc_passive", "qfrc_smooth", "actuator_force", "actuator_length", "actuator_velocity"}
    | {"act_dot", "crb", "sensordata", "ten_length", "ten_velocity"}
)
_FIELDS = INPUTS | STEP_FORCES | _KINEMATIC | _MOMENTA | _DYNAMIC


def run(plan: Plan, inputs: Arrays) -> Arrays:
    """Carry out `plan` for one simulation of JAX values."""
    for name in sorted(plan.shapes.keys() - _FIELDS):
        raise refusal(f"it does not compute the field {name!r}")
    # More than one iteration of MJX's solver is a while loop, which has no reverse mode.
    solves = plan.n_frames or not _DYNAMIC.isdisjoint(plan.shapes)
    if solves and plan.model.mj.opt.iterations != 1:
        return _with_host_derivatives(plan, inputs)
    return _simulate(plan, inputs)


def _simulate(plan: Plan, inputs: Arrays) -> Arrays:
    inputs, diverged = screened(plan, inputs)
    # By default a GPU multiplies 32-bit matrices with 10 bits of mantissa.
    with jax.default_matmul_precision("highest"):
        model, data = put(plan.model.mj, {name: inputs[name] for name in plan.varied})
        given = {k: v.astype(getattr(data, k).dtype) for k, v in inputs.items() if k in INPUTS}
        data = data.replace(**given)
        data = _step(plan, model, data) if plan.n_frames else _init(plan, model, data)
        if not _MOMENTA.isdisjoint(plan.shapes):
            data = mjx.subtree_vel(model, data)

    outputs = {}
    for name, shape in plan.shapes.items():
        owner = data._impl if hasattr(data._impl, name) else data
        outputs[name] = getattr(owner, name).reshape(shape).astype(inputs["qpos"].dtype)
    diverged |= out_of_bounds(outputs[name] for name in ("qpos", "qvel", "qacc_warmstart"))
    return {**outputs, "diverged": diverged}


def _init(plan: Plan, model: Any, start: Any) -> Any:
    if _DYNAMIC.isdisjoint(plan.shapes):
        data = mjx.com_vel(model, mjx.com_pos(model, mjx.kinematics(model, start)))
    else:
        data = mjx.forward(model, start)
    # MJX has normalized the quaternions, and may have computed forces for a sensor.
    forces = {f"_impl.{name}": getattr(start._impl, name) for name in STEP_FORCES}
    return data.tree_replace({"qpos": start.qpos, **forces})


def _step(plan: Plan, model: Any, start: Any) -> Any:
    def substep(data: Any, _: None) -> tuple[Any, None]:
        # In 64-bit, MJX starts some integers at one width and returns them at the other.
        return jax.tree.map(lambda x, y: y.astype(x.dtype), data, mjx.step(model, data)), None

    data, _ = jax.lax.scan(substep, start, length=plan.n_frames)
    return data if STEP_FORCES.isdisjoint(plan.shapes) else mjx.rne_postconstraint(model, data)


def _host_jvp(plan: Plan, primals: tuple[Arrays], tangents: tuple[Arrays]) -> tuple[Arrays, Arrays]:
    _, changes = _callback.sparse_jvp(functools.partial(_callback.run, plan), primals, tangents)
    return _with_host_derivatives(plan, *primals), changes


_with_host_derivatives = jax.custom_jvp(_simulate, nondiff_argnums=(0,))
_with_host_derivatives.defjvp(_host_jvp, symbolic_zeros=True)
