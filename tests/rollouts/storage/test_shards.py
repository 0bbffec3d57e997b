import dataclasses
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jumpylite.rollouts import StorageError, save_shard, wait_for_episodes
from tests.rollouts.data.samples import counting_episodes

# Writes one shard, and is killed by the kernel when the next one's file passes 100 kB.
DYING_COLLECTOR = """
import resource, signal, sys
from jumpylite.rollouts import save_shard
from tests.rollouts.data.samples import counting_episodes
save_shard(counting_episodes([1, 1]), sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
save_shard(counting_episodes([50_000]), sys.argv[1])
"""


def test_the_learner_gets_exactly_n_episodes_oldest_first(tmp_path):
    for first, lengths in [(0, [1, 1]), (2, [1]), (3, [1, 1, 1]), (6, [1])]:
        save_shard(counting_episodes(lengths, first), tmp_path)
    save_shard(counting_episodes([1])[:0], tmp_path)
    assert wait_for_episodes(tmp_path, 5, timeout=0).returns.tolist() == [0, 1, 2, 3, 4]
    assert wait_for_episodes(tmp_path, 7, timeout=0).returns.tolist() == list(range(7))


def test_tags_are_kept_apart(tmp_path):
    tags = [{}, {"split": "eval"}, {"epoch": 1}, {"epoch": 10}, {"temperature": 0}]
    for index, tag in enumerate(tags):
        save_shard(counting_episodes([1], index), tmp_path, **tag)
    for index, tag in enumerate(tags):
        assert wait_for_episodes(tmp_path, 1, timeout=0, **tag).returns.tolist() == [index]


@pytest.mark.parametrize(("written", "asked"), [(np.float32(0.7), 0.7), (1, 1.0), (-0.0, 0)])
def test_spellings_of_a_temperature_are_one_tag(tmp_path, written, asked):
    save_shard(counting_episodes([1]), tmp_path, epoch=np.int32(2), temperature=written)
    assert len(wait_for_episodes(tmp_path, 1, epoch=2, temperature=asked, timeout=0)) == 1


def test_a_timeout_says_what_is_there(tmp_path):
    with pytest.raises(TimeoutError, match=r"0 of 3 .* none"):
        wait_for_episodes(tmp_path / "not made yet", 3, timeout=0.1)
    save_shard(counting_episodes([1, 1]), tmp_path)
    save_shard(counting_episodes([1]), tmp_path, epoch=4)
    with pytest.raises(TimeoutError, match=r"2 of 3 .*train-epoch4-temperature1\.0"):
        wait_for_episodes(tmp_path, 3, timeout=0.1)


def test_nothing_waits_for_a_file_to_become_a_directory(tmp_path):
    with pytest.raises(NotADirectoryError, match="directory of the shards"):
        wait_for_episodes(save_shard(counting_episodes([1]), tmp_path), 1, timeout=0)


def test_a_learner_that_starts_first_gets_every_episode_of_concurrent_writers(tmp_path):
    def collector(index):
        for first in range(10 * index, 10 * index + 10):
            save_shard(counting_episodes([2000], first), tmp_path / "shards")

    writers = [threading.Thread(target=collector, args=(index,)) for index in range(3)]
    with ThreadPoolExecutor(1) as pool:
        learner = pool.submit(wait_for_episodes, tmp_path / "shards", 30, timeout=60)
        for writer in writers:
            writer.start()
        assert sorted(episode.reward[0] for episode in learner.result()) == list(range(30))
    for writer in writers:
        writer.join()


@pytest.mark.slow
def test_a_writer_killed_in_mid_write_costs_only_its_own_shard(tmp_path):
    command = [sys.executable, "-B", "-c", DYING_COLLECTOR, tmp_path]
    died = subprocess.run(command, cwd=Path(__file__).parents[3], timeout=120)
    assert died.returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in tmp_path.rglob(".*.partial")] == [100_000]
    with pytest.raises(TimeoutError, match="2 of 3"):
        wait_for_episodes(tmp_path, 3, timeout=0)
    save_shard(counting_episodes([1], 7), tmp_path)
    assert wait_for_episodes(tmp_path, 3, timeout=0).returns.tolist() == [0, 1, 7]


def test_a_bad_shard_is_named(tmp_path):
    save_shard(counting_episodes([1]), tmp_path)
    other = dataclasses.replace(counting_episodes([1]), obs=np.zeros((2, 5)))
    path = save_shard(other, tmp_path)
    with pytest.raises(StorageError, match=f"{path.name} does not match .* obs"):
        wait_for_episodes(tmp_path, 2, timeout=0)
    path = path.rename(path.with_name(path.name.replace("-n1", "-n2")))
    with pytest.raises(StorageError, match=f"{path.name} holds 1 episodes"):
        wait_for_episodes(tmp_path, 2, timeout=0)
    os.truncate(path, 500)
    with pytest.raises(StorageError, match=f"{path.name} is damaged"):
        wait_for_episodes(tmp_path, 2, timeout=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "../test"}, "'train' or 'eval'"),
        ({"epoch": -1}, "epoch"),
        ({"epoch": 1.5}, "epoch"),
        ({"temperature": float("nan")}, "temperature"),
        ({"temperature": None}, "leave it out"),
        ({"timeout": None}, "timeout"),
        ({"max_bytes": 1000}, "over the limit"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, options, cause):
    save_shard(counting_episodes([1]), tmp_path)
    with pytest.raises(ValueError, match=cause):
        wait_for_episodes(tmp_path, 1, **options)
