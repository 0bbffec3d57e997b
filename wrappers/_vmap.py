"""A batch of envs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite import _noise
from jumpylite._checks import key_batch_shape, positive_int
from jumpylite._states import replace, tidy
from jumpylite.protocol import State, Wrapper
from jumpylite.wrappers import _inner


class VmapWrapper(Wrapper):
    """Run a batch of envs: states and actions gain a leading axis `N`.

    `reset` takes `N` keys. With `batch_size`, it also takes one key, and env `i` then starts from
    `jp.random.split(key, batch_size)[i]`. NumPy values run the envs one after another.
    """

    def __init__(self, env: Any, batch_size: int | None = None) -> None:
        super().__init__(env)
        self.batch_size = None if batch_size is None else positive_int("batch_size", batch_size)
        self._splits_key = batch_size is not None

    @tidy
    def reset(self, rng: Any) -> State:
        """Start `N` episodes."""
        keys = key_per_env(rng, self.batch_size)
        return jp.vmap(functools.partial(_inner.reset, self.env))(keys)

    @tidy
    def step(self, state: State, action: Any) -> State:
        """Step every env, with actions of shape `(N, action_size)`."""
        return step_each(jp.vmap(functools.partial(_inner.step, self.env)), state, action)


def key_per_env(rng: Any, size: int | None) -> Any:
    """Return `size` keys, from one key or from that many."""
    shape = key_batch_shape(rng)
    if not shape:
        if size is None:
            raise ValueError(
                f"A batched env without a batch_size takes one key per env, got a single key of "
                f"shape {rng.shape}. Pass jp.random.split(key, N), or give the env a batch_size."
            )
        return _noise.split(rng, size)
    if size not in (None, shape[0]):
        raise ValueError(
            f"A batch of {size} envs takes one key or {size} keys, got keys of shape {rng.shape}."
        )
    return rng


def step_each(mapped_step: Callable[[Any, Any], Any], state: Any, action: Any) -> Any:
    """Call a vmapped step, having checked that `action` has a row for each env in `state`."""
    if not np.ndim(state.done):
        raise ValueError("A batched env got the state of a single env. Use its own reset's state.")
    action = jp.asarray(action) if isinstance(action, list) else action
    size = len(state.done)
    for leaf in jax.tree.leaves(action):
        if np.shape(leaf)[:1] != (size,):
            raise ValueError(
                f"A batch of {size} envs takes one action per env, of shape ({size}, action_size), "
                f"got {np.shape(leaf)}."
            )

    # What outer code added for the whole batch, such as an epoch's number, goes around the vmap.
    def split(entries: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        shared = {
            name: value
            for name, value in entries.items()
            if any(np.shape(x)[:1] != (size,) for x in jax.tree.leaves(value))
        }
        return shared, {name: value for name, value in entries.items() if name not in shared}

    (shared_info, info), (shared_metrics, metrics) = split(state.info), split(state.metrics)
    new = mapped_step(replace(state, info=info, metrics=metrics), action)
    return replace(new, info=shared_info | new.info, metrics=shared_metrics | new.metrics)
