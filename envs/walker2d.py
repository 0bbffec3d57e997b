"""Walker2d-v5."""

from __future__ import annotations

import dataclasses
from typing import Any

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._locomotion import FallingRunner
from jumpylite.envs._task import ModelFile, Terms, between


@dataclasses.dataclass(eq=False, kw_only=True)
class Walker2d(FallingRunner):
    """A planar biped walks until it sinks or leans too far. Observation `(17,)`, action `(6,)`."""

    xml_file: ModelFile = "walker2d_v5.xml"
    frame_skip: int = 4
    ctrl_cost_weight: float = 1e-3
    reset_noise_scale: float = 5e-3
    healthy_z_range: tuple[float, float] = (0.8, 2.0)
    healthy_angle_range: tuple[float, float] = (-1.0, 1.0)

    def _observe(self, data: physics.State) -> Any:
        return jp.concatenate([self._pose(data), jp.clip(data.qd, -10, 10)])

    def _healthy(self, data: physics.State) -> Any:
        height, lean = data.q[1], data.q[2]
        return between(height, self.healthy_z_range) & between(lean, self.healthy_angle_range)

    def _report(self, before: physics.State, after: physics.State) -> Terms:
        rise = after.q[1] - self.sys.qpos0[1]
        return {**super()._report(before, after), "z_distance_from_origin": rise}
