"""A fixed number of steps."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

import jumpylite as jp
from jumpylite._core import is_jax, is_tracer
from jumpylite._env.ownership import refuse_undeclared
from jumpylite._util.checks import MAX_BYTES, check_size, positive_int, size_of
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree
from jumpylite._xla.compiled import Compiled, Pace
from jumpylite.protocol import State
from jumpylite.rollouts._collection import noted
from jumpylite.rollouts._collection.scan import Loop, Record, begin, blank, in_one_mode
from jumpylite.rollouts._policies.policy import Policy, PolicyLike

# The env's state and the policy's memory.
Carry = tuple[State, PyTree]
# How the envs lie on a mesh, if they are on several devices.
_Spread = NamedSharding | None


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


class _Request(NamedTuple):
    """The arguments that are static in compiled code."""

    num_steps: int
    keep_states: bool
    max_bytes: float

    def check_size(self, record: Record) -> None:
        """Raise if `num_steps` records like this one are too many."""
        request = f"A rollout of {self.num_steps:,} steps needs"
        cure = "Run it in pieces with state= and memory="
        check_size(request, self.num_steps * size_of(record), self.max_bytes, cure)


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
    request = _Request(positive_int("num_steps", num_steps), bool(keep_states), max_bytes)
    policy, key, state, memory, first_step = in_one_mode(
        env, policy, key, state, memory, _step_number(first_step)
    )
    # Compiled apart, so that a rollout that continues reuses the first one's loop.
    prepare: Any = Compiled if is_jax(key) else functools.partial
    start = prepare(begin, env, policy)(key, state, memory)
    if (records := _room_for_pieces(env, policy, key, start, first_step, request)) is None:
        scan = prepare(_scan, env, policy, request=request)
        (state, memory), records = scan(key, start, first_step)
    else:
        piece = Compiled(_piece, env, policy, keep_states=request.keep_states)
        (state, memory), records = _in_pieces(piece, key, start, int(first_step), records)
    due = records.pop("undeclared")
    refuse_undeclared([name for name, x in due.items() if not is_tracer(x) and x.any()])
    return Trajectory(**records, final_state=noted.plain(env, state), final_memory=memory)


def _step_number(value: Any) -> ArrayLike:
    if is_tracer(value):
        return value.astype(np.uint32)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iu" or value < 0:
        raise ValueError(f"first_step must be a whole number, 0 or more, got {value!r}.")
    return np.uint32(int(value) % 2**32)


def _scan(
    env: EnvLike, policy: Policy, key: Key, start: Carry, first_step: Array, *, request: _Request
) -> tuple[Carry, Record]:
    loop, checked = Loop(env, policy, key, np.shape(start[0].done)), False

    def body(carry: Carry, _: Key, noise: PyTree) -> tuple[Carry, Record]:
        nonlocal checked
        carry, record = _step(loop, carry, noise, request.keep_states)
        if not checked:  # While tracing, or on NumPy's first step.
            request.check_size(jax.tree.map(jp.asarray, record))
            checked = True
        return carry, record

    return loop.scan(body, start, first_step, request.num_steps)


def _step(loop: Loop, carry: Carry, noise: PyTree, keep_states: bool) -> tuple[Carry, Record]:
    state, memory, record = loop.step(*carry, noise)
    return (state, memory), record | {"states": carry[0] if keep_states else None}


def _room_for_pieces(
    env: EnvLike, policy: Policy, key: Key, start: Carry, first_step: Array, request: _Request
) -> Record | None:
    """Blank records if compiled steps can run in several calls, or None if it must be one scan."""
    values = jax.tree.leaves((policy, key, start, first_step))
    eager = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    if not is_jax(key) or eager or any(map(is_tracer, values)):
        return None
    spread = start[0].done.sharding if start[0].done.sharding.num_devices > 1 else None
    if spread and not (isinstance(spread, NamedSharding) and spread.mesh.are_all_axes_auto):
        return None  # Only a scan can place the records beside these envs.
    return Compiled(_blank, env, policy, spread=spread, request=request)(key, start)


def _blank(
    env: EnvLike, policy: Policy, key: Key, start: Carry, spread: _Spread, request: _Request
) -> Record | None:
    """Room for the records, or None if the env or the policy closes over a tracer."""
    batch = start[0].done.shape

    def first(policy: Policy, key: Key, start: Carry) -> Record:
        _, noise = Loop(env, policy, key, batch).randomness(np.uint32(0))
        step = Compiled(_traced_step, env, policy, keep_states=request.keep_states)
        return step(key, start, noise)[1]

    program, record = jax.make_jaxpr(first, return_shape=True)(policy, key, start)
    request.check_size(record)
    if any(map(is_tracer, program.consts)):
        return None

    def beside_its_env(x: Array) -> Array:
        if spread is None or x.shape[1 : 1 + len(batch)] != batch:
            return x
        return jax.lax.with_sharding_constraint(x, spread.update(spec=jax.P(None, *spread.spec)))

    return jax.tree.map(beside_its_env, blank(record, request.num_steps))


def _in_pieces(
    piece: Compiled, key: Key, carry: Carry, first_step: int, records: Record
) -> tuple[Carry, Record]:
    """Fill `records` in calls so short that Ctrl-C is soon heard."""
    pace, row, num_steps = Pace(carry[0].done.size), 0, len(records["reward"])
    while row < num_steps:
        with pace.call(num_steps - row) as count:
            span = np.array([row, (first_step + row) % 2**32, count], np.uint32)
            carry, records = piece(key, carry, span, into=records)
            row += count
            if row < num_steps:
                records["reward"].block_until_ready()
    return carry, records


def _piece(
    env: EnvLike, policy: Policy, key: Key, at: Carry, span: Array, into: Record, keep_states: bool
) -> tuple[Carry, Record]:
    step = Compiled(_traced_step, env, policy, keep_states=keep_states)
    loop = Loop(env, policy, key, at[0].done.shape)
    row, first_step, count = span
    return loop.fill(lambda x, _, noise: step(key, x, noise), at, into, row, first_step, count)


def _traced_step(
    env: EnvLike, policy: Policy, key: Key, carry: Carry, noise: PyTree, *, keep_states: bool
) -> tuple[Carry, Record]:
    # A program of its own, so that `_blank` and `_piece` share one trace of the env.
    return _step(Loop(env, policy, key, carry[0].done.shape), carry, noise, keep_states)
