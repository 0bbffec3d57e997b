"""Engines that run outside XLA, as JAX operations: one host callback for a whole batch."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jumpylite import _memberwise
from jumpylite._core import holds_jax
from jumpylite._states import settle
from jumpylite._types import Arrays, Shape
from jumpylite.physics._engine import Derivatives, Engine
from jumpylite.physics._interrupts import keep_out_of_callbacks
from jumpylite.physics._plan import Plan

# NumPy arrays by name, each with one leading axis of simulations.
Batch = Mapping[str, np.ndarray]


class HostEngine(Engine):
    """An engine that steps whole batches of NumPy arrays, and so can take its own differences."""

    def derivatives(self, plan: Plan) -> Derivatives:
        return "differences"

    @abc.abstractmethod
    def fill(self, plan: Plan, inputs: Batch, outputs: Batch) -> None:
        """Write the results of `run` for a batch into `outputs`. Diverged rows stay finite."""

    def advance(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        if not holds_jax(inputs.values()):
            return super().advance(plan, inputs, before)

        # Containing divergence on the host too leaves XLA nothing to compile.
        def contained(inputs: Batch, before: Batch, outputs: Batch) -> None:
            self.fill(plan, inputs, outputs)
            if before and (stuck := np.logical_or(before["diverged"], outputs["diverged"])).any():
                for name in plan.shapes:
                    outputs[name][stuck] = before[name][stuck]
                outputs["diverged"][:] = stuck

        return on_host(contained, plan._outputs, inputs, before or {})


def on_host(fill: Callable[..., None], shapes: Mapping[str, Shape], *inputs: Arrays) -> Arrays:
    """Call `fill(*inputs, outputs)` once, with the axes of all enclosing vmaps merged into one."""
    dtype = inputs[0]["qpos"].dtype
    results = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}

    def merged(arrays: Batch, batch: Shape) -> Batch:
        sims = math.prod(batch)
        return {k: np.asarray(v).reshape(sims, *v.shape[len(batch) :]) for k, v in arrays.items()}

    @_memberwise.declare
    def in_place(_: object, outputs: Batch, *inputs: Batch) -> None:
        keep_out_of_callbacks()  # A notebook puts Python's handler back before each cell.
        batch = tuple(inputs[0]["qpos"].shape[:-1])
        fill(*(merged(arrays, batch) for arrays in (*inputs, outputs)))

    def copying(*inputs: Batch) -> Batch:
        batch = inputs[0]["qpos"].shape[:-1]
        outputs = {name: np.empty((*batch, *shape), dtype) for name, shape in shapes.items()}
        in_place(None, outputs, *inputs)
        return outputs

    keep_out_of_callbacks()
    if jax.default_backend() == "cpu":
        # Experimental, but it hands us XLA's buffers: a fifth of pure_callback's time for one env.
        outputs = buffer_callback(in_place, results, vmap_method="broadcast_all")(*inputs)
    else:
        outputs = jax.pure_callback(copying, results, *inputs, vmap_method="broadcast_all")
    return settle(outputs, inputs)
