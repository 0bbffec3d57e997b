"""Starting an episode at a given pose, by running the `reset` of a copy of the env."""

from collections.abc import Callable

import jumpylite as jp
from jumpylite._core import holds_jax
from jumpylite._env.copies import copy_with
from jumpylite._env.pose_check import Spy, refuse_stale_pose
from jumpylite._util.types import Array, ArrayLike, Key, PyTree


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
