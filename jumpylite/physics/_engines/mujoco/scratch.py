"""Scratch batches of MuJoCo's simulations, lent to one caller at a time.

`mj_step` leaves contact forces and a few other fields uncomputed. `mujoco.batch.Batch` has no way
to add them, short of copying each `MjData` out on one thread, which costs a fifth of an ant's step.
The C API beneath it has `mjb_apply`, so this module drives that API (`mjbatch.h`) directly.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import os
import weakref
from collections.abc import Iterator

import mujoco
import mujoco.batch
import numpy as np

from jumpylite._core import Array
from jumpylite.physics._engines.mujoco.c_api import BatchConfig, library
from jumpylite.physics._engines.mujoco.contacts import lists
from jumpylite.physics._engines.threads import num_threads
from jumpylite.physics._model.clock import REMAINDER
from jumpylite.physics._model.compiled import disable_log_file
from jumpylite.physics._model.plan import INPUTS, KINEMATIC, STEP_FORCES, Plan

# A larger batch runs in pieces, which bounds scratch memory. Each piece waits for its slowest
# thread, so pieces are not made smaller than this either.
_SIMS_PER_THREAD = 128
_MOST_KINDS = 16
# The functions that must run after a step for a field to be right.
_FUNCTIONS = {
    **dict.fromkeys(STEP_FORCES, ("mj_rnePostConstraint",)),
    **dict.fromkeys(("subtree_linvel", "subtree_angmom"), ("mj_subtreeVel",)),
    "energy": ("mj_energyPos", "mj_energyVel"),
}
_SAME_FRAME = ("body_sameframe", "geom_sameframe", "site_sameframe")
_Stage = mujoco.mjtStage
_GETTERS = {name[4:]: getattr(mujoco, name) for name in dir(mujoco) if name.startswith("get_mjcb_")}
_IN_C = ctypes._CFuncPtr  # type: ignore[attr-defined]  # It is documented.
_CLOCK = ctypes.c_void_p.in_dll(library(), "mjcb_time")


@contextlib.contextmanager
def hooks_for_a_batch() -> Iterator[None]:
    """Refuse a callback in Python, and pause the profiler. A clock of the user's own stays.

    MuJoCo's Python bindings install a clock in the global `mjcb_time`, and have no way to remove
    it. The engine then times every stage of every substep, which is a sixth of pusher's step.
    The pause holds for the whole process, so another thread's `MjData.timer` is wrong meanwhile.
    """
    for name, getter in _GETTERS.items():
        if (callback := getter()) is not None and not isinstance(callback, _IN_C):
            raise ValueError(
                f"{name} is a Python function, and the C engine takes only callbacks in C. Remove "
                f"it with mujoco.set_{name}(None), or install a C function through ctypes."
            )
    if removed := mujoco.get_mjcb_time() is None and _CLOCK.value:
        _CLOCK.value = None
    try:
        yield
    finally:
        if removed and not _CLOCK.value:
            _CLOCK.value = removed


class Scratch:
    """A batch set up for one plan. A call overwrites all that it reads, so nothing carries over.

    Its arrays are live views, with a row for each simulation.
    """

    def __init__(self, plan: Plan, capacity: int, threads: int) -> None:
        disable_log_file()
        lib, self.capacity, self.kind = library(), capacity, (plan, capacity, threads)
        computed = plan.shapes.keys() - {REMAINDER, *(STEP_FORCES if plan.starts else ())}
        functions = sorted({function for name in computed for function in _FUNCTIONS.get(name, ())})
        applied = [(lib.mjb_apply, getattr(lib, name), None, 0) for name in functions]
        listed: dict[str, np.ndarray] = {}
        if "ncon" in computed:
            listed, call = lists(capacity, *plan.shapes["contact_dist"])
            applied.append(call)
        self._calls = _calls(plan, computed, applied)
        # If persistent, each simulation keeps its MjData, and so its contacts, from step to apply.
        self._batch = batch = _made(plan, capacity, BatchConfig(threads, bool(applied)))
        weakref.finalize(self, _free, batch, os.getpid()).atexit = False

        # A one-simulation Batch tells the shape, type and place of every field.
        one = mujoco.batch.Batch(plan.mj, 1, 1)
        self.state = self._view(lib.mjb_state(batch), one.state)
        self.default_state = one.state[0].copy()
        self.warning = self._view(lib.mjb_warning(batch), one.warning)
        self._status = self._view(lib.mjb_status(batch), one.status)

        def bind(name: str) -> np.ndarray:
            if name in listed:
                return listed[name]
            like = one.bind(name)
            if name not in INPUTS:
                return self._view(lib.mjb_output(batch, name.encode(), None, None), like)
            start = (like.ctypes.data - one.state.ctypes.data) // like.itemsize
            return self.state[:, start : start + like.size].reshape(capacity, *like.shape[1:])

        def expand(name: str) -> np.ndarray:
            return self._view(lib.mjb_expand(batch, name.encode(), None, None), one.expand(name))

        self.inputs = {name: bind(name) for name in INPUTS} | {x: expand(x) for x in plan.varied}
        self._same_frame = [expand(name) for name in _SAME_FRAME if plan.varied]
        self.outputs = {
            name: bind(name) if name in computed else np.zeros((capacity, *shape))
            for name, shape in plan._outputs.items()
        }
        self.first_outputs = {name: x[0, ...].view(Array) for name, x in self.outputs.items()}

    def _view(self, address: int, like: np.ndarray) -> np.ndarray:
        memory = (ctypes.c_char * (self.capacity * like.nbytes)).from_address(address or 0)
        return np.ndarray((self.capacity, *like.shape[1:]), like.dtype, memoryview(memory))

    def run(self, diverged: np.ndarray, nudged: bool) -> None:
        """Carry out the plan for as many simulations as `diverged` has, and mark those that fail.

        If they are `nudged`, frames that are nearly the same stay apart, and nothing is logged.
        """
        lib, count = library(), len(diverged)
        ids = None if count == self.capacity else np.arange(count, dtype=np.int32)
        which = (None, 0) if ids is None else (ids.ctypes.data, count)
        for function, *arguments in self._calls:
            # If some simulations fail, the others run to completion.
            if function(self._batch, *which, *arguments):
                failed = np.flatnonzero((self._status[:count] != 0) & ~diverged)
                diverged[failed] = True
                if failed.size and not nudged:
                    cause = lib.mjb_error(self._batch, int(failed[0])).decode()
                    logging.getLogger("jumpylite").warning(
                        "MuJoCo failed, so %d simulations count as diverged: %s", failed.size, cause
                    )
            if nudged and function is lib.mjb_setConst:
                for flags in self._same_frame:
                    flags[:count] = int(mujoco.mjtSameFrame.mjSAMEFRAME_NONE)


def _calls(plan: Plan, computed: set[str], applied: list[tuple]) -> list[tuple]:
    """The functions of the C API that carry out `plan`, each with its own arguments."""
    lib = library()
    calls: list[tuple] = [(lib.mjb_setConst,)] if plan.varied else []
    if plan.n_frames:
        calls.append((lib.mjb_step, plan.n_frames, int(_Stage.mjSTAGE_NONE)))
    else:
        stage = _Stage.mjSTAGE_VEL if computed <= KINEMATIC | INPUTS else _Stage.mjSTAGE_ACC
        calls.append((lib.mjb_forward, int(stage)))
    calls += applied
    if applied:  # mjb_apply copies no fields out. A forward pass of no stages does nothing else.
        calls.append((lib.mjb_forward, int(_Stage.mjSTAGE_NONE)))
    return calls


def _made(plan: Plan, capacity: int, config: BatchConfig) -> int:
    lib, binary, error = library(), plan._model.binary, ctypes.create_string_buffer(1024)
    loaded = lib.mj_loadModelBuffer(binary.ctypes.data, binary.size)
    batch = loaded and lib.mjb_makeBatch(loaded, capacity, config, error, len(error))
    lib.mj_deleteModel(loaded)
    if not batch:
        raise RuntimeError(f"MuJoCo cannot make a batch of this model. {error.value.decode()}")
    return int(batch)


def _free(batch: int, process: int) -> None:
    if os.getpid() == process:
        library().mjb_deleteBatch(batch)


def borrow(plan: Plan, sims: int) -> Scratch:
    """Take a scratch batch for up to `sims` simulations, for this caller alone."""
    # Waking a thread takes longer than starting a few simulations does.
    few = sims <= (1 if plan.n_frames else 32)
    threads = 1 if few else min(num_threads(), sims)
    capacity = min(1 << (sims - 1).bit_length(), _SIMS_PER_THREAD * threads)
    try:
        return _idle(plan, capacity, threads).pop()
    except IndexError:
        return Scratch(plan, capacity, threads)


def give_back(scratch: Scratch) -> None:
    _idle(*scratch.kind).append(scratch)


@functools.lru_cache(_MOST_KINDS)
def _idle(plan: Plan, capacity: int, threads: int) -> list[Scratch]:
    """The batches of this kind that wait for a caller. Those unused for longest are freed."""
    return []


# The batches' threads do not exist in a child process: to use or to free one there would hang.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.cache_clear)
