"""`jumpylite run` for a model file: its physics alone, beside MuJoCo's own batch."""

import argparse
import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import mujoco
import mujoco.batch
import numpy as np

from jumpylite import envs, physics
from jumpylite._util.checks import check_video_path, usable_cores
from jumpylite._util.files import check_writable
from jumpylite._util.progress import reporter
from jumpylite.cli import _interrupts
from jumpylite.cli._output import print_fields, say

# Controls change, and the film gets a frame, this often in a second at most.
_RATE, _FILM_FRAMES = 50, 500
_NEED_AN_ENV = ("set", "policy", "out", "debug", "numpy", "view")


def command(arguments: argparse.Namespace) -> int:
    started, count, video = time.perf_counter(), arguments.envs or 64, arguments.video
    if given := [f"--{flag}" for flag in _NEED_AN_ENV if getattr(arguments, flag)]:
        raise ValueError(
            f"{arguments.name} is a model, and takes only --envs, --steps, --seed and --video. "
            f"Leave out {' and '.join(given)}, or write an envs.Task for the model and name that."
        )
    sys = physics.load(Path(arguments.name))
    mj = sys.mj_model
    data, keyframe = mujoco.MjData(mj), 0 if mj.nkey else -1
    mujoco.mj_resetDataKeyframe(mj, data, keyframe)
    start = physics.from_data(sys, data)
    if _has_no_floor(mj):
        say(
            "warning: this model has a free body and no floor, so it has nothing to land on. "
            "A robot's floor is often in another file, such as scene.xml."
        )
    if video:
        check_video_path(video)
        check_writable(video)
        physics.render(sys, start, height=16, width=16)

    stride = min(math.ceil(1 / (_RATE * mj.opt.timestep)), arguments.steps)
    total = stride * math.ceil(arguments.steps / stride)  # Up to the next change of controls.
    controls = _controls(mj, data.ctrl, count, arguments.seed)
    step = jax.jit(jax.vmap(lambda state, ctrl: physics.step(sys, state, ctrl, stride)))
    states = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], count, axis=0), start)
    jax.block_until_ready(step(states := jax.device_put(states), next(controls)))
    ready = time.perf_counter() - started
    peer = mujoco.batch.Batch(mj, count, nthread=usable_cores())
    peer.reset(keyframe=keyframe)

    film, steps, seconds = [start], 0, np.zeros(2)
    with _interrupts.deferred() as interrupted, reporter(True, total, "steps") as report:
        while not steps or (steps < total and not interrupted.is_set()):
            peer.bind("ctrl")[:] = ctrl = next(controls)
            began = time.perf_counter()
            states = jax.block_until_ready(step(states, ctrl))
            between = time.perf_counter()
            with contextlib.suppress(mujoco.batch.SimulationError):  # The others ran to the end.
                peer.step(nstep=stride)
            seconds += between - began, time.perf_counter() - between
            if video and len(film) < _FILM_FRAMES:
                film.append(jax.tree.map(lambda x: np.array(np.asarray(x)[0]), states))
            report(steps := steps + stride, total)

    ours, theirs = steps * count / seconds
    diverged = np.count_nonzero(states.diverged)
    figures = {
        **_engine(sys),
        "steps": f"{steps:,} x {count:,} simulation{'s' * (count > 1)}",
        **({"diverged": diverged} if diverged else {}),
        "steps/s": f"{ours:,.0f}",
        "steps/s of mujoco.batch": f"{theirs:,.0f}",
        "speed-up": f"{ours / theirs:.2f}x",
        "time to first step": f"{ready:.2f} s",
    }
    try:
        print_fields(figures)
    finally:  # The film is wanted even without the figures.
        if video and not interrupted.is_set():
            envs.save_video(physics.render(sys, film), video, 1 / (stride * mj.opt.timestep))
            say(f"wrote {len(film)} frames to {video}")
    return _interrupts.report() if interrupted.is_set() else 0


def _has_no_floor(mj: mujoco.MjModel) -> bool:
    """Whether something falls freely, and no geom is attached to the world to catch it."""
    free = mj.jnt_bodyid[mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    falls = len(free) and mj.opt.gravity.any()
    return bool(falls and np.isin(mj.body_rootid[mj.geom_bodyid], free).all())


def _controls(mj: mujoco.MjModel, rest: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """Controls within a quarter of their range from `rest`, or within 0.5 if they have no range."""
    rng, limited = np.random.default_rng(seed), mj.actuator_ctrllimited[:, None]
    low, high = np.where(limited, mj.actuator_ctrlrange, rest[:, None] + [-1, 1]).T
    while True:
        yield np.clip(rest + (high - low) * rng.uniform(-0.25, 0.25, (count, mj.nu)), low, high)


def _engine(sys: physics.System) -> dict[str, str]:
    """The engine, and each thing that keeps the model from the fast one."""
    name = physics.engine_for(sys).name
    found = physics.obstacles(sys)["simd"] if name == "mujoco" else None
    reasons = enumerate(found.split("; ") if found else (), 1)
    return {"engine": name} | {f"obstacle {number}": reason for number, reason in reasons}
