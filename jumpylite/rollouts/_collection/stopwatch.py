"""Seconds spent, by name."""

import contextlib
import time
from collections.abc import Callable, Iterator

Timer = Callable[[str], contextlib.AbstractContextManager[object]]


class Stopwatch:
    """`with stopwatch(name):` adds the time of its block to `seconds[name]`."""

    def __init__(self, *names: str) -> None:
        self.seconds = dict.fromkeys(names, 0.0)

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start


untimed: Timer = contextlib.nullcontext
