"""The scan for whole episodes: it counts their steps, cuts them short and starts the next."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core.leaves import maybe_any, on_host, select
from jumpylite._env import kept_keys, stack
from jumpylite._env.carry_over import continuing
from jumpylite._env.restarts import restart
from jumpylite._env.states import replace
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree, Shape
from jumpylite._xla.noise import spare
from jumpylite.protocol import State
from jumpylite.rollouts._collection import full_reset
from jumpylite.rollouts._collection.final_obs import has_unseen_wrappers, with_inside
from jumpylite.rollouts._collection.scan import Loop, Record, begin, blank
from jumpylite.rollouts._collection.stopwatch import Timer, untimed
from jumpylite.rollouts._policies.policy import Policy
from jumpylite.wrappers import AutoResetWrapper

_RESTART_STREAM = 0x7E5E7004
FLAGS = ("terminated", "truncated", "diverged")


class Running(NamedTuple):
    """The episodes under way: each env's steps so far, and the raw key that started it."""

    state: State
    memory: PyTree
    age: Array
    key: Key


# What to keep of a step: `report(env, before, state after, record)`.
Report = Callable[[EnvLike, Running, State, Record], Record]


def start(env: EnvLike, policy: Policy, key: Key) -> Running:
    """Begin an episode in every env."""
    state, memory = begin(_keyed(env)[0], policy, key)
    batch = np.shape(state.done)
    if len(batch) > 1:
        raise ValueError(
            f"Episodes come from one env or a batch of shape (N,), got the batch shape {batch}. "
            f"Use one batch of {math.prod(batch)} envs."
        )
    key = state.info["start_key"] if full_reset.find(env) else key
    return Running(state, memory, jp.zeros_like(state.done, np.int32), _raw_keys(key, batch))


def advance(
    env: EnvLike,
    policy: Policy,
    key: Key,
    running: Running,
    first_step: Array,
    max_timestep: ArrayLike | None,
    count: PyTree = None,
    *,
    num_steps: int,
    report: Report,
    timer: Timer = untimed,
) -> tuple[Running, Record]:
    """Take `num_steps` steps, and stack the `report` of each.

    Beside it come `age`, the episode's steps before this one, and the three end flags. A compiled
    call takes only the first `count` steps, and leaves zeros for the others.
    """
    keyed, full_resets = _keyed(env)
    loop = Loop(keyed, policy, key, running.age.shape, timer)
    resets_itself = stack.resets_itself(env, running.state)
    auto_resets = stack.find(env, "auto_reset")
    ours = [x for x in auto_resets if isinstance(x, AutoResetWrapper)]
    # Another library's auto-reset outside ours overwrites the start that ours has drawn.
    overwritten = bool(ours) and ours[0] is not auto_resets[0]
    draws_starts = resets_itself and "reset_key" in running.state.info and not overwritten
    may_end_unseen = draws_starts and has_unseen_wrappers(env)

    def started(now: Running, step_key: Key) -> Running:
        new_key = jp.random.fold_in(step_key, _RESTART_STREAM)
        if resets_itself and not draws_starts and not full_resets:
            new_key = key  # This env replays its first start.
        elif key_batch_shape(key):
            new_key = _key_per_env(new_key, now.age.shape)
        with timer("env"):
            fresh = start(continuing(env, now.state), policy, new_key)
        # What brax's and Playground's auto-resets would keep. Ours has seen to its own.
        keeps_all = stack.has_foreign_start(now.state) and not ours and not full_resets
        names = kept_keys.env_keys(env, fresh.state) if keeps_all else {kept_keys.PRESERVED}
        info = fresh.state.info | {name: x for name, x in now.state.info.items() if name in names}
        return fresh._replace(state=replace(fresh.state, info=info))

    def body(before: Running, step_key: Key, noise: PyTree) -> tuple[Running, Record]:
        state, memory, record = loop.step(before.state, before.memory, noise)
        done = record["terminated"] | record["truncated"]
        after = Running(state, memory, jp.where(done, 0, before.age + 1), before.key)
        if (draws_starts or full_resets) and maybe_any(done):
            drawn = _raw_keys(state.info["start_key" if full_resets else "reset_key"], done.shape)
            after = after._replace(key=select(done, drawn, before.key))
        stale = None if resets_itself else done
        if may_end_unseen:  # The auto-reset drew no new key, so it did not see this end.
            same = _raw(state.info["reset_key"]) == _raw(before.state.info["reset_key"])
            stale = done & same.all(axis=-1)
        if max_timestep is not None:
            cut = after.age >= max_timestep
            record["truncated"] = record["truncated"] | cut
            stale = cut if stale is None else stale | cut
        if stale is not None:
            after = restart(on_host(stale), lambda: started(after, step_key), after)
        flags = {name: record[name] for name in FLAGS}
        return after, {"age": before.age, **flags, **report(env, before, state, record)}

    if count is None:
        return loop.scan(body, running, first_step, num_steps)
    step = jax.jit(body)  # So that its shapes and the loop share one trace.
    _, row = jax.eval_shape(step, running, *loop.randomness(first_step))
    return loop.fill(step, running, first_step, count, blank(row, num_steps), jp.zeros_like(count))


def _keyed(env: EnvLike) -> tuple[EnvLike, list[None]]:
    """A view of `env`, and a list that fills when Playground's auto-reset in it resets its env."""
    if (layer := full_reset.find(env)) is None:
        return env, []
    inner = full_reset.Keyed(layer.env)
    return with_inside(env, layer, inner), inner.resets


def _key_per_env(key: Key, batch: Shape) -> Key:
    # A batched env that takes one key splits it like this, in brax too.
    return key if key_batch_shape(key) == batch else jp.random.split(key, batch)


def _raw_keys(key: Key, batch: Shape) -> Array:
    return _raw(_key_per_env(spare(key), batch))


def _raw(key: Key) -> Array:
    """The uint32 words of raw or typed keys."""
    return key if key.dtype == np.uint32 else jax.random.key_data(key)
