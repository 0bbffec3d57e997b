"""Pusher-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite._xla.noise import uniform
from jumpylite._xla.same_bits import centred, product
from jumpylite.envs._base.parts import squared
from jumpylite.envs._base.task import ModelFile, Stock, Task

_ARM_JOINTS = 7
_MIN_START_DISTANCE = 0.17
# Each candidate start is too near the goal with probability 0.38, so all 32 are once in 3e13.
_CANDIDATES = 32


@dataclasses.dataclass(eq=False, kw_only=True)
class Pusher(Task):
    """A seven-joint arm pushes a cylinder to a goal. Observation `(23,)`, action `(7,)`."""

    default_episode_length = 100
    _view = (2.4, -60, (0.3, -0.3, -0.2))

    xml_file: ModelFile = Stock("pusher_v5.xml")
    frame_skip: int = 5
    reward_near_weight: float = 0.5
    reward_dist_weight: float = 1.0
    reward_control_weight: float = 0.1

    def start(self, rng: Key) -> tuple[Array, Array]:
        places, speed = uniform(rng, 2 * _CANDIDATES, self.sys.nv - 4)
        places = product(jp.array([0.3, 0.4]), places.reshape(-1, 2)) - jp.array([0.3, 0.2])
        cylinder = places[jp.argmax(product(places, places).sum(axis=1) > _MIN_START_DISTANCE**2)]
        q = jp.concatenate([self.sys.qpos0[:-4], cylinder, jp.zeros(2)])
        return q, jp.concatenate([centred(speed, 0.005), jp.zeros(4)])

    def _places(self, data: physics.State) -> list[Array]:
        return [data.xpos[self._body(name)] for name in ("tips_arm", "object", "goal")]

    def observe(self, data: physics.State) -> Array:
        return jp.concatenate([data.q[:_ARM_JOINTS], data.qd[:_ARM_JOINTS], *self._places(data)])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        hand, cylinder, goal = self._places(data)
        return {
            "reward_dist": -self.reward_dist_weight * jp.safe_norm(cylinder - goal),
            "reward_ctrl": -self.reward_control_weight * squared(action),
            "reward_near": -self.reward_near_weight * jp.safe_norm(cylinder - hand),
        }
