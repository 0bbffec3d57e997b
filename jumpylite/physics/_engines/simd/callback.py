"""A kernel on the host's cores, called from a program that runs on a GPU or TPU."""

from __future__ import annotations

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jumpylite._util.types import Arrays, Shape
from jumpylite._xla.callbacks import call_back, keep_out_of_callbacks
from jumpylite.physics._engines.simd.kernel import Kernel
from jumpylite.physics._model.plan import Plan


def call(kernel: Kernel, plan: Plan, inputs: Arrays, shapes: Mapping[str, Shape]) -> Arrays:
    """The outputs in `shapes`. That of `diverged` is the batch's, and enclosing `vmap`s join it.

    The device packs each simulation into one row, so that one array goes to the host and one
    comes back, however many fields there are.
    """
    batch, dtype = shapes["diverged"], inputs["qpos"].dtype
    columns = [
        inputs[name].reshape(*batch, default.size)
        if name in inputs
        else jnp.broadcast_to(default.astype(dtype), (*batch, default.size))
        for name, default in kernel.defaults.items()
    ]
    width = sum(map(len, kernel.outputs.values()))

    def on_the_host(rows: np.ndarray) -> np.ndarray:
        keep_out_of_callbacks()  # A notebook puts Python's handler back before each cell.
        *leading, size = rows.shape
        flat = rows.reshape(math.prod(leading), size)
        return kernel.run_rows(plan, flat).reshape(*leading, width)

    keep_out_of_callbacks()
    result = jax.ShapeDtypeStruct((*batch, width), dtype)
    rows = jnp.concatenate(columns, axis=-1)
    packed = call_back(on_the_host, result, rows)
    return {k: packed[..., part].reshape(shapes[k]) for k, part, _ in kernel.parts if k in shapes}
