"""The finished runs of a sweep on disk, one file each, from which it resumes."""

from pathlib import Path
from typing import Any

from jumpylite._files import check_writable
from jumpylite.rollouts._storage.archive import opened, write
from jumpylite.rollouts._sweeps.digest import digest
from jumpylite.rollouts._sweeps.run import Outcome, Run

_ARRAYS = ("returns", "lengths", "diverged")


class Store:
    """`settings` are whatever decides a run's result and is not part of its id."""

    def __init__(self, directory: Path, settings: dict[str, object]) -> None:
        self._directory = directory
        self._settings = {name: digest(value) for name, value in settings.items()}
        # Now, so that an unusable directory is found before the first run and not after it.
        check_writable(directory / "runs" / "run.npz")

    def _path(self, run: Run) -> Path:
        return self._directory / "runs" / f"{run.id}.npz"

    def save(self, run: Run, outcome: Outcome) -> None:
        """Keep the outcome of a run that succeeded."""
        header = {"settings": self._settings, "metrics": outcome.metrics}
        write(self._path(run), "run", header, {name: getattr(outcome, name) for name in _ARRAYS})

    def load(self, run: Run) -> Outcome | None:
        """The outcome that an earlier sweep kept, if any."""
        if not self._path(run).exists():
            return None
        with opened(self._path(run), ("run",)) as file:
            arrays, saved = file.arrays(), dict(file.header["settings"])
            fields: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
            outcome = Outcome(**fields, metrics=dict(file.header["metrics"]))
        if changed := [name for name, value in self._settings.items() if saved.get(name) != value]:
            raise ValueError(
                f"{self._directory} holds a sweep that differs from this one in: "
                f"{', '.join(changed)}. Use the same ones to resume it, or another directory."
            )
        return outcome
