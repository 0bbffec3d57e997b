"""The routine by which a kernel tells the logger why a simulation has failed."""

from __future__ import annotations

import contextvars
import ctypes
import logging
from typing import Any

from jumpylite.physics._equations.collision import ROOM
from jumpylite.physics._equations.failures import MUJOCO_FAILED, NO_ROOM
from jumpylite.physics._model.compiled import Model, kept_with_model

MUTED = contextvars.ContextVar("muted", default=False)
_CAUSES = {
    NO_ROOM: f"it found more than {ROOM} contacts with what stands still or between moving bodies, "
    "which is all that the fast engine has room for. Pass backend='mujoco' to allow more",
    MUJOCO_FAILED: "MuJoCo failed in its search for the contacts of two geoms. Pass "
    "backend='mujoco' to see MuJoCo's own message",
}
_POINTER = ctypes.c_void_p
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, _POINTER, ctypes.POINTER(ctypes.c_double), _POINTER)


class Reports:
    """The routine for one model, at `address`. It warns once of each cause."""

    def __init__(self, model: Model) -> None:
        untold = _CAUSES.copy()

        def report(_: int, arguments: Any, rows: int) -> int:
            if not MUTED.get() and (cause := untold.pop(arguments[0], None)):
                logging.getLogger("jumpylite").warning(
                    "A simulation counts as diverged because %s.", cause
                )
            return -1

        self._callback = _CALLBACK(report)
        self._self = ctypes.cast(self._callback, _POINTER)
        self.address = ctypes.addressof(self._self)


reports = kept_with_model(Reports)
