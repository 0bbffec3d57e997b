"""MuJoCo Playground's envs through `adapt`, beside the same envs on MJX.

    python benchmarks/playground.py [--envs 1024] [--without-mjx]

Both sides run the same env object in Playground's own training wrappers, under the same random
actions, in one compiled loop. They take turns, each time from the state that their first steps led
to. A step is one of the env, which for Go1 is five timesteps. MJX takes minutes to compile.
"""

import argparse
import time

import jax
import numpy as np
from playground_models import load, wrapper
from timing import cache_no_kernels, header, rate, ratio, row, take_turns

from jumpylite import physics, wrappers
from jumpylite.interop.playground import adapt

GO1 = "Go1JoystickFlatTerrain"
TASKS = GO1, "CheetahRun"
# Enough for the robot to land, and for some to fall.
LEAD_IN = 40


class Loop:
    """`step` in a compiled loop of any length. Calling it takes `args.steps` from `start`."""

    def __init__(self, step, start, action_size, args):
        shape = LEAD_IN, args.envs, action_size
        self.actions = jax.device_put(np.random.default_rng(0).uniform(-1, 1, shape).astype("f"))
        self.start, self.args = start, args

        def run(state, actions, count):
            return jax.lax.fori_loop(0, count, lambda i, s: step(s, actions[i % LEAD_IN]), state)

        self.run = jax.jit(run)

    def after(self, count):
        return jax.block_until_ready(self.run(self.start, self.actions, count))

    def __call__(self):
        self.after(self.args.steps)
        return self.args.steps * self.args.envs


def started(env, args, prepare=lambda env: env, wrap=wrapper.wrap_for_brax_training):
    """A loop over the wrapped env, and the seconds to its first reset and step."""
    keys = jax.random.split(jax.random.PRNGKey(0), args.envs)
    began = time.perf_counter()
    batch = wrap(prepare(env))
    loop = Loop(batch.step, jax.jit(batch.reset)(keys), env.action_size, args)
    loop.after(1)
    seconds = time.perf_counter() - began
    loop.env, loop.start = batch.unwrapped, loop.after(LEAD_IN)
    return loop, seconds


def physics_alone(whole, backend, args):
    """Go1's physics, with the fields and the controls that the env has."""
    env, sys = whole.env, whole.env.sys

    def step(data, action):
        targets = env._default_pose + action * env._config.action_scale
        return physics.step(sys, data, targets, env.n_substeps, backend)

    data = physics.State(whole.start.data._fields, whole.start.data._links)
    return Loop(jax.vmap(step), data, env.action_size, args)


def parts_of_go1(whole, args):
    """Loops that each do more of Go1's work than the one before."""
    step = jax.vmap(whole.env.step)

    def without_rewards(state, action):  # XLA drops what is not used.
        return step(state, action).replace(reward=state.reward, metrics=state.metrics)

    return {
        "physics": physics_alone(whole, "auto", args),
        "observations, noise and commands": Loop(without_rewards, whole.start, 12, args),
        "rewards": Loop(step, whole.start, 12, args),
        "Playground's wrappers": whole,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=20, help="in one call of a loop")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn, at least")
    parser.add_argument("--without-mjx", action="store_true")
    args = parser.parse_args()
    cache_no_kernels()

    # Go1 comes first, and our side before MJX's, so that nothing has been warmed up for us.
    runs, waits = {}, {}
    for name in TASKS:
        env = load(name)
        runs[name], waits[name] = started(env, args, adapt)
        if not args.without_mjx:
            runs[name, "mjx"], waits[name, "mjx"] = started(env, args)
    parts = parts_of_go1(runs[GO1], args)
    runs |= {name: loop for name, loop in parts.items() if loop is not runs[GO1]}
    runs["C engine"] = physics_alone(runs[GO1], "mujoco", args)
    runs["wrap"], _ = started(runs[GO1].env, args, wrap=wrappers.wrap)
    rates = take_turns(runs, args.rounds, args.seconds)
    rates["Playground's wrappers"] = rates[GO1]

    header(f"Playground, {args.envs:,} envs", "what", "engine", "adapted", "peer", "ratio")
    rows = [(f"{name}, steps/s beside MJX", name, (name, "mjx")) for name in TASKS]
    rows.append(("Go1's physics, steps/s beside the C engine", "physics", "C engine"))
    for title, ours, theirs in rows:
        engine, peer = runs[ours if ours in TASKS else GO1].env.backend, ("-", "-")
        if theirs in rates:
            peer = rate(rates[theirs]), f"{ratio(rates[ours], rates[theirs]):.1f}x"
        row(title, engine, rate(rates[ours]), *peer)
    for name in TASKS:
        ours, theirs = waits[name], waits.get((name, "mjx"))
        peer = (f"{theirs:.1f}", f"{theirs / ours:.1f}x") if theirs else ("-", "-")
        title = f"{name}, seconds to the first reset and step beside MJX"
        row(title, runs[name].env.backend, f"{ours:.1f}", *peer)

    header("Where a step of Go1 goes", "part", "µs for each env", "share")
    times = {name: 1e6 / values for name, values in rates.items()}

    def part(title, extra):  # Within each round, because a machine's speed drifts.
        row(title, f"{np.median(extra):.1f}", f"{np.median(extra / times[GO1]):.0%}")

    before = 0
    for name in parts:
        part(name, times[name] - before)
        before = times[name]
    part("`wrappers.wrap` in their place", times["wrap"] - times["rewards"])


if __name__ == "__main__":
    main()
