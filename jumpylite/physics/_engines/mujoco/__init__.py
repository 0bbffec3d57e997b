"""MuJoCo's C engine: the reference, which runs any model."""

import logging

import mujoco
import numpy as np

from jumpylite._core import float_dtype, holds_jax
from jumpylite._util.types import Arrays
from jumpylite._xla.callbacks import Batch, on_host
from jumpylite.physics._engines.engine import Derivatives, Engine
from jumpylite.physics._engines.mujoco.scratch import Scratch, borrow, give_back, hooks_for_a_batch
from jumpylite.physics._model.clock import REMAINDER, remainder_of, restore
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.contacts import TOO_SHORT
from jumpylite.physics._model.plan import MAX_VALUE, Plan

_Warning = mujoco.mjtWarning
_FATAL = slice(int(_Warning.mjWARN_CONTACTFULL), int(_Warning.mjWARN_BADCTRL) + 1)
_FULL = slice(int(_Warning.mjWARN_CONTACTFULL), int(_Warning.mjWARN_CNSTRFULL) + 1)


class CEngine(Engine):
    """Steps one simulation at a time in 64-bit, and a batch on all cores."""

    name = "mujoco"

    def derivatives(self, plan: Plan) -> Derivatives:
        return "differences"

    def run(self, plan: Plan, inputs: Arrays) -> Arrays:
        if holds_jax(inputs.values()):
            return self.advance(plan, inputs, None)
        scratch, dtype = borrow(plan, 1), float_dtype()
        _simulate(plan, scratch, inputs, 1, dtype, nudged=False)
        outputs: dict = {k: np.ndarray.astype(x, dtype) for k, x in scratch.first_outputs.items()}
        give_back(scratch)
        return outputs

    def advance(self, plan: Plan, inputs: Arrays, before: Arrays | None) -> Arrays:
        if not holds_jax(inputs.values()):
            return super().advance(plan, inputs, before)

        # Containing divergence on the host too leaves XLA nothing to compile.
        def contained(inputs: Batch, before: Batch, outputs: Batch) -> None:
            run_batch(plan, inputs, outputs)
            if before and (stuck := np.logical_or(before["diverged"], outputs["diverged"])).any():
                for name in plan.shapes:
                    outputs[name][stuck] = before[name][stuck]
                outputs["diverged"][:] = stuck

        return on_host(contained, plan._outputs, inputs, before or {})


C_ENGINE = CEngine()


def run_batch(plan: Plan, inputs: Batch, outputs: Batch, nudged: bool = False) -> None:
    """Fill `outputs` for a batch of `inputs`. Rows marked diverged hold finite filler.

    If the inputs are `nudged`, for differences, frames that are nearly the same stay apart, and
    failures are not logged.
    """
    if not (sims := len(inputs["qpos"])):
        return
    scratch = borrow(plan, sims)
    for start in range(0, sims, scratch.capacity):
        rows = slice(start, start + scratch.capacity)
        count = min(scratch.capacity, sims - start)
        piece = {name: value[rows] for name, value in inputs.items()}
        _simulate(plan, scratch, piece, count, outputs["qpos"].dtype, nudged)
        for name, value in scratch.outputs.items():
            outputs[name][rows] = value[:count]
    give_back(scratch)


def _simulate(
    plan: Plan, scratch: Scratch, inputs: Batch | Arrays, count: int, dtype: np.dtype, nudged: bool
) -> None:
    """Fill the first `count` rows of `scratch.outputs`, which will be rounded to `dtype`."""
    state = scratch.state[:count]
    if not plan.n_frames:  # A step is given all that a step can change.
        state[:] = scratch.default_state
    for name, value in inputs.items():
        if name != REMAINDER:
            scratch.inputs[name][:count] = value
    if REMAINDER in inputs:
        restore({k: x[:count] for k, x in scratch.inputs.items()}, np.asarray(inputs[REMAINDER]))
    scratch.warning.fill(0)

    # Given a NaN, MuJoCo would print a warning, and carry on with zero control or from its
    # initial pose. Such rows simulate the defaults instead, and are marked.
    diverged = np.zeros(count, bool)
    varied = [scratch.inputs[name][:count] for name in plan.varied]
    if any([_mark_out_of_bounds(diverged, rows) for rows in (state, *varied)]):
        state[diverged] = scratch.default_state
        for rows, own in zip(varied, plan._own_values.values(), strict=True):
            rows[diverged] = own

    with hooks_for_a_batch():
        scratch.run(diverged, nudged)

    # A counter tells of a reset in mid-step. A blow-up in the last substep shows only in the state.
    if np.count_nonzero(counters := scratch.warning[:count, _FATAL, 1]):
        diverged |= counters.any(axis=1)
        if not nudged and scratch.warning[:count, _FULL, 1].any():
            logging.getLogger("jumpylite").warning(
                "MuJoCo ran out of memory for contacts, so the simulation is marked as diverged. "
                'Raise <size memory="..."/> in the model.'
            )
    _mark_out_of_bounds(diverged, state)
    if (rows_of_list := plan.shapes.get("contact_dist")) and not nudged:
        too_many = scratch.outputs["ncon"][:count] > rows_of_list[0]
        if np.count_nonzero(too_many) and (too_many & ~diverged).any():
            _tell_once(plan._model, TOO_SHORT)

    if (failed := diverged.nonzero()[0]).size:
        for rows in scratch.outputs.values():
            rows[failed] = np.nan_to_num(rows[failed]).clip(-MAX_VALUE, MAX_VALUE)
    scratch.outputs["diverged"][:count] = diverged
    if REMAINDER in plan.shapes:
        scratch.outputs[REMAINDER][:] = remainder_of(scratch.inputs, dtype)


@kept_with_model
def _tell_once(_: Model, message: str) -> None:
    logging.getLogger("jumpylite").warning(message)


def _mark_out_of_bounds(diverged: np.ndarray, rows: np.ndarray) -> bool:
    """Mark the rows that hold a NaN or a huge value, and return whether there are any."""
    if len(rows) == 1 and np.vdot(rows, rows) < MAX_VALUE**2:  # The quickest test of a few numbers.
        return False
    within = np.abs(rows) < MAX_VALUE
    if np.count_nonzero(within) == within.size:
        return False
    diverged |= ~within.reshape(len(rows), -1).all(axis=1)
    return True
