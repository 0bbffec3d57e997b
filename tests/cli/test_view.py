"""`run --view`, with MuJoCo's real viewer on a virtual display."""

import contextlib
import os
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, rollouts
from jumpylite.cli import _view

# Each action is the reward, and where the ball is put. Each episode draws the ball's size, and
# has a green terrain that the model itself keeps beneath the floor.
TASK = '''
import jumpylite as jp
from jumpylite import envs, wrappers


class Ball(envs.Task):
    xml_file = """<mujoco><option timestep=".01"/><statistic extent="2"/>
      <visual><quality shadowsize="0" offsamples="0"/></visual>
      <asset><hfield name="hill" nrow="2" ncol="2" size="1 1 .3 .1"/></asset>
      <worldbody><camera name="track" pos="0 0 4"/><geom type="plane" size="2 2 1" pos="0 0 -1"/>
      <geom type="hfield" hfield="hill" pos="0 0 -1.1" rgba="0 1 0 1"/>
      <body><joint name="x" type="slide" axis="1 0 0"/><geom size=".01" rgba="1 0 0 1"/></body>
      </worldbody><actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""
    frame_skip, default_episode_length = 1, 20

    def start(self, rng):
        return jp.zeros(1), jp.zeros(1)

    def pipeline_step(self, data, action):
        return self.pipeline_init(action, jp.zeros(1))

    def observe(self, data):
        return jp.ones(1)

    def rewards(self, data, action, report):
        return {"action": action[0]}


def make():
    def sample(sys, key):
        size = sys.geom_size.at[2, 0].set(jp.random.uniform(key, minval=0.4, maxval=0.5))
        return sys.replace(hfield_data=jp.ones(4), geom_size=size)

    return wrappers.RandomizeWrapper(Ball(backend="mujoco"), sample)
'''
CLOCKED = """
import time
from jumpylite import envs


class Clocked(envs.Pendulum):
    def step(self, state, action):
        print("step at", time.monotonic())
        return super().step(state, action)
"""


class Sizes:
    observation_size = action_size = 1


def constant(value, like=Sizes):
    policy = rollouts.linear_policy(like, jp.random.PRNGKey(0))
    return policy.replace(params=jax.tree.map(lambda x: 0 * x + value / 2, policy.params))


@contextlib.contextmanager
def process(command, **options):
    """A child that ends with the block, or after two minutes, so that no read waits for ever."""
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE, **options) as child:
        (watchdog := threading.Timer(120, child.kill)).start()
        try:
            yield child
        finally:
            child.terminate()
            child.wait()
            watchdog.cancel()


def viewer(arguments, folder, display=None):
    variables = {k: x for k, x in os.environ.items() if "DISPLAY" not in k}
    variables |= {"PYTHONPATH": str(Path(__file__).parents[2]), "XDG_SESSION_TYPE": "x11"}
    variables |= {"DISPLAY": display} if display else {}
    command = [sys.executable, "-m", "jumpylite.cli", "run", *arguments.split(), "--view"]
    return process(command, cwd=folder, env=variables, stderr=subprocess.STDOUT)


@pytest.fixture
def display(tmp_path):
    """The name of a display that only this machine can reach. Its pixels are in `tmp_path`."""
    options = "-displayfd 1 -nolisten tcp -noreset -screen 0 480x360x24 -fbdir"
    with process(["Xvfb", *options.split(), tmp_path], stderr=subprocess.DEVNULL) as server:
        yield f":{int(server.stdout.readline())}"


def columns_of(colour, folder):
    """The column of each pixel that is green (1) or red (2)."""
    picture = (folder / "Xvfb_screen0").read_bytes()  # In the XWD format.
    header = struct.unpack(">25I", picture[:100])
    pixels = np.frombuffer(picture, np.uint8, offset=header[0] + 12 * header[19])
    planes = pixels.reshape(360, 480, 4).T[:3].astype(int)
    return np.nonzero(planes[colour] > np.delete(planes, colour, 0).max(0) + 50)[0]


def until(child, words):
    """Read the child's lines up to one that has these words, and return those before it."""
    lines = []
    for line in child.stdout:
        if words in line:
            return "".join(lines)
        lines.append(line)
    pytest.fail(f"No {words!r} in: {''.join(lines[-20:])}")


