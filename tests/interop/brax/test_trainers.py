"""brax's five trainers on our envs."""

import functools
import re

import brax.envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax.training.agents.apg import networks as apg_networks
from brax.training.agents.apg import train as apg
from brax.training.agents.ars import train as ars
from brax.training.agents.es import networks as es_networks
from brax.training.agents.es import train as es
from brax.training.agents.ppo import networks as ppo_networks
from brax.training.agents.ppo import train as ppo
from brax.training.agents.sac import networks as sac_networks
from brax.training.agents.sac import train as sac

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.cli import main
from jumpylite.interop.brax import adapt, to_policy, trainer_compat
from tests.rollouts.counters import compilations

SHORT = {"episode_length": 10, "num_eval_envs": 2, "wrap_env_fn": wrappers.wrap}
RETURNS = {"pendulum": (-163, 0), "hopper": (0, 20)}  # Over ten steps.


def test_the_shim_exists_only_inside_its_block():
    assert not hasattr(jax, "device_put_replicated")
    with pytest.raises(KeyError), trainer_compat():
        with trainer_compat():
            pass
        assert hasattr(jax, "device_put_replicated")
        raise KeyError
    assert not hasattr(jax, "device_put_replicated")


def test_the_shim_puts_a_copy_on_each_device():
    with trainer_compat():
        tree = jax.device_put_replicated({"a": jnp.arange(3.0), "b": 7}, jax.devices())
    assert [shard.device for shard in tree["a"].addressable_shards] == jax.devices()
    np.testing.assert_array_equal(tree["a"], [[0, 1, 2], [0, 1, 2]])
    np.testing.assert_array_equal(jax.pmap(lambda x: x + 1)(tree["b"]), [8, 8])


@pytest.mark.parametrize("trainer", [ppo, sac, apg], ids=["ppo", "sac", "apg"])
@pytest.mark.parametrize("devices", [1, 2])
def test_an_epoch_takes_its_own_result_without_compiling_again(trainer, devices):
    epoch = jax.pmap(lambda x: jax.tree.map(jnp.sin, x), axis_name=trainer._PMAP_AXIS_NAME)
    with trainer_compat():
        state = jax.device_put_replicated([jnp.ones((2, 3)), 0.5], jax.devices()[:devices])
    with compilations() as found:
        epoch(epoch(epoch(state)))
    assert len(found) == 1


def test_an_env_on_braxs_own_physics_names_the_cure_once():
    stock, keys = brax.envs.get_environment("inverted_pendulum"), jp.random.PRNGKey(0)[None]
    with pytest.raises(AttributeError) as error:
        jax.eval_shape(wrappers.wrap(brax.envs.Wrapper(stock)).reset, keys)
    assert "".join(error.value.__notes__).count("interop.brax.adapt(env)") == 1
    assert jax.eval_shape(wrappers.wrap(adapt(stock, "mujoco")).reset, keys).obs.shape == (1, 4)


@pytest.mark.slow
def test_ppo_learns_to_balance_the_pole(tmp_path, capsys):
    counts = []
    with trainer_compat(), compilations() as found:
        make_policy, params, metrics = ppo.train(
            envs.get_environment("inverted_pendulum"),
            wrap_env_fn=wrappers.wrap,
            num_timesteps=80_000,
            episode_length=1000,
            num_envs=64,
            unroll_length=20,
            batch_size=16,
            num_minibatches=8,
            num_updates_per_batch=8,
            learning_rate=1e-3,
            discounting=0.97,
            normalize_observations=True,
            deterministic_eval=True,
            num_eval_envs=16,
            max_devices_per_host=1,
            num_evals=3,
            progress_fn=lambda *_: counts.append(len(found)),
            network_factory=functools.partial(
                ppo_networks.make_ppo_networks,
                policy_hidden_layer_sizes=(32, 32),
                value_hidden_layer_sizes=(32, 32),
            ),
        )
    assert metrics["eval/episode_reward"] >= 900
    assert counts[1] == counts[2]  # The second epoch compiles nothing.

    path = to_policy(make_policy, params).save(tmp_path / "policy.npz")
    assert main(["run", "inverted_pendulum", "--envs", "8", "--policy", str(path)]) == 0
    assert (
        float(re.search(r"mean return\W+([\d,.]+)", capsys.readouterr().out)[1].replace(",", ""))
        >= 900
    )


def run_sac(env, networks):
    return sac.train(
        env,
        num_timesteps=64,
        num_envs=4,
        batch_size=8,
        min_replay_size=8,
        max_devices_per_host=1,
        network_factory=networks(sac_networks.make_sac_networks),
        **SHORT,
    )


def run_es(env, networks):
    factory = networks(es_networks.make_es_networks)
    return es.train(env, num_timesteps=80, population_size=4, network_factory=factory, **SHORT)


def run_apg(env, networks):
    return apg.train(
        env,
        policy_updates=2,
        horizon_length=4,
        num_envs=2,
        network_factory=networks(apg_networks.make_apg_networks),
        **SHORT,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "task"), [(run_sac, "pendulum"), (run_es, "pendulum"), (run_apg, "hopper")]
)
def test_a_short_run_moves_the_policy(run, task):
    def networks(make):
        return functools.partial(make, hidden_layer_sizes=(8,))

    with trainer_compat():
        make_policy, params, metrics = run(envs.get_environment(task), networks)
    if run is run_sac:
        obs, key = jnp.array([0.6, 0.8, -1.0]), jax.random.PRNGKey(0)
        want, _ = make_policy(params, deterministic=True)(obs, key)
        np.testing.assert_allclose(to_policy(make_policy, params)(obs, key)[0], want, atol=1e-5)
    _, policy = params
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy))
    # Biases start at zero.
    assert all(np.abs(policy["params"][f"hidden_{i}"]["bias"]).max() > 0 for i in (0, 1))
    low, high = RETURNS[task]
    assert low < metrics["eval/episode_reward"] < high


@pytest.mark.slow
def test_a_short_run_of_ars_moves_the_policy():
    with trainer_compat():
        _, (_, policy), metrics = ars.train(
            envs.get_environment("hopper"), num_timesteps=80, number_of_directions=4, **SHORT
        )
    # The linear policy starts at zero.
    assert np.isfinite(policy).all() and np.abs(policy).min() > 0
    assert 0 < metrics["eval/episode_reward"] < 20
