"""InvertedDoublePendulum-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite.envs._base.parts import bonus, noisy_rest
from jumpylite.envs._base.task import ModelFile, Stock, Task

_MIN_TIP_HEIGHT = 1.0
_GOAL_TIP_HEIGHT = 2.0


@dataclasses.dataclass(eq=False, kw_only=True)
class InvertedDoublePendulum(Task):
    """A cart keeps two stacked poles upright. Observation `(9,)`, action `(1,)`."""

    _reads = ("site_xpos", "qfrc_constraint")
    _view = (3.5, -10, (0, 0, 0.4))

    xml_file: ModelFile = Stock("inverted_double_pendulum.xml")
    frame_skip: int = 5
    healthy_reward: float = 10.0
    reset_noise_scale: float = 0.1

    def start(self, rng: Key) -> tuple[Array, Array]:
        return noisy_rest(self.sys, rng, self.reset_noise_scale, normal_qd=True)

    def observe(self, data: physics.State) -> Array:
        cart, angles = data.q[:1], data.q[1:]
        speeds, rail_force = jp.clip(data.qd, -10, 10), jp.clip(data.qfrc_constraint[:1], -10, 10)
        return jp.concatenate([cart, jp.sin(angles), jp.cos(angles), speeds, rail_force])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        tip, spin = data.site_xpos[0], data.qd
        return {
            "distance_penalty": -(0.01 * tip[0] ** 2 + (tip[2] - _GOAL_TIP_HEIGHT) ** 2),
            "velocity_penalty": -(1e-3 * spin[1] ** 2 + 5e-3 * spin[2] ** 2),
            "reward_survive": bonus(self.healthy_reward, self.healthy(data)),
        }

    def healthy(self, data: physics.State) -> Array:
        return data.site_xpos[0, 2] > _MIN_TIP_HEIGHT
