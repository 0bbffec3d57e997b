"""How many threads step a batch."""

import concurrent.futures
import ctypes
import functools
import sys

from jumpylite._util.checks import positive_int, usable_cores

_NO_LIMIT = sys.maxsize
# The limit as native code reads it. Without one, it takes as many threads as XLA has.
setting = ctypes.c_int64(_NO_LIMIT)


def set_num_threads(count: int | None) -> None:
    """Set how many threads step a batch on the host. None uses every core we may run on.

    It applies at once, to compiled code too. Results do not depend on it.
    """
    setting.value = _NO_LIMIT if count is None else positive_int("The number of threads", count)


def num_threads() -> int:
    """The most threads that a batch may use now."""
    return usable_cores() if setting.value == _NO_LIMIT else setting.value


@functools.cache
def workers() -> concurrent.futures.ThreadPoolExecutor:
    """Threads for a batch that XLA's own cannot take, because the program is on another device."""
    return concurrent.futures.ThreadPoolExecutor(usable_cores(), "jumpylite")
