"""Steps per second on an accelerator, beside brax on MJX.

    python benchmarks/gpu.py [TASK ...] [--envs 4096]

Every contender is a wrapped batch with auto-reset, scanned under random actions, and they take
turns. brax's stock envs have other models, timesteps and solver settings than Gymnasium's, so there
are two like-for-like pairs: both libraries on our model, and both on brax's.
"""

import argparse
import copy
import time
import warnings

import brax.envs
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import timing
from brax.io import mjcf

from jumpylite import envs, wrappers
from jumpylite.interop.brax import adapt

TASKS = ["hopper", "walker2d", "halfcheetah", "ant", "humanoid"]


class OurModelInBrax(brax.envs.PipelineEnv):
    """Our task's model, starts and endings on brax's pipeline. It computes no reward."""

    def __init__(self, task):
        self.task = envs.get_environment(task)
        model = copy.copy(self.task.sys.mj_model)
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON  # MJX has no PGS.
        super().__init__(mjcf.load_model(model), "mjx", self.task.frame_skip)

    def reset(self, rng):
        data = self.pipeline_init(*self.task.start(rng))
        return brax.envs.State(data, data.q, jnp.zeros(()), jnp.zeros(()))

    def step(self, state, action):
        data = self.pipeline_step(state.pipeline_state, action)
        done = 1.0 - jnp.asarray(self.task.healthy(data), float)
        return state.replace(pipeline_state=data, obs=data.q, done=done)


def stock(task):
    return brax.envs.get_environment(task, backend="mjx")


CONTENDERS = {
    "our model: jumpylite": lambda task: wrappers.wrap(envs.get_environment(task, backend="mjx")),
    "our model: brax": lambda task: brax.envs.training.wrap(OurModelInBrax(task)),
    "brax's model: jumpylite": lambda task: wrappers.wrap(adapt(stock(task), backend="mjx")),
    "brax's model: brax": lambda task: brax.envs.training.wrap(stock(task)),
    "our model: simd": lambda task: wrappers.wrap(envs.get_environment(task, backend="simd")),
    "our model: C engine": lambda task: wrappers.wrap(envs.get_environment(task, backend="mujoco")),
}


class Run:
    """A compiled rollout that carries on from where it last stopped."""

    def __init__(self, contender, task, size, steps):
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):  # brax warns on each model it loads.
            env = CONTENDERS[contender](task)
            low, high = envs.get_environment(task).action_range
            if contender.startswith("brax's"):
                low, high = -1, 1
            actions = np.random.default_rng(0).uniform(low, high, (steps, size, env.action_size))
            self.actions = jnp.asarray(actions)
            self.state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), size))

            def rollout(state, actions):
                return jax.lax.scan(lambda s, a: (env.step(s, a), None), state, actions)[0]

            self.rollout = jax.jit(rollout).lower(self.state, self.actions).compile()
        self.compile_seconds = time.perf_counter() - began

    def __call__(self):
        self.state = jax.block_until_ready(self.rollout(self.state, self.actions))
        return len(self.actions) * len(self.state.done)


def report(task, runs, rounds):
    for contender, rates in timing.take_turns(runs, rounds, seconds=0.3).items():
        timing.row(task, contender, timing.rate(rates), f"{runs[contender].compile_seconds:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=TASKS, metavar="TASK")
    parser.add_argument("--envs", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=10, help="steps in one timed rollout")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    timing.cache_no_kernels()
    title = f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {args.envs} envs"
    timing.header(title, "task", "contender", "steps/s", "seconds to compile")
    for task in args.tasks:
        runs = {name: Run(name, task, args.envs, args.steps) for name in CONTENDERS}
        report(task, runs, args.rounds)


if __name__ == "__main__":
    main()
