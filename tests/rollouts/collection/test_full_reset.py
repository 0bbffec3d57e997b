"""MuJoCo Playground's auto-reset, which can reset all of `info` and splits the keys."""

import jax
import numpy as np
import pytest
from mujoco_playground import wrapper
from mujoco_playground._src import mjx_env
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite.rollouts import collect, find_first, rollout
from tests.modes import tiers
from tests.rollouts.counters import idle, key_for

KEYS = jax.random.split(key_for("jax"), 4)
PRESERVED = "AutoResetWrapper_preserve_info"


class Tagged:
    """Observes `[step, tag, lifetime steps]`. It falls at step 2 if its tag is below a half."""

    action_size = 1

    def __init__(self, faulty=False):
        self.faulty = faulty

    def reset(self, rng):
        x, zero = jp.stack([0.0, jp.random.uniform(rng), 0.0]), jp.zeros(())
        return mjx_env.State(x, x, zero, zero, {}, {PRESERVED: zero, "level": zero})

    def step(self, state, action):
        state.info[PRESERVED] += 1
        x = state.data.at[0].add(1).at[2].set(state.info[PRESERVED])
        falls = (x[0] == 2) & (x[1] < 0.5)
        state.info["level"] = jp.where(falls & self.faulty, np.nan, 0.0)
        return state.replace(data=x, obs=x, done=falls.astype(float))


def wrapped(full_reset, faulty=False):
    return wrapper.wrap_for_brax_training(Tagged(faulty), 4, full_reset=full_reset)


@pytest.mark.parametrize(
    ("full_reset", "cut"), tiers([(True, None), (True, 3), (False, 3)], [(True, 3)])
)
def test_collect_has_each_episodes_end_and_key(full_reset, cut):
    episodes = collect(wrapped(full_reset), idle, KEYS, n_trajectories=16, max_timestep=cut)
    tags = [float(episode.obs[0, 1]) for episode in episodes]
    assert len(set(tags)) == (16 if full_reset else 4)
    assert episodes.terminated.any() and episodes.truncated.any()
    for episode, tag in zip(episodes, tags, strict=True):
        assert_array_equal(episode.obs[:, 0], range(3 if tag < 0.5 else 1 + (cut or 4)))
        assert (episode.obs[:, 1] == tag).all() and tag == Tagged().reset(episode.key).obs[1]
        assert (episode.terminated, episode.truncated) == (tag < 0.5, tag >= 0.5)
    assert all(episode.obs[1, 2] > 2 for episode in episodes[4:])


@pytest.mark.slow
def test_a_rollout_takes_the_envs_own_steps_and_the_env_can_go_on():
    env = wrapped(full_reset=True)
    traj, step = rollout(env, idle, KEYS, 9), jax.jit(env.step)
    state = env.reset(KEYS)
    for obs in traj.obs:
        assert_array_equal(obs, state.obs)
        state = step(state, np.zeros((4, 1)))
    assert_array_equal(traj.next_obs[..., 0], traj.obs[..., 0] + 1)
    assert_array_equal(*(step(x, np.zeros((4, 1))).obs for x in (state, traj.final_state)))


def test_find_first_sees_beneath_it():
    moment = find_first(wrapped(full_reset=True, faulty=True), idle, KEYS, 20)
    assert moment.cause == "info['level'] is nan before the reset that ends this step"
    assert moment.state.obs[0] == 1 and moment.repeat().done
