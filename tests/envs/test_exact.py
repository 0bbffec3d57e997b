"""A key and actions give the same bits in NumPy and in compiled code."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs
from jumpylite._xla import same_bits
from tests.envs.tasks import MUJOCO_TASKS, TASKS
from tests.modes import tiers


def assert_same_bits(ours, theirs):
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_array_equal(np.asarray(x), np.asarray(y), strict=True)


@pytest.mark.parametrize("width", tiers(["x32", "x64"], quick=["x32"]), indirect=True)
@pytest.mark.parametrize("name", tiers(TASKS, quick=["reacher", "halfcheetah"]))
@pytest.mark.optimized
def test_starts(name, width):
    env, keys = envs.get_environment(name), jp.random.split(jp.random.PRNGKey(1), 300)
    expected = jp.vmap(env.start)(keys)
    assert_same_bits(jax.jit(jax.vmap(env.start))(keys), expected)
    alone = jax.jit(env.start)
    assert_same_bits(jp.vmap(lambda key: jp.to_numpy(alone(key)))(keys), expected)


IN_32_BIT = [(name, "x32") for name in MUJOCO_TASKS]
IN_64_BIT = [(name, "x64") for name in MUJOCO_TASKS]


@pytest.mark.parametrize(
    ("name", "width"),
    tiers(IN_32_BIT + IN_64_BIT, slow=[*IN_32_BIT, ("hopper", "x64"), ("pusher", "x64")]),
    indirect=["width"],
)
@pytest.mark.optimized
def test_a_key_and_actions_replay_a_member_of_a_compiled_batch(name, width):
    batch, alone = envs.create(name, batch_size=3), envs.create(name)
    actions = np.random.default_rng(0).uniform(-0.4, 0.4, (1000, 3, alone.action_size))
    actions = jp.asarray(actions)

    @jax.jit
    def run(key):
        def step(state, action):
            return batch.step(state, action), state.pipeline_state

        first = batch.reset(key)
        return first.info["reset_key"], jax.lax.scan(step, first, actions)[1]

    keys, compiled = jp.to_numpy(run(jax.random.PRNGKey(0)))
    state, replayed = alone.reset(keys[1]), []
    for action in actions[:, 1]:
        replayed.append(state.pipeline_state)
        state = alone.step(state, action)
    replayed = jax.tree.map(lambda *steps: np.stack(steps), *replayed)
    assert_same_bits(replayed, jax.tree.map(lambda x: x[:, 1], compiled))


def test_the_portable_functions_are_the_usual_ones():
    draws = np.concatenate([np.arange(0, 2**24, 4099), [1, 2**23, 2**24 - 1]]) / 2**24
    first, second = jp.asarray(draws), jp.asarray(draws[::-1])
    assert_allclose(same_bits.cosine(first), np.cos(2 * np.pi * draws), atol=1e-6)
    assert_allclose(same_bits.sine(first), np.sin(2 * np.pi * draws), atol=1e-6)
    expected = np.sqrt(-2 * np.log1p(-draws)) * np.cos(2 * np.pi * draws[::-1])
    assert_allclose(same_bits.normal(first, second, 1.0), expected, atol=5e-6)


def test_a_start_has_a_gradient_by_its_noise_scale():
    def speeds(scale):
        return envs.HalfCheetah(reset_noise_scale=scale).start(jp.random.PRNGKey(0))[1]

    assert_allclose(jax.jacfwd(speeds)(0.1), speeds(1.0), rtol=1e-6)
