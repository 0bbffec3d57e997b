"""Each view against a loop over single episodes."""

import sys

import numpy as np
import pytest

from jumpylite.rollouts import (
    Episodes,
    collect,
    last_obs,
    padded,
    sequences,
    shifted,
    transitions,
)
from tests.rollouts.counters import counting, key_for, wrapped


@pytest.fixture(scope="module")
def episodes():
    env = wrapped(1, 2, 5, 9, limit=7, batch=3)
    found = collect(env, counting(), key_for("numpy"), n_trajectories=14)
    assert set(found.lengths) == {1, 2, 5, 7}
    return found


def value_at(rows, t, fill):
    if fill == "edge":
        return rows[np.clip(t, 0, len(rows) - 1)]
    return rows[t] if 0 <= t < len(rows) else np.full_like(rows[0], fill)


@pytest.mark.parametrize("column", ["obs", "action", "reward", "memory"])
def test_shifted(episodes, column):
    for shift in (-20, -2, -1, 0, 1, 2):
        for fill in (0, -5, "edge"):
            expected = [
                value_at(getattr(e, column), t + shift, fill)
                for e in episodes
                for t in range(len(e))
            ]
            actual = shifted(episodes, column, shift, fill)
            np.testing.assert_array_equal(actual, np.array(expected), strict=True)


@pytest.mark.parametrize("fill", [0, "edge"])
@pytest.mark.parametrize("k", [1, 3])
def test_last_obs(episodes, k, fill):
    expected = [
        [value_at(e.obs, t - back, fill) for back in reversed(range(k))]
        for e in episodes
        for t in range(len(e))
    ]
    np.testing.assert_array_equal(last_obs(episodes, k, fill), np.array(expected), strict=True)


def test_transitions(episodes):
    steps = transitions(episodes)
    t, length = steps["obs"][:, 0], steps["obs"][:, 1]
    np.testing.assert_array_equal(steps["next_obs"], steps["obs"] + np.array([1, 0, 0]))
    np.testing.assert_array_equal(steps["prev_action"][:, 0], np.maximum(t - 1, 0))
    np.testing.assert_array_equal(steps["prev_reward"], np.maximum(2 * t - 1, 0))
    np.testing.assert_array_equal(steps["terminated"], t + 1 == length)
    np.testing.assert_array_equal(steps["truncated"], t + 1 == 7)


@pytest.mark.parametrize("length", [1, 2, 5, 8])
def test_sequences(episodes, length):
    view = sequences(episodes, length)
    runs = [(i, t) for i, e in enumerate(episodes) for t in range(0, len(e), length)]
    assert list(zip(view.episode, view.start, strict=True)) == runs
    for row, (i, t) in enumerate(runs):
        obs = episodes[i].obs[:-1][t : t + length]
        padding = length - len(obs)
        np.testing.assert_array_equal(view.data["obs"][row], np.pad(obs, [(0, padding), (0, 0)]))
        assert view.mask[row].tolist() == [True] * len(obs) + [False] * padding
        assert (view.lengths[row], view.memory[row]) == (len(obs), t)


@pytest.mark.parametrize(("boundary", "length"), [(1, 7), (4, 8), (7, 7), (20, 20)])
def test_padded(episodes, boundary, length):
    view = padded(episodes, boundary, {"reward": episodes.reward})
    assert view.mask.shape == view.data["reward"].shape == (14, length)
    np.testing.assert_array_equal(view.data["reward"].sum(axis=1), episodes.returns)
    np.testing.assert_array_equal(view.lengths, episodes.lengths)


def test_dict_observations_and_no_episodes():
    episodes = collect(wrapped(2, as_dict=True), counting(), key_for("numpy"), n_trajectories=2)
    assert last_obs(episodes, 2, -1)["step"][..., 0].tolist() == [[-1, 0], [0, 1]] * 2
    assert padded(episodes, 4).data["next_obs"]["step"][..., 0].tolist() == [[1, 2, 0, 0]] * 2
    assert padded(episodes[:0], 4).data["obs"]["step"].shape == (0, 4, 1)


def test_python_work_does_not_grow_with_the_number_of_episodes(episodes):
    def calls(episodes):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            padded(episodes, 4), last_obs(episodes, 3)
        finally:
            sys.setprofile(None)
        return len(events)

    many = Episodes.concatenate([episodes] * 50)
    assert calls(many) < 1.1 * calls(episodes)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda e: shifted(e, "rewards", 1), "column must be one of"),
        (lambda e: shifted(e, "obs", 1, "wrap"), "fill must be"),
        (lambda e: last_obs(e, 0), "k must be"),
        (lambda e: last_obs(e, 10**9), r"observations need [\d.]+ GiB"),
        (lambda e: sequences(e, 0), "length must be"),
        (lambda e: sequences(e, 2, e.obs), "one row for each"),
        (lambda e: padded(e, 10**9), r"14 sequences of 1,000,000,000 steps need [\d.]+ GiB"),
    ],
)
def test_bad_arguments(episodes, view, message):
    with pytest.raises(ValueError, match=message):
        view(episodes)
