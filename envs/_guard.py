"""What every physics env does around its own `reset` and `step`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._checks import key_batch_shape
from jumpylite._core import is_jax
from jumpylite._states import as_float, call_step, maybe_any, replace, select, settle, strong, tidy
from jumpylite.protocol import Env


def guard(cls: Any) -> Any:
    """Make the `reset` and `step` of `cls` check their key and report divergence."""
    for name, around in (("reset", _reset), ("step", _step)):
        method = getattr(cls, name)
        if not _is_guarded(method) and not getattr(method, "__isabstractmethod__", False):
            setattr(cls, name, tidy(_outermost(name, method, around)))
    return cls


class GuardedEnv(Env):
    """An env whose subclasses are all guarded."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        guard(cls)


def _is_guarded(method: Any) -> bool:
    return getattr(method, "_guarded", None) is method


def _outermost(name: str, method: Callable[..., Any], around: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        # In a call through super(), the subclass has yet to finish the state.
        if getattr(type(self), name) is not guarded:
            return method(self, *args, **kwargs)
        return around(method, self, *args, **kwargs)

    guarded._guarded = guarded  # type: ignore[attr-defined]
    return guarded


def _reset(method: Callable[..., Any], env: Any, *args: Any, **kwargs: Any) -> Any:
    rng: Any = next(iter((*args, *kwargs.values())), None)  # A subclass may name it as it likes.
    if key_batch_shape(rng):
        raise ValueError(
            f"{name_of(env)} takes one key, got keys of shape {rng.shape}. To start them all "
            f"at once, pass batch_size={len(rng)} to envs.create, or use jax.vmap(env.reset)."
        )
    state = method(env, *args, **kwargs)
    info = {**state.info, "diverged": as_float(_diverged(state))}
    reward, done = as_float(state.reward), as_float(state.done)
    return settle(replace(state, reward=reward, done=done, info=info), rng)


def _step(
    method: Callable[..., Any], env: Any, state: Any, action: Any, *args: Any, **kwargs: Any
) -> Any:
    new = call_step(method.__get__(env), state, action, *args, **kwargs)
    diverged = _diverged(new)
    if maybe_any(diverged):
        # The physics stood still, so the observation is the last good one. But the action may
        # have put NaN into it, or into anything else.
        ended = replace(
            jax.tree.map(_finite, new, is_leaf=_is_physics),
            reward=jp.zeros_like(new.reward),
            done=jp.ones_like(new.done),
            metrics=jax.tree.map(jp.zeros_like, new.metrics),
        )
        new = select(diverged != 0, ended, new)
    new.info["diverged"] = as_float(diverged)
    return strong(new) if is_jax(diverged) else new


def _finite(x: Any) -> Any:
    if hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, np.floating):
        return jp.where(jp.isfinite(x), x, 0)
    return x


def _is_physics(node: Any) -> bool:
    return isinstance(node, physics.State)


def _diverged(state: Any) -> Any:
    data = state.pipeline_state if hasattr(state, "pipeline_state") else state.data
    if _is_physics(data):
        return data.diverged
    flags = [x.diverged for x in jax.tree.leaves(data, is_leaf=_is_physics) if _is_physics(x)]
    return jp.stack([flag.max() for flag in flags]).max() if flags else False


def name_of(env: Any) -> str:
    """The name by which errors refer to `env`: a task's is that of its file."""
    package, _, module = type(env).__module__.rpartition(".")
    return module if package == __package__ else type(env).__name__


def checked_action(env: Any, action: Any, size: int) -> Any:
    """Return `action` as a float array, having checked that its shape is `(size,)`."""
    action = as_float(action)
    if action.shape != (size,):
        message = f"{name_of(env)} takes an action of shape {(size,)}, got {action.shape}."
        if action.shape[1:] == (size,):
            message += (
                f" To step {len(action)} envs at once, pass batch_size={len(action)} to "
                "envs.create, or use jax.vmap(env.step)."
            )
        raise ValueError(message)
    return action
