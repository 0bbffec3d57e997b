"""TorchRL's own adapters around our Gymnasium envs."""

import functools
import warnings

import gymnasium
import numpy as np
import pytest

from jumpylite import envs
from jumpylite.interop.gymnasium import GymEnv

pytestmark = [pytest.mark.slow, pytest.mark.needs("torchrl")]

PENDULUM = "jumpylite.interop.gymnasium:jumpylite/pendulum-v0"


@pytest.fixture(scope="module")
def torchrl_envs():
    with warnings.catch_warnings(action="ignore"):
        import torchrl.envs
    return torchrl.envs


def assert_plays_as(env, plain, skip=1):
    """A rollout of TorchRL's `env` has the episodes of the Gymnasium env `plain`."""
    env.set_seed(3), plain.reset(seed=3)
    run = env.rollout(7, break_when_any_done=False)
    ended = True
    for step in run:
        if ended:
            np.testing.assert_array_equal(step["observation"], plain.reset()[0])
        results = [plain.step(step["action"].numpy()) for _ in range(skip)]
        obs, _, _, ended, _ = results[-1]
        np.testing.assert_array_equal(step["next", "observation"], obs)
        assert step["next", "reward"].item() == pytest.approx(sum(x[1] for x in results))
        assert step["next", "truncated"].item() == ended
    assert run["next", "done"].any()


@pytest.mark.parametrize("skip", [1, 2])
def test_gym_env_makes_a_task_by_its_id(torchrl_envs, skip):
    options = {"max_episode_steps": 4, "g": 3.0}
    env = torchrl_envs.GymEnv(PENDULUM, frame_skip=skip, **options)
    torchrl_envs.check_env_specs(env)
    assert_plays_as(env, gymnasium.make(PENDULUM, **options), skip)


def test_gym_env_makes_an_env_that_the_user_has_registered(torchrl_envs, monkeypatch):
    mine = envs.create("pendulum", episode_length=3)
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", functools.partial(GymEnv, mine))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert_plays_as(torchrl_envs.GymEnv(spec.id), GymEnv(mine))


def test_gym_wrapper_takes_a_single_env(torchrl_envs):
    ours, plain = (gymnasium.make("jumpylite/hopper-v0", max_episode_steps=3) for _ in range(2))
    assert_plays_as(torchrl_envs.GymWrapper(ours), plain)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_gym_wrapper_gets_from_a_vector_env_what_it_gets_from_gymnasiums(torchrl_envs, mode):
    import torch

    task = {"id": "jumpylite/inverted_pendulum-v0", "num_envs": 3, "max_episode_steps": 9}
    ours = gymnasium.make_vec(**task, autoreset_mode=mode)
    theirs = gymnasium.make_vec(
        **task, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}
    )

    def push(*observed):
        return torch.tensor([[0.0], [1.0], [3.0]])

    runs = []
    for env in map(torchrl_envs.GymWrapper, (ours, theirs)):
        torchrl_envs.check_env_specs(env)
        env.rollout(1, push)  # Else TorchRL may remember an ending from that check.
        env.set_seed(0)
        runs.append(env.rollout(20, push, break_when_any_done=False))
    assert runs[0]["next", "terminated"].any() and runs[0]["next", "truncated"].any()
    for name in runs[1].keys(include_nested=True, leaves_only=True):
        np.testing.assert_allclose(runs[0][name], runs[1][name], atol=1e-5, err_msg=str(name))
