"""gymnax's protocol for our envs, as PureJaxRL and rejax expect it."""

from typing import Any

from jumpylite import envs
from jumpylite._util.checks import flag, import_extra
from jumpylite._util.types import EnvLike, PyTree
from jumpylite.interop._shared.env_argument import given_env

__all__ = ["make"]


def make(
    env: str | EnvLike, *, split_done: bool = False, **task_options: object
) -> tuple[Any, PyTree]:
    """Return `(env, params)`, as `gymnax.make` does.

        obs, state = env.reset(key, params)
        obs, state, reward, done, info = env.step(key, state, action, params)

    The step that ends an episode starts the next from its `key`. `info` has the env's metrics,
    `terminated`, `truncated`, `discount` and `final_observation`. `params.max_steps_in_episode` is
    the time limit, and `state.env_state` is the state of our env, `env.env`.
    As in gymnax, gradients stop at the observation and the state, unless you use
    `env.with_transition_gradients()`.

    Args:
        env: a task's name, or any single env with brax's `reset` and `step`. Its auto-reset is left
            out, but its `keep` and its own time limit still hold.
        split_done: whether `step` returns `terminated, truncated` in place of `done`, as gymnax
            1.1's own envs and wrappers do. PureJaxRL and rejax 0.1 take `done`.
        **task_options: arguments of the task's constructor.
    """
    import_extra("gymnax", "gymnax")
    from jumpylite.interop.gymnax._env import GymnaxEnv

    name = envs._lookup(env)[0] if isinstance(env, str) else None
    made = GymnaxEnv(given_env(env, task_options), name, flag("split_done", split_done))
    return made, made.default_params
