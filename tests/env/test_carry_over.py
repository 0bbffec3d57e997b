"""Running statistics outlive an episode, whoever starts the next one."""

import itertools

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, rollouts, wrappers
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from tests.modes import Mode, quick_with_jit, tiers
from tests.wrappers.counter import play, stack
from tests.wrappers.gymnasium_twin import (
    ACTIONS,
    LIMIT,
    SIZE,
    Drift,
    close,
    expected,
    normalized,
    stacked,
)
from tests.wrappers.test_normalize import check

ORDERS = ["".join(order) for order in itertools.permutations("EAVN")]


@pytest.mark.parametrize("order", ORDERS)
def test_they_match_gymnasium_wherever_they_stand(order):
    check(order, Mode("numpy"), dict_obs=ORDERS.index(order) % 2)


@quick_with_jit
def test_inside_the_auto_reset_they_match_gymnasium_in_every_mode(mode):
    check("NVEA", mode, dict_obs=False)


@pytest.mark.exhaustive
@pytest.mark.parametrize("order", ORDERS)
def test_they_match_gymnasium_in_every_order_and_mode(order, mode):
    check(order, mode, dict_obs=True)


class Doubled(envs.Wrapper):
    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(obs=2 * state.obs)

    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(obs=2 * state.obs)


def test_a_wrapper_further_out_sees_the_start_as_the_statistics_have_it():
    env = stack(Doubled(normalized(Drift())), "VEA", LIMIT, size=SIZE)
    close(play(env, Mode("numpy"), 9, actions=ACTIONS).obs, 2 * expected(shared=False)[1])


def test_each_env_of_a_randomized_batch_goes_on_with_its_own():
    def heavier(sys):
        masses = sys.body_mass * jp.array([[1.0], [3.0]])
        axes = jax.tree.map(lambda _: None, sys).tree_replace({"body_mass": 0})
        return sys.tree_replace({"body_mass": masses}), axes

    env = wrappers.wrap(normalized(envs.get_environment("inverted_pendulum")), 2, 1, heavier)
    state = env.reset(jp.random.split(jp.random.PRNGKey(0), 2))
    for _ in range(4):
        state = env.step(state, jp.ones((2, 1)))
    kept = state.info["obs_statistics"]
    close(kept.count, [5, 5])
    close(state.obs, (state.info["raw_obs"] - kept.mean) / np.sqrt(kept.variance + 1e-8))


@pytest.mark.parametrize("order", ["EVN", "NEV"])
@pytest.mark.parametrize("library", tiers([jp, jax], [jp]))
def test_collect_keeps_them_when_it_restarts_an_env(order, library):
    log, key = ACTIONS[:LIMIT, 2], library.random.PRNGKey(0)
    episodes = rollouts.collect(stacked(order), rollouts.replay_policy(log), key, n_trajectories=6)
    actions = np.broadcast_to(np.tile(log, (2, 1))[:, None], (2 * LIMIT, SIZE, 3))
    _, obs, final, reward = expected(order == "EVN", actions)
    close(episodes[-1].obs, [obs[LIMIT - 1, 0], *final[LIMIT:, 0]])
    close(episodes[-1].reward, reward[LIMIT:, 0])


def test_the_gymnasium_adapters_keep_them():
    first, obs, final, reward = expected(shared=False)
    single = GymEnv(stacked("EN"))
    close(single.reset()[0], first[0])
    for action in ACTIONS[:2, 0]:
        single.step(action)
    close(single.reset()[0], obs[1, 0])

    batch = GymVectorEnv(stacked("EN"), SIZE, autoreset_mode="SameStep")
    batch.reset()
    for step, action in enumerate(ACTIONS[:LIMIT]):
        got, paid, *_ = batch.step(action)
        close(got, obs[step])
        close(paid, reward[step])
    close(batch.reset()[0][1:], obs[LIMIT - 1, 1:])

    batch = GymVectorEnv(stacked("EN"), SIZE)
    batch.reset()
    got = [batch.step(action)[0][0] for action in ACTIONS[:3]]
    close(got[1:], [final[1, 0], obs[1, 0]])


def test_a_pendulum_keeps_its_bounds_unless_its_observations_are_normalized():
    env = wrappers.RescaleActionWrapper(wrappers.ClipActionWrapper(envs.Pendulum()))
    assert GymEnv(wrappers.NormalizeRewardWrapper(env)).observation_space.is_bounded()
    assert not GymEnv(normalized(envs.get_environment("pendulum"))).observation_space.is_bounded()


def test_replaying_the_first_start_around_them_is_refused():
    with pytest.raises(ValueError, match="outside this AutoResetWrapper"):
        wrappers.AutoResetWrapper(normalized(Drift()), mode="first")
