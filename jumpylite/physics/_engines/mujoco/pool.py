"""Scratch batches, lent to one caller at a time."""

from __future__ import annotations

import os
import threading

import mujoco.batch
import numpy as np

from jumpylite._core import Array
from jumpylite.physics._engines.mujoco.applying_batch import ApplyingBatch, functions_for
from jumpylite.physics._engines.threads import num_threads
from jumpylite.physics._model.clock import REMAINDER
from jumpylite.physics._model.compiled import disable_log_file
from jumpylite.physics._model.plan import INPUTS, STEP_FORCES, Plan

# A larger batch runs in pieces, which bounds scratch memory. Each piece waits for its slowest
# thread, so pieces are not made smaller than this either.
_SIMS_PER_THREAD = 128
_MAX_IDLE = 16

_lock = threading.Lock()
_idle: list[Scratch] = []
_inherited: list[Scratch] = []


class Scratch:
    """A batch set up for one plan. A call overwrites all that it reads, so nothing carries over."""

    def __init__(self, plan: Plan, capacity: int, threads: int) -> None:
        disable_log_file()
        self.key = plan, capacity, threads
        self.capacity = capacity
        computed = plan.shapes.keys() - {REMAINDER, *(STEP_FORCES if plan.starts else ())}
        self.computed = computed
        self.batch: ApplyingBatch | mujoco.batch.Batch
        if functions := functions_for(computed):
            self.batch = ApplyingBatch(plan._model, capacity, threads, functions)
        else:
            self.batch = mujoco.batch.Batch(plan.mj, capacity, threads)
        self.default_state = self.batch.state[0].copy()
        self.inputs = {name: self.batch.bind(name) for name in INPUTS}
        self.inputs.update({name: self.batch.expand(name) for name in plan.varied})
        self.outputs = {
            name: self.batch.bind(name) if name in computed else np.zeros((capacity, *shape))
            for name, shape in plan.shapes.items()
            if name != REMAINDER
        }
        self.first_outputs = {name: x[0, ...].view(Array) for name, x in self.outputs.items()}


def borrow(plan: Plan, sims: int) -> Scratch:
    """Take a scratch batch for up to `sims` simulations, for this caller alone."""
    # Waking a thread takes longer than starting a few simulations does.
    few = sims <= (1 if plan.n_frames else 32)
    threads = 1 if few else min(num_threads(), sims)
    capacity = min(1 << (sims - 1).bit_length(), _SIMS_PER_THREAD * threads)
    key = plan, capacity, threads
    with _lock:
        for index in reversed(range(len(_idle))):
            if _idle[index].key == key:
                return _idle.pop(index)
    return Scratch(*key)


def give_back(scratch: Scratch) -> None:
    """Return a borrowed batch. The one unused for longest is freed if too many wait."""
    with _lock:
        _idle.append(scratch)
        del _idle[:-_MAX_IDLE]


def _after_fork() -> None:
    # The batches' threads do not exist in a child process: to use or to free one would hang.
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_idle)
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
