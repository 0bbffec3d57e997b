"""The first half of an iteration: the agent acts in a batch of envs."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jumpylite import wrappers
from jumpylite._env import stack
from jumpylite._env.description import declaration, describe, usual_length
from jumpylite._env.restarts import without_auto_reset
from jumpylite._env.states import endings, with_info
from jumpylite._util.checks import check_is_env
from jumpylite._util.types import Array, Arrays, EnvLike, Key, PyTree
from jumpylite._xla.noise import written_out
from jumpylite.protocol import State
from jumpylite.training._agent import Agent, action_transforms, inputs_of, log_std, mlp
from jumpylite.training._settings import Settings


class Steps(NamedTuple):
    """What happened, with the leading axes `(unroll, num_envs)`."""

    inputs: Arrays
    action: Array  # In the actor's units, before any clipping.
    log_prob: Array  # Less a constant.
    reward: Array
    value: Array
    next_value: Array  # Of the observation that the step led to, or 0 if the env ended there.
    terminated: Array
    done: Array
    diverged: Array


def episodic(env: EnvLike, key: Key) -> tuple[EnvLike, PyTree, int]:
    """`env` with a time limit and our auto-reset, its `obs` as shapes, and its most actions."""
    check_is_env(env)
    if not env.action_size:
        raise ValueError(
            "This env takes no action, so there is nothing to learn. Give its model an "
            "<actuator>. A URDF file has none, so add them to its mujoco.MjSpec."
        )
    if describe(env).batches:
        raise ValueError(
            "ppo makes its own batch, so it takes a single env. Leave out batch_size or the "
            "wrapper that batches, and pass num_envs to ppo. To vary the model, use "
            "wrappers.RandomizeWrapper."
        )
    if any(declaration(x).lasting for x in describe(env).layers):
        raise ValueError(
            "ppo normalizes observations and returns itself, and puts the statistics into the "
            "policy. Leave out NormalizeObservationWrapper and NormalizeRewardWrapper."
        )
    # Outermost, an auto-reset records `final_obs` as all the other wrappers have left it.
    env = without_auto_reset(env)
    start = jax.eval_shape(lambda key: stack.reset(env, key), key)
    for entry in jax.tree.leaves(start.obs, is_leaf=lambda x: not isinstance(x, Mapping)):
        if not isinstance(entry, jax.ShapeDtypeStruct):
            raise TypeError(
                f"The observation has a {type(entry).__name__}, which no policy can read. Make it "
                "an array, or a dict of arrays."
            )
    usual = usual_length(env)
    if "truncation" not in start.info:  # Every time limit reports there, even an env's own.
        env = wrappers.EpisodeWrapper(env, usual)
    return wrappers.AutoResetWrapper(env), start.obs, describe(env).max_actions or usual


def staggered(env: EnvLike, state: State) -> State:
    """Cut the first episodes short, or all envs would be at the same stage of theirs for ever."""
    if not (limits := [x.episode_length for x in describe(env).time_limits]):
        return state
    steps = np.floor(np.linspace(0, min(limits), len(state.done), endpoint=False))
    return with_info(state, {"steps": steps.astype(state.info["steps"].dtype)})


def collect(
    env: EnvLike, settings: Settings, agent: Agent, state: State, noise: Array, key: Key
) -> tuple[State, Steps]:
    """Take `unroll` steps in each env of the batch."""
    rescale, clip = action_transforms(env)
    spread = log_std(agent.actor, noise)

    def step(state: State, draw: Array) -> tuple[State, tuple]:
        inputs = inputs_of(state.obs, settings)
        action = mlp(agent.actor["layers"], agent.sees(inputs, settings.actor_obs), settings)
        action += jnp.exp(spread) * draw
        new = env.step(state, clip.on_action(rescale.on_action(action)))
        done = new.done != 0
        truncated = endings(new)[1] | (done & (new.info.get("time_out", 0) != 0))
        # After a time limit, `obs` is the next episode's, so the last one needs a value of its own.
        last = jax.lax.cond(
            truncated.any(),
            lambda: agent.value(inputs_of(new.info["final_obs"], settings), settings),
            lambda: jnp.zeros_like(draw[:, 0]),
        )
        diverged = new.info.get("diverged", jnp.zeros_like(new.done)) != 0
        value, reward = agent.value(inputs, settings), jnp.where(diverged, 0, new.reward)
        return new, (inputs, action, reward, value, last, done ^ truncated, done, diverged)

    shape = settings.unroll, settings.num_envs, env.action_size
    draws = jax.random.normal(written_out(key), shape)
    state, record = jax.lax.scan(step, state, draws)
    inputs, action, reward, value, last, terminated, done, diverged = record
    later = jnp.concatenate(
        [value[1:], agent.value(inputs_of(state.obs, settings), settings)[None]]
    )
    next_value = jnp.where(terminated, 0, jnp.where(done, last, later))
    log_prob = -0.5 * jnp.square(draws).sum(-1) - spread.sum()
    steps = Steps(inputs, action, log_prob, reward, value, next_value, terminated, done, diverged)
    return state, steps
