"""Copies of a stack of wrappers with something else at the bottom."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any


def is_wrapper(env: Any) -> bool:
    """Whether `env` holds another env as `env.env`, as our wrappers and brax's do."""
    return hasattr(getattr(env, "__dict__", {}).get("env"), "step")


def with_base(env: Any, change: Callable[[Any], Any]) -> Any:
    """Copy the wrappers of `env`, ours or brax's, around `change(innermost env)`."""
    if not is_wrapper(env):
        return change(env)
    wrapper = copy.copy(env)
    wrapper.env = with_base(env.env, change)
    return wrapper


def with_sys(env: Any, sys: Any) -> Any:
    """A shallow copy of `env` that simulates `sys`. Other users of `env` see no change."""

    def change(base: Any) -> Any:
        base = copy.copy(base)
        base.sys = sys
        return base

    return with_base(env, change)


def sys_of(env: Any) -> Any:
    """The model that `env` simulates."""
    if not hasattr(env, "sys"):
        name = type(getattr(env, "unwrapped", env)).__name__
        raise TypeError(f"Only an env with a `sys` can be randomized, and {name} has none.")
    return env.sys
