"""The env that is given to an adapter for Gymnasium or gymnax."""

from collections.abc import Mapping

from jumpylite import _stack, envs
from jumpylite._types import EnvLike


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
            f"{next(iter(task_options))!r} is not an option for an env that is already made. "
            "Pass task options with the task's name, or to envs.get_environment."
        )
    return env


def without_auto_reset(env: EnvLike) -> EnvLike:
    """A view of `env` for a caller that starts each episode itself."""
    return _stack.rebuild(env, lambda x: x.env if _stack.role_of(x) == "auto_reset" else x)
