"""The finished runs of a sweep on disk, and the check that this sweep would give them again."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np

from jumpylite._util.files import atomic, check_writable
from jumpylite._util.types import Json, PyTree
from jumpylite.rollouts._storage.archive import opened, write
from jumpylite.rollouts._storage.episodes import Episodes
from jumpylite.rollouts._sweeps.run import Executor, Outcome, Run, Work

_ARRAYS = ("returns", "lengths", "diverged")
_CODE = ("env", "policy", "metrics")  # Of these a digest is only a hint.
_FIRST_STEPS = 16
# A trace is a small record of what a run did at each step, by which a later sweep knows it again.
# It has the run's first episode, and then as many whole ones as fit in this many steps.
_TRACE_STEPS = 1000
# Rounding differs between engines and processors. It shows first as a relative difference below
# this, and grows until the runs have nothing in common. So only the next few steps are compared.
_ROUNDING = 1e-4 * 2.0 ** np.arange(6)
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
    """The runs of a job with these `digests`, one file each. `execute` runs them again.

    Any `files` that a run leaves are in a folder beside that one.
    """

    def __init__(
        self, directory: Path, digests: dict[str, str], execute: Executor, files: tuple[str, ...]
    ) -> None:
        self._directory, self._digests, self._execute = directory, digests, execute
        self._files = files
        # Now, so that an unusable directory is found before the first run and not after it.
        check_writable(directory / "runs" / "run.npz")

    def _path(self, run: Run) -> Path:
        return self._directory / "runs" / f"{run.id}.npz"

    def _paths(self, run: Run) -> dict[str, Path]:
        return {name: self._directory / "runs" / run.id / name for name in self._files}

    def save(self, run: Run, outcome: Outcome) -> None:
        """Keep the outcome of a run that succeeded."""
        assert outcome._trace is not None
        for name, path in self._paths(run).items():
            with atomic(path) as file:
                file.write(outcome._files[name])
        header: Json = {
            "settings": self._digests,
            "metrics": outcome.metrics,
            "model": outcome._model,
        }
        header["without_diverged"] = True
        arrays = {name: getattr(outcome, name) for name in _ARRAYS}
        write(self._path(run), "run", header, arrays | {"trace": outcome._trace})

    def resume(self, runs: list[Run]) -> dict[Run, Outcome]:
        """The saved outcomes of these runs. Raises if running them again contradicts one.

        Each is run again for its first steps, and one to its end. If the code or its data seem to
        have changed, each is run to its end, and must come out exactly as it did.
        """
        saved: dict[Run, Outcome] = {}
        suspects: dict[Run, list[str]] = {}
        outdated: list[Work] = []
        for run in runs:
            if all(path.exists() for path in (self._path(run), *self._paths(run).values())):
                saved[run], changed, is_outdated = self._load(run)
                suspects |= {run: changed} if changed else {}
                outdated += [Work(run, None, saved[run])] if is_outdated else []
        measured = self._measure_again(outdated)
        for run, new in measured.items():
            saved[run] = dataclasses.replace(saved[run], metrics=new.metrics)
        if suspects:
            saved |= self._run_again(suspects, saved)
        if others := [run for run in saved if run not in suspects]:
            self._check(others, saved)
        for run, new in measured.items():  # Only now, since a sweep that is refused writes nothing.
            self.save(run, new)
        return saved | measured

    def _measure_again(self, work: list[Work]) -> dict[Run, Outcome]:
        """New outcomes of saved runs whose metrics took in episodes that diverged."""
        measured: dict[Run, Outcome] = {}
        if work:
            with contextlib.closing(self._execute(work)) as results:
                for (run, *_), new in results:
                    if new.error:
                        self._refuse(f"the run {run.id}, which now fails with {new.error}")
                    measured[run] = new
        return measured

    def _load(self, run: Run) -> tuple[Outcome, list[str], bool]:
        """What an earlier sweep kept.

        Returns the outcome, the parts of the code that seem different, and whether the metrics
        take in episodes that diverged.
        """
        files = {name: path.read_bytes() for name, path in self._paths(run).items()}
        with opened(self._path(run), ("run",)) as file:
            arrays, saved = file.arrays(), dict(file.header["settings"])
            fields: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
            # Files of earlier versions lack these two, and some of the settings.
            fields |= {"_trace": arrays.get("trace"), "_model": dict(file.header.get("model", {}))}
            outcome = Outcome(**fields, metrics=dict(file.header["metrics"]), _files=files)
            counted_all = bool(outcome.metrics) and not file.header.get("without_diverged")
        changed = [name for name, value in self._digests.items() if saved.get(name, value) != value]
        if any(name not in _CODE for name in changed):
            self._refuse(", ".join(changed))
        return outcome, changed, counted_all and bool(outcome.diverged.any())

    def _run_again(
        self, suspects: dict[Run, list[str]], saved: dict[Run, Outcome]
    ) -> dict[Run, Outcome]:
        fresh: dict[Run, Outcome] = {}
        with contextlib.closing(self._execute(list(map(Work, suspects)))) as results:
            for (run, *_), new in results:
                if not _reproduces(saved[run], new):
                    self._refuse(", ".join(suspects[run]))
                if not fresh and len(suspects) > 1:
                    message = "Something in the %s has changed, so all %d saved runs are run again."
                    _log.warning(message, " and ".join(suspects[run]), len(suspects))
                self.save(run, new)
                fresh[run] = new
        return fresh

    def _check(self, runs: list[Run], saved: dict[Run, Outcome]) -> None:
        whole, *others = [run for run in runs if saved[run]._trace is not None] or runs[:1]
        lengths = {whole: None} | dict.fromkeys(others, _FIRST_STEPS)
        work = [Work(run, n, saved[run]) for run, n in lengths.items()]
        with contextlib.closing(self._execute(work)) as results:
            for (run, steps, _), new in results:
                old = saved[run]
                if new.error:
                    _log.warning(_FAILED, run.id, new.error)
                elif old._trace is None:
                    # Rounding alone can change a long episode's return entirely.
                    if not _is_close(old.returns, new.returns):
                        _log.warning(_UNTRACED, run.id, old.returns.mean(), new.returns.mean())
                elif found := _change(old, new, steps):
                    ((_, again),) = self._execute([Work(run, steps, old)])
                    if again.error or not _change(new, again, steps):
                        self._refuse(f"its policy, env or metrics. In the run {run.id}, {found}")
                    _log.warning(_ERRATIC, run.id, self._directory)
                    return

    def _refuse(self, difference: str) -> NoReturn:
        raise ValueError(
            f"{self._directory} holds a sweep that differs from this one in: {difference}. Use the "
            "same ones to resume it, or another directory."
        )


def trace_of(episodes: Episodes) -> np.ndarray:
    """`(steps, 3, 2)`: a weighted sum and a magnitude of each observation, action and reward."""
    count = max(1, int(np.sum(episodes.offsets[1:] <= _TRACE_STEPS)))
    first = episodes[:count]
    # An episode has one more observation than steps. Each step gets the one that it led to.
    obs = jax.tree.map(lambda x: np.delete(x, first.offsets[:-1] + np.arange(count), 0), first.obs)
    parts = [_summary(x, first.num_steps) for x in (obs, first.action, first.reward)]
    return np.stack(parts, axis=1).clip(-1e38, 1e38).astype(np.float32)


def _summary(tree: PyTree, steps: int) -> np.ndarray:
    sums = np.zeros((steps, 2))
    for index, leaf in enumerate(jax.tree.leaves(tree)):
        x = np.nan_to_num(leaf.reshape(steps, -1).real.astype(float), posinf=0, neginf=0)
        # Unequal weights, so that swapping two entries shows.
        weights = 0.5 + (index + 1 + np.arange(x.shape[1])) * 0.618 % 1
        sums += np.stack([(x * weights).sum(1), np.abs(x).sum(1)], axis=1)
    return sums


def _first_unequal(saved: np.ndarray, new: np.ndarray) -> int | None:
    """The first step, of those that both traces have, at which they are not exactly equal."""
    steps = min(len(saved), len(new))
    unequal = np.flatnonzero((saved[:steps] != new[:steps]).any(axis=(1, 2)))
    return int(unequal[0]) if len(unequal) else None


def _departure(saved: np.ndarray, new: np.ndarray) -> str | None:
    """Where two traces part by more than rounding explains, in words; or None."""
    first = _first_unequal(saved, new)
    if first is None:
        return None if len(saved) == len(new) else "the episodes end at other steps"
    # The typical magnitude stands in where a value happens to be near zero.
    typical = 0.1 * saved[first : first + 16, :, 1].mean(axis=0, dtype=float)
    for step, tolerance in zip(range(first, min(len(saved), len(new))), _ROUNDING, strict=False):
        gap = np.abs(saved[step].astype(float) - new[step]).max(axis=1)
        obs, action, reward = gap > tolerance * (saved[step, :, 1] + typical)
        if obs or action or reward:
            part = "action" if action else "observation" if obs else "reward"
            return f"the {part} of step {step} differs"
    return None


def _change(old: Outcome, new: Outcome, steps: int | None) -> str | None:
    """What `new` does differently, beyond rounding. With `steps`, it has only so many."""
    if any(new._model.get(version, digest) != digest for version, digest in old._model.items()):
        return "the model differs"
    assert old._trace is not None and new._trace is not None
    trace = old._trace if steps is None else old._trace[: min(steps, old.lengths[0])]
    if found := _departure(trace, new._trace):
        return found
    if steps is None and _first_unequal(trace, new._trace) is None:
        if old.lengths[0] != new.lengths[0]:
            return "the episodes end at other steps"
        # Otherwise rounding may have led the later episodes elsewhere.
        if np.array_equal(old.returns, new.returns):
            for name in old.metrics.keys() | new.metrics.keys():
                pair = old.metrics.get(name, np.inf), new.metrics.get(name, np.inf)
                if not np.isclose(*pair, rtol=1e-5, atol=0, equal_nan=True):
                    return f"the metric {name!r} differs"
    return None


def _reproduces(old: Outcome, new: Outcome) -> bool:
    """Whether `new` is exactly `old`, or as near as can be told without a trace."""
    pairs = [(getattr(old, x), getattr(new, x)) for x in _ARRAYS]
    pairs += [(value, new.metrics.get(name, ())) for name, value in old.metrics.items()]
    if new._trace is None or old.metrics.keys() != new.metrics.keys():  # A failure has no trace.
        return False
    if old._trace is None:  # It is from a release with another engine.
        return all(_is_close(a, b) for a, b in pairs)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in [*pairs, (old._trace, new._trace)])


def _is_close(saved: np.ndarray, new: np.ndarray) -> bool:
    """Whether two figures of a short run agree, though their engines may differ."""
    return np.allclose(saved, new, rtol=1e-3, atol=1e-3, equal_nan=True)
