"""A randomized state is drawn with the model that was simulated."""

import brax.envs
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import physics, rollouts, wrappers
from tests.envs.carts import XML, Cart, batched, heavier

VIEW = {"height": 24, "width": 24, "camera": "above"}
KEYS = jax.random.split(jax.random.PRNGKey(0))
SIZES = batched("geom_size", [[[0.25, 0, 0]], [[0.75, 0, 0]]])


def compiled_with(radius, state):
    """The picture of a model whose file has this radius."""
    sys = physics.load(XML.replace('size=".1"', f'size="{float(radius)}"'))
    return physics.render(sys, state, **VIEW)


def assert_alike(ours, expected):
    assert np.abs(np.asarray(ours, int) - expected).mean() < 0.5


def resized(sys, key):
    radius = jp.random.uniform(key, minval=0.2, maxval=0.9)
    return sys.tree_replace({"geom_size": radius * jp.array([[1.0, 0, 0]])})


@pytest.mark.slow
def test_each_frame_of_a_film_has_the_model_of_its_episode():
    env = wrappers.wrap(wrappers.RandomizeWrapper(Cart(), resized), episode_length=1)
    policy = rollouts.replay_policy(np.zeros((3, 1)))
    states = rollouts.rollout(env, policy, jp.to_numpy(KEYS), 3, keep_states=True).states
    listed = [jax.tree.map(lambda x, t=t: x[t], states) for t in range(3)]
    rest = Cart().reset(KEYS[0])
    expected = [compiled_with(r, rest) for r in states.info["sys"].geom_size[:, 1, 0, 0]]
    assert np.abs(np.diff(np.asarray(expected, int), axis=0)).mean() > 2
    assert_alike(env.render(states, member=1, **VIEW), expected)
    assert_alike(env.unwrapped.render(listed, member=1, **VIEW), expected)
    assert_alike(env.render(jax.tree.map(lambda x: x[2, 1], states), **VIEW), expected[2])


def test_a_pipeline_state_is_refused_only_if_the_draw_shows():
    env = wrappers.RandomizeWrapper(Cart(), resized)
    data = env.reset(KEYS[0]).pipeline_state
    with pytest.raises(ValueError, match="Render the env's states instead"):
        env.render([data], **VIEW)
    picture = wrappers.RandomizeWrapper(Cart(), heavier).render(data, **VIEW)
    assert_array_equal(picture, compiled_with(0.1, data))


@pytest.mark.parametrize("library", [wrappers, brax.envs.training])
def test_each_member_of_a_batch_has_its_model(library):
    env = library.wrap(Cart(), randomization_fn=SIZES)
    states = jax.jit(lambda keys: env.step(env.reset(keys), np.zeros((2, 1))))(KEYS)
    for member, radius in enumerate([0.25, 0.75]):
        expected = compiled_with(radius, Cart().reset(KEYS[0]))
        assert_alike(env.render(states, member=member, **VIEW), expected)
    if library is wrappers:
        with pytest.raises(ValueError, match="as with member=0"):
            env.render(jax.tree.map(lambda x: x[1], states), **VIEW)
        with pytest.raises(ValueError, match="no member 2 in a batch of 2"):
            env.render(states, member=2, **VIEW)
