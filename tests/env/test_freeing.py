"""A model goes when its env does, whatever has run it."""

import gc
import itertools
import weakref

import brax.envs
import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import rollouts, wrappers
from jumpylite._env.simulated import setup_of
from jumpylite.interop import playground
from jumpylite.interop.gymnasium import GymVectorEnv
from tests.envs.carts import XML as CART
from tests.envs.carts import Cart, batched, heavier
from tests.interop.playground.slider import XML, Slider
from tests.interop.test_changed_models import adapted

KEYS = jax.random.split(jax.random.PRNGKey(0))
SERIAL = itertools.count(1)


def cart():
    env = Cart()
    env.sys = env.sys.tree_replace({"opt.timestep": 0.003 + 1e-6 * next(SERIAL)})
    return env


def slider():
    return playground.adapt(Slider(XML.replace('kp="5', f'kp="5.{next(SERIAL)}')), "mujoco")


def brax_cart():
    return adapted("brax", xml=CART.replace('mass="1', f'mass="1.{next(SERIAL)}1'))


def per_episode(env):
    def sample(sys, key):
        return sys.tree_replace({"body_mass": sys.body_mass * (1 + jp.random.uniform(key))})

    return wrappers.wrap(wrappers.RandomizeWrapper(env, sample), episode_length=2)


def per_env(library):
    sizes = batched("geom_size", [[[0.1, 0, 0]], [[0.2, 0, 0]]])
    return lambda env: library.wrap(env, episode_length=2, randomization_fn=sizes)


def step(env):
    jax.jit(env.step)(jax.jit(env.reset)(KEYS), np.zeros((2, env.action_size)))


def roll_out(env):
    policy = rollouts.random_policy(env)
    rollouts.rollout(env, policy, KEYS, 3, keep_states=True)


def collect_and_evaluate(env):
    policy = rollouts.random_policy(env)
    rollouts.collect(env, policy, KEYS, n_trajectories=2)
    rollouts.evaluate(env, policy, KEYS, 2)


def in_gymnasium(env):
    vector = GymVectorEnv(env, 2)
    vector.reset(seed=0)
    vector.step(np.zeros((2, 1)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "wrap", "run"),
    [
        (cart, per_episode, step),
        (cart, per_episode, roll_out),
        (cart, per_episode, collect_and_evaluate),
        (cart, per_env(wrappers), roll_out),
        (cart, per_env(brax.envs.training), step),
        (cart, lambda env: wrappers.RandomizeWrapper(env, heavier), in_gymnasium),
        (slider, per_episode, step),
        (brax_cart, per_episode, step),
    ],
)
def test_a_model_is_freed_with_its_env(make, wrap, run):
    env = make()
    model = setup_of(env).sys._model
    held = weakref.ref(model), weakref.ref(model.shelf)
    run(wrap(env))
    del env, model
    for _ in range(3):  # Each round frees functions whose traces hold more.
        gc.collect()
    assert [x() for x in held] == [None, None]


def test_a_state_keeps_the_model_of_its_episode():
    state = jax.jit(wrappers.RandomizeWrapper(cart(), heavier).reset)(KEYS[0])
    gc.collect()
    assert jax.tree.map(np.asarray, state).info["sys"].geom_size[0, 0] == np.float32(0.1)


def test_a_drawn_model_that_outlived_all_others_says_so():
    leaves, structure = jax.tree.flatten(
        wrappers.RandomizeWrapper(cart(), heavier).reset(jp.random.PRNGKey(0))
    )
    gc.collect()
    drawn = jax.tree.map(np.asarray, structure.unflatten(leaves)).info["sys"]
    assert drawn.body_mass[1] > 2
    with pytest.raises(ValueError, match="its env has been freed"):
        _ = drawn.geom_size
