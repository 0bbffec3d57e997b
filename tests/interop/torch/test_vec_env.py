"""`VecEnv`, against Gymnasium's `SyncVectorEnv` and under rsl_rl's own runner."""

import gymnasium
import jax
import numpy as np
import pytest

from jumpylite import envs, wrappers
from jumpylite.interop.torch import VecEnv, _tensors
from tests.env.test_aliasing import Storing

pytestmark = [pytest.mark.slow, pytest.mark.needs("torch"), pytest.mark.needs("tensordict")]


@pytest.fixture
def torch():
    import torch

    torch.set_num_threads(1)
    return torch


def test_its_episodes_are_those_of_gymnasiums_vector_env(torch, x64):
    ours = VecEnv("hopper", 4, seed=3, max_episode_length=22)  # One hopper falls on that very step.
    mode = {"autoreset_mode": "SameStep"}
    name = "jumpylite.interop.gymnasium:jumpylite/hopper-v0"
    theirs = gymnasium.make_vec(name, 4, "sync", mode, max_episode_steps=22)
    assert (ours.num_envs, ours.num_actions, ours.step_dt) == (4, 3, pytest.approx(0.008))

    def close(x, y):
        np.testing.assert_allclose(x.numpy(), y, atol=1e-6)

    close(ours.get_observations()["policy"], theirs.reset(seed=3)[0])
    theirs.action_space.seed(0)
    endings, lengths = set(), np.zeros(4)
    for _ in range(50):
        actions = theirs.action_space.sample()
        obs, rewards, dones, extras = ours.step(torch.from_numpy(actions))
        expected, paid, terminated, truncated, info = theirs.step(actions)
        lengths = np.where(ended := terminated | truncated, 0, lengths + 1)
        found = obs["policy"], rewards, dones, extras["time_outs"], ours.episode_length_buf
        jax.tree.map(close, found, (expected, paid, ended, truncated & ~terminated, lengths))
        for i in np.flatnonzero(ended):
            close(extras["final_obs"]["policy"][i], info["final_obs"][i])
        if not ended.any():
            close(extras["log"]["/x_velocity"], info["x_velocity"].mean())
        endings.update(zip(terminated, truncated, strict=True))
    assert len(endings) == 4
    for seed in None, 5:
        close(ours.reset(seed=seed)[0]["policy"], theirs.reset(seed=seed)[0])
        assert not ours.episode_length_buf.any()


class Twice(Storing):
    """Gives its action as several results, and a constant as another."""

    def reset(self, rng):
        return self._seen(super().reset(rng))

    def step(self, state, action):
        return self._seen(super().step(state, action).replace(reward=action[0]))

    def _seen(self, state):
        return state.replace(obs={"actor": state.obs, "critic": state.obs, "table": self.table})


def test_writing_to_any_tensor_changes_no_other_and_no_state(torch):
    env, actions = VecEnv(Twice(), 2, max_episode_length=2), torch.ones(2, 1)
    tensors, states = [actions, env.episode_length_buf], [env.state]
    for _ in range(3):
        obs, rewards, dones, extras = env.step(actions)
        groups = obs, extras["final_obs"], env.get_observations()
        tensors += [x for group in groups for x in group.values()]
        tensors += [rewards, dones, extras["time_outs"], env.episode_length_buf]
        states.append(env.state)
    held = jax.tree.leaves((states, env._episodes))
    expected = [np.array(x) for x in (*held, *(x.numpy() for x in tensors))]
    for i, tensor in enumerate(tensors):
        tensor.copy_(tensor == 0)
        expected[len(held) + i] = tensor.numpy().copy()
        jax.tree.map(
            np.testing.assert_array_equal, [*held, *(x.numpy() for x in tensors)], expected
        )


def test_tensors_pass_without_copies_and_the_step_is_compiled_once(torch, monkeypatch, caplog):
    env, actions = VecEnv("pendulum", 4), torch.ones(4, 1)
    env.step(actions)
    compiled, seen = env._step, []

    def watched(*arguments):
        seen.extend([arguments[1], result := compiled(*arguments)])
        return result

    monkeypatch.setattr(env, "_step", watched)
    with jax.log_compiles():
        obs, rewards, dones, _ = env.step(actions)
    assert not caplog.records
    addresses = {x.unsafe_buffer_pointer() for x in jax.tree.leaves(seen)}
    assert {x.data_ptr() for x in (actions, obs["policy"], rewards, dones)} <= addresses


