"""The env protocol: two pure functions, `reset` and `step`, and one `State`."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

import jumpylite as jp

__all__ = ["Env", "State", "Wrapper"]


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

    pipeline_state: Any
    obs: Any
    reward: Any
    done: Any
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    info: dict[str, Any] = dataclasses.field(default_factory=dict)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed."""
        # dataclasses.replace takes four times as long, and a wrapped step calls this often.
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        if len(copy.__dict__) != len(self.__dict__):
            unknown = sorted(changes.keys() - self.__dict__.keys())
            raise TypeError(f"State has no field {unknown[0]!r}. It has {', '.join(vars(self))}.")
        return copy

    def tree_replace(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with fields changed by dotted path, such as `'pipeline_state.qd'`."""
        return functools.reduce(lambda s, item: _replace_path(s, *item), changes.items(), self)


def _replace_path(node: Any, path: str, value: Any) -> Any:
    name, _, rest = path.partition(".")
    if rest:
        value = _replace_path(getattr(node, name), rest, value)
    return node.replace(**{name: value})


class Env(abc.ABC):
    """Base class of envs. Define `reset`, `step` and `action_size`.

    An env is a pytree without leaves, so it can be an argument of a jitted function. It is told
    apart by identity: to change an env's settings, make a new one. To register a subclass as a
    pytree of your own, declare it with `class Mine(Env, static=False)`.
    """

    action_size: int

    _static = True

    def __init_subclass__(cls, static: bool | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._static = cls._static if static is None else static
        if cls._static:
            jax.tree_util.register_static(cls)

    @abc.abstractmethod
    def reset(self, rng: Any) -> State:
        """Start an episode from a key, raw `(2,)` or typed `()`. A NumPy key runs NumPy."""

    @abc.abstractmethod
    def step(self, state: State, action: Any) -> State:
        """Return the state that follows an action of shape `(action_size,)`."""

    # These two are cached properties so that a subclass may also assign them in __init__.
    @functools.cached_property
    def observation_size(self) -> Any:
        """The length of one observation; for a dict observation, a dict of shapes."""
        obs = self.reset(jp.random.PRNGKey(0)).obs
        if isinstance(obs, Mapping):
            return jax.tree.map(np.shape, obs)
        return np.shape(obs)[-1] if np.ndim(obs) else 1

    @functools.cached_property
    def action_range(self) -> tuple[Any, Any]:
        """The bounds `(low, high)` of an action, each `(action_size,)`; -1 and 1 by default."""
        return -jp.ones(self.action_size), jp.ones(self.action_size)

    @property
    def unwrapped(self) -> Any:
        """The env beneath all wrappers."""
        return self


class Wrapper(Env):
    """Base class of wrappers. Whatever a subclass does not define comes from `env`.

    `env` is any object with brax's `reset` and `step`.
    """

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, rng: Any) -> State:
        """Reset the wrapped env."""
        return self.env.reset(rng)

    def step(self, state: State, action: Any) -> State:
        """Step the wrapped env."""
        return self.env.step(state, action)

    @functools.cached_property
    def observation_size(self) -> Any:
        """The wrapped env's observation size, without batch axes."""
        return self.env.observation_size

    @functools.cached_property
    def action_range(self) -> tuple[Any, Any]:
        """The wrapped env's bounds `(low, high)`, or -1 and 1 if it states none."""
        return getattr(self.env, "action_range", None) or super().action_range

    @property
    def unwrapped(self) -> Any:
        """The env beneath all wrappers."""
        return getattr(self.env, "unwrapped", self.env)

    def __getattr__(self, name: str) -> Any:
        # copy and pickle look up their hooks on an instance that has no `env` yet.
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)
