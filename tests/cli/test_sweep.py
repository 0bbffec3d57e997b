import csv
import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jumpylite.envs._tools import registry
from jumpylite.rollouts import load, replay_policy
from jumpylite.rollouts._sweeps.workers import _share
from tests.cli.test_train import SMALL
from tests.modes import tiers
from tests.rollouts.data.dial import Dial
from tests.rollouts.sweeps.test_model_files import mass, write_robot


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("mode", tiers(["", "--numpy"], quick=["--numpy"]))
def test_it_prints_a_table_writes_a_csv_and_resumes(cli, mode):
    replay_policy([[0.0]]).save("still.npz")
    line = "sweep dial --set pay=1,2.5 --set note.a=x --repeats 2 --policy still.npz --out out"
    line += f" {mode}"
    done = cli(line)
    header, _, *rows = (line.split() for line in done.out.splitlines())
    printed = [dict(zip(header, row, strict=True)) for row in rows]
    written = read("out/results.csv")
    assert done.status == 0
    for table in (printed, written):
        cells = [(row["pay"], row["note.a"], float(row["mean_return"])) for row in table]
        assert cells == [("1", "x", 3)] * 2 + [("2.5", "x", 7.5)] * 2

    times = {path: path.stat().st_mtime_ns for path in Path("out/runs").iterdir()}
    assert cli(line).out == done.out and read("out/results.csv") == written
    assert {path: path.stat().st_mtime_ns for path in times} == times
    assert "differs from this one in: n_episodes" in cli(line, "--episodes=3").err


