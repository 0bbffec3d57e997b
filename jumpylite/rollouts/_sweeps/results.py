"""`Sweep`: the runs, carried out as their results are asked for."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jumpylite._util.files import PathLike, file_path
from jumpylite._util.progress import Progress, reporter
from jumpylite.rollouts._sweeps.run import Executor, Outcome, Run, RunResult, Work
from jumpylite.rollouts._sweeps.spreadsheet import holds_results, write_csv
from jumpylite.rollouts._sweeps.store import Store

_STATISTICS = ("mean_return", "std_return", "mean_length")
COLUMNS = ("id", "repeat", "seed", *_STATISTICS, "diverged", "error")
_log = logging.getLogger("jumpylite")


class Sweep:
    """What `sweep` returns. `len` counts its runs, and no new one starts until it is asked for.

    Iterating yields a `RunResult` for each run as it finishes. Results are kept, so a second loop
    runs only what the first one left.
    """

    def __init__(
        self,
        runs: list[Run],
        metrics: list[str],
        execute: Executor,
        store: Store | None,
        progress: Progress,
    ) -> None:
        self._runs, self._metrics, self._execute = runs, metrics, execute
        self._store, self._progress = store, progress
        self._finished: dict[str, RunResult] = {}
        for run, outcome in (store.resume(runs) if store else {}).items():
            self._record(run, outcome)

    def __len__(self) -> int:
        return len(self._runs)

    def __repr__(self) -> str:
        failed = sum(result.error is not None for result in self._finished.values())
        diverged = sum(result.diverged.sum() for result in self._finished.values())
        note = f", {diverged} episodes diverged" if diverged else ""
        return f"Sweep({len(self)} runs, {len(self._finished)} finished, {failed} failed{note})"

    def __iter__(self) -> Iterator[RunResult]:
        yield from list(self._finished.values())
        waiting = [Work(run) for run in self._runs if run.id not in self._finished]
        if not waiting:
            return
        with (
            reporter(self._progress, len(self), "runs") as report,
            contextlib.closing(self._execute(waiting)) as outcomes,
        ):
            report(len(self._finished), len(self))
            for (run, *_), outcome in outcomes:
                if outcome.error:
                    _log.warning("Run %s with %s failed. %s", run.id, run.options, outcome.error)
                elif self._store:
                    self._store.save(run, outcome)
                # Only once it is saved, so that a run whose save fails is still to be done.
                result = self._record(run, outcome)
                if outcome.diverged.any():
                    _log.warning(
                        "Run %s with %s: %d of %d episodes diverged and are left out of the means.",
                        *(run.id, run.varied, outcome.diverged.sum(), len(outcome.diverged)),
                    )
                report(len(self._finished), len(self))
                yield result

    def _record(self, run: Run, outcome: Outcome) -> RunResult:
        self._finished[run.id] = RunResult(**vars(run), **vars(outcome))
        return self._finished[run.id]

    def results(self) -> list[RunResult]:
        """Finish the sweep, and return its results in the order of the options."""
        by_id = {result.id: result for result in self}
        return [by_id[run.id] for run in self._runs]

    def table(self) -> dict[str, list[Any]]:
        """Finish the sweep, and return columns with a row a run, as `pandas.DataFrame` takes them.

        They are `id`, each range, `repeat`, `seed`, `mean_return`, `std_return`, `mean_length`,
        `diverged` (a count of episodes), each metric, and `error`. What a row lacks is None.
        """
        results = self.results()
        table: dict[str, list[Any]] = {"id": [result.id for result in results]}
        for path in dict.fromkeys(path for result in results for path in result.varied):
            name = f"options.{path}" if path in (*COLUMNS, *self._metrics) else path
            table[name] = [result.varied.get(path) for result in results]
        for name in ("repeat", "seed"):
            table[name] = [getattr(result, name) for result in results]
        figures = [{} if result.error else _figures(result) for result in results]
        for name in (*_STATISTICS, "diverged", *self._metrics):
            table[name] = [row.get(name) for row in figures]
        return table | {"error": [result.error for result in results]}

    def to_csv(self, path: PathLike) -> Path:
        """Write `table()` in UTF-8 and return the path. Text like a formula gets a leading `'`.

        If every run failed, `results.csv` is not replaced: the table goes to `results.failed.csv`.
        """
        path, table = file_path(path), self.table()
        if all(table["error"]) and holds_results(path):
            _log.warning("Every run failed, so %s is kept.", path)
            path = path.with_suffix(f".failed{path.suffix}")
        write_csv(table, path)
        return path


def _figures(result: RunResult) -> dict[str, Any]:
    statistics = {name: getattr(result, name) for name in _STATISTICS}
    return {**statistics, "diverged": int(result.diverged.sum()), **result.metrics}
