"""The rollouts run under `jax_debug_key_reuse`, and give the same as without it."""

import jax
import pytest
from numpy.testing import assert_array_equal

from jumpylite import envs, rollouts, wrappers
from tests.env.test_settings import Noisy
from tests.modes import configured, tiers
from tests.wrappers.counter import stack

ENVS = {
    "own batch": lambda: envs.create("pendulum", batch_size=2, episode_length=2),
    "no auto-reset": lambda: stack(Noisy(), "EV", limit=2),
    "single": lambda: stack(Noisy(), "EA", limit=2),
    "key for each": lambda: wrappers.wrap(Noisy(), 2),
}


def everything(env, key):
    policy = rollouts.random_policy(env)
    return (
        rollouts.collect(env, policy, key(), n_trajectories=4).key,
        rollouts.collect(env, policy, key(), n_trajectories=4, max_timestep=1).action,
        rollouts.rollout(env, policy, key(), 3).action,
        rollouts.find_first(env, policy, key(), 3, when=lambda state: state.done).repeat().obs,
    )


@pytest.mark.parametrize(
    ("name", "impl"),
    tiers(
        [(x, impl) for x in ENVS for impl in ("rbg", "threefry2x32")], slow=[("own batch", "rbg")]
    ),
)
def test_no_key_is_used_twice(name, impl):
    def key():
        return jax.random.split(jax.random.key(0)) if name == "key for each" else jax.random.key(0)

    with configured("jax_default_prng_impl", impl):
        expected = everything(ENVS[name](), key)
        with jax.debug_key_reuse(True):
            jax.tree.map(assert_array_equal, everything(ENVS[name](), key), expected)
