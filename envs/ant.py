"""Ant-v5."""

from __future__ import annotations

import dataclasses
from typing import Any

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._locomotion import FallingRunner
from jumpylite.envs._task import ModelFile, Terms, squared


@dataclasses.dataclass(eq=False, kw_only=True)
class Ant(FallingRunner):
    """A quadruped runs until it collapses or leaps. Observation `(105,)`, action `(8,)`."""

    _reads = ("cfrc_ext",)
    _ground_axes = 2
    _normal_velocity_noise = True

    xml_file: ModelFile = "ant.xml"
    frame_skip: int = 5
    ctrl_cost_weight: float = 0.5
    reset_noise_scale: float = 0.1
    contact_cost_weight: float = 5e-4
    main_body: int | str = 1
    healthy_z_range: tuple[float, float] = (0.2, 1.0)
    contact_force_range: tuple[float, float] = (-1.0, 1.0)
    include_cfrc_ext_in_observation: bool = True

    def _contact_forces(self, data: physics.State) -> Any:
        return jp.clip(data.cfrc_ext, *self.contact_force_range)

    def _observe(self, data: physics.State) -> Any:
        parts = [self._pose(data), data.qd]
        if self.include_cfrc_ext_in_observation:
            parts.append(self._contact_forces(data)[1:].ravel())
        return jp.concatenate(parts)

    def _location(self, data: physics.State) -> Any:
        return data.xpos[self._body(self.main_body)]

    def _healthy(self, data: physics.State) -> Any:
        low, high = self.healthy_z_range
        return (low <= data.q[2]) & (data.q[2] <= high)

    def _rewards(self, data: physics.State, action: Any, report: Terms) -> Terms:
        contact = -self.contact_cost_weight * squared(self._contact_forces(data))
        return {**super()._rewards(data, action, report), "reward_contact": contact}
