"""hydrax's controllers, unchanged, on MJX and within `mjx.redirect()`.

    python benchmarks/hydrax_plans.py CHECKOUT [--tasks walker crane] | python benchmarks/publish.py

CHECKOUT is one of github.com/vincekurtz/hydrax, whose dependencies must be installed. Each task
has the controller of hydrax's own example. HumanoidMocap is left out, as it downloads its motion.
Each side runs in a new process, with no cache of compiled code. Each finished pair is appended to
`--results` and is not run again, so the benchmark can be done in pieces. The table shows all the
pairs in that file, so delete it to measure afresh.
"""

import argparse
import contextlib
import importlib
import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import timing
from mujoco import mjx

from jumpylite.interop.mjx import redirect

# The class, then the samples, randomizations, noise, horizon in seconds, knots and spline.
TASKS = {
    "pendulum": ("Pendulum", 32, 1, 0.1, 1.0, 11, "zero"),
    "particle": ("Particle", 16, 10, 0.1, 0.25, 11, "zero"),
    "cart_pole": ("CartPole", 128, 1, 0.3, 1.0, 4, "cubic"),
    "double_cart_pole": ("DoubleCartPole", 1024, 1, 0.3, 1.0, 4, "cubic"),
    "crane": ("Crane", 8, 32, 0.05, 0.8, 3, "zero"),
    "walker": ("Walker", 128, 1, 0.5, 0.6, 5, "zero"),
    "pusht": ("PushT", 128, 4, 0.4, 0.5, 6, "zero"),
    "cube": ("CubeRotation", 32, 32, 0.2, 0.25, 4, "zero"),
    "humanoid_standup": ("HumanoidStandup", 128, 4, 0.3, 0.6, 4, "zero"),
}


def measure(name, seconds, stack, side):
    """Seconds to the first plan and for each later one, and the first rollouts' median cost."""
    # Importing hydrax sets up a cache and compiles, after which JAX ignores this setting.
    jax.config.update("jax_enable_compilation_cache", False)
    from hydrax.algs import MPPI, PredictiveSampling

    kind, *settings = TASKS[name]
    names = "num_samples num_randomizations noise_level plan_horizon num_knots spline_type"
    settings = dict(zip(names.split(), settings, strict=True))
    make = getattr(importlib.import_module(f"hydrax.tasks.{name}"), kind)
    jax.block_until_ready(jax.numpy.zeros(1))

    start = time.perf_counter()
    if side == "ours":
        stack.enter_context(redirect())
    task = make()
    if name == "humanoid_standup":
        controller = MPPI(task, temperature=0.1, **settings)
    else:
        controller = PredictiveSampling(task, **settings)
    # Some tasks' own make_data passes a size that MJX 4.2 does not take.
    data, params = mjx.make_data(task.mj_model, impl="jax"), controller.init_params()
    if name == "humanoid_standup":
        data = data.replace(qpos=task.qstand.at[3:7].set(np.array([0.7, 0, -0.7, 0])))
    if name == "pusht":
        data = data.replace(qpos=jax.numpy.array([0.1, 0.1, 1.3, 0, 0]))
    # On MJX, a jitted plan would compile again when it is given its own result.
    plan = jax.jit(controller.optimize).lower(data, params).compile()
    params, rollouts = jax.block_until_ready(plan(data, params))
    first, cost = time.perf_counter() - start, float(np.nanmedian(np.sum(rollouts.costs, axis=1)))

    times = []
    while not times or sum(times) < seconds:  # A plan that takes longer is timed once.
        start = time.perf_counter()
        params, _ = jax.block_until_ready(plan(data, params))
        times.append(time.perf_counter() - start)
    return first, float(np.median(times)), cost


def table(pairs):
    plans, starts = ("plan, ms", "MJX, ms", "speed-up"), ("first plan, s", "MJX, s", "speed-up")
    timing.header("hydrax on MJX and on ours", "task", *plans, *starts, "cost over MJX's")
    gains = []
    for pair in pairs:
        ours, theirs = np.array(pair["ours"]), np.array(pair["mjx"])
        gains.append(gain := theirs / ours)
        plans = f"{1000 * ours[1]:,.2f}", f"{1000 * theirs[1]:,.1f}", f"{gain[1]:.1f}x"
        starts = f"{ours[0]:.1f}", f"{theirs[0]:.1f}", f"{gain[0]:.1f}x"
        timing.row(pair["task"], *plans, *starts, f"{1 / gain[2]:.3f}")
    first, plan, _ = np.exp(np.log(gains).mean(axis=0))
    timing.row("geometric mean", "", "", f"{plan:.1f}x", "", "", f"{first:.1f}x", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout")
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--seconds", type=float, default=2.0, help="of planning, on each side")
    parser.add_argument("--side", choices=["mjx", "ours"], help="measure only this, as JSON")
    parser.add_argument("--results", type=Path, default=Path("build/hydrax.jsonl"))
    arguments = parser.parse_args()
    timing.cache_no_kernels()
    if arguments.side:
        sys.path.insert(0, arguments.checkout)
        for name in arguments.tasks:
            with contextlib.ExitStack() as stack:
                found = measure(name, arguments.seconds, stack, arguments.side)
            print(json.dumps(found), flush=True)
        return

    def measured(name, side):
        options = ["--tasks", name, "--side", side, "--seconds", str(arguments.seconds)]
        command = [sys.executable, __file__, arguments.checkout, *options]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        print(name, side, last := output.splitlines()[-1], file=sys.stderr)
        return json.loads(last)

    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    arguments.results.touch()
    pairs = {x["task"]: x for x in map(json.loads, arguments.results.read_text().splitlines())}
    for name in arguments.tasks:
        if name not in pairs:
            pairs[name] = {"task": name} | {side: measured(name, side) for side in ("ours", "mjx")}
            with arguments.results.open("a") as file:
                print(json.dumps(pairs[name]), file=file)
    table([pairs[name] for name in TASKS if name in pairs])


if __name__ == "__main__":
    main()
