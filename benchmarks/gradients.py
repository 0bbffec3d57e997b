"""What the gradient of a 16-step return by its actions costs, for 256 envs.

    python benchmarks/gradients.py [TASK ...] [--mjx [TASK ...]]

MJX has a reverse mode only with one iteration of its solver, so its rows are of that model. It
compiles for minutes, and by default runs only hopper. Each row has a process of its own, so that
the time to the first gradient counts everything from making the env.
"""

import argparse
import json
import subprocess
import sys
import time

import jax
import numpy as np
import timing

from jumpylite import envs

STEPS = 16
# The engine and the changes to the model, for each row.
WAYS = {
    "simd": ("simd", {}),
    "MJX, one iteration": ("mjx", {"opt.iterations": 1, "opt.ls_iterations": 4}),
}


def measure(task, way, num_envs, seconds):
    """The figures of one row."""
    began = time.perf_counter()
    backend, changes = WAYS[way]
    env = envs.create(task, batch_size=num_envs, backend=backend)
    if changes:
        env.sys = env.sys.tree_replace(changes)

    def run(actions, state):
        def step(state, action):
            state = env.step(state, action)
            return state, state.reward

        state, rewards = jax.lax.scan(step, state, actions)
        return rewards.sum(), state

    shape = STEPS, num_envs, env.action_size
    actions = np.random.default_rng(0).uniform(*env.action_range, shape).astype(np.float32)
    state = jax.jit(env.reset)(jax.random.PRNGKey(0))
    gradient = jax.jit(jax.grad(run, has_aux=True)).lower(actions, state).compile()
    # The timed steps start where these end, by when the bodies have reached the ground.
    _, state = jax.block_until_ready(gradient(actions, state))
    first = time.perf_counter() - began

    def once(function):
        def call():
            jax.block_until_ready(function(actions, state))
            return 1

        return call

    runs = {"forward": once(jax.jit(run)), "gradient": once(gradient)}
    rates = timing.take_turns(runs, 7 if backend == "simd" else 1, seconds)
    kept = gradient.memory_analysis().temp_size_in_bytes
    return (
        *(f"{1000 / np.median(rate):,.1f}" for rate in rates.values()),
        f"{timing.ratio(rates['forward'], rates['gradient']):.1f}",
        f"{kept / 2**20:,.1f}",
        f"{kept / (STEPS * sum(x.nbytes for x in jax.tree.leaves(state))):.2f}",
        f"{first:.1f}",
        f"{np.isfinite(gradient(actions, state)[0]).all(axis=(0, 2)).mean():.0%}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=["hopper", "ant", "humanoid"], metavar="TASK")
    parser.add_argument("--mjx", nargs="*", default=["hopper"], metavar="TASK")
    parser.add_argument("--num-envs", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each timed round")
    parser.add_argument("--row", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.row:
        print(json.dumps(measure(*args.row, args.num_envs, args.seconds)))
        return
    columns = ["task", "engine", "rollout, ms", "gradient, ms", "in rollouts", "XLA's scratch, MiB"]
    columns += ["in states a step", "first gradient, s", "envs with a finite gradient"]
    timing.header(f"{args.num_envs} envs, {STEPS} steps, JAX {jax.__version__}", *columns)
    for way, tasks in zip(WAYS, (args.tasks, args.mjx), strict=True):
        for task in tasks:
            command = [sys.executable, *sys.argv, "--row", task, way]
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            timing.row(f"`{task}`", way, *json.loads(output.splitlines()[-1]))


if __name__ == "__main__":
    main()
