"""Operations on the states of any brax-style env, whatever their class."""

import dataclasses
from collections.abc import Container, Mapping

import jax

from jumpylite._core import is_jax
from jumpylite._core.leaves import (
    AnyState,
    as_float,
    copy_containers,
    maybe_any,
    settle,
    strong,
)
from jumpylite._util.types import Array, Key, PyTree, StateLike


def replace(state: PyTree, **changes: PyTree) -> PyTree:
    """Copy a brax state, a named tuple or a dataclass with some fields changed."""
    method = getattr(state, "replace", None) or getattr(state, "_replace", None)
    return method(**changes) if method else dataclasses.replace(state, **changes)


def without_info(state: AnyState, names: Container[str]) -> AnyState:
    """A copy of `state` whose `info` lacks these keys."""
    return replace(state, info={name: x for name, x in state.info.items() if name not in names})


def with_rows(entries: Mapping[str, PyTree], size: int) -> dict[str, PyTree]:
    """The entries that have a row for each of `size` envs. The batch shares the others."""
    return {
        name: value
        for name, value in entries.items()
        if all(getattr(x, "shape", ())[:1] == (size,) for x in jax.tree.leaves(value))
    }


def after_reset(state: AnyState, rng: Key) -> AnyState:
    """Put in order what any env's `reset` returned: float flags, and the key's backend."""
    return settle(replace(state, reward=as_float(state.reward), done=as_float(state.done)), rng)


def before_step(state: AnyState) -> AnyState:
    """A copy of `state` for a `step` that may update its dicts in place, as brax's envs do."""
    obs, metrics, info = map(copy_containers, (state.obs, state.metrics, state.info))
    return replace(state, obs=obs, metrics=metrics, info=info)


def after_step(new: AnyState, old: AnyState) -> AnyState:
    """Put in order what any env's `step` made of `old`.

    The result has float `reward` and `done`, keeps the keys that outer code added to `info` and
    `metrics`, and has dicts of its own, which the caller may fill in.
    """
    new = replace(
        new,
        reward=as_float(new.reward),
        done=as_float(new.done),
        metrics={**old.metrics, **new.metrics},
        info={**old.info, **new.info},
    )
    return strong(new) if is_jax(old.done) else new


def endings(state: StateLike) -> tuple[Array, Array]:
    """Where the env itself has just ended an episode, and where a time limit has."""
    done = state.done != 0
    if not maybe_any(done):
        return done, done
    truncated = done & (state.info.get("truncation", 0) != 0)
    return done ^ truncated, truncated


def physics_of(state: PyTree) -> PyTree:
    """The physics in an env's state, under brax's name for it or under Playground's, or None."""
    return getattr(state, "pipeline_state", getattr(state, "data", None))


def with_physics(state: AnyState, physics: PyTree) -> AnyState:
    """A copy of `state` with `physics` where `physics_of` finds it."""
    name = "pipeline_state" if hasattr(state, "pipeline_state") else "data"
    return replace(state, **{name: physics})
