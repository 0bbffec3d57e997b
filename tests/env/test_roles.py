"""A wrapper is known by the role that it declares, not by its name or an env's own keys."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.interop.gymnasium import GymEnv
from jumpylite.rollouts import collect, random_policy
from tests.modes import Mode
from tests.wrappers.counter import Counter, play, stack

KEY = jp.random.PRNGKey(0)
every_name = pytest.mark.parametrize(
    "name", ["Log", "LogAutoResets", "AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper"]
)


def still(obs, key):
    return jp.zeros_like(obs)


@every_name
def test_collect_ignores_a_wrappers_name(name):
    plain = envs.create("hopper", auto_reset=False)
    named = type(name, (envs.Wrapper,), {})(plain)
    got, want = (collect(x, random_policy(x), KEY, n_trajectories=4) for x in (named, plain))
    assert want.lengths.min() > 5
    assert_array_equal(got.lengths, want.lengths)
    assert_array_equal(got.obs, want.obs)


@every_name
def test_gymnasium_keeps_a_wrapper_of_any_name(name):
    def step(self, state, action):
        return self.env.step(state, action).replace(reward=7.0)

    # Only the names by which a role used to be given need to disown it.
    role = {"wrapper_role": None} if name.endswith("Wrapper") else {}
    env = GymEnv(type(name, (envs.Wrapper,), {"step": step, **role})(envs.create("hopper")))
    env.reset(seed=0)
    assert env.step(np.zeros(3))[1] == 7


@pytest.mark.parametrize("name", ["final_obs", "reset_key", "episode_done"])
def test_an_envs_own_key_is_no_sign_of_a_wrapper(name):
    env = Counter(falls_at=3, info={name: np.zeros(1, np.float32)})
    assert_array_equal(collect(env, still, KEY, n_trajectories=3).lengths, [3, 3, 3])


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
    with pytest.raises(AttributeError, match=f"{name} was fixed when the AutoResetWrapper"):
        setattr(env, name, "first")
    env.note = "An attribute of one's own is welcome."
