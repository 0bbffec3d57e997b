"""Compiled steps in short calls, since Python acts on Ctrl-C only between one call and the next."""

import contextlib
import time
from collections.abc import Iterator

# Long enough to hide the cost of a call. Steps that grow ten times slower still end in a second.
_CALL_SECONDS = 0.1
# Env steps in the first call, before anything is known of their cost.
_FIRST_ROWS = 64


class Pace:
    """Chooses the steps of each call from the time that the last one took."""

    def __init__(self, num_envs: int) -> None:
        self._steps = max(1, _FIRST_ROWS // num_envs)

    @contextlib.contextmanager
    def call(self, remaining: int) -> Iterator[int]:
        """Give the number of steps for the block to take. It must wait for them to finish."""
        count, start = min(self._steps, remaining), time.perf_counter()
        yield count
        seconds = max(time.perf_counter() - start, 1e-6)
        self._steps = max(1, int(count * _CALL_SECONDS / seconds))
