"""Gymnasium's `set_state`: a new pose in the middle of an episode."""

from typing import Any

import jumpylite as jp
from jumpylite import _stack, physics
from jumpylite._lasting import continuing
from jumpylite._states import physics_of, replace, with_physics
from jumpylite._types import ArrayLike, EnvLike, Key
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import NormalizeObservationWrapper


def moved(env: EnvLike, state: State, key: Key, q: ArrayLike, qd: ArrayLike) -> State:
    """`state` of the single env `env` at the pose `q` and `qd`, with what follows from that.

    Only `reset` can tell what an env observes without a step. It gets the episode's `key`.
    """
    env = continuing(_stack.in_episode(env, state), state)
    base: Any = getattr(env, "unwrapped", env)
    q, qd, data = jp.array(q, float), jp.array(qd, float), physics_of(state)
    simulated = isinstance(data, physics.State) and hasattr(base, "_jumpylite_forward")
    if simulated:
        sound = jp.zeros_like(data.diverged)
        data = base._jumpylite_forward(data.replace(qpos=q, qvel=qd, diverged=sound))
        env = _stack.with_base(
            env, lambda x: _stack.copy_with(x, pipeline_init=lambda *_, **__: data)
        )
    start = Wrapper(env).reset_to(key, q, qd)
    state = with_physics(state, data if simulated else physics_of(start))
    info = dict(state.info)
    if any(isinstance(x, NormalizeObservationWrapper) for x in _stack.layers(env)):
        info["raw_obs"] = start.info["raw_obs"]
    return replace(state, obs=start.obs, done=start.done, info=info)
