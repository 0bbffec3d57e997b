"""MuJoCo's C engine as a JAX operation: one host callback for a whole batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.experimental.buffer_callback import buffer_callback

from jumpylite._states import settle
from jumpylite.physics import _differences, _host
from jumpylite.physics._bounds import contain
from jumpylite.physics._plan import Plan

Arrays = dict[str, Any]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def run(plan: Plan, inputs: Arrays) -> Arrays:
    """Carry out `plan` for one simulation. Derivatives are central differences."""
    results = _results(plan, inputs, bool)
    return _on_host(functools.partial(_host.run, plan), results, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def run_contained(plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
    """`contain(before, run(plan, inputs))`, all on the host, so that XLA has nothing to compile."""
    results = _results(plan, inputs, inputs["qpos"].dtype)
    return _on_host(functools.partial(_host.run_contained, plan), results, inputs, before or {})


def _results(plan: Plan, inputs: Arrays, flag_type: Any) -> Arrays:
    dtype = inputs["qpos"].dtype
    results = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in plan.shapes.items()}
    return {**results, "diverged": jax.ShapeDtypeStruct((), flag_type)}


def sparse_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp`, which leaves out the inputs whose tangents are symbolic zeros."""
    values, structure = jax.tree.flatten(primals)
    directions = jax.tree.leaves(tangents)
    moving = {i: x for i, x in enumerate(directions) if not isinstance(x, SymbolicZero)}

    def of_moving(moved: dict[int, Any]) -> Any:
        return function(
            *jax.tree.unflatten(structure, [moved.get(i, x) for i, x in enumerate(values)])
        )

    return jax.jvp(of_moving, ({i: values[i] for i in moving},), (moving,))


def _contained_jvp(plan: Plan, primals: Any, tangents: Any) -> Any:
    return sparse_jvp(lambda inputs, before: contain(before, run(plan, inputs)), primals, tangents)


def _run_jvp(plan: Plan, primals: tuple[Arrays], tangents: tuple[Arrays]) -> tuple[Arrays, Arrays]:
    (inputs,), (directions,) = primals, tangents
    outputs = run(plan, inputs)
    wrt = tuple(
        name
        for name, direction in directions.items()
        if not isinstance(direction, SymbolicZero)
        and direction.size
        and _differences.matters(plan, name)
    )
    if wrt:
        direction = jnp.concatenate([directions[name].ravel() for name in wrt])
        shapes = {
            name: jax.ShapeDtypeStruct((*shape, direction.size), direction.dtype)
            for name, shape in plan.shapes.items()
        }
        jacobians = _on_host(functools.partial(_differences.jacobians, plan, wrt), shapes, inputs)
        changes = {name: jacobian @ direction for name, jacobian in jacobians.items()}
    else:
        changes = {name: jnp.zeros_like(outputs[name]) for name in plan.shapes}
    return outputs, {
        **changes,
        "diverged": zero_from_primal(outputs["diverged"], symbolic_zeros=True),
    }


run.defjvp(_run_jvp, symbolic_zeros=True)
run_contained.defjvp(_contained_jvp, symbolic_zeros=True)


def _on_host(fill: Callable[..., None], results: Arrays, *inputs: Arrays) -> Arrays:
    """Call `fill(*inputs, outputs)` once, with the axes of all enclosing vmaps merged into one."""

    def merged(arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
        sims = math.prod(batch)
        return {k: np.asarray(v).reshape(sims, *v.shape[len(batch) :]) for k, v in arrays.items()}

    def in_place(_: Any, outputs: Arrays, *inputs: Arrays) -> None:
        batch = tuple(inputs[0]["qpos"].shape[:-1])
        fill(*(merged(arrays, batch) for arrays in (*inputs, outputs)))

    def copying(*inputs: Arrays) -> Arrays:
        batch = inputs[0]["qpos"].shape[:-1]
        outputs = {name: np.empty((*batch, *r.shape), r.dtype) for name, r in results.items()}
        in_place(None, outputs, *inputs)
        return outputs

    if jax.default_backend() == "cpu":
        # Experimental, but it hands us XLA's buffers: a fifth of pure_callback's time for one env.
        outputs = buffer_callback(in_place, results, vmap_method="broadcast_all")(*inputs)
    else:
        outputs = jax.pure_callback(copying, results, *inputs, vmap_method="broadcast_all")
    return settle(outputs, inputs)
