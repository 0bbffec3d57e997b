"""Our envs under gymnax's protocol, against gymnax's own pendulum and wrappers.

The example in docs/training.md, which is a test too, trains with rejax.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jumpylite import envs
from jumpylite.interop.gymnax import make
from tests.wrappers import gymnasium_twin as twin
from tests.wrappers.counter import Counter, stack

pytestmark = pytest.mark.needs("gymnax")
KEY = jax.random.PRNGKey(0)


def test_the_pendulum_swings_as_gymnaxs_does():
    import gymnax

    (ours, params), (theirs, defaults) = (
        make("Pendulum-v1", split_done=True),
        gymnax.make("Pendulum-v1"),
    )
    assert (ours.name, ours.num_actions) == ("pendulum", theirs.num_actions)
    assert params.max_steps_in_episode == defaults.max_steps_in_episode
    space, wanted = ours.observation_space(params), theirs.observation_space(defaults)
    assert space.shape == wanted.shape
    np.testing.assert_array_equal([space.low, space.high], [wanted.low, wanted.high])
    assert ours.action_space(params).high == theirs.action_space(defaults).high
    params, defaults = (x.replace(max_steps_in_episode=3) for x in (params, defaults))
    _, state = ours.reset(KEY, params)
    start = state.env_state.pipeline_state
    other = theirs.reset(KEY, defaults)[1].replace(theta=start.q[0], theta_dot=start.qd[0])
    for _ in range(3):
        obs, state, *got, info = ours.step(KEY, state, 1.5, params)
        _, other, *want, their_info = theirs.step(KEY, other, 1.5, defaults)
        np.testing.assert_allclose(got, want, rtol=1e-5)
        for name in their_info:
            np.testing.assert_allclose(info[name], their_info[name], atol=1e-5)
    assert got[-1] and state.time == 0
    np.testing.assert_array_equal(obs, ours.reset(KEY, params)[0])


def test_gymnaxs_log_wrapper_counts_a_batch_of_episodes():
    from gymnax.wrappers import LogWrapper

    env, params = make(Counter(dict_obs=True), split_done=True)
    assert env.observation_space(params).spaces["count"].shape == ()
    logged, keys = LogWrapper(env), jax.random.split(KEY, 2)
    params = params.replace(max_steps_in_episode=3)
    _, state = jax.vmap(logged.reset, (0, None))(keys, params)
    for falls in 0, 1, 0:
        actions = jnp.array([[falls], [0]])
        obs, state, *_, info = jax.vmap(logged.step, (0, 0, 0, None))(keys, state, actions, params)
    assert info["returned_episode_returns"].tolist() == [2, 3]
    assert info["truncated"].tolist() == [False, True] and info["effort"].tolist() == [2, 2]
    assert obs["count"].tolist() == [1, 0] and info["final_observation"]["count"].tolist() == [1, 3]


def test_a_wrapped_env_keeps_its_time_limit_and_its_statistics():
    env, params = make(twin.stacked("EAN"))
    assert params.max_steps_in_episode == twin.LIMIT
    assert make(envs.create("pendulum", 5, action_repeat=2))[1].max_steps_in_episode == 3
    _, want, final, paid = twin.expected(shared=False)
    _, state = env.reset(KEY)
    for step, action in enumerate(twin.ACTIONS[:, 0]):
        obs, state, reward, done, info = env.step(KEY, state, action)
        assert (done, info["terminated"]) == (step in (1, 5), step == 1)
        twin.close([obs, info["final_observation"]], [want[step, 0], final[step, 0]])
        twin.close(reward, paid[step, 0])


def test_the_keys_that_its_auto_reset_keeps_outlive_an_episode():
    env, _ = make(stack(Counter(), "EA", limit=2, keep="total"))
    _, state = env.reset(KEY)
    for _ in range(5):
        _, state, *_ = env.step(KEY, state, 0.0)
    assert (state.env_state.info["total"], state.env_state.info["ticks"]) == (5, 1)


def test_gradients_pass_only_when_asked_for():
    def gradient(env):
        return jax.grad(lambda action: env.step(KEY, env.reset(KEY)[1], action)[0][2])(0.5)

    env, _ = make("pendulum")
    assert gradient(env) == 0
    # The rod's inertia is 1/3, and a step lasts 0.05 s.
    assert gradient(env.with_transition_gradients()) == pytest.approx(3 * 0.05)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="Leave batch_size out"):
        make(envs.create("pendulum", batch_size=2))
    with pytest.raises(TypeError, match="already made"):
        make(Counter(), g=1.0)
    with pytest.raises(TypeError, match="a task's name"):
        make(envs.Pendulum)
