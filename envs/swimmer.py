"""Swimmer-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite.envs._base.parts import noisy_rest, squared, travel
from jumpylite.envs._base.task import ModelFile, Stock, Task


@dataclasses.dataclass(eq=False, kw_only=True)
class Swimmer(Task):
    """A three-link snake swims through a viscous fluid. Observation `(8,)`, action `(2,)`."""

    xml_file: ModelFile = Stock("swimmer.xml")
    frame_skip: int = 4
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 1e-4
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True

    def start(self, rng: Key) -> tuple[Array, Array]:
        return noisy_rest(self.sys, rng, self.reset_noise_scale)

    def observe(self, data: physics.State) -> Array:
        pose = data.q[2:] if self.exclude_current_positions_from_observation else data.q
        return jp.concatenate([pose, data.qd])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        return {
            "reward_forward": self.forward_reward_weight * report["x_velocity"],
            "reward_ctrl": -self.ctrl_cost_weight * squared(action),
        }

    def report(self, before: physics.State, after: physics.State) -> Arrays:
        return travel(after.q, (after.q - before.q) / self.dt, axes=2)
