"""Giving JAX the derivatives of an engine, apart from its values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jumpylite._util.types import Array, Arrays
from jumpylite.physics._model.plan import Plan

# The fields after a plan, from its inputs and the fields before it.
Advance = Callable[[Plan, Arrays, Arrays | None], Arrays]
# The tangents of those fields, from the inputs, the tangents of some, and whether it diverged.
Changes = Callable[[Plan, Arrays, Arrays, Array], Arrays]
_Arguments = tuple[Arrays, Arrays | None]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def differentiable(
    advance: Advance, changes: Changes, plan: Plan, inputs: Arrays, before: Arrays | None
) -> Arrays:
    """`advance`, with `changes` for its derivative."""
    return advance(plan, inputs, before)


def through(
    run: Callable[[Plan, Arrays], Arrays],
    plan: Plan,
    inputs: Arrays,
    directions: Arrays,
    diverged: Array,
) -> Arrays:
    """The `Changes` that JAX finds in `run`."""

    def cut(x: Array) -> Array:
        # A zero that passes backwards through a blow-up comes out as NaN.
        return jnp.where(diverged, jax.lax.stop_gradient(x), x)

    def fields(moved: Arrays) -> Arrays:
        after = run(plan, jax.tree.map(cut, inputs | moved))
        return {name: after[name] for name in plan.shapes}

    return jax.jvp(fields, ({name: inputs[name] for name in directions},), (directions,))[1]


def shielded(run: Callable[[Plan, Arrays], Arrays], plan: Plan, inputs: Arrays) -> Arrays:
    """`inputs`, but without a derivative if `run` diverges on them.

    Unlike `through`, this leaves `run` to JAX, which cannot transpose a branch that was first
    differentiated and then batched.
    """

    def cut(primals: tuple[Arrays], tangents: tuple[Arrays]) -> tuple[Arrays, Arrays]:
        diverged = run(plan, jax.lax.stop_gradient(*primals))["diverged"] != 0
        return same(*primals), {
            name: x if isinstance(x, SymbolicZero) else jnp.where(diverged, 0, x)
            for name, x in tangents[0].items()
        }

    same = jax.custom_jvp(lambda inputs: inputs)
    same.defjvp(cut, symbolic_zeros=True)
    # A value needs the batch axes of its tangent, which are those of all the inputs together.
    joint = sum(jnp.sum(x) for x in inputs.values()) > 0
    return same({name: jnp.where(joint, x, x) for name, x in inputs.items()})


def refuse_second_order(*_: object) -> NoReturn:
    raise NotImplementedError(
        "This engine has only first derivatives. For second derivatives, use backend='analytic' if "
        "physics.obstacles(sys) says that it can run the model, or else take differences of the "
        "gradient in 64-bit."
    )


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
def _(
    advance: Advance, changes: Changes, plan: Plan, primals: _Arguments, tangents: _Arguments
) -> tuple[Arrays, Arrays]:
    (inputs, before), (directions, kept) = primals, tangents
    outputs = differentiable(advance, changes, plan, inputs, before)
    diverged = outputs["diverged"] != 0
    names = [name for name in plan.shapes if name in outputs]
    moved = {
        name: direction
        for name, direction in directions.items()
        if not isinstance(direction, SymbolicZero) and direction.size
    }
    found = changes(plan, inputs, moved, diverged) if moved else {}
    found = {k: found[k] if moved else jnp.zeros_like(outputs[k]) for k in names}
    # A simulation that diverges keeps its fields, and so their derivatives.
    for name, change in found.items():
        own = 0 if kept is None or isinstance(kept[name], SymbolicZero) else kept[name]
        found[name] = jnp.where(diverged, own, change)
    found["diverged"] = zero_from_primal(outputs["diverged"], symbolic_zeros=True)
    return outputs, found
