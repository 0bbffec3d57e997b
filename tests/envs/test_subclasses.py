"""Envs and wrappers as users extend them."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.envs.hopper import Hopper
from jumpylite.envs.pendulum import Pendulum
from tests.modes import Mode

both_backends = pytest.mark.parametrize("mode", [Mode("numpy"), Mode("jit")], ids=["numpy", "jit"])


class Effort:
    def step(self, state, action):
        state = super().step(state, action)
        return state.replace(reward=state.reward - action.sum(), obs=state.obs + action[0])


class MixedHopper(Effort, Hopper):
    pass


class MixedPendulum(Effort, Pendulum):
    pass


class Nested(envs.PipelineEnv):
    def __init__(self):
        super().__init__(envs.get_environment("hopper").sys)

    def reset(self, key):
        data = {"physics": self.pipeline_init(self.sys.init_q, jp.zeros(6)), "last": jp.zeros(3)}
        return envs.State(data, jp.zeros(3), jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        data = {"physics": self.pipeline_step(state.pipeline_state["physics"], action)}
        return state.replace(pipeline_state={**data, "last": action}, reward=action.sum())


@both_backends
@pytest.mark.parametrize("cls", [MixedHopper, MixedPendulum, Nested])
def test_any_subclass_reports_divergence(cls, mode):
    env = cls()
    state = mode(env.step)(env.reset(jp.random.PRNGKey(0)), jp.full(env.action_size, np.nan))
    assert (state.done, state.reward, state.info["diverged"]) == (1, 0, 1)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(state))


def test_the_key_may_have_any_name():
    assert Nested().reset(key=jp.random.PRNGKey(0)).info["diverged"] == 0


class Reshaped(envs.Wrapper):
    def reset(self, rng):
        return self._change(self.env.reset(rng))

    def step(self, state, action):
        return self._change(self.env.step(state, action))

    def _change(self, state):
        return state.replace(obs={"some": 10 * state.obs[:2]})


@both_backends
@pytest.mark.parametrize("repeat", [1, 3])
def test_an_outer_wrapper_may_reshape_observations(mode, repeat):
    plain = envs.create("pendulum", action_repeat=repeat, auto_reset=False)
    env, key = Reshaped(plain), jp.random.PRNGKey(0)
    step = mode(env.step)
    state = step(env.reset(key), jp.ones(1))
    expected = 10 * plain.step(plain.reset(key), jp.ones(1)).obs[:2]
    assert_allclose(state.obs["some"], expected, atol=1e-5)
    assert_allclose(step(state, jp.full(1, np.nan)).obs["some"], expected, atol=1e-5)


def test_an_env_may_be_a_pytree_of_its_own():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Constant(envs.Env, static=False):
        value: float

        def reset(self, rng):
            return envs.State(None, self.value, 0.0, 0.0)

        def step(self, state, action):
            return state

    assert jax.grad(lambda env: env.reset(None).obs ** 2)(Constant(3.0)).value == 6


def test_envs_share_no_model_that_can_be_changed():
    envs.get_environment("hopper").sys.mj_model.opt.timestep = 1.0
    env = envs.get_environment("hopper")
    assert (env.sys.mj_model.opt.timestep, env.dt) == (0.002, 0.008)


def test_an_eager_reset_can_be_donated():
    env = wrappers.wrap(envs.get_environment("pendulum"))
    state = env.reset(jax.random.split(jax.random.PRNGKey(0)))
    state = jax.jit(env.step, donate_argnums=0)(state, np.zeros((2, 1)))
    assert_array_equal(state.info["steps"], [1, 1])


def test_a_step_that_takes_the_name_of_a_tasks_is_not_taken_for_pure():
    class Marking(envs.Pendulum):
        @functools.wraps(envs.Pendulum.step)
        def step(self, state, action):
            state.info["marked"] = jp.ones(())
            return super().step(state, action)

    env = Marking()
    state = env.reset(jp.random.PRNGKey(0))
    assert env.step(state, jp.zeros(1)).info["marked"] and "marked" not in state.info
