"""`with_wrappers` drops nothing in silence, and its advice works."""

import re

import numpy as np
import pytest
from brax.envs.wrappers import training

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.rollouts import Transform, linear_policy, rollout

KEY = jp.random.PRNGKey(0)
TASK = envs.Pendulum()
POLICY = linear_policy(TASK, KEY)


class Halved(envs.Wrapper):
    keeps_observations = True

    def step(self, state, action):
        return self.env.step(state, action / 2)


class HalvedLimit(wrappers.EpisodeWrapper):
    def step(self, state, action):
        return super().step(state, action / 2)


class HalvedClip(wrappers.ClipActionWrapper):
    def step(self, state, action):
        return super().step(state, jp.clip(action, -2, 2) / 2)


class Halve(Transform):
    def on_action(self, action):
        return action / 2


def assert_same_rewards(first, second):
    rewards = [rollout(env, policy, KEY, 4).reward for env, policy in (first, second)]
    np.testing.assert_allclose(*rewards, rtol=1e-6)


@pytest.mark.parametrize("inner", [Halved(TASK), HalvedLimit(TASK, 9), HalvedClip(TASK)])
def test_code_of_ones_own_is_refused_until_it_is_left_out_by_name(inner):
    env, cls = wrappers.RescaleActionWrapper(inner), type(inner)
    with pytest.raises(ValueError, match=rf"leave_out=\[{cls.__name__}\]"):
        POLICY.with_wrappers(env)
    alone = POLICY.with_wrappers(env, leave_out=[cls])
    assert_same_rewards((env, POLICY), (inner, alone))
    assert_same_rewards((env, POLICY), (TASK, alone.with_transforms(Halve())))


def test_wrappers_that_leave_steps_alone_need_no_mention():
    env = wrappers.ClipActionWrapper(envs.Wrapper(TASK))
    for stack in (
        wrappers.EvalWrapper(wrappers.wrap(env)),
        training.EvalWrapper(training.wrap(env)),
    ):
        assert [type(x).__name__ for x in POLICY.with_wrappers(stack).transforms] == ["ClipAction"]


def test_repeated_actions_are_mentioned():
    env = envs.create("pendulum", action_repeat=3)
    with pytest.warns(UserWarning, match=r"action_repeat=3.*\[EpisodeWrapper\]") as caught:
        POLICY.with_wrappers(env)
    assert caught[0].filename == __file__
    POLICY.with_wrappers(env, leave_out=wrappers.EpisodeWrapper)


class Squared(envs.Wrapper):
    def step(self, state, action):
        return self.env.step(state, action**2)


class SquaredRescale(wrappers.RescaleActionWrapper):
    def step(self, state, action):
        return super().step(state, action**2)


@pytest.mark.parametrize(
    "kept",
    [Squared(TASK), Squared(wrappers.RescaleActionWrapper(TASK)), SquaredRescale(TASK)],
)
def test_the_advice_to_keep_wrappers_in_the_env_works(kept):
    env = wrappers.ClipActionWrapper(kept)
    with pytest.raises(ValueError, match="Otherwise") as caught:
        POLICY.with_wrappers(env)
    names = re.search(r"Otherwise pass leave_out=\[(.*?)\]", str(caught.value))[1].split(", ")
    classes = [(globals() | vars(wrappers))[name] for name in names]
    # Those that the advice names are all that the env keeps.
    assert all(isinstance(x, tuple(classes)) for x in (kept, kept.env) if x is not TASK)
    assert_same_rewards((env, POLICY), (kept, POLICY.with_wrappers(env, leave_out=classes)))


def test_one_of_our_wrappers_that_is_left_out_does_not_act_twice():
    env = wrappers.RescaleActionWrapper(TASK)
    assert_same_rewards((env, POLICY), (env, POLICY.with_wrappers(env, leave_out=type(env))))
