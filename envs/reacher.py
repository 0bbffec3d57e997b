"""Reacher-v5."""

import dataclasses

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite._xla.noise import uniform
from jumpylite._xla.same_bits import centred, cosine, product, root, sine
from jumpylite.envs._base.parts import squared
from jumpylite.envs._base.task import ModelFile, Stock, Task

_TARGET_RADIUS = 0.2


@dataclasses.dataclass(eq=False, kw_only=True)
class Reacher(Task):
    """A two-joint arm moves its fingertip to a target. Observation `(10,)`, action `(2,)`."""

    default_episode_length = 50
    _view = (0.9, -70, (0, 0, 0))

    xml_file: ModelFile = Stock("reacher.xml")
    frame_skip: int = 2
    reward_dist_weight: float = 1.0
    reward_control_weight: float = 1.0

    def start(self, rng: Key) -> tuple[Array, Array]:
        arm = self.sys.qpos0[:-2]
        (draws,) = uniform(rng, 2 * len(arm) + 2)
        arm_noise, speed_noise = draws[2:].reshape(2, -1)
        arm, speed = arm + centred(arm_noise, 0.1), centred(speed_noise, 0.005)
        # Uniform over the disc, hence the square root.
        area, turn = draws[:1], draws[1:2]
        direction = jp.concatenate([cosine(turn), sine(turn)])
        target = product(product(_TARGET_RADIUS, root(area)), direction)
        return jp.concatenate([arm, target]), jp.concatenate([speed, jp.zeros(2)])

    def _miss(self, data: physics.State) -> Array:
        return data.xpos[self._body("fingertip")] - data.xpos[self._body("target")]

    def observe(self, data: physics.State) -> Array:
        angles, target = data.q[:2], data.q[2:]
        return jp.concatenate(
            [jp.cos(angles), jp.sin(angles), target, data.qd[:2], self._miss(data)[:2]]
        )

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        return {
            "reward_dist": -self.reward_dist_weight * jp.safe_norm(self._miss(data)),
            "reward_ctrl": -self.reward_control_weight * squared(action),
        }
