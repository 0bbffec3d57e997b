"""The scan for whole episodes: it counts their steps, cuts them short and starts the next."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import jumpylite as jp
from jumpylite._checks import key_batch_shape
from jumpylite._states import maybe_any, replace, select
from jumpylite.rollouts._collection.layers import layers, outside_auto_reset
from jumpylite.rollouts._collection.scan import Loop, begin
from jumpylite.rollouts._collection.stopwatch import Timer, untimed
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.wrappers import AutoResetWrapper

_RESTART_STREAM = 0x7E5E7004


class Running(NamedTuple):
    """The episodes under way: each env's steps so far, and the key that started it."""

    state: Any
    memory: Any
    age: Any
    key: Any


def start(env: Any, policy: Policy, key: Any) -> Running:
    """Begin an episode in every env."""
    state, memory = begin(env, policy, key)
    batch = np.shape(state.done)
    if len(batch) > 1:
        raise ValueError(
            f"Episodes come from one env or a batch of shape (N,), got the batch shape {batch}. "
            f"Use one batch of {math.prod(batch)} envs."
        )
    return Running(state, memory, jp.zeros_like(state.done, np.int32), _key_per_env(key, batch))


def advance(
    env: Any,
    policy: Policy,
    key: Any,
    running: Running,
    first_step: Any,
    max_timestep: Any,
    *,
    num_steps: int,
    report: Callable[..., dict[str, Any]],
    timer: Timer = untimed,
) -> tuple[Running, dict[str, Any]]:
    """Take `num_steps` steps, and stack `report(env, before, state after, record)` of each.

    Beside it come `age`, the episode's steps before this one, and the three end flags.
    """
    loop = Loop(env, policy, key, running.age.shape, timer)
    resets_itself = "final_obs" in running.state.info
    draws_starts = resets_itself and "reset_key" in running.state.info
    may_end_unseen = draws_starts and bool(outside_auto_reset(env))
    kept = [name for x in layers(env) if isinstance(x, AutoResetWrapper) for name in x._keep]

    def restart(now: Running, mask: Any, step_key: Any) -> Running:
        new_key = jp.random.fold_in(step_key, _RESTART_STREAM)
        if resets_itself and not draws_starts:
            new_key = key  # This env replays its first start.
        elif key_batch_shape(key):
            new_key = _key_per_env(new_key, mask.shape)
        with timer("env"):
            fresh = start(env, policy, new_key)
        info = fresh.state.info | {name: now.state.info[name] for name in kept}
        return select(mask, fresh._replace(state=replace(fresh.state, info=info)), now)

    def body(before: Running, step_key: Any, noise: Any) -> tuple[Running, dict[str, Any]]:
        state, memory, record = loop.step(before.state, before.memory, noise)
        done = record["terminated"] | record["truncated"]
        after = Running(state, memory, jp.where(done, 0, before.age + 1), before.key)
        if draws_starts and maybe_any(done):
            drawn = _key_per_env(state.info["reset_key"], done.shape)
            after = after._replace(key=select(done, drawn, before.key))
        stale = None if resets_itself else done
        if may_end_unseen:  # The auto-reset drew no new key, so it did not see this end.
            same = raw_key(state.info["reset_key"]) == raw_key(before.state.info["reset_key"])
            stale = done & same.all(axis=-1)
        if max_timestep is not None:
            cut = after.age >= max_timestep
            record["truncated"] = record["truncated"] | cut
            stale = cut if stale is None else stale | cut
        if stale is not None:
            after = jp.cond(stale.any(), lambda x: restart(x, stale, step_key), lambda x: x, after)
        flags = {name: record[name] for name in ("terminated", "truncated", "diverged")}
        return after, {"age": before.age, **flags, **report(env, before, state, record)}

    return loop.scan(body, running, first_step, num_steps)


def _key_per_env(key: Any, batch: tuple[int, ...]) -> Any:
    # A batched env that takes one key splits it like this, in brax too.
    return key if key_batch_shape(key) == batch else jp.random.split(key, batch)


def raw_key(key: Any) -> Any:
    """The uint32 words of raw or typed keys."""
    return key if key.dtype == np.uint32 else jax.random.key_data(key)
