"""Settings and `reset_to` pass through an outermost wrapper of brax or Playground."""

import copy
import inspect
import pickle
import subprocess
import sys

import brax.envs
import jax
import numpy as np
import pytest
from brax.envs.wrappers import training
from mujoco_playground import wrapper
from numpy.testing import assert_allclose

import jumpylite as jp
from jumpylite import envs

KEY = jp.random.PRNGKey(0)
THEIRS = pytest.mark.parametrize("theirs", [brax.envs.Wrapper, wrapper.Wrapper], ids=["b", "p"])


@THEIRS
def test_an_option_reaches_the_task_and_its_compiled_code(theirs):
    env = theirs(training.EpisodeWrapper(envs.Pendulum(), 9, 1))
    step, start = jax.jit(env.step), env.reset_to(KEY, [np.pi / 2], [0.0])
    for each in env, copy.copy(env), pickle.loads(pickle.dumps(env)):
        assert_allclose(step(start, jp.zeros(1)).obs[2], 1.5 * env.unwrapped.g * 0.05, rtol=1e-6)
        each.g = g = each.g / 2
        assert each.unwrapped.g == g and "g" not in vars(each)


@pytest.mark.parametrize("outer", [lambda env: env, training.AutoResetWrapper])
def test_a_new_length_reaches_braxs_time_limit_and_its_compiled_code(outer):
    env = outer(training.EpisodeWrapper(envs.Pendulum(), 9, 1))
    step, start = jax.jit(env.step), env.reset(KEY)
    assert step(start, jp.zeros(1)).done == 0
    env.episode_length = 1
    assert step(start, jp.zeros(1)).done == 1


@THEIRS
def test_what_a_constructor_assigns_stays_with_its_wrapper(theirs):
    class Own(theirs):
        def __init__(self, env):
            super().__init__(env)
            self.g = 1.0

    class Heir(Own):
        pass

    env = Heir(envs.Pendulum())
    env.g, env.note = 2.0, "new"
    assert (env.g, env.unwrapped.g) == (2, 10) and not hasattr(env.unwrapped, "note")


@THEIRS
def test_what_cannot_change_raises(theirs):
    with pytest.raises(AttributeError, match="batch_size was fixed"):
        theirs(envs.create("pendulum")).batch_size = 4


@THEIRS
def test_reset_to_can_be_pickled(theirs):
    reset_to = pickle.loads(pickle.dumps(theirs(envs.Pendulum()).reset_to))
    assert_allclose(reset_to(KEY, [0.0], [2.0]).obs, [1, 0, 2])


@pytest.mark.parametrize("cls", [brax.envs.Wrapper, wrapper.Wrapper, training.AutoResetWrapper])
def test_their_classes_keep_their_signatures(cls):
    assert list(inspect.signature(cls).parameters) == ["env"]


def test_a_class_may_be_both_our_wrapper_and_braxs():
    class Both(envs.Wrapper, brax.envs.Wrapper):
        pass

    env = Both(envs.Pendulum())
    env.g = 2.0
    assert env.unwrapped.g == 2


def test_around_another_librarys_env_they_are_as_they_were():
    env = training.AutoResetWrapper(training.EpisodeWrapper(brax.envs.fast.Fast(), 9, 1))
    env.episode_length = 1
    assert env.env.episode_length == 9 and not hasattr(env, "reset_to")


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import brax.envs, mujoco_playground"])
def test_the_order_of_imports_does_not_matter(first):
    program = f"""{first}
import sys
from jumpylite import envs
task = envs.Pendulum()
assert ("brax" in sys.modules) == {bool(first)}
import brax.envs
from mujoco_playground import wrapper
for g, theirs in enumerate([brax.envs.Wrapper, wrapper.Wrapper]):
    theirs(task).g = g
    assert task.g == g
assert type(brax.envs.base.__loader__) is type(brax.__loader__)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@THEIRS
def test_reset_to_runs_the_reset_of_a_wrapper_that_fetches_attributes_itself(theirs):
    class Doubled(theirs):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(obs=2 * state.obs)

        def __getattr__(self, name):
            return getattr(object.__getattribute__(self, "env"), name)

    class Posing:
        def reset_to(self, rng, q, qd):
            return "its own"

    class Mixed(theirs, Posing):
        pass

    assert_allclose(Doubled(envs.Pendulum()).reset_to(KEY, [0.0], [1.0]).obs, [2, 0, 2])
    assert Mixed(envs.Pendulum()).reset_to(KEY, [0.0], [1.0]) == "its own"
    assert not hasattr(theirs(brax.envs.get_environment("fast")), "reset_to")
