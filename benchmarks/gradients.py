"""What the gradient of a 16-step return by its actions costs, for 256 envs.

    python benchmarks/gradients.py [TASK ...] [--mjx [TASK ...]]

MJX has a reverse mode only with one iteration of its solver. So that it compiles within minutes, it
also gets Euler's integrator and no wrappers, and our engine runs that "light" env beside it. Each
row has a process of its own, so that the time to the first gradient counts all from making the env.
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
LIGHT = {"opt.iterations": 1, "opt.ls_iterations": 4, "opt.integrator": 0}


def make(task, way, num_envs):
    """The function that steps a batch, its first state, and the range of its actions."""
    key = jax.random.PRNGKey(0)
    if way == "simd":
        env = envs.create(task, batch_size=num_envs, backend="simd")
        return env.step, jax.jit(env.reset)(key), env.action_range
    ours, env = (envs.get_environment(task, backend=x) for x in ("simd", way.split(",")[0]))
    ours.sys = env.sys = env.sys.tree_replace(LIGHT)
    state = jax.jit(jax.vmap(ours.reset))(jax.random.split(key, num_envs))
    return jax.vmap(env.step), state, env.action_range


def measure(task, way, num_envs, seconds):
    """The figures of one row."""
    began = time.perf_counter()
    advance, state, (low, high) = make(task, way, num_envs)

    def run(actions, state):
        def step(state, action):
            state = advance(state, action)
            return state, state.reward

        state, rewards = jax.lax.scan(step, state, actions)
        return rewards.sum(), state

    actions = np.random.default_rng(0).uniform(low, high, (STEPS, num_envs, len(low)))
    actions = actions.astype(np.float32)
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
    rates = timing.take_turns(runs, 1 if way == "mjx, light" else 5, seconds)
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
    parser.add_argument("--seconds", type=float, default=0.4, help="of each timed round")
    parser.add_argument("--patience", type=float, default=170, help="seconds for one row")
    parser.add_argument("--row", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    timing.cache_no_kernels()
    if args.row:
        print(json.dumps(measure(*args.row, args.num_envs, args.seconds)))
        return
    columns = ["task", "engine", "rollout, ms", "gradient, ms", "in rollouts", "XLA's scratch, MiB"]
    columns += ["in states a step", "first gradient, s", "envs with a finite gradient"]
    timing.header(f"Gradients, {args.num_envs} envs, {STEPS} steps", *columns)
    rows = [(task, "simd") for task in args.tasks]
    rows += [(task, way) for task in args.mjx for way in ("simd, light", "mjx, light")]
    for task, way in rows:
        command = [sys.executable, *sys.argv, "--row", task, way]
        try:
            output = subprocess.check_output(command, text=True, timeout=args.patience)
            timing.row(f"`{task}`", way, *json.loads(output.splitlines()[-1]))
        except subprocess.TimeoutExpired:
            timing.row(f"`{task}`", way, f"no result in {args.patience:g} s", *[""] * 6)


if __name__ == "__main__":
    main()
