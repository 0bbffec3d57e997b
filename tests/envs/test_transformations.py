"""Wrapped envs under JAX's transformations, against NumPy mode."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs
from tests.modes import tiers
from tests.rollouts.counters import compilations

KEYS = jp.random.split(jp.random.PRNGKey(0), 4)


def last_obs(env, key):
    """Five steps, which cross a reset."""
    step = lambda state, _: (env.step(state, jp.full(env.action_size, 0.3)), None)  # noqa: E731
    return jp.scan(step, env.reset(key), None, length=5)[0].obs


def sharded(fn):
    spec = PartitionSpec("envs")
    mesh = Mesh(jax.devices(), "envs")
    return jax.jit(jax.shard_map(jax.vmap(fn), mesh=mesh, in_specs=spec, out_specs=spec))


def in_pairs(outer):
    return lambda fn: lambda keys: outer(jax.vmap(fn))(keys.reshape(2, 2, 2)).reshape(4, -1)


TRANSFORMATIONS = {
    "nested vmap": in_pairs(jax.vmap),
    "pmap": in_pairs(jax.pmap),
    "shard_map": sharded,
    "map of checkpoint": lambda fn: lambda keys: jax.lax.map(jax.checkpoint(fn), keys),
}


@pytest.mark.parametrize("name", tiers(TRANSFORMATIONS, quick=["shard_map"]))
def test_hopper_under(name):
    env = envs.create("hopper", episode_length=3)
    result = TRANSFORMATIONS[name](lambda key: last_obs(env, key))(jnp.asarray(KEYS))
    assert_allclose(result, [last_obs(env, key) for key in KEYS], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inverted_double_pendulum", "reacher"])
def test_gradients_under_shard_map(name):
    env = envs.get_environment(name)

    def slope(key):
        start = env.reset(key)
        return jax.grad(lambda action: env.step(start, action).reward)(
            0.1 * start.pipeline_state.q[: env.action_size]
        )

    keys = jnp.asarray(KEYS)
    expected = jax.jit(jax.vmap(slope))(keys)
    assert np.abs(expected).min() > 0
    assert_allclose(sharded(slope)(keys), expected, atol=1e-5)


def test_what_a_vmap_over_actions_shares_gains_no_batch_axis():
    env = envs.create("pendulum", auto_reset=False)
    start = env.reset(jax.random.PRNGKey(0))
    steps = jax.vmap(lambda action: env.step(start, action).info["steps"], out_axes=None)
    assert jax.jit(steps)(jnp.zeros((3, 1))) == 1


def test_a_bare_vmap_runs_and_then_compiles_nothing():
    env = envs.create("inverted_pendulum", episode_length=4, backend="mujoco")
    actions = jnp.zeros((64, 1))
    with compilations() as at_first:
        state = jax.vmap(env.reset)(jax.random.split(jax.random.PRNGKey(0), 64))
        for _ in range(2):
            state = jax.vmap(env.step)(state, actions)
    with compilations() as later:
        for _ in range(6):
            state = jax.vmap(env.step)(state, actions)
    assert state.obs.shape == (64, 4)
    assert at_first and not later


@pytest.mark.slow
def test_an_eager_loop_compiles_nothing_after_its_first_steps():
    env = envs.create("inverted_pendulum", episode_length=7, action_repeat=2)
    state, action = env.reset(jax.random.PRNGKey(0)), jnp.zeros(1)
    for _ in range(2):
        state = env.step(state, action)
    with compilations() as later:
        for _ in range(6):
            state = env.step(state, action)
    assert not later


def test_numpy_mode_compiles_nothing():
    with compilations() as seen, jp.numpy_only():
        for name in envs.names():
            env = envs.create(name, episode_length=3, batch_size=2)
            state = env.reset(KEYS[0])
            for _ in range(4):
                state = env.step(state, np.zeros((2, env.action_size)))
            assert jp.backend_of(state) == "numpy"
    assert not seen


def test_several_threads_at_once():
    env = envs.create("ant", episode_length=6)
    step = jax.jit(jax.vmap(env.step))
    starts = [jp.vmap(env.reset)(jp.random.split(key, 5)) for key in KEYS]

    def run(job):
        state, advance = starts[job % 4], step if job < 4 else jp.vmap(env.step)
        for _ in range(10):
            state = advance(state, np.full((5, 8), 0.5, np.float32))
        return np.asarray(state.obs)

    alone = [run(job) for job in range(8)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(run, range(8))), alone)


def test_an_env_is_an_argument_of_a_jitted_function():
    env = envs.create("pendulum")
    state = jax.jit(lambda env, key: env.reset(key))(env, KEYS[0])
    assert_allclose(state.obs, env.reset(KEYS[0]).obs, atol=1e-6)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_typed_keys_give_fresh_starts(impl):
    env = envs.create("pendulum", episode_length=1)
    state, step = env.reset(jax.random.key(0, impl=impl)), jax.jit(env.step)
    starts = [(state := step(state, np.zeros(1))).obs[2] for _ in range(20)]
    assert len(np.unique(starts)) == 20
