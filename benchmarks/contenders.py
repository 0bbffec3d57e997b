"""Each library stepping a batch of one task under random actions, with resets.

A contender is made from `(task, num_envs)`. Each call of it takes more steps and returns how many.
"""

import itertools
import os
import warnings

import gymnasium
import jax
import numpy as np

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import random_policy, rollout

THREADS = len(os.sched_getaffinity(0))
STEPS = 20
GYMNASIUM_IDS = {
    "inverted_pendulum": "InvertedPendulum-v5",
    "inverted_double_pendulum": "InvertedDoublePendulum-v5",
    "hopper": "Hopper-v5",
    "walker2d": "Walker2d-v5",
    "halfcheetah": "HalfCheetah-v5",
    "ant": "Ant-v5",
    "humanoid": "Humanoid-v5",
}


def _loop(task, batch, step, finish=lambda: None):
    """Call `step(action)` in Python, with actions drawn beforehand."""
    low, high = envs.get_environment(task).action_range
    draws = np.random.default_rng(0).uniform(low, high, (251, *batch, len(low)))
    actions = itertools.cycle(draws.astype(np.float32))

    def run():
        for action in itertools.islice(actions, STEPS):
            step(action)
        finish()
        return STEPS * int(np.prod(batch))

    return run


def _stateful(task, batch, state, step):
    def advance(action):
        nonlocal state
        state = step(state, action)

    return _loop(task, batch, advance, lambda: jax.block_until_ready(state.done))


def jitted_step(task, num_envs):
    env = envs.create(task, batch_size=num_envs)
    state = jax.jit(env.reset)(jax.random.PRNGKey(0))
    return _stateful(task, (num_envs,), state, jax.jit(env.step))


def numpy_mode(task, num_envs=1):
    env = envs.create(task)
    return _stateful(task, (), env.reset(jp.random.PRNGKey(0)), env.step)


def _rollouts(env, policy, num_envs, steps):
    key, starts, state = jax.random.PRNGKey(0), itertools.count(0, steps), None

    def run():
        nonlocal state
        trajectory = rollout(env, policy, key, steps, state=state, first_step=next(starts))
        state = jax.block_until_ready(trajectory).final_state
        return steps * num_envs

    return run


def scan(task, num_envs, backend="auto"):
    """A jitted `lax.scan` of `env.step` that records observations and rewards."""
    env = envs.create(task, batch_size=num_envs, backend=backend)
    state = jax.jit(env.reset)(jax.random.PRNGKey(0))
    draws = np.random.default_rng(0).uniform(*env.action_range, (50, num_envs, env.action_size))
    actions = jax.numpy.asarray(draws, np.float32)

    def step(state, action):
        state = env.step(state, action)
        return state, (state.obs, state.reward)

    steps = jax.jit(lambda state, actions: jax.lax.scan(step, state, actions))

    def run():
        nonlocal state
        state, _ = jax.block_until_ready(steps(state, actions))
        return len(actions) * num_envs

    return run


def our_rollout(task, num_envs, backend="auto"):
    env = envs.create(task, batch_size=num_envs, backend=backend)
    return _rollouts(env, random_policy(env), num_envs, 200 if "pendulum" in task else 50)


def c_engine_rollout(task, num_envs):
    env = envs.create(task, batch_size=num_envs, backend="mujoco")
    return _rollouts(env, random_policy(env), num_envs, STEPS)


def brax_on_mjx(task, num_envs):
    """brax's own variant of the task: another model, with fewer solver iterations."""
    with warnings.catch_warnings(action="ignore"):
        import brax.envs

        env = brax.envs.create(task, backend="mjx", batch_size=num_envs)
    state = jax.jit(env.reset)(jax.random.PRNGKey(0))
    return _stateful(task, (num_envs,), state, jax.jit(env.step))


def _vector(task, env):
    env.reset()
    return _loop(task, (len(env) if hasattr(env, "__len__") else env.num_envs,), env.step)


def our_vector_env(task, num_envs):
    name = f"jumpylite.interop.gymnasium:jumpylite/{task}-v0"
    return _vector(task, gymnasium.make_vec(name, num_envs))


def envpool(task, num_envs):
    import envpool

    name = GYMNASIUM_IDS[task]
    return _vector(task, envpool.make_gymnasium(name, num_envs=num_envs, num_threads=THREADS))


def gymnasium_vector(task, num_envs):
    return _vector(task, gymnasium.make_vec(GYMNASIUM_IDS[task], num_envs, "sync"))


def gymnasium_single(task, num_envs=1):
    env = gymnasium.make(GYMNASIUM_IDS[task])
    env.reset(seed=0)

    def step(action):
        if any(env.step(action)[2:4]):
            env.reset()

    return _loop(task, (), step)
