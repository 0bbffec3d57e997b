"""`run --debug`, and envs named by their file or module."""

import io
import re
import shlex
import sys
from pathlib import Path

import gymnasium
import pytest

SOURCE = """
import jax.numpy as jnp
import jumpylite as jp
from jumpylite import envs
from boat_settings import EDGE

class Boat(envs.Env):
    action_size = 1

    def __init__(self, edge=EDGE):
        self.edge = edge

    def reset(self, rng):
        return envs.State(None, jp.zeros(1), jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        room = self.edge - state.obs[0]
        return state.replace(obs=state.obs + 1, reward=jp.sqrt(room))

made = Boat()

class OnJax(Boat):
    def step(self, state, action):
        room = self.edge - state.obs[0]
        return state.replace(obs=state.obs + 1, reward=jnp.log(room))

class Given(Boat):
    def step(self, state, action):
        return state.replace(reward=jp.asarray(float("nan")))
"""
TASK = """
import jumpylite as jp
from jumpylite import envs

class MyTask(envs.Task):
    {}
    frame_skip = 2

    def start(self, rng):
        return jp.zeros(2), jp.zeros(2)

    def observe(self, data):
        return data.q

    def rewards(self, data, action, report):
        return dict(right=data.q[0])
"""


@pytest.fixture(autouse=True)
def boat(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my envs").mkdir()
    for folder, name in [(tmp_path, "boat.py"), (tmp_path / "my envs", "random.py")]:
        (folder / name).write_text(SOURCE)
        (folder / "boat_settings.py").write_text("EDGE = 6.5")
    yield
    for name in ("boat", "boat_settings", "random_", "my_task"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("mode", ["", "--numpy"])
def test_it_names_the_fault_and_leads_to_its_line(cli, monkeypatch, mode):
    typed = "p 'before', state.obs.tolist()\nc\np 'at', float(room)\nq\n"
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    done = cli(f"run boat.py:Boat --debug --envs 2 {mode}")
    assert done.status == 1 and "fault   reward is nan\nstep    7\nmember  0\n" in done.out
    assert "('before', [7.0])" in done.out and "('at', -0.5)" in done.out
    assert "reward=jp.sqrt(room)" in done.err


@pytest.mark.parametrize(("edge", "fault", "room"), [(1.5, "nan", -0.5), (2, "-inf", 0.0)])
def test_it_leads_to_a_line_in_plain_jax_numpy(cli, monkeypatch, edge, fault, room):
    monkeypatch.setattr(sys, "stdin", io.StringIO("c\np 'at', float(room)\nq\n"))
    done = cli(f"run boat.py:OnJax --debug --envs 2 --steps 5 --set edge={edge}")
    assert f"reward is {fault}" in done.out and f"('at', {room})" in done.out
    assert "reward=jnp.log(room)" in done.err


@pytest.mark.parametrize("typed", ["c", "q"])
def test_it_says_so_if_no_operation_was_invalid(cli, monkeypatch, typed):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"p moment.next_state\n{typed}\n"))
    done = cli("run boat.py:Given --debug --numpy")
    assert ("type p moment.next_state" in done.err) == (typed == "c")
    assert done.status == 1 and "reward=Array(nan" in done.out


def test_the_advice_for_a_model_file_works(cli):
    stock = Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml"
    Path("my cart.xml").write_text(stock.read_text())
    advice = cli("sweep", "my cart.xml").err
    Path("my_task.py").write_text(TASK.format(re.search(r"xml_file = '.*?'", advice)[0]))
    named = re.search(r"\S+\.py:\w+", advice)[0]
    setting = shlex.split(advice.partition(" add ")[2])
    for arguments in [named], ["inverted_pendulum", *setting]:
        assert cli("run --numpy --steps 2", *arguments).status == 0
    assert "my_task.py:" in cli("run my_task.py").err


def test_without_a_fault_it_says_so(cli):
    done = cli("run boat:Boat --debug --numpy --steps 20 --set edge=30")
    assert (done.status, done.out) == (0, "no fault in 20 steps\n")


def test_a_file_may_have_any_name_and_import_its_neighbours(cli):
    Path("boat_settings.py").unlink()
    done = cli("run --numpy --steps 4 --set episode_length=2", "my envs/random.py:Boat")
    assert done.status == 0 and f"{6.5**0.5 + 5.5**0.5:.6g}" in done.out
    assert hasattr(sys.modules["random"], "shuffle")


def test_a_sweep_takes_such_a_name_too(cli):
    done = cli("sweep boat.py:Boat --numpy --episodes 1 --set episode_length=1 --set edge=49,81")
    assert done.status == 0 and {"7", "9"} <= set(done.out.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gone.py:Boat", "no file gone.py"),
        ("gone:Boat", "No module named 'gone'"),
        ("boat:Bot", "Did you mean 'Boat'"),
        ("boat:", "module:Class"),
        ("boat:made", "Name an env's class"),
        ("boat:Boat --debug --out e.npz", "writes no files"),
    ],
)
def test_a_bad_name_says_what_is_wrong(cli, line, cause):
    done = cli(f"run {line}")
    assert done.status == 1 and cause in done.err.splitlines()[-1]
