"""What fresh starts cost under `wrappers.wrap`, with episodes that end at different steps.

    python benchmarks/resets.py [--envs 1024]

Each stack steps the same task under the same random actions, in one compiled loop. The episodes
start at ages spread evenly over the time limit, as they come to be in training.
"""

import argparse

import jax
import numpy as np
from playground_models import load
from timing import header, ratio, row, take_turns

from jumpylite import envs, wrappers
from jumpylite.interop.playground import adapt

LIMIT, STEPS, LEAD_IN = 250, 20, 3
GO1 = "Go1JoystickFlatTerrain"


class Loop:
    """Calling it takes `STEPS` steps from one state. `ends` episodes end in each, on average."""

    def __init__(self, env, size, largest_action):
        shape = STEPS, size, env.action_size
        actions = np.random.default_rng(0).uniform(-largest_action, largest_action, shape)
        self.actions = jax.device_put(actions.astype("f"))

        def step(state, action):
            state = env.step(state, action)
            return state, state.done.sum()

        self.run = jax.jit(lambda state, actions: jax.lax.scan(step, state, actions))
        state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), size))
        ages = jax.numpy.floor(jax.numpy.linspace(0, LIMIT, size, endpoint=False))
        self.start = state.replace(info={**state.info, "steps": ages})
        for _ in range(LEAD_IN):
            self.start, _ = self.run(self.start, self.actions)
        self.ends = float(self.run(self.start, self.actions)[1].mean())

    def __call__(self):
        jax.block_until_ready(self.run(self.start, self.actions))
        return STEPS


def cases(size):
    """A task, the name of the stack to compare with, that stack, and the largest action."""
    for name in ("inverted_pendulum", "halfcheetah"):
        yield name, "`envs.create`", envs.create(name, LIMIT, batch_size=size), 1
    batch = wrappers.EpisodeWrapper(wrappers.VmapWrapper(adapt(load(GO1))), LIMIT)
    # Small actions, under which the robot seldom falls, as under a trained policy.
    yield GO1, "`mode='first'`", wrappers.AutoResetWrapper(batch, mode="first"), 0.2


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each turn, at least")
    args = parser.parse_args()

    title = f"A step under wrappers.wrap, {args.envs:,} envs"
    header(title, "task", "episodes that end in a step", "beside", "ratio of times")
    for name, beside, other, largest_action in cases(args.envs):
        stacks = {"wrap": wrappers.wrap(other.unwrapped, LIMIT), "other": other}
        runs = {key: Loop(env, args.envs, largest_action) for key, env in stacks.items()}
        rates = take_turns(runs, args.rounds, args.seconds)
        row(name, f"{runs['wrap'].ends:.0f}", beside, f"{ratio(rates['other'], rates['wrap']):.2f}")


if __name__ == "__main__":
    main()
