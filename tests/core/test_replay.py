"""An episode of one env in a jitted batch can be replayed alone in NumPy."""

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs

CHOSEN, STEPS = 37, 12


@pytest.mark.parametrize(
    ("name", "make_key"),
    [
        ("pendulum", jax.random.key),
        pytest.param("hopper", jax.random.PRNGKey, marks=pytest.mark.slow),
    ],
)
def test_env_37_of_a_batch_replays_from_its_key_or_its_state(name, make_key):
    env = envs.create(name, episode_length=5)  # Short, so that the replay crosses two resets.

    def step(state, key):
        state = env.step(state, jp.random.uniform(key, (env.action_size,), minval=-1, maxval=1))
        return state, state

    def play(key):
        keys = jp.random.split(key, STEPS + 1)
        return jp.scan(step, env.reset(keys[0]), keys[1:])[1], keys[1:]

    keys = jax.random.split(make_key(0), 40)
    states, action_keys = jax.tree.map(lambda x: x[CHOSEN], jax.jit(jax.vmap(play))(keys))
    assert states.done.sum() == 2

    key, fourth = jp.to_numpy((keys[CHOSEN], jax.tree.map(lambda x: x[3], states)))
    with jp.numpy_only():
        from_key = play(key)[0]
        from_state = jp.scan(step, fourth, jp.to_numpy(action_keys)[4:])[1]
    for found, start in ((from_key, 0), (from_state, 4)):
        np.testing.assert_array_equal(found.done, states.done[start:])
        np.testing.assert_allclose(found.obs, states.obs[start:], atol=1e-4)
        np.testing.assert_allclose(found.reward, states.reward[start:], atol=1e-4)
