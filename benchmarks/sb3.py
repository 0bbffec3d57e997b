"""Stable-Baselines3's collecting of steps, on our `make_vec_env` and on its own with Gymnasium.

    python benchmarks/sb3.py

It needs the extra `sb3`. PPO has its default networks and does not learn, so its actions are about
random, and episodes end often. `collect_rollouts` includes the policy and filling the buffer.
"""

import argparse

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import env_util
from stable_baselines3.common.callbacks import CallbackList
from timing import header, rate, ratio, row, take_turns

from jumpylite.interop import sb3

STEPS = 32


def collecting(env):
    model, callback = PPO("MlpPolicy", env, n_steps=STEPS, seed=0, device="cpu"), CallbackList([])
    model.learn(0, callback)  # Resets the env, and prepares the callback.

    def run():
        model.collect_rollouts(env, callback, model.rollout_buffer, STEPS)
        return STEPS * env.num_envs

    return run


def stepping(env):
    space = env.action_space
    shape = STEPS, env.num_envs, *space.shape
    actions = np.random.default_rng(0).uniform(space.low, space.high, shape).astype(space.dtype)
    env.reset()
    return lambda: sum(len(env.step(x)[1]) for x in actions)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--task", default="Ant-v5")
    parser.add_argument("--envs", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn, at least")
    args = parser.parse_args()
    both = [module.make_vec_env(args.task, args.envs, seed=0) for module in (sb3, env_util)]

    def measure(name, make):
        runs = dict(enumerate(map(make, both)))
        ours, theirs = take_turns(runs, args.rounds, args.seconds).values()
        row(name, rate(ours), rate(theirs), f"{ratio(ours, theirs):.1f}")

    title = f"Stable-Baselines3, {args.envs} envs of {args.task}"
    header(title, "", "ours, steps/s", "its own on Gymnasium, steps/s", "ratio")
    measure("PPO's `collect_rollouts`", collecting)
    torch.set_num_threads(1)
    measure("the same, with PyTorch on one thread", collecting)
    measure("`step` alone", stepping)


if __name__ == "__main__":
    main()
