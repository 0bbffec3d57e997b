"""Walker2d-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite.envs._base.parts import between, bonus, noisy_rest, squared, travel
from jumpylite.envs._base.task import ModelFile, Stock, Task


@dataclasses.dataclass(eq=False, kw_only=True)
class Walker2d(Task):
    """A planar biped walks until it sinks or leans too far. Observation `(17,)`, action `(6,)`."""

    xml_file: ModelFile = Stock("walker2d_v5.xml")
    frame_skip: int = 4
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 1e-3
    reset_noise_scale: float = 5e-3
    exclude_current_positions_from_observation: bool = True
    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: tuple[float, float] = (0.8, 2.0)
    healthy_angle_range: tuple[float, float] = (-1.0, 1.0)

    def start(self, rng: Key) -> tuple[Array, Array]:
        return noisy_rest(self.sys, rng, self.reset_noise_scale)

    def observe(self, data: physics.State) -> Array:
        pose = data.q[1:] if self.exclude_current_positions_from_observation else data.q
        return jp.concatenate([pose, jp.clip(data.qd, -10, 10)])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        return {
            "reward_forward": self.forward_reward_weight * report["x_velocity"],
            "reward_ctrl": -self.ctrl_cost_weight * squared(action),
            "reward_survive": bonus(self.healthy_reward, self.healthy(data)),
        }

    def healthy(self, data: physics.State) -> Array:
        height, lean = data.q[1], data.q[2]
        return between(height, self.healthy_z_range) & between(lean, self.healthy_angle_range)

    def report(self, before: physics.State, after: physics.State) -> Arrays:
        report = travel(after.q, (after.q - before.q) / self.dt, axes=1)
        return {**report, "z_distance_from_origin": after.q[1] - self.sys.qpos0[1]}
