"""A write that fails says so, leaves what was there, and does not count as done."""

import contextlib
import resource

import numpy as np
import pytest

from jumpylite import envs
from jumpylite.rollouts import replay_policy, save_shard, wait_for_episodes
from tests.rollouts.data.samples import counting_episodes
from tests.rollouts.sweeps.test_sweep import dials


@contextlib.contextmanager
def no_room(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def film(path):
    envs.save_video(np.random.default_rng(0).integers(0, 255, (3, 32, 32, 3), np.uint8), path, 10)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("episodes.npz", lambda path: counting_episodes([2, 3]).save(path)),
        ("policy.npz", lambda path: replay_policy([[1.0]]).save(path)),
        ("results.csv", lambda path: dials({"pay": range(2)}).to_csv(path)),
        ("film.gif", film),
        ("film.mp4", film),
    ],
)
def test_a_file_that_lacks_room_even_for_its_last_byte_stays_as_it_was(tmp_path, name, write):
    path = tmp_path / name
    write(path)
    old = path.read_bytes()
    for room in (0, len(old) // 2, len(old) - 1):
        with pytest.raises(OSError, match=None if write is film else name), no_room(room):
            write(path)
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == old


def test_a_shard_that_failed_is_not_counted(tmp_path):
    with pytest.raises(OSError), no_room(300):
        save_shard(counting_episodes([1]), tmp_path)
    with pytest.raises(TimeoutError, match="0 of 1"):
        wait_for_episodes(tmp_path, 1, timeout=0)


def test_a_run_that_could_not_be_saved_is_still_to_be_done(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = dials({"pay": range(3)}, out="out")
    monkeypatch.chdir(tmp_path.parent)
    results = iter(runs)
    next(results)
    with pytest.raises(OSError), no_room(300):
        next(results)
    assert "1 finished" in repr(runs)
    assert runs.table()["mean_return"] == [0, 3, 6]
    assert "3 finished" in repr(dials({"pay": range(3)}, out=tmp_path / "out"))
