"""Code that runs outside XLA, as a JAX operation: one host callback for a whole batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jumpylite._core.leaves import settle
from jumpylite._util.types import Arrays, Shape
from jumpylite._xla import memberwise
from jumpylite._xla.beside_a_gpu import call_back
from jumpylite._xla.interrupts import keep_out_of_callbacks

# NumPy arrays by name, each with one leading axis of simulations.
Batch = Mapping[str, np.ndarray]


def on_host(fill: Callable[..., None], shapes: Mapping[str, Shape], *inputs: Arrays) -> Arrays:
    """Call `fill(*inputs, outputs)` once, with the axes of all enclosing vmaps merged into one."""
    dtype = inputs[0]["qpos"].dtype
    results = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}

    def merged(arrays: Batch, batch: Shape) -> Batch:
        sims = math.prod(batch)
        return {k: np.asarray(v).reshape(sims, *v.shape[len(batch) :]) for k, v in arrays.items()}

    @memberwise.declare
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
        outputs = call_back(copying, results, *inputs)
    return settle(outputs, inputs)
