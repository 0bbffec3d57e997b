"""`jumpylite run` on a model file."""

import io
import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

from jumpylite import envs, physics
from jumpylite.cli import _run_model

ARM = """<mujoco><option timestep=".004" {option}/><worldbody>
  <body mocap="true"><geom size=".05" contype="0" conaffinity="0"/></body>
  <body><joint name="a" axis="0 1 0" damping=".1"/><geom size=".1" pos=".3 0 0" {geom}/></body>
</worldbody><actuator><position joint="a" kp="9" timeconst=".05" ctrlrange="{ends}"/></actuator>
<keyframe><key qpos=".7" qvel="2" act=".2" ctrl=".5" mpos="0 0 1"/><key/></keyframe></mujoco>"""


def arm(option="", geom="", ends="-1 1"):
    Path("arm.xml").write_text(ARM.format(option=option, geom=geom, ends=ends), encoding="utf-8")


def fields(done):
    assert done.status == 0, done.err
    return dict(re.split(r"  +", line, maxsplit=1) for line in done.out.splitlines())


def test_it_films_the_model_from_its_first_keyframe(cli, monkeypatch):
    arm(ends=".5 .500001")
    drawn, saved = [], []
    monkeypatch.setattr(physics, "render", lambda sys, states, **_: drawn.append(states))
    monkeypatch.setattr(envs, "save_video", lambda frames, path, fps: saved.append(fps))
    shown = fields(cli("run arm.xml --steps 18 --envs 3 --video arm.gif"))
    assert (shown["engine"], shown["steps"], saved) == ("analytic", "20 x 3 simulations", [50])
    ours, theirs = (float(shown[x].replace(",", "")) for x in shown if x.startswith("steps/s"))
    assert float(shown["speed-up"][:-1]) == pytest.approx(ours / theirs, rel=0.02, abs=0.06)
    model = mujoco.MjModel.from_xml_path("arm.xml")
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
    assert len(drawn[-1]) == 5
    for state in drawn[-1]:
        np.testing.assert_allclose([state.q, state.qd], [data.qpos, data.qvel], atol=1e-5)
        np.testing.assert_array_equal(state.mocap_pos, [[0, 0, 1]])
        mujoco.mj_step(model, data, 5)


def test_the_controls_are_random_about_the_keyframes_and_within_their_ranges():
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><body><joint name="a"/>
        <geom size="1"/></body></worldbody><actuator><motor joint="a" ctrlrange="0 8"/>
        <motor joint="a"/></actuator></mujoco>""")
    drawn = next(_run_model._controls(model, np.array([1.0, 5.0]), 1000, 0))
    np.testing.assert_allclose([drawn.min(0), drawn.max(0)], [[0, 4.5], [3, 5.5]], atol=0.02)


def test_each_obstacle_has_a_line(cli):
    arm('noslip_iterations="1"', 'name="hand" fluidshape="ellipsoid"')
    shown = fields(cli("run arm.xml --steps 1 --envs 1"))
    assert shown["engine"] == "mujoco"
    assert {text for name, text in shown.items() if name.startswith("obstacle")} == {
        "it has no <option noslip_iterations>",
        """it has no fluidshape="ellipsoid" (geom 'hand')""",
    }


def test_a_name_that_the_terminal_cannot_show_is_spelled_out(cli, monkeypatch):
    arm(geom='name="tête" fluidshape="ellipsoid"')
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert cli("run arm.xml --steps 1 --envs 1").status == 0
    assert rb"(geom 't\xeate')" in out.buffer.getvalue()


def test_simulations_that_blow_up_are_counted(cli):
    arm('noslip_iterations="1" gravity="0 0 -1e12"')
    assert fields(cli("run arm.xml --steps 5 --envs 2"))["diverged"] == "2"


@pytest.mark.parametrize(
    ("text", "flags", "says"),
    [
        (None, "", "There is no model file at .*scene.xml.* from the working directory"),
        ("<mujoco><worldbody>", "", "MuJoCo cannot load .*scene.xml.* XML"),
        ('<mujoco><asset><mesh file="foot.stl"/></asset></mujoco>', "", "cannot load .*foot.stl"),
        ('<mujoco><include file="go2.xml"/></mujoco>', "", "go2.xml.* keep the robot's folder"),
        ("<mujoco/>", "--numpy --out e.npz", "Leave out --out and --numpy"),
        ("<mujoco/>", "--video film.avi", "must end in .mp4 or .gif"),
    ],
)
def test_what_cannot_run_gets_one_line(cli, text, flags, says):
    if text:
        Path("scene.xml").write_text(text)
    done = cli(f"run scene.xml {flags}")
    assert (done.status, done.out) == (1, "")
    assert re.fullmatch(f"jumpylite: error: .*{says}.*\n", done.err)


def test_a_robots_folder_is_answered_with_its_model_files(cli):
    Path("go2").mkdir()
    for name in "scene.xml", "go2.urdf", "LICENSE":
        Path("go2", name).touch()
    files = f"model files: {Path('go2/go2.urdf')}, {Path('go2/scene.xml')}.\n"
    assert cli("run go2").err.endswith(files)
    with pytest.raises(FileNotFoundError, match=r"is a folder.*go2\.urdf, .*scene\.xml\.$"):
        physics.load("go2")
    with pytest.raises(ValueError, match=r"envs\.Task with xml_file = 'go2/scene\.xml'"):
        envs.create("go2/scene.xml")


@pytest.mark.parametrize("floor", ["", '<geom type="plane" size="1 1 1"/>'])
def test_a_robot_without_its_scene_gets_a_warning(cli, floor):
    Path("ball.xml").write_text(f"""<mujoco><option noslip_iterations="1"/><worldbody>{floor}
        <body><freejoint/><geom size=".1"/></body></worldbody></mujoco>""")
    done = cli("run ball.xml --steps 1 --envs 1")
    assert done.status == 0 and ("no floor" in done.err) == (not floor)
