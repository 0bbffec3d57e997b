"""Wrappers of the user's that sit outside the auto-reset, where it cannot see them."""

import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import collect, rollout
from tests.modes import Mode
from tests.wrappers.counter import Counter, EndsAtTwo, stack


def still(obs, key):
    return jp.zeros_like(obs)


class Shifted(envs.Wrapper):
    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(obs=state.obs + 1)


def test_a_change_of_obs_alone_gets_a_warning():
    env, key = Shifted(stack(Counter(), "EA")), jp.random.PRNGKey(0)
    with pytest.warns(UserWarning, match="final_obs"):
        rollout(env, still, key, 2)
    with pytest.warns(UserWarning, match="final_obs"):
        collect(env, still, key, n_trajectories=1)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_collect_restarts_an_episode_that_one_of_them_ends(mode_name):
    env = EndsAtTwo(stack(Counter(), "EAV", limit=9))
    episodes = collect(env, still, Mode(mode_name).key(0), n_trajectories=6)
    np.testing.assert_array_equal(episodes.lengths, [2] * 6)


def test_an_undeclared_auto_reset_is_refused_when_a_state_is_given_too():
    class Restarts(envs.Wrapper):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(info={**state.info, "final_obs": state.obs})

    env, key = Restarts(Counter()), jp.random.PRNGKey(0)
    with pytest.raises(ValueError, match="wrapper_role = 'auto_reset'"):
        rollout(env, still, key, 2, state=env.reset(key))
    # A state may bring the key from another stack.
    assert len(rollout(env.env, still, key, 2, state=env.reset(key)).reward) == 2
