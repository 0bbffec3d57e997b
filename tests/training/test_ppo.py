"""Whole runs: what they learn, and how they stop and go on."""

import itertools
import types

import jax
import numpy as np
import onnxruntime
import pytest

import jumpylite as jp
from jumpylite import envs, rollouts, training, wrappers
from jumpylite.interop import brax
from jumpylite.interop.playground import adapt
from jumpylite.training import _folder, _ppo
from tests.interop.brax.test_adapt import Arm
from tests.interop.playground.slider import Slider
from tests.training.toys import SMALL, Aim

KEY = jp.random.PRNGKey(0)


def same(policy, other):
    return all(map(np.array_equal, jax.tree.leaves(policy), jax.tree.leaves(other)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_dict_observation_trains_an_actor_on_its_own_entry_and_the_files_say_so(tmp_path):
    result = training.ppo(Aim(), KEY, steps=20_000, out=tmp_path, **SMALL)
    goals = np.linspace(10.2, 13.8, 9, dtype=np.float32)
    obs = {"state": np.stack([goals, np.full(9, 0.1)], 1), "privileged_state": np.zeros((9, 3))}
    np.testing.assert_allclose(result.policy(obs, KEY)[0][:, 0], goals, atol=0.3)
    exported = onnxruntime.InferenceSession(result.policy.to_onnx(tmp_path / "policy.onnx"))
    (actions,) = exported.run(None, {"obs": obs["state"].astype(np.float32)})
    np.testing.assert_allclose(actions, result.policy(obs, KEY)[0], rtol=1e-5)
    assert same(rollouts.load(tmp_path), result.policy) and result.policy.made_for == "Aim"
    assert result.curve["steps"][-1] == 157 * 128 and set(result.curve["mean_length"]) == {5}
    table = np.genfromtxt(tmp_path / "curve.csv", delimiter=",", names=True)
    np.testing.assert_equal({name: table[name] for name in table.dtype.names}, result.curve)

    (tmp_path / "policy.npz").unlink()  # As after a kill between two files.
    again = training.ppo(Aim(), KEY, steps=20_000, out=tmp_path, **SMALL)
    assert same(again.policy, result.policy) and same(rollouts.load(tmp_path), result.policy)

    before = contents(tmp_path)
    for key, changes, told in [
        (jp.random.PRNGKey(1), {}, r"the key, which is \[0, 0\] there"),
        (KEY, {"steps": 30_000}, "steps, which is 20000 there"),
        (KEY, {"clip": 0.1}, "clip, which is"),
    ]:
        with pytest.raises(FileExistsError, match=told):
            training.ppo(Aim(), key, out=tmp_path, **SMALL | {"steps": 20_000} | changes)
    with pytest.raises(FileExistsError, match="the env's options, model or code"):
        training.ppo(Aim(weight=2.0), KEY, steps=20_000, out=tmp_path, **SMALL)
    assert contents(tmp_path) == before


def opened(path, program="text"):
    folder = _folder.Folder(path, {"the key": 0})
    folder.identify(Aim(), program)
    return folder, folder.load([0])


def save(folder, count):
    folder.save([count], rollouts.linear_policy(Aim()), {"steps": np.array([count])})


@pytest.mark.parametrize("begun", [False, True])
def test_of_two_processes_with_one_run_only_the_first_to_save_goes_on(begun, tmp_path):
    if begun:
        save(opened(tmp_path)[0], 1)
    (first, _), (second, _) = opened(tmp_path), opened(tmp_path)
    save(first, 2)
    save(first, 3)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="Another process"):
        save(second, 2)
    assert contents(tmp_path) == before and opened(tmp_path)[1] == [3]


def test_a_run_is_known_by_the_model_of_an_adapted_env_too(tmp_path):
    def of_mass(mass):
        folder = _folder.Folder(tmp_path, {})
        arm = Arm({"body_mass": jax.numpy.array([0.0, mass])})
        folder.identify(brax.adapt(arm, "mujoco"), "text")
        return folder

    save(of_mass(1), 1)
    assert of_mass(1).load([0]) == [1]
    with pytest.raises(FileExistsError, match="the env's options, model or code"):
        of_mass(2).load([0])


def test_a_run_that_an_upgrade_has_changed_names_the_releases_to_go_on_with(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(jax, "__version__", "0.1.2")
        save(opened(tmp_path)[0], 1)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"with jumpylite .* and JAX 0\.1\.2 installed"):
        opened(tmp_path, "other text")
    assert contents(tmp_path) == before and opened(tmp_path)[1] == [1]


@pytest.mark.parametrize("name", ["policy.npz", "curve.csv", "curve.png", "checkpoint.npz"])
def test_files_of_unknown_origin_are_never_replaced(name, tmp_path):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises((FileExistsError, rollouts.StorageError), match=name):
        training.ppo(Aim(), KEY, steps=1, out=tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


class InOtherUnits(envs.Wrapper):
    """The pendulum, with each observation, the reward and the action scaled and shifted."""

    action_range = np.array([700.0]), np.array([900.0])

    def _shown(self, state):
        obs = self.env.observe(state.pipeline_state) * jp.array([1e-6, 1e4, 1.0])
        return state.replace(obs=jp.append(obs + jp.array([0, -3e5, 500]), 7.7))

    def reset(self, rng):
        return self._shown(self.env.reset(rng))

    def step(self, state, action):
        state = self._shown(self.env.step(state, (action - 800) / 50))
        return state.replace(reward=state.reward * 1e-4 + 0.05)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("other_units", [False, True])
def test_the_defaults_learn_the_pendulum(other_units):
    env = InOtherUnits(envs.Pendulum()) if other_units else envs.Pendulum()
    policy = training.ppo(env if other_units else "pendulum", KEY, steps=400_000).policy
    batch = wrappers.VmapWrapper(wrappers.EpisodeWrapper(env, 200), 64)
    score = rollouts.evaluate(batch, policy, jax.random.PRNGKey(1), 64).mean_return
    # Random actions earn about -1,200, and the best policy about -150.
    assert ((score - 200 * 0.05) / 1e-4 if other_units else score) > -200


class Failing(envs.Wrapper):
    """After 20 steps, counted across episodes, `part` is NaN."""

    def __init__(self, part):
        super().__init__(wrappers.AutoResetWrapper(Aim(), keep=["level"]))
        self.part = part

    def step(self, state, action):
        state = self.env.step(state, action)
        fault = jp.where(state.info["level"] > 20, np.nan, 0)
        faulty = jax.tree.map(lambda x: x + fault, getattr(state, self.part))
        return state.replace(**{self.part: faulty})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "message"), [("reward", "A reward is NaN"), ("obs", r"Number 0 of obs\[.*\] is NaN")]
)
def test_a_loss_that_is_not_finite_is_traced_and_the_last_good_policy_kept(part, message, tmp_path):
    with pytest.raises(training.TrainingError, match=f"after 256 steps.*{message}") as caught:
        training.ppo(Failing(part), KEY, steps=10_000, out=tmp_path, **SMALL)
    result = caught.value.result
    assert result.curve["steps"].tolist() == [128, 256]
    assert same(rollouts.load(tmp_path), result.policy)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(result.policy))


