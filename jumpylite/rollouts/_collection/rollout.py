"""A fixed number of steps."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

import jumpylite as jp
from jumpylite._core import is_jax, is_tracer
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree
from jumpylite._xla.compiled import Compiled
from jumpylite._xla.pace import Pace
from jumpylite.protocol import State
from jumpylite.rollouts._collection import noted
from jumpylite.rollouts._collection.limits import MAX_BYTES, check_size, size_of
from jumpylite.rollouts._collection.scan import Loop, Record, begin, blank, in_one_mode
from jumpylite.rollouts._policies.policy import Policy, PolicyLike

# The env's state and the policy's memory.
Carry = tuple[State, PyTree]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trajectory:
    """The steps of a rollout, as a pytree. Arrays lead with `(T,)`, or `(T, N)` for `N` envs.

    Attributes:
        obs: what the policy acted on, before its transforms.
        action: what the env got, after the policy's transforms.
        reward: a float for each step.
        next_obs: what the step led to; where an episode ends, its last observation.
        terminated: true where the env itself ended an episode.
        truncated: true where a time limit did.
        diverged: true where a diverged simulation did.
        extras: what the policy returned beside the action.
        states: with `keep_states`, the env's state before each step; otherwise None.
        final_state: the env's state after the last step, without the axis `T`.
        final_memory: the policy's memory after the last step, without the axis `T`.
    """

    obs: PyTree
    action: PyTree
    reward: Array
    next_obs: PyTree
    terminated: Array
    truncated: Array
    diverged: Array
    extras: PyTree
    states: PyTree
    final_state: State
    final_memory: PyTree

    @property
    def done(self) -> Array:
        """True where an episode ended: `(T,)` or `(T, N)`."""
        return self.terminated | self.truncated


def rollout(
    env: EnvLike,
    policy: PolicyLike,
    key: Key,
    num_steps: int,
    *,
    state: PyTree = None,
    memory: PyTree = None,
    first_step: ArrayLike = 0,
    keep_states: bool = False,
    max_bytes: float = MAX_BYTES,
) -> Trajectory:
    """Run `policy` in `env` for `num_steps` steps, from `env.reset(key)`.

    A NumPy key runs a plain loop. A JAX key compiles the loop, which later calls with the same env
    and policy function reuse. Only an env with auto-reset starts new episodes on the way.

    Args:
        env: any brax-style env, single or batched.
        policy: `policy(obs, key) -> action or (action, extras)`, or a `Policy`. It sees a whole
            batch at once, with one key.
        key: what `env.reset` takes: one key, or `N` keys for a batch without a `batch_size`.
        num_steps: the length `T` of the result's first axis.
        state: the state to start from, such as an earlier rollout's `final_state`.
        memory: the memory to start with, such as an earlier rollout's `final_memory`.
        first_step: the steps already taken with this key. With `state` and `memory`, it makes a
            rollout in pieces equal to one in a single call.
        keep_states: whether to return every state, for rendering or for its metrics.
        max_bytes: a larger result is refused. The default is 4 GiB.
    """
    if any(map(is_tracer, (num_steps, keep_states, max_bytes))):
        raise TypeError(
            "num_steps, keep_states and max_bytes decide the shape of the result, so they can't be "
            "traced. Name those you pass, as in jax.jit(rollout, static_argnames='num_steps')."
        )
    options = {
        "num_steps": positive_int("num_steps", num_steps),
        "keep_states": bool(keep_states),
        "max_bytes": max_bytes,
    }
    policy, key, state, memory, first_step = in_one_mode(
        env, policy, key, state, memory, _step_number(first_step)
    )
    # Compiled apart, so that a rollout that continues reuses the first one's loop.
    prepare: Any = Compiled if is_jax(key) else functools.partial
    start = prepare(begin, env, policy)(key, state, memory)
    if state is None:
        noted.warn_of_hidden_changes(env, start[0])
    if _can_pause(policy, key, start, first_step):
        spread = _spread(start[0].done)
        records = Compiled(_blank_records, env, policy, spread=spread, **options)(key, start)
        if records is not None:
            return _in_pieces(env, policy, key, start, first_step, records, bool(keep_states))
    return prepare(_steps, env, policy, **options)(key, start, first_step)


def _step_number(value: Any) -> ArrayLike:
    if is_tracer(value):
        return value.astype(np.uint32)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iu" or value < 0:
        raise ValueError(f"first_step must be a whole number, 0 or more, got {value!r}.")
    return np.uint32(int(value) % 2**32)


def _steps(
    env: EnvLike,
    policy: Policy,
    key: Key,
    start: Carry,
    first_step: Array,
    *,
    num_steps: int,
    keep_states: bool,
    max_bytes: float,
) -> Trajectory:
    loop = Loop(env, policy, key, np.shape(start[0].done))
    checked = False

    def body(carry: Carry, _: Key, noise: PyTree) -> tuple[Carry, Record]:
        nonlocal checked
        carry, record = _step(loop, carry, noise, keep_states)
        if not checked:  # While tracing, or on NumPy's first step.
            _check_size(jax.tree.map(jp.asarray, record), num_steps, max_bytes)
            checked = True
        return carry, record

    (state, memory), records = loop.scan(body, start, first_step, num_steps)
    return Trajectory(**records, final_state=noted.plain(env, state), final_memory=memory)


def _step(loop: Loop, carry: Carry, noise: PyTree, keep_states: bool) -> tuple[Carry, Record]:
    state, memory, record = loop.step(*carry, noise)
    return (state, memory), record | {"states": carry[0] if keep_states else None}


def _check_size(record: Record, num_steps: int, max_bytes: float) -> None:
    request = f"A rollout of {num_steps:,} steps needs"
    cure = "Run it in pieces with state= and memory="
    check_size(request, num_steps * size_of(record), max_bytes, cure)


def _can_pause(policy: Policy, key: Key, start: Carry, first_step: Array) -> bool:
    """Whether compiled steps can run in several calls, rather than as one scan."""
    values = jax.tree.leaves((policy, key, start, first_step))
    eager = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    if not is_jax(key) or eager or any(map(is_tracer, values)):
        return False
    return start[0].done.sharding.num_devices == 1 or _spread(start[0].done) is not None


def _spread(done: Array) -> NamedSharding | None:
    """How the envs lie on a mesh of automatic axes. On any other, only a scan can place records."""
    sharding = done.sharding
    if isinstance(sharding, NamedSharding) and sharding.num_devices > 1:
        return sharding if sharding.mesh.are_all_axes_auto else None
    return None


def _in_pieces(
    env: EnvLike,
    policy: Policy,
    key: Key,
    carry: Carry,
    first_step: Array,
    records: Record,
    keep_states: bool,
) -> Trajectory:
    """Fill `records` in calls so short that Ctrl-C is soon heard."""
    piece = Compiled(_piece, env, policy, keep_states=keep_states)
    pace, row, num_steps = Pace(carry[0].done.size), 0, len(records["reward"])
    while row < num_steps:
        with pace.call(num_steps - row) as count:
            numbers = np.array([row, count], np.uint32)
            carry, records = piece(key, carry, first_step, numbers, into=records)
            row += count
            if row < num_steps:
                records["reward"].block_until_ready()
    return Trajectory(**records, final_state=noted.plain(env, carry[0]), final_memory=carry[1])


def _blank_records(
    env: EnvLike,
    policy: Policy,
    key: Key,
    start: Carry,
    *,
    spread: NamedSharding | None,
    num_steps: int,
    keep_states: bool,
    max_bytes: float,
) -> Record | None:
    """Room for the records, or None if the env or the policy closes over a tracer."""

    def first(policy: Policy, key: Key, start: Carry) -> Record:
        _, noise = Loop(env, policy, key, start[0].done.shape).randomness(np.uint32(0))
        return Compiled(_traced_step, env, policy, keep_states=keep_states)(key, start, noise)[1]

    program, record = jax.make_jaxpr(first, return_shape=True)(policy, key, start)
    _check_size(record, num_steps, max_bytes)
    if any(map(is_tracer, program.consts)):
        return None
    batch = start[0].done.shape

    def beside_its_env(x: Array) -> Array:
        if spread is None or x.shape[1 : 1 + len(batch)] != batch:
            return x
        return jax.lax.with_sharding_constraint(x, spread.update(spec=jax.P(None, *spread.spec)))

    return jax.tree.map(beside_its_env, blank(record, num_steps))


def _piece(
    env: EnvLike,
    policy: Policy,
    key: Key,
    carry: Carry,
    first_step: Array,
    numbers: Array,
    records: Record,
    *,
    keep_states: bool,
) -> tuple[Carry, Record]:
    row, count = numbers
    step = Compiled(_traced_step, env, policy, keep_states=keep_states)
    loop = Loop(env, policy, key, carry[0].done.shape)
    return loop.fill(
        lambda carry, _, noise: step(key, carry, noise),
        carry,
        first_step + row,
        count,
        records,
        row,
    )


def _traced_step(
    env: EnvLike, policy: Policy, key: Key, carry: Carry, noise: PyTree, *, keep_states: bool
) -> tuple[Carry, Record]:
    # A program of its own, so that `_blank_records` and `_piece` share one trace of the env.
    return _step(Loop(env, policy, key, carry[0].done.shape), carry, noise, keep_states)
