"""A policy's file gives back each value that decides its actions, or says that it can't."""

import argparse
import dataclasses
import enum
import functools
import sys

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jumpylite import envs
from jumpylite.rollouts import Policy, Transform, linear_policy, load, random_policy, sweep
from tests.rollouts.data.dial import Dial
from tests.rollouts.data.released import FOLDER
from tests.rollouts.policies.test_like import OBS, Agent, action, closure, in_a_tree, nested
from tests.rollouts.storage.test_storage import ENV, KEY

GAIN = 1
Side = enum.Enum("Side", "left right")


@pytest.mark.parametrize(
    "make",
    [
        closure,
        nested,
        in_a_tree,
        lambda w: lambda obs, key, w=w: w * obs,
        lambda w: functools.partial(lambda obs, key, w: w * obs, w=w),
        lambda w: jax.vmap(closure(w), (0, None)),
    ],
)
@pytest.mark.parametrize(("saved", "blank"), [(3, 0), (3, 0.0), (2.5, 0), (True, False), (2j, 0j)])
def test_numbers_of_every_type_are_saved(tmp_path, make, saved, blank):
    path, like = Policy(make(saved)).save(tmp_path / "p"), Policy(make(blank))
    assert action(load(path, like=like)) == (saved * OBS).tolist()
    assert action(like) == [0, 0, 0]


def test_a_whole_number_stays_one_at_any_size(tmp_path):
    def make(count, seed, mask):
        return Policy(lambda mask, obs, key: np.array([*obs[:count], seed % 7, mask >> 38]), mask)

    loaded = load(make(2, 7**30 + 3, 2**40).save(tmp_path / "p"), like=make(0, 0, 0))
    assert action(loaded) == [1, 2, 3, 4]


def test_a_typed_key_among_the_params_keeps_its_type(tmp_path):
    def make(seed):
        own = jax.random.key(seed, impl="rbg")
        return Policy(lambda own, obs, key: jax.random.normal(own, (3,)), own)

    assert action(load(make(1).save(tmp_path / "p"), like=make(0))) == action(make(1))


@functools.partial(jax.tree_util.register_dataclass, data_fields=["bias"], meta_fields=["gain"])
@dataclasses.dataclass
class Layer:
    bias: float
    gain: int


def with_transform(gain):
    class Scale(Transform):
        def on_action(self, action):
            return gain * action

    return random_policy(ENV).with_transforms(Scale())


def reading_a_class(gain):
    config = type("Config", (), {"gain": gain})
    return Policy(lambda obs, key: config.gain * obs)


def around_a_policy(gain):
    inner = Policy(closure(gain))
    return Policy(lambda obs, key: inner(obs, key))


@pytest.mark.parametrize(
    ("make", "saved", "other"),
    [
        *(
            (lambda x: Policy(closure(x)), *pair)
            for pair in [
                ("relu", "tanh"),
                ("relu", None),
                (Side.left, Side.right),
                (slice(2), slice(3)),
                ({1, 2}, {1}),
                (jnp.tanh, jax.nn.relu),
                (np.tanh, np.sin),
            ]
        ),
        (lambda x: Policy(Agent(x).act), 2, 3),
        (lambda x: Policy(jax.jit(closure(x))), 2, 3),
        (lambda x: Policy(lambda layer, obs, key: layer.gain * obs, Layer(0.0, x)), 2, 3),
        (with_transform, 2, 3),
        (reading_a_class, 2.0, 3.0),
        (around_a_policy, 2.0, 3.0),
    ],
)
def test_a_value_that_a_file_cannot_hold_is_named_if_it_differs(tmp_path, make, saved, other):
    path = make(saved).save(tmp_path / "p")
    load(path, like=make(saved))
    with pytest.warns(UserWarning, match="(weight|gain|static).*other values") as caught:
        load(path, like=make(other))
    assert caught[0].filename == __file__


