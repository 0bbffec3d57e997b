"""What a file gives to a loaded policy, and what `like=` does."""

import collections
import dataclasses
import enum
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jumpylite.rollouts import (
    ClipAction,
    Policy,
    RescaleAction,
    Transform,
    load,
    mlp_policy,
    replay_policy,
)
from tests.rollouts.data.samples import counting_episodes
from tests.rollouts.storage.test_storage import ENV, KEY, refused, rewrite

OBS = np.float32([1, 2, 3])
GAIN = np.ones(3)


def action(policy):
    return np.asarray(policy(OBS, KEY)[0]).tolist()


def closure(weight):
    return lambda obs, key: weight * obs


def nested(weight):
    inner = closure(weight)
    return lambda obs, key: inner(obs, key)


def in_a_tree(weight):
    layers = {"a": [None, (weight,)], 1: "not sortable"}
    return lambda obs, key: layers["a"][1][0] * obs


def in_a(container):
    def make(weight):
        layers = container({0: weight, "a": None})
        return lambda obs, key: layers[0] * obs

    return make


def in_a_class(weight):
    return type("Agent", (), {"weight": weight, "__call__": lambda s, obs, key: s.weight * obs})()


class Slotted:
    __slots__ = ("unset", "weight")

    def __init__(self, weight):
        self.weight = weight

    def __call__(self, obs, key):
        return self.weight * obs


class Agent:
    def __init__(self, weight):
        self._weight = weight

    def act(self, obs, key):
        return self._weight * obs


@pytest.mark.parametrize(
    "make",
    [
        closure,
        nested,
        in_a_tree,
        in_a(functools.partial(collections.defaultdict, float)),
        lambda w: closure(jnp.asarray(w)),
        lambda w: closure(float(w[0])),
        lambda w: lambda obs, key, w=w: w * obs,
        lambda w: lambda obs, key, *, w=w: w * obs,
        lambda w: functools.partial(lambda w, obs, key: w * obs, w),
        lambda w: functools.partial(lambda obs, key, w: w * obs, w=w),
        lambda w: jax.tree_util.Partial(lambda w, obs, key: w * obs, w),
        lambda w: jax.vmap(closure(w[0]), (0, None)),
    ],
)
def test_weights_that_a_function_holds_are_saved(tmp_path, make):
    path, like = Policy(make(np.full(3, 2.0))).save(tmp_path / "p"), Policy(make(np.zeros(3)))
    assert action(load(path, like=like)) == [2, 4, 6]
    assert action(like) == [0, 0, 0]


@pytest.mark.parametrize("make", [lambda w: Agent(w).act, lambda w: jax.jit(closure(w))])
def test_weights_that_cannot_be_saved_are_named(tmp_path, make):
    with pytest.warns(UserWarning, match="weight.*not saved"):
        path = Policy(make(np.ones(3))).save(tmp_path / "p")
    assert action(load(path, like=Policy(make(np.ones(3))))) == [1, 2, 3]
    with pytest.warns(UserWarning, match="weight.*other values") as caught:
        load(path, like=Policy(make(np.zeros(3))))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "make",
    [
        Slotted,
        in_a_class,
        in_a(type("Layers", (dict,), {})),
        in_a(types.MappingProxyType),
        in_a(lambda layers: collections.deque(layers.values())),
    ],
)
def test_weights_in_slots_classes_and_other_containers_are_noticed(tmp_path, make):
    with pytest.warns(UserWarning, match="not saved"):
        path = Policy(make(np.ones(3))).save(tmp_path / "p")
    with pytest.warns(UserWarning, match="other values"):
        load(path, like=Policy(make(np.zeros(3))))


def test_a_typed_key_that_a_function_holds_is_saved(tmp_path):
    def noisy(own):
        return Policy(lambda obs, key: jax.random.normal(own, (3,)))

    saved = noisy(jax.random.key(1))
    loaded = load(saved.save(tmp_path / "p"), like=noisy(jax.random.key(0)))
    assert action(loaded) == action(saved)


