import dataclasses
import json

import jax
import numpy as np
import pytest

from jumpylite.rollouts import Episodes, collect
from jumpylite.rollouts._storage.episodes import episodes_from_arrays, episodes_to_arrays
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


def test_to_named_arrays_and_back(episodes):
    extras = {
        "pair": (episodes.reward, [episodes.action]),
        "none": None,
        "int": {1: episodes.reward},
    }
    episodes = dataclasses.replace(episodes, extras=extras)
    arrays, metadata = episodes_to_arrays(episodes)
    assert {"offsets", "obs/step", "obs/rest/a%2Fb", "extras/pair/1/0"} <= arrays.keys()
    again = episodes_from_arrays(arrays, json.loads(json.dumps(metadata)))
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
def test_arrays_that_do_not_fit_together_are_refused(episodes, name, damage, message):
    arrays, metadata = episodes_to_arrays(episodes)
    with pytest.raises(ValueError, match=message):
        episodes_from_arrays(arrays | {name: damage(arrays[name])}, metadata)
