import dataclasses
import io
import json
import os
import pickle
import random
import re
import shutil
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import (
    ClipAction,
    NormalizeObs,
    Policy,
    StorageError,
    linear_policy,
    load,
    mlp_policy,
    random_policy,
    replay_policy,
    rollout,
)
from jumpylite.rollouts._storage.load import is_policy_file, load_policy
from tests.rollouts.data.samples import assert_same_episodes, counting_episodes

DATA = Path(__file__).parents[1] / "data"
KEY = jp.random.PRNGKey(0)
ENV = envs.create("pendulum")


@pytest.fixture
def saved(tmp_path):
    return counting_episodes([2, 3]).save(tmp_path / "episodes.npz")


def rewrite(path, header=(), **arrays):
    """Change a file with NumPy alone. An array given as None is left out."""
    with np.load(path) as file:
        old = dict(file)
    old["jumpylite"] = json.dumps(json.loads(old["jumpylite"].item()) | dict(header))
    np.savez(path, **{name: x for name, x in (old | arrays).items() if x is not None})


def refused(path, cause, **options):
    with pytest.raises(StorageError, match=cause) as caught:
        load(path, **options)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("name", ["a.npz", "no suffix", "new/folder/é.episodes"])
def test_episodes_come_back_from_exactly_the_path_given(tmp_path, name):
    episodes = dataclasses.replace(
        counting_episodes([2, 1, 4]),
        extras={"a/b": (np.arange(7), [np.ones((7, 2), bool)]), "c": {3: np.ones(7, jnp.bfloat16)}},
        memory={"file": np.arange(7.0)},
        aborted=True,
        timing={"simulate": 0.25},
    )
    episodes.save(str(tmp_path / name))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    loaded = load(tmp_path / name)
    assert_same_episodes(loaded, episodes)
    assert loaded.aborted and loaded.timing == {"simulate": 0.25}


def test_no_episodes_at_all_can_be_saved(tmp_path):
    assert len(load(counting_episodes([2])[:0].save(tmp_path / "none.npz"))) == 0


def test_numpy_alone_reads_a_file(saved):
    with np.load(saved, allow_pickle=False) as file:
        header = json.loads(file["jumpylite"].item())
        assert (header["version"], header["kind"]) == (1, "episodes")
        assert file["offsets"].tolist() == [0, 2, 5]
        assert file["reward"].tolist() == [0, 1, 2, 3, 4]


def test_version_1_episodes_still_load():
    episodes = load(DATA / "episodes_v1.npz")
    assert episodes.lengths.tolist() == [2, 3]
    assert episodes.returns.tolist() == [1, 9]
    assert episodes[1].obs[:, 0].tolist() == [3, 4, 5, 6]
    assert episodes[1].extras["log_prob"].tolist() == [-2, -3, -4]
    assert episodes.terminated.tolist() == [True, False]


def test_a_version_1_policy_still_loads():
    # Normalization that has seen nothing, weights 1, 2 and 3, bias 0.5, and a clip to 2.
    policy = load(DATA / "policy_v1.npz")
    obs = np.array([[0.1, 0.1, 0.1], [1, 1, 1]], np.float32)
    np.testing.assert_allclose(policy(obs, KEY)[0], [[1.1], [2.0]], rtol=1e-5)


@pytest.mark.parametrize(
    "policy",
    [
        random_policy(ENV),
        replay_policy(np.arange(3.0)[:, None]),
        linear_policy(ENV, jax.random.key(1)),
        mlp_policy(ENV, KEY, (4, 4), activation="relu", sampling="gaussian", temperature=0.3)
        .with_transforms(NormalizeObs(3), ClipAction(-1, 1))
        .updated(np.arange(12.0).reshape(4, 3)),
    ],
    ids=["random", "replay", "linear", "mlp"],
)
def test_a_loaded_policy_acts_as_the_saved_one(tmp_path, policy):
    loaded = load(policy.save(tmp_path / "policy.npz"))
    expected = rollout(ENV, policy, KEY, 4).action
    assert expected.any()
    np.testing.assert_array_equal(rollout(ENV, loaded, KEY, 4).action, expected)


def test_a_policy_with_its_own_function_loads_with_like(tmp_path):
    def apply(params, obs, key):
        return params["gain"] * obs[:1]

    path = Policy(apply, {"gain": np.float32(3)}).save(tmp_path / "policy.npz")
    refused(path, "like=")
    refused(path, "params/other", like=Policy(apply, {"other": 0.0}))
    assert load(path, like=Policy(apply, {"gain": 0.0}))(np.ones(3), KEY)[0].tolist() == [3]


def checkpoints(directory, names):
    """Save policies that are told apart by their place in `names`, each later than the last."""
    for index, name in enumerate(names):
        replay_policy([[index]]).save(directory / name)


def test_a_directory_means_the_highest_number_whatever_the_times(tmp_path):
    checkpoints(tmp_path, ["step_10.npz", "step_9.npz", "step_2.npz", ".step_99.npz"])
    counting_episodes([1]).save(tmp_path / "step_11.npz")
    np.savez(tmp_path / "curve.npz", returns=np.ones(3))
    (tmp_path / "done").touch()
    (tmp_path / "notes.txt").write_text("step 12")
    assert load(tmp_path).params["actions"].item() == 0


