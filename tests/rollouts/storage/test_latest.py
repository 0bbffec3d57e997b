"""Which policy a directory means."""

import io
import os
import shutil

import numpy as np
import pytest

from jumpylite.rollouts import StorageError, load, replay_policy, save_shard, wait_for_episodes
from jumpylite.rollouts._storage import load as loading
from tests.rollouts.data.released import FOLDER
from tests.rollouts.data.samples import counting_episodes
from tests.rollouts.storage.test_storage import checkpoints, rewrite


def chosen(directory):
    return load(directory).params["actions"].item()


@pytest.mark.parametrize(
    "names",
    [
        "epoch_1.5 epoch_1.25 epoch_1",
        "return_-150 return_-900",
        "return=0.5 return=-3",
        "-1 -2",
        "ckpt-10 ckpt-9",
        "2026-01-10 2026-01-09",
        "v1.10.0 v1.9.5",
        "model.10 model.9",
        "step_1e+06 step_900000",
        "lr_0.001 lr_5e-05",
        "lr_.5 lr_.25",
        "t1798261669507940486 t1798261669507940485",
    ],
)
def test_the_highest_number_wins_though_it_was_written_first(tmp_path, names):
    checkpoints(tmp_path, [f"{name}.npz" for name in names.split()])
    assert chosen(tmp_path) == 0


def test_files_that_are_not_policies_are_ignored_even_when_damaged(tmp_path):
    checkpoints(tmp_path, ["step_2.npz", "step_1.npz"])
    np.savez(foreign := io.BytesIO(), curve=np.ones(100))
    for name in ("curve.npz", "optimizer.pt", "step_3.zip"):
        (tmp_path / name).write_bytes(foreign.getvalue()[:300])
    (tmp_path / "empty.npz").touch()
    (tmp_path / "notes.npz").write_text("text")
    (tmp_path / "last.npz").symlink_to("nowhere")
    os.truncate(counting_episodes([2]).save(tmp_path / "episodes.npz"), 900)
    assert chosen(tmp_path) == 0


@pytest.mark.parametrize(("name", "length"), [("step_2.npz", 0), ("final.npz", 900)])
def test_a_damaged_policy_is_known_by_its_name_or_its_start(tmp_path, name, length):
    checkpoints(tmp_path, ["step_1.npz", name])
    os.truncate(tmp_path / name, length)
    with pytest.raises(StorageError, match=f"{name} is damaged"):
        load(tmp_path)


@pytest.mark.parametrize("kept", [[], ["step_0.npz"]])
@pytest.mark.parametrize("before_it_is_opened", [True, False])
def test_a_trainer_may_replace_the_latest_meanwhile(
    tmp_path, monkeypatch, kept, before_it_is_opened
):
    checkpoints(tmp_path, [*kept, "step_1.npz"])
    holds_policy = loading.is_policy_file

    def interrupted(path):
        if path.name != "step_1.npz":
            return holds_policy(path)
        replay_policy([[7]]).save(tmp_path / "step_2.npz")
        path.unlink()
        return holds_policy(path) if before_it_is_opened else True

    monkeypatch.setattr(loading, "is_policy_file", interrupted)
    assert chosen(tmp_path) == 7


def test_unlike_names_go_by_what_the_files_record_and_not_by_their_times(tmp_path):
    names = ["step_10.npz", "best.npz", "step_3.npz", "final.npz"]
    checkpoints(tmp_path, names)
    for age, name in enumerate(names):
        os.utime(tmp_path / name, (100 - age, 100 - age))
    assert chosen(tmp_path) == 3
    shutil.copyfile(tmp_path / "best.npz", tmp_path / "copy.npz")
    (tmp_path / "link.npz").symlink_to("final.npz")
    assert chosen(tmp_path) == 3


@pytest.mark.parametrize("names", [["a.npz", "b.npz"], ["step_1.npz", "step_01.npz"]])
@pytest.mark.parametrize("times", [(0, 0), (0, 5), (5, 5)])
def test_files_that_nothing_puts_in_order_are_listed(tmp_path, names, times):
    checkpoints(tmp_path, names)
    for name, time in zip(names, times, strict=True):
        rewrite(tmp_path / name, {"saved_ns": time})
    with pytest.raises(StorageError, match=f"{min(names)}, {max(names)}. Give the path"):
        load(tmp_path)
    assert chosen(tmp_path / names[1]) == 1


def test_released_files_need_no_time_where_a_name_outranks_them(tmp_path):
    shutil.copytree(FOLDER / "policies", tmp_path, dirs_exist_ok=True)
    with pytest.raises(StorageError, match=r"damping\.npz, network\.npz, replay\.npz, uniform"):
        load(tmp_path)
    for number, path in enumerate(sorted(tmp_path.iterdir())):
        path.rename(tmp_path / f"step_{number}.npz")
    checkpoints(tmp_path, ["step_9.npz", "final.npz"])
    os.truncate(tmp_path / "step_1.npz", 900)
    assert chosen(tmp_path) == 1


def test_the_latest_tags_of_shards_are_listed_last(tmp_path):
    for epoch in range(7):
        os.utime(save_shard(counting_episodes([1]), tmp_path, epoch=epoch).parent, (0, epoch))
    with pytest.raises(TimeoutError, match=r"written: train-epoch2-.*epoch6-temperature1\.0\.$"):
        wait_for_episodes(tmp_path, 2, timeout=0)
