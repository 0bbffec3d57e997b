"""MuJoCo's MJX as an engine, with the fields and the conventions of the C engine."""

from jumpylite._util.types import Arrays
from jumpylite.physics._engines.engine import Derivatives, Engine
from jumpylite.physics._model.plan import Plan


class MjxEngine(Engine):
    """Compiled by XLA for the device. Importing MJX takes a second, so that waits for first use."""

    name = "mjx"
    takes_numpy = False

    def obstacle(self, plan: Plan) -> str | None:
        from jumpylite.physics._engines.mjx import stepping

        return stepping.obstacle(plan)

    def derivatives(self, plan: Plan) -> Derivatives:
        from jumpylite.physics._engines.mjx import stepping

        # More than one iteration of MJX's solver is a while loop, which has no reverse mode.
        return "differences" if stepping.solves(plan) and plan.mj.opt.iterations != 1 else "exact"

    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        from jumpylite.physics._engines.mjx import stepping

        return stepping.run(plan, inputs)
