"""What every physics env does around its own `reset` and `step`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

import jumpylite as jp
from jumpylite._checks import key_batch_shape
from jumpylite._core import is_jax
from jumpylite._states import as_float, call_step, maybe_any, replace, select, settle, strong, tidy


def guard(cls: Any) -> Any:
    """Make the `reset` and `step` that `cls` defines check their key and report divergence."""
    for name, around in (("reset", _reset), ("step", _step)):
        if name in vars(cls):
            setattr(cls, name, tidy(_outermost(name, vars(cls)[name], around)))
    return cls


def _outermost(name: str, method: Callable[..., Any], around: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        # In a call through super(), the subclass has yet to finish the state.
        if getattr(type(self), name) is not guarded:
            return method(self, *args, **kwargs)
        return around(method, self, *args, **kwargs)

    return guarded


def _reset(method: Callable[..., Any], env: Any, rng: Any, *args: Any, **kwargs: Any) -> Any:
    if key_batch_shape(rng):
        raise ValueError(
            f"{name_of(env)} takes one key, got keys of shape {rng.shape}. To start them all "
            f"at once, pass batch_size={len(rng)} to envs.create, or use jax.vmap(env.reset)."
        )
    state = method(env, rng, *args, **kwargs)
    info = {**state.info, "diverged": as_float(_diverged(state))}
    reward, done = as_float(state.reward), as_float(state.done)
    return settle(replace(state, reward=reward, done=done, info=info), rng)


def _step(
    method: Callable[..., Any], env: Any, state: Any, action: Any, *args: Any, **kwargs: Any
) -> Any:
    new = call_step(method.__get__(env), state, action, *args, **kwargs)
    diverged = _diverged(new)
    if maybe_any(diverged):
        # The physics stood still, but the action may have put NaN into anything else.
        info = {name: _same_or(state.info.get(name), value) for name, value in new.info.items()}
        ended = replace(
            new,
            obs=state.obs,
            reward=jp.zeros_like(new.reward),
            done=jp.ones_like(new.done),
            metrics=jax.tree.map(jp.zeros_like, new.metrics),
            info=info,
        )
        new = select(diverged, ended, new)
    new.info["diverged"] = as_float(diverged)
    return strong(new) if is_jax(diverged) else new


def _same_or(old: Any, new: Any) -> Any:
    structure: Any = jax.tree.structure(old)
    return old if structure == jax.tree.structure(new) else new


def _diverged(state: Any) -> Any:
    physics = state.pipeline_state if hasattr(state, "pipeline_state") else state.data
    return getattr(physics, "diverged", False)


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
