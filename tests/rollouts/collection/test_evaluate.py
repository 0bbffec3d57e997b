import math
import tracemalloc

import numpy as np
import pytest

from jumpylite import envs, wrappers
from jumpylite.rollouts import collect, evaluate
from tests.modes import tiers
from tests.rollouts.counters import BACKENDS, Counter, counting, idle, key_for, noisy, wrapped

BATCH = wrapped(3, 7, batch=4)


@pytest.mark.parametrize("batch", tiers([None, 64, 4096], [64]))
def test_short_episodes_are_not_favoured(batch):
    env = wrappers.VmapWrapper(Counter(3, 7), batch) if batch else Counter(3, 7)
    report = evaluate(env, idle, key_for("jax"), n_episodes=1000)
    assert len(report) == 1000 and set(report.lengths) == {3, 7}
    assert abs(report.mean_length - 5) < 3 * 2 / math.sqrt(1000)
    assert report.std_length == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("backend", BACKENDS)
def test_totals_counted_by_hand(backend):
    report = evaluate(BATCH, counting(), key_for(backend), 10, max_timestep=5)
    assert set(report.lengths) == {3, 5} and not report.aborted and not report.diverged.any()
    np.testing.assert_array_equal(report.returns, report.lengths**2)
    np.testing.assert_array_equal(report.episode_metrics["two"], 2 * report.lengths)
    np.testing.assert_array_equal(report.terminated, report.lengths == 3)
    np.testing.assert_array_equal(report.truncated, report.lengths == 5)
    assert report.mean_return == np.mean(report.lengths**2)
    assert report.std_return == pytest.approx(np.std(report.lengths**2))
    assert report.metrics == {"two": 2 * report.mean_length}
    assert repr(report).startswith(f"Evaluation(10 episodes, return {report.mean_return:.4g} +- ")


def test_a_single_env_plays_the_episodes_that_collect_gives():
    env = Counter(3, 7)
    episodes = collect(env, noisy, key_for("numpy"), n_trajectories=6)
    report = evaluate(env, noisy, key_for("jax"), 6, chunk_steps=4)
    np.testing.assert_allclose(report.returns, episodes.returns, rtol=1e-6)


def test_metrics_count_every_repeat_of_an_action():
    env = wrappers.AutoResetWrapper(wrappers.EpisodeWrapper(Counter(7), 100, action_repeat=3))
    report = evaluate(env, idle, key_for("numpy"), 3)
    assert (report.mean_length, report.mean_return, report.metrics) == (3, 28, {"two": 14})


def test_abort_keeps_the_episodes_that_had_begun():
    report = evaluate(BATCH, idle, key_for("numpy", 3), 9, abort_fn=lambda: True)
    assert (
        report.aborted
        and report.lengths.tolist() == BATCH.reset(key_for("numpy", 3)).obs[:, 1].tolist()
    )
    answers = iter([False, True])
    report = evaluate(
        wrapped(3), idle, key_for("numpy"), 9, abort_fn=lambda: next(answers), chunk_steps=7
    )
    assert report.aborted and report.returns.tolist() == [6, 6, 6]


@pytest.mark.slow
def test_memory_does_not_grow_with_steps():
    env, peaks = wrappers.VmapWrapper(Counter(1e9), 32), []
    for steps in (10, 1000, 20_000):
        tracemalloc.start()
        try:
            assert evaluate(env, idle, key_for("jax"), 32, max_timestep=steps).mean_length == steps
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_bad_requests():
    with pytest.raises(ValueError, match="n_episodes must be"):
        evaluate(BATCH, idle, key_for("numpy"), 0)
    with pytest.raises(ValueError, match=r"1,000,000,000 episodes need 25\.1 GiB"):
        evaluate(BATCH, idle, key_for("numpy"), 10**9)
    with pytest.raises(ValueError, match="one batch of 8 envs"):
        evaluate(wrappers.VmapWrapper(BATCH, 2), idle, key_for("numpy"), 1)


def test_diverged_episodes_are_counted_and_left_out_of_the_means(caplog):
    env, key = envs.create("pendulum", batch_size=3, episode_length=2), key_for("numpy")
    report = evaluate(env, lambda obs, key: np.array([[0.0], [np.nan], [0.0]]), key, 6)
    assert report.num_diverged == 2 and repr(report).endswith(", 2 diverged)")
    assert "2 of 6 episodes diverged" in caplog.text
    sound = evaluate(env, idle, key, 6)
    assert "diverged" not in repr(sound) and len(caplog.records) == 1
    returns = sound.returns[[0, 2, 3, 5]]
    assert (report.mean_return, report.std_return) == pytest.approx((returns.mean(), returns.std()))
    assert (report.mean_length, report.std_length) == (2, 0)
    assert math.isnan(evaluate(env, lambda obs, key: np.full((3, 1), np.nan), key, 3).mean_return)
