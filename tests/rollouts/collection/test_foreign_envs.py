"""Envs, wrappers and policies from brax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax.envs import base
from brax.envs.wrappers import training
from brax.training.agents.ppo import networks

import jumpylite as jp
from jumpylite import wrappers
from jumpylite.rollouts import collect, evaluate, random_policy, rollout
from tests.rollouts.counters import BACKENDS, counting, idle, key_for, wrapped


class BraxCounter(base.Env):
    """Lasts 3 or 7 steps, and updates its metrics in place as brax's envs do."""

    observation_size, action_size, backend = 2, 1, "none"

    def reset(self, rng):
        obs = jnp.array([0.0, jnp.where(jax.random.uniform(rng) < 0.5, 3.0, 7.0)])
        return base.State(obs, obs, jnp.zeros(()), jnp.zeros(()), {"one": jnp.zeros(())})

    def step(self, state, action):
        obs = state.pipeline_state + jnp.array([1.0, 0.0])
        state.metrics.update(one=jnp.ones(()))
        done = (obs[0] >= obs[1]).astype(float)
        return state.replace(pipeline_state=obs, obs=obs, reward=jnp.ones(()), done=done)


KEYS = jax.random.split(key_for("jax"), 8)
ENV = training.EvalWrapper(training.wrap(BraxCounter(), episode_length=5))


def test_next_obs_is_true_across_brax_auto_reset():
    start = jax.jit(ENV.reset)(KEYS)
    traj = jax.device_get(rollout(ENV, idle, KEYS, 11, state=start))
    assert "final_obs" not in start.info and not start.metrics["one"].any()
    np.testing.assert_array_equal(traj.next_obs[..., 0], traj.obs[..., 0] + 1)
    np.testing.assert_array_equal(traj.terminated, (traj.next_obs == [3, 3]).all(-1))
    np.testing.assert_array_equal(traj.truncated, (traj.next_obs == [5, 7]).all(-1))
    assert traj.terminated.any() and traj.truncated.any()


@pytest.mark.slow
def test_a_subclass_of_braxs_wrapper_has_its_role_under_any_name():
    class Again(training.AutoResetWrapper):
        pass

    traj = rollout(Again(training.VmapWrapper(BraxCounter())), idle, KEYS, 8)
    np.testing.assert_array_equal(traj.next_obs[..., 0], traj.obs[..., 0] + 1)
    assert traj.terminated.any()


def test_collect_from_brax_wrappers():
    episodes = collect(ENV, counting(), KEYS, n_trajectories=20, max_timestep=4)
    assert set(episodes.lengths) == {3, 4}
    for episode in episodes:
        np.testing.assert_array_equal(episode.obs[:, 0], np.arange(len(episode) + 1))
        assert (jp.random.uniform(episode.key) < 0.5) == (len(episode) == 3) == episode.terminated


@pytest.mark.slow
def test_evaluate_weighs_envs_that_replay_one_start_equally():
    lengths = np.where(jp.vmap(jp.random.uniform)(jp.to_numpy(KEYS)) < 0.5, 3, 5)
    report = evaluate(ENV, idle, KEYS, 80)
    assert report.mean_length == report.metrics["one"] == pytest.approx(lengths.mean())


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_bare_brax_env(backend):
    env = BraxCounter()
    assert evaluate(env, random_policy(env), key_for(backend), 2, max_timestep=2).mean_return == 2


def test_our_auto_reset_around_a_brax_batch_gives_each_episodes_key():
    env = wrappers.AutoResetWrapper(training.VmapWrapper(BraxCounter(), 4))
    episodes = collect(env, idle, key_for("jax"), n_trajectories=30)
    short = [bool(jp.random.uniform(key) < 0.5) for key in episodes.key]
    assert short == (episodes.lengths == 3).tolist()


@pytest.mark.slow
def test_a_brax_inference_function_works_as_it_is():
    nets = networks.make_ppo_networks(3, 1, policy_hidden_layer_sizes=(4,))
    params = (None, jax.jit(nets.policy_network.init)(key_for("jax")))
    make_policy, env = networks.make_inference_fn(nets), wrapped(3, batch=2)
    plain = rollout(env, jax.jit(make_policy(params)), key_for("numpy"), 2)
    compiled = rollout(env, make_policy(params), key_for("jax"), 2)
    np.testing.assert_allclose(plain.action, compiled.action, atol=1e-5)
    assert compiled.extras["log_prob"].shape == (2, 2)
