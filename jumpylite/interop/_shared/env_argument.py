"""The env that is given to an adapter for Gymnasium or gymnax."""

from collections.abc import Mapping

from jumpylite import envs
from jumpylite._util.types import EnvLike


def given_env(env: str | EnvLike, task_options: Mapping[str, object]) -> EnvLike:
    """The task of this name, or the env itself."""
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
