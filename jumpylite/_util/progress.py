"""What a long call tells of itself: how far it has come, and where its time has gone."""

import contextlib
import time
from collections.abc import Callable, Iterator

# True for a progress bar on standard error, or a function to call with `(done, total)`.
Progress = bool | Callable[[int, int], object]
Timer = Callable[[str], contextlib.AbstractContextManager[object]]


@contextlib.contextmanager
def reporter(progress: Progress, total: int, unit: str) -> Iterator[Callable[[int, int], object]]:
    if callable(progress) or not progress:
        yield progress or (lambda done, total: None)
        return
    import rich.console
    import rich.progress

    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn())
    console = rich.console.Console(stderr=True)
    # What the env or the policy prints stays on stdout.
    with rich.progress.Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task(unit, total=total)
        yield lambda done, total: bar.update(task, completed=done)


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
