"""MuJoCo's C engine, on NumPy arrays with a leading batch axis."""

from __future__ import annotations

import logging
from collections.abc import Callable

import mujoco
import mujoco.batch
import numpy as np

from jumpylite._core import Array
from jumpylite._util.types import Arrays
from jumpylite._xla.callbacks import Batch
from jumpylite.physics._engines.mujoco import pool, profiler
from jumpylite.physics._model.clock import REMAINDER, remainder_of, restore
from jumpylite.physics._model.plan import INPUTS, KINEMATIC, MAX_VALUE, Plan

_Warning = mujoco.mjtWarning
_FATAL = slice(int(_Warning.mjWARN_CONTACTFULL), int(_Warning.mjWARN_BADCTRL) + 1)
_FULL = slice(int(_Warning.mjWARN_CONTACTFULL), int(_Warning.mjWARN_CNSTRFULL) + 1)
_SAME_FRAME = ("body_sameframe", "geom_sameframe", "site_sameframe")


def run(plan: Plan, inputs: Batch, outputs: Batch, nudged: bool = False) -> None:
    """Fill `outputs` for a batch of `inputs`. Rows marked diverged hold finite filler.

    If the inputs are `nudged`, for differences, frames that are nearly the same stay apart, and
    failures are not logged.
    """
    if not (sims := len(inputs["qpos"])):
        return
    scratch = pool.borrow(plan, sims)
    for start in range(0, sims, scratch.capacity):
        rows = slice(start, start + scratch.capacity)
        count = min(scratch.capacity, sims - start)
        piece = {name: value[rows] for name, value in inputs.items()}
        diverged = outputs["diverged"][rows] = _simulate(plan, scratch, piece, count, nudged)
        failed = diverged.any()
        for name, value in scratch.outputs.items():
            outputs[name][rows] = _finite(value[:count], diverged) if failed else value[:count]
        if REMAINDER in outputs:
            remainder = remainder_of(scratch.inputs, outputs[REMAINDER].dtype)
            outputs[REMAINDER][rows] = remainder[:count]
    pool.give_back(scratch)


def run_one(plan: Plan, inputs: Arrays, dtype: np.dtype) -> Arrays:
    """`run` for a single simulation, without batch axes."""
    scratch = pool.borrow(plan, 1)
    diverged = _simulate(plan, scratch, inputs, 1)
    values = scratch.first_outputs
    if diverged[0]:
        values = {k: _finite(x, diverged)[0, ...].view(Array) for k, x in scratch.outputs.items()}
    outputs: dict = {name: np.ndarray.astype(x, dtype) for name, x in values.items()}
    if REMAINDER in plan.shapes:
        outputs[REMAINDER] = remainder_of(scratch.inputs, dtype)[0].astype(dtype).view(Array)
    outputs["diverged"] = diverged[0, ...].astype(dtype).view(Array)
    pool.give_back(scratch)
    return outputs


def _simulate(
    plan: Plan, scratch: pool.Scratch, inputs: Batch | Arrays, count: int, nudged: bool = False
) -> np.ndarray:
    batch = scratch.batch
    state = batch.state[:count]
    if not plan.n_frames:  # A step is given all that a step can change.
        state[:] = scratch.default_state
    for name, value in inputs.items():
        if name != REMAINDER:
            scratch.inputs[name][:count] = value
    if REMAINDER in inputs:
        restore({k: x[:count] for k, x in scratch.inputs.items()}, np.asarray(inputs[REMAINDER]))
    batch.warning.fill(0)

    # Given a NaN, MuJoCo would print a warning, and carry on with zero control or from its
    # initial pose. Such rows simulate the defaults instead, and are marked.
    diverged = np.zeros(count, bool)
    varied = [scratch.inputs[name][:count] for name in plan.varied]
    if any([_mark_out_of_bounds(diverged, rows) for rows in (state, *varied)]):
        state[diverged] = scratch.default_state
        for rows, own in zip(varied, plan._own_values.values(), strict=True):
            rows[diverged] = own

    ids = None if count == scratch.capacity else np.arange(count, dtype=np.int32)
    if plan.varied:
        _attempt(diverged, nudged, batch.set_const, ids)
        for name in _SAME_FRAME if nudged else ():
            batch.expand(name)[:count] = int(mujoco.mjtSameFrame.mjSAMEFRAME_NONE)
    if plan.n_frames:
        _attempt(diverged, nudged, batch.step, ids, plan.n_frames)
    else:
        kinematic = scratch.computed <= KINEMATIC | INPUTS
        stage = mujoco.mjtStage.mjSTAGE_VEL if kinematic else mujoco.mjtStage.mjSTAGE_ACC
        _attempt(diverged, nudged, batch.forward, ids, int(stage))

    # A counter tells of a reset in mid-step. A blow-up in the last substep shows only in the state.
    if np.count_nonzero(counters := batch.warning[:count, _FATAL, 1]):
        diverged |= counters.any(axis=1)
        if not nudged and batch.warning[:count, _FULL, 1].any():
            logging.getLogger("jumpylite").warning(
                "MuJoCo ran out of memory for contacts, so the simulation is marked as diverged. "
                'Raise <size memory="..."/> in the model.'
            )
    _mark_out_of_bounds(diverged, state)
    return diverged


def _attempt(
    diverged: np.ndarray, quiet: bool, call: Callable[..., None], *arguments: object
) -> None:
    try:
        with profiler.paused:
            call(*arguments)
    except mujoco.batch.SimulationError as error:
        # The other simulations ran to completion.
        if not quiet:
            logging.getLogger("jumpylite").warning("%s. They are marked as diverged.", error)
        diverged[error.ids] = True


def _mark_out_of_bounds(diverged: np.ndarray, rows: np.ndarray) -> bool:
    """Mark the rows that hold a NaN or a huge value, and return whether there are any."""
    if len(rows) == 1 and np.vdot(rows, rows) < MAX_VALUE**2:  # The quickest test of a few numbers.
        return False
    within = np.abs(rows) < MAX_VALUE
    if np.count_nonzero(within) == within.size:
        return False
    diverged |= ~within.reshape(len(rows), -1).all(axis=1)
    return True


def _finite(rows: np.ndarray, diverged: np.ndarray) -> np.ndarray:
    rows = rows.copy()
    rows[diverged] = np.nan_to_num(rows[diverged]).clip(-MAX_VALUE, MAX_VALUE)
    return rows
