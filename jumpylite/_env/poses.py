"""Starting an episode at a given pose, by running the `reset` of a copy of the env."""

from collections.abc import Callable
from typing import Any

import jumpylite as jp
from jumpylite._core import holds_jax
from jumpylite._env.copies import copy_with
from jumpylite._env.description import is_wrapper
from jumpylite._env.pose_check import Spy, refuse_stale_pose
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree


def pose_arguments(rng: Key, q: ArrayLike, qd: ArrayLike) -> tuple[Key, Array, Array]:
    """The arguments of `reset_to` as arrays. A JAX pose starts JAX mode, as a JAX key does."""
    pose = jp.array(q, float), jp.array(qd, float)
    return jp.to_jax(rng) if holds_jax(pose) else rng, *pose


def reset_replacing(env: PyTree, rng: Key, method: str, stand_in: Callable[..., PyTree]) -> PyTree:
    """Run the `reset` of `env`, with `stand_in` for the one call of `method` that sets its pose."""
    calls = []

    def counted(*args: object, **kwargs: object) -> PyTree:
        calls.append(method)
        return stand_in(*args, **kwargs)

    state = copy_with(env, **{method: counted}).reset(rng)
    if len(calls) != 1:
        raise NotImplementedError(
            f"reset_to puts the pose into the one call of self.{method} that reset makes, but "
            f"{type(env).__name__}.reset makes {len(calls)}. Define reset_to(self, rng, q, qd) in "
            "that class."
        )
    return state


def reset_pipeline_to(env: PyTree, rng: Key, q: ArrayLike, qd: ArrayLike) -> PyTree:
    """`reset_to` for an env whose `reset` calls `pipeline_init`."""
    rng, *pose = pose_arguments(rng, q, qd)

    def pipeline_init(
        q: Array | None = None, qd: Array | None = None, *args: object, **kwargs: object
    ) -> PyTree:
        return env.pipeline_init(*pose, *args, **kwargs)

    state = reset_replacing(env, rng, "pipeline_init", pipeline_init)
    refuse_stale_pose(env, "pipeline_init", _spying_on_pipeline)
    return state


def _spying_on_pipeline(env: PyTree, spy: Spy) -> PyTree:
    def pipeline_init(
        q: Array | None = None, qd: Array | None = None, *args: object, **kwargs: object
    ) -> PyTree:
        return spy((q, qd), env.pipeline_init(q, qd, *args, **kwargs))

    return copy_with(env, pipeline_init=pipeline_init)


def cannot_start_at_a_pose(env: object) -> NotImplementedError:
    return NotImplementedError(
        f"{type(env).__name__} cannot start from a given pose. Define reset_to(self, rng, q, qd) "
        "in that class. For one of brax's envs, use jumpylite.interop.brax.adapt(env)."
    )


def reset_wrapper_to(wrapper: PyTree, rng: Key, q: ArrayLike, qd: ArrayLike) -> PyTree:
    """`reset_to` for a wrapper of any library."""
    rng, q, qd = pose_arguments(rng, q, qd)
    beneath = StartingAt(wrapper.env, q, qd)
    state = copy_with(wrapper, env=beneath).reset(rng)
    if not beneath.resets:
        raise NotImplementedError(
            f"reset_to hands the pose to self.env.reset, but {type(wrapper).__name__}.reset does "
            "not call that. Call it there, or define reset_to(self, rng, q, qd) in that class."
        )
    return state


class StartingAt:
    """Turns `reset` into `reset_to`, so that the wrapper around it needs no code for that."""

    def __init__(self, env: EnvLike, q: Array, qd: Array) -> None:
        # `resets` is a list, so that a copy of this wrapper counts too.
        vars(self).update(env=env, _start=(q, qd), resets=[])

    def reset(self, rng: Key) -> PyTree:
        env = self.env
        self.resets.append(None)
        # Ask the class, because another library's wrapper would pass the question on.
        if hasattr(type(env), "reset_to"):
            return env.reset_to(rng, *self._start)
        if not is_wrapper(env):
            raise cannot_start_at_a_pose(env)
        return reset_wrapper_to(env, rng, *self._start)

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> PyTree:
        """The caller's pose wins over one that a wrapper chooses."""
        return self.reset(rng)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # A copy has no `env` at first.
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.env, name, value)
