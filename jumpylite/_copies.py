"""Shallow copies of envs that differ in one respect, such as where their episodes start."""

import copy
from collections.abc import Callable
from typing import TypeVar

import jumpylite as jp
from jumpylite._core import holds_jax
from jumpylite._types import Array, ArrayLike, Key, PyTree

T = TypeVar("T")


def is_wrapper(env: object) -> bool:
    """Whether `env` holds another env as `env.env`, as our wrappers and brax's do."""
    return hasattr(getattr(env, "__dict__", {}).get("env"), "step")


def copy_with(original: T, /, **attributes: object) -> T:
    """A shallow copy of one env or wrapper, with some attributes changed."""
    changed = copy.copy(original)
    for name, value in attributes.items():
        object.__setattr__(changed, name, value)  # A wrapper would pass it on to the shared env.
    if hasattr(changed, "__dict__"):
        vars(changed).pop("_derived", None)
        vars(changed)["_copied_from"] = original  # Code compiled for the copy has its settings.
    return changed


def pose_arguments(rng: Key, q: ArrayLike, qd: ArrayLike) -> tuple[Key, Array, Array]:
    """The arguments of `reset_to` as arrays. A JAX pose starts JAX mode, as a JAX key does."""
    pose = jp.asarray(q, float), jp.asarray(qd, float)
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

    return reset_replacing(env, rng, "pipeline_init", pipeline_init)
