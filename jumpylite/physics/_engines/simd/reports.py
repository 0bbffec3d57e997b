"""The routine by which a kernel tells the logger what is wrong with a simulation.

A kernel must never wait for Python, which at exit holds its lock while it waits for XLA's threads.
So the routine only queues a call, which Python's main thread makes when it next runs.
"""

from __future__ import annotations

import ctypes
import functools
import logging
import sys
from collections.abc import Callable

from jumpylite.physics._compiler.machine import Code, lasting
from jumpylite.physics._engines.mujoco.c_api import loads
from jumpylite.physics._engines.simd.native import when
from jumpylite.physics._equations.collision import ROOM
from jumpylite.physics._equations.failures import FEW_ROWS, MUJOCO_FAILED, NO_ROOM, RIGID
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.contacts import TOO_SHORT

_DIVERGED = "A simulation counts as diverged because"
_CAUSES = {
    NO_ROOM: f"{_DIVERGED} it found more than {ROOM} contacts with what stands still or between "
    "moving bodies, which is all that the fast engine has room for. Pass backend='mujoco' to allow "
    "more.",
    MUJOCO_FAILED: f"{_DIVERGED} MuJoCo failed in its search for the contacts of two geoms. Pass "
    "backend='mujoco' to see MuJoCo's own message.",
    RIGID: f"{_DIVERGED} its body_ipos, body_pos, qpos0 or site_pos makes an elliptic contact, an "
    "equality or a tendon's range infinitely stiff, as a centre of mass on a joint does. Pass "
    "backend='mujoco' to simulate that.",
    FEW_ROWS: TOO_SHORT,
}


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def _tell(cause: int, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> int:
    if not is_finalizing():
        logging.getLogger("jumpylite").warning(_CAUSES[cause])
    return 0


ctypes.pythonapi.Py_IncRef(ctypes.py_object(_tell))  # A queued call may outlast this module.


class _Self(ctypes.Structure):
    """`told` has a bit for each cause."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("code", "queue", "tell")),
        *((name, ctypes.c_int64) for name in ("muted", "told")),
    )


@functools.cache
def _code() -> Code:
    queue = "%cause.word = inttoptr i64 %cause to ptr\ncall i32 %queue(ptr %tell, ptr %cause.word)"
    text = f"""define i64 @report(ptr %self, ptr %arguments, ptr %rows) nounwind {{
start:
  {loads("self", _Self, queue="ptr", tell="ptr", muted="i64", told="i64")}
  {when("quiet", "icmp ne i64 %muted, 0", "ret i64 -1")} %number = load double, ptr %arguments
  %cause = fptosi double %number to i64
  %bit = shl i64 1, %cause
  %before = atomicrmw or ptr %told.at, i64 %bit monotonic
  %known = and i64 %before, %bit
  {when("new", "icmp eq i64 %known, 0", queue)} ret i64 -1
}}"""
    return lasting(text)


class Reports:
    """The routine for one model. It warns once of each cause, but not within `with` it."""

    def __init__(self, model: Model) -> None:
        functions = ctypes.pythonapi.Py_AddPendingCall, _tell
        self._self = _Self(None, *(ctypes.cast(x, ctypes.c_void_p) for x in functions))

    @functools.cached_property
    def address(self) -> int:
        self._self.code = _code().address("report")
        return ctypes.addressof(self._self)

    def __enter__(self) -> None:
        self._self.muted += 1

    def __exit__(self, *_: object) -> None:
        self._self.muted -= 1


reports = kept_with_model(Reports)
