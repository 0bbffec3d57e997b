"""InvertedPendulum-v5."""

from __future__ import annotations

import dataclasses
from typing import Any

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._task import ModelFile, Task

_MAX_ANGLE = 0.2


@dataclasses.dataclass(eq=False, kw_only=True)
class InvertedPendulum(Task):
    """A cart keeps a pole upright. Observation `(4,)`, action `(1,)`."""

    xml_file: ModelFile = "inverted_pendulum.xml"
    frame_skip: int = 2
    reset_noise_scale: float = 0.01

    def _start(self, rng: Any) -> tuple[Any, Any]:
        return self._noisy_start(rng, self.reset_noise_scale)

    def _observe(self, data: physics.State) -> Any:
        return jp.concatenate([data.q, data.qd])

    def _healthy(self, data: physics.State) -> Any:
        return jp.abs(data.q[1]) <= _MAX_ANGLE
