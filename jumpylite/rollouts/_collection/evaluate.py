"""The returns, lengths and metrics of a policy's episodes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite._checks import positive_int
from jumpylite._states import select
from jumpylite.rollouts._collection.boundaries import Running
from jumpylite.rollouts._collection.chunks import Chunks, run_until_done
from jumpylite.rollouts._collection.layers import layers
from jumpylite.rollouts._collection.limits import MAX_BYTES, check_size
from jumpylite.wrappers import EpisodeWrapper

_FLAGS = ("terminated", "truncated", "diverged")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The outcome of `E = len(evaluation)` episodes. Means of no episodes are NaN.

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
    episode_metrics: dict[str, Any]
    terminated: np.ndarray
    truncated: np.ndarray
    diverged: np.ndarray
    aborted: bool

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return _mean(self.returns)

    @property
    def std_return(self) -> float:
        """The standard deviation of `returns`."""
        return math.sqrt(_mean((self.returns - self.mean_return) ** 2))

    @property
    def mean_length(self) -> float:
        """The mean of `lengths`."""
        return _mean(self.lengths)

    @property
    def std_length(self) -> float:
        """The standard deviation of `lengths`."""
        return math.sqrt(_mean((self.lengths - self.mean_length) ** 2))

    @property
    def metrics(self) -> dict[str, Any]:
        """The mean over the episodes of each entry of `episode_metrics`."""
        return jax.tree.map(_mean, self.episode_metrics)

    def __repr__(self) -> str:
        return (
            f"Evaluation({len(self)} episodes, return {self.mean_return:.4g} +- "
            f"{self.std_return:.4g}, length {self.mean_length:.4g} +- {self.std_length:.4g}"
            f"{', aborted' * self.aborted})"
        )


def _mean(x: np.ndarray) -> Any:
    mean = x.mean(axis=0) if len(x) else np.full(x.shape[1:], math.nan)
    return mean if mean.ndim else float(mean)


def evaluate(
    env: Any,
    policy: Any,
    key: Any,
    n_episodes: int,
    *,
    max_timestep: int | None = None,
    abort_fn: Callable[[], bool] | None = None,
    progress: bool | Callable[[int, int], Any] = False,
    chunk_steps: int | None = None,
    max_bytes: float = MAX_BYTES,
) -> Evaluation:
    """Run exactly `n_episodes` episodes to their end, and keep only their totals.

    Each of `N` envs has its share fixed beforehand, so short episodes are not favoured: env `i`
    plays the episodes `i`, `i + N` and so on. The other arguments are those of `collect`.
    """
    total = positive_int("n_episodes", n_episodes)
    chunks = Chunks(env, policy, key, _report, max_timestep, chunk_steps)
    gains = chunks.row()["gains"]
    size = total * (8 * sum(x.size for x in jax.tree.leaves(gains)) + 8 + len(_FLAGS))
    check_size(f"The totals of {total:,} episodes need", size, max_bytes, "Ask for fewer")
    tally = _Tally(total, chunks.num_envs, gains)
    aborted = run_until_done(chunks, tally, total, "episodes", abort_fn, progress)
    columns = {**tally.totals, **tally.flags, "lengths": tally.lengths}
    if aborted:
        columns = jax.tree.map(lambda x: x[tally.lengths > 0], columns)
    return Evaluation(**columns, aborted=aborted)


def _report(env: Any, before: Running, state: Any, record: dict[str, Any]) -> dict[str, Any]:
    metrics = dict(state.metrics)
    if any(isinstance(x, EpisodeWrapper) and x.action_repeat > 1 for x in layers(env)):
        # `metrics` shows only the last repeat of the action, and the wrapper's totals all of them.
        new, old = state.info["episode_metrics"], before.state.info["episode_metrics"]
        gains = select(before.age == 0, new, jax.tree.map(jp.subtract, new, old))
        metrics = {name: gains.get(name, value) for name, value in metrics.items()}
    return {"gains": {"returns": state.reward, "episode_metrics": metrics}}


class _Tally:
    def __init__(self, total: int, num_envs: int, gains: Any) -> None:
        self.totals = jax.tree.map(lambda x: np.zeros((total, *x.shape)), gains)
        self.lengths = np.zeros(total, np.int64)
        self.flags = {name: np.zeros(total, bool) for name in _FLAGS}
        self.count = 0
        self._current = np.arange(num_envs)

    def add(self, chunk: dict[str, Any]) -> None:
        ends = chunk["terminated"] | chunk["truncated"]
        following = self._current + len(self._current) * np.cumsum(ends, axis=0)
        numbers = np.concatenate([self._current[None], following[:-1]])
        self._current = following[-1]
        counted = numbers < len(self.lengths)
        places = numbers[counted]
        pairs = zip(jax.tree.leaves(self.totals), jax.tree.leaves(chunk["gains"]), strict=True)
        for total, gain in pairs:
            np.add.at(total, places, gain[counted].astype(total.dtype))
        ends &= counted
        places = numbers[ends]
        self.lengths[places] = chunk["age"][ends] + 1
        for name, flags in self.flags.items():
            flags[places] = chunk[name][ends]
        self.count += len(places)