def test_so_is_a_whole_number_in_a_global_or_in_a_module(tmp_path, monkeypatch):
    module = sys.modules[__name__]
    for policy in Policy(lambda obs, key: GAIN * obs), Policy(lambda obs, key: module.GAIN * obs):
        path = policy.save(tmp_path / "p")
        monkeypatch.setattr(module, "GAIN", GAIN + 1)
        with pytest.warns(UserWarning, match="GAIN"):
            load(path, like=policy)


class Trainer(argparse.Namespace):
    def act(self, obs, key):
        return getattr(np, self.activation)(obs)

    def act_by_a_method(self, obs, key):
        return self.act(obs, key)


class Heir(Trainer):
    def act(self, obs, key):
        return 2 * super().act(obs, key)


class Config:
    def __init__(self, **fields):
        vars(self).update(fields)


def by_attribute(**fields):
    config = Config(**fields)
    return lambda obs, key: np.array([getattr(np, config.activation)(x) for x in obs])


def by_key(**fields):
    return lambda obs, key: getattr(np, fields["activation"])(obs)


def also_as_a_whole(**fields):
    config = argparse.Namespace(**fields)
    return lambda obs, key: config.run and Trainer.act(config, obs, key)


def also_by_another_way(**fields):
    config = argparse.Namespace(**fields)
    act = functools.partial(Trainer.act, config)
    return lambda obs, key: config.run and act(obs, key)


@pytest.mark.parametrize(
    "make",
    [
        by_attribute,
        by_key,
        lambda **fields: Trainer(**fields).act,
        lambda **fields: Trainer(**fields).act_by_a_method,
        lambda **fields: Heir(**fields).act,
        also_as_a_whole,
        also_by_another_way,
    ],
)
def test_the_settings_that_the_code_can_reach_are_compared(tmp_path, make):
    saved = {"activation": "tanh", "run": "train"}
    path = Policy(make(**saved)).save(tmp_path / "p")
    for name, value in {"activation": "sin", "run": "evaluate"}.items():
        with pytest.warns(UserWarning, match=rf"can read \[[^,]*{name}'\]"):
            load(path, like=Policy(make(**saved | {name: value})))
    assert action(load(path, like=Policy(make(**saved)))) == action(Policy(make(**saved)))


class Network(flax.linen.Module):
    width: int

    @flax.linen.compact
    def __call__(self, x):
        return flax.linen.Dense(self.width)(x)


def test_the_workings_of_a_library_are_no_difference(tmp_path):
    def make(seed):
        network = Network(2)
        params = network.init(jax.random.key(seed), OBS)
        return Policy(lambda params, obs, key: network.apply(params, obs), params)

    saved = make(0)
    assert action(load(saved.save(tmp_path / "p"), like=make(1))) == action(saved)


def test_a_policy_knows_its_task_through_training_and_storage(tmp_path):
    trained = jax.jit(lambda policy: jax.tree.map(lambda x: x + 1, policy))(linear_policy(ENV))
    assert load(trained.save(tmp_path / "p")).made_for == "pendulum"
    assert random_policy(Dial()).made_for == "Dial"
    own = Policy(closure(1.0))
    assert own.made_for is load(FOLDER / "policies" / "network.npz").made_for is None
    for env in ("Hopper-v5", envs.create("hopper", batch_size=2)):
        assert load(own.replace(made_for=env).save(tmp_path / "p"), like=own).made_for == "hopper"
    assert own.with_wrappers(ENV).made_for == "pendulum"


@pytest.mark.parametrize(("task", "count"), [("Dial", 0), (None, 0), ("hopper", 1)])
def test_a_sweep_says_once_that_its_policy_was_made_for_another_task(caplog, task, count):
    policy = linear_policy(Dial()).replace(made_for=task)
    sweep(Dial, policy, KEY, {"pay": range(2)}, n_episodes=1, progress=False).table()
    assert (
        caplog.text.count("made for hopper, and this env is Dial") == count == len(caplog.records)
    )
