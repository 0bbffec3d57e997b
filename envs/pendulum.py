"""Pendulum-v1."""

import dataclasses
from collections.abc import Mapping

import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._core.leaves import as_float, copy_containers, select
from jumpylite._env import settings
from jumpylite._env.guard import GuardedEnv, checked_action, pure_step
from jumpylite._util.types import Array, Arrays, Json, Key, PyTree
from jumpylite._xla.noise import uniform
from jumpylite.envs._base.rules import Rules, as_metrics, done_unless, total
from jumpylite.protocol import State

_MAX_SPEED = 8.0
_MAX_TORQUE = 2.0
# For drawing only.
_PICTURE = """
<mujoco>
  <asset><texture type="skybox" builtin="flat" rgb1="1 1 1" rgb2="1 1 1" width="8"/></asset>
  <visual><headlight ambient=".4 .4 .4"/></visual>
  <worldbody>
    <camera name="track" pos="0 -3 0" xyaxes="1 0 0 0 0 1"/>
    <geom type="cylinder" fromto="0 -.1 0 0 .1 0" size=".03" rgba=".1 .1 .1 1"/>
    <body>
      <joint axis="0 -1 0"/>
      <geom type="capsule" fromto="0 0 0 0 0 1" size=".07" rgba=".8 .3 .2 1"/>
    </body>
  </worldbody>
</mujoco>
"""


@dataclasses.dataclass(eq=False, kw_only=True)
class Pendulum(Rules, GuardedEnv):
    """A weak motor swings a rod upright. Observation `(3,)`, action `(1,)`.

    The rod is 1 m long and weighs 1 kg. `pipeline_state.q` `(1,)` is its angle from upright.
    """

    default_episode_length = 200
    action_size = 1
    dt = 0.05
    render_fps = 30  # As in Gymnasium, though that is faster than life.

    g: float = 10.0
    backend: str = "analytic"

    def __post_init__(self) -> None:
        self.action_range = jp.full(1, -_MAX_TORQUE), jp.full(1, _MAX_TORQUE)

    def __setattr__(self, name: str, value: PyTree) -> None:
        if name == "backend":
            physics.engines(value)  # Refuses an unknown name.
            if value not in ("auto", "analytic"):
                raise ValueError(
                    f"pendulum is closed-form and has no {value!r} backend. Leave backend out."
                )
            value = "analytic"
        super().__setattr__(name, value)

    @settings.derived
    def observation_range(self) -> tuple[Array, Array] | None:
        """The bounds `(low, high)` of an observation, unless a subclass makes its own."""
        if type(self).observe is not Pendulum.observe or type(self).step is not Pendulum.step:
            return None
        high = jp.array([1.0, 1.0, _MAX_SPEED])
        return -high, high

    def start(self, rng: Key) -> tuple[Array, Array]:
        """Start at any angle, turning at up to 1 rad/s."""
        angle, speed = 2 * uniform(rng, 2)[0][:, None] - 1
        return jp.pi * angle, speed

    def observe(self, data: physics.State) -> Array:
        return jp.concatenate([jp.cos(data.q), jp.sin(data.q), data.qd])

    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        """As in Gymnasium, `data` is the state before the step, and `metrics` omits the terms."""
        off_upright = (data.q + jp.pi) % (2 * jp.pi) - jp.pi
        return {"reward_cost": -(off_upright**2 + 0.1 * data.qd**2 + 0.001 * action**2)[0]}

    def reset(self, rng: Key) -> State:
        """Start an episode from one key."""
        (q, qd), zero = self.start(rng), jp.zeros(())
        if np.shape(q) != (1,) or np.shape(qd) != (1,):
            raise ValueError(
                f"q and qd must have shape (1,), got {np.shape(q)} and {np.shape(qd)}."
            )
        data = physics.State({"qpos": q, "qvel": qd, "diverged": zero})
        metrics = dict.fromkeys(self.report(data, data), zero)
        return State(data, self.observe(data), zero, zero, metrics)

    @pure_step
    def step(self, state: State, action: Array) -> State:
        """Apply a torque of shape `(1,)`, clipped to 2 N m, for 0.05 s."""
        action = checked_action(self, action, 1)
        before = state.pipeline_state
        finite = jp.isfinite(jp.stack([action, before.q, before.qd])).all()
        diverged = (before.diverged != 0) | ~finite
        torque = jp.clip(jp.where(diverged, 0.0, action), -_MAX_TORQUE, _MAX_TORQUE)

        acceleration = 1.5 * self.g * jp.sin(before.q) + 3.0 * torque
        speed = jp.clip(before.qd + acceleration * self.dt, -_MAX_SPEED, _MAX_SPEED)
        moved = before.replace(q=before.q + speed * self.dt, qd=speed)
        after = select(diverged, before, moved).replace(diverged=as_float(diverged))

        report = self.report(before, after)
        reward = total(as_metrics(self.rewards(before, torque, report)))
        done, metrics = done_unless(self.healthy(after)), state.metrics | as_metrics(report)
        return State(after, self.observe(after), reward, done, metrics, copy_containers(state.info))

    def render(
        self,
        states: PyTree,
        height: int = 480,
        width: int = 480,
        camera: physics.Camera = None,
        member: int | None = None,
        *,
        depth: bool = False,
        visual_options: Mapping[int, bool] | None = None,
    ) -> np.ndarray:
        """Draw states as frames `(T, height, width, 3)`; see `PipelineEnv.render`."""
        style: Json = {"depth": depth, "visual_options": visual_options}
        return physics.render(self._picture(), states, height, width, camera, member, **style)

    def _picture(self) -> physics.System:
        return physics.load(_PICTURE)