@pytest.mark.slow
@pytest.mark.needs("xvfb")
def test_the_window_shows_each_newer_policy(display, tmp_path):
    def place_of_the_ball(beyond):
        for _ in range(100):  # A frame may be drawn some episodes late.
            until(child, "return")
            if len(columns := columns_of(2, tmp_path)) > 500 and beyond(columns.mean()):
                return columns.mean()
        pytest.fail(f"The window has red in the columns {set(columns)}.")

    (tmp_path / "ball.py").write_text(TASK)
    with viewer("ball.py:make --policy run", tmp_path, display) as child:
        until(child, "no policy yet")
        constant(-1).save(tmp_path / "run/policy.npz")
        until(child, "return -20 in 20 steps")
        left = place_of_the_ball(lambda x: True)
        assert len(columns_of(1, tmp_path)) > 500
        constant(1).save(tmp_path / "run/policy.npz")
        until(child, "took up a newer policy")
        until(child, "return 20 in 20 steps")
        place_of_the_ball(lambda x: x > left + 60)
        constant(1, envs.Pendulum()).save(tmp_path / "run/policy.npz")
        until(child, "the policy stays as it was")
        until(child, "return 20 in 20 steps")
        child.send_signal(signal.SIGINT)
        assert child.wait() == 130


@pytest.mark.slow
@pytest.mark.needs("xvfb")
def test_a_policy_that_comes_later_brings_its_options(display, tmp_path):
    def save(torque, **options):
        policy = rollouts.replay_policy([[torque]])
        policy.replace(made_for=envs.create("pendulum", **options)).save(tmp_path / "run/p.npz")

    with viewer("pendulum --numpy --policy run --set g=3", tmp_path, display) as child:
        until(child, "no policy yet")
        save(0.0, g=5.0, episode_length=3)
        until(child, "using episode_length=3,")
        until(child, "in 3 steps")
        save(1.0, g=5.0, episode_length=3)
        assert "using" not in until(child, "took up a newer policy")
        save(1.0, episode_length=4)  # Only the options differ.
        until(child, "in 4 steps")
        child.send_signal(signal.SIGINT)
        assert child.wait() == 130


@pytest.mark.slow
@pytest.mark.needs("xvfb")
def test_it_runs_no_faster_than_life_and_ends_after_its_steps(display, tmp_path):
    (tmp_path / "clocked.py").write_text(CLOCKED)
    arguments = "clocked.py:Clocked --numpy --steps 40 --set episode_length=10"
    with viewer(arguments, tmp_path, display) as child:
        lines = list(child.stdout)
        assert child.wait() == 0
    assert sum("in 10 steps" in x for x in lines) == 4
    times = [float(x.split()[-1]) for x in lines if x.startswith("step at")]
    assert times[-1] - times[-31] > 28 * 0.05  # A step that comes late may be followed at once.


@pytest.mark.slow
def test_without_a_display_it_names_the_film(tmp_path):
    with viewer("pendulum", tmp_path) as child:
        (line,) = child.stdout
        assert child.wait() == 1 and "needs a display" in line and "--video film.mp4" in line


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("pendulum --envs 2 --video a.gif", "Leave out --envs and --video"),
        ("pendulum --set batch_size=2", "Leave out batch_size"),
        ("scene.xml", "Leave out --view"),
        ("dial", "Dial simulates none"),
    ],
)
def test_what_cannot_be_shown_is_refused(cli, line, words):
    result = cli(f"run {line} --view")
    assert result.status == 1 and words in result.err


def test_only_another_policy_counts_as_newer(tmp_path, monkeypatch):
    monkeypatch.setattr(_view, "_SECONDS_BETWEEN_LOOKS", 0)
    latest = _view._Latest(tmp_path)
    assert latest.newer() is None
    constant(1).save(tmp_path / "step_1.npz")
    assert latest.newer() and latest.newer() is None
    (tmp_path / "curve.csv").write_text("steps")
    assert latest.newer() is None
    (tmp_path / "step_2.npz").write_bytes((tmp_path / "step_1.npz").read_bytes()[:200])
    with pytest.raises(rollouts.StorageError):
        latest.newer()
    assert latest.newer() is None
    constant(2).save(tmp_path / "step_3.npz")
    assert latest.newer()(jp.ones(1), jp.random.PRNGKey(0))[0] == 2
