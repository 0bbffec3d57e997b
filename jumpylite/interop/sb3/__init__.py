"""Stable-Baselines3's `make_vec_env`, as one compiled batch."""

import os
from collections.abc import Callable
from typing import Any

from jumpylite._env import stack
from jumpylite._env.copies import copy_with
from jumpylite._util.checks import import_extra, one_of, positive_int
from jumpylite._util.types import EnvLike, Json
from jumpylite.interop._shared.starts import key_for
from jumpylite.interop._shared.view import View

__all__ = ["make_vec_env"]


def make_vec_env(
    env_id: str | EnvLike | Callable[..., EnvLike],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | os.PathLike[str] | None = None,
    wrapper_class: None = None,
    env_kwargs: Json | None = None,
    vec_env_cls: type | None = None,
    vec_env_kwargs: Json | None = None,
    monitor_kwargs: Json | None = None,
    wrapper_kwargs: None = None,
) -> Any:
    """A `VecEnv` of Stable-Baselines3 that takes one jitted call a step.

    It gives what Stable-Baselines3's own function gives for `n_envs` of `GymEnv`, to rounding:
    each `info` has the env's metrics and `TimeLimit.truncated`, and at the end of an episode
    `terminal_observation` and the record `episode`. The envs share one shallow copy of the env, so
    `set_attr` and `env_method` act on all at once, and the step after either is compiled again.

    Args:
        env_id: a task's name or its Gymnasium spelling, a single env with brax's `reset` and
            `step`, or a class or function that makes one. Its auto-reset is left out.
        n_envs: the size of the batch.
        seed: env `i` starts from `seed + i`. Without one, NumPy's global generator chooses it.
        start_index: the number in the name of the monitor's file.
        monitor_dir: a folder for the records of all episodes, which `load_results` reads.
        wrapper_class: must be None. Gymnasium's wrappers cannot run inside a compiled batch.
        env_kwargs: the options of the task or function, `render_mode`, and `max_episode_steps`.
            By default that is the env's own time limit, or its `default_episode_length`, or 1000,
            and -1 adds none. A name or an env also takes `GymEnv`'s options for pictures.
        vec_env_cls: `DummyVecEnv` and `SubprocVecEnv` both give this same batch.
        vec_env_kwargs: the options of that class, which have no effect.
        monitor_kwargs: the `info_keywords` and `override_existing` of a `Monitor`.
        wrapper_kwargs: must be None.
    """
    theirs = import_extra("stable_baselines3", "sb3").common.vec_env
    from jumpylite.interop.sb3._vec_env import BatchVecEnv, Records

    if wrapper_class is not None or wrapper_kwargs:
        raise ValueError(
            "A wrapper_class cannot run inside a compiled batch. Pass an env that is wrapped with "
            "jumpylite.wrappers in place of the name, or put a VecEnvWrapper around the result."
        )
    one_of("vec_env_cls", vec_env_cls, (None, theirs.DummyVecEnv, theirs.SubprocVecEnv))
    n_envs, options = positive_int("n_envs", n_envs), dict(env_kwargs or {})
    steps, mode = options.pop("max_episode_steps", None), options.pop("render_mode", "rgb_array")
    one_of("render_mode", mode, (None, "rgb_array"))
    if seed is not None:
        key_for(seed)
    if callable(env_id):
        env_id, options = env_id(**options), {}
    view = View(env_id, mode, **options)
    view.env = stack.rebuild(view.env, copy_with)  # `set_attr` must reach no other user of the env.
    spaces, path = view.spaces(), None
    if monitor_dir is not None:
        path = os.path.join(monitor_dir, str(start_index))
    records = Records(n_envs, path, env_id, **(monitor_kwargs or {}))
    env = BatchVecEnv(view, n_envs, spaces, steps, mode, records)
    env.action_space.seed(int(env.seed(seed)[0] + start_index))
    return env
