"""Sorts chunks of steps from many envs into whole episodes, with no Python work per episode."""

import operator
from collections.abc import Callable

import jax
import numpy as np

from jumpylite._util.types import PyTree
from jumpylite.rollouts._collection.scan import Record
from jumpylite.rollouts._storage.episodes import PER_EPISODE, PER_STEP, offsets_of

# The columns of a chunk that episodes are made of, but for the optional `memory`.
COLUMNS = ("obs", "next_obs", "action", "reward", "extras", "key")
# Dropping unwanted rows copies all the others, so let some gather first.
_SLACK = 1.1


class Assembly:
    """Numbers the episodes in the order in which they start, and keeps the first that suffice.

    Taking those that finish first would favour short ones. Where the envs differ, so does taking
    those that start first. With `in_turns`, env `i` of `N` plays the episodes `i`, `i + N` and so
    on, and `total` must count episodes.

    Attributes:
        num_rows: the steps that are held.
        num_ends: the ends of episodes that are held.
    """

    def __init__(self, total: int, by_steps: bool, num_envs: int, in_turns: bool = False) -> None:
        self._begun = np.zeros(num_envs, np.int64) if in_turns else None
        self._total, self._by_steps = total, by_steps
        self._wanted = total  # No episode from this number on can be needed.
        self._started = 0
        self._current = np.zeros(num_envs, np.int64)
        self._lengths = np.zeros(0, np.int32)  # So far, for an episode under way.
        self._steps: list[Record] = []
        self._ends: list[Record] = []
        self._simulated = self.num_rows = self.num_ends = 0

    def add(self, chunk: Record) -> int:
        """Take in a chunk `(T, N, ...)`. Returns how much of `total` is finished."""
        age = chunk["age"]
        ends = chunk["terminated"] | chunk["truncated"]
        numbers = self._numbered(age == 0)
        self._current = numbers[-1].copy()
        self._started = max(self._started, int(self._current.max()) + 1)
        self._simulated += age.size

        if self._started > len(self._lengths):
            self._lengths = np.pad(self._lengths, (0, self._started // 2 + age.size))
        ended = np.flatnonzero(ends)
        self._lengths[self._current] = age[-1] + 1
        self._lengths[numbers.ravel()[ended]] = age.ravel()[ended] + 1
        needed = self._simulated
        if self._by_steps and needed >= self._total:
            # Episodes only grow, so none is needed after those that have enough steps already.
            reached = np.cumsum(self._lengths[: min(self._wanted, self._started)])
            self._wanted = int(np.searchsorted(reached, self._total)) + 1
            needed = int(reached[self._wanted - 1])

        rows = jax.tree.map(lambda x: x.reshape(age.size, *x.shape[2:]), chunk)
        rows["number"] = numbers.ravel().astype(np.min_scalar_type(self._started))
        wanted = numbers.ravel() < self._wanted
        steps = rows_where(
            {name: rows[name] for name in ("number", "age", "obs", *PER_STEP)}, wanted
        )
        steps["age"] = steps["age"].astype(np.min_scalar_type(age.max()))
        last = _take(
            {n: rows[n] for n in ("number", "next_obs", *PER_EPISODE)}, ended[wanted[ended]]
        )
        self._steps.append(steps)
        self._ends.append(last)
        self.num_rows += len(steps["number"])
        self.num_ends += len(last["number"])

        if self.num_rows > _SLACK * needed:
            self._keep(np.arange(self._started) < self._wanted)

        if not self._by_steps:
            return self.num_ends
        under_way = self._current[~ends[-1] & (self._current < self._wanted)]
        count = needed - int(self._lengths[under_way].sum())
        # An earlier episode must finish, even if later ones add up.
        return min(count, self._total - 1) if len(under_way) else count

    def _numbered(self, starts: np.ndarray) -> np.ndarray:
        """The number of the episode of each step, `(T, N)`."""
        if self._begun is not None:
            begun, size = self._begun + np.cumsum(starts, axis=0), len(self._begun)
            self._begun = begun[-1]
            return np.minimum((begun - 1) * size + np.arange(size), self._total)
        numbers = np.where(starts, np.cumsum(starts).reshape(starts.shape) + (self._started - 1), 0)
        np.maximum(numbers[0], self._current, out=numbers[0])
        return np.maximum.accumulate(numbers, out=numbers)

    def _keep(self, chosen: np.ndarray) -> None:
        for parts in (self._steps, self._ends):
            for index, part in enumerate(parts):
                parts[index] = rows_where(part, chosen[part["number"]])
        self.num_rows = sum(len(part["number"]) for part in self._steps)
        self.num_ends = sum(len(part["number"]) for part in self._ends)

    def finish(self) -> Record:
        """The arrays of `Episodes`. This empties the buffers, one column at a time."""
        finished = np.zeros(self._started, bool)
        for part in self._ends:
            finished[part["number"]] = True
        finished[self._wanted :] = False
        self._keep(finished)
        if not finished[: self._wanted].all():  # Aborted: close the gaps in the numbering.
            renumbered = np.cumsum(finished) - 1
            for part in self._steps + self._ends:
                part["number"] = renumbered[part["number"]]
        offsets = offsets_of(self._lengths[: self._started][finished])
        num_steps, count = int(offsets[-1]), len(offsets) - 1

        def step_rows(part: Record) -> np.ndarray:
            return offsets[part["number"]] + part["age"]

        columns = {"offsets": offsets}
        for name in PER_EPISODE:
            columns[name] = _scatter(self._ends, name, operator.itemgetter("number"), count)
        for name in PER_STEP:
            columns[name] = _scatter(self._steps, name, step_rows, num_steps)
        obs = _scatter(self._steps, "obs", lambda p: step_rows(p) + p["number"], num_steps + count)
        for part in self._ends:
            put(obs, offsets[1:][part["number"]] + part["number"], part["next_obs"])
        return columns | {"obs": obs}


def _take(rows: Record, indices: np.ndarray) -> Record:
    return jax.tree.map(lambda x: x.take(indices, axis=0), rows)


def rows_where(rows: Record, mask: np.ndarray) -> Record:
    return rows if mask.all() else _take(rows, np.flatnonzero(mask))


def _scatter(
    parts: list[Record], name: str, places: Callable[[Record], np.ndarray], size: int
) -> PyTree:
    column = jax.tree.map(lambda x: np.empty((size, *x.shape[1:]), x.dtype), parts[0][name])
    if jax.tree.leaves(column):
        for part in parts:
            put(column, places(part), part.pop(name))
    return column


def put(column: PyTree, places: np.ndarray, values: PyTree) -> None:
    for target, source in zip(jax.tree.leaves(column), jax.tree.leaves(values), strict=True):
        target[places] = source
