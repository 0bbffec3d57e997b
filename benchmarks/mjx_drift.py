"""How far one step on MJX lands from the same step on MuJoCo's C engine.

    python benchmarks/mjx_drift.py [TASK ...] [--x64]

The starts are states that the C engine reaches under random actions. Prints a Markdown table of
the largest absolute difference in each start's result, as median / 99th percentile / maximum.
"""

import argparse

import jax
import numpy as np
import timing

from jumpylite import envs, physics

TASKS = [name for name in envs.names() if name != "pendulum"]


def at_the_object(env, state, rng):
    """Pusher's state with the object at the gripper, which random actions seldom bring about."""
    data, body = state.pipeline_state, env.sys.mj_model.body
    place = data.xpos[:, body("tips_arm").id, :2] + rng.uniform(-0.15, 0.15, (len(data.q), 2))
    q = data.q.copy()
    q[:, [8, 7]] = place - body("object").pos[:2]
    forward = jax.vmap(lambda data: physics.forward(env.sys, data, "mujoco"))
    return state.replace(pipeline_state=forward(data.replace(q=q)))


def drift(task, starts=1024, steps=80, touching=False):
    """For positions, velocities and the reward: each start's largest difference, `(starts,)`."""
    host, mjx = (envs.create(task, batch_size=starts, backend=b) for b in ("mujoco", "mjx"))
    host_step = jax.jit(host.step)
    rng = np.random.default_rng(0)
    actions = rng.uniform(*host.action_range, (steps + 1, starts, host.action_size))
    if touching:
        actions[..., 1] = 2  # Lowers the gripper to the table.

    # Each env stops after a number of steps of its own, so that all phases of an episode occur.
    stops = rng.integers(0, steps, starts)
    state = jax.jit(host.reset)(jax.random.PRNGKey(0))
    start = jax.tree.map(np.array, state)
    for step, action in enumerate(actions[1:], 1):
        state = host_step(state, action)
        for kept, now in zip(jax.tree.leaves(start), jax.tree.leaves(state), strict=True):
            kept[stops == step] = np.asarray(now)[stops == step]
    if touching:
        start = at_the_object(host, start, rng)

    def result(env):
        new = jax.jit(jax.vmap(env.unwrapped.step))(start, actions[0])
        return new.pipeline_state.q, new.pipeline_state.qd, new.reward[:, None]

    return [np.abs(a - b).max(axis=1) for a, b in zip(result(host), result(mjx), strict=True)]


def summary(gaps):
    return f"{np.median(gaps):.0e} / {np.quantile(gaps, 0.99):.0e} / {gaps.max():.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=TASKS, metavar="TASK")
    parser.add_argument("--starts", type=int, default=1024)
    parser.add_argument("--x64", action="store_true", help="run MJX in 64-bit")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", args.x64)
    title = f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {64 if args.x64 else 32}-bit"
    timing.header(title, "task", "positions", "velocities", "reward")
    for task in args.tasks:
        timing.row(f"`{task}`", *map(summary, drift(task, args.starts)))
        if task == "pusher":
            timing.row(
                "`pusher`, at the object", *map(summary, drift(task, args.starts, touching=True))
            )


if __name__ == "__main__":
    main()
