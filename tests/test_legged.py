"""The tasks of docs/legged.md, and the script that judges them, on the page's small robot."""

import contextlib
import importlib
import json
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import physics, rollouts, wrappers

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"
KEY = jp.random.PRNGKey(0)


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCHMARKS)
        return importlib.import_module("legged")


@pytest.fixture(scope="module")
def robot(script, tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    with contextlib.chdir(folder):
        exec(script.examples(script.PAGE.read_text(encoding="utf-8"))[-2], {**vars(script.page())})
    return folder / "robot.xml"


@pytest.fixture(scope="module")
def stairs(script, robot):
    return script.page().Stairs(script.page().prepare(robot))


def constant_policy(env, action, path):
    policy = rollouts.mlp_policy(env, KEY, (), obs_key="state")
    (layer,) = policy.params["layers"]
    layer = {"weight": 0 * layer["weight"], "bias": jp.zeros(12) + action}
    policy.replace(params={"layers": [layer]}).to_onnx(path)
    return path


def test_the_controller_observes_what_the_policy_was_trained_on(script, stairs, tmp_path):
    page, action = script.page(), jp.linspace(-0.3, 0.3, 12)
    state = stairs.reset(KEY)
    for _ in range(7):
        state = stairs.step(state, action)
    ours = physics.forward(stairs.sys, state.pipeline_state)
    data = physics.to_data(stairs.sys, ours)
    mujoco.mj_forward(data.model, data)
    controller = page.Controller(constant_policy(stairs, 0, tmp_path / "p.onnx"), data.model)
    controller.action = action

    points = np.asarray(page.around(data.qpos, np.array([data.geom(x).xpos for x in page.FEET])))
    steps = (abs(points[:, :2]).max(1, keepdims=True) < 1.8 - 0.3 * np.arange(5)).sum(1)
    assert len(set(steps)) > 1 and points[:, 0].max() < 2.2  # On the first tile's slope.
    theirs = controller.observe(data, state.info["command"], points[:, 2] - 0.02 * steps)
    expected = stairs.observe(ours, state.info, stairs.heights(ours), noise=0)["state"]
    np.testing.assert_allclose(theirs, expected, atol=1e-5)


def test_the_controllers_torques_hold_the_pose_that_the_servos_do(script, robot, stairs, tmp_path):
    page, model = script.page(), script.world(robot, "flat")
    path = constant_policy(stairs, jp.array([0, 0.1, -0.3] * 4), tmp_path / "p.onnx")
    controller = page.Controller(path, model)
    data = script.standing(model, np.random.default_rng(0))
    data.qpos[0] = -5  # Beside the tiles.
    ours = stairs.pipeline_init(data.qpos, data.qvel)
    for _ in range(100):
        controller.step(data, np.zeros(3), np.zeros(32))
        ours = stairs.pipeline_step(ours, stairs.home[7:] + page.REACH * controller.action)
    assert abs(data.qpos[7:] - stairs.home[7:]).max() > 0.2
    np.testing.assert_allclose(ours.q[7:], data.qpos[7:], atol=0.02)


@pytest.mark.parametrize(
    ("level", "score", "expected"), [(0, 0.1, 0), (2, 0.1, 1), (2, 0.9, 3), (4, 0.9, 4)]
)
def test_the_score_chooses_the_next_tile(stairs, level, score, expected):
    state = stairs.reset(KEY)
    state = state.replace(info=state.info | {"level": level, "score": score})
    state = wrappers.reset_after(stairs, state, KEY)
    assert state.info["level"] == expected and state.info["score"] == 0
    assert abs(state.pipeline_state.q[0] - 4 * expected) <= 2
    lowest = stairs.heights(state.pipeline_state)[1:].min()
    assert -1e-3 < lowest < 0.02 * (expected + 1) + 1e-3  # At most a step above the ground.


@pytest.mark.parametrize(
    ("turn", "pitch", "expected"),
    [(0, 0, 0.3 - 0.16), (np.pi, 0, 0.3), (0, -0.2, 0.3 - 0.16 + 0.35 * np.sin(0.2))],
    ids=["facing the steps", "facing away", "with its nose up"],
)
def test_the_trunk_is_as_low_as_its_nose(stairs, turn, pitch, expected):
    q = np.array(stairs.home)
    q[:3] = 12 - 1.82, 0, 0.3  # Just before the steps of 8 cm, so the nose is above the second.
    mujoco.mju_euler2Quat(quat := np.zeros(4), [0, pitch, turn], "xyz")
    q[3:7] = quat
    data = stairs.pipeline_init(q, np.zeros(stairs.sys.nv))
    assert stairs.heights(data)[0] == pytest.approx(expected, abs=1e-5)


def test_a_model_with_other_motors_is_refused(script, robot, tmp_path):
    geared = tmp_path / "geared.xml"
    geared.write_text(robot.read_text().replace('joint="FR1"', 'joint="FR1" gear="2"'))
    with pytest.raises(ValueError, match="gear of 1"):
        script.page().prepare(geared)


def test_the_judges_scan_is_that_of_its_stairs(script, robot):
    model, rng = script.world(robot, "stairs"), np.random.default_rng(0)
    data, points = script.standing(model, rng), rng.uniform((0.8, -1.2, 1), (5, 1.2, 1), (200, 3))
    drops = [mujoco.mj_ray(model, data, x, [0, 0, -1], None, True, -1, None) for x in points]
    np.testing.assert_allclose(script.flight(points), 1 - np.array(drops), atol=1e-9)
    assert np.unique(script.flight(points)) == pytest.approx(0.08 * np.arange(6))


@pytest.mark.parametrize(
    ("height", "roll", "fallen"), [(0.27, 0, False), (0.03, 0, True), (1, 1, False), (1, 1.1, True)]
)
def test_a_trunk_that_touches_or_tilts_has_fallen(script, robot, height, roll, fallen):
    model = script.world(robot, "flat")
    data = script.standing(model, np.random.default_rng(0))
    data.qpos[2:7] = height, np.cos(roll / 2), np.sin(roll / 2), 0, 0
    mujoco.mj_forward(model, data)
    assert script.has_fallen(model, data, ground=-1) == fallen  # So it is never too low.


class Carried:
    """In place of a controller: moves the trunk as commanded, at a height above the ground."""

    def __init__(self, model, height, share=1.0, ground=lambda point: 0):
        self.model, self.height, self.share, self.ground = model, height, share, ground

    def step(self, data, command, scan=()):
        x, y, turn = self.share * np.array(command)
        data.qvel[:6] = 0, 0, 0, 0, 0, turn
        mujoco.mj_integratePos(self.model, data.qpos, data.qvel, 0.02)
        mujoco.mj_kinematics(self.model, data)
        data.qvel[:3] = data.xmat[1].reshape(3, 3) @ (x, y, 0)
        data.qpos[:2] += 0.02 * data.qvel[:2]
        data.qpos[2] = self.height + self.ground(data.qpos[:3])


def test_the_judge_tells_following_from_standing_and_from_falling(script, robot):
    model = script.world(robot, "flat")

    def follow(*how):
        errors, fell = script.follow(model, Carried(model, *how), np.random.default_rng(0))
        return *np.mean(errors, 0), fell

    assert follow(0.3) == pytest.approx((0, 0, False), abs=1e-9)
    commands = np.random.default_rng(0).uniform(-1, 1, (5, 3))[1:]
    sizes = np.linalg.norm(commands[:, :2], axis=1).mean(), abs(commands[:, 2]).mean()
    assert follow(0.3, 0) == pytest.approx((*sizes, False))
    assert follow(0.1)[2]


@pytest.mark.parametrize(
    ("height", "share", "outcome"), [(0.3, 1, "crossed"), (0.3, 0.3, "stuck"), (0.1, 1, "fell")]
)
def test_the_judge_tells_how_a_climb_ends(script, robot, height, share, outcome):
    model = script.world(robot, "stairs")
    carried = Carried(model, height, share, script.flight)
    assert script.climb(model, carried, np.random.default_rng(0)) == outcome


def run_script(robot, out, *flags):
    command = [sys.executable, BENCHMARKS / "legged.py", robot, "--out", out, *flags]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return printed, [json.loads(x) for x in (out / "results.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_the_script_trains_once_and_prints_a_table_that_the_manual_has_a_place_for(robot, tmp_path):
    flags = "--tasks", "stairs", "--seeds", "1", "--steps", "4096", "--episodes", "1"
    printed, (run,) = run_script(robot, tmp_path, *flags)
    assert run["steps"] == 4096 and run["outcomes"] in (["stuck"], ["fell"])
    assert (tmp_path / run["policy"]).exists()
    assert run_script(robot, tmp_path, *flags) == (printed, [run])
    (tmp_path / "results.jsonl").write_text(json.dumps(run | {"code": run["code"] + 1}))
    assert "|" not in run_script(robot, tmp_path, *flags, "--seeds")[0]  # Another page's run.
    manual = (BENCHMARKS.parent / "docs" / "performance.md").read_text(encoding="utf-8")
    assert f"<!-- table: {printed.strip().splitlines()[0]} -->" in manual
