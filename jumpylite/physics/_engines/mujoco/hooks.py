"""MuJoCo's global callbacks, as they must be while a batch runs."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator

import mujoco

from jumpylite.physics._engines.mujoco.c_api import library

_GETTERS = {name[4:]: getattr(mujoco, name) for name in dir(mujoco) if name.startswith("get_mjcb_")}
_IN_C = ctypes._CFuncPtr  # type: ignore[attr-defined]  # It is documented.
_CLOCK = ctypes.c_void_p.in_dll(library(), "mjcb_time")


@contextlib.contextmanager
def for_a_batch() -> Iterator[None]:
    """Refuse a callback in Python, and pause the profiler. A clock of the user's own stays.

    MuJoCo's Python bindings install a clock in the global `mjcb_time`, and have no way to remove
    it. The engine then times every stage of every substep, which is a sixth of pusher's step.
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
