"""Episodes know the name and options of their env."""

import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.cli import main
from jumpylite.envs import _registry
from jumpylite.rollouts import Episodes, collect, load, random_policy
from tests.wrappers.counter import Counter

KEY = jp.random.PRNGKey(0)


def collected(env):
    return collect(env, random_policy(env), KEY, n_trajectories=2, max_timestep=3)


def test_a_file_says_how_to_make_the_env_that_replays_it(tmp_path):
    options = {"healthy_z_range": (-math.inf, 2.0), "episode_length": 6, "action_repeat": 2}
    env = envs.create("Hopper-v5", batch_size=2, frame_skip=4, **options)
    env.ctrl_cost_weight = np.float32(0.5)
    path = collected(env).save(tmp_path / "episodes.npz")
    episodes = load(path)[1:]
    assert episodes.env_name == "hopper"
    assert episodes.env_options == options | {"ctrl_cost_weight": 0.5}

    again = envs.create(episodes.env_name, **episodes.env_options)
    state = again.step(again.reset(episodes[0].key), episodes[0].action[0])
    assert state.reward == episodes[0].reward[0]
    with np.load(path) as file:
        header = json.loads(file["jumpylite"].item(), parse_constant=pytest.fail)
    assert header["version"] == 1


@pytest.mark.parametrize("name", envs.names())
def test_every_task_is_known(name):
    episodes = collected(envs.get_environment(name))
    assert (episodes.env_name, episodes.env_options) == (name, {})


@dataclasses.dataclass(eq=False, kw_only=True)
class Shaped(envs.Pendulum):
    bonus: object = None


def test_what_is_not_known_is_none(monkeypatch):
    def origin(env):
        episodes = collected(env)
        return episodes.env_name, episodes.env_options

    assert origin(Shaped()) == origin(Counter()) == (None, None)
    monkeypatch.setattr(_registry, "_ENVS", {"shaped": Shaped, "counter": Counter})
    assert origin(Counter()) == ("counter", None)
    assert origin(Shaped(bonus=print)) == ("shaped", None)
    assert origin(Shaped(bonus=Path("a"))) == ("shaped", {"bonus": "a"})


def test_joined_episodes_keep_what_they_agree_on():
    earth, moon = (collected(envs.Pendulum(g=g)) for g in (9.8, 1.6))
    assert Episodes.concatenate([moon, moon]).env_options == {"g": 1.6}
    mixed = Episodes.concatenate([earth, moon])
    assert (mixed.env_name, mixed.env_options) == ("pendulum", None)
    assert Episodes.concatenate([earth, dataclasses.replace(earth, env_name=None)]).env_name is None


def test_an_earlier_file_has_neither():
    episodes = load(Path(__file__).parent / "data" / "episodes_v1.npz")
    assert len(episodes) and (episodes.env_name, episodes.env_options) == (None, None)


def test_the_command_records_them_too(tmp_path):
    path = tmp_path / "episodes.npz"
    line = "run pendulum --numpy --steps 4 --set g=2 --set episode_length=3 --out"
    assert main([*line.split(), str(path)]) == 0
    assert load(path).env_options == {"g": 2, "episode_length": 3, "action_repeat": 1}


def test_a_time_limit_of_ones_own_need_not_repeat_actions():
    class Limit(envs.Wrapper):
        wrapper_role, episode_length = "time_limit", 2

        def reset(self, rng):
            return wrappers.EpisodeWrapper(self.env, 2).reset(rng)

        def step(self, state, action):
            return wrappers.EpisodeWrapper(self.env, 2).step(state, action)

    episodes = collected(Limit(envs.get_environment("pendulum")))
    assert episodes.env_options == {"episode_length": 2, "action_repeat": 1}
