"""HalfCheetah-v5."""

from __future__ import annotations

import dataclasses

from jumpylite.envs._locomotion import Runner
from jumpylite.envs._task import ModelFile


@dataclasses.dataclass(eq=False, kw_only=True)
class HalfCheetah(Runner):
    """A planar cat runs forward and never falls. Observation `(17,)`, action `(6,)`."""

    _normal_velocity_noise = True

    xml_file: ModelFile = "half_cheetah.xml"
    frame_skip: int = 5
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.1
