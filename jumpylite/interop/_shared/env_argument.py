"""Checking the env that is given to an adapter."""

from collections.abc import Mapping

from jumpylite import envs
from jumpylite._util.types import EnvLike


def given_env(env: str | EnvLike, task_options: Mapping[str, object]) -> EnvLike:
    """For Gymnasium or gymnax: the task of this name, or the env itself."""
    if isinstance(env, str):
        return envs.get_environment(env, **task_options)
    if isinstance(env, type) or not (hasattr(env, "step") and hasattr(env, "action_size")):
        raise TypeError(
            "Expected a task's name, or an env with brax's reset, step and action_size, "
            f"got {env!r}."
        )
    if task_options:
        raise TypeError(
            f"Got an unexpected keyword argument {next(iter(task_options))!r} for an env that is "
            "already made. Pass task options with the task's name, or to envs.get_environment."
        )
    return env


def wrong_kind(env: object, wanted: str) -> TypeError:
    """For brax or Playground: the error for an `env` that is not the `wanted` kind."""
    if isinstance(env, (str, type)):
        return TypeError(f"adapt takes {wanted}, got {env!r}. Make the env first, and pass that.")
    return TypeError(
        f"adapt takes {wanted}, got a {type(env).__name__}. jumpylite.interop.brax.adapt is for "
        "brax's envs, and jumpylite.interop.playground.adapt for MuJoCo Playground's. Any other "
        "env with brax's reset, step and action_size needs no adapter: use it as it is. In place "
        "of a Gymnasium env, use jumpylite.envs.create('Hopper-v5') or the like."
    )
