"""The step, and the scan over it, behind `rollout`, `collect` and `evaluate`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._checks import key_batch_shape
from jumpylite._core import is_jax, is_tracer
from jumpylite._states import as_float, maybe_any, on_host, replace, select, settle, strong
from jumpylite.rollouts._collection.layers import reveal_final_obs, with_final_obs
from jumpylite.rollouts._collection.stopwatch import Timer, untimed
from jumpylite.rollouts._policies.policy import Policy, act, as_policy, draw, first_memory
from jumpylite.wrappers import _inner

# fold_in(key, i) equals split(key, n)[i], so a small number would repeat a key that the env uses.
_POLICY_STREAM = 0x7E5E7003


def in_one_mode(env: Any, policy: Any, key: Any, *trees: Any) -> tuple[Any, ...]:
    """Check the arguments, and return `(policy, key, *trees)` on the backend of the key.

    A tracer among them means JAX whatever the key.
    """
    if not (hasattr(env, "reset") and hasattr(env, "step")) or isinstance(env, type):
        raise TypeError(
            f"Expected an env, with reset and step, got {env!r}. Make one with envs.create(name)."
        )
    key_batch_shape(key)
    values = (as_policy(policy), key, *trees)
    if is_jax(key) or any(map(is_tracer, jax.tree.leaves(values))):
        return strong(values)
    return jp.to_numpy(values)


def begin(
    env: Any, policy: Policy, key: Any, state: Any = None, memory: Any = None
) -> tuple[Any, Any]:
    """The first `(state, memory)`: those given, or else those of new episodes."""
    if state is None:
        state = _inner.reset(env, key)
    else:
        state = replace(state, reward=as_float(state.reward), done=as_float(state.done))
    fresh = first_memory(policy, np.shape(state.done))
    if memory is None:
        memory = settle(fresh, key)
    elif jax.tree.map(np.shape, memory) != jax.tree.map(np.shape, fresh):
        raise ValueError(
            f"This policy and env need memory of shape {jax.tree.map(np.shape, fresh)}, got "
            f"{jax.tree.map(np.shape, memory)}. Pass the final_memory of an earlier rollout."
        )
    return with_final_obs(env, state), memory


class Loop:
    """A policy in envs of the batch shape `batch`, in the mode of `key`."""

    def __init__(
        self, env: Any, policy: Policy, key: Any, batch: tuple[int, ...], timer: Timer = untimed
    ) -> None:
        self._env, self._policy = reveal_final_obs(env), policy
        self._key, self._batch, self._timer = key, batch, timer
        self._first_memory = first_memory(policy, batch)

    def step(self, state: Any, memory: Any, noise: Any) -> tuple[Any, Any, dict[str, Any]]:
        """Act and step once. Returns the new state and memory, and a record of the step."""
        # The policy may write into the dict of its observation or its memory.
        obs, memory = jax.tree.map(lambda x: x, (state.obs, memory))
        decision = act(self._policy, memory, obs, noise, self._batch, self._timer)
        convert = _as_array if is_jax(self._key) else on_host
        action, memory, extras = jax.tree.map(convert, decision)
        _check_action(action, self._batch)
        with self._timer("env"):
            new = _inner.step(self._env, state, action)
        done = new.done != 0
        truncated = done & (new.info.get("truncation", 0) != 0)
        record = {
            "obs": state.obs,
            "action": action,
            "reward": new.reward,
            "next_obs": _next_obs(new, done),
            "terminated": done & ~truncated,
            "truncated": truncated,
            "diverged": done & (new.info.get("diverged", 0) != 0),
            "extras": jax.tree.map(lambda x: _per_env(x, self._batch), extras),
        }
        return new, select(done, self._first_memory, memory), record

    def scan(self, body: Callable[..., Any], carry: Any, first_step: Any, num_steps: int) -> Any:
        """Scan `body(carry, step_key, noise)`. The last two depend only on the step's number."""
        one_key = self._key[(0,) * len(key_batch_shape(self._key))]
        stream = jp.random.fold_in(one_key, _POLICY_STREAM)

        def randomness(number: Any) -> tuple[Any, Any]:
            key = jp.random.fold_in(stream, number)
            with self._timer("policy"):
                return key, draw(self._policy, key, self._batch)

        if is_jax(stream):
            # All at once: inside the loop, drawing would cost more than a cheap env's step.
            draws = jax.vmap(randomness)(first_step + jax.lax.iota(jnp.uint32, num_steps))
            return jax.lax.scan(lambda carry, drawn: body(carry, *drawn), carry, draws)

        def counted(both: tuple[Any, Any], _: None) -> Any:
            carry, record = body(both[0], *randomness(both[1]))
            return (carry, both[1] + 1), record

        (carry, _), records = jp.scan(counted, (carry, first_step), length=num_steps)
        return carry, records


def _as_array(x: Any) -> Any:
    return x if is_jax(x) else jp.asarray(x)


def _per_env(x: Any, batch: tuple[int, ...]) -> Any:
    return x if x.shape[: len(batch)] == batch else jp.broadcast_to(x, batch + x.shape)


def _check_action(action: Any, batch: tuple[int, ...]) -> None:
    for x in jax.tree.leaves(action):
        if x.shape[: len(batch)] != batch:
            raise ValueError(
                f"The policy gave an action of shape {x.shape} for a batch of envs of shape "
                f"{batch}. It sees the whole batch at once, with one key. For a policy of one "
                "env, use lambda obs, key: jp.vmap(policy)(obs, jp.random.split(key, len(obs)))."
            )


def _next_obs(state: Any, done: Any) -> Any:
    if "final_obs" not in state.info or not maybe_any(done):
        return state.obs
    final = state.info["final_obs"]
    if jax.tree.map(np.shape, final) != jax.tree.map(np.shape, state.obs):
        raise ValueError(
            "info['final_obs'] and obs differ in shape. A wrapper that changes observations must "
            "change both, or go inside the AutoResetWrapper."
        )
    return select(done, final, state.obs)
