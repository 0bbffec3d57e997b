"""The scan for whole episodes: it counts their steps, cuts them short and starts the next."""

import math
import operator
from typing import NamedTuple

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._core.leaves import maybe_any, on_host, select
from jumpylite._env import info_keys, ownership
from jumpylite._env.description import Declaration, declaration, describe
from jumpylite._env.restarts import continuing, restart
from jumpylite._env.states import info_of, physics_of, with_info
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.progress import Timer, untimed
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree, Shape
from jumpylite._xla.noise import spare
from jumpylite.protocol import State
from jumpylite.rollouts._collection import noted, outer
from jumpylite.rollouts._collection.scan import Loop, Record, begin, blank
from jumpylite.rollouts._policies.policy import Policy

_RESTART_STREAM = 0x7E5E7004
FLAGS = ("terminated", "truncated", "diverged")


class Running(NamedTuple):
    """The episodes under way: each env's steps so far, and the raw key that started it.

    The keys of `undeclared` are those of `info` that stand in the way of restarting single envs.
    """

    state: State
    memory: PyTree
    age: Array
    key: Key
    undeclared: dict[str, None]


def start(env: EnvLike, policy: Policy, key: Key) -> Running:
    """Begin an episode in every env."""
    env = noted.keyed(env)
    state, memory = begin(env, policy, key)
    batch = np.shape(state.done)
    if len(batch) > 1:
        raise ValueError(
            f"Episodes come from one env or a batch of shape (N,), got the batch shape {batch}. "
            f"Use one batch of {math.prod(batch)} envs."
        )
    undeclared = dict.fromkeys(ownership.undeclared_keys(env, state, key))
    key = state.info[info_keys.START_KEY] if info_keys.START_KEY in describe(env).owners else key
    age = jp.zeros_like(state.done, np.int32)
    return Running(state, memory, age, _raw_keys(key, batch), undeclared)


def advance(
    env: EnvLike,
    policy: Policy,
    key: Key,
    running: Running,
    first_step: Array,
    max_timestep: ArrayLike | None,
    count: PyTree,
    *,
    keep: tuple[str, ...],
    room: int = 0,
    timer: Timer = untimed,
) -> tuple[Running, Record]:
    """Take `count` steps, and stack their records. Compiled ones are padded to `room` rows.

    A record has `age`, the episode's steps before this one, the three end flags, and for each
    `undeclared` key whether an env had to restart. Its other columns are None unless `keep` names
    them: those of `Loop.step`, `memory`, `key`, `metrics`, and the first env's `physics`.
    """
    loop = Loop(noted.keyed(env), policy, key, running.age.shape, timer)
    auto_resets = list(map(declaration, describe(env).auto_resets))
    # An auto-reset further out overwrites the start that another has made.
    last_word = auto_resets[0] if auto_resets else Declaration(fresh=True)
    drawn_key = info_keys.START_KEY if last_word.splits_keys else "reset_key"
    draws_starts = bool(auto_resets) and last_word.fresh
    # An auto-reset of the user's may state its keys as ours does.
    if auto_resets and drawn_key in running.state.info.keys() - describe(env).owners.keys():
        draws_starts = True

    def started(now: Running, step_key: Key) -> Running:
        new_key = jp.random.fold_in(step_key, _RESTART_STREAM)
        if not last_word.fresh:
            new_key = key  # This env replays its first start.
        elif key_batch_shape(key):
            new_key = jp.random.split(new_key, now.age.shape)
        with timer("env"):
            fresh = start(continuing(env, now.state), policy, new_key)
        kept = set(ownership.shared_keys(env, now.state))
        if auto_resets and all(x.leaves_info for x in auto_resets):
            kept |= {*ownership.users_keys(env, fresh.state), *last_word.keys}
        return fresh._replace(state=with_info(fresh.state, info_of(now.state, kept)))

    def body(before: Running, step_key: Key, noise: PyTree) -> tuple[Running, Record]:
        state, memory, record = loop.step(before.state, before.memory, noise)
        done = record["terminated"] | record["truncated"]
        after = before._replace(state=state, memory=memory, age=jp.where(done, 0, before.age + 1))
        if draws_starts and maybe_any(done):
            drawn = _raw_keys(state.info[drawn_key], done.shape)
            after = after._replace(key=select(done, drawn, before.key))
        stale = None if auto_resets else done
        if max_timestep is not None:
            cut = after.age >= max_timestep
            record["truncated"] = record["truncated"] | cut
            stale = cut if stale is None else stale | cut
        record |= {"memory": before.memory, "key": before.key, "metrics": dict(state.metrics)}
        row = {name: x if name in keep or name in FLAGS else None for name, x in record.items()}
        physics = physics_of(before.state) if "physics" in keep else None
        row |= {"physics": jax.tree.map(operator.itemgetter(0), physics), "age": before.age}
        if stale is not None:
            after = restart(on_host(stale), lambda: started(after, step_key), after)
        due = dict.fromkeys(before.undeclared, stale)
        for name, missed in record["undeclared"].items():
            due[name] = missed if stale is None else missed | stale
        return after, row | {"undeclared": due}

    if not is_jax(key):
        return loop.scan(body, running, first_step, int(count))
    step = jax.jit(body)  # So that its shapes and the loop share one trace.
    _, row = jax.eval_shape(step, running, *loop.randomness(first_step))
    return loop.fill(step, running, blank(row, room), jp.zeros_like(count), first_step, count)


def _raw_keys(key: Key, batch: Shape) -> Array:
    # A batched env that takes one key splits it like this, in brax too.
    keys = spare(key) if key_batch_shape(key) == batch else jp.random.split(spare(key), batch)
    return outer.raw_words(keys)
