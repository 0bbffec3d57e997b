"""`jumpylite train`."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jumpylite import rollouts, training
from jumpylite.cli import _train

SMALL = "--ppo num_envs=16 --ppo unroll=8 --ppo minibatch=32 --ppo hidden=(16,)"
# The command, saving after each iteration, and killed once it has said that half is done.
KILLED = """
import os, signal, sys
from jumpylite.cli import _train, main
from jumpylite.training import _ppo

_ppo._SECONDS_BETWEEN_SAVES = -1
_train.say = lambda line: "50%" in line and os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


def fields(text):
    return {name: value.strip() for name, value in (x.split("  ", 1) for x in text.splitlines())}


@pytest.mark.slow
def test_train_writes_a_policy_that_run_plays_and_names_the_extra_for_its_plot(cli, monkeypatch):
    line = f"train dial --steps 20000 --set pay=2 --out runs/dial {SMALL}"
    with monkeypatch.context() as patch:
        patch.setattr(_train, "say", lambda x: "50%" in x and signal.raise_signal(signal.SIGINT))
        stopped = cli(line)
    assert stopped.status == 130 and "The same command goes on" in stopped.err
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.figure", None)
        first = cli(line)
    assert first.status == 0 and first.err.startswith("jumpylite: 51%")
    assert 'pip install ".[plot]"' in first.err
    assert re.search(r"100% after .* 20,096 steps: return [89]", first.err)
    # Each of three steps pays 2 and the action, which is at most 1.
    assert fields(first.out)["mean return"] == "9" and fields(first.out)["steps"] == "20,096"
    assert sorted(os.listdir("runs/dial")) == ["checkpoint.npz", "curve.csv", "policy.npz"]

    again = cli(line)
    assert again.out == first.out and "has finished" in again.err
    assert Path("runs/dial/curve.png").read_bytes().startswith(b"\x89PNG")
    played = cli("run dial --set pay=2 --policy runs/dial --numpy --steps 6")
    assert fields(played.out)["mean return"] == "9" and "warning" not in played.err

    other = cli(line.replace("pay=2", "pay=3"))
    assert other.status == 1 and "holds another run" in other.err and not other.out


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["mujoco", "simd"])
def test_a_killed_run_goes_on_to_the_same_bits(cli, backend):
    line = f"train inverted_pendulum --set backend={backend} --steps 2560 --seed 3 {SMALL} --out"
    environment = os.environ | {"PYTHONPATH": os.fspath(Path(__file__).parents[2])}
    environment["JUMPYLITE_CACHE"] = "off"  # A kernel that is made anew must count as the same.
    killed = subprocess.run([sys.executable, "-c", KILLED, *line.split(), "a"], env=environment)
    assert killed.returncode == -signal.SIGKILL
    resumed, whole = cli(line, "a"), cli(line, "b")
    assert resumed.err.startswith("jumpylite: 55%") and whole.err.startswith("jumpylite: 5%")
    np.testing.assert_equal(*(jax.tree.leaves(rollouts.load(folder)) for folder in "ab"))


@pytest.mark.slow
def test_the_ant_trains_in_32_bit_and_its_folder_takes_no_other_engine(cli, monkeypatch):
    used = []

    def noting(real):
        return lambda env, *args, **kwargs: used.append(env.backend) or real(env, *args, **kwargs)

    monkeypatch.setattr(training, "ppo", noting(training.ppo))
    monkeypatch.setattr(rollouts, "evaluate", noting(rollouts.evaluate))
    line = f"train Ant-v5 --steps 128 --out a {SMALL}"
    first, other = cli(line), cli(line, "--set", "backend=auto")
    assert first.status == 0 and "training on simd32" in first.err
    assert other.status == 1 and "holds another run" in other.err and "simd32" not in other.err
    assert used == ["simd32", "simd", "simd"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "required: --out"),
        ("--out a --steps 5 --seconds 5", 2, "not allowed with"),
        ("--out a --seconds 0", 1, "seconds must be a number above 0"),
        ("--out a --set batch_size=4", 1, "--ppo num_envs=N"),
        ("--out a --ppo hidden=8,8", 1, "'hidden=(1,2)'"),
        ("--out a --ppo gamma=0.9", 1, "no setting 'gamma'"),
    ],
)
def test_bad_flags_are_named_and_write_nothing(cli, flags, status, message):
    result = cli(f"train dial {flags}")
    assert result.status == status and message in result.err and not os.listdir()
