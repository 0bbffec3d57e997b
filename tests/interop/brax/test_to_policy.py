"""Policies from brax's trainers, against brax's own inference functions."""

from functools import partial

import flax.core
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax.training.acme import running_statistics, specs
from brax.training.agents.ppo import networks as ppo
from brax.training.agents.sac import networks as sac

import jumpylite as jp
from jumpylite import rollouts
from jumpylite.interop.brax import to_policy
from tests.modes import quick_with_jit, tiers

SMALL = {"policy_hidden_layer_sizes": (8, 8)}
NETWORKS = {
    "ppo": (ppo, SMALL),
    "no hidden layer": (ppo, {"policy_hidden_layer_sizes": ()}),
    "elu": (ppo, SMALL | {"activation": flax.linen.elu}),
    "normal": (ppo, SMALL | {"distribution_type": "normal", "activation": flax.linen.tanh}),
    "log std": (ppo, SMALL | {"distribution_type": "normal", "noise_std_type": "log"}),
    "std of the state": (ppo, SMALL | {"distribution_type": "normal", "state_dependent_std": True}),
    "normal, linear": (ppo, {"policy_hidden_layer_sizes": (), "distribution_type": "normal"}),
    "sac": (sac, {"hidden_layer_sizes": (8, 8), "policy_network_layer_norm": True}),
}


def observations(size, seed):
    generator = np.random.default_rng(seed)
    return jax.tree.map(lambda n: generator.normal(1, 3, (32, n)).astype(np.float32), size)


def as_if_trained(agent, options, normalizes=True, size=5):
    """What a trainer returns, with every weight and statistic moved from where it starts."""
    if normalizes:
        options = options | {"preprocess_observations_fn": running_statistics.normalize}
    make = ppo.make_ppo_networks if agent is ppo else sac.make_sac_networks
    networks = make(jax.tree.map(lambda n: (n,), size) if agent is ppo else size, 2, **options)
    generator = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda x: generator.normal(0, 0.4, x.shape).astype(np.float32),
        jax.eval_shape(networks.policy_network.init, jax.random.PRNGKey(0)),
    )
    start = running_statistics.init_state(jax.tree.map(lambda n: specs.Array((n,), "f4"), size))
    statistics = jax.jit(running_statistics.update)(start, observations(size, 1))
    return agent.make_inference_fn(networks), (statistics, weights)


def check(policy, make_policy, params, obs, mode=None):
    for temperature in 0, 1:
        want, extras = make_policy(params, deterministic=not temperature)(obs, jax.random.key(3))
        act = policy.replace(temperature=temperature)
        if mode:
            got, ours = mode(lambda obs, key: act(obs, key))(mode.values(obs), mode.key(3))  # noqa: B023
        else:
            got, ours = act(obs, jp.random.PRNGKey(3))
        np.testing.assert_allclose(got, want, atol=1e-4, rtol=1e-4)
        if "log_prob" in extras and np.isfinite(extras["log_prob"]).all():
            np.testing.assert_allclose(ours["log_prob"], extras["log_prob"], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", tiers(list(NETWORKS), quick=["ppo", "normal", "sac"]))
@pytest.mark.parametrize("normalizes", [True, False])
def test_the_loaded_policy_acts_as_brax_does(name, normalizes, tmp_path):
    trained = as_if_trained(*NETWORKS[name], normalizes)
    policy = rollouts.load(to_policy(*trained).save(tmp_path / "policy.npz"))
    assert policy.temperature == 0
    check(policy, *trained, observations(5, 2))


@quick_with_jit
def test_it_reads_its_own_entry_of_a_dict_in_every_mode(mode):
    size = {"critic": 5, "other": 3, "own": 5}
    options = SMALL | {"policy_obs_key": "own", "value_obs_key": "critic"}
    trained = as_if_trained(ppo, options, size=size)
    policy = to_policy(*trained, deterministic=False)
    assert policy.temperature == 1
    check(policy, *trained, flax.core.freeze(observations(size, 2)), mode)


def test_it_acts_as_brax_does_far_from_the_observations_of_training():
    trained = as_if_trained(ppo, SMALL | {"activation": flax.linen.relu6})
    check(to_policy(*trained), *trained, 10 * observations(5, 2))


def test_a_spread_that_overflows_far_out_is_no_obstacle():
    options = {"distribution_type": "normal", "state_dependent_std": True, "noise_std_type": "log"}
    trained = as_if_trained(ppo, SMALL | options)
    check(to_policy(*trained), *trained, observations(5, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"activation": jnp.sin},
        {"distribution_type": "normal", "mean_clip_scale": 2.0},
        {"preprocess_observations_fn": partial(running_statistics.normalize, max_abs_value=10)},
    ],
)
def test_a_network_that_it_cannot_repeat_is_refused(options):
    with pytest.raises(ValueError, match="loads with like="):
        to_policy(*as_if_trained(ppo, SMALL | options, normalizes=False))


def test_bad_arguments_are_named():
    make_policy, (statistics, weights) = trained = as_if_trained(ppo, SMALL)
    with pytest.raises(TypeError, match="first two results"):
        to_policy(make_policy, weights)
    with pytest.raises(ValueError, match="training diverged"):
        to_policy(make_policy, (statistics, jax.tree.map(lambda x: x * np.nan, weights)))
    with pytest.raises(ValueError, match=r"parts \['cnn'\]"):
        to_policy(make_policy, (statistics, {"params": {"cnn": {}}}))
    with pytest.raises(ValueError, match=r"of size 5, got the shape \(4,\)"):
        to_policy(*trained)(jp.zeros(4), jp.random.PRNGKey(0))
