"""Wrappers that users write, and other libraries', in stacks with ours."""

import jax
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
    """A wrapper without our base class, which keeps its env under any name."""

    def __init__(self, inner, name="inner"):
        vars(self).update({"name": name, name: inner})

    def reset(self, rng):
        return getattr(self, self.name).reset(rng)

    def step(self, state, action):
        return getattr(self, self.name).step(state, action)

    def __getattr__(self, name):
        return getattr(vars(self).get(vars(self).get("name")), name)


def assert_same(got, want):
    jax.tree.map(assert_array_equal, got, want)


@pytest.mark.parametrize("inside, outside", [("E", "A"), ("A", "E"), ("EV", "A"), ("AV", "E")])
def test_a_wrapper_that_hides_ours_is_told_to_keep_its_env_in_env(inside, outside):
    inner = stack(Counter(), inside, limit=3)
    with pytest.raises(ValueError, match=r"keep that in self\.env"):
        stack(Holder(inner), outside).reset(KEY)
    got, want = (play(stack(x, outside, limit=3), NUMPY, 7) for x in (Holder(inner, "env"), inner))
    assert_array_equal(got.info["steps"].reshape(7, -1)[:, 0], [1, 2, 3, 1, 2, 3, 1])
    assert_same(got, want)


@pytest.mark.parametrize(
    "wrap",
    [wrappers.AutoResetWrapper, lambda x: stack(x, "A", mode="first"), brax.AutoResetWrapper],
)
def test_so_it_is_by_whoever_would_start_episodes_too(wrap):
    env = wrap(wrappers.EpisodeWrapper(Counter(falls_at=2), 9))
    for use in GymEnv, lambda x: collect(x, still, KEY, n_trajectories=1):
        with pytest.raises(ValueError, match=r"an auto-reset writes.*keep that in self\.env"):
            use(Holder(env))
    episodes = collect(Holder(env, "env"), still, jax.random.PRNGKey(0), n_trajectories=2)
    assert_array_equal(episodes.obs[:, 0], [0, 1, 2] * 2)


def test_a_hidden_time_limit_leaves_nothing_open_for_collect():
    episodes = collect(Holder(stack(Counter(), "E", limit=2)), still, KEY, n_trajectories=2)
    assert episodes.truncated.all() and episodes.lengths.tolist() == [2, 2]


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


def test_an_auto_reset_that_keeps_the_final_observation_is_asked_for_its_role():
    class Keeping(Rewind):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(info={**state.info, "final_obs": state.obs})

        def step(self, state, action):
            final, new = self.env.step(state, action).obs, super().step(state, action)
            return new.replace(info={**new.info, "final_obs": final})

    env = Keeping(Counter(falls_at=2, dict_obs=True))
    with pytest.raises(ValueError, match="set wrapper_role = 'auto_reset'"):
        collect(env, still, KEY, n_trajectories=2)
    Keeping.wrapper_role = "auto_reset"
    obs = collect(env, still, KEY, n_trajectories=2).obs
    assert_array_equal(obs["count"], [0, 1, 2] * 2)
    assert len(set(obs["start"].tolist())) == 1


def test_a_time_limit_replaces_the_default_only_if_it_declares_its_role():
    class MyEpisodeWrapper(envs.Wrapper):
        episode_length, default_episode_length = 5, 3

        def step(self, state, action):
            new = self.env.step(state, action)
            return new.replace(done=new.pipeline_state["count"] >= self.episode_length)

    for MyEpisodeWrapper.wrapper_role, length in (None, 3), ("time_limit", 5):
        episodes = collect(MyEpisodeWrapper(Counter()), still, KEY, n_trajectories=2)
        assert_array_equal(episodes.lengths, [length] * 2)


def test_a_time_limit_inside_an_auto_reset_is_asked_for_its_role():
    class Limit(envs.Wrapper):
        episode_length = 2

        def reset(self, rng):
            return wrappers.EpisodeWrapper(self.env, 2).reset(rng)

        def step(self, state, action):
            return wrappers.EpisodeWrapper(self.env, 2).step(state, action)

    env = wrappers.AutoResetWrapper(Limit(Counter()))
    with pytest.raises(ValueError, match="set wrapper_role = 'time_limit'"):
        env.reset(KEY)
    Limit.wrapper_role = "time_limit"
    assert_array_equal(play(env, NUMPY, 4).info["steps"], [1, 2, 1, 2])


def test_eval_sees_a_time_limit_outside_any_wrapper_that_shows_its_env():
    inner = wrappers.EvalWrapper(Counter())
    with pytest.raises(ValueError, match=r"an EvalWrapper writes.*keep that in self\.env"):
        stack(Holder(inner), "E").reset(KEY)
    env = stack(Holder(inner, "env"), "E", limit=2)
    assert_array_equal(play(env, NUMPY, 3).info["eval_metrics"].active_episodes, [1, 0, 0])
