"""An episode's counts and totals, where plain sums in 32 bits would drift or stop."""

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from tests.wrappers.counter import stack

KEY = jp.random.PRNGKey(0)


class Wage(envs.Env):
    action_size = 1

    def reset(self, rng):
        return envs.State(None, jp.zeros(1), jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        return state.replace(obs=state.obs + 1, reward=action[0])


@pytest.mark.optimized
def test_the_totals_of_a_million_steps_are_right():
    env = wrappers.EvalWrapper(wrappers.EpisodeWrapper(Wage(), 10**6))
    state = jax.lax.fori_loop(0, 10**6, lambda _, x: env.step(x, jp.full(1, 0.1)), env.reset(KEY))
    totals = state.info["episode_metrics"]["sum_reward"], state.info["eval_metrics"].episode_metrics
    np.testing.assert_allclose(jax.tree.leaves(totals), 1e5, rtol=1e-6)  # A plain sum is 100,958.
    assert state.done == 1


@pytest.mark.parametrize("scan", [jp.scan, jax.lax.scan])
@pytest.mark.parametrize("order", ["EA", "AE"])
def test_a_time_limit_past_the_last_whole_number_of_32_bits_ends_the_episode(order, scan):
    env = stack(Wage(), order, 2**24 + 16)
    state = env.reset(KEY)
    state = state.replace(info={**state.info, "steps": jp.float32(2**24)})

    def step(state, _):
        state = env.step(state, jp.ones(1))
        return state, (state.done, state.obs[0])

    state, (done, obs) = scan(step, state, length=20)
    (end,) = np.flatnonzero(done)
    assert end in (14, 15) and obs[end] == 0  # `steps` rounds to an even number.
    assert state.info["steps"] == state.info["episode_metrics"]["length"] == 19 - end


def test_an_infinite_reward_gives_an_infinite_total():
    env = wrappers.EpisodeWrapper(Wage(), 10**6)
    state = env.step(env.step(env.reset(KEY), jp.full(1, np.inf)), jp.ones(1))
    assert state.info["episode_metrics"]["sum_reward"] == np.inf
