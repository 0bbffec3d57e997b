"""How many threads step a batch."""

from __future__ import annotations

import concurrent.futures
import ctypes
import functools
import sys

from jumpylite._util.checks import positive_int, usable_cores

_count: int | None = None
_setting = ctypes.c_int64(sys.maxsize)


def set_num_threads(count: int | None) -> None:
    """Set how many threads step a batch on the host. None uses every core we may run on.

    It applies at once, to compiled code too. Results do not depend on it.
    """
    global _count
    _count = None if count is None else positive_int("The number of threads", count)
    _setting.value = _count or sys.maxsize


def setting() -> ctypes.c_int64:
    """The limit as native code reads it. Without one, it takes as many threads as XLA has."""
    return _setting


def num_threads() -> int:
    """The most threads that a batch may use now."""
    return _count or usable_cores()


@functools.cache
def workers() -> concurrent.futures.ThreadPoolExecutor:
    """Threads for a batch that XLA's own cannot take, because the program is on another device."""
    return concurrent.futures.ThreadPoolExecutor(usable_cores(), "jumpylite")
