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


def what_to_do_with(env: object) -> str:
    """For an error: what `env` is, which an adapter does not take, and what does take it."""
    if isinstance(env, (str, type)):
        return f"got {env!r}. Make the env first, and pass that."
    classes = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(env).__mro__}
    if ("mujoco_playground", "MjxEnv") in classes:
        cure = "That is an env of MuJoCo Playground: use jumpylite.interop.playground.adapt."
    elif ("brax", "PipelineEnv") in classes and hasattr(env, "sys"):
        cure = "That is one of brax's: use jumpylite.interop.brax.adapt."
    elif classes & {("gymnasium", "Env"), ("gymnasium", "VectorEnv")}:
        cure = (
            "A Gymnasium env keeps its state inside, so it cannot run on our engines. Its MuJoCo "
            "tasks are among our own: use jumpylite.envs.create('Hopper-v5') and the like."
        )
    elif isinstance(env, envs.Env):
        cure = "That is one of jumpylite's own envs, which need no adapter: use it as it is."
    elif all(hasattr(env, name) for name in ("reset", "step", "action_size")):
        cure = "jumpylite's wrappers and rollouts take that one as it is, on its own physics."
    else:
        cure = "That is no env with brax's reset, step and action_size."
    return f"got a {type(env).__name__}. {cure}"
