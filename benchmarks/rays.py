"""A height scan of 187 rays, beside the physics of the step of Go1 that it belongs to.

    python benchmarks/rays.py

The robot is MuJoCo Playground's, whose step is five timesteps and its sensors. The rest of an env's
step is left out, so a scan's share of a whole step is smaller. The robots are spread over the
terrain, and move their legs at random.
"""

import argparse
import itertools

import jax
import mujoco
import numpy as np
from playground_models import load
from timing import header, ratio, row, take_turns

from jumpylite import math, physics

GRID = np.mgrid[-0.8:0.8:17j, -0.5:0.5:11j, 1:1:1j].reshape(3, -1).T
SIMULATIONS, STEPS = 256, 10


def with_stairs(env, tiles):
    """The flat terrain with a square of pyramids, each of five boxes that rise by 8 cm."""
    spec = mujoco.MjSpec.from_file(env.xml_path, assets=env._model_assets)
    floor, places = spec.geom("floor"), 4 * (np.arange(tiles) - (tiles - 1) / 2)
    for x, y, level in itertools.product(places, places, range(5)):
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=[x, y, 0.08 * level + 0.04],
            size=[1.8 - 0.3 * level] * 2 + [0.04],
            contype=floor.contype,
            conaffinity=floor.conaffinity,
        )
    spec.option.timestep = env.sim_dt
    return spec


def measure(name, model, reach, args):
    sys, rng = physics.load(model), np.random.default_rng(0)
    home, down = sys.keyframe("home"), np.array([0, 0, -1.0])

    def scan(state, **seen):
        w, _, _, z = state.q[3:7]
        heading = math.quat_to_3x3(jax.numpy.array([w, 0, 0, z]))
        return physics.ray(sys, state, state.q[:3] + GRID @ heading.T, down, **seen)[0]

    def step(state, action):
        return physics.step(sys, state, home.ctrl + action, 5)

    def start(q):
        state = physics.init(sys, q, np.zeros(sys.nv), fields=["sensordata"])
        ground = 1 - scan(state, groups=0)[len(GRID) // 2 - 22 :][:45].min()
        return physics.forward(sys, state.replace(q=q.at[2].add(q[2] + ground)))

    q = np.tile(home.qpos, (SIMULATIONS, 1))
    q[:, :2] = rng.uniform(-reach, reach, (SIMULATIONS, 2))
    q[:, [3, 6]] = np.sin(rng.uniform(0, np.pi, (SIMULATIONS, 1)) + np.array([np.pi / 2, 0]))
    actions = jax.device_put(rng.uniform(-0.3, 0.3, (STEPS, SIMULATIONS, sys.nu)))
    walk = jax.jit(lambda x: jax.lax.scan(lambda x, a: (jax.vmap(step)(x, a),) * 2, x, actions))
    landed, states = walk(walk(jax.jit(jax.vmap(start))(q))[0])
    steps = jax.jit(lambda x: jax.lax.scan(lambda x, a: (jax.vmap(step)(x, a), 0), x, actions)[0].q)
    runs = {"step": lambda: len(steps(landed).block_until_ready())}
    for kind, seen in {"terrain": {"groups": 0}, "all": {"groups": (0, 3)}}.items():
        scans = jax.jit(lambda x, seen=seen: jax.lax.map(jax.vmap(lambda x: scan(x, **seen)), x))
        runs[kind] = lambda scans=scans: scans(states).block_until_ready().shape[1]
    stepped, *scanned = take_turns(runs, args.rounds, args.seconds).values()
    row(name, *(f"{ratio(stepped, x):.2f}" for x in scanned))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn, at least")
    args = parser.parse_args()
    physics.set_num_threads(1)
    title = "The time of a height scan over that of Go1's physics, on one thread"
    header(title, "terrain", "rays that see the terrain", "and the robot's geoms that collide")
    flat = load("Go1JoystickFlatTerrain")
    measure("a plane", flat.mj_model, 2, args)
    measure("a height field", load("Go1JoystickRoughTerrain").mj_model, 8, args)
    measure("stairs of 5 boxes", with_stairs(flat, 1), 2, args)
    measure("stairs of 320 boxes", with_stairs(flat, 8), 16, args)


if __name__ == "__main__":
    main()
