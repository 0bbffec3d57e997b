"""brax's own envs: steps/s through `adapt`, beside brax on MJX.

    python benchmarks/brax_adapt.py [NAME ...]

Both sides run the same env object inside brax's own training wrappers, under random actions, in
one compiled scan. The rounds alternate between the sides, and the table has the medians.
"""

import argparse
import statistics
import time
import warnings

import brax.envs
import jax
from timing import cache_no_kernels, header, row

from jumpylite.interop.brax import adapt

NAMES = ("hopper", "halfcheetah", "ant", "humanoid")


def timer(env, num_envs, steps):
    """Return a function that runs `steps` more steps and gives the rate."""
    env = brax.envs.training.wrap(env)

    def step(state, key):
        action = jax.random.uniform(key, (num_envs, env.action_size), minval=-1, maxval=1)
        return env.step(state, action), None

    run = jax.jit(lambda state, key: jax.lax.scan(step, state, jax.random.split(key, steps))[0])
    key = jax.random.PRNGKey(0)
    state = jax.jit(env.reset)(jax.random.split(key, num_envs))

    def rate():
        nonlocal state, key
        key, actions = jax.random.split(key)
        start = time.perf_counter()
        state = jax.block_until_ready(run(state, actions))
        return num_envs * steps / (time.perf_counter() - start)

    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    cache_no_kernels()
    warnings.filterwarnings("ignore", "Brax System")

    columns = "adapted, steps/s", "brax on MJX, steps/s", "ratio"
    columns += "first run adapted, s", "first run on MJX, s"
    header(f"brax's envs, {args.envs} of each", "env", *columns)
    ratios = []
    for name in args.names:
        env = brax.envs.get_environment(name, backend="mjx")
        sides, waits = [], []
        for prepare in (adapt, lambda env: env):
            start = time.perf_counter()
            sides.append(timer(prepare(env), args.envs, args.steps))
            sides[-1]()
            waits.append(f"{time.perf_counter() - start:.1f}")
        rounds = [[rate() for rate in sides] for _ in range(args.rounds)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(ours / theirs)
        row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ratios[-1]:.1f}", *waits)
    row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.1f}", "", "")


if __name__ == "__main__":
    main()
