"""Giving JAX the derivatives of an engine that it cannot see into."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jumpylite._types import Arrays
from jumpylite.physics._plan import Plan

# The fields after a plan, from its inputs and the fields before it.
Advance = Callable[[Plan, Arrays, Arrays | None], Arrays]
# The tangents of those fields, from the inputs and the tangents of some of them.
Changes = Callable[[Plan, Arrays, Arrays], Arrays]
_Arguments = tuple[Arrays, Arrays | None]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def differentiable(
    advance: Advance, changes: Changes, plan: Plan, inputs: Arrays, before: Arrays | None
) -> Arrays:
    """`advance`, with `changes` for its derivative."""
    return advance(plan, inputs, before)


def refuse_second_order(*_: object) -> NoReturn:
    raise NotImplementedError(
        "This engine has only first derivatives. For second derivatives, use backend='analytic' if "
        "physics.obstacles(sys) says that it can run the model, or else take differences of the "
        "gradient in 64-bit."
    )


def _jvp(
    advance: Advance, changes: Changes, plan: Plan, primals: _Arguments, tangents: _Arguments
) -> tuple[Arrays, Arrays]:
    (inputs, before), (directions, kept) = primals, tangents
    outputs = differentiable(advance, changes, plan, inputs, before)
    moved = {
        name: direction
        for name, direction in directions.items()
        if not isinstance(direction, SymbolicZero) and direction.size
    }
    if moved:
        found = changes(plan, inputs, moved)
    else:
        found = {name: jnp.zeros_like(outputs[name]) for name in plan.shapes}
    if kept is not None:  # A simulation that diverges keeps its fields, and so their derivatives.
        for name, change in found.items():
            own = 0 if isinstance(kept[name], SymbolicZero) else kept[name]
            found[name] = jnp.where(outputs["diverged"] != 0, own, change)
    found["diverged"] = zero_from_primal(outputs["diverged"], symbolic_zeros=True)
    return outputs, found


differentiable.defjvp(_jvp, symbolic_zeros=True)
