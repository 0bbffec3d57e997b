"""The returns, lengths and metrics of a policy's episodes."""

import dataclasses
import logging
import math
from collections.abc import Callable

import jax
import numpy as np

from jumpylite._util.checks import MAX_BYTES, check_size, positive_int
from jumpylite._util.progress import Progress
from jumpylite._util.types import EnvLike, Key, PyTree
from jumpylite.rollouts._collection.boundaries import FLAGS
from jumpylite.rollouts._collection.chunks import Chunks
from jumpylite.rollouts._collection.collect import put, rows_where
from jumpylite.rollouts._collection.scan import Record
from jumpylite.rollouts._policies.policy import PolicyLike


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The outcome of `E = len(evaluation)` episodes.

    The means and standard deviations leave out the episodes that diverged, whose totals are only
    a part of what they would have been. They are NaN if that leaves none.

    Attributes:
        returns: `(E,)`, each episode's total reward.
        lengths: `(E,)`, its steps.
        episode_metrics: its total of each of the env's metrics, `(E, ...)`.
        terminated: `(E,)`, true if the env itself ended the episode.
        truncated: `(E,)`, true if a time limit did.
        diverged: `(E,)`, true if a diverged simulation did.
        aborted: whether `abort_fn` ended the evaluation early.
    """

    returns: np.ndarray
    lengths: np.ndarray
    episode_metrics: dict[str, PyTree]
    terminated: np.ndarray
    truncated: np.ndarray
    diverged: np.ndarray
    aborted: bool

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def num_diverged(self) -> int:
        """How many episodes a diverged simulation cut short."""
        return int(self.diverged.sum())

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return sound_mean(self.returns, self.diverged)

    @property
    def std_return(self) -> float:
        """The standard deviation of `returns`."""
        return sound_std(self.returns, self.diverged)

    @property
    def mean_length(self) -> float:
        """The mean of `lengths`."""
        return sound_mean(self.lengths, self.diverged)

    @property
    def std_length(self) -> float:
        """The standard deviation of `lengths`."""
        return sound_std(self.lengths, self.diverged)

    @property
    def metrics(self) -> dict[str, PyTree]:
        """The mean over the episodes of each entry of `episode_metrics`."""
        return jax.tree.map(lambda x: sound_mean(x, self.diverged), self.episode_metrics)

    def __repr__(self) -> str:
        return (
            f"Evaluation({len(self)} episodes, return {self.mean_return:.4g} +- "
            f"{self.std_return:.4g}, length {self.mean_length:.4g} +- {self.std_length:.4g}"
            f"{f', {self.num_diverged} diverged' * bool(self.num_diverged)}"
            f"{', aborted' * self.aborted})"
        )


def sound_mean(x: np.ndarray, diverged: np.ndarray) -> PyTree:
    """The mean of the rows of `x` `(E, ...)` that have not `diverged`; NaN if none is left."""
    x = x[~diverged]
    mean = x.mean(axis=0) if len(x) else np.full(x.shape[1:], math.nan)
    return mean if mean.ndim else float(mean)


def sound_std(x: np.ndarray, diverged: np.ndarray) -> float:
    """The standard deviation of the same entries of `x` `(E,)`."""
    return math.sqrt(sound_mean((x - sound_mean(x, diverged)) ** 2, diverged))


def evaluate(
    env: EnvLike,
    policy: PolicyLike,
    key: Key,
    n_episodes: int,
    *,
    max_timestep: int | None = None,
    abort_fn: Callable[[], bool] | None = None,
    progress: Progress = False,
    chunk_steps: int | None = None,
    max_bytes: float = MAX_BYTES,
) -> Evaluation:
    """Run exactly `n_episodes` episodes to their end, and keep only their totals.

    Each of `N` envs has its share fixed beforehand, so short episodes are not favoured: env `i`
    plays the episodes `i`, `i + N` and so on. For the same reason, an aborted result has as many
    episodes from each env as the slowest one had begun. The other arguments are those of `collect`.
    """
    total = positive_int("n_episodes", n_episodes)
    chunks = Chunks(env, policy, key, ("reward", "metrics"), max_timestep, chunk_steps)
    gains = _gains_of(chunks.row)
    size = total * (8 * sum(x.size for x in jax.tree.leaves(gains)) + 8 + len(FLAGS))
    check_size(f"The totals of {total:,} episodes need", size, max_bytes, "Ask for fewer")
    tally, count = Tally(chunks.num_envs, chunks.row), 0
    columns = jax.tree.map(lambda x: np.zeros((total, *x.shape)), gains)
    columns |= {"lengths": np.zeros(total, np.int64)} | {x: np.zeros(total, bool) for x in FLAGS}

    def add(chunk: Record) -> int:
        nonlocal count
        rows = tally.add(chunk)
        rows = rows_where(rows, rows["number"] < total)
        put(columns, rows.pop("number"), rows)
        count += len(rows["lengths"])
        return count

    aborted = chunks.feed(add, total, "episodes", abort_fn, progress)
    if aborted:
        # Short episodes finish first, so the round that the slowest env has begun must end.
        wanted = np.arange(total) < tally.begun.min() * chunks.num_envs
        chunks.wind_down()
        while not columns["lengths"][wanted].all():
            add(chunks.next())
        columns = rows_where(columns, wanted)
    report = Evaluation(**columns, aborted=aborted)
    if report.num_diverged:
        logging.getLogger("jumpylite").warning(
            "%d of %d episodes diverged, and are left out of the means. rollouts.find_first finds "
            "the step.",
            *(report.num_diverged, len(report)),
        )
    return report


def _gains_of(steps: Record) -> Record:
    """The columns that are added up, under the names of their totals."""
    return {"returns": steps["reward"], "episode_metrics": steps["metrics"]}


class Tally:
    """Adds up the `reward` and `metrics` of each episode in float64. An episode may span chunks.

    Of `N` envs, env `i` plays the episodes numbered `i`, `i + N` and so on.

    Attributes:
        begun: `(N,)`, in how many episodes each env has taken a step.
    """

    def __init__(self, num_envs: int, row: Record) -> None:
        self._so_far = jax.tree.map(lambda x: np.zeros((num_envs, *x.shape)), _gains_of(row))
        self._finished, self.begun = np.zeros((2, num_envs), np.int64)

    def add(self, chunk: Record) -> Record:
        """Return the totals, `number`, `lengths` and flags of each episode that ends in `chunk`."""
        ends = chunk["terminated"] | chunk["truncated"]
        counts, members = ends.sum(axis=0), np.arange(ends.shape[1])
        # For each step, how many episodes its env has finished earlier in this chunk.
        earlier = np.cumsum(ends, axis=0) - ends

        def add_up(so_far: np.ndarray, gains: np.ndarray) -> np.ndarray:
            sums = np.zeros((counts.max() + 1, *so_far.shape))
            sums[0] = so_far
            np.add.at(sums, (earlier, members), gains.astype(float))
            so_far[:] = sums[counts, members]
            return sums[earlier[ends], ends.nonzero()[1]]

        totals = jax.tree.map(add_up, self._so_far, _gains_of(chunk))
        number = (self._finished + earlier) * len(members) + members
        self._finished += counts
        self.begun = self._finished + ~ends[-1]
        flags = {name: chunk[name][ends] for name in FLAGS}
        return {**totals, **flags, "number": number[ends], "lengths": chunk["age"][ends] + 1}
