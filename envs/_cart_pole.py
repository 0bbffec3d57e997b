"""What the two inverted pendulums share: physics in closed form."""

from __future__ import annotations

from jumpylite.envs._task import Task
from jumpylite.physics._analytic_model import obstacle, require
from jumpylite.physics._plan import Plan, plan_for


class CartPoleTask(Task):
    """A task that `'auto'` runs on the analytic engine, unless that cannot honour its options."""

    def __post_init__(self, backend: str) -> None:
        super().__post_init__(backend)
        if backend == "analytic":
            require(self._plan())

    def _engine(self) -> str:
        # Asked on each call, because randomization gives copies of the env another `sys`.
        return (
            "analytic" if self._backend == "auto" and not obstacle(self._plan()) else self._backend
        )

    def _plan(self) -> Plan:
        varied = tuple(sorted(self.sys._varied))
        return plan_for(self.sys._model, frozenset(self._fields), varied, 0)
