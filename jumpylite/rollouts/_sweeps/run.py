"""One run of a sweep: what it is, and its result."""

import dataclasses
import traceback
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from jumpylite.rollouts._collection.evaluate import sound_mean, sound_std


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """What carrying out a run gives."""

    returns: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0), repr=False)
    lengths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int), repr=False)
    diverged: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool), repr=False)
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    error: str | None = None
    traceback: str | None = dataclasses.field(default=None, repr=False)
    # What a sweep that resumes compares. See `store.py`.
    _trace: np.ndarray | None = dataclasses.field(default=None, repr=False)
    _model: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    _files: dict[str, bytes] = dataclasses.field(default_factory=dict, repr=False)  # Of training.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """One setting of the options, and one repeat of it."""

    id: str
    seed: int
    repeat: int
    varied: dict[str, Any]
    options: dict[str, Any] = dataclasses.field(repr=False)


class Work(NamedTuple):
    """A run to carry out: all of it, or only the first `steps` of its first episode."""

    run: Run
    steps: int | None = None
    saved: Outcome | None = None  # With it, a run that trains only plays its saved policy.


Outcomes = Generator[tuple[Work, Outcome], None, None]
Executor = Callable[[list[Work]], Outcomes]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RunResult(Outcome, Run):
    """One run of a sweep, with its `E` episodes; none if it failed.

    Attributes:
        id: depends only on the env's name, `options`, `repeat` and the sweep's key. Of runs that
            differ only in a model given as an option, the first has the id that it would have
            alone. So add new models at the end of a range, where they change no other id.
        seed: follows from `id`. The run's key is `PRNGKey(seed)`.
        repeat: counts from 0.
        varied: the value that each range took, by dotted path, such as `{'body.mass': 2.0}`.
        options: all of the env's options.
        returns: `(E,)`.
        lengths: `(E,)`.
        diverged: `(E,)`, true where a diverged simulation ended the episode.
        metrics: the sweep's metrics, each reduced to one number over the episodes that did not
            diverge; NaN if none is left.
        error: None, or the type and message of what went wrong.
        traceback: None, or where it went wrong.
    """

    @property
    def mean_return(self) -> float:
        """The mean of `returns`, without the episodes that diverged; NaN if none is left."""
        return sound_mean(self.returns, self.diverged)

    @property
    def std_return(self) -> float:
        """The standard deviation of the same returns."""
        return sound_std(self.returns, self.diverged)

    @property
    def mean_length(self) -> float:
        """The mean of the same episodes' `lengths`."""
        return sound_mean(self.lengths, self.diverged)

    def __repr__(self) -> str:
        shown = [f.name for f in dataclasses.fields(self) if f.repr]
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        episodes = f"{self.diverged.sum()} of {len(self.returns)} episodes diverged"
        return f"RunResult({fields}, mean_return={self.mean_return:.4g}, {episodes})"


def failure(error: BaseException) -> Outcome:
    """The outcome of a run that raised. It is text, since not every exception survives a pickle."""
    return Outcome(
        error=" ".join(f"{type(error).__name__}: {error}".split()),
        traceback="".join(traceback.format_exception(error)),
    )
