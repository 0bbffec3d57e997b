"""The finished runs of a sweep on disk, and the check that this sweep would give them again."""

import contextlib
import logging
from pathlib import Path
from typing import Any, NoReturn

from jumpylite._util.files import check_writable
from jumpylite.rollouts._storage.archive import opened, write
from jumpylite.rollouts._sweeps.digest import digest
from jumpylite.rollouts._sweeps.job import Job
from jumpylite.rollouts._sweeps.run import Executor, Outcome, Run, Work
from jumpylite.rollouts._sweeps.traces import change, is_close, reproduces

_ARRAYS = ("returns", "lengths", "diverged")
_FIRST_STEPS = 16
_FAILED = "The saved run %s is kept unchecked, because running it again failed. %s"
_ERRATIC = (
    "The run %s comes out differently each time, so the runs in %s cannot be checked. Draw random "
    "numbers from the key alone to have them checked."
)
_UNTRACED = (
    "The run %s was saved with a mean return of %.6g, and now gives %.6g. An earlier version saved "
    "it, so this may only be another engine's rounding, and the saved runs are kept. If you have "
    "changed the policy or the env, use another directory."
)
_log = logging.getLogger("jumpylite")


class Store:
    """The runs of `job` in a directory, one file each. `execute` runs them again."""

    def __init__(self, directory: Path, job: Job, execute: Executor) -> None:
        self._directory, self._execute = directory, execute
        self._code = job.code().keys()  # Of these a digest is only a hint.
        self._digests = {name: digest(x) for name, x in (job.code() | job.settings()).items()}
        # Now, so that an unusable directory is found before the first run and not after it.
        check_writable(directory / "runs" / "run.npz")

    def _path(self, run: Run) -> Path:
        return self._directory / "runs" / f"{run.id}.npz"

    def save(self, run: Run, outcome: Outcome) -> None:
        """Keep the outcome of a run that succeeded."""
        assert outcome._trace is not None
        header = {"settings": self._digests, "metrics": outcome.metrics, "model": outcome._model}
        arrays = {name: getattr(outcome, name) for name in _ARRAYS}
        write(self._path(run), "run", header, arrays | {"trace": outcome._trace})

    def resume(self, runs: list[Run]) -> dict[Run, Outcome]:
        """The saved outcomes of these runs. Raises if running them again contradicts one.

        Each is run again for its first steps, and one to its end. If the code or its data seem to
        have changed, each is run to its end, and must come out exactly as it did.
        """
        saved: dict[Run, Outcome] = {}
        suspects: dict[Run, list[str]] = {}
        for run in runs:
            if self._path(run).exists():
                saved[run], changed = self._load(run)
                suspects |= {run: changed} if changed else {}
        if suspects:
            saved |= self._run_again(suspects, saved)
        if others := [run for run in saved if run not in suspects]:
            self._check(others, saved)
        return saved

    def _load(self, run: Run) -> tuple[Outcome, list[str]]:
        """The outcome that an earlier sweep kept, and which parts of the code seem different."""
        with opened(self._path(run), ("run",)) as file:
            arrays, saved = file.arrays(), dict(file.header["settings"])
            fields: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
            # Files of earlier versions lack these two, and some of the settings.
            fields |= {"_trace": arrays.get("trace"), "_model": dict(file.header.get("model", {}))}
            outcome = Outcome(**fields, metrics=dict(file.header["metrics"]))
        changed = [name for name, value in self._digests.items() if saved.get(name, value) != value]
        if any(name not in self._code for name in changed):
            self._refuse(", ".join(changed))
        return outcome, changed

    def _run_again(
        self, suspects: dict[Run, list[str]], saved: dict[Run, Outcome]
    ) -> dict[Run, Outcome]:
        fresh: dict[Run, Outcome] = {}
        with contextlib.closing(self._execute(list(map(Work, suspects)))) as results:
            for (run, _), new in results:
                if not reproduces(saved[run], new):
                    self._refuse(", ".join(suspects[run]))
                if not fresh and len(suspects) > 1:
                    message = "Something in the %s has changed, so all %d saved runs are run again."
                    _log.warning(message, " and ".join(suspects[run]), len(suspects))
                self.save(run, new)
                fresh[run] = new
        return fresh

    def _check(self, runs: list[Run], saved: dict[Run, Outcome]) -> None:
        whole, *others = [run for run in runs if saved[run]._trace is not None] or runs[:1]
        work = [Work(whole), *(Work(run, _FIRST_STEPS) for run in others)]
        with contextlib.closing(self._execute(work)) as results:
            for (run, steps), new in results:
                old = saved[run]
                if new.error:
                    _log.warning(_FAILED, run.id, new.error)
                elif old._trace is None:
                    # Rounding alone can change a long episode's return entirely.
                    if not is_close(old.returns, new.returns):
                        _log.warning(_UNTRACED, run.id, old.returns.mean(), new.returns.mean())
                elif found := change(old, new, steps):
                    ((_, again),) = self._execute([Work(run, steps)])
                    if again.error or not change(new, again, steps):
                        self._refuse(f"its policy, env or metrics. In the run {run.id}, {found}")
                    _log.warning(_ERRATIC, run.id, self._directory)
                    return

    def _refuse(self, difference: str) -> NoReturn:
        raise ValueError(
            f"{self._directory} holds a sweep that differs from this one in: {difference}. Use the "
            "same ones to resume it, or another directory."
        )