class Exploding(envs.Wrapper):
    """A strong push makes the physics diverge, and this wrapper's reward NaN."""

    def step(self, state, action):
        state = self.env.step(state, jp.where(action > 1.5, np.nan, action))
        return state.replace(reward=jp.where(state.info["diverged"], np.nan, state.reward))


@pytest.mark.slow
def test_steps_that_diverge_are_left_out_and_the_clock_ends_a_run(monkeypatch, tmp_path):
    clock = types.SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr(_ppo, "time", clock)
    shares, arguments = [], {"seconds": 40, "out": tmp_path, **SMALL}

    def stop_halfway(spent, curve):
        shares.append(spent)
        if len(shares) == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.ppo(Exploding(envs.Pendulum()), KEY, progress=stop_halfway, **arguments)
    clock.monotonic = itertools.count(1000).__next__  # The pause is no part of the budget.
    curve = training.ppo(Exploding(envs.Pendulum()), KEY, progress=stop_halfway, **arguments).curve
    assert shares == sorted(set(shares)) and len(shares) > 12 and shares[-1] == 1
    assert curve["seconds"][-2] < 40 <= curve["seconds"][-1]
    assert curve["diverged"].sum() > 10 and np.isfinite(curve["mean_reward"]).all()


@pytest.mark.slow
def test_an_adapted_and_randomized_env_goes_on_to_the_same_bits_after_ctrl_c(tmp_path):
    def heavier(sys, key):
        return sys.tree_replace({"body_mass": sys.body_mass * (1 + jp.random.uniform(key))})

    def train(key, **more):
        env = wrappers.RandomizeWrapper(wrappers.EpisodeWrapper(adapt(Slider()), 10), heavier)
        return training.ppo(env, key, steps=1024, **SMALL, **more)

    def interrupt(spent, curve):
        if spent == 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(KEY, out=tmp_path, progress=interrupt)
    halfway, shares = rollouts.load(tmp_path), []
    resumed = train(KEY, out=tmp_path, progress=lambda spent, _: shares.append(spent))
    whole = train(jax.random.key(0))
    assert shares == [0.625, 0.75, 0.875, 1] and not same(halfway, whole.policy)
    assert same(resumed.policy, whole.policy)
    np.testing.assert_equal(resumed.curve | {"seconds": 0}, whole.curve | {"seconds": 0})
