"""Pausing MuJoCo's profiler.

MuJoCo's Python bindings install a clock in the global `mjcb_time`, and have no way to remove it.
The engine then times every stage of every substep, which is a sixth of pusher's step.
"""

from __future__ import annotations

import ctypes
import os
import threading

import mujoco

from jumpylite.physics._engines.mujoco.c_api import library


class _Pause:
    """Removes the bindings' clock while any thread is inside. A clock of the user's own stays."""

    def __init__(self) -> None:
        self._slot = ctypes.c_void_p.in_dll(library(), "mjcb_time")
        self._removed: int | None = None
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._restore()

    def _restore(self) -> None:
        if self._removed and not self._slot.value:
            self._slot.value = self._removed
        self._removed = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside and mujoco.get_mjcb_time() is None:
                self._removed, self._slot.value = self._slot.value, None
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore()


paused = _Pause()

if hasattr(os, "register_at_fork"):  # The threads that were inside do not exist in a child.
    os.register_at_fork(after_in_child=paused.start_afresh)
