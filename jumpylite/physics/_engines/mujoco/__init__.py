"""MuJoCo's C engine: the reference, which runs any model."""

from __future__ import annotations

import numpy as np

from jumpylite._core import float_dtype, holds_jax
from jumpylite._util.types import Arrays
from jumpylite._xla.callbacks import Batch, on_host
from jumpylite.physics._engines.engine import Derivatives, Engine
from jumpylite.physics._engines.mujoco import stepping
from jumpylite.physics._model.plan import Plan


class CEngine(Engine):
    """Steps one simulation at a time in 64-bit, and a batch on all cores."""

    name = "mujoco"

    def derivatives(self, plan: Plan) -> Derivatives:
        return "differences"

    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        if holds_jax(inputs.values()):
            return self.advance(plan, inputs, None)
        return stepping.run_one(plan, inputs, float_dtype())

    def advance(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        if not holds_jax(inputs.values()):
            return super().advance(plan, inputs, before)

        # Containing divergence on the host too leaves XLA nothing to compile.
        def contained(inputs: Batch, before: Batch, outputs: Batch) -> None:
            stepping.run(plan, inputs, outputs)
            if before and (stuck := np.logical_or(before["diverged"], outputs["diverged"])).any():
                for name in plan.shapes:
                    outputs[name][stuck] = before[name][stuck]
                outputs["diverged"][:] = stuck

        return on_host(contained, plan._outputs, inputs, before or {})


C_ENGINE = CEngine()