def test_a_tensor_of_any_layout_is_read_rightly(torch):
    table = torch.arange(12.0).reshape(3, 4).requires_grad_()
    for tensor in table.T, table[1:], table[:, 1:2], table[1, 1], table[:1].expand(5, 4), table[:0]:
        np.testing.assert_array_equal(_tensors.lent(tensor), tensor.detach().numpy())


@pytest.mark.parametrize(
    "made",
    [
        lambda: VecEnv(envs.create("pendulum", episode_length=10, action_repeat=2, batch_size=3)),
        lambda: VecEnv(wrappers.wrap(envs.Pendulum(), 5), 3),
        lambda: VecEnv(envs.Pendulum(), 3, max_episode_length=5),
    ],
    ids=["created", "wrapped", "bare"],
)
def test_the_time_limit_counts_on_from_what_the_caller_writes(torch, made):
    env = made()
    assert (env.num_envs, env.max_episode_length) == (3, 5)
    env.episode_length_buf = given = torch.tensor([0, 2, 0])
    with torch.inference_mode():
        env.step(torch.zeros(3, 1))
    env.episode_length_buf[2] = 4
    outs = torch.stack([env.step(torch.zeros(3, 1))[3]["time_outs"] for _ in range(4)])
    assert outs.T.nonzero().tolist() == [[0, 3], [1, 1], [2, 0]] and given.tolist() == [0, 2, 0]


def test_pytorch_chooses_a_missing_seed(torch):
    def start(seed):
        torch.manual_seed(seed)
        return VecEnv(envs.Pendulum(), 2).get_observations()["policy"].tolist()

    assert start(0) == start(0) != start(1)


def test_bad_arguments_are_named_and_lose_nothing(torch):
    batch = envs.create("pendulum", batch_size=2)
    with pytest.raises(ValueError, match="a batch of 2, but num_envs is 3"):
        VecEnv(batch, 3)
    with pytest.raises(ValueError, match="NormalizeObservationWrapper over one"):
        VecEnv(wrappers.NormalizeObservationWrapper(batch))
    env = VecEnv(wrappers.NormalizeObservationWrapper(envs.create("pendulum")), 2)
    with pytest.raises(ValueError, match=r"actions must have shape \(2, 1\), got \(2,\)"):
        env.step(torch.zeros(2))
    env.step(torch.zeros(2, 1, dtype=torch.float64))
    assert env.episode_length_buf.tolist() == [1, 1]


@pytest.mark.needs("rsl_rl")
def test_rsl_rls_ppo_learns_to_balance_gymnasiums_pole(torch, tmp_path, capsys):
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    torch.manual_seed(0)
    network = {"class_name": "MLPModel", "hidden_dims": [32, 32], "obs_normalization": True}
    settings = {
        "num_steps_per_env": 24,
        "save_interval": 100,
        "logger": "tensorboard",  # It only writes files.
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "num_mini_batches": 2},
        "actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
    }
    env = VecEnv("inverted_pendulum", 64, max_episode_length=100)
    runner = OnPolicyRunner(env, settings, str(tmp_path))
    runner.logger.git_status_repos.clear()

    def survived():
        policy, theirs = runner.get_inference_policy(), gymnasium.make("InvertedPendulum-v5")
        obs, _ = theirs.reset(seed=0)
        for step in range(100):
            action = policy(TensorDict({"policy": torch.tensor(obs).float()[None]}, [1]))
            obs, _, fell, _, _ = theirs.step(action.detach().numpy()[0])
            if fell:
                return step
        return 100

    assert survived() < 50
    runner.learn(30, init_at_random_ep_len=True)
    assert survived() == 100
    assert np.mean(runner.logger.length_buffer) > 60
    assert "/reward_survive" in capsys.readouterr().out
