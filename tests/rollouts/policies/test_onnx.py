"""A policy's ONNX model, run by onnxruntime, gives the policy's own greedy actions."""

import sys
from types import SimpleNamespace

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import jumpylite as jp
from jumpylite import envs, rollouts, wrappers
from jumpylite.interop.brax import to_policy
from jumpylite.rollouts import ClipAction, ClipObs, NormalizeObs, RescaleAction
from tests.interop.brax.test_to_policy import NETWORKS, SMALL, as_if_trained, observations, ppo
from tests.modes import tiers
from tests.rollouts.data.released import FOLDER
from tests.rollouts.policies.test_like import Double

KEY = jp.random.PRNGKey(0)
SIZES = {"state": (4,), "critic": (2,), "legs": {"left": (2, 3), "height": (1,)}}


def drawn(sizes, seed=0):
    """32 observations, each number with a mean and a spread of its own."""
    generator = np.random.default_rng(seed)

    def draw(shape):
        mean, spread = generator.normal(0, 5, shape), generator.uniform(0.1, 4, shape)
        return generator.normal(mean, spread, (32, *shape)).astype(np.float32)

    return jax.tree.map(draw, sizes, is_leaf=lambda x: isinstance(x, tuple))


def mlp(sizes=(4,), **options):
    """A policy for 3 actions, whose biases are not zero."""
    env = SimpleNamespace(observation_size=sizes, action_size=3)
    policy = rollouts.mlp_policy(env, KEY, **{"hidden": (8, 5), **options})
    return policy.replace(params=jax.tree.map(lambda x: x + 0.1, policy.params))


@pytest.fixture
def check(tmp_path):
    def check(policy, obs, read=None):
        """`read` is the part of `obs` that the network reads."""
        path = policy.to_onnx(tmp_path / "new" / "policy.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        greedy = policy if policy.temperature is None else policy.replace(temperature=0)
        wanted = np.asarray(greedy(obs, KEY)[0])
        leaves = jax.tree.leaves(obs if read is None else read)
        rows = np.hstack([np.reshape(x, (len(x), -1)) for x in leaves]).astype(np.float32)
        ends = [(x.name, x.shape) for x in session.get_inputs() + session.get_outputs()]
        assert ends == [("obs", ["batch", rows.shape[1]]), ("action", ["batch", *wanted.shape[1:]])]
        for count in 1, len(rows):
            (got,) = session.run(None, {"obs": rows[:count]})
            assert got.dtype.kind == wanted.dtype.kind
            np.testing.assert_allclose(got, wanted[:count], rtol=1e-4, atol=2e-5)
        assert len(np.unique(wanted)) > 1

    return check


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": ()},
        {"activation": "tanh", "sampling": "gaussian", "temperature": 3},
        {"activation": "relu"},
        {"activation": "swish"},
        {"sampling": "categorical", "num_outputs": 7},
    ],
    ids=str,
)
def test_linear_and_mlp_policies(check, options):
    check(mlp(**options), drawn((4,)))


@pytest.mark.parametrize("step", [1, -1])
def test_transforms_act_in_their_order(check, step, width):
    obs = drawn((4,))
    transforms = [
        NormalizeObs(4, epsilon=0.5).updated(obs),
        ClipObs([-1, -np.inf, 0, -3], 1.5),
        ClipAction([-0.5, -np.inf, 0], [1, np.inf, 0.7]),
        RescaleAction([0, -3, -1], [2, 5, 1]),
    ]
    check(mlp().with_transforms(*transforms[::step]), obs)


def test_a_categorical_action_is_transformed_too(check):
    policy = mlp(sampling="categorical", num_outputs=7).with_transforms(RescaleAction(0, 1))
    check(policy, drawn((4,)))


@pytest.mark.parametrize("obs_key", [None, "state", "legs"])
def test_a_dict_is_read_by_its_entry_or_joined_in_sorted_order(check, obs_key):
    obs = drawn(SIZES)
    policy = mlp(SIZES, obs_key=obs_key).with_transforms(NormalizeObs(SIZES), ClipObs(-1, 1))
    check(policy.updated(obs), obs, obs.get(obs_key))


def test_arrays_that_broadcast_over_an_observation(check):
    obs = {"line": drawn((3,)), "grid": drawn((2, 3))}
    policy = mlp({"line": (3,), "grid": (2, 3)}, obs_key="grid")
    bounded = ClipObs([[-1, 0, -3]], [1, 2, 3])
    check(policy.with_transforms(bounded), obs, obs["grid"])


def test_the_wrappers_of_training_and_a_released_file(check):
    env = wrappers.RescaleActionWrapper(envs.create("pendulum", batch_size=4))
    env = wrappers.NormalizeRewardWrapper(wrappers.NormalizeObservationWrapper(env))
    policy = rollouts.load(FOLDER / "policies" / "network.npz")
    state = rollouts.rollout(env, policy, KEY, 3).final_state
    check(policy.with_wrappers(env, state), drawn((3,)))


@pytest.mark.parametrize("activation", rollouts._Actor.ACTIVATIONS)
@pytest.mark.parametrize("scale", [1, 30])
def test_every_activation_of_brax(check, activation, scale):
    same = {"weight": np.eye(4), "bias": np.zeros(4)}
    params = {"obs_mean": np.ones(4), "obs_std": np.full(4, 2.0), "layers": [same]}
    params = jp.to_numpy(params | {"centre": same, "spread": same})
    actor = rollouts._Actor(activation, None, "identity", squashed=False)
    check(actor.policy(params, 1), scale * drawn((4,)))


@pytest.mark.parametrize("name", tiers(["normal", "sac"], quick=["sac"]))
def test_the_policies_of_braxs_trainers_once_loaded(check, name, tmp_path):
    policy = to_policy(*as_if_trained(*NETWORKS[name]), deterministic=False)
    check(rollouts.load(policy.save(tmp_path / "policy.npz")), observations(5, 2))


@pytest.mark.slow
def test_a_policy_of_brax_that_reads_one_entry(check):
    size = {"critic": 5, "other": 3, "own": 5}
    options = SMALL | {"policy_obs_key": "own", "value_obs_key": "critic"}
    obs = observations(size, 2)
    check(to_policy(*as_if_trained(ppo, options, size=size)), obs, obs["own"])


def damp(obs, key):
    return -obs


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (rollouts.random_policy(SimpleNamespace(action_size=1)), "a random policy"),
        (rollouts.replay_policy([[1.0]]), "a replay policy"),
        (rollouts.Policy(damp).with_transforms(Double()), "function damp, or .* transform Double"),
        (mlp().with_transforms(type("Soft", (ClipObs,), {})(0, 1)), "your own transform Soft"),
        (jax.tree.map(lambda x: np.stack([x, x]), mlp()), "stack of policies"),
        (mlp().with_transforms(NormalizeObs(3)), "mean of NormalizeObs, which has 3 .* the 4"),
        (mlp((2, 3)).with_transforms(ClipObs([[0], [1]], 2)), "low of ClipObs"),
        (mlp().with_transforms(ClipAction([0, 0], 1)), "do not fit together"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(tmp_path, policy, cause):
    (path := tmp_path / "policy.onnx").write_text("old")
    with pytest.raises(ValueError, match=cause):
        policy.to_onnx(path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_without_onnx_the_error_has_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[onnx\]"):
        mlp().to_onnx(tmp_path / "policy.onnx")
