"""Sweeps, shards and policies as a release stores them.

`python -m tests.rollouts.data.released` writes them, and must run with the release's `jumpylite`.
The sweeps have built-in policies, because a user's function is known by its bytecode, which changes
with the version of Python.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

import jumpylite as jp
from jumpylite import rollouts
from tests.rollouts.data.samples import counting_episodes

FOLDER = Path(__file__).parent / "released_v1"
KEY = jp.random.PRNGKey(0)
TASKS = (
    "pendulum inverted_pendulum inverted_double_pendulum reacher pusher swimmer hopper walker2d "
    "halfcheetah ant humanoid humanoidstandup"
)
NETWORK = rollouts.load(Path(__file__).parent / "policy_v1.npz")
POLICIES = {
    "network": NETWORK.with_transforms(rollouts.ClipObs(-5, 5), rollouts.RescaleAction(-2, 2)),
    "replay": rollouts.replay_policy(np.ones((2, 1))),
    "uniform": rollouts.random_policy(SimpleNamespace(action_size=1)),
}
SWEEPS = {task: (task, None) for task in TASKS.split()}
SWEEPS |= {name: ("pendulum", policy) for name, policy in POLICIES.items()}


def short_sweep(env, policy, out, lengths=(3,)):
    options = {"episode_length": rollouts.Range(lengths)}
    return rollouts.sweep(env, policy, KEY, options, n_episodes=2, out=out, progress=False)


def damping(gain):
    """A policy with a function of its own, so that its file holds only the arrays."""
    return rollouts.Policy(lambda params, obs, key: -params["gain"] * obs, {"gain": gain})


if __name__ == "__main__":
    for name, (env, policy) in SWEEPS.items():
        short_sweep(env, policy, FOLDER / name).table()
    for name, policy in (POLICIES | {"damping": damping(2.0)}).items():
        policy.save(FOLDER / "policies" / f"{name}.npz")
    for episodes in (counting_episodes([2, 3]), counting_episodes([1, 4], first=5)):
        rollouts.save_shard(episodes, FOLDER / "shards", split="eval", epoch=3, temperature=0.1)
