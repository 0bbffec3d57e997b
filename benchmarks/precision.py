"""How near one step in 32-bit comes to converged MuJoCo, on 'simd32' and on MJX.

    python benchmarks/precision.py [TASK or PATH ...] [--without-mjx] [--spheres]

A path is a model file or a folder, as in robots.py. With none, it takes all the tasks. A task makes
one step of its env, and any other model one timestep. An error is the largest in a state's
velocities. A state is left out if rounding decides whether it has a contact. A model that is free
to travel is also tried 100 m from the origin. MJX is left out where it cannot run a model, and
takes minutes and gigabytes for a robot with many pairs of geoms.

MJX also finds other contacts than MuJoCo for most shapes. With --spheres, every engine gets a model
file with each geom shrunk to a sphere, which meets only planes and the partners of its <pair>s. The
inertias, equalities, actuators and the materials of contacts stay as they are.
"""

import argparse
import copy
import gc
import warnings
from pathlib import Path

import jax
import mujoco
import mujoco.batch
import numpy as np
import robots
from timing import header, row

from jumpylite import envs, physics

TASKS = [name for name in envs.names() if name != "pendulum"]
FAR, JUMP = 100.0, 1e-3
# So many timesteps from each state, under controls at the ends of their ranges, may diverge.
LONG = 250


def with_spheres(mj):
    """The model with few contacts, of kinds that MJX finds as MuJoCo does."""
    mj = copy.copy(mj)
    planes = mj.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    # The largest that fits into the geom's bounding box.
    radii = (mj.geom_aabb[:, 3:] - abs(mj.geom_aabb[:, :3])).min(axis=1)
    mj.geom_type[~planes], mj.geom_dataid[~planes] = mujoco.mjtGeom.mjGEOM_SPHERE, -1
    mj.geom_size[~planes] = np.outer(radii[~planes], [1, 0, 0])
    collides = (mj.geom_contype | mj.geom_conaffinity) != 0
    mj.geom_contype[:], mj.geom_conaffinity[:] = collides & planes, collides & ~planes
    bodies = np.arange(mj.nbody)
    mj.body_contype[:] = np.isin(bodies, mj.geom_bodyid[collides & planes])
    mj.body_conaffinity[:] = np.isin(bodies, mj.geom_bodyid[collides & ~planes])
    mujoco.mj_setConst(mj, mujoco.MjData(mj))
    return mj


def far_away(mj, inputs):
    """The same states elsewhere on the floor, or None if some tree cannot go there."""
    shift = np.zeros(mj.nq)
    for body in np.unique(mj.body_rootid[mj.jnt_bodyid]):
        if not mj.body_jntnum[body] or (joint := mj.joint(mj.body_jntadr[body])).limited:
            return None
        if joint.id in mj.actuator_trnid[mj.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]:
            return None  # A servo would pull it back.
        if joint.type == mujoco.mjtJoint.mjJNT_FREE:
            shift[joint.qposadr + np.arange(2)] = FAR * np.array([0.8, 0.6])
        elif joint.type == mujoco.mjtJoint.mjJNT_SLIDE and not joint.axis[2]:
            shift[joint.qposadr] = FAR
        else:
            return None
    return inputs | {"qpos": inputs["qpos"] + shift}


def stepper(sys, backend, timesteps):
    start = physics.init(sys, sys.qpos0, np.zeros(sys.nv), backend="mujoco")

    def step(inputs):
        state = start.replace(**{k: x for k, x in inputs.items() if k != "ctrl"})
        return physics.step(sys, state, inputs["ctrl"], timesteps, backend)

    if backend != "mjx":
        return jax.jit(jax.vmap(step))
    # MJX needs much memory for each state of a model with many pairs of geoms.
    return jax.jit(lambda inputs: jax.lax.map(step, inputs))


def diverging(sys, inputs, backend):
    mj, signs = sys.mj_model, np.random.default_rng(0).integers(2, size=inputs["ctrl"].shape)
    ends = np.where(mj.actuator_ctrllimited[:, None], mj.actuator_ctrlrange, [-1, 1])
    wild = inputs | {"ctrl": ends[np.arange(mj.nu), signs]}
    return int(stepper(sys, backend, LONG)(wild).diverged.sum())


def steady(peer, inputs, timesteps, expected):
    """The states in which MuJoCo itself does not jump if the positions change by a rounding."""
    q = inputs["qpos"]
    nudged = (
        inputs | {"qpos": q + x} for x in np.random.default_rng(0).normal(0, 2e-7, (8, *q.shape))
    )
    errors = [robots.error(robots.on_mujoco(peer, x, timesteps), expected) for x in nudged]
    return np.max(errors, axis=0) < JUMP


def summary(errors):
    return "{:.1e} / {:.1e}".format(*np.quantile(errors, [0.5, 0.99]))


def measure(name, sys, timesteps, args):
    mj, obstacles = sys.mj_model, physics.obstacles(sys)
    if obstacles["simd32"]:
        row(name, f"{'also' if obstacles['simd'] else '**not**'} an obstacle on `simd`", *[""] * 4)
        return
    near = robots.sampled(mj, args.states)
    peer = mujoco.batch.Batch(robots.converged(mj), args.states)
    backends = ["simd32"] if args.without_mjx or obstacles["mjx"] else ["simd32", "mjx"]
    steps, cells = [stepper(sys, backend, timesteps) for backend in backends], []
    for inputs in (near, far_away(mj, near)):
        found = []
        if inputs:
            inputs = {k: x.astype(np.float32) for k, x in inputs.items()}
            expected = robots.on_mujoco(peer, inputs, timesteps)
            kept = steady(peer, inputs, timesteps, expected)
            got = (np.asarray(step(inputs).qvel) for step in steps)  # JAX would round `expected`.
            found = [summary(np.abs(x - expected)[kept].max(axis=1)) for x in got]
        cells += [*found, "", ""][:2]
    row(name, *cells, " / ".join(str(diverging(sys, near, x)) for x in ("simd32", "simd")))
    gc.collect()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=TASKS, help="tasks, folders or model files")
    parser.add_argument("--states", type=int, default=512, help="a multiple of 8")
    parser.add_argument("--without-mjx", action="store_true")
    parser.add_argument("--spheres", action="store_true", help="shrink a file's geoms to spheres")
    args = parser.parse_args()
    paths = [Path(x) for x in args.models if x not in TASKS]
    if empty := [path for path in paths if not (path.exists() and robots.model_files(path))]:
        parser.error(f"{empty[0]} is no task, and there are no model files there")
    warnings.filterwarnings("ignore", "MJX differs")
    places = (f"`{x}`{place}" for place in ("", f" at {FAR:g} m") for x in ("simd32", "mjx"))
    title = "Errors of a step in 32-bit, median / 99th percentile"
    header(title, "model", *places, "diverged on `simd32` / `simd`")
    for task in (x for x in args.models if x in TASKS):
        env = envs.get_environment(task, backend="mujoco")
        measure(task, env.sys, env.frame_skip, args)
    for file in (file for path in paths for file in robots.model_files(path)):
        sys = physics.load(file)
        if args.spheres:
            sys = physics.load(with_spheres(sys.mj_model))
        measure(robots.name_of(file), sys, 1, args)


if __name__ == "__main__":
    main()
