"""MuJoCo's C engine: the reference, which runs any model."""

from __future__ import annotations

from jumpylite._core import float_dtype, holds_jax
from jumpylite._types import Arrays
from jumpylite.physics._host import Batch, HostEngine
from jumpylite.physics._mujoco import stepping
from jumpylite.physics._plan import Plan


class CEngine(HostEngine):
    """Steps one simulation at a time in 64-bit, and a batch on all cores."""

    name = "mujoco"

    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        if holds_jax(inputs.values()):
            return self.advance(plan, inputs, None)
        return stepping.run_one(plan, inputs, float_dtype())

    def fill(self, plan: Plan, inputs: Batch, outputs: Batch) -> None:
        stepping.run(plan, inputs, outputs)


C_ENGINE = CEngine()
