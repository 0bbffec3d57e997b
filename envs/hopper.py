"""Hopper-v5."""

from __future__ import annotations

import dataclasses
from typing import Any

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._task import ModelFile, between
from jumpylite.envs.walker2d import Walker2d


@dataclasses.dataclass(eq=False, kw_only=True)
class Hopper(Walker2d):
    """The walker with one leg, and less room to lean. Observation `(11,)`, action `(3,)`."""

    xml_file: ModelFile = "hopper.xml"
    healthy_state_range: tuple[float, float] = (-100.0, 100.0)
    healthy_z_range: tuple[float, float] = (0.7, float("inf"))
    healthy_angle_range: tuple[float, float] = (-0.2, 0.2)

    def _healthy(self, data: physics.State) -> Any:
        joints = jp.concatenate([data.q[2:], data.qd])
        return super()._healthy(data) & between(joints, self.healthy_state_range).all()
