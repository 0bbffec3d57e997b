"""A wrapper is known by the role that it declares, not by its name or an env's own keys."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite._env.description import describe
from jumpylite.interop.gymnasium import GymEnv
from jumpylite.rollouts import collect, rollout
from tests.modes import Mode
from tests.wrappers.counter import Counter, play, stack

KEY = jp.random.PRNGKey(0)
every_name = pytest.mark.parametrize(
    "name", ["Log", "LogAutoResets", "AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper"]
)


def still(obs, key):
    return jp.zeros_like(obs)


class Paying(envs.Wrapper):
    episode_length = 1

    def step(self, state, action):
        return self.env.step(state, action).replace(reward=7.0)


@every_name
def test_collect_ignores_a_wrappers_name(name):
    env = type(name, (Paying,), {"default_episode_length": 2})(Counter())
    assert_array_equal(collect(env, still, KEY, n_trajectories=2).obs[:, 0], [0, 1, 2] * 2)


@every_name
def test_gymnasium_keeps_a_wrapper_of_any_name(name):
    env = GymEnv(type(name, (Paying,), {})(envs.Pendulum()))
    env.reset(seed=0)
    assert env.step(np.zeros(1))[1] == 7


@pytest.mark.parametrize("name", ["final_obs", "reset_key", "first_state", "episode_done"])
@pytest.mark.parametrize("wrap", [lambda env: env, Paying], ids=["bare", "wrapped"])
def test_an_envs_own_key_is_no_sign_of_a_wrapper(name, wrap):
    env = wrap(Counter(falls_at=3, info={name: np.full(1, 9, np.float32)}))
    assert_array_equal(collect(env, still, KEY, n_trajectories=3).obs[:, 0], [0, 1, 2, 3] * 3)


def test_a_normalizer_leaves_an_envs_own_final_obs_alone():
    own, plain = (
        play(wrappers.NormalizeObservationWrapper(Counter(info=info)), Mode("numpy"), 3)
        for info in ({"final_obs": np.full(1, 9.0)}, {})
    )
    assert_array_equal(own.info["final_obs"], 9, strict=False)
    assert_array_equal(own.obs, plain.obs)


def test_a_bare_env_takes_no_last_observation_from_the_state_of_a_wrapped_one():
    env = stack(Counter(falls_at=2), "EA")
    steps = rollout(env.env.env, still, KEY, 2, state=env.reset(KEY))
    assert_array_equal(steps.next_obs[:, 0], [1, 2])


@pytest.mark.parametrize("name", ["last_metrics", "eval_metrics", "eval_diverged"])
def test_an_envs_own_key_starts_afresh_though_a_wrapper_would_keep_its_namesake(name):
    class Counting(Counter):
        def step(self, state, action):
            state.info[name] += 1
            return super().step(state, action)

    env = wrappers.AutoResetWrapper(Counting(falls_at=2, info={name: 0}))
    assert_array_equal(play(env, Mode("numpy"), 4).info[name], [1, 0, 1, 0])


def test_an_envs_own_action_repeat_is_not_a_time_limits():
    class Limit(envs.Wrapper):
        wrapper_role, episode_length = "time_limit", 6

    env = Counter()
    env.action_repeat = 3
    assert (describe(Limit(env)).action_repeat, describe(Limit(env)).max_actions) == (1, 6)
    twice = stack(Limit(env), "E", limit=99, repeat=4)
    assert (describe(twice).action_repeat, describe(twice).max_actions) == (4, 2)


def test_a_description_lists_the_wrappers_of_any_library_by_role():
    from brax.envs.wrappers import training

    task = envs.Pendulum()
    for env in wrappers.wrap(task, 7, 2), training.wrap(task, 7, 2):
        found = describe(envs.Wrapper(env))
        assert (found.auto_resets, found.time_limits) == ((env,), (env.env,))
        assert (found.batches, found.randomizations) == ((env.env.env,), ())
        assert (found.base, found.max_actions, found.owners["steps"]) == (task, 4, env.env)


def test_auto_reset_treats_counts_of_the_envs_own_as_any_other_info():
    env = wrappers.AutoResetWrapper(Counter(falls_at=2, info={"steps": 5, "episode_done": 0}))
    assert_array_equal(play(env, Mode("numpy"), 4).info["steps"], [5] * 4)


class Rewind(envs.Wrapper):
    wrapper_role = "auto_reset"

    def step(self, state, action):
        new = self.env.step(state, action)
        data = {**new.pipeline_state, "count": jp.where(new.done, 0, new.pipeline_state["count"])}
        return new.replace(pipeline_state=data, obs=data["count"][None])


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_collect_finds_the_last_observation_behind_a_declared_auto_reset(mode_name):
    episodes = collect(Rewind(Counter(falls_at=3)), still, Mode(mode_name).key(0), n_trajectories=2)
    assert_array_equal(episodes.obs[:, 0], [0, 1, 2, 3] * 2)


def test_collect_records_the_keys_that_a_declared_auto_reset_states():
    class Again(envs.Wrapper):
        wrapper_role = "auto_reset"

        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(info={**state.info, "reset_key": rng})

        def step(self, state, action):
            new = self.env.step(state, action)
            key = jp.random.fold_in(state.info["reset_key"], 7)
            if not new.done:
                return new
            first, info = self.env.reset(key), {**new.info, "reset_key": key}
            return new.replace(pipeline_state=first.pipeline_state, obs=first.obs, info=info)

    episodes = collect(Again(envs.Pendulum()), lambda obs, key: [np.nan], KEY, n_trajectories=3)
    assert len(np.unique(episodes.key, axis=0)) == 3
    for episode in episodes:
        assert_array_equal(envs.Pendulum().reset(episode.key).obs, episode.obs[0])


def test_an_envs_own_final_obs_is_not_overwritten_beneath_one():
    with pytest.raises(ValueError, match="Rename the env's key"):
        rollout(Rewind(Counter(info={"final_obs": 0.0})), still, KEY, 1)
    assert rollout(Rewind(Counter(info={"mine": 0.0})), still, KEY, 1).next_obs == 1


def test_gymnasium_leaves_out_a_declared_auto_reset():
    env = GymEnv(Rewind(Counter(falls_at=1)))
    env.reset(seed=0)
    assert env.step(np.zeros(1))[0] == 1


def test_a_role_is_not_passed_outwards():
    env = envs.Wrapper(stack(Counter(), "EA"))
    assert (env.wrapper_role, env.env.wrapper_role) == (None, "auto_reset")


def test_an_unknown_role_is_named():
    class Mine(envs.Wrapper):
        wrapper_role = "autoreset"

    with pytest.raises(ValueError, match=r"Mine\.wrapper_role is 'autoreset'.*'auto_reset'"):
        collect(Mine(Counter()), still, KEY, n_trajectories=1)


def test_an_outer_time_limit_adds_no_passing_key_and_leaves_the_stack_alone():
    seen = set()

    class Spy(envs.Wrapper):
        def step(self, state, action):
            seen.update(state.info)
            return self.env.step(state, action)

    inner = stack(Counter(), "A")
    before = pickle.dumps(inner)
    env = stack(Spy(inner), "E", limit=2)
    assert_array_equal(play(env, Mode("numpy"), 4).obs[:, 0], [1, 0, 1, 0])
    assert seen == env.reset(KEY).info.keys()
    assert pickle.dumps(inner) == before


@pytest.mark.parametrize("name", ["mode", "keep"])
def test_assigning_to_an_argument_that_a_wrapper_has_used_up_raises(name):
    env = wrappers.VmapWrapper(wrappers.AutoResetWrapper(envs.get_environment("pendulum")), 2)
    with pytest.raises(AttributeError, match=rf"{name} was fixed.*AutoResetWrapper\(..., {name}="):
        setattr(env, name, "first")
    with pytest.warns(UserWarning, match=f"{name} was fixed.*If it is Paying's own attribute"):
        setattr(Paying(env), name, "first")
    env.note = "An attribute of one's own is welcome."
