"""`State`, and operations on the states of any brax-style env, whatever their class."""

import dataclasses
import functools
import warnings
from collections.abc import Container, Mapping
from typing import Self

import jax

from jumpylite import physics
from jumpylite._core import is_jax
from jumpylite._core.leaves import AnyState, as_float, copy_containers, maybe_any, settle, strong
from jumpylite._util.types import Array, Key, PyTree, StateLike


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """Everything about an env at one moment, as a pytree. A batch adds leading axes.

    Attributes:
        pipeline_state: the physics, or whatever else the env steps.
        obs: an array `(observation_size,)`, or a dict of arrays.
        reward: a float `()`.
        done: a float `()`, 1 on the step that ends an episode.
        metrics: floats `()` that describe the last step, such as the terms of the reward.
        info: anything else the env and its wrappers carry from step to step.
    """

    pipeline_state: PyTree
    obs: PyTree
    reward: Array
    done: Array
    metrics: dict[str, PyTree] = dataclasses.field(default_factory=dict)
    info: dict[str, PyTree] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        _warn_if_stale(self.pipeline_state)

    def replace(self, **changes: PyTree) -> Self:
        """Return a copy with the given fields changed."""
        # dataclasses.replace takes four times as long, and a wrapped step calls this often.
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        if len(copy.__dict__) != len(self.__dict__):
            unknown = sorted(changes.keys() - self.__dict__.keys())
            raise TypeError(f"State has no field {unknown[0]!r}. It has {', '.join(vars(self))}.")
        if "pipeline_state" in changes:
            _warn_if_stale(copy.pipeline_state)
        return copy

    def tree_replace(self, changes: Mapping[str, PyTree]) -> Self:
        """Return a copy with fields changed by dotted path, such as `'pipeline_state.qd'`."""
        return functools.reduce(lambda s, item: _replace_path(s, *item), changes.items(), self)


def _warn_if_stale(data: PyTree) -> None:
    if isinstance(data, physics.State) and data.is_stale:
        warnings.warn(
            "This pipeline_state has a new q, but xpos and its other derived fields still "
            "describe the old pose, so the next reward may be wrong. Call env.reset_to(key, q, "
            "qd), or pass the pipeline state through physics.forward(env.sys, pipeline_state).",
            stacklevel=3,
        )


def _replace_path(node: PyTree, path: str, value: PyTree) -> PyTree:
    name, _, rest = path.partition(".")
    if rest:
        value = _replace_path(getattr(node, name), rest, value)
    return node.replace(**{name: value})


def replace(state: PyTree, **changes: PyTree) -> PyTree:
    """Copy a brax state, a named tuple or a dataclass with some fields changed."""
    method = getattr(state, "replace", None) or getattr(state, "_replace", None)
    return method(**changes) if method else dataclasses.replace(state, **changes)


def with_info(state: AnyState, entries: Mapping[str, PyTree]) -> AnyState:
    """A copy of `state` whose `info` has these entries too."""
    return replace(state, info={**state.info, **entries})


def without_info(state: AnyState, names: Container[str]) -> AnyState:
    """A copy of `state` whose `info` lacks these keys."""
    return replace(state, info={name: x for name, x in state.info.items() if name not in names})


def info_of(state: StateLike, names: Container[str]) -> dict[str, PyTree]:
    """The entries of `state.info` that have these keys."""
    return {name: x for name, x in state.info.items() if name in names}


def require(state: StateLike, name: str) -> None:
    """Raise if a wrapper's own key is missing from the state that it is given."""
    if name not in state.info:
        raise ValueError(f"This state is not from this env's reset: it lacks info[{name!r}].")


def with_rows(entries: Mapping[str, PyTree], size: int) -> dict[str, PyTree]:
    """The entries that a `vmap` over `size` envs can take. It gives back those it does not use."""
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


def with_physics(state: AnyState, data: PyTree) -> AnyState:
    """A copy of `state` with `data` where `physics_of` finds it."""
    name = "pipeline_state" if hasattr(state, "pipeline_state") else "data"
    return replace(state, **{name: data})
