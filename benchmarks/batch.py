"""Our `Batch.step` and `rollout` beside MuJoCo's, on Gymnasium's ant.

    python benchmarks/batch.py

Both get the same threads, in 64-bit. The ants have landed, and move their legs at random.
"""

import argparse
import importlib.resources
import itertools
import os

import mujoco
import mujoco.batch
import mujoco.rollout
import numpy as np
from timing import header, rate, ratio, row, take_turns

from jumpylite.interop.mujoco import Batch, last_run, rollout

SIMULATIONS, SUBSTEPS, HORIZON = 256, 5, 50
PHYSICS = mujoco.mjtState.mjSTATE_FULLPHYSICS


def landed(model, controls):
    """The rows of a batch, and its physics as `rollout` takes it, after a second of kicking."""
    batch = Batch(model, SIMULATIONS)
    for control in controls[:20]:
        batch.ctrl = control
        batch.step(nstep=SUBSTEPS)
    return batch.state, batch.rollout(1, record=[PHYSICS])[PHYSICS][:, 0]


def stepping(kind, model, rows, controls, threads):
    batch, turns = kind(model, SIMULATIONS, threads), itertools.cycle(enumerate(controls))
    ctrl = batch.bind("ctrl")
    batch.bind("xpos")

    def run():
        turn, control = next(turns)
        if not turn % 10:  # The quicker one must not get further, to ants that lie on their backs.
            batch.state[:] = rows
        ctrl[:] = control
        batch.step(nstep=SUBSTEPS)
        return SIMULATIONS * SUBSTEPS

    return run


def rolling(function, model, start, controls, threads):
    datas = [mujoco.MjData(model) for _ in range(threads)]
    control = np.repeat(controls[: HORIZON // SUBSTEPS].swapaxes(0, 1), SUBSTEPS, 1)

    def run():
        function(model, datas, start, control, persistent_pool=True)
        return SIMULATIONS * HORIZON

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn, at least")
    args = parser.parse_args()
    path = importlib.resources.files("gymnasium") / "envs/mujoco/assets/ant.xml"
    model = mujoco.MjModel.from_xml_path(str(path))
    controls = np.random.default_rng(0).uniform(-1, 1, (100, SIMULATIONS, model.nu))
    rows, start = landed(model, controls)
    calls = {
        f"`Batch.step`, {SUBSTEPS} substeps": (stepping, rows, mujoco.batch.Batch, Batch),
        f"`rollout`, {HORIZON} timesteps": (rolling, start, mujoco.rollout.rollout, rollout),
    }
    header("Timesteps a second of 256 ants in NumPy", "call", "MuJoCo's", "ours", "times as fast")
    for name, (make, begin, *kinds) in calls.items():
        runs = {kind: make(kind, model, begin, controls, args.threads) for kind in kinds}
        theirs, ours = take_turns(runs, args.rounds, args.seconds).values()
        assert last_run().backend == "simd", last_run()
        row(name, rate(theirs), rate(ours), f"{ratio(ours, theirs):.1f}")


if __name__ == "__main__":
    main()
