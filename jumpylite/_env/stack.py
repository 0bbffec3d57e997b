"""How to rebuild, reset and step a stack of wrappers, ours or another library's."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import mujoco
import numpy as np

from jumpylite._core.leaves import unshared
from jumpylite._env import settings
from jumpylite._env.copies import copy_with
from jumpylite._env.description import (
    PEERS_STARTS,
    Declaration,
    describe,
    is_ours,
    is_wrapper,
    layers,
)
from jumpylite._env.guard import Guard
from jumpylite._env.states import State, after_reset, after_step, before_step, replace, without_info
from jumpylite._env.wrapper import Wrapper
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, EnvLike, Key, PyTree

AnyEnv = TypeVar("AnyEnv", bound=EnvLike)
Step = Callable[[State, Array], State]

_BRAX_BACKENDS = ("generalized", "spring", "positional")
_BRAX_CURE = (
    "brax's generalized, spring and positional backends do not run on this version of MuJoCo. Use "
    "jumpylite.interop.brax.adapt(env), which puts the env on jumpylite's engines."
)


def rebuild(env: Any, change: Callable[[Any], EnvLike]) -> Any:
    """Put `change(x)` in the place of the innermost env, and then of each wrapper around it.

    `env` is left as it was: a wrapper is copied if anything inside it has changed.
    """
    if is_wrapper(env) and (inner := rebuild(env.env, change)) is not env.env:
        env = copy_with(env, env=inner)
    return change(env)


def swapped(env: EnvLike, layer: Wrapper, other: EnvLike) -> EnvLike:
    """A view of `env` with `other` in the place of its wrapper `layer`."""
    return rebuild(env, lambda x: other if x is layer else x)


def with_inside(env: EnvLike, layer: Wrapper, inner: EnvLike) -> EnvLike:
    """A view of `env` in which its wrapper `layer` holds `inner`."""
    return swapped(env, layer, copy_with(layer, env=inner))


def with_batch_outside(env: EnvLike) -> EnvLike | None:
    """A view of `env` with its batch outermost, if only our time limit and auto-reset hold that.

    Those two treat each env alone, so they give the same states on either side of the batch,
    unless the limit has a length for each env.
    """
    for layer in layers(env):
        role = layer._declaration.role if is_ours(layer) else None
        if role == "batch":
            return copy_with(layer, env=swapped(env, layer, layer.env))
        if role != "auto_reset" and (role != "time_limit" or np.ndim(layer.episode_length)):
            break
    return None


def with_base(env: AnyEnv, change: Callable[[Any], EnvLike]) -> AnyEnv:
    """The wrappers of `env` around `change(innermost env)`."""
    return rebuild(env, lambda x: x if is_wrapper(x) else change(x))


def with_sys(env: EnvLike, sys: PyTree) -> EnvLike:
    """A shallow copy of `env` that simulates `sys`. Other users of `env` see no change."""
    return with_base(env, lambda base: copy_with(base, sys=sys))


def in_episode(env: EnvLike, state: State) -> EnvLike:
    """A view of the single env `env` with the model that was drawn for the episode of `state`."""
    return rebuild(env, lambda x: x._in_episode(state) if isinstance(x, Layer) else x)


def reset(env: EnvLike, rng: Key) -> State:
    """Reset any env. The result has arrays of the key's backend, and float `reward` and `done`."""
    key_batch_shape(rng)
    if _keeps_the_rules(env, env.reset):
        return env.reset(rng)
    try:
        with settings.running(env):
            state = after_reset(env.reset(rng), rng)
    except AttributeError as error:
        # brax's own physics asks a model for fields that MuJoCo has dropped.
        outdated = getattr(env, "backend", None) if isinstance(error.obj, mujoco.MjModel) else None
        if outdated in _BRAX_BACKENDS and _BRAX_CURE not in getattr(error, "__notes__", ()):
            error.add_note(_BRAX_CURE)
        raise
    settings.note_trace(env, state)
    return state


def stepper(env: EnvLike) -> Step:
    """The step of any env, which leaves its input alone and returns what `after_step` does.

    For our own envs and wrappers that is `env.step` itself, so no frame comes in between.
    """
    step = env.step
    return step if _keeps_the_rules(env, step) else functools.partial(_protected_step, env)


def _protected_step(env: EnvLike, state: State, action: Array) -> State:
    with settings.running(env):
        new = after_step(env.step(before_step(state), unshared(action)), state)
    settings.note_trace(env, new)
    return new


def _keeps_the_rules(env: EnvLike, method: object) -> bool:
    function = getattr(method, "__func__", None)
    return isinstance(function, Guard) or (function is not None and is_ours(env))


class Layer(Wrapper):
    """The direct base of our wrappers, which return states as `reset` and `stepper` do."""

    _declaration = Declaration()
    _is_ours = _passive = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._is_ours = Layer in cls.__bases__

    def reset(self, rng: Key) -> State:
        """Reset the wrapped env."""
        return reset(self.env, rng)

    def step(self, state: State, action: Array) -> State:
        """Step the wrapped env."""
        return stepper(self.env)(state, action)

    def _in_episode(self, state: State) -> EnvLike:
        """What stands for this wrapper in the episode of `state`, with nothing left to draw."""
        return self

    def _traced_with(self) -> Iterator[object]:
        return (layer.env for layer in layers(self))

    def _reset_beneath(self, rng: Key) -> State:
        """Reset the wrapped env, which must leave this wrapper its keys of `info`."""
        state = reset(self.env, rng)
        self._claim(self._declaration.keys, state.info, "info")
        return state

    def _step_beneath(self, state: State, action: Array, **raw: PyTree) -> State:
        """Step the wrapped env, with the `raw` fields and without this wrapper's keys of `info`."""
        # Only the state can tell of a wrapper that is outside.
        starts = state.info.keys() & PEERS_STARTS
        if starts and not starts <= describe(self.env).owners.keys():
            raise ValueError(
                f"{type(self).__name__} is inside the auto-reset of brax or MuJoCo Playground, "
                "which would start later episodes with what it holds of the last. Put it "
                "outside that auto-reset, or use jumpylite's: for a brax trainer, pass "
                "wrap_env_fn=wrappers.wrap."
            )
        # Another library's batch would map over running statistics, which have no row for each env.
        state = without_info(state, self._declaration.keys)
        return stepper(self.env)(replace(state, **raw), action)

    def _has_final_obs(self, state: State) -> bool:
        """Whether that key is from an auto-reset beneath, and not the env's or an outer one's."""
        return "final_obs" in state.info and bool(describe(self.env).auto_resets)

    def _claim(self, names: Iterable[str], taken: Mapping[str, PyTree], field: str) -> None:
        """Raise if the env already uses one of the keys that this wrapper is about to write."""
        for name in names:
            if name in taken:
                raise ValueError(
                    f"{type(self).__name__} needs the key {name!r}, but the env already has "
                    f"{field}[{name!r}]. Rename the env's key. If the env has this wrapper "
                    "already, as one from envs.create may, wrap the bare env from "
                    "envs.get_environment instead."
                )
