"""InvertedPendulum-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite.envs._base.parts import bonus, noisy_rest
from jumpylite.envs._base.task import ModelFile, Stock, Task

_MAX_ANGLE = 0.2


@dataclasses.dataclass(eq=False, kw_only=True)
class InvertedPendulum(Task):
    """A cart keeps a pole upright. Observation `(4,)`, action `(1,)`."""

    xml_file: ModelFile = Stock("inverted_pendulum.xml")
    frame_skip: int = 2
    reset_noise_scale: float = 0.01

    def start(self, rng: Key) -> tuple[Array, Array]:
        return noisy_rest(self.sys, rng, self.reset_noise_scale)

    def observe(self, data: physics.State) -> Array:
        return jp.concatenate([data.q, data.qd])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        return {"reward_survive": bonus(self.healthy_reward, self.healthy(data))}

    def healthy(self, data: physics.State) -> Array:
        return jp.abs(data.q[1]) <= _MAX_ANGLE
