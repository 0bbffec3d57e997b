"""Wrappers that users write, and other libraries', in stacks with ours. None declares a role."""

import jax
import numpy as np
import pytest
from brax.envs.wrappers import training as brax
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.interop.gymnasium import GymEnv
from jumpylite.rollouts import collect, rollout
from tests.modes import Mode
from tests.wrappers.counter import Counter, play, stack

KEY = jp.random.PRNGKey(0)
NUMPY = Mode("numpy")


def still(obs, key):
    return jp.zeros(1)


class Holder:
    """A wrapper that keeps its env under another name."""

    def __init__(self, inner):
        self.inner = inner

    def reset(self, rng):
        return self.inner.reset(rng)

    def step(self, state, action):
        return self.inner.step(state, action)

    def __getattr__(self, name):
        return getattr(vars(self).get("inner"), name)


def assert_same(got, want):
    jax.tree.map(assert_array_equal, got, want)


@pytest.mark.parametrize("inside, outside", [("E", "A"), ("A", "E"), ("EV", "A"), ("AV", "E")])
def test_a_wrapper_that_hides_its_env_changes_nothing(inside, outside):
    inner = stack(Counter(), inside, limit=3)
    got, want = (play(stack(x, outside, limit=3), NUMPY, 7) for x in (Holder(inner), inner))
    assert_array_equal(got.info["steps"].reshape(7, -1)[:, 0], [1, 2, 3, 1, 2, 3, 1])
    assert_same(got, want)


def test_collect_leaves_the_restarts_to_a_hidden_auto_reset():
    env = stack(Counter(falls_at=2, dict_obs=True), "EA")
    got, want = (collect(x, still, KEY, n_trajectories=3) for x in (Holder(env), env))
    assert_same(got.obs, want.obs)


def test_a_wrapper_beneath_a_time_limit_is_stepped_itself():
    class Counting(envs.Wrapper):
        calls = 0

        def step(self, state, action):
            self.calls += 1
            return self.env.step(state, action)

    counting = Counting(stack(Counter(), "A"))
    assert_array_equal(play(stack(counting, "E", limit=2), NUMPY, 4).obs[:, 0], [1, 0, 1, 0])
    assert counting.calls == 4


def test_auto_reset_clears_the_steps_of_braxs_time_limit_outside_it():
    env = brax.EpisodeWrapper(stack(Counter(falls_at=2), "A"), 3, 1)
    states = play(env, Mode("jit"), 6)
    assert_array_equal(states.info["steps"], [1, 2] * 3)
    assert_array_equal(states.done, [0, 1] * 3)


def test_the_last_observation_survives_braxs_auto_reset_outside_ours():
    env, key = brax.AutoResetWrapper(stack(Counter(falls_at=3), "EA")), jax.random.PRNGKey(0)
    assert_array_equal(rollout(env, still, key, 6).next_obs[:, 0], [1, 2, 3] * 2)
    assert_array_equal(collect(env, still, key, n_trajectories=2).obs[:, 0], [0, 1, 2, 3] * 2)


class Rewind(envs.Wrapper):
    def step(self, state, action):
        new = self.env.step(state, action)
        data = {**new.pipeline_state, "count": jp.where(new.done, 0, new.pipeline_state["count"])}
        return new.replace(pipeline_state=data, obs=self._observe(data))


class MyAutoReset(Rewind):
    pass


def test_an_auto_reset_that_was_known_by_its_name_still_works_and_asks_for_a_role():
    with pytest.warns(UserWarning, match="MyAutoReset declares no role"):
        episodes = collect(MyAutoReset(Counter(falls_at=2)), still, KEY, n_trajectories=2)
        env = GymEnv(MyAutoReset(Counter(falls_at=1)))
    assert_array_equal(episodes.obs[:, 0], [0, 1, 2] * 2)
    env.reset(seed=0)
    assert env.step(np.zeros(1))[0] == 1


def test_an_auto_reset_that_keeps_the_final_observation_does_its_own_restarts():
    class Keeping(Rewind):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(info={**state.info, "final_obs": state.obs})

        def step(self, state, action):
            final, new = self.env.step(state, action).obs, super().step(state, action)
            return new.replace(info={**new.info, "final_obs": final})

    obs = collect(Keeping(Counter(falls_at=2, dict_obs=True)), still, KEY, n_trajectories=2).obs
    assert_array_equal(obs["count"], [0, 1, 2] * 2)
    assert len(set(obs["start"].tolist())) == 1


def test_a_time_limit_that_was_known_by_its_name_still_replaces_the_default():
    class MyEpisodeWrapper(envs.Wrapper):
        episode_length, default_episode_length = 5, 3

        def step(self, state, action):
            new = self.env.step(state, action)
            return new.replace(done=new.pipeline_state["count"] >= self.episode_length)

    with pytest.warns(UserWarning, match="wrapper_role = 'time_limit'"):
        episodes = collect(MyEpisodeWrapper(Counter()), still, KEY, n_trajectories=2)
    assert_array_equal(episodes.lengths, [5, 5])


def test_eval_sees_a_time_limit_outside_a_wrapper_that_hides_it():
    env = stack(Holder(wrappers.EvalWrapper(Counter())), "E", limit=2)
    assert_array_equal(play(env, NUMPY, 3).info["eval_metrics"].active_episodes, [1, 0, 0])
