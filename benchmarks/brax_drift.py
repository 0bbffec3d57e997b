"""How far one step of an adapted brax env is from the same step on brax's MJX backend.

    python benchmarks/brax_drift.py [NAME ...]

brax runs episodes under random actions, in 64-bit. From each of its states, the adapted env takes
the same step. The table has each step's largest absolute difference, by median and at worst.
"""

import argparse
import warnings

import brax.envs
import jax
import numpy as np

from jumpylite.interop.brax import adapt

NAMES = (
    "inverted_pendulum",
    "inverted_double_pendulum",
    "reacher",
    "pusher",
    "swimmer",
    "hopper",
    "walker2d",
    "halfcheetah",
    "ant",
    "humanoid",
    "humanoidstandup",
)
SHARED = ("time", "qpos", "qvel", "qacc_warmstart", "xpos", "xquat", "cvel", "subtree_com")


def on_mjx(name):
    if name != "swimmer":
        return brax.envs.get_environment(name, backend="mjx")
    env = brax.envs.get_environment(name)  # Its constructor takes no other backend.
    brax.envs.PipelineEnv.__init__(env, env.sys, "mjx", n_frames=4)
    return env


def with_full_solver(env):
    """Give the constraint solver MuJoCo's default numbers of iterations."""
    env.sys = env.sys.tree_replace({"opt.iterations": 100, "opt.ls_iterations": 50})
    return env


def paired_steps(theirs, steps):
    """Yield `(our next state, their next state)` from each of `steps` states of `theirs`."""
    ours = adapt(theirs)
    reset, their_step, our_step = jax.jit(theirs.reset), jax.jit(theirs.step), jax.jit(ours.step)
    template = jax.jit(ours.reset)(jax.random.PRNGKey(0))
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, theirs.action_size))
    state = None
    for step, action in enumerate(actions):
        if state is None or state.done or step % 100 == 0:
            state = reset(jax.random.PRNGKey(step))
        same = {name: getattr(state.pipeline_state, name) for name in SHARED}
        start = template.replace(pipeline_state=template.pipeline_state.replace(**same))
        state = their_step(state, action)
        yield our_step(start, action), state


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--full-solver", action="store_true", help=with_full_solver.__doc__)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "Brax System")

    print("| env | solver iterations | `q`, median | `q`, worst | obs, median | obs, worst |")
    print("|---|---|---|---|---|---|")
    for name in args.names:
        env = with_full_solver(on_mjx(name)) if args.full_solver else on_mjx(name)
        gaps = [
            (abs(a.pipeline_state.q - b.pipeline_state.q).max(), abs(a.obs - b.obs).max())
            for a, b in paired_steps(env, args.steps)
        ]
        cells = [f"{f(column):.0e}" for column in np.transpose(gaps) for f in (np.median, np.max)]
        print(f"| {name} | {env.sys.opt.iterations} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
