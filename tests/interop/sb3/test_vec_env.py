"""Our `make_vec_env`, against Stable-Baselines3's own around our single envs."""

import collections
import csv
import tempfile

import brax.envs
import gymnasium
import jax
import numpy as np
import pytest

from jumpylite import envs, wrappers
from jumpylite.interop.gymnasium import GymEnv
from jumpylite.interop.sb3 import make_vec_env
from tests.env.test_aliasing import Storing, assert_unmoved

pytestmark = [pytest.mark.slow, pytest.mark.needs("stable_baselines3")]


@pytest.fixture(autouse=True)
def common(tmp_path, monkeypatch):
    import stable_baselines3.common.env_util
    import torch

    torch.set_num_threads(1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # Each learner makes a folder there.
    return stable_baselines3.common


def assert_close(ours, theirs):
    def ordered(x):
        return isinstance(x, collections.OrderedDict)

    theirs = jax.tree.map(lambda x: dict(x) if ordered(x) else x, theirs, is_leaf=ordered)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert np.shape(x) == np.shape(y)
        assert not np.ndim(x) or x.dtype == y.dtype
        np.testing.assert_allclose(float(x) if np.isscalar(x) else x, y, rtol=1e-5, atol=1e-5)


def assert_play_alike(ours, theirs, steps):
    """Returns how the episodes ended, as `TimeLimit.truncated`."""
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert_close(ours.reset(), theirs.reset())
    endings = set()
    for _ in range(steps):
        actions = np.array([ours.action_space.sample() for _ in range(ours.num_envs)])
        results = ours.step(actions), theirs.step(actions)
        for info in (info for result in results for info in result[3] if "episode" in info):
            assert info["episode"].pop("t") > 0
            endings.add(info["TimeLimit.truncated"])
        assert_close(*results)
        assert_close(ours.reset_infos, theirs.reset_infos)
    return endings


def test_steps_records_and_seeds_are_those_of_its_own_function(common, x64):
    options = {"seed": 3, "env_kwargs": {"max_episode_steps": 22, "ctrl_cost_weight": 0.1}}
    ours = make_vec_env("Hopper-v5", 4, **options)
    theirs = common.env_util.make_vec_env("jumpylite/hopper-v0", 4, **options)
    assert_close(ours.action_space.sample(), theirs.action_space.sample())
    assert assert_play_alike(ours, theirs, 50) == {False, True}
    assert_play_alike(ours, theirs, 25)  # A reset in the middle of episodes, without a seed.
    assert ours.seed(8) == theirs.seed(8)
    assert_play_alike(ours, theirs, 2)


class Seeing(envs.Pendulum):
    default_episode_length = 3

    def observe(self, data):
        return {"angle": data.q, "speed": data.qd}

    def report(self, before, after):
        return {"turn": (after.q - before.q)[0]}


@pytest.mark.parametrize(
    ("env", "limit"),
    [(Seeing, 3), (Seeing(), 3), (wrappers.EpisodeWrapper(Seeing(), 8, action_repeat=2), 4)],
    ids=["class", "env", "own limit"],
)
def test_an_env_of_the_users_has_a_time_limit_and_may_observe_a_dict(common, env, limit):
    def single():
        return gymnasium.wrappers.TimeLimit(GymEnv(env() if callable(env) else env), limit)

    theirs = common.env_util.make_vec_env(single, 2, 0)
    assert assert_play_alike(make_vec_env(env, 2, 0), theirs, 9) == {True}


def test_options_hold_for_one_reset_and_numpy_chooses_a_missing_seed():
    def made():
        np.random.seed(0)
        return make_vec_env("pendulum", 8)

    env = made()
    first = env.reset()
    np.testing.assert_array_equal(first, made().reset())
    assert not np.array_equal(first, make_vec_env("pendulum", 8).reset())
    env.set_options({"x_init": 0, "y_init": 0})
    np.testing.assert_array_equal(env.reset(), [[1, 0, 0]] * 8)
    assert env.reset()[:, 2].all()
    env.set_options([{"x_init": i} for i in range(8)])
    with pytest.raises(ValueError, match="Give set_options one dict"):
        env.reset()


def test_the_monitors_file_has_every_episode(tmp_path):
    logged = {"monitor_dir": tmp_path / "new", "monitor_kwargs": {"info_keywords": ["turn"]}}
    env = make_vec_env(Seeing, 2, **logged)
    env.reset()
    steps = [env.step(np.ones((2, 1))) for _ in range(3)]
    env.close()
    rows = list(csv.DictReader((tmp_path / "new/0.monitor.csv").read_text().splitlines()[1:]))
    found = [[float(row[name]) for row in rows] for name in ("r", "l", "turn")]
    expected = [sum(x[1] for x in steps), [3, 3], [info["turn"] for info in steps[-1][3]]]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_it_shares_nothing_with_what_it_takes_or_gives():
    env = make_vec_env(Storing, 2, env_kwargs={"max_episode_steps": 2})
    first = env.reset()
    assert_unmoved(env._episodes, first)
    for _ in range(2):
        action = np.ones((2, 1), np.float32)
        obs, *rest = env.step(action)
        assert_unmoved((env._episodes, obs, rest), action)
        assert_unmoved((env._episodes, rest), obs)
        assert_unmoved(env._episodes, rest)


class Paying(brax.envs.Env):
    observation_size = action_size = 1
    backend, wage = None, 1.0

    def reset(self, rng):
        return brax.envs.State(None, jax.numpy.zeros(1), 0.0, 0.0)

    def step(self, state, action):
        return state.replace(reward=self.wage)

    def double(self):
        self.wage *= 2
        return self.wage


def test_a_change_to_the_env_acts_on_the_next_step():
    env, action = make_vec_env(brax.envs.Wrapper(Paying()), 2), np.zeros((2, 1))
    env.reset()
    assert list(env.step(action)[1]) == env.get_attr("wage") == [1, 1]
    env.set_attr("wage", 3.0)
    assert list(env.step(action)[1]) == [3, 3]
    assert env.env_method("double") == [6, 6] == list(env.step(action)[1])
    with pytest.raises(ValueError, match="Leave indices out"):
        env.set_attr("wage", 0.0, indices=1)
    assert env.get_attr("wage", 1) == [6] and not env.has_attr("salary")


def test_a_change_reaches_neither_the_callers_env_nor_another_batch_of_it():
    env, action = brax.envs.Wrapper(Paying()), np.zeros((2, 1))
    training, judging = make_vec_env(env, 2), make_vec_env(env, 2)
    training.set_attr("wage", 3.0)
    training.env_method("double")
    for batch, wage in (training, 6), (judging, 1):
        batch.reset()
        assert list(batch.step(action)[1]) == [wage] * 2
    assert env.wage == 1


def test_the_envs_own_time_limit_can_be_raised():
    env = make_vec_env(wrappers.EpisodeWrapper(Seeing(), 2), 1)
    env.set_attr("episode_length", 4)
    env.reset()
    assert [env.step(np.zeros((1, 1)))[2][0] for _ in range(4)] == [False, False, False, True]


def test_render_tiles_a_picture_of_each_env():
    size = {"width": 16, "height": 12}
    env, single = (
        make_vec_env("pendulum", 4, 0, env_kwargs=size),
        GymEnv("pendulum", "rgb_array", **size),
    )
    env.reset()
    single.reset(seed=3)
    np.testing.assert_array_equal(env.render()[12:, 16:], single.render())


@pytest.mark.parametrize(
    ("arguments", "error", "advice"),
    [
        ({"wrapper_class": gymnasium.wrappers.ClipAction}, ValueError, "jumpylite.wrappers"),
        ({"vec_env_cls": list}, ValueError, "DummyVecEnv"),
        ({"n_envs": 0}, ValueError, "n_envs must be"),
        ({"seed": -1}, ValueError, "A seed is"),
        ({"env_kwargs": {"gravity": 1}}, TypeError, "no option 'gravity'"),
        ({"env_kwargs": {"max_episode_steps": 0}}, ValueError, "max_episode_steps must be"),
        ({"env_id": envs.create("pendulum", batch_size=2)}, ValueError, "Leave batch_size out"),
        ({"env_id": lambda: gymnasium.make("Pendulum-v1")}, TypeError, "brax's reset, step"),
    ],
)
def test_bad_arguments_are_named(arguments, error, advice):
    with pytest.raises(error, match=advice):
        make_vec_env(**{"env_id": "pendulum", **arguments})


def test_a_step_needs_a_reset_and_an_action_for_each_env():
    env = make_vec_env("pendulum", 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros((2, 1)))
    env.reset()
    with pytest.raises(ValueError, match=r"shape \(2, 1\), got \(1,\)"):
        env.step(np.zeros(1))


def test_ppo_learns_to_balance_gymnasiums_pole(common, tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.evaluation import evaluate_policy

    normalized, limit = common.vec_env.VecNormalize, {"max_episode_steps": 100}
    env = normalized(make_vec_env("InvertedPendulum-v5", 32, env_kwargs=limit))
    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 5, "learning_rate": 3e-3}
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **settings)
    before = evaluate_policy(model, env, 32)[0]

    theirs = common.env_util.make_vec_env("InvertedPendulum-v5", 4, 0, env_kwargs=limit)
    judge = EvalCallback(normalized(theirs, training=False), n_eval_episodes=4, eval_freq=20 * 32)
    model.learn(20 * 32 * 32, judge)
    assert before < 50 and judge.last_mean_reward > 90
    assert np.mean([record["l"] for record in model.ep_info_buffer]) > 60

    model.save(tmp_path / "model")
    env.save(tmp_path / "statistics")
    env = normalized.load(tmp_path / "statistics", env.venv)
    assert evaluate_policy(PPO.load(tmp_path / "model", env, "cpu"), env, 32)[0] > 90


def test_sac_stores_the_last_observation_of_an_episode():
    from stable_baselines3 import SAC

    env, small = make_vec_env(Seeing, 2), {"buffer_size": 12, "policy_kwargs": {"net_arch": [8]}}
    model = SAC("MultiInputPolicy", env, learning_starts=4, seed=0, device="cpu", **small)
    stored = model.learn(12).replay_buffer
    before, after = stored.observations, stored.next_observations
    np.testing.assert_allclose(after["angle"], before["angle"] + 0.05 * after["speed"], atol=1e-6)
    np.testing.assert_array_equal(stored.timeouts.T, [[0, 0, 1] * 2] * 2)
