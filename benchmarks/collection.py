"""What `collect`, the training views, `evaluate` and `find_first` cost, in time and in memory.

    python benchmarks/collection.py [--scale 0.1] [lengths hopper scaling memory evaluate search]

Each figure is a ratio to a peer in the same run. Times are medians of rounds
that alternate between the sides. Memory is the resident size of a fresh process, read from Linux's
/proc, above its size after a small warm-up call.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import pathlib
import re
import statistics
import time

import jax
from timing import header, row

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import (
    Policy,
    collect,
    evaluate,
    find_first,
    padded,
    random_policy,
    rollout,
    transitions,
)

NUM_ENVS = 256
MIB = 2**20


def medians(rounds, *functions):
    """The median seconds of each function, after one call to compile it."""
    times = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, seconds in zip(functions, times, strict=True):
            start = time.perf_counter()
            jax.block_until_ready(function())
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds[1:]) for seconds in times]


def pendulum(length):
    """The cheapest task, on which the overheads show most. Only the time limit ends an episode."""
    env = envs.create("pendulum", episode_length=length, batch_size=NUM_ENVS)
    return env, random_policy(env), jax.random.PRNGKey(0)


def recurrent(memory, obs, key):
    memory = jp.tanh(0.9 * memory + obs)
    return memory[..., :1], memory


def lengths(args):
    steps = NUM_ENVS * 1000 * max(1, round(4 * args.scale))

    def job(length, with_memory=False):
        env, policy, key = pendulum(length)
        policy = Policy(recurrent, memory=jp.zeros(3)) if with_memory else policy
        view = functools.partial(padded, boundary=32) if with_memory else transitions
        return lambda: view(collect(env, policy, key, n_trajectories=steps // length))

    long, *short = medians(args.rounds, job(1000), job(2), job(10), job(61, with_memory=True))
    row(
        "`collect` with views, for episodes of 1,000 steps",
        f"{1e9 * long / steps:.0f} ns a step",
    )
    for name, seconds in zip(("2", "10", "61 with memory and padding"), short, strict=True):
        row(f"the same for episodes of {name}", f"{seconds / long:.2f} times that")


def hopper(args):
    env = envs.create("hopper", batch_size=NUM_ENVS)
    policy, key = random_policy(env), jax.random.PRNGKey(0)
    num_steps = round(1000 * args.scale)
    steps = NUM_ENVS * num_steps
    plain, whole = medians(
        args.rounds,
        lambda: rollout(env, policy, key, num_steps),
        lambda: collect(env, policy, key, n_observations=steps),
    )
    row(
        f"speed of `collect` on hopper, {steps:,} steps",
        f"{plain / whole:.0%} of `rollout`'s",
    )


def scaling(args):
    count = round(50_000 * args.scale)
    run = functools.partial(collect, *pendulum(10))
    few, many = medians(
        args.rounds, lambda: run(n_trajectories=count), lambda: run(n_trajectories=10 * count)
    )
    row(f"time for ten times {count:,} episodes", f"{many / few:.1f} times")


def resident(field="VmRSS"):
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", status)[1])


def peak_during(function):
    """The result of `function()`, and the most bytes that it added to the process."""
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Forgets this process's earlier peak.
    before = resident()
    return function(), resident("VmHWM") - before


def in_fresh_process(function, *args):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *args).result()


def collect_peak(length, steps):
    run = functools.partial(collect, *pendulum(length))
    run(n_trajectories=1)
    episodes, peak = peak_during(lambda: run(n_trajectories=steps // length))
    return peak, sum(getattr(x, "nbytes", 0) for x in jax.tree.leaves(vars(episodes)))


def memory(args):
    for length in (2, 1000):
        peak, returned = in_fresh_process(collect_peak, length, round(8e6 * args.scale))
        what = f"peak memory for {returned / MIB:.0f} MiB of episodes of {length:,} steps"
        row(what, f"{peak / returned:.2f} times that")


def evaluate_peak(length):
    run = functools.partial(evaluate, *pendulum(None), NUM_ENVS)
    run(max_timestep=1)
    return peak_during(lambda: run(max_timestep=length))[1]


def evaluation(args):
    for length in (round(3000 * args.scale), round(30_000 * args.scale)):
        peak = in_fresh_process(evaluate_peak, length)
        row(f"peak memory of `evaluate`, {NUM_ENVS * length:,} steps", f"{peak / MIB:.1f} MiB")


def search_peak(num_steps):
    env = envs.create("ant", batch_size=1024)
    run = functools.partial(find_first, env, random_policy(env), jax.random.PRNGKey(0))
    run(1)
    state = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))
    return peak_during(lambda: run(num_steps))[1], size


def search(args):
    for name in ("pendulum", "hopper", "ant"):
        env = envs.create(name, batch_size=NUM_ENVS)
        job = env, random_policy(env), jax.random.PRNGKey(0), round(1000 * args.scale)
        assert find_first(*job) is None  # Or it would take fewer steps than the rollout.
        sides = (functools.partial(function, *job) for function in (rollout, find_first))
        plain, found = medians(args.rounds, *sides)
        row(f"`find_first` on {name}", f"{found / plain:.2f} rollouts")
    for num_steps in (round(100 * args.scale), round(1000 * args.scale)):
        peak, size = in_fresh_process(search_peak, num_steps)
        what = f"peak memory of `find_first`, {num_steps:,} steps of 1,024 ants"
        row(what, f"{peak / size:.1f} states")


PARTS = {
    "lengths": lengths,
    "hopper": hopper,
    "scaling": scaling,
    "memory": memory,
    "evaluate": evaluation,
    "search": search,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of work")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for name in args.parts or PARTS:
        if name not in PARTS:
            parser.error(f"there is no part {name!r}")
    header(f"Collecting, {NUM_ENVS} envs", "what", "measured")
    for name in args.parts or PARTS:
        PARTS[name](args)


if __name__ == "__main__":
    main()
