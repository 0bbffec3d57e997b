import collections

import jax
import numpy as np
import pytest
from scipy import special, stats

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import (
    ClipAction,
    ClipObs,
    NormalizeObs,
    Policy,
    RescaleAction,
    linear_policy,
    load,
    mlp_policy,
    random_policy,
    replay_policy,
    rollout,
    sample_categorical,
    sample_gaussian,
)
from tests.modes import tiers
from tests.rollouts.counters import BACKENDS, Counter, compilations, counting, key_for, wrapped

ENV = wrapped(3, batch=2)
KEY = key_for("numpy")
OBS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def test_the_random_policy_is_uniform_over_the_action_range():
    action, _ = random_policy(envs.create("pendulum"))(np.zeros((2000, 3)), KEY)
    assert stats.kstest(np.asarray(action)[:, 0], stats.uniform(-2, 4).cdf).pvalue > 0.01


def test_the_linear_policy():
    assert not linear_policy(ENV)(OBS, KEY)[0].any()
    layer = {"weight": np.array([[1.0], [2.0], [3.0]]), "bias": np.array([4.0])}
    action, _ = linear_policy(ENV).replace(params={"layers": [layer]})(OBS, KEY)
    np.testing.assert_allclose(action[:, 0], OBS @ [1, 2, 3] + 4, atol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "relu", "swish"])
def test_the_mlp_policy_flattens_a_dict_in_sorted_order(activation):
    policy = mlp_policy(Counter(3, as_dict=True), KEY, (4,), activation=activation)
    first, second = policy.params["layers"]
    action, _ = policy({"step": OBS[:, 2:], "rest": {"a/b": OBS[:, :2]}}, KEY)
    expected = getattr(jax.nn, activation)(OBS @ first["weight"]) @ second["weight"]
    np.testing.assert_allclose(action, expected, atol=1e-6)


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_gaussian_sampling(temperature):
    mean, std = np.array([1.0, -2.0]), np.array([0.5, 3.0])
    draws = sample_gaussian(KEY, np.tile(mean, (2000, 1)), np.log(std), temperature)
    action, log_prob = map(np.asarray, draws)
    normal = stats.norm(mean, std * temperature)
    assert stats.kstest(normal.cdf(action).ravel(), "uniform").pvalue > 0.01
    np.testing.assert_allclose(log_prob, normal.logpdf(action).sum(-1), atol=1e-4)


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_categorical_sampling(temperature):
    logits = np.array([0.0, 1.0, -1.0, -np.inf])
    draws = sample_categorical(KEY, np.tile(logits, (4000, 1)), temperature)
    action, log_prob = map(np.asarray, draws)
    chances = special.softmax(logits[:3] / temperature)
    assert stats.chisquare(np.bincount(action), 4000 * chances).pvalue > 0.01
    np.testing.assert_allclose(log_prob, np.log(chances[action]), atol=1e-5)


@pytest.mark.parametrize("sampling", tiers(["gaussian", "categorical"], quick=["gaussian"]))
def test_temperature_0_is_greedy_and_a_new_one_compiles_nothing(sampling):
    policy = mlp_policy(ENV, KEY, (4,), sampling=sampling, num_outputs=3, temperature=2)
    key = key_for("jax")
    numpy, compiled = (rollout(ENV, policy, key_for(b), 6) for b in BACKENDS)
    np.testing.assert_allclose(numpy.action, compiled.action, atol=1e-4)
    np.testing.assert_allclose(numpy.extras["log_prob"], compiled.extras["log_prob"], atol=1e-4)
    with compilations() as found:
        greedy = rollout(ENV, policy.replace(temperature=0), key, 6)
    outputs, _ = mlp_policy(ENV, KEY, (4,), num_outputs=3)(np.asarray(greedy.obs), KEY)
    expected = outputs if sampling == "gaussian" else outputs.argmax(-1)
    np.testing.assert_allclose(greedy.action, expected, atol=1e-6)
    assert not found and not np.any(greedy.extras["log_prob"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_replay_restarts_with_each_episode_and_holds_its_last_action(backend):
    traj = rollout(ENV, replay_policy([[5.0], [6.0]]), key_for(backend), 5)
    np.testing.assert_array_equal(traj.action[..., 0].T, [[5, 6, 6, 5, 6]] * 2)


def test_calling_a_policy_with_memory():
    action, memory, _ = counting(2.0)(OBS, KEY)
    assert not action.any()
    assert counting(2.0)(OBS, KEY, memory)[0].tolist() == [[2]] * 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: random_policy(ENV),
        lambda: replay_policy(OBS[:, :1]),
        lambda: mlp_policy(ENV, KEY, (2, 2), activation="relu", sampling="gaussian", temperature=3),
    ],
)
def test_shipped_policies_and_transforms_come_back_from_a_file(make, tmp_path):
    transforms = NormalizeObs(3), ClipObs(-1, 1), RescaleAction(0, 4), ClipAction(1, 3)
    policy = make().with_transforms(*transforms).updated(OBS)
    again = load(policy.save(tmp_path / "policy.npz"))
    assert jax.tree.structure(again) == jax.tree.structure(policy)
    jax.tree.map(np.testing.assert_array_equal, again, policy)


def test_a_users_policy_rebuilds_like_another(tmp_path):
    pair = collections.namedtuple("pair", "z a")
    policy = Policy(lambda params, obs, key: params.z - params.a, pair(5.0, 2.0))
    path = policy.save(tmp_path / "policy.npz")
    assert load(path, like=policy.replace(params=pair(0.0, 0.0)))(OBS, KEY)[0] == 3
    with pytest.raises(ValueError, match="like="):
        load(path)
    with pytest.raises(ValueError, match="but `like` has"):
        load(path, like=counting())


def test_a_subclass_of_a_shipped_transform_is_not_loaded_as_its_base(tmp_path):
    class Mine(ClipObs):
        pass

    policy = random_policy(ENV).with_transforms(Mine(-1, 1))
    path = policy.save(tmp_path / "policy.npz")
    with pytest.raises(ValueError, match="like="):
        load(path)
    assert type(load(path, like=policy).transforms[0]) is Mine


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mlp_policy(ENV, activation="gelu"), ValueError, "activation must be one of"),
        (lambda: mlp_policy(ENV, sampling="normal"), ValueError, "sampling must be one of"),
        (lambda: mlp_policy(ENV, hidden=(0,)), ValueError, "hidden width"),
        (lambda: mlp_policy(ENV, temperature=0), ValueError, "temperature needs sampling"),
        (lambda: mlp_policy(ENV)(OBS[:, :2], KEY), ValueError, "size 3, got 2"),
        (lambda: sample_gaussian(KEY, OBS, 0.0, -1), ValueError, "0 or more"),
        (lambda: sample_categorical(KEY, OBS, np.nan), ValueError, "0 or more"),
        (lambda: replay_policy(jp.zeros((0, 1))), ValueError, "T > 0"),
        (lambda: counting().replace(temperature=1), ValueError, "has no temperature"),
        (lambda: counting().replace(weights=1), TypeError, "no field 'weights'"),
        (lambda: counting().with_transforms(abs), TypeError, "Expected a Transform"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
