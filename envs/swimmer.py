"""Swimmer-v5."""

from __future__ import annotations

import dataclasses

from jumpylite.envs._locomotion import Runner
from jumpylite.envs._task import ModelFile


@dataclasses.dataclass(eq=False, kw_only=True)
class Swimmer(Runner):
    """A three-link snake swims through a viscous fluid. Observation `(8,)`, action `(2,)`."""

    _ground_axes = 2

    xml_file: ModelFile = "swimmer.xml"
    frame_skip: int = 4
    ctrl_cost_weight: float = 1e-4
    reset_noise_scale: float = 0.1
