"""Giving JAX central differences as the derivatives of an engine."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jumpylite._types import Arrays
from jumpylite.physics import _differences
from jumpylite.physics._engine import Engine
from jumpylite.physics._host import HostEngine, on_host
from jumpylite.physics._mujoco import C_ENGINE
from jumpylite.physics._plan import Plan

_Arguments = tuple[Arrays, Arrays | None]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def advance(engine: Engine, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
    """`engine.advance`, with the differences of the engine itself, or else of the C engine."""
    return engine.advance(plan, inputs, before)


def _once_only(jacobians: Callable[[Arrays], Arrays]) -> Callable[[Arrays], Arrays]:
    def refuse(primals: object, tangents: object) -> NoReturn:
        raise NotImplementedError(
            "This engine's derivatives are central differences, which have no derivatives of their "
            "own. For second derivatives, use backend='analytic' if physics.obstacles(sys) says "
            "that it can run the model, or else take differences of the gradient in 64-bit."
        )

    guarded = jax.custom_jvp(lambda inputs: jacobians(inputs))
    guarded.defjvp(refuse)
    return guarded


def _advance_jvp(
    engine: Engine, plan: Plan, primals: _Arguments, tangents: _Arguments
) -> tuple[Arrays, Arrays]:
    (inputs, before), (directions, kept) = primals, tangents
    outputs = advance(engine, plan, inputs, before)
    wrt = tuple(
        name
        for name, direction in directions.items()
        if not isinstance(direction, SymbolicZero)
        and direction.size
        and _differences.matters(plan, name)
    )
    if wrt:
        direction = jnp.concatenate([directions[name].ravel() for name in wrt])
        shapes = {name: (*shape, direction.size) for name, shape in plan.shapes.items()}
        source = engine if isinstance(engine, HostEngine) else C_ENGINE
        differences = functools.partial(_differences.jacobians, source, plan, wrt)
        jacobians = _once_only(functools.partial(on_host, differences, shapes))(inputs)
        changes = {name: x @ direction for name, x in jacobians.items()}
    else:
        changes = {name: jnp.zeros_like(outputs[name]) for name in plan.shapes}
    if kept is not None:  # A simulation that diverges keeps its fields, and so their derivatives.
        for name, change in changes.items():
            own = 0 if isinstance(kept[name], SymbolicZero) else kept[name]
            changes[name] = jnp.where(outputs["diverged"] != 0, own, change)
    changes["diverged"] = zero_from_primal(outputs["diverged"], symbolic_zeros=True)
    return outputs, changes


advance.defjvp(_advance_jvp, symbolic_zeros=True)
