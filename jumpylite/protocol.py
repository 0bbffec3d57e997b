"""The env protocol: two pure functions, `reset` and `step`, and one `State`."""

import abc
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._env import settings
from jumpylite._env.copies import (
    ALREADY_DRAWN,
    copy_with,
    has_drawn_its_models,
    is_wrapper,
    pose_arguments,
    refuse_wrappers_with_model,
)
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree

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


class Env(abc.ABC):
    """Base class of envs. Define `reset`, `step` and `action_size`.

    An env is a pytree without leaves, so it can be an argument of a jitted function. To register
    a subclass as a pytree of your own, declare it with `class Mine(Env, static=False)`.
    """

    action_size: int
    # The bounds `(low, high)` of an observation, each shaped as it is, or None if there are none.
    observation_range: tuple[PyTree, PyTree] | None = None

    _static = True

    def __init_subclass__(cls, static: bool | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        cls._static = cls._static if static is None else static
        if cls._static:
            jax.tree_util.register_static(cls)

    def __setattr__(self, name: str, value: object) -> None:
        # `envs.create` leaves this check, for a new attribute named like one of its arguments.
        if (check := vars(self).get("_check_new_attribute")) and name not in vars(self):
            check(self, name)
        settings.change(self, name, value, self._traced_with())
        super().__setattr__(name, value)

    def _traced_with(self) -> Iterable[object]:
        """Other envs whose being traced shows that this one has been."""
        return ()

    @abc.abstractmethod
    def reset(self, rng: Key) -> State:
        """Start an episode from a key, raw `(2,)` or typed `()`. A NumPy key runs NumPy."""

    @abc.abstractmethod
    def step(self, state: State, action: Array) -> State:
        """Return the state that follows an action of shape `(action_size,)`."""

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Start an episode at the positions `q` `(nq,)` with the velocities `qd` `(nv,)`."""
        raise _cannot_start_at_a_pose(self)

    @settings.derived
    def observation_size(self) -> PyTree:
        """The length of one observation; for a dict observation, a dict of shapes."""
        obs = self.reset(jp.random.PRNGKey(0)).obs
        if isinstance(obs, Mapping):
            return jax.tree.map(np.shape, obs)
        return np.shape(obs)[-1] if np.ndim(obs) else 1

    @settings.derived
    def action_range(self) -> tuple[Array, Array]:
        """The bounds `(low, high)` of an action, each `(action_size,)`; -1 and 1 by default."""
        return -jp.ones(self.action_size), jp.ones(self.action_size)

    @property
    def unwrapped(self) -> Any:
        """The env beneath all wrappers."""
        return self


class Wrapper(Env, settings.Constructed):
    """Base class of wrappers. Whatever a subclass does not define comes from `env`.

    `env` is any object with brax's `reset` and `step`. Once the wrapper is made, assigning to a
    setting that comes from `env`, such as `sys`, assigns to it there.

    Attributes:
        wrapper_role: what a class does for a stack, if other wrappers and the rollouts must know
            it: `'time_limit'`, `'auto_reset'`, `'batch'` or `'randomization'`.
        keeps_observations: true in a class that has its own `reset` or `step` and no role, but
            leaves observations as they are, so that the env's `observation_range` still holds.
    """

    wrapper_role: ClassVar[Role | None] = None
    keeps_observations: ClassVar[bool] = False

    def __init__(self, env: EnvLike) -> None:
        self.env: Any = env  # It may have any attribute, and a wrapper passes them all on.

    def reset(self, rng: Key) -> State:
        """Reset the wrapped env."""
        return self.env.reset(rng)

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Run this wrapper's `reset`, with the env beneath starting at `q` and `qd`.

        A batch takes one pose for all its envs, or `q` `(N, nq)` and `qd` `(N, nv)`.
        """
        rng, q, qd = pose_arguments(rng, q, qd)
        return _reset_wrapper_to(self, rng, q, qd)

    def step(self, state: State, action: Array) -> State:
        """Step the wrapped env."""
        return self.env.step(state, action)

    @settings.passed_on
    def observation_size(self) -> PyTree:
        """The wrapped env's observation size, without batch axes."""
        return self.env.observation_size

    @settings.passed_on
    def action_range(self) -> tuple[Array, Array]:
        """The wrapped env's bounds `(low, high)`, or -1 and 1 if it states none."""
        return getattr(self.env, "action_range", None) or super().action_range

    @settings.passed_on
    def observation_range(self) -> tuple[PyTree, PyTree] | None:
        """The wrapped env's bounds `(low, high)`, or None if this wrapper may change them."""
        cls, env = type(self), self.env
        # Not inherited, because a subclass may do anything.
        declared = vars(cls).get("wrapper_role") or vars(cls).get("keeps_observations")
        keeps = declared or (cls.reset is Wrapper.reset and cls.step is Wrapper.step)
        # Another library's wrapper would pass the question on, whatever it does to observations.
        answers = not is_wrapper(env) or _holds(env, "observation_range")
        return getattr(env, "observation_range", None) if keeps and answers else None

    @property
    def unwrapped(self) -> Any:
        """The env beneath all wrappers."""
        return getattr(self.env, "unwrapped", self.env)

    def __getattr__(self, name: str) -> Any:
        # copy and pickle look up their hooks on an instance that has no `env` yet.
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: object) -> None:
        # A wrapper may state its own action size, and have its own attributes and methods.
        own = _holds(self, name) or name == "action_size"
        if own or name.startswith("_") or "_constructed" not in vars(self):
            return super().__setattr__(name, value)
        holder = self.env
        while is_wrapper(holder) and not _holds(holder, name):
            if name == "sys" and has_drawn_its_models(holder):
                raise AttributeError(ALREADY_DRAWN)
            holder = holder.env
        if not hasattr(holder, name) and (check := getattr(self.env, "_check_new_attribute", None)):
            check(self, name)
        # A function replaces one that the env holds, but a method is this wrapper's to override.
        if not hasattr(holder, name) or (callable(value) and name not in vars(holder)):
            return super().__setattr__(name, value)
        if name == "sys":
            refuse_wrappers_with_model(self)
        vars(self).pop("_derived", None)
        # Another library's env or wrapper does not do this for itself.
        settings.change(holder, name, value, (self, self.unwrapped))
        setattr(holder, name, value)


