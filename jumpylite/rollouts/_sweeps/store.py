"""The finished runs of a sweep on disk, one file each, from which it resumes."""

from pathlib import Path
from typing import Any, NoReturn

from jumpylite._util.files import check_writable
from jumpylite.rollouts._storage.archive import opened, write
from jumpylite.rollouts._sweeps.digest import digest
from jumpylite.rollouts._sweeps.run import Outcome, Run

_ARRAYS = ("returns", "lengths", "diverged")


class Store:
    """The runs in a directory.

    Args:
        settings: the plain values that decide a run's result and are not part of its id.
        code: likewise the functions and objects, of which a digest is only a hint.
    """

    def __init__(
        self, directory: Path, settings: dict[str, object], code: dict[str, object]
    ) -> None:
        self.directory, self._code = directory, code.keys()
        self._digests = {name: digest(value) for name, value in (code | settings).items()}
        # Now, so that an unusable directory is found before the first run and not after it.
        check_writable(directory / "runs" / "run.npz")

    def _path(self, run: Run) -> Path:
        return self.directory / "runs" / f"{run.id}.npz"

    def save(self, run: Run, outcome: Outcome) -> None:
        """Keep the outcome of a run that succeeded."""
        assert outcome._trace is not None
        header = {"settings": self._digests, "metrics": outcome.metrics, "model": outcome._model}
        arrays = {name: getattr(outcome, name) for name in _ARRAYS}
        write(self._path(run), "run", header, arrays | {"trace": outcome._trace})

    def load(self, run: Run) -> tuple[Outcome, list[str]] | None:
        """The outcome that an earlier sweep kept, if any, and which of `code` seem different."""
        if not self._path(run).exists():
            return None
        with opened(self._path(run), ("run",)) as file:
            arrays, saved = file.arrays(), dict(file.header["settings"])
            fields: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
            # Files of earlier versions lack these two, and some of the settings.
            fields |= {"_trace": arrays.get("trace"), "_model": dict(file.header.get("model", {}))}
            outcome = Outcome(**fields, metrics=dict(file.header["metrics"]))
        changed = [name for name, value in self._digests.items() if saved.get(name, value) != value]
        if any(name not in self._code for name in changed):
            self.refuse(", ".join(changed))
        return outcome, changed

    def refuse(self, difference: str) -> NoReturn:
        """Raise the error for a directory of another sweep."""
        raise ValueError(
            f"{self.directory} holds a sweep that differs from this one in: {difference}. Use the "
            "same ones to resume it, or another directory."
        )
