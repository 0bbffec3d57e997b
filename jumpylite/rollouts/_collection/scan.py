"""The step, and the loops over it, behind `rollout`, `collect`, `evaluate` and `find_first`."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax, is_tracer
from jumpylite._core.leaves import as_float, on_host, select, settle, strong
from jumpylite._env import ownership, stack
from jumpylite._env.description import describe
from jumpylite._env.states import endings, replace
from jumpylite._util.checks import check_is_env, key_batch_shape
from jumpylite._util.progress import Timer, untimed
from jumpylite._util.types import Array, ArrayLike, EnvLike, Key, PyTree, Shape
from jumpylite._xla.noise import spare
from jumpylite.protocol import State
from jumpylite.rollouts._collection import noted, outer
from jumpylite.rollouts._policies.policy import Policy, PolicyLike, act, as_policy, first_memory

# fold_in(key, i) equals split(key, n)[i], so a small number would repeat a key that the env uses.
_POLICY_STREAM = 0x7E5E7003
# Noise is drawn for many steps at once, where drawing each would cost more than a cheap env's step.
_DRAWN_ROWS, _DRAWN_STEPS = 16384, 256

# What is kept of a step, or of many with leading axes, by name.
Record = dict[str, PyTree]
Body = Callable[[PyTree, Key, PyTree], tuple[PyTree, Record]]


def in_one_mode(env: EnvLike, policy: PolicyLike, key: Key, *trees: PyTree) -> tuple[PyTree, ...]:
    """Check the arguments, and return `(policy, key, *trees)` on the backend of the key.

    A tracer among them means JAX whatever the key.
    """
    check_is_env(env)
    if key_batch_shape(key) and is_jax(key):
        _refuse_explicit_axes(key)
    values = (as_policy(policy), key, *trees)
    if is_jax(key) or any(map(is_tracer, jax.tree.leaves(values))):
        return strong(values)
    return jp.to_numpy(values)


def _refuse_explicit_axes(keys: Key) -> None:
    # Only explicit axes show in an array's type.
    sharding = jax.typeof(keys).sharding
    if any(sharding.spec) and sharding.shard_shape(keys.shape) != keys.shape:
        raise ValueError(
            "These keys are spread over a mesh with Explicit axes, on which the rollouts cannot "
            "run. Make the mesh with jax.make_mesh(sizes, names, (jax.sharding.AxisType.Auto,) * "
            "len(names))."
        )


def begin(
    env: EnvLike, policy: Policy, key: Key, state: State | None = None, memory: PyTree = None
) -> tuple[State, PyTree]:
    """The first `(state, memory)`: those given, or else those of new episodes."""
    if state is None:
        state = stack.reset(env, spare(key))
        ownership.check_auto_reset(env, state, key)
    else:
        state = replace(state, reward=as_float(state.reward), done=as_float(state.done))
        # The state may be another stack's, so only a reset shows whether this one writes the key.
        if "final_obs" in state.info and not describe(env).auto_resets:
            ownership.check_auto_reset(env, stack.reset(env, spare(key)), key)
    fresh = first_memory(policy, np.shape(state.done))
    if memory is None:
        memory = settle(fresh, key)
    elif jax.tree.map(np.shape, memory) != jax.tree.map(np.shape, fresh):
        raise ValueError(
            f"This policy and env need memory of shape {jax.tree.map(np.shape, fresh)}, got "
            f"{jax.tree.map(np.shape, memory)}. Pass the final_memory of an earlier rollout."
        )
    return noted.noted(env, state), memory


class Loop:
    """A policy in envs of the batch shape `batch`, in the mode of `key`."""

    def __init__(
        self, env: EnvLike, policy: Policy, key: Key, batch: Shape, timer: Timer = untimed
    ) -> None:
        self._step, self._policy = stack.stepper(outer.mended(noted.noting(env))), policy
        self._env, self._key, self._batch, self._timer = env, key, batch, timer
        self._resets_itself = bool(describe(env).auto_resets)
        self._first_memory = first_memory(policy, batch)
        first_key = spare(key)[(0,) * len(key_batch_shape(key))]
        self._stream = jp.random.fold_in(first_key, _POLICY_STREAM)

    def step(self, state: State, memory: PyTree, noise: PyTree) -> tuple[State, PyTree, Record]:
        """Act and step once. Returns the new state and memory, and a record of the step."""
        # The policy may write into the dict of its observation or its memory.
        obs, memory = jax.tree.map(lambda x: x, (state.obs, memory))
        decision = act(self._policy, memory, obs, noise, self._batch, self._timer)
        convert = jp.asarray if is_jax(self._key) else on_host
        action, memory, extras = jax.tree.map(convert, decision)
        _check_action(action, self._batch)
        with self._timer("env"):
            new, undeclared = outer.restarted(self._env, self._step(state, action), self._key)
        terminated, truncated = endings(new)
        done = terminated | truncated
        record = {
            "obs": state.obs,
            "action": action,
            "reward": new.reward,
            "next_obs": noted.last_obs(new, done) if self._resets_itself else new.obs,
            "terminated": terminated,
            "truncated": truncated,
            "diverged": done & (new.info.get("diverged", 0) != 0),
            "extras": jax.tree.map(lambda x: _per_env(x, self._batch), extras),
            "undeclared": undeclared,
        }
        return new, select(done, self._first_memory, memory), record

    def scan(
        self, body: Body, carry: PyTree, first_step: Array, num_steps: int
    ) -> tuple[PyTree, Record]:
        """Scan `body(carry, step_key, noise)`. The last two depend only on the step's number."""
        if is_jax(self._key):
            # All at once: inside the loop, drawing would cost more than a cheap env's step.
            draws = jax.vmap(self.randomness)(first_step + jax.lax.iota(jnp.uint32, num_steps))
            return jax.lax.scan(lambda carry, drawn: body(carry, *drawn), carry, draws)

        def counted(both: tuple[PyTree, Array], _: None) -> tuple[PyTree, Record]:
            carry, record = body(both[0], *self.randomness(both[1]))
            return (carry, both[1] + 1), record

        (carry, _), records = jp.scan(counted, (carry, first_step), length=num_steps)
        return carry, records

    def repeat(
        self,
        body: Callable[[PyTree, Array, Key, PyTree], PyTree],
        carry: PyTree,
        first_step: Array,
        count: Array,
        stop: Callable[[PyTree], ArrayLike] = lambda carry: False,
    ) -> tuple[Array, PyTree]:
        """Compile `body(carry, index, step_key, noise)`, `count` times or until `stop(carry)`.

        Returns the number of steps taken, and the carry. Unlike a scan's length, `count` may
        change without compiling again, but there is no reverse-mode gradient.
        """
        size = min(max(_DRAWN_ROWS // math.prod(self._batch), 1), _DRAWN_STEPS)

        def until(end: Array, step: Callable[[PyTree], PyTree], loop: PyTree) -> PyTree:
            return jax.lax.while_loop(
                lambda loop: (loop[0] < end) & jnp.logical_not(stop(loop[1])), step, loop
            )

        def block(loop: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
            first = loop[0]
            draws = jax.vmap(self.randomness)(first_step + first + jax.lax.iota(jnp.uint32, size))

            def step(loop: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
                index, carry = loop
                drawn = jax.tree.map(lambda x: x[index - first], draws)
                return index + 1, body(carry, index, *drawn)

            return until(jnp.minimum(first + size, count), step, loop)

        return until(count, block, (np.uint32(0), carry))

    def fill(
        self, body: Body, carry: PyTree, into: Record, row: Array, first_step: Array, count: Array
    ) -> tuple[PyTree, Record]:
        """Like `scan` for `count` compiled steps, whose records go `into` arrays from `row` on."""

        def write(both: tuple[PyTree, Record], index: Array, key: Key, noise: PyTree) -> PyTree:
            carry, record = body(both[0], key, noise)
            put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=row + index, axis=0)
            return carry, jax.tree.map(put, both[1], record)

        return self.repeat(write, (carry, into), first_step, count)[1]

    def randomness(self, number: ArrayLike) -> tuple[Key, PyTree]:
        """The key of the step with this number, and the policy's noise for it."""
        key = jp.random.fold_in(self._stream, number)
        with self._timer("policy"):
            return key, self._policy._rule.draw(self._policy, key, self._batch)


def blank(shapes: PyTree, *leading: int) -> PyTree:
    """JAX arrays of zeros with these shapes, behind any `leading` axes."""
    return jax.tree.map(lambda x: jnp.zeros((*leading, *x.shape), x.dtype), shapes)


def _per_env(x: Array, batch: Shape) -> Array:
    return x if x.shape[: len(batch)] == batch else jp.broadcast_to(x, batch + x.shape)


def _check_action(action: PyTree, batch: Shape) -> None:
    for x in jax.tree.leaves(action):
        if x.shape[: len(batch)] != batch:
            raise ValueError(
                f"The policy gave an action of shape {x.shape} for a batch of envs of shape "
                f"{batch}. It sees the whole batch at once, with one key. For a policy of one "
                f"env, use lambda obs, key: jp.vmap(policy)(obs, jp.random.split(key, {batch[0]}))."
            )
