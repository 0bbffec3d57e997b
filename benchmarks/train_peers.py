"""The peers of `train.py`, each with the settings that its makers publish for the task.

python benchmarks/train_peers.py PEER TASK GOAL SECONDS EPISODES
"""

import contextlib
import json
import sys
import time

import numpy as np
from contenders import GYMNASIUM_IDS
from train import acting, score

from jumpylite import envs, wrappers

# From notebooks/training.ipynb in google/brax. It trains hopper and walker2d with SAC, so those two
# get the settings that MuJoCo Playground gives brax's PPO for its own hopper and walker.
BRAX_NAMES = (
    "reward_scaling unroll_length num_updates_per_batch discounting learning_rate entropy_cost "
    "num_envs batch_size"
)
BRAX = {
    "hopper": (10, 30, 16, 0.995, 1e-3, 1e-2, 2048, 1024),
    "walker2d": (10, 30, 16, 0.995, 1e-3, 1e-2, 2048, 1024),
    "halfcheetah": (1, 20, 8, 0.95, 3e-4, 1e-3, 2048, 512),
    "ant": (10, 5, 4, 0.97, 3e-4, 1e-2, 4096, 2048),
    "humanoid": (0.1, 10, 8, 0.97, 3e-4, 1e-3, 2048, 1024),
}
# From hyperparams/ppo.yml in DLR-RM/rl-baselines3-zoo, which leaves the ant at the defaults. Each
# task has one env, with normalized observations and rewards.
SB3_NAMES = (
    "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm vf_coef"
)
SB3 = {
    "hopper": (32, 0.999, 9.80828e-5, 0.00229519, 0.2, 5, 0.99, 0.7, 0.835671),
    "walker2d": (32, 0.99, 5.05041e-5, 0.000585045, 0.1, 20, 0.95, 1, 0.871923),
    "halfcheetah": (64, 0.98, 2.0633e-5, 0.000401762, 0.1, 20, 0.92, 0.8, 0.58096),
    "humanoid": (256, 0.95, 3.56987e-5, 0.00238306, 0.3, 5, 0.9, 2, 0.431892),
}
SECONDS_BETWEEN_SCORES = 30


class Finished(Exception):
    """brax's trainer has no other way to stop early."""


class Referee:
    """Scores a learner now and then, with the clock stopped, and ends the run."""

    def __init__(self, task, goal, seconds, episodes):
        self.task, self.goal, self.limit, self.episodes = task, goal, seconds, episodes
        self.curve, self.updated = [], None

    def start(self):
        """Start the clock, which for our learner too does not count the imports."""
        self.began = time.perf_counter()

    def __call__(self, steps, make_act):
        """Called after each update. The last is the one that leaves no time for another like it."""
        seconds = time.perf_counter() - self.began
        # The first update includes compiling, so it says nothing about the length of the next.
        over = 2 * seconds - (self.updated or seconds) >= self.limit
        self.updated = seconds
        last = self.curve[-1]["seconds"] if self.curve else 0
        if seconds < last + SECONDS_BETWEEN_SCORES and not over:
            return
        found = score(self.task, make_act(), self.episodes)
        self.curve.append({"seconds": seconds, "steps": int(steps), "return": found})
        print(self.curve[-1], file=sys.stderr)
        if found >= self.goal or over:
            raise Finished
        self.began = time.perf_counter() - seconds


def brax(task, referee):
    from brax.training.agents.ppo import train

    from jumpylite.interop.brax import to_policy, trainer_compat

    referee.start()
    settings = dict(zip(BRAX_NAMES.split(), BRAX[task], strict=True), num_minibatches=32)
    env, updates = wrappers.RescaleActionWrapper(envs.get_environment(task)), 10_000

    def report(steps, make_policy, params):
        if steps:
            referee(steps, lambda: acting(to_policy(make_policy, params).with_wrappers(env)))

    with trainer_compat():
        train.train(
            env,
            wrap_env_fn=wrappers.wrap,
            episode_length=1000,
            normalize_observations=True,
            num_timesteps=updates * 32 * settings["batch_size"] * settings["unroll_length"],
            num_evals=updates + 1,  # So that it reports after each update.
            run_evals=False,
            policy_params_fn=report,
            **settings,
        )


def sb3(task, referee):
    import envpool
    import gymnasium
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    class OneOfEnvPool(gymnasium.Env):
        def __init__(self):
            self.pool = envpool.make_gymnasium(GYMNASIUM_IDS[task], num_envs=1, seed=0)
            like = gymnasium.make(GYMNASIUM_IDS[task])
            self.observation_space, self.action_space = like.observation_space, like.action_space

        def reset(self, **_):
            return self.pool.reset()[0][0], {}

        def step(self, action):
            return *(x[0] for x in self.pool.step(action[None].astype(np.float64))[:4]), {}

    referee.start()
    settings = {}
    if task in SB3:
        settings = dict(zip(SB3_NAMES.split(), SB3[task], strict=True), n_steps=512)
    if task in ("hopper", "halfcheetah", "humanoid"):
        network = {"activation_fn": torch.nn.ReLU, "net_arch": [256, 256]}
        settings["policy_kwargs"] = {"log_std_init": -2, "ortho_init": False, **network}
    torch.set_num_threads(1)  # As in EnvPool's own example for Stable-Baselines3.
    env = VecNormalize(DummyVecEnv([OneOfEnvPool]), gamma=settings.get("gamma", 0.99))
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **settings)

    def act(obs):
        return model.predict(env.normalize_obs(obs), deterministic=True)[0]

    while True:
        model.learn(model.n_steps, reset_num_timesteps=False)
        referee(model.num_timesteps, lambda: act)


if __name__ == "__main__":
    name, task, goal, seconds, episodes = sys.argv[1:]
    referee = Referee(task, float(goal), float(seconds), int(episodes))
    with contextlib.suppress(Finished):
        {"brax": brax, "sb3": sb3}[name](task, referee)
    print(json.dumps(referee.curve[-1] | {"goal": referee.goal, "curve": referee.curve}))