def test_a_directory_of_unlike_names_means_the_last_written(tmp_path):
    checkpoints(tmp_path, ["step_10.npz", "final", "best.npz"])
    assert load(tmp_path).params["actions"].item() == 2


@pytest.mark.parametrize("suffix", [".npz", ".policy", ""])
def test_a_damaged_latest_checkpoint_is_not_passed_over(tmp_path, suffix):
    checkpoints(tmp_path, [f"1{suffix}", f"2{suffix}"])
    os.truncate(tmp_path / f"2{suffix}", 100)
    with pytest.raises(StorageError, match=f"2{suffix} is damaged"):
        load(tmp_path)


def test_missing_things_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.npz"):
        load(tmp_path / "gone.npz")
    with pytest.raises(FileNotFoundError, match="no saved policy"):
        load(tmp_path)
    for directory in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(IsADirectoryError, match="path of a file"):
            counting_episodes([1]).save(directory)


def test_a_private_file_stays_private_when_it_is_replaced(saved):
    saved.chmod(0o600)
    assert counting_episodes([1]).save(saved).stat().st_mode & 0o777 == 0o600


def test_a_file_that_was_unzipped_and_zipped_again_loads(saved, tmp_path):
    shutil.unpack_archive(saved, tmp_path / "open", "zip")
    again = shutil.make_archive(tmp_path / "again", "zip", tmp_path / "open")
    with zipfile.ZipFile(again, "a") as archive:
        assert "extras/" in archive.namelist()
        archive.writestr("__MACOSX/._reward.npy", "attributes")
        archive.writestr(".DS_Store", "icons")
    assert_same_episodes(load(again), counting_episodes([2, 3]))


def test_a_failed_save_leaves_the_old_file_and_no_other(saved):
    unsavable = dataclasses.replace(counting_episodes([1]), memory=np.zeros(1, [("a", object)]))
    with pytest.raises(ValueError, match="Object arrays"):
        unsavable.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert load(saved).lengths.tolist() == [2, 3]


def test_a_file_cut_short_anywhere_is_called_damaged(saved):
    data = saved.read_bytes()
    for length in [0, 2, *range(5, len(data), 97), len(data) - 1]:
        saved.write_bytes(data[:length])
        refused(saved, "damaged or incomplete")


def test_a_flipped_bit_is_refused_or_changes_nothing(saved):
    data, rng, refusals = saved.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        saved.write_bytes(damaged)
        try:
            assert_same_episodes(load(saved), counting_episodes([2, 3]))
        except StorageError as error:
            assert str(saved) in str(error)
            refusals += 1
    assert refusals > 200


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"step,reward\n1,2\n"),
        lambda file: pickle.dump({"reward": [1]}, file),
        lambda file: np.save(file, np.ones(3)),
        lambda file: np.savez(file, reward=np.ones(3)),
    ],
    ids=["text", "pickle", "npy", "npz"],
)
def test_a_foreign_file_is_called_so(tmp_path, write):
    with (tmp_path / "other.npz").open("wb") as file:
        write(file)
    refused(tmp_path / "other.npz", "not a jumpylite file")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"header": {"version": 2, "kind": "unheard of"}}, "version 2.*Upgrade"),
        ({"header": {"kind": "run"}}, "kind 'run'"),
        ({"jumpylite": np.arange(3)}, "damaged"),
        ({"reward": None}, "'reward' is missing"),
        ({"reward": np.ones(4)}, "5 rows of reward"),
        ({"offsets": np.array([0, 7, 5])}, "offsets"),
        ({"reward": np.array([print] * 5)}, "pickled"),
    ],
)
def test_a_changed_file_is_refused_with_the_cause(saved, change, cause):
    rewrite(saved, **change)
    refused(saved, cause)


def test_a_file_compressed_with_numpy_loads_and_counts_at_its_full_size(tmp_path):
    path = counting_episodes([20_000]).save(tmp_path / "big.npz")
    with np.load(path) as file:
        arrays = dict(file)
    np.savez_compressed(path, **arrays)
    assert load(path).num_steps == 20_000
    assert path.stat().st_size < 2**18
    refused(path, re.escape("over the limit of 256.0 KiB"), max_bytes=2**18)


def test_an_array_that_claims_petabytes_is_refused_unallocated(saved):
    rewrite(saved, reward=None)
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        claim, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
    )
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("reward.npy", claim.getvalue())
    refused(saved, "not as long as its shape")


def test_a_policy_is_told_from_episodes():
    policy, episodes = str(DATA / "policy_v1.npz"), str(DATA / "episodes_v1.npz")
    assert is_policy_file(Path(policy)) and not is_policy_file(Path(episodes))
    assert load_policy(policy).params["layers"][0]["weight"].ravel().tolist() == [1, 2, 3]
    with pytest.raises(StorageError, match="'episodes', where 'policy' is needed"):
        load_policy(episodes)
