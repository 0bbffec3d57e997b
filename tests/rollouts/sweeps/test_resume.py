"""A sweep resumes only from runs that it would give again."""

import argparse
import itertools
import shutil
import types

import jax
import mujoco
import numpy as np
import pytest

from jumpylite import envs, physics, wrappers
from jumpylite.interop import brax
from jumpylite.rollouts import Range
from jumpylite.rollouts._storage import archive
from jumpylite.rollouts._sweeps.digest import digest
from jumpylite.rollouts._sweeps.trainer import members_of
from tests.interop.brax.test_adapt import Arm
from tests.rollouts.data.dial import Dial
from tests.rollouts.data.released import FOLDER, short_sweep
from tests.rollouts.sweeps.test_sweep import KEY, dials

CONFIG = argparse.Namespace(gain=1.0, late=0.0, length=30, bonus=0.0, scale=1.0)


def policy(obs, key):
    return CONFIG.gain * obs + CONFIG.late * (obs > 25)


def dial(pay):
    return Dial(pay + CONFIG.bonus * (pay == 2), CONFIG.length)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.npz")}


@pytest.mark.parametrize(
    "key", [KEY, pytest.param(jax.random.key(0), marks=pytest.mark.slow)], ids=["numpy", "jax"]
)
def test_a_change_that_no_code_shows_is_found_by_running(tmp_path, monkeypatch, key):
    def start():
        metrics = {"m": lambda episode: CONFIG.scale * len(episode)}
        return dials({"pay": Range([1, 2])}, policy, key, dial, metrics=metrics, out=tmp_path)

    table, files = start().table(), contents(tmp_path)
    for name, value, cause in [
        ("gain", 1.01, "action of step 1 "),
        ("late", 1.0, "action of step 26 "),
        ("length", 29, "of step 29 "),
        ("bonus", 0.01, "reward of step 0 "),
        ("scale", 2.0, "metric 'm'"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(CONFIG, name, value)
            with pytest.raises(ValueError, match=cause):
                start()
    resumed = start()
    assert "2 finished" in repr(resumed) and resumed.table() == table
    assert contents(tmp_path) == files


def test_resuming_runs_one_run_whole_and_only_the_start_of_the_others(tmp_path, monkeypatch):
    options = {"pay": range(3), "length": 100}
    dials(options, n_episodes=1, out=tmp_path).table()
    paid, step = [], Dial.step
    monkeypatch.setattr(Dial, "step", lambda env, *x: paid.append(env.pay) or step(env, *x))
    dials(options, n_episodes=1, out=tmp_path).table()
    assert paid.count(0) >= 100 and 16 <= paid.count(1) == paid.count(2) < 20


def test_rewritten_code_resumes_only_if_every_run_comes_out_the_same(tmp_path):
    options = {"length": Range([2, 30])}
    dials(options, out=tmp_path).table()
    assert "2 finished" in repr(dials(options, lambda x, key: x - x, out=tmp_path))
    with pytest.raises(ValueError, match="differs from this one in: policy"):
        dials(options, lambda x, key: 1.0 * (x > 25), out=tmp_path)


class Chaos(Dial):
    """The logistic map, which doubles a difference at each step."""

    def step(self, state, action):
        x = CONFIG.scale * 3.99 * state.pipeline_state * (1 - state.pipeline_state)
        return state.replace(pipeline_state=x, obs=x[None], reward=x)


def test_rounding_that_grows_into_other_returns_is_no_change(tmp_path, monkeypatch):
    def returns(out):
        return dials(env=Chaos, num_repeats=3, max_timestep=100, out=out).table()["mean_return"]

    saved = returns(tmp_path)
    monkeypatch.setattr(CONFIG, "scale", 1 + 2e-7)
    assert returns(tmp_path) == saved != pytest.approx(returns(None), rel=1e-3)
    monkeypatch.setattr(CONFIG, "scale", 0.999)
    with pytest.raises(ValueError, match="observation of step 0"):
        returns(tmp_path)


def test_a_policy_with_randomness_of_its_own_resumes_with_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(CONFIG, "gain", itertools.count())

    def restless(obs, key):
        return 0 * obs + next(CONFIG.gain)

    table = dials(policy=restless, out=tmp_path).table()
    assert dials(policy=restless, out=tmp_path).table() == table
    assert "cannot be checked" in caplog.text


def test_a_run_that_now_fails_is_kept_with_a_warning(tmp_path, monkeypatch, caplog):
    dials({"pay": 2}, env=dial, out=tmp_path).table()
    monkeypatch.setattr(CONFIG, "bonus", -5)
    assert dials({"pay": 2}, env=dial, out=tmp_path).table()["mean_return"] == [60]
    assert "unchecked" in caplog.text and "pay is -3" in caplog.text


SLIDER = """<mujoco><worldbody><body><joint type="slide" axis="1 0 0" range="-{reach} {reach}"/>
  <geom size=".1" mass="{mass}"/></body></worldbody></mujoco>"""


class Slider(envs.PipelineEnv):
    """It pays the mass of its body."""

    def reset(self, rng):
        data = self.pipeline_init(np.zeros(1), np.zeros(1))
        return envs.State(data, data.q, np.float32(0), np.float32(0))

    def step(self, state, action):
        return state.replace(reward=self.sys.body_mass[1])


def slider(model):
    sys = model if isinstance(model, physics.System) else physics.load(model)
    return wrappers.EpisodeWrapper(Slider(sys), 1)


def test_an_edited_model_file_is_noticed_though_no_step_shows_it(tmp_path):
    path = tmp_path / "slider.xml"
    path.write_text(SLIDER.format(mass=1, reach=5))
    dials({"model": path}, env=slider, out=tmp_path).table()
    path.write_text(SLIDER.format(mass=1, reach=5) + "<!-- A comment. -->")
    assert "1 finished" in repr(dials({"model": path}, env=slider, out=tmp_path))
    path.write_text(SLIDER.format(mass=1, reach=6))
    with pytest.raises(ValueError, match="the model differs"):
        dials({"model": path}, env=slider, out=tmp_path)


def test_a_change_to_the_model_of_an_adapted_env_is_noticed_too(tmp_path, monkeypatch):
    def arm():  # Two steps do not take it to its joint's limits.
        changes = {"jnt_range": CONFIG.scale * jax.numpy.array([[-2.0, 2.0]])}
        return wrappers.EpisodeWrapper(brax.adapt(Arm(changes), "mujoco"), 2)

    def start(out):
        return dials(policy=None, env=arm, n_episodes=1, out=tmp_path / out)

    table = start("new").table()
    assert table["error"] == [None] and "1 finished" in repr(start("new"))
    with monkeypatch.context() as patch:  # As the release saved it, with no digest of this model.
        patch.setattr("jumpylite.rollouts._sweeps.job._model_of", lambda env: {})
        start("released").table()
    assert "1 finished" in repr(start("released"))
    monkeypatch.setattr(CONFIG, "scale", 2.0)
    with pytest.raises(ValueError, match="the model differs"):
        start("new")


def test_an_envs_method_is_known_by_the_code_that_its_user_wrote():
    env = slider(SLIDER.format(mass=1, reach=1)).unwrapped
    assert digest(env.step) == digest(types.MethodType(Slider.step, env)) != digest(env.reset)


def test_a_range_of_models_runs_each(tmp_path):
    light, heavy = (physics.load(SLIDER.format(mass=mass, reach=1)) for mass in (1, 2))
    for models, returns in ([light], [1]), ([light, heavy], [1, 2]), ([light, heavy], [1, 2]):
        runs = dials({"model": Range(models)}, env=slider, out=tmp_path)
        assert runs.table()["mean_return"] == returns
    with pytest.raises(ValueError, match="the model differs"):
        dials({"model": heavy}, env=slider, out=tmp_path)
    with pytest.raises(ValueError, match="twice"):
        dials({"model": Range([light, light])}, env=slider)


def test_a_released_run_that_no_longer_comes_out_is_kept_with_a_warning(
    tmp_path, monkeypatch, caplog
):
    out = shutil.copytree(FOLDER / "hopper", tmp_path / "out")
    files, table = contents(out), short_sweep("hopper", None, out).table()
    assert not caplog.text
    monkeypatch.setattr(envs.Hopper, "rewards", lambda *_: {"reward": np.float32(9)})
    assert short_sweep("hopper", None, out).table() == table
    assert "and now gives 27" in caplog.text and contents(out) == files


def test_a_released_run_of_other_code_is_replaced_only_if_it_comes_out_again(tmp_path):
    out = shutil.copytree(FOLDER / "replay", tmp_path / "out")
    with pytest.raises(ValueError, match="differs from this one in: policy"):
        short_sweep("pendulum", lambda obs, key: np.zeros((2, 1)), out)
    assert "1 finished" in repr(short_sweep("pendulum", lambda obs, key: np.ones((2, 1)), out))


def test_diverged_episodes_are_counted_wherever_returns_are_shown(tmp_path, caplog):
    def half_broken(obs, key):
        return np.float32([[0, 0], [np.nan, 0]])

    def start():
        return dials({"episode_length": 2}, half_broken, env="reacher", out=tmp_path)

    for runs in start(), start():
        assert runs.table()["diverged"] == [1]
        (result,) = runs
        assert (result.mean_return, result.std_return) == (result.returns[0], 0)
        assert result.lengths.tolist() == [2, 1] and result.mean_length == 2
        assert "1 of 2 episodes diverged" in repr(runs.results()[0])
        assert "1 episodes diverged" in repr(runs)
    assert "1 of 2 episodes diverged" in caplog.text
    header, row = runs.to_csv(tmp_path / "t.csv").read_text().splitlines()
    assert dict(zip(header.split(","), row.split(","), strict=True))["diverged"] == "1"


def partly_diverging(actions, **settings):
    """Two runs of a pendulum for each of `actions`, where NaN ends the first of three steps."""
    metrics = {"steps": len, "fewest": (len, np.min)}
    options = {"episode_length": 3}
    settings |= {"env": "pendulum", "metrics": metrics, "num_repeats": 2}
    return dials(options, lambda obs, key: np.float32(actions)[:, None], **settings)


@pytest.mark.parametrize(("actions", "expected"), [([0, np.nan], 3), ([np.nan, np.nan], np.nan)])
def test_metrics_leave_out_the_episodes_that_the_returns_do(actions, expected):
    table = partly_diverging(actions).table()
    assert table["error"] == [None, None]
    np.testing.assert_array_equal([table[x] for x in ("mean_length", "steps", "fewest")], expected)


def test_saved_metrics_that_took_in_diverged_episodes_are_measured_again(tmp_path):
    table, files = partly_diverging([0, np.nan], out=tmp_path).table(), contents(tmp_path)
    for path in files:  # As a release wrote them.
        with archive.opened(path, ("run",)) as file:
            header, arrays = {"settings": file.header["settings"]}, file.arrays()
        archive.write(path, "run", header | {"metrics": {"steps": 2.0, "fewest": 1.0}}, arrays)
    old = contents(tmp_path)
    with pytest.raises(ValueError, match="differs"):
        partly_diverging([1, np.nan], out=tmp_path)
    assert contents(tmp_path) == old
    assert partly_diverging([0, np.nan], out=tmp_path).table() == table
    for path in files:
        with archive.opened(path, ("run",)) as file:
            assert file.header["metrics"] == {"steps": 3, "fewest": 3}


def test_specs_in_a_range_are_told_apart_and_an_edited_one_is_noticed(tmp_path):
    def start(*masses):
        specs = [mujoco.MjSpec.from_string(SLIDER.format(reach=1, mass=x)) for x in masses]
        return dials({"spec": Range(specs)}, env=weighed, n_episodes=1, out=tmp_path)

    assert start(1, 2).table()["mean_return"] == [3, 6]
    assert "2 finished" in repr(start(1, 2))
    with pytest.raises(ValueError, match="differs"):
        start(5, 2)


def weighed(spec):
    return Dial(float(physics.load(spec).body_mass[1]))


@pytest.mark.parametrize("kind", [lambda method: method, property, classmethod])
def test_a_sweep_that_trains_knows_each_method_of_the_envs_class(kind):
    def identity(fine):
        class Mine(Dial):
            @kind
            def _fine(self):
                return fine

        return digest(members_of(Mine))

    assert identity(1.0) == identity(1.0) != identity(2.0)
