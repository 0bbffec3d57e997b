"""Ant-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite.envs._base.parts import between, bonus, noisy_rest, squared, travel
from jumpylite.envs._base.task import ModelFile, Stock, Task


@dataclasses.dataclass(eq=False, kw_only=True)
class Ant(Task):
    """A quadruped runs until it collapses or leaps. Observation `(105,)`, action `(8,)`."""

    _reads = ("cfrc_ext",)

    xml_file: ModelFile = Stock("ant.xml")
    frame_skip: int = 5
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.5
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True
    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    contact_cost_weight: float = 5e-4
    main_body: int | str = 1
    healthy_z_range: tuple[float, float] = (0.2, 1.0)
    contact_force_range: tuple[float, float] = (-1.0, 1.0)
    include_cfrc_ext_in_observation: bool = True

    def start(self, rng: Key) -> tuple[Array, Array]:
        return noisy_rest(self.sys, rng, self.reset_noise_scale, normal_qd=True)

    def observe(self, data: physics.State) -> Array:
        pose = data.q[2:] if self.exclude_current_positions_from_observation else data.q
        forces = jp.clip(data.cfrc_ext[1:].ravel(), *self.contact_force_range)
        observed = [forces] if self.include_cfrc_ext_in_observation else []
        return jp.concatenate([pose, data.qd, *observed])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        forces = jp.clip(data.cfrc_ext, *self.contact_force_range)
        return {
            "reward_forward": self.forward_reward_weight * report["x_velocity"],
            "reward_ctrl": -self.ctrl_cost_weight * squared(action),
            "reward_contact": -self.contact_cost_weight * squared(forces),
            "reward_survive": bonus(self.healthy_reward, self.healthy(data)),
        }

    def healthy(self, data: physics.State) -> Array:
        return between(data.q[2], self.healthy_z_range, strictly=False)

    def report(self, before: physics.State, after: physics.State) -> Arrays:
        body = self._body(self.main_body)
        return travel(after.q, (after.xpos[body] - before.xpos[body]) / self.dt, axes=2)
