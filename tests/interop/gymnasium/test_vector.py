"""The vector env, against Gymnasium's SyncVectorEnv."""

import brax.envs
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers

from jumpylite import envs
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from tests.modes import tiers

HOPPER = "jumpylite/hopper-v0"


def pair(mode, task=HOPPER, **options):
    ours = gymnasium.make_vec(task, 4, autoreset_mode=mode, **options)
    theirs = gymnasium.make_vec(task, 4, "sync", {"autoreset_mode": mode}, **options)
    assert type(ours) is GymVectorEnv and type(theirs) is SyncVectorEnv
    return ours, theirs


def assert_same(ours, theirs):
    """Equal keys, types, shapes and dtypes, and values to 1e-5."""
    assert data_equivalence(ours, theirs), f"{ours}\n{theirs}"


@pytest.mark.parametrize("mode", tiers(list(AutoresetMode), [AutoresetMode.NEXT_STEP]))
def test_every_autoreset_mode_matches_sync_vector_env(mode, x64):
    ours, theirs = pair(mode, max_episode_steps=22)  # One hopper falls on that very step.
    assert ours.metadata["autoreset_mode"] is mode
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert_same(ours.reset(seed=3), theirs.reset(seed=3))
    ours.action_space.seed(0)
    endings = set()
    for _ in range(50):
        actions = ours.action_space.sample()
        result = ours.step(actions)
        assert_same(result, theirs.step(actions))
        _, _, terminated, truncated, _ = result
        endings.update(zip(terminated, truncated, strict=True))
        if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            assert_same(*(env.reset(options={"reset_mask": ended}) for env in (ours, theirs)))
    assert len(endings) == 4


def test_seeds_options_and_partial_resets_match_sync_vector_env(x64):
    ours, theirs = pair(AutoresetMode.NEXT_STEP, "jumpylite/pendulum-v0")
    mask = np.array([True, False, True, False])
    for seed, options in [
        ([9, 2, 2**40, 0], {"y_init": 4}),
        (None, {}),
        ([None, 5, None, 6], {}),
        (1, {"reset_mask": mask, "x_init": 0.1}),
        (None, {"reset_mask": ~mask}),
    ]:
        assert_same(*(env.reset(seed=seed, options=dict(options)) for env in (ours, theirs)))


def test_a_new_generator_decides_the_starts_within_steps():
    env = GymVectorEnv("pendulum", 2, "SameStep", max_episode_steps=1)

    def starts(seed, generator):
        env.reset(seed=seed)
        env.np_random = np.random.default_rng(generator)
        return np.array([env.step(np.zeros((2, 1)))[0] for _ in range(3)])

    first = starts(0, 5)
    np.testing.assert_array_equal(starts(1, 5), first)
    assert (starts(0, 6) != first).all() and np.unique(first).size == first.size


@pytest.mark.slow
def test_it_works_under_gymnasiums_vector_wrappers(x64):
    def wrapped(env):
        env = vector_wrappers.RecordEpisodeStatistics(vector_wrappers.ClipAction(env))
        env = vector_wrappers.NormalizeReward(vector_wrappers.NormalizeObservation(env))
        return vector_wrappers.DictInfoToList(env)

    ours, theirs = map(wrapped, pair(AutoresetMode.NEXT_STEP))
    ours.reset(seed=0), theirs.reset(seed=0)
    episodes = 0
    for actions in np.random.default_rng(0).normal(size=(40, 4, 3)):
        results = ours.step(actions), theirs.step(actions)
        for info in (*results[0][4], *results[1][4]):
            episodes += info.get("episode", {}).pop("t", None) is not None
        assert_same(*jax.tree.map(np.asarray, results))
    assert episodes >= 8


@pytest.mark.slow
def test_a_brax_env_with_dict_observations_matches_sync_vector_env():
    env = brax.envs.create("fast", episode_length=3, obs_mode="dict_state", asymmetric_obs=True)
    ours = GymVectorEnv(env, 2, "SameStep")
    theirs = SyncVectorEnv([lambda: GymEnv(env)] * 2, autoreset_mode="SameStep")
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for step in range(1, 8):
        result = ours.step([[1], [-1]])
        assert_same(result, theirs.step(np.array([[1], [-1]])))
        assert list(result[3]) == [step % 3 == 0] * 2


@pytest.mark.parametrize(
    "name",
    [
        name if name == "reacher" else pytest.param(name, marks=pytest.mark.exhaustive)
        for name in envs.names()
    ],
)
def test_every_task_gives_plain_arrays_that_are_the_callers_own(name):
    env = gymnasium.make_vec(f"jumpylite/{name}-v0", 2)
    obs, _ = env.reset()
    assert (obs[0] != obs[1]).any()
    *arrays, info = env.step(env.action_space.sample())
    assert arrays[0] in env.observation_space
    for array in (obs, *arrays, *info.values()):
        assert type(array) is np.ndarray and array.flags.writeable and array.flags.owndata


def test_the_step_is_traced_once():
    env = brax.envs.get_environment("fast")
    batch = GymVectorEnv(env, 2, max_episode_steps=2)
    batch.reset(seed=0)
    for dtype in (np.float32, np.float64, int) * 2:
        batch.step(np.ones((2, 1), dtype))
    batch.reset(seed=1)
    batch.step(np.ones((2, 1)))
    assert env.step_count == 1


def test_bad_input_names_the_cause_and_loses_nothing():
    with pytest.raises(ValueError, match="num_envs must be a whole number"):
        GymVectorEnv("pendulum", 0)
    with pytest.raises(ValueError, match=r"'NextStep', 'SameStep', 'Disabled'\), got 'next'"):
        GymVectorEnv("pendulum", 2, "next")
    env = GymVectorEnv("pendulum", 2, AutoresetMode.DISABLED, max_episode_steps=2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros((2, 1)))
    env.reset(seed=0)
    env.step(np.zeros((2, 1)))
    with pytest.raises(ValueError, match=r"shape \(2, 1\), got \(2,\)"):
        env.step(np.zeros(2))
    with pytest.raises(ValueError, match="or 2 seeds, got 3"):
        env.reset(seed=[1, 2, 3])
    with pytest.raises(ValueError, match=r"bool array of shape \(2,\)"):
        env.reset(options={"reset_mask": np.array([0, 1])})
    with pytest.raises(ValueError, match="Did you mean 'reset_mask'"):
        env.reset(options={"mask": np.array([True, False])})
    assert env.step(np.zeros((2, 1)))[3].all()
    with pytest.raises(gymnasium.error.ResetNeeded, match="Env 0 has ended"):
        env.step(np.zeros((2, 1)))
