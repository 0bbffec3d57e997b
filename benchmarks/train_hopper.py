"""Train hopper with brax's PPO, then score the policy here and in Gymnasium's own Hopper-v5.

    python benchmarks/train_hopper.py

Training stops at the first evaluation that clears the target with a margin. Both scores are then
taken on new episodes. The exit status is 1 if ours is below the target or theirs is 10% off it.
"""

import argparse
import contextlib
import functools
import sys
import time

import gymnasium
import jax
import numpy as np
from brax.training.agents.ppo import networks, train

from jumpylite import envs, wrappers
from jumpylite.interop.brax import trainer_compat

# Physics costs more than a small network does, so every sample is used for many updates.
PPO = {
    "num_envs": 32,
    "unroll_length": 32,
    "batch_size": 8,
    "num_minibatches": 16,
    "num_updates_per_batch": 10,
    "learning_rate": 1e-3,
    "discounting": 0.99,
    "gae_lambda": 0.95,
    "clipping_epsilon": 0.2,
    "entropy_cost": 1e-3,
    "reward_scaling": 0.1,
    "max_grad_norm": 0.5,
    "normalize_observations": True,
    "network_factory": functools.partial(
        networks.make_ppo_networks,
        policy_hidden_layer_sizes=(64, 64),
        value_hidden_layer_sizes=(64, 64),
    ),
}
STEPS_PER_EVALUATION = 10 * 4096
# The evaluation that stops the training is the best so far, and so tends to be lucky.
MARGIN = 1.1


class Reached(Exception):
    """brax's trainer has no other way to stop early."""


def learn(target, max_steps, seed):
    """Return the deterministic policy, and the number of steps that it was trained on."""
    latest = {}

    def keep(steps, make_policy, params):
        latest.update(steps=steps, policy=make_policy(params, deterministic=True))

    def report(steps, metrics):
        score = metrics["eval/episode_reward"]
        print(f"{steps:>9,} steps  return {score:5.0f}", flush=True)
        if steps and score >= MARGIN * target:
            raise Reached

    with trainer_compat(), contextlib.suppress(Reached):
        train.train(
            envs.get_environment("hopper"),
            wrap_env_fn=wrappers.wrap,
            episode_length=1000,
            num_timesteps=max_steps,
            num_evals=1 + max(max_steps // STEPS_PER_EVALUATION, 1),
            num_eval_envs=8,
            deterministic_eval=True,
            policy_params_fn=keep,
            progress_fn=report,
            seed=seed,
            **PPO,
        )
    return jax.jit(lambda obs: latest["policy"](obs, None)[0]), latest["steps"]


def returns(env_id, policy, episodes):
    """The return of the first episode of each of `episodes` envs."""
    env = gymnasium.make_vec(env_id, episodes)
    obs, _ = env.reset(seed=0)
    totals, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():
        obs, reward, terminated, truncated, _ = env.step(np.asarray(policy(obs)))
        totals += reward * running
        running &= ~(terminated | truncated)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", type=float, default=1500)
    parser.add_argument("--max-steps", type=int, default=50 * STEPS_PER_EVALUATION)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    wall, cpu = time.perf_counter(), time.process_time()
    policy, steps = learn(args.target, args.max_steps, args.seed)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"Trained on {steps:,} steps in {wall:.0f} s ({cpu:.0f} s of CPU), compiling included.")

    means = []
    for env_id in ("jumpylite.interop.gymnasium:jumpylite/hopper-v0", "Hopper-v5"):
        scores = returns(env_id, policy, args.episodes)
        means.append(scores.mean())
        print(
            f"{env_id.rpartition(':')[2]}: return {scores.mean():.0f}, "
            f"standard deviation {scores.std():.0f}, over {args.episodes} episodes"
        )
    ours, theirs = means
    return int(ours < args.target or abs(theirs - ours) > 0.1 * ours)


if __name__ == "__main__":
    sys.exit(main())
