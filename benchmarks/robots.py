"""Robots as their makers ship them: the engine, its agreement with MuJoCo, and its speed.

    python benchmarks/robots.py path/to/mujoco_menagerie | python benchmarks/publish.py

A folder stands for each `*/scene.xml` in it, or for its own `.xml` files if it has no such scenes.
Single model files may be given too. Stacks of 4 and of 10 boxes are always added.
With --simd32, a last table has the speed of that engine over 'simd'.
"""

import argparse
import copy
import gc
import time
from pathlib import Path

import jax
import mujoco
import mujoco.batch
import numpy as np
from timing import cache_no_kernels, header, ratio, row, take_turns

from jumpylite import physics

SIMULATIONS, TIMESTEPS = 128, 10
# States are taken from so many runs, at this many timesteps from each other.
RUNS, APART = 8, 25
INPUTS = "qpos", "qvel", "act", "ctrl", "qacc_warmstart", "mocap_pos", "mocap_quat"
WRONG, UNSTEADY = 1e-6, 1e-8
COLUMNS = "model", "engine", "wrong steps", "speed over `mujoco.batch`", "seconds to compile"


def stack(count):
    """Boxes on top of each other, each slightly turned and shifted."""
    offsets = np.random.default_rng(0).uniform(-1, 1, (count, 3)) * [0.01, 0.01, 10]
    boxes = "".join(
        f'<body pos="{x} {y} {0.1 * level + 0.05}" euler="0 0 {turn}"><freejoint/>'
        '<geom type="box" size=".1 .1 .05"/></body>'
        for level, (x, y, turn) in enumerate(offsets)
    )
    floor = '<geom type="plane" size="1 1 1"/>'
    return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{floor}{boxes}</worldbody></mujoco>")


def sampled(mj, count=SIMULATIONS):
    """Inputs along runs from the first keyframe. The last run's controls span half their range."""
    rng, batch = np.random.default_rng(0), mujoco.batch.Batch(mj, RUNS, nthread=1)
    batch.reset(keyframe=0 if mj.nkey else -1)
    views = {name: view for name in INPUTS if (view := batch.bind(name)).size or name == "ctrl"}
    low, high = np.where(mj.actuator_ctrllimited[:, None], mj.actuator_ctrlrange, [-1, 1]).T
    rest, reach = views["ctrl"].copy(), np.outer(np.arange(1, RUNS + 1) / RUNS, (high - low) / 4)
    seen = []
    for _ in range(count // RUNS):
        views["ctrl"][:] = np.clip(rest + rng.uniform(-reach, reach), low, high)
        batch.step(nstep=APART)
        seen.append({name: view.copy() for name, view in views.items()})
    # The states of each run stay together.
    return jax.tree.map(lambda *parts: np.concatenate(np.stack(parts, axis=1)), *seen)


def on_mujoco(batch, inputs, timesteps):
    batch.reset(stage=int(mujoco.mjtStage.mjSTAGE_NONE))
    for name, value in inputs.items():
        batch.bind(name)[:] = value
    batch.step(nstep=timesteps)
    return batch.bind("qvel").copy()


def on_ours(sys, inputs, timesteps, backend="auto"):
    """A function that gives the velocities after so many timesteps."""
    start = physics.init(sys, sys.qpos0, np.zeros(sys.nv))
    states = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], SIMULATIONS, axis=0), start)
    given = states.replace(**{k: x for k, x in inputs.items() if k != "ctrl"}), inputs["ctrl"]
    step = jax.jit(jax.vmap(lambda state, ctrl: physics.step(sys, state, ctrl, timesteps, backend)))
    given = jax.device_put(given)
    return lambda: np.asarray(step(*given).qvel)


def error(got, expected):
    return np.abs(got - expected).max(axis=1) / (1 + np.abs(expected).max(axis=1))


def converged(mj):
    """The model with a solver that runs to the end, unless its own is meant to stop short."""
    mj = copy.copy(mj)
    if mj.opt.iterations >= 20 and mj.opt.ls_iterations >= 10:
        mj.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        mj.opt.tolerance, mj.opt.iterations = 1e-15, 200
    return mj


