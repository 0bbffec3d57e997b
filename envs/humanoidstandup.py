"""HumanoidStandup-v5."""

import dataclasses
import warnings

import jumpylite as jp
from jumpylite import physics
from jumpylite._util.types import Array, Arrays, Key
from jumpylite.envs._base.parts import BodySenses, noisy_rest, squared
from jumpylite.envs._base.task import ModelFile, Stock, Task


@dataclasses.dataclass(eq=False, kw_only=True)
class HumanoidStandup(BodySenses, Task):
    """A human figure gets up from the floor. Observation `(348,)`, action `(17,)`."""

    _reads = ("cinert", "qfrc_actuator", "cfrc_ext")
    _view = (3.5, -20, (0, 0, 0.6))

    xml_file: ModelFile = Stock("humanoidstandup.xml")
    frame_skip: int = 5
    uph_cost_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    impact_cost_weight: float = 5e-7
    impact_cost_range: tuple[float, float] = (-float("inf"), 10.0)
    reset_noise_scale: float = 1e-2
    exclude_current_positions_from_observation: bool = True

    def __setattr__(self, name: str, value: object) -> None:
        if name == "uph_cost_weight" and value != 1:
            warnings.warn(
                "uph_cost_weight has no effect, as in Gymnasium's HumanoidStandup-v5. "
                "Scale ctrl_cost_weight and impact_cost_weight instead.",
                stacklevel=4,
            )
        super().__setattr__(name, value)

    def start(self, rng: Key) -> tuple[Array, Array]:
        return noisy_rest(self.sys, rng, self.reset_noise_scale)

    def observe(self, data: physics.State) -> Array:
        pose = data.q[2:] if self.exclude_current_positions_from_observation else data.q
        return jp.concatenate([pose, data.qd, *self._body_parts(data)])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        impact = jp.clip(self.impact_cost_weight * squared(data.cfrc_ext), *self.impact_cost_range)
        return {
            "reward_linup": data.q[2] / self.sys.opt.timestep,
            "reward_quadctrl": -self.ctrl_cost_weight * squared(action),
            "reward_impact": -impact,
            "reward_survive": jp.ones(()),
        }

    def report(self, before: physics.State, after: physics.State) -> Arrays:
        x, y, z = after.q[:3]
        return {"x_position": x, "y_position": y, "z_distance_from_origin": z - self.sys.qpos0[2]}
