import jax
import numpy as np
import pytest

from jumpylite.rollouts import (
    ClipAction,
    ClipObs,
    NormalizeObs,
    Policy,
    RescaleAction,
    Transform,
    rollout,
)
from tests.rollouts.counters import BACKENDS, Counter, compilations, key_for

ENV = Counter(4)
DATA = np.random.default_rng(0).normal([5, -2, 0], [3, 0.1, 1], size=(60, 3)).astype(np.float32)
ECHO = Policy(lambda obs, key: (obs[:1], {"obs": obs}))


class Shift(Transform):
    def __init__(self, by):
        self.by = by

    def on_obs(self, obs):
        return obs + self.by


@pytest.mark.parametrize("backend", BACKENDS)
def test_transforms_apply_in_order_around_the_policy(backend):
    transforms = ClipObs(0, 2), Shift(-1.0), RescaleAction(10, 20), ClipAction(0, 18)
    traj = rollout(ENV, ECHO.with_transforms(*transforms), key_for(backend), 4)
    assert traj.obs[:, 0].tolist() == [0, 1, 2, 3]
    assert traj.extras["policy_action"][:, 0].tolist() == [-1, 0, 1, 1]
    assert traj.action[:, 0].tolist() == [10, 15, 18, 18]
    assert traj.reward.tolist() == [11, 17, 21, 22]


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_running_statistics_equal_those_of_all_the_data(wrap):
    normalize = first = NormalizeObs(3)
    for batch in (DATA[0], DATA[:0], DATA[1:10], DATA[10:].reshape(5, 10, 3)):
        normalize = wrap(NormalizeObs.updated)(normalize, batch)
    assert normalize.count == 60
    expected = (DATA - DATA.mean(0)) / DATA.std(0)
    np.testing.assert_allclose(normalize.on_obs(DATA), expected, atol=1e-4)
    np.testing.assert_array_equal(first.on_obs(DATA), DATA)


@pytest.mark.slow
def test_statistics_of_millions_of_rows_keep_their_precision():
    rows = np.tile(np.float32([[1000.1, 0], [1002.1, 0]]), (1_000_000, 1))
    normalize = NormalizeObs(2).updated(rows)
    np.testing.assert_allclose(normalize.mean, [1001.1, 0], rtol=1e-6)
    np.testing.assert_allclose(normalize.variance, [1, 0], rtol=1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e30])
def test_an_entry_that_has_blown_up_is_left_out(wrap, bad):
    data = DATA.copy()
    data[7, 0] = data[:, 2] = bad
    normalize = wrap(NormalizeObs.updated)(NormalizeObs(3), data)
    others = np.delete(DATA[:, 0], 7)
    np.testing.assert_allclose(normalize.mean, [others.mean(), DATA[:, 1].mean(), 0], 1e-5)
    np.testing.assert_allclose(normalize.variance, [others.var(), DATA[:, 1].var(), 1], 1e-4)


@pytest.mark.slow
def test_the_variance_does_not_grow_once_the_count_has_stopped():
    normalize = NormalizeObs(1)
    normalize.count, normalize.variance = np.float32(2**24), np.full(1, 1.69, np.float32)
    data = np.random.default_rng(0).normal(0, 1.3, (200_000, 1)).astype(np.float32)
    normalize, _ = jax.lax.scan(lambda old, x: (old.updated(x), None), normalize, data)
    np.testing.assert_allclose(normalize.variance, 1.69, 3e-3)  # Adding alone would give 1.71.


def test_dict_observations_are_normalized_by_entry():
    obs = {"a": DATA[:, :1], "b": DATA[:, 1:]}
    normalized = NormalizeObs({"a": (1,), "b": 2}).updated(obs).on_obs(obs)
    for x in normalized.values():
        np.testing.assert_allclose(x.std(0), 1, rtol=1e-4)


def test_a_policy_updates_on_what_each_transform_sees_and_does_not_recompile():
    policy, key = ECHO.with_transforms(Shift(10.0), NormalizeObs(3)), key_for("jax")
    obs = rollout(ENV, policy, key, 4).obs
    policy = policy.updated(obs)
    with compilations() as found:
        seen = rollout(ENV, policy, key, 4).extras["obs"]
    assert policy.transforms[1].mean[0] == 11.5 and not found
    np.testing.assert_allclose(seen[:, 0], (np.arange(4) - 1.5) / 1.25**0.5, 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NormalizeObs(2).on_obs(DATA), r"shape \(2,\), got \(60, 3\)"),
        (lambda: NormalizeObs(1).updated(DATA), r"shape \(1,\), got \(60, 3\)"),
        (lambda: ClipAction(1, -1), "low <= high"),
        (lambda: RescaleAction(0, np.inf), "finite bounds"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
