import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import envs, wrappers
from tests.modes import Mode, tiers
from tests.wrappers.counter import play, stack


def nan_action(state, actions):
    return state, jp.at(actions)[3, 0].set(np.nan)


def infinite_action(state, actions):
    return state, jp.at(actions)[3, 0].set(np.inf)


def nan_state(state, actions):
    data = state.pipeline_state
    return state.replace(pipeline_state=data.replace(qd=data.qd.at[3].set(np.nan))), actions


def blow_up(state, actions):
    # Within MuJoCo's bounds, so that it is the step that overflows and MuJoCo that resets.
    data = state.pipeline_state
    return state.replace(pipeline_state=data.replace(qd=data.qd.at[3].set(1e9))), actions


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
@pytest.mark.parametrize(
    "name",
    tiers(
        ["pendulum", "inverted_pendulum", "halfcheetah", "ant"], ["pendulum", "inverted_pendulum"]
    ),
)
def test_one_bad_env_of_eight(name, mode_name):
    mode, env = Mode(mode_name), envs.create(name, batch_size=8)
    step, actions = mode(env.step), np.full((8, env.action_size), 0.1, np.float32)
    start = jp.to_numpy(step(mode.values(env.reset(jp.random.PRNGKey(0))), actions))
    sound = jp.to_numpy(step(mode.values(start), actions))
    # The pendulum clips its speed, and so cannot blow up.
    for fault in (nan_action, infinite_action, nan_state, blow_up)[: 4 - (name == "pendulum")]:
        state = jp.to_numpy(step(*mode.values(fault(start, actions))))
        assert_array_equal(state.info["diverged"], np.arange(8) == 3)
        assert (state.done[3], state.reward[3], state.info["truncation"][3]) == (1, 0, 0)
        for leaf, expected in zip(jax.tree.leaves(state), jax.tree.leaves(sound), strict=True):
            assert np.isfinite(leaf).all()
            assert_array_equal(np.delete(leaf, 3, 0), np.delete(expected, 3, 0))
        assert not step(mode.values(state), actions).info["diverged"].any()


def test_without_auto_reset_a_diverged_env_stays_done():
    env = envs.get_environment("halfcheetah")
    start = env.reset(jp.random.PRNGKey(0))
    state = env.step(env.step(start, np.full(6, np.nan)), np.zeros(6))
    assert state.done == 1 and state.info["diverged"] == 1
    assert_array_equal(state.obs, start.obs)


@pytest.mark.parametrize(("inside", "outside"), [("EAV", ""), ("", "EAV"), ("VE", "A")])
@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_eval_wrapper_says_which_first_episodes_diverged(inside, outside, mode_name):
    env = stack(wrappers.EvalWrapper(stack(envs.Pendulum(), inside, 3)), outside, 3)
    actions = np.zeros((5, 2, 1))
    actions[1, 0] = actions[3, 1] = np.nan  # The second env's first episode is over by then.
    run = play(env, Mode(mode_name), 5, actions=actions)
    assert_array_equal(run.info["eval_diverged"].T, [[0, 1, 1, 1, 1], [0] * 5])


@pytest.mark.parametrize("name", tiers(["hopper", "pendulum"], ["pendulum"]))
def test_a_nan_action_leaves_the_gradient_of_another_env_alone(name):
    env = envs.get_environment(name)
    state, shared = env.reset(jax.random.PRNGKey(0)), np.full(env.action_size, 0.3, np.float32)

    def first_reward(action, other):
        actions = action + jp.stack([0 * shared, other + shared])
        return jax.vmap(env.step, (None, 0))(state, actions).reward[0]

    gradient = jax.jit(jax.grad(first_reward))
    assert np.all(gradient(shared, 0.0) != 0)
    assert_array_equal(gradient(shared, np.nan), gradient(shared, 0.0))