def wrong_steps(sys, mj, inputs, engine):
    """How many states it steps wrongly, of those in which MuJoCo agrees with itself."""
    mj, rng = mj if engine == "mujoco" else converged(mj), np.random.default_rng(1)
    batch = mujoco.batch.Batch(mj, SIMULATIONS, nthread=1)
    expected, q = on_mujoco(batch, inputs, 1), inputs["qpos"]
    nudged = (inputs | {"qpos": q + nudge} for nudge in rng.normal(0, 1e-14, (8, *q.shape)))
    steady = np.all([error(on_mujoco(batch, x, 1), expected) < UNSTEADY for x in nudged], axis=0)
    with jax.enable_x64(True):
        right = error(on_ours(sys, inputs, 1)(), expected) < WRONG
    return np.count_nonzero(steady & ~right), np.count_nonzero(steady)


def measure(name, mj, rounds):
    """Print the model's row, and return its engine, its wrong steps, its speed and its seconds."""
    sys, began = physics.load(mj), time.perf_counter()
    engine, seconds = physics.engine_for(sys).name, time.perf_counter() - began
    inputs, peer = sampled(mj), mujoco.batch.Batch(mj, SIMULATIONS, nthread=1)
    wrong, compared = wrong_steps(sys, mj, inputs, engine)
    ours = on_ours(sys, inputs, TIMESTEPS)
    runs = {"ours": lambda: len(ours()), "peer": lambda: len(on_mujoco(peer, inputs, TIMESTEPS))}
    speed = ratio(*take_turns(runs, rounds, 0.05).values())
    row(name, f"`{engine}`", f"{wrong} of {compared}", f"{speed:.1f}x", f"{seconds:.1f}")
    gc.collect()
    return engine, wrong, speed, seconds


def in_32_bit(files, rounds):
    header("Robots in 32-bit, on one thread", "model", "speed of `simd32` over `simd`")
    gains = []
    for file in files:
        sys = physics.load(file)
        if not physics.obstacles(sys)["simd"]:
            inputs = sampled(sys.mj_model)
            steps = {x: on_ours(sys, inputs, TIMESTEPS, x) for x in ("simd32", "simd")}
            runs = {name: lambda step=step: len(step()) for name, step in steps.items()}
            gains.append(ratio(*take_turns(runs, rounds, 0.05).values()))
            row(name_of(file), f"{gains[-1]:.2f}x")
        gc.collect()
    if gains:
        row(f"**all {len(gains)}**", f"{np.exp(np.log(gains).mean()):.2f}x in the geometric mean")


def model_files(path):
    return (
        sorted(path.glob("*/scene.xml")) or sorted(path.glob("*.xml")) if path.is_dir() else [path]
    )


def name_of(file):
    return file.resolve().parent.name if file.stem == "scene" else file.stem


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", type=Path, nargs="*", help="folders of models, or model files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--simd32", action="store_true")
    args = parser.parse_args()
    cache_no_kernels()
    if empty := [path for path in args.paths if not (path.exists() and model_files(path))]:
        parser.error(f"there are no model files at {empty[0]}")
    physics.set_num_threads(1)
    header("Stacks of boxes, on one thread", *COLUMNS)
    for count in (4, 10):
        measure(f"{count} boxes", stack(count), args.rounds)
    if not args.paths:
        return
    header("Robots, on one thread", *COLUMNS)
    found, files = [], [file for path in args.paths for file in model_files(path)]
    for file in files:
        found.append(measure(name_of(file), physics.load(file).mj_model, args.rounds))
    engines, wrong, speeds, seconds = zip(*found, strict=True)
    row(
        f"**all {len(found)}**",
        f"{len(found) - engines.count('mujoco')} compiled",
        sum(wrong),
        f"{np.exp(np.log(speeds).mean()):.1f}x in the geometric mean, {min(speeds):.1f}x at least",
        f"{max(seconds):.1f} at most",
    )
    if args.simd32:
        in_32_bit(files, args.rounds)


if __name__ == "__main__":
    main()