def test_a_number_that_has_no_place_in_like_is_named(tmp_path):
    path = Policy(closure(1.5)).save(tmp_path / "p")
    with pytest.warns(UserWarning, match="closes over.*weight"):
        load(path, like=Policy(closure(None)))


def test_a_function_may_hold_what_is_no_weight(tmp_path):
    others = [ENV, jax.random.key(0), np.array([print]), np.array(["text"]), np]
    jax.jit(others.append)(1.0)  # A tracer, as a policy that logs its input keeps.
    others.append(others)
    policy = Policy(lambda obs, key: others and obs)
    assert load(policy.save(tmp_path / "p"), like=policy)._rule == policy._rule


def test_a_global_beside_params_is_mentioned_only_once_it_has_changed(tmp_path, monkeypatch):
    policy = Policy(lambda bias, obs, key: GAIN * obs + bias, np.ones(3))
    assert action(load(policy.save(tmp_path / "p"), like=policy)) == [2, 3, 4]
    monkeypatch.setitem(globals(), "GAIN", np.zeros(3))
    with pytest.warns(UserWarning, match="GAIN"):
        load(tmp_path / "p", like=policy)


def test_weights_that_the_file_or_like_lacks_are_named(tmp_path):
    path = Policy(closure(np.ones(3))).save(tmp_path / "p.npz")
    with pytest.warns(UserWarning, match="closes over.*weight"):
        load(path, like=Policy(lambda obs, key: obs))
    parts = [["params", None], ["memory", None], ["temperature", None]]
    layout = {"dict": [*parts, ["transforms", {"list": []}]]}
    released = {"kind": "custom", "config": {}, "transforms": [], "layout": layout}
    rewrite(path, {"content": released}, **{"held/weight": None})
    with pytest.warns(UserWarning, match="holds no weights"):
        load(path, like=Policy(closure(np.zeros(3))))


class Double(Transform):
    def on_action(self, action):
        return 2 * action


class AddOne(Transform):
    def on_action(self, action):
        return action + 1


def test_built_in_parts_come_from_the_file(tmp_path):
    saved = mlp_policy(ENV, KEY, activation="relu").with_transforms(ClipAction(-9, 9), Double())
    like = mlp_policy(ENV).with_transforms(RescaleAction(0, 1), Double())
    assert action(load(saved.save(tmp_path / "p"), like=like)) == action(saved) != [0]


def test_like_must_have_its_own_code_where_the_saved_policy_had(tmp_path):
    plain = replay_policy([[1.0]])
    path = plain.with_transforms(Double(), AddOne()).save(tmp_path / "p")
    refused(path, "made of", like=plain.with_transforms(Double()))
    own = Policy(print, plain.params, plain.memory)
    refused(path, "made of", like=own.with_transforms(Double(), AddOne()))
    with pytest.warns(UserWarning, match=r"\['Double', 'AddOne'\], and gets \['AddOne', 'Double'"):
        load(path, like=plain.with_transforms(AddOne(), Double()))


def saved_extras(path, extras):
    return load(dataclasses.replace(counting_episodes([1]), extras=extras).save(path)).extras


@pytest.mark.parametrize("key", [1, "1", True, 0.5, None, b"a", (1, ("a", 2.5)), ()])
def test_a_dict_key_keeps_its_type(tmp_path, key):
    assert repr(list(saved_extras(tmp_path / "e", {key: np.ones(1)}))) == repr([key])


def test_other_keys_come_back_equal_or_with_a_warning(tmp_path):
    keys = [np.int64(1), "1", np.float32(0.1), enum.IntEnum("Leg", "a b").b]
    extras = collections.OrderedDict((key, np.full(1, i)) for i, key in enumerate(keys))
    assert saved_extras(tmp_path / "e", extras) == extras
    with pytest.warns(UserWarning, match=r"Arm\.a comes back as text"):
        assert list(saved_extras(tmp_path / "e", {enum.Enum("Arm", "a").a: np.ones(1)})) == [
            "Arm.a"
        ]
