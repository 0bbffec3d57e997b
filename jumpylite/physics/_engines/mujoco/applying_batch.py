"""A batch that runs further MuJoCo functions on each simulation after stepping it.

`mj_step` leaves contact forces and a few other fields uncomputed. `mujoco.batch.Batch` has no way
to add them, short of copying each `MjData` out on one thread, which costs a fifth of an ant's step.
The C API beneath it has `mjb_apply`, so this class drives that API (`mjbatch.h`) directly.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterable
from ctypes import c_void_p

import mujoco
import mujoco.batch
import numpy as np

from jumpylite.physics._engines.mujoco.c_api import BatchConfig, library
from jumpylite.physics._model.compiled import Model
from jumpylite.physics._model.plan import INPUTS, STEP_FORCES

_FUNCTIONS = {
    **dict.fromkeys(STEP_FORCES, ("mj_rnePostConstraint",)),
    **dict.fromkeys(("subtree_linvel", "subtree_angmom"), ("mj_subtreeVel",)),
    "energy": ("mj_energyPos", "mj_energyVel"),
}


def functions_for(fields: Iterable[str]) -> list[str]:
    """The MuJoCo functions that must run after a step for `fields` to be right."""
    return sorted({function for name in fields for function in _FUNCTIONS.get(name, ())})


class ApplyingBatch:
    """The part of `mujoco.batch.Batch` that we use, with `functions` run after every call."""

    def __init__(self, model: Model, nsim: int, nthread: int, functions: list[str]) -> None:
        self._lib = lib = library()
        self._nsim = nsim
        self._functions = [ctypes.cast(getattr(lib, name), c_void_p) for name in functions]
        # A one-simulation Batch tells the shape, type and place of every field.
        self._layout = mujoco.batch.Batch(model.mj, 1, 1)

        error = ctypes.create_string_buffer(1024)
        loaded = lib.mj_loadModelBuffer(model.binary.ctypes.data, model.binary.size)
        # Persistent: each simulation keeps its MjData, and so its contacts, from step to apply.
        self._batch = lib.mjb_makeBatch(loaded, nsim, BatchConfig(nthread, True), error, len(error))
        lib.mj_deleteModel(loaded)
        if not self._batch:
            raise RuntimeError(f"MuJoCo cannot make a batch: {error.value.decode()}")
        weakref.finalize(self, lib.mjb_deleteBatch, self._batch).atexit = False

        self.state = self._view(lib.mjb_state(self._batch), self._layout.state)
        self.warning = self._view(lib.mjb_warning(self._batch), self._layout.warning)
        self._status = self._view(lib.mjb_status(self._batch), self._layout.status)

    def _view(self, address: int, like: np.ndarray) -> np.ndarray:
        if not like.size:
            return np.zeros((self._nsim, *like.shape[1:]), like.dtype)
        memory = (ctypes.c_char * (self._nsim * like.nbytes)).from_address(address)
        return np.frombuffer(memoryview(memory), like.dtype).reshape(self._nsim, *like.shape[1:])

    def bind(self, name: str) -> np.ndarray:
        like = self._layout.bind(name)
        if name not in INPUTS:
            return self._view(self._lib.mjb_output(self._batch, name.encode(), None, None), like)
        start = (like.ctypes.data - self._layout.state.ctypes.data) // like.itemsize
        return self.state[:, start : start + like.size].reshape(self._nsim, *like.shape[1:])

    def expand(self, name: str) -> np.ndarray:
        address = self._lib.mjb_expand(self._batch, name.encode(), None, None)
        return self._view(address, self._layout.expand(name))

    def set_const(self, ids: np.ndarray | None) -> None:
        self._run(ids, [(self._lib.mjb_setConst,)])

    def step(self, ids: np.ndarray | None, nstep: int) -> None:
        self._run(ids, [(self._lib.mjb_step, nstep, 0), *self._applications()])

    def forward(self, ids: np.ndarray | None, stage: int) -> None:
        self._run(ids, [(self._lib.mjb_forward, stage), *self._applications()])

    def _applications(self) -> list[tuple]:
        applied = [(self._lib.mjb_apply, function, None, 0) for function in self._functions]
        # mjb_apply copies no fields out. A forward pass of no stages does nothing else.
        return [*applied, (self._lib.mjb_forward, int(mujoco.mjtStage.mjSTAGE_NONE))]

    def _run(self, ids: np.ndarray | None, calls: list[tuple]) -> None:
        which = (None, 0) if ids is None else (ids.ctypes.data, len(ids))
        error = None
        for function, *arguments in calls:
            if function(self._batch, *which, *arguments) and error is None:
                failed = np.flatnonzero(self._status[: self._nsim if ids is None else len(ids)])
                message = self._lib.mjb_error(self._batch, int(failed[0])).decode()
                error = mujoco.batch.SimulationError(failed, message)
        if error is not None:
            raise error
