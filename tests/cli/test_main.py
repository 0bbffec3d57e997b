import math
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest

from jumpylite import envs
from jumpylite.cli import _list
from jumpylite.cli._settings import parse_setting
from jumpylite.envs._tools import registry
from jumpylite.rollouts import NormalizeObs, linear_policy, load
from tests.rollouts.data.samples import counting_episodes


@pytest.mark.parametrize(
    "line", ["jumpylite --help", "jumpylite.cli --version", "jumpylite sweep --help"]
)
def test_help_and_version_do_not_import_jax(line):
    command = [sys.executable, "-X", "importtime", "-m", *line.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0 and "jumpylite" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported and not {"jax", "mujoco"} & imported


def test_version_is_that_of_the_installed_package(cli, monkeypatch, tmp_path):
    (tmp_path / "jumpylite-7.8.dist-info").mkdir()
    (tmp_path / "jumpylite-7.8.dist-info/METADATA").write_text("Name: jumpylite\nVersion: 7.8\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert cli("--version").out == "jumpylite 7.8\n"


def test_list_shows_every_env_with_its_sizes(cli, monkeypatch):
    monkeypatch.delitem(registry._ENVS, "dial")
    rows = [line.split() for line in cli("list").out.splitlines()[2:]]
    assert [row[0] for row in rows] == envs.names()
    assert ["hopper", "11", "3", "1000"] in rows and ["reacher", "10", "2", "50"] in rows


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("walk", "invalid choice"),
        ("run hoper", "Did you mean 'hopper'"),
        ("run pendulum --envs 0", "--envs: expected a whole number"),
        ("run pendulum --steps 1.5", "--steps: expected a whole number"),
        ("run pendulum --seed -1", "--seed: expected a whole number"),
        ("run pendulum --set g=1,2", "jumpylite sweep"),
        ("run pendulum --set batch_size=2", "--envs"),
        ("run pendulum --set g=heavy", "g"),
        ("run hopper --set terminate_when_unhealthy=no", "True or False"),
        ("run pendulum --policy gone.npz", "gone.npz"),
        ("run pendulum --policy notes.txt", "notes.txt is not a jumpylite file"),
        ("run pendulum --policy episodes.npz", "'episodes', where 'policy' is needed"),
        ("run dial --policy pendulum.npz", "made for another env"),
        ("run dial --policy trained.npz", "made for another env"),
        ("run pendulum --out .", "is a directory"),
        ("run pendulum --out notes.txt/e.npz", "notes.txt is not a directory"),
        ("run pendulum --out pendulum.npz --policy pendulum.npz", "would replace the policy"),
        ("run pendulum --out pendulum.npz --policy .", "would replace the policy"),
        ("run pendulum --out pendulum.npz", "would replace the policy"),
        ("run pendulum --out new/", "path of a file"),
        ("run pendulum --out a.gif --video ./a.gif", "two names"),
        ("run pendulum --policy ~draft.npz", "no file or directory"),
        ("run pendulum --out e.npz --numpy --steps 1000000000", "over the limit"),
        ("run pendulum --video film.avi", ".mp4 or .gif"),
        ("sweep pendulum --set g", "OPTION=A,B,C"),
        ("sweep pendulum --set g=1,,2", "no part empty"),
        ("sweep pendulum --set g=(1,2", "lacks a closing )"),
        ("sweep pendulum --set g=[1/0]", "is not a tuple"),
        ("sweep pendulum --set g=1 --set g=2", "g twice"),
        ("sweep dial --set note.a=1 --set note=2", "note twice"),
        ("sweep pendulum --set gravity=1,2", "no option 'gravity'"),
        ("sweep pendulum --repeats 1000000", "over the limit"),
        ("sweep pendulum --out notes.txt", "notes.txt is not a directory"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(cli, tmp_path, line, cause):
    (tmp_path / "notes.txt").write_text("my notes")
    counting_episodes([1]).save("episodes.npz")
    policy = linear_policy(envs.create("pendulum"))
    policy.save("pendulum.npz")
    policy.with_transforms(NormalizeObs(3)).save("trained.npz")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli(line)
    assert done.status in (1, 2) and not done.out
    assert done.err.startswith("jumpylite: error: ") and done.err.count("\n") == 1
    assert cause in done.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.slow
def test_a_closed_pipe_ends_it_quietly_and_loses_no_file(tmp_path, unbuffered):
    line = "-m jumpylite run pendulum --numpy --steps 4 --set episode_length=2 --out"
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, *line.split(), tmp_path / "my episodes"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        stdout=writer,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(writer)
    assert done.returncode == 141 and "error" not in done.stderr.lower()
    assert len(load(tmp_path / "my episodes")) == 2


@pytest.mark.parametrize(
    ("closing", "status"), [("", 141), (">&- 2>&-", 0), ("1</dev/null 2</dev/null", 1)]
)
@pytest.mark.slow
def test_no_file_is_lost_when_neither_stream_can_be_written(tmp_path, closing, status):
    both = (
        "import sys; from jumpylite.cli import main; "
        "flags = 'pendulum --numpy --set episode_length=2'.split(); "
        "sys.exit(main(['run', *flags, '--steps=4', '--out=e.npz']) "
        "| main(['sweep', *flags, '--out=s']))"
    )
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        ["sh", "-c", f'"$0" -c "$1" {closing}', sys.executable, both],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=writer,
        stderr=writer,
    )
    os.close(writer)
    assert done.returncode == status and len(load(tmp_path / "e.npz")) == 2
    assert len((tmp_path / "s/results.csv").read_text().splitlines()) == 2


class Swallows:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def swallowed():
    Swallows()
    for _ in range(1000):
        time.sleep(0.01)


def disguised():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


@pytest.mark.parametrize("make", [swallowed, disguised])
def test_ctrl_c_is_not_lost_in_other_code(cli, monkeypatch, make):
    monkeypatch.setitem(registry._ENVS, "dial", make)
    done = cli("run dial")
    assert (done.status, done.err) == (130, "jumpylite: interrupted.\n")


def test_a_warning_shows_a_line_of_code_only_if_that_is_the_users(cli, monkeypatch):
    def command(arguments):
        warnings.warn_explicit("Give more.", UserWarning, _list.__file__, 1)
        warnings.warn("A root of less than 0.", RuntimeWarning, stacklevel=1)
        return 0

    monkeypatch.setattr(_list, "command", command)
    with warnings.catch_warnings(action="always"):
        passed_on = []
        warnings.showwarning = lambda message, category, file, *more: passed_on.append(file)
        assert cli("list").err == "jumpylite: warning: Give more.\n"
    assert passed_on == [__file__]


def test_the_traceback_can_be_asked_for(cli, monkeypatch):
    monkeypatch.setenv("JUMPYLITE_TRACEBACK", "1")
    with pytest.raises(ValueError, match="no env named"):
        cli("run hoper")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,-2.5, 1e-3 ,007,inf", [1, -2.5, 0.001, 7, math.inf]),
        ("true,False,NONE", [True, False, None]),
        ("(0.7,inf),[-inf, 2]", [(0.7, math.inf), [-math.inf, 2]]),
        ("{distance: 4, lookat: [0,0,1]}", [{"distance": 4, "lookat": [0, 0, 1]}]),
        ("mjx,a=b,C:\\my models\\Jo's (2).xml", ["mjx", "a=b", "C:\\my models\\Jo's (2).xml"]),
        ("'a,(b',\"1\"", ["a,(b", "1"]),
    ],
)
def test_values_are_read_as_typed(text, values):
    assert repr(parse_setting(f" a.b ={text}")) == repr(("a.b", values))