def test_text_stays_text_even_in_a_narrow_terminal(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    done = cli("sweep dial --numpy --out . --set", "note=a[/b][red]c:smile:,=SUM(A1),x\x1b[2J]")
    for text in ("a[/b][red]c:smile:", "=SUM(A1)", "x\\x1b[2J]", "mean_length"):
        assert text in done.out
    assert read("results.csv")[1]["note"] == "'=SUM(A1)"


def test_a_failed_run_keeps_its_row_and_fails_the_command(cli, caplog):
    done = cli("sweep dial --numpy --set pay=-1,1 --out .")
    assert done.status == 1 and done.err.endswith("1 of 2 runs failed.\n")
    assert "{'pay': -1}" in caplog.text and len(done.out.splitlines()) == 4
    assert [bool(row["error"]) for row in read("results.csv")] == [True, False]


def test_ctrl_c_keeps_the_finished_runs(cli, monkeypatch):
    def make(pay):
        if pay == 2:
            raise KeyboardInterrupt
        return Dial(pay)

    monkeypatch.setitem(registry._ENVS, "dial", make)
    done = cli("sweep dial --numpy --set pay=1,2 --out out")
    assert done.status == 130 and "same command resumes" in done.err
    assert len(list(Path("out/runs").iterdir())) == 1


def test_settings_are_shown_unrounded(cli):
    rows = cli("sweep dial --numpy --set note=1.0000001,1.0000002,none").out.splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["1.0000001", "1.0000002", "None"]


def test_an_unwritable_csv_is_found_before_any_run(cli):
    Path("results.csv").mkdir()
    assert "is a directory" in cli("sweep dial --numpy --out .").err
    assert not Path("runs").exists()


def test_a_sweep_whose_runs_all_fail_keeps_earlier_results(cli):
    for pay in (-1, -2):  # A table of errors is replaced.
        cli(f"sweep dial --numpy --set pay={pay} --out .")
        assert [row["pay"] for row in read("results.csv")] == [str(pay)]
    cli("sweep dial --numpy --set pay=1,2 --out .")
    good = read("results.csv")
    done = cli("sweep dial --numpy --set pay=-1,-2 --out .")
    assert done.status == 1 and "results.failed.csv" in done.err
    assert read("results.csv") == good and not any(row["error"] for row in good)
    assert [bool(row["error"]) for row in read("results.failed.csv")] == [True, True]


@pytest.mark.slow
def test_each_run_trains_as_train_does_and_a_saved_one_is_only_played_again(cli, monkeypatch):
    class Mine(Dial):
        fine = 1.0

    monkeypatch.setitem(registry._ENVS, "dial", Mine)
    flags = f"dial --steps 256 --set noise=1 {SMALL}"
    line = f"sweep {flags} --train --repeats 2 --numpy --out out"
    done = cli(line)
    rows = read("out/results.csv")
    assert done.status == 0 and [row["steps"] for row in rows] == ["256", "256"]
    first, second = (Path("out/runs", row["id"]) for row in rows)
    assert read(first / "curve.csv")[-1]["seconds"] == rows[0]["seconds"]
    cli(f"train {flags} --seed {rows[1]['seed']} --out alone")
    np.testing.assert_equal(*(jax.tree.leaves(load(folder)) for folder in (second, "alone")))

    monkeypatch.setattr("jumpylite.training.ppo", lambda *_, **__: 1 / 0)
    assert cli(line).out == done.out
    assert "differs from this one in: budget" in cli(line, "--steps=512").err
    with monkeypatch.context() as patch:  # No episode of the trained policy need show it.
        patch.setattr(Mine, "fine", 2.0)
        assert "differs from this one in: env's code" in cli(line).err
    (first / "policy.npz").replace(second / "policy.npz")
    assert "the action of step" in cli(line).err
    (second / "policy.npz").unlink()
    assert "2 of 2 runs failed" in cli(line).err  # A run that has lost its policy trains again.


def test_runs_against_the_clock_each_get_one_of_the_largest_nodes():
    sizes = [(8, True), (4, True), (8, True), (16, False)]
    nodes = [{"Resources": {"CPU": cores}, "Alive": alive} for cores, alive in sizes]
    cluster = SimpleNamespace(nodes=lambda: nodes)
    assert _share(cluster, 5, alone=True) == (2, 8) and _share(cluster, 5, alone=False) == (5, 4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((f"--address={x}", "HOST:PORT") for x in ("auto", "local", "", "ray://127.0.0.1:1")),
        *((x, "Add --train") for x in ("--ppo kl=1", "--steps 5", "--seconds 0")),
        ("--train", "Give --out DIR"),
        ("--train --out a --policy b", "no --policy"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_any_run(cli, monkeypatch, flags, message):
    monkeypatch.setattr("jumpylite.rollouts._sweeps.plan.import_ray", lambda: 1 / 0)
    done = cli(f"sweep dial {flags}")
    assert done.status == 1 and message in done.err


@pytest.mark.parametrize(
    ("flags", "timeout"),
    [
        ("", 3600),
        ("--train", 3660),
        ("--train --seconds 7200", 10800),
        ("--train --steps 9", math.inf),
        ("--train --timeout 5", 5),
    ],
)
def test_a_run_on_ray_has_an_hour_beyond_its_training(cli, monkeypatch, flags, timeout):
    def tell(ray, address, call, job, workers, timeout, runs):
        raise RuntimeError(timeout)

    monkeypatch.setattr("jumpylite.rollouts._sweeps.plan.import_ray", lambda: None)
    monkeypatch.setattr("jumpylite.rollouts._sweeps.plan.run_on_ray", tell)
    assert float(cli(f"sweep dial --workers 1 --out out {flags}").err.split()[-1]) == timeout


@pytest.mark.slow
def test_a_policy_from_another_node_names_the_callers_model(cli, monkeypatch):
    home = Path("home").absolute()

    def without_the_model(ray, address, call, job, workers, timeout, runs):
        shutil.rmtree(home)
        return ((run, job(run)) for run in runs)

    monkeypatch.setitem(registry._ENVS, "dial", lambda model, length: Dial(mass(model), length))
    monkeypatch.setattr("jumpylite.rollouts._sweeps.plan.import_ray", lambda: None)
    monkeypatch.setattr("jumpylite.rollouts._sweeps.plan.run_on_ray", without_the_model)
    flags = f"--set model={write_robot(home)} --set length=2 --steps 128 {SMALL}"
    assert cli(f"sweep dial --train {flags} --workers 1 --numpy --out out").status == 0
    (row,) = read("out/results.csv")
    model = write_robot(home)
    done = cli(f"run dial --numpy --steps 2 --policy out/runs/{row['id']}")
    assert done.status == 0 and f"length=2, model={model}," in done.err
