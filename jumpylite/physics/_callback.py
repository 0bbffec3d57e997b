"""MuJoCo's C engine as a JAX operation: one host callback for a whole batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from jumpylite._states import settle
from jumpylite.physics import _differences, _host
from jumpylite.physics._plan import Plan

Arrays = dict[str, Any]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def run(plan: Plan, inputs: Arrays) -> Arrays:
    """Carry out `plan` for one simulation. Derivatives are central differences."""
    dtype = inputs["qpos"].dtype
    results = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in plan.shapes.items()}
    results["diverged"] = jax.ShapeDtypeStruct((), bool)
    return _on_host(functools.partial(_host.run, plan), inputs, results)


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
        jacobians = _on_host(functools.partial(_differences.jacobians, plan, wrt), inputs, shapes)
        changes = {name: jacobian @ direction for name, jacobian in jacobians.items()}
    else:
        changes = {name: jnp.zeros_like(outputs[name]) for name in plan.shapes}
    return outputs, {**changes, "diverged": np.zeros((), jax.dtypes.float0)}


run.defjvp(_run_jvp, symbolic_zeros=True)


def _on_host(fill: Callable[[Arrays, Arrays], None], inputs: Arrays, results: Arrays) -> Arrays:
    """Call `fill(inputs, outputs)` once, with the axes of all enclosing vmaps merged into one."""

    def merged(arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
        sims = math.prod(batch)
        return {k: np.asarray(v).reshape(sims, *v.shape[len(batch) :]) for k, v in arrays.items()}

    def in_place(_: Any, outputs: Arrays, inputs: Arrays) -> None:
        batch = tuple(inputs["qpos"].shape[:-1])
        fill(merged(inputs, batch), merged(outputs, batch))

    def copying(inputs: Arrays) -> Arrays:
        batch = inputs["qpos"].shape[:-1]
        outputs = {name: np.empty((*batch, *r.shape), r.dtype) for name, r in results.items()}
        in_place(None, outputs, inputs)
        return outputs

    if jax.default_backend() == "cpu":
        # Experimental, but it hands us XLA's buffers: a fifth of pure_callback's time for one env.
        outputs = buffer_callback(in_place, results, vmap_method="broadcast_all")(inputs)
    else:
        outputs = jax.pure_callback(copying, results, inputs, vmap_method="broadcast_all")
    return settle(outputs, inputs)
