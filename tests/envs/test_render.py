import base64
import os
import subprocess
import sys

import imageio.v3 as iio
import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics
from tests.envs.tasks import TASKS

SMALL = {"height": 48, "width": 64}


def posed(env, **joints):
    data = env.reset(jp.random.PRNGKey(0)).pipeline_state
    for index, value in joints.items():
        data = data.replace(q=data.q.at[int(index[1:])].set(value))
    return data


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.slow
def test_a_frame_shows_the_pose(name):
    env = envs.get_environment(name)
    rest = posed(env)
    bent = rest.replace(q=rest.q + 0.5)
    frames = env.render([rest, bent, rest], **SMALL)
    assert (frames.shape, frames.dtype) == ((3, 48, 64, 3), np.uint8)
    np.testing.assert_array_equal(frames[0], frames[2])
    assert (frames[0] != frames[1]).any(axis=-1).mean() > 0.003


def test_shapes_that_collide_are_drawn_only_for_a_robot_that_has_no_others():
    def picture(geoms):
        sys = physics.load(f"""<mujoco><statistic extent="2" center="0 0 0"/><worldbody>
            <geom size=".1" pos=".6 0 0"/><body><joint/>{geoms}</body></worldbody></mujoco>""")
        return physics.render(sys, physics.init(sys, [0.0], [0.0], backend="mujoco"), **SMALL)

    hull, skin = '<geom size=".4" group="3"/>', '<geom size=".2" group="2"/>'
    np.testing.assert_array_equal(picture(hull), picture('<geom size=".4"/>'))
    np.testing.assert_array_equal(picture(hull + skin), picture(skin))
    assert (picture(hull) != picture(skin)).any()


def test_pictures_are_the_right_way_up():
    env = envs.get_environment("pendulum")
    frame = env.render(posed(env, q0=np.pi / 4), height=64, width=64).astype(int)
    rows, columns = np.nonzero(frame[..., 0] > frame[..., 2] + 40)
    assert rows.mean() < 26 and columns.mean() < 26  # Up and to the left, as in Gymnasium.


@pytest.mark.parametrize(
    "camera", [None, -1, {"distance": 3.0}, {"type": 1, "trackbodyid": 1, "distance": 3.0}]
)
def test_the_camera_follows_the_body(camera):
    env = envs.get_environment("hopper")
    frames = env.render([posed(env), posed(env, q0=7.3)], camera=camera, **SMALL).astype(int)
    here, there = (frames[..., 0] > frames[..., 2] + 30).sum(axis=(1, 2))
    assert here > 10 and abs(here - there) < here / 2


def test_a_tracking_camera_rises_with_its_body():
    env, camera = envs.get_environment("hopper"), {"type": 1, "trackbodyid": 4, "distance": 2.0}
    low, high = env.render([posed(env, q1=z) for z in (50, 60)], camera=camera, depth=True, **SMALL)
    assert low[24, 32] < 1
    np.testing.assert_allclose(low[20:28, 28:36], high[20:28, 28:36], atol=1e-4)
    with pytest.raises(ValueError, match="trackbodyid must be from 0 to 4"):
        env.render(posed(env), camera={"type": 1})


def test_one_member_of_a_jax_batch():
    env = envs.create("pendulum", batch_size=3)
    batch = env.reset(jax.random.PRNGKey(0))
    alone = env.render(jax.tree.map(lambda x: np.asarray(x)[2], batch), **SMALL)
    stacked = jax.tree.map(lambda x: np.stack([x, x]), batch)
    np.testing.assert_array_equal(env.render(batch, member=2, **SMALL), alone)
    np.testing.assert_array_equal(env.render([batch] * 2, member=2, **SMALL), [alone] * 2)
    np.testing.assert_array_equal(env.render(stacked, member=-1, **SMALL), [alone] * 2)
    with pytest.raises(ValueError, match="member=0"):
        env.render(stacked)
    with pytest.raises(ValueError, match="no member 3 in a batch of 3"):
        env.render(batch, member=3)


def test_bad_requests():
    env = envs.get_environment("hopper")
    state = posed(env)
    with pytest.raises(ValueError, match=r"no camera 'side'.*track"):
        env.render(state, camera="side")
    with pytest.raises(ValueError, match="at most 4 GiB"):
        env.render([state] * 100, 4096, 4096)
    with pytest.raises(ValueError, match="the env that made them"):
        envs.get_environment("ant").render(state)


@pytest.mark.parametrize(("suffix", "count"), [(".mp4", 20), (".gif", 10)])
def test_a_film_reads_back(tmp_path, monkeypatch, suffix, count):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    frames = np.broadcast_to(np.arange(0, 200, 10, np.uint8)[:, None, None, None], (20, 15, 16, 3))
    envs.save_video(frames, f"~/film{suffix}", fps=100)
    assert [path.name for path in tmp_path.iterdir()] == [f"film{suffix}"]
    plugin = "pyav" if suffix == ".mp4" else "pillow"
    shades = iio.imread(tmp_path / f"film{suffix}", plugin=plugin).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(shades, np.arange(0, 200, 200 // count), atol=3)


def test_a_notebook_gets_the_film_inline():
    html = envs.show_video(np.zeros((3, 16, 16, 3), np.uint8), fps=10)._repr_html_()
    assert base64.b64decode(html.split("base64,")[1].split('"')[0])[4:8] == b"ftyp"


def test_bad_films(tmp_path):
    frames = np.zeros((3, 16, 16, 3), np.uint8)
    with pytest.raises(ValueError, match=r"\.mp4 or \.gif"):
        envs.save_video(frames, tmp_path / "film.avi", 30)
    with pytest.raises(ValueError, match="T, height, width, 3"):
        envs.save_video(frames[0], tmp_path / "film.mp4", 30)


@pytest.mark.parametrize(
    ("gl", "says"),
    [
        pytest.param(None, "(8, 8, 3)", marks=pytest.mark.needs("opengl")),
        ("disable", "install libosmesa6"),
    ],
)
@pytest.mark.slow
def test_a_machine_without_a_screen(gl, says):
    environ = {
        name: value
        for name, value in os.environ.items()
        if name not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    }
    code = """
import jumpylite as jp
from jumpylite import envs
env = envs.create('hopper')
state = env.step(env.reset(jp.random.PRNGKey(0)), jp.zeros(3))
try:
    print(env.render(state, 8, 8).shape)
except RuntimeError as error:
    print(error)
"""
    environ.update({"MUJOCO_GL": gl} if gl else {})
    result = subprocess.run(
        [sys.executable, "-c", code], env=environ, capture_output=True, text=True
    )
    assert says in result.stdout, result.stderr
