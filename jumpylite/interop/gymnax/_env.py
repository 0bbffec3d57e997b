"""One of our envs as a gymnax `Environment`."""

import functools
import math
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.environments.environment import EnvParams

from jumpylite._env import stack
from jumpylite._env.description import describe
from jumpylite._env.ownership import check_auto_reset
from jumpylite._env.restarts import reset_after, restart, without_auto_reset
from jumpylite._env.states import endings
from jumpylite._util.types import Array, Arrays, EnvLike, Key, PyTree
from jumpylite.protocol import State, Wrapper


@struct.dataclass
class EnvState(environment.EnvState):
    """gymnax's `time`, which counts the episode's steps, and the state of our env."""

    env_state: State


class GymnaxEnv(environment.Environment):
    """What `make` returns. It never changes, so copies share it."""

    supports_transition_gradients = True

    def __init__(self, env: EnvLike, name: str | None, split_done: bool) -> None:
        self.env = without_auto_reset(env)
        self._name = name or type(getattr(env, "unwrapped", env)).__name__
        self._split_done = split_done
        first = jax.eval_shape(functools.partial(stack.reset, self.env), jax.random.PRNGKey(0))
        if first.done.shape:
            raise ValueError(
                f"Expected a single env, got a batch of {first.done.shape[0]}. Leave batch_size "
                "out: gymnax's trainers apply jax.vmap themselves."
            )
        check_auto_reset(self.env, first, jax.random.PRNGKey(0))
        self._obs = first.obs

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def name(self) -> str:
        return self._name

    @property
    def num_actions(self) -> int:
        return self.env.action_size

    @property
    def default_params(self) -> EnvParams:
        limit = describe(self.env).max_actions or getattr(self.env, "default_episode_length", 1000)
        return EnvParams(max_steps_in_episode=math.ceil(min(limit or math.inf, 2**31 - 1)))

    def action_space(self, params: EnvParams | None = None) -> spaces.Box:
        low, high = (np.array(x) for x in Wrapper(self.env).action_range)
        return spaces.Box(low, high, (self.num_actions,), jnp.result_type(float))

    def observation_space(self, params: EnvParams | None = None) -> spaces.Space:
        return _space(self._obs, *(Wrapper(self.env).observation_range or ()))

    def get_obs(
        self, state: EnvState, params: EnvParams | None = None, key: object = None
    ) -> PyTree:
        return state.env_state.obs

    def is_terminated(self, state: EnvState, params: EnvParams) -> Array:
        return endings(state.env_state)[0]

    def is_truncated(self, state: EnvState, params: EnvParams) -> Array:
        return endings(state.env_state)[1] | (state.time >= params.max_steps_in_episode)

    def reset_env(self, key: Key, params: EnvParams) -> tuple[PyTree, EnvState]:
        return _started(stack.reset(self.env, key))

    def step_env(
        self, key: Key, state: EnvState, action: Array, params: EnvParams
    ) -> tuple[PyTree, EnvState, Array, Array, Arrays]:
        # gymnax's envs take one action as a scalar too, and rejax gives it so.
        action = jnp.atleast_1d(jnp.asarray(action))
        new = stack.stepper(self.env)(state.env_state, action)
        state = EnvState(time=state.time + 1, env_state=new)
        terminated = self.is_terminated(state, params)
        info = {**new.metrics, "discount": jnp.where(terminated, 0.0, 1.0)}
        if not self.transition_gradients_enabled:
            state = jax.lax.stop_gradient(state)
        return state.env_state.obs, state, new.reward, terminated, info

    # gymnax's own runs a reset on every step, and would lose a wrapper's running statistics.
    @functools.partial(jax.jit, static_argnums=0)
    def step(
        self, key: Key, state: EnvState, action: Array, params: EnvParams | None = None
    ) -> tuple[PyTree, ...]:
        """Return `(obs, state, reward, done, info)`, with two flags for `done` if it is split."""
        params = self.default_params if params is None else params
        final, last, reward, terminated, info = self.step_env(key, state, action, params)
        truncated = self.is_truncated(last, params)
        done = terminated | truncated
        obs, state = restart(done, lambda: self._restarted(last.env_state, key), (final, last))
        info |= {"terminated": terminated, "truncated": truncated, "final_observation": final}
        return obs, state, reward, *((terminated, truncated) if self._split_done else [done]), info

    def _restarted(self, last: State, key: Key) -> tuple[PyTree, EnvState]:
        return _started(reset_after(self.env, last, key))


def _started(state: State) -> tuple[PyTree, EnvState]:
    return state.obs, EnvState(time=jnp.zeros_like(state.done, jnp.int32), env_state=state)


def _space(obs: PyTree, *bounds: PyTree) -> spaces.Space:
    if isinstance(obs, Mapping):
        return spaces.Dict({k: _space(obs[k], *(x[k] for x in bounds)) for k in obs})
    if isinstance(obs, (tuple, list)):
        return spaces.Tuple([_space(*x) for x in zip(obs, *bounds, strict=True)])
    low, high = map(np.array, bounds) if bounds else (-np.inf, np.inf)
    return spaces.Box(low, high, obs.shape, obs.dtype)
