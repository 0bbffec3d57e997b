import dataclasses

import jax
import numpy as np
import pytest

from jumpylite.rollouts import Episodes, collect, load
from tests.rollouts.counters import counting, idle, key_for, wrapped


@pytest.fixture(scope="module")
def episodes():
    return collect(wrapped(1, 2, 4, as_dict=True), counting(), key_for("numpy"), n_trajectories=8)


def assert_same(actual, expected):
    actual, expected = ([dataclasses.asdict(e) for e in side] for side in (actual, expected))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), actual, expected)


def test_an_episode_is_a_view(episodes):
    assert np.shares_memory(episodes[3].obs["step"], episodes.obs["step"])
    assert_same([episodes[-1]], [episodes[np.int64(7)]])
    with pytest.raises(IndexError, match="no episode 8 among 8"):
        episodes[8]


@pytest.mark.parametrize(
    "index", [slice(2, 5), slice(None, None, -2), slice(0), [5, 0, 5], [], np.arange(8) % 3 == 0]
)
def test_subsets(episodes, index):
    assert_same(episodes[index], [episodes[i] for i in np.arange(8)[index]])


def test_concatenate(episodes):
    aborted = dataclasses.replace(episodes[5:], aborted=True)
    joined = Episodes.concatenate([episodes[:5], episodes[:0], aborted])
    assert_same(joined, episodes)
    assert joined.aborted and joined.timing["env"] == pytest.approx(3 * episodes.timing["env"])
    other = collect(wrapped(2, as_dict=True), idle, key_for("numpy"), n_trajectories=1)
    with pytest.raises(ValueError, match="can't be joined: a row of extras"):
        Episodes.concatenate([episodes, other])
    with pytest.raises(ValueError, match="at least one"):
        Episodes.concatenate([])


def test_to_named_arrays_and_back(episodes, tmp_path):
    extras = {
        "pair": (episodes.reward, [episodes.action]),
        "none": None,
        "int": {1: episodes.reward},
    }
    episodes = dataclasses.replace(episodes, extras=extras)
    path = episodes.save(tmp_path / "episodes.npz")
    with np.load(path) as arrays:
        assert {"offsets", "obs/step", "obs/rest/a%2Fb", "extras/pair/1/0"} <= set(arrays)
    again = load(path)
    assert_same(again, episodes)
    assert again.timing == episodes.timing


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("reward", lambda x: x[1:], "rows of reward"),
        ("obs/step", lambda x: x[1:], "rows of obs"),
        ("offsets", lambda x: x[::-1], "offsets must be"),
        ("offsets", lambda x: x * 1.0, "offsets must be"),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(episodes, tmp_path, name, damage, message):
    path = episodes.save(tmp_path / "episodes.npz")
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {name: damage(arrays[name])})
    with pytest.raises(ValueError, match=message):
        load(path)
