"""The folders that a release wrote are still read."""

import shutil
import sys

import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import Range, _Actor, load, sweep, wait_for_episodes
from jumpylite.rollouts._sweeps.digest import digest
from tests.modes import tiers
from tests.rollouts.data.released import FOLDER, KEY, POLICIES, SWEEPS, damping, short_sweep


@pytest.mark.parametrize("name", tiers(SWEEPS, quick=["pendulum", "hopper", *POLICIES]))
def test_a_released_sweep_resumes_with_nothing_left_to_run(name, tmp_path):
    runs = short_sweep(*SWEEPS[name], shutil.copytree(FOLDER / name, tmp_path / name))
    assert repr(runs) == "Sweep(1 runs, 1 finished, 0 failed)"
    (result,) = runs
    with np.load(FOLDER / name / "runs" / f"{result.id}.npz") as file:
        assert result.returns.tolist() == file["returns"].tolist()


@pytest.mark.parametrize("name", POLICIES)
def test_a_released_sweep_goes_on_with_its_released_policy_file(name, tmp_path):
    out, path = shutil.copytree(FOLDER / name, tmp_path / name), FOLDER / "policies" / f"{name}.npz"
    runs = short_sweep("pendulum", path, out, lengths=[3, 4])
    assert repr(runs) == "Sweep(2 runs, 1 finished, 0 failed)"
    stored, added = runs.results()
    assert (stored.lengths.tolist(), added.lengths.tolist()) == ([3, 3], [4, 4])
    (again,) = short_sweep("pendulum", path, None)
    np.testing.assert_allclose(again.returns, stored.returns, rtol=1e-5)


def test_a_released_policy_with_its_own_function_loads_like_another():
    policy = load(FOLDER / "policies" / "damping.npz", like=damping(0.0))
    assert policy(np.float32([1, -3]), KEY)[0].tolist() == [-2, 6]


def test_a_policy_from_brax_has_the_digest_by_which_released_sweeps_know_it():
    assert digest(_Actor("elu", "state", "exp", True)) == "ecf9bf9072069089"


def test_released_shards_are_found_by_their_tag():
    tag = {"split": "eval", "epoch": 3, "temperature": 0.1}
    episodes = wait_for_episodes(FOLDER / "shards", 3, **tag, timeout=0)
    assert episodes.lengths.tolist() == [2, 3, 1]
    assert episodes.returns.tolist() == [1, 9, 5]


RELEASED_IDS = {(3, 11): "r8c7b60f09696", (3, 12): "rb89b11d40e17", (3, 13): "rea066ded287c"}


@pytest.mark.skipif(sys.version_info[:2] not in RELEASED_IDS, reason="no id was recorded")
def test_a_run_with_a_function_of_ours_as_its_option_keeps_its_released_id():
    def noisy(noise):
        return envs.create("pendulum", episode_length=1)

    options = {"noise": Range([jp.random.normal])}
    (result,) = sweep(noisy, None, KEY, options, n_episodes=1, progress=False)
    assert result.id == RELEASED_IDS[sys.version_info[:2]]
