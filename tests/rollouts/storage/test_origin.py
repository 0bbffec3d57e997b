"""Episodes know the name and options of their env."""

import dataclasses
import gc
import json
import math
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.cli import main
from jumpylite.envs._tools import registry
from jumpylite.rollouts import Episodes, collect, load, random_policy, sweep
from jumpylite.rollouts._storage.origin import _remade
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
    assert origin(Shaped()) == origin(Counter()) == (None, None)
    monkeypatch.setattr(registry, "_ENVS", {"shaped": Shaped, "counter": Counter})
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
    episodes = load(Path(__file__).parents[1] / "data" / "episodes_v1.npz")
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


def origin(env):
    episodes = collected(env)
    return episodes.env_name, episodes.env_options


@pytest.mark.parametrize(
    ("task", "name", "change"),
    [
        ("hopper", "sys", lambda env: env.sys.tree_replace({"body_mass": 2 * env.sys.body_mass})),
        ("hopper", "sys", lambda env: env.sys.tree_replace({"opt.iterations": 50})),
        ("hopper", "healthy", lambda env: lambda data: True),
        ("pendulum", "dt", lambda env: 0.01),
        ("pendulum", "action_range", lambda env: (-jp.ones(1), jp.ones(1))),
    ],
)
def test_an_assignment_that_is_no_option_takes_the_options_away(task, name, change):
    env = envs.get_environment(task)
    assert origin(env) == (task, {})
    setattr(env, name, change(env))
    assert origin(env) == (task, None)


def test_so_does_an_option_that_changed_after_the_constructor_used_it(monkeypatch):
    @dataclasses.dataclass(kw_only=True)
    class Doubled(envs.Pendulum):
        def __post_init__(self):
            self._twice = 2 * self.g

    monkeypatch.setitem(registry._ENVS, "doubled", Doubled)
    env = Doubled(g=3.0)
    assert origin(env) == ("doubled", {"g": 3.0})
    env.g = 4.0
    assert origin(env) == ("doubled", None)


class Bonus(wrappers.EpisodeWrapper):
    def step(self, state, action):
        state = super().step(state, action)
        return state.replace(reward=state.reward + 1)


def heavier(sys, key):
    return sys.tree_replace({"body_mass": jp.random.uniform(key, (), float, 1, 2) * sys.body_mass})


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (wrappers.ClipActionWrapper, None),
        (wrappers.NormalizeObservationWrapper, None),
        (wrappers.NormalizeRewardWrapper, None),
        (lambda env: wrappers.RandomizeWrapper(env, heavier), None),
        (lambda env: Bonus(env, 5), None),
        (lambda env: wrappers.EvalWrapper(envs.Wrapper(env)), {}),
        (lambda env: wrappers.VmapWrapper(wrappers.AutoResetWrapper(env), 2), {}),
    ],
)
def test_a_wrapper_that_changes_steps_takes_them_away(wrap, options):
    assert origin(wrap(envs.get_environment("hopper"))) == ("hopper", options)


def test_a_relative_path_is_recorded_so_that_it_holds_in_another_folder(tmp_path, monkeypatch):
    stock = Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml"
    (tmp_path / "hopper.xml").write_text(stock.read_text().replace("<motor ", '<motor group="1" '))
    monkeypatch.chdir(tmp_path)
    assert origin(envs.Hopper()) == ("hopper", {})
    made = [envs.Hopper(xml_file=x) for x in ("./hopper.xml", Path("hopper.xml"))]
    for env in made:
        assert origin(env) == ("hopper", {"xml_file": str(tmp_path / "hopper.xml")})
    monkeypatch.chdir(tmp_path.parent)
    assert [origin(env)[1] for env in made] == [None, None]


def test_a_stock_name_is_given_only_to_the_stock_task(monkeypatch):
    monkeypatch.setitem(registry._ENVS, "hopper", Shaped)
    monkeypatch.setitem(registry._ENVS, "inverted_pendulum", envs.Reacher)
    assert origin(envs.get_environment("hopper")) == (None, None)
    assert origin(envs.get_environment("inverted_pendulum")) == ("reacher", {})


def test_a_sweep_leaves_a_name_with_the_class_that_it_was_given_since(monkeypatch):
    monkeypatch.setitem(registry._ENVS, "mine", envs.Pendulum)
    runs = sweep("mine", None, KEY, {"episode_length": 2}, n_episodes=1, progress=False)
    envs.register_environment("mine", Shaped)
    assert runs.table()["error"] == [None]
    assert type(envs.get_environment("mine")) is Shaped


def test_the_options_name_an_engine_that_was_asked_for_and_a_limit_that_was_lifted():
    assert origin(envs.Hopper(backend="mujoco")) == ("hopper", {"backend": "mujoco"})
    env = envs.Pendulum()
    long = collect(env, random_policy(env), KEY, n_trajectories=1, max_timestep=201)
    assert long.env_options == {"episode_length": None}


def test_asking_for_the_origin_keeps_no_env_alive():
    env = envs.Pendulum(g=2.0)
    origin(env)
    key, alive = id(env), weakref.ref(env)
    del env
    gc.collect()
    assert alive() is None and key not in _remade
