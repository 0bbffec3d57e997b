"""`playground:NAME`."""

import os
import sys

import imageio.v3 as imageio
import pytest

from benchmarks import playground_models
from jumpylite import envs


@pytest.fixture(autouse=True)
def robots(monkeypatch, tmp_path):
    # Playground downloads only if its folder is missing, so give it an empty one.
    monkeypatch.setattr(playground_models.mjx_env, "MENAGERIE_PATH", tmp_path)
    monkeypatch.setenv("JUMPYLITE_MENAGERIE", os.fspath(playground_models.menagerie()))
    monkeypatch.setattr(sys, "path", [os.fspath(tmp_path), *sys.path])
    # Other tests put benchmarks/ there, which has a playground.py.
    sys.path[:] = [folder for folder in sys.path if not folder.endswith("benchmarks")]
    yield
    sys.modules.pop("playground", None)


@pytest.mark.slow
def test_go1_runs_with_options_of_its_config(cli):
    name = "playground:Go1JoystickFlatTerrain"
    options = "--set episode_length=2 --set noise_config.level=0.0 --set backend=mujoco"
    result = cli(f"run {name} --envs 2 --steps 4 {options}")
    assert result.status == 0, result.err
    assert result.out.split()[:2] == ["engine", "mujoco"]
    assert "episodes finished 4" in " ".join(result.out.split())
    assert not os.listdir()
    env = envs.create(name, noise_config={"level": 0.5}, backend="mujoco")
    assert (env._config.noise_config.level, env.episode_length) == (0.5, 1000)


@pytest.mark.slow
def test_a_film_shows_the_env_as_it_moves(cli):
    result = cli("run playground:PendulumSwingup --envs 2 --steps 6 --video film.gif")
    assert result.status == 0, result.err
    film = imageio.imread("film.gif", index=...)
    assert len(film) > 1 and (film[0] != film[-1]).any()


def test_mistakes_are_named(cli, monkeypatch):
    assert "Did you mean 'CheetahRun'" in cli("run playground:Cheetah").err
    assert "Did you mean 'sim_dt'" in cli("run playground:CheetahRun --set simdt=1").err
    monkeypatch.setenv("JUMPYLITE_MENAGERIE", "nowhere")
    assert "nowhere, which is not a folder" in cli("run playground:Go1Getup").err


def test_a_module_of_the_users_by_that_name_comes_first(cli, tmp_path):
    (tmp_path / "playground.py").write_text("from jumpylite.envs import Pendulum as CheetahRun")
    assert cli("run playground:CheetahRun --numpy --steps 1").status == 0
    assert type(envs.get_environment("playground:CheetahRun")) is envs.Pendulum
