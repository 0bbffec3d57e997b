"""What the tasks that reward running along x share."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import jumpylite as jp
from jumpylite import physics
from jumpylite.envs._task import Task, Terms, squared


@dataclasses.dataclass(eq=False, kw_only=True)
class Runner(Task):
    """Earns its speed along x, and pays for its effort."""

    # How many leading joint positions say where the body is: x, or x and y.
    _ground_axes: ClassVar[int] = 1
    _normal_velocity_noise: ClassVar[bool] = False

    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float
    reset_noise_scale: float
    exclude_current_positions_from_observation: bool = True

    def _start(self, rng: Any) -> tuple[Any, Any]:
        return self._noisy_start(rng, self.reset_noise_scale, self._normal_velocity_noise)

    def _pose(self, data: physics.State) -> Any:
        hidden = self._ground_axes if self.exclude_current_positions_from_observation else 0
        return data.q[hidden:]

    def _observe(self, data: physics.State) -> Any:
        return jp.concatenate([self._pose(data), data.qd])

    def _location(self, data: physics.State) -> Any:
        """The point whose speed is rewarded."""
        return data.q

    def _rewards(self, data: physics.State, action: Any, report: Terms) -> Terms:
        return {
            "reward_forward": self.forward_reward_weight * report["x_velocity"],
            "reward_ctrl": -self.ctrl_cost_weight * squared(action),
        }

    def _report(self, before: physics.State, after: physics.State) -> Terms:
        velocity = (self._location(after) - self._location(before)) / self.dt
        report = {"x_position": after.q[0], "x_velocity": velocity[0]}
        if self._ground_axes == 2:
            report["y_position"] = after.q[1]
            report["y_velocity"] = velocity[1]
            report["distance_from_origin"] = jp.safe_norm(after.q[:2])
        return report


@dataclasses.dataclass(eq=False, kw_only=True)
class FallingRunner(Runner):
    """A runner that also earns a bonus while it is healthy, and stops when it is not."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
