"""HumanoidStandup-v5."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._human_body import HumanBody
from jumpylite.envs._task import ModelFile, Task, Terms, squared


@dataclasses.dataclass(eq=False, kw_only=True)
class HumanoidStandup(HumanBody, Task):
    """A human figure gets up from the floor. Observation `(348,)`, action `(17,)`."""

    _reads = ("cinert", "qfrc_actuator", "cfrc_ext")
    _view = (3.5, -20, (0, 0, 0.6))

    xml_file: ModelFile = "humanoidstandup.xml"
    frame_skip: int = 5
    uph_cost_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    impact_cost_weight: float = 5e-7
    impact_cost_range: tuple[float, float] = (-float("inf"), 10.0)
    reset_noise_scale: float = 1e-2

    def __post_init__(self, backend: str) -> None:
        if self.uph_cost_weight != 1:
            warnings.warn(
                "uph_cost_weight has no effect, as in Gymnasium's HumanoidStandup-v5. "
                "Scale ctrl_cost_weight and impact_cost_weight instead.",
                stacklevel=3,
            )
        super().__post_init__(backend)

    def _start(self, rng: Any) -> tuple[Any, Any]:
        return self._noisy_start(rng, self.reset_noise_scale)

    def _rewards(self, data: physics.State, action: Any, report: Terms) -> Terms:
        impact = jp.clip(self.impact_cost_weight * squared(data.cfrc_ext), *self.impact_cost_range)
        return {
            "reward_linup": data.q[2] / self.sys.opt.timestep,
            "reward_quadctrl": -self.ctrl_cost_weight * squared(action),
            "reward_impact": -impact,
            "reward_survive": jp.ones(()),
        }

    def _report(self, before: physics.State, after: physics.State) -> Terms:
        x, y, z = after.q[:3]
        return {"x_position": x, "y_position": y, "z_distance_from_origin": z - self.sys.qpos0[2]}
