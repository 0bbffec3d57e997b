"""The closed-form engine: a cart under one or two poles, stepped as MuJoCo steps it."""

from __future__ import annotations

from jumpylite._types import Arrays
from jumpylite.physics._analytic import model, stepping
from jumpylite.physics._engine import Engine
from jumpylite.physics._plan import Plan


class AnalyticEngine(Engine):
    """Equations on `jp` numbers, which a debugger can follow and JAX can differentiate."""

    name = "analytic"

    def obstacle(self, plan: Plan) -> str | None:
        return model.obstacle(plan)

    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        return stepping.run(plan, inputs)
