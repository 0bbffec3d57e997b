"""Gymnasium's `set_state`: a new pose in the middle of an episode."""

import jumpylite as jp
from jumpylite import physics
from jumpylite._env import stack
from jumpylite._env.carry_over import continuing
from jumpylite._env.copies import copy_with
from jumpylite._env.description import describe
from jumpylite._env.simulated import setup_of
from jumpylite._env.states import physics_of, replace, with_physics
from jumpylite._util.types import ArrayLike, EnvLike, Key
from jumpylite.protocol import State, Wrapper

# What a step reads besides the pose.
_NOT_POSE = (
    *("time", "remainder", "act", "history", "plastic", "plugin_state", "qacc_warmstart"),
    *("ctrl", "qfrc_applied", "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat", "userdata"),
)


def moved(env: EnvLike, state: State, key: Key, q: ArrayLike, qd: ArrayLike) -> State:
    """`state` of the single env `env` at the pose `q` and `qd`, with what follows from that.

    Only `reset` can tell what an env observes without a step. It gets the episode's `key`.
    """
    env = continuing(stack.in_episode(env, state), state)
    q, qd, old = jp.array(q, float), jp.array(qd, float), physics_of(state)
    if (setup := setup_of(env)) and isinstance(old, physics.State):
        data = setup.forward(old.replace(qpos=q, qvel=qd, diverged=jp.zeros_like(old.diverged)))
        env = stack.with_base(
            env, lambda base: copy_with(base, pipeline_init=lambda *_, **__: data)
        )
        start = Wrapper(env).reset_to(key, q, qd)
    else:  # The env has physics of its own, which only its `reset_to` can derive anything from.
        start = Wrapper(env).reset_to(key, q, qd)
        kept = {name: getattr(old, name) for name in _NOT_POSE if hasattr(old, name)}
        data = replace(physics_of(start), **kept) if kept else physics_of(start)
    info = dict(state.info)
    if "raw_obs" in describe(env).owners:
        info["raw_obs"] = start.info["raw_obs"]
    return replace(with_physics(state, data), obs=start.obs, done=start.done, info=info)
