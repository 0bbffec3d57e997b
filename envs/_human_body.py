"""What the two humanoid tasks observe."""

from __future__ import annotations

import dataclasses
from typing import Any

import jumpylite as jp
from jumpylite import physics


@dataclasses.dataclass(eq=False, kw_only=True)
class HumanBody:
    """Joint state, and for each body its inertia, velocity and the forces on it."""

    exclude_current_positions_from_observation: bool = True
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True

    def _observe(self, data: physics.State) -> Any:
        parts = [data.q[2:] if self.exclude_current_positions_from_observation else data.q, data.qd]
        # Row 0 is the world, and the first six degrees of freedom have no motors.
        if self.include_cinert_in_observation:
            parts.append(data.cinert[1:].ravel())
        if self.include_cvel_in_observation:
            parts.append(data.cvel[1:].ravel())
        if self.include_qfrc_actuator_in_observation:
            parts.append(data.qfrc_actuator[6:])
        if self.include_cfrc_ext_in_observation:
            parts.append(data.cfrc_ext[1:].ravel())
        return jp.concatenate(parts)
