"""Humanoid-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite.envs._base.parts import BodySenses, between, bonus, noisy_rest, squared, travel
from jumpylite.envs._base.task import ModelFile, Stock, Task


@dataclasses.dataclass(eq=False, kw_only=True)
class Humanoid(BodySenses, Task):
    """A human figure runs until it falls. Observation `(348,)`, action `(17,)`."""

    _reads = ("cinert", "qfrc_actuator", "cfrc_ext")

    xml_file: ModelFile = Stock("humanoid.xml")
    frame_skip: int = 5
    forward_reward_weight: float = 1.25
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 1e-2
    exclude_current_positions_from_observation: bool = True
    healthy_reward: float = 5.0
    terminate_when_unhealthy: bool = True
    contact_cost_weight: float = 5e-7
    contact_cost_range: tuple[float, float] = (-float("inf"), 10.0)
    healthy_z_range: tuple[float, float] = (1.0, 2.0)

    def start(self, rng: Key) -> tuple[Array, Array]:
        return noisy_rest(self.sys, rng, self.reset_noise_scale)

    def observe(self, data: physics.State) -> Array:
        pose = data.q[2:] if self.exclude_current_positions_from_observation else data.q
        return jp.concatenate([pose, data.qd, *self._body_parts(data)])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        cost = jp.clip(self.contact_cost_weight * squared(data.cfrc_ext), *self.contact_cost_range)
        return {
            "reward_forward": self.forward_reward_weight * report["x_velocity"],
            "reward_ctrl": -self.ctrl_cost_weight * squared(action),
            "reward_contact": -cost,
            "reward_survive": bonus(self.healthy_reward, self.healthy(data)),
        }

    def healthy(self, data: physics.State) -> Array:
        return between(data.q[2], self.healthy_z_range)

    def report(self, before: physics.State, after: physics.State) -> Arrays:
        # The world's subtree has the centre of mass of the whole model.
        return travel(after.q, (after.subtree_com[0] - before.subtree_com[0]) / self.dt, axes=2)
