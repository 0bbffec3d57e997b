"""The env protocol: two pure functions, `reset` and `step`, and one `State`."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np

import jumpylite as jp
from jumpylite._types import Array, EnvLike, Key, PyTree

__all__ = ["Env", "State", "Wrapper"]

Role = Literal["time_limit", "auto_reset", "batch", "randomization"]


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

    def replace(self, **changes: PyTree) -> Self:
        """Return a copy with the given fields changed."""
        # dataclasses.replace takes four times as long, and a wrapped step calls this often.
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        if len(copy.__dict__) != len(self.__dict__):
            unknown = sorted(changes.keys() - self.__dict__.keys())
            raise TypeError(f"State has no field {unknown[0]!r}. It has {', '.join(vars(self))}.")
        return copy

    def tree_replace(self, changes: Mapping[str, PyTree]) -> Self:
        """Return a copy with fields changed by dotted path, such as `'pipeline_state.qd'`."""
        return functools.reduce(lambda s, item: _replace_path(s, *item), changes.items(), self)


def _replace_path(node: PyTree, path: str, value: PyTree) -> PyTree:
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

    def __init_subclass__(cls, static: bool | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        cls._static = cls._static if static is None else static
        if cls._static:
            jax.tree_util.register_static(cls)

    @abc.abstractmethod
    def reset(self, rng: Key) -> State:
        """Start an episode from a key, raw `(2,)` or typed `()`. A NumPy key runs NumPy."""

    @abc.abstractmethod
    def step(self, state: State, action: Array) -> State:
        """Return the state that follows an action of shape `(action_size,)`."""

    # These two are cached properties so that a subclass may also assign them in __init__.
    @functools.cached_property
    def observation_size(self) -> PyTree:
        """The length of one observation; for a dict observation, a dict of shapes."""
        obs = self.reset(jp.random.PRNGKey(0)).obs
        if isinstance(obs, Mapping):
            return jax.tree.map(np.shape, obs)
        return np.shape(obs)[-1] if np.ndim(obs) else 1

    @functools.cached_property
    def action_range(self) -> tuple[Array, Array]:
        """The bounds `(low, high)` of an action, each `(action_size,)`; -1 and 1 by default."""
        return -jp.ones(self.action_size), jp.ones(self.action_size)

    @property
    def unwrapped(self) -> Any:
        """The env beneath all wrappers."""
        return self


class Wrapper(Env):
    """Base class of wrappers. Whatever a subclass does not define comes from `env`.

    `env` is any object with brax's `reset` and `step`.

    Attributes:
        wrapper_role: what a class does for a stack, if other wrappers and the rollouts must know
            it: `'time_limit'`, `'auto_reset'`, `'batch'` or `'randomization'`.
    """

    wrapper_role: ClassVar[Role | None] = None

    def __init__(self, env: EnvLike) -> None:
        self.env: Any = env  # It may have any attribute, and a wrapper passes them all on.

    def reset(self, rng: Key) -> State:
        """Reset the wrapped env."""
        return self.env.reset(rng)

    def step(self, state: State, action: Array) -> State:
        """Step the wrapped env."""
        return self.env.step(state, action)

    @functools.cached_property
    def observation_size(self) -> PyTree:
        """The wrapped env's observation size, without batch axes."""
        return self.env.observation_size

    @functools.cached_property
    def action_range(self) -> tuple[Array, Array]:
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
