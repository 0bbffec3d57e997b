"""No mean favours the episodes that finish first."""

import itertools

import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.rollouts import collect, evaluate, sweep
from jumpylite.rollouts._collection.trial import Trial
from tests.rollouts.counters import Counter, idle, key_for

KEY = key_for("numpy")


class Scripted(envs.Env):
    """Env `i` plays episodes of the lengths `scripts[i]`, and pays 1 for each step."""

    action_size = 1

    def __init__(self, scripts):
        self.ends, self.batch_size = np.cumsum(scripts, axis=1), len(scripts)

    def reset(self, rng):
        zero = jp.zeros(self.batch_size)
        return envs.State(None, zero[:, None], zero, zero)

    def step(self, state, action):
        obs = state.obs + 1
        return state.replace(obs=obs, reward=state.reward * 0 + 1, done=(obs == self.ends).any(1))


class GoesOn(envs.Wrapper):
    wrapper_role = "auto_reset"


@pytest.mark.parametrize("steps", [4, 5, 6])
def test_over_all_that_can_happen_a_trial_gives_the_true_mean(steps):
    # Each episode lasts 1 or 4 steps by the toss of a coin. There is an env for each outcome.
    env = GoesOn(Scripted(list(itertools.product([1, 4], repeat=steps))))
    trial = Trial(env, idle, KEY, steps)
    while trial.steps < steps:
        trial.advance()
        assert trial.steps >= 4 or trial.means() is None
    assert trial.means() == pytest.approx((2.5, 2.5))


def replaying():
    return wrappers.VmapWrapper(wrappers.AutoResetWrapper(Counter(1, 9), mode="first"), 4)


@pytest.mark.parametrize(("backend", "chunk_steps"), [("numpy", None), ("jax", 5)])
def test_envs_that_replay_their_start_play_equal_shares(backend, chunk_steps):
    env = replaying()
    lengths = env.reset(KEY).obs[:, 1].tolist()
    assert set(lengths) == {1, 9}
    episodes = collect(env, idle, key_for(backend), n_trajectories=10, chunk_steps=chunk_steps)
    assert episodes.lengths.tolist() == (3 * lengths)[:10]
    for episode in episodes:
        assert episode.obs[:, 0].tolist() == list(range(len(episode) + 1))


@pytest.mark.parametrize("chunk_steps", [1, 4, None])
@pytest.mark.parametrize("n", [1, 2, 5, 10, 23, 60])
def test_and_so_they_do_for_a_number_of_steps(n, chunk_steps):
    scripts = [[3] * 99, [1] * 99, [7] * 99, [1, 2, 1] * 33]
    env, in_turns = GoesOn(Scripted(scripts)), np.transpose(scripts).ravel()
    episodes = collect(env, idle, KEY, n_observations=n, chunk_steps=chunk_steps)
    needed = np.argmax(np.cumsum(in_turns) >= n) + 1
    assert episodes.lengths.tolist() == episodes.returns.tolist() == in_turns[:needed].tolist()


def test_and_so_they_do_in_a_sweep():
    for result in sweep(replaying, idle, KEY, num_repeats=3, n_episodes=12, progress=False):
        lengths = replaying().reset(jp.random.PRNGKey(result.seed)).obs[:, 1]
        assert result.mean_length == lengths.mean()


def test_an_aborted_evaluation_has_as_many_episodes_from_each_env():
    options = {"abort_fn": lambda: True, "chunk_steps": 20}
    report = evaluate(replaying(), idle, key_for("jax"), 100, **options)
    assert report.aborted
    assert report.lengths.tolist() == 3 * replaying().reset(KEY).obs[:, 1].tolist()
    episodes = collect(replaying(), idle, key_for("jax"), n_trajectories=100, **options)
    assert episodes.aborted and episodes.lengths.tolist() == report.lengths.tolist()


def aborted_collect(env, steps):
    return collect(env, idle, KEY, n_trajectories=999, abort_fn=lambda: True, chunk_steps=steps)


def aborted_evaluate(env, steps):
    return evaluate(env, idle, KEY, 999, abort_fn=lambda: True, chunk_steps=steps)


def trial_of(env, steps):
    trial = Trial(env, idle, KEY, steps, keep_episodes=True)
    while trial.steps < steps:
        trial.advance()
    return trial.episodes()


@pytest.mark.parametrize("run", [aborted_collect, aborted_evaluate, trial_of])
@pytest.mark.parametrize("steps", [1, 3, 5])
def test_over_all_that_can_happen_a_run_that_is_cut_short_has_as_many_long_episodes(run, steps):
    tosses = itertools.product([1, 4], repeat=steps)
    lengths = np.concatenate([run(GoesOn(Scripted([x])), steps).lengths for x in tosses])
    assert set(lengths) == {1, 4} and lengths.mean() == 2.5


def test_at_the_limit_of_memory_short_episodes_make_room_for_a_long_one_that_began_earlier():
    env = wrappers.VmapWrapper(Counter(1, 30), 4)
    everything = collect(env, idle, KEY, n_trajectories=20)
    with pytest.warns(UserWarning, match="stopped early"):
        episodes = collect(env, idle, KEY, n_trajectories=20, max_bytes=1500, chunk_steps=2)
    # A step has 3 + 1 + 1 floats; an end has 3 floats, 3 flags, a key and an offset.
    fitting = np.cumsum(20 * everything.lengths + 31) <= 1500
    assert set(episodes.lengths) == {1, 30}
    np.testing.assert_array_equal(episodes.obs, everything[fitting].obs)


def test_an_abort_ends_though_an_episode_never_would():
    options = {"n_trajectories": 9, "abort_fn": lambda: True, "chunk_steps": 100}
    episodes = collect(Counter(np.inf), idle, key_for("jax"), **options)
    assert (episodes.lengths.tolist(), episodes.truncated.tolist()) == ([10_100], [True])


def test_a_trial_leaves_diverged_episodes_out():
    env = envs.create("pendulum", batch_size=3, episode_length=2)
    trial = Trial(env, lambda obs, key: np.array([[0.0], [np.nan], [0.0]]), KEY, 2)
    while trial.steps < 2:
        trial.advance()
    returns = evaluate(env, idle, KEY, 3).returns
    assert trial.means() == pytest.approx((returns[::2].mean(), 2)) and trial.diverged == 2
