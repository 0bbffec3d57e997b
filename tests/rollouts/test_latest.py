"""Which policy a directory means."""

import io
import os

import numpy as np
import pytest

from jumpylite.rollouts import StorageError, load, replay_policy
from jumpylite.rollouts._storage import latest
from tests.rollouts.data.samples import counting_episodes
from tests.rollouts.test_storage import checkpoints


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
    holds_policy = latest._holds_policy

    def interrupted(path):
        if path.name != "step_1.npz":
            return holds_policy(path)
        replay_policy([[7]]).save(tmp_path / "step_2.npz")
        path.unlink()
        return holds_policy(path) if before_it_is_opened else True

    monkeypatch.setattr(latest, "_holds_policy", interrupted)
    assert chosen(tmp_path) == 7
