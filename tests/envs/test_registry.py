import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs
from jumpylite.envs._tools import registry
from tests.envs.tasks import TASKS
from tests.wrappers.counter import Counter


def test_gymnasium_spellings():
    assert envs.names()[:12] == list(TASKS)
    for name, spelling in TASKS.items():
        kind = type(envs.get_environment(name))
        assert type(envs.get_environment(spelling)) is kind
        assert type(envs.get_environment(spelling.split("-")[0])) is kind


def test_a_registered_env_gets_the_wrappers(monkeypatch):
    monkeypatch.setattr(registry, "_ENVS", dict(registry._ENVS))
    envs.register_environment("counter", Counter)
    env = envs.create("counter", falls_at=1, batch_size=3)
    state = env.step(env.reset(jp.random.PRNGKey(0)), np.zeros((3, 1)))
    np.testing.assert_array_equal(state.info["final_obs"], np.ones((3, 1)))
    assert envs.names()[-1] == "counter"


@pytest.mark.parametrize(
    ("name", "options", "says"),
    [
        ("hoper", {}, r"Did you mean 'hopper'\? The envs are pendulum, .*humanoidstandup"),
        ("Hopper-v4", {}, "follows Gymnasium's Hopper-v5"),
        ("hopper", {"batch_size": 0}, "batch_size must be"),
        ("hopper", {"episode_length": 0}, "episode_length must be"),
        ("hopper", {"frame_skip": 0}, "frame_skip must be"),
        ("hopper", {"ctrl_cost": 1}, "Did you mean 'ctrl_cost_weight'"),
        ("hopper", {"terminate_when_unhealthy": "no"}, "must be True or False"),
        ("hopper", {"healthy_z_range": 1.0}, "must be a pair"),
        ("hopper", {"backend": "positional"}, "Use backend='auto'"),
        ("hopper", {"xml_file": "mine.xml"}, "no model file at .*mine.xml"),
        ("ant", {"main_body": "head"}, "no body 'head'.*torso"),
        ("pendulum", {"g": [9, 10]}, "g must be a number"),
    ],
)
def test_bad_requests(name, options, says):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=says):
        envs.create(name, **options)


def test_wrong_shapes(mode):
    env = envs.create("hopper")
    with pytest.raises(ValueError, match=r"hopper takes one key.*batch_size=5"):
        mode(env.reset)(jp.random.split(mode.key(0), 5))
    state = mode.values(env.reset(jp.random.PRNGKey(0)))
    with pytest.raises(ValueError, match=r"shape \(3,\), got \(64, 3\).*batch_size=64"):
        mode(env.step)(state, np.zeros((64, 3)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_in_mid_contact_goes_on_identically(clone):
    env, action = envs.create("humanoidstandup"), np.full(17, 0.2)
    state = env.reset(jp.random.PRNGKey(0))
    for _ in range(5):
        state = env.step(state, action)
    other_env, other = clone((env, state))
    assert state.pipeline_state.cfrc_ext.any()
    np.testing.assert_array_equal(other_env.step(other, action).obs, env.step(state, action).obs)


@pytest.mark.slow
def test_nothing_is_printed_or_left_in_the_working_directory(tmp_path):
    code = """
import jumpylite as jp
from jumpylite import envs, physics, rollouts, wrappers
env = envs.create('halfcheetah')
state = env.step(env.reset(jp.random.PRNGKey(0)), jp.full(6, jp.nan))
assert state.info['diverged']
"""
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environ, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())
