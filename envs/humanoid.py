"""Humanoid-v5."""

from __future__ import annotations

import dataclasses
from typing import Any

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._human_body import HumanBody
from jumpylite.envs._locomotion import FallingRunner
from jumpylite.envs._task import ModelFile, Terms, between, squared


@dataclasses.dataclass(eq=False, kw_only=True)
class Humanoid(HumanBody, FallingRunner):
    """A human figure runs until it falls. Observation `(348,)`, action `(17,)`."""

    _reads = ("cinert", "qfrc_actuator", "cfrc_ext")
    _ground_axes = 2

    xml_file: ModelFile = "humanoid.xml"
    frame_skip: int = 5
    forward_reward_weight: float = 1.25
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 1e-2
    healthy_reward: float = 5.0
    contact_cost_weight: float = 5e-7
    contact_cost_range: tuple[float, float] = (-float("inf"), 10.0)
    healthy_z_range: tuple[float, float] = (1.0, 2.0)

    def _location(self, data: physics.State) -> Any:
        return data.subtree_com[0]  # The world's subtree: the centre of mass of the whole model.

    def _healthy(self, data: physics.State) -> Any:
        return between(data.q[2], self.healthy_z_range)

    def _rewards(self, data: physics.State, action: Any, report: Terms) -> Terms:
        cost = jp.clip(self.contact_cost_weight * squared(data.cfrc_ext), *self.contact_cost_range)
        return {**super()._rewards(data, action, report), "reward_contact": -cost}
