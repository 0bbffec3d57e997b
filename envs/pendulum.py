"""Pendulum-v1."""

from __future__ import annotations

import dataclasses
from typing import Any

import jumpylite as jp
from jumpylite import _noise, physics
from jumpylite._kernels import computed_once
from jumpylite._states import as_float, select
from jumpylite.envs._guard import GuardedEnv, checked_action
from jumpylite.envs._options import check_options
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
class Pendulum(GuardedEnv):
    """A weak motor swings a rod upright. Observation `(3,)`, action `(1,)`.

    The rod is 1 m long and weighs 1 kg. `pipeline_state.q` `(1,)` is its angle from upright.
    """

    default_episode_length = 200
    action_size = 1
    dt = 0.05

    g: float = 10.0
    backend: str = "analytic"

    def __post_init__(self) -> None:
        check_options(self)
        physics.engines(self.backend)  # Refuses an unknown name.
        if self.backend not in ("auto", "analytic"):
            raise ValueError(
                f"pendulum is closed-form and has no {self.backend!r} backend. Leave backend out."
            )
        self.backend = "analytic"
        self.action_range = jp.full(1, -_MAX_TORQUE), jp.full(1, _MAX_TORQUE)

    def reset(self, rng: Any) -> State:
        """Start at any angle, turning at up to 1 rad/s."""
        (draws,) = _noise.uniform(rng, 2)
        angle, speed = computed_once(2 * draws - 1)[:, None]
        data = physics.State({"qpos": jp.pi * angle, "qvel": speed, "diverged": jp.zeros(())})
        return State(data, _observe(data), jp.zeros(()), jp.zeros(()))

    def step(self, state: State, action: Any) -> State:
        """Apply a torque of shape `(1,)`, clipped to 2 N m, for 0.05 s."""
        action = checked_action(self, action, 1)
        before = state.pipeline_state
        diverged = (before.diverged != 0) | ~jp.isfinite(
            jp.stack([action, before.q, before.qd])
        ).all()
        torque = jp.clip(jp.where(diverged, 0.0, action), -_MAX_TORQUE, _MAX_TORQUE)

        acceleration = 1.5 * self.g * jp.sin(before.q) + 3.0 * torque
        speed = jp.clip(before.qd + acceleration * self.dt, -_MAX_SPEED, _MAX_SPEED)
        moved = before.replace(q=before.q + speed * self.dt, qd=speed)
        after = select(diverged, before, moved).replace(diverged=as_float(diverged))

        off_upright = (before.q + jp.pi) % (2 * jp.pi) - jp.pi
        cost = off_upright**2 + 0.1 * before.qd**2 + 0.001 * torque**2
        return state.replace(pipeline_state=after, obs=_observe(after), reward=-cost[0], done=False)

    def render(
        self,
        states: Any,
        height: int = 480,
        width: int = 480,
        camera: physics.Camera = None,
        member: int | None = None,
    ) -> Any:
        """Draw states as frames `(T, height, width, 3)`; see `PipelineEnv.render`."""
        return physics.render(physics.load(_PICTURE), states, height, width, camera, member)


def _observe(data: physics.State) -> Any:
    return jp.concatenate([jp.cos(data.q), jp.sin(data.q), data.qd])
