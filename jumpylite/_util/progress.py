"""Progress, as a bar on standard error or as calls of a function."""

import contextlib
from collections.abc import Callable, Iterator

# True for a progress bar, or a function to call with `(done, total)`.
Progress = bool | Callable[[int, int], object]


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