def _holds(layer: object, name: str) -> bool:
    """Whether this wrapper has the attribute itself, and does not get it from its env."""
    return name in vars(layer) or hasattr(type(layer), name)


class StartingAt(Wrapper):
    """Turns `reset` into `reset_to`, so that the wrapper around it needs no code for that."""

    def __init__(self, env: EnvLike, q: Array, qd: Array) -> None:
        super().__init__(env)
        self._start = q, qd
        self.resets: list[None] = []  # A list, so that a copy of this wrapper counts too.

    def reset(self, rng: Key) -> State:
        env = self.env
        self.resets.append(None)
        # Ask the class, because another library's wrapper would pass the question on.
        if hasattr(type(env), "reset_to"):
            return env.reset_to(rng, *self._start)
        if not is_wrapper(env):
            raise _cannot_start_at_a_pose(env)
        return _reset_wrapper_to(env, rng, *self._start)


def _reset_wrapper_to(wrapper: PyTree, rng: Key, q: Array, qd: Array) -> State:
    beneath = StartingAt(wrapper.env, q, qd)
    state = copy_with(wrapper, env=beneath).reset(rng)
    if not beneath.resets:
        raise NotImplementedError(
            f"reset_to hands the pose to self.env.reset, but {type(wrapper).__name__}.reset does "
            "not call that. Call it there, or define reset_to(self, rng, q, qd) in that class."
        )
    return state


def _cannot_start_at_a_pose(env: object) -> NotImplementedError:
    return NotImplementedError(
        f"{type(env).__name__} cannot start from a given pose. Define reset_to(self, rng, q, qd) "
        "in that class. For one of brax's envs, use jumpylite.interop.brax.adapt(env)."
    )
