"""Collecting whole episodes from chunks of steps, with no Python work per episode."""

import operator
import warnings
from collections.abc import Callable

import jax
import numpy as np

from jumpylite._env.description import declaration, describe, varies_the_model
from jumpylite._util.checks import MAX_BYTES, check_size, in_units, positive_int, size_of
from jumpylite._util.progress import Progress
from jumpylite._util.types import EnvLike, Key, PyTree
from jumpylite.rollouts._collection.chunks import Chunks
from jumpylite.rollouts._collection.scan import Record
from jumpylite.rollouts._policies.policy import PolicyLike
from jumpylite.rollouts._storage.episodes import PER_EPISODE, PER_STEP, Episodes, offsets_of
from jumpylite.rollouts._storage.origin import origin_of

# The columns of a chunk that episodes are made of, but for the optional `memory`.
COLUMNS = ("obs", "next_obs", "action", "reward", "extras", "key")
# Dropping unwanted rows copies all the others, so let some gather first.
_SLACK = 1.1


def collect(
    env: EnvLike,
    policy: PolicyLike,
    key: Key,
    *,
    n_trajectories: int | None = None,
    n_observations: int | None = None,
    max_timestep: int | None = None,
    abort_fn: Callable[[], bool] | None = None,
    progress: Progress = False,
    keep_memory: bool = True,
    chunk_steps: int | None = None,
    max_bytes: float = MAX_BYTES,
) -> Episodes:
    """Gather whole episodes, in the order in which they start, so short ones are not favoured.

    If the envs of a batch may differ for good, as when each has its own model, each plays an equal
    share of the episodes, as in `evaluate`.

    Args:
        env: any brax-style env, single or a batch `(N,)`, with auto-reset or without.
        policy: as for `rollout`.
        key: as for `rollout`.
        n_trajectories: the number of episodes.
        n_observations: instead, take episodes until they have at least this many steps in all.
        max_timestep: cut an episode after this many steps, and mark it truncated. A task without
            an `EpisodeWrapper` is cut at its `default_episode_length` unless this is given.
        abort_fn: called between chunks. Once it returns true, no further episode is taken, and
            `aborted` is set. Those under way run to their end, or short ones would be favoured.
            One that takes over 10,000 more steps may be truncated.
        progress: True for a progress bar, or a function to call with `(done, total)`.
        keep_memory: whether to keep the policy's memory at each step, which sequences start from.
        chunk_steps: steps of each env in a chunk. The episodes don't depend on it.
        max_bytes: a request is refused if its result could be larger. The default is 4 GiB.
    """
    if (n_trajectories is None) == (n_observations is None):
        raise ValueError(
            "collect takes exactly one of n_trajectories and n_observations, got "
            f"{'neither' if n_trajectories is None else 'both'}."
        )
    by_steps = n_trajectories is None
    if by_steps:
        total, unit = positive_int("n_observations", n_observations), "steps"
    else:
        total, unit = positive_int("n_trajectories", n_trajectories), "episodes"
    keep = (*COLUMNS, "memory") if keep_memory else COLUMNS
    chunks = Chunks(env, policy, key, keep, max_timestep, chunk_steps)

    assembly = Assembly(chunks, total, by_steps, envs_may_differ(env), max_bytes)
    step_bytes, end_bytes = assembly.step_bytes, assembly.end_bytes
    limit = chunks.limit or 1
    if by_steps:
        size = (total + limit - 1) * step_bytes + end_bytes
        request, cure = f"{total:,} steps need at least", "Ask for fewer at a time"
    else:
        size = total * (limit * step_bytes + end_bytes)
        reach = f"of {limit:,} steps, the time limit, need" if chunks.limit else "need at least"
        request = f"{total:,} episodes {reach}"
        cure = "Ask for fewer at a time, lower max_timestep, use n_observations"
    check_size(request, size, max_bytes, cure)

    def must_stop() -> bool:
        return assembly.is_full() or (abort_fn is not None and abort_fn())

    if aborted := chunks.feed(assembly.add, total, unit, must_stop, progress):
        assembly.close()
        assembly.run_out()
    with chunks.stopwatch("assemble"):
        columns = assembly.finish()
    origin = origin_of(env, chunks.limit)
    return Episodes(**columns, aborted=aborted, timing=chunks.stopwatch.seconds, **origin)


def envs_may_differ(env: EnvLike) -> bool:
    """Whether an env of the batch keeps something from one episode to the next, or has a model."""
    described = describe(env)
    keeping = (x.keep or not x.fresh for x in map(declaration, described.auto_resets))
    return any((*keeping, described.lasting_info, *map(varies_the_model, described.batches)))


class Assembly:
    """Numbers the episodes in the order in which they start, and keeps the first that suffice.

    Taking those that finish first would favour short ones. Where the envs differ, so does taking
    those that start first. With `in_turns`, env `i` of `N` plays the episodes `i`, `i + N`, and
    so on.

    Attributes:
        step_bytes: the size of a step in the result.
        end_bytes: what each episode adds to that of its steps.
    """

    def __init__(
        self, chunks: Chunks, total: int, by_steps: bool, in_turns: bool, max_bytes: float
    ) -> None:
        self._chunks, self._max_bytes, num_envs = chunks, max_bytes, chunks.num_envs
        self.step_bytes = size_of([chunks.row[name] for name in ("obs", *PER_STEP)])
        self.end_bytes = size_of([chunks.row[name] for name in ("obs", *PER_EPISODE)]) + 8
        self._begun = np.zeros(num_envs, np.int64) if in_turns else None
        self._total, self._by_steps = total, by_steps
        self._wanted = total  # No episode from this number on can be needed.
        self._started = 0
        self._current = np.zeros(num_envs, np.int64)
        self._goes_on = np.zeros(num_envs, bool)  # Whether its current episode is unfinished.
        self._lengths = np.zeros(0, np.int32)  # So far, for an episode under way.
        self._steps: list[Record] = []
        self._ends: list[Record] = []
        self._simulated = self._num_rows = self._num_ends = 0

    def add(self, chunk: Record) -> int:
        """Take in a chunk `(T, N, ...)`. Returns how much of `total` is finished."""
        age = chunk["age"]
        ends = chunk["terminated"] | chunk["truncated"]
        numbers = self._numbered(age == 0)
        self._current, self._goes_on = numbers[-1].copy(), ~ends[-1]
        self._started = max(self._started, int(self._current.max()) + 1)
        self._simulated += age.size

        if self._started > len(self._lengths):
            self._lengths = np.pad(self._lengths, (0, self._started // 2 + age.size))
        ended = np.flatnonzero(ends)
        self._lengths[self._current] = age[-1] + 1
        self._lengths[numbers.ravel()[ended]] = age.ravel()[ended] + 1
        needed = self._simulated
        if self._by_steps and (needed >= self._total or self._begun is not None):
            # Episodes only grow, so none is needed after those that have enough steps already.
            reached = np.cumsum(self._lengths[: min(self._wanted, self._started)])
            if (needed := int(reached[-1])) >= self._total:
                self._wanted = int(np.searchsorted(reached, self._total)) + 1
                needed = int(reached[self._wanted - 1])

        held = {name: chunk[name] for name in ("age", "obs", "next_obs", *PER_STEP, *PER_EPISODE)}
        rows = jax.tree.map(lambda x: x.reshape(age.size, *x.shape[2:]), held)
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
        self._num_rows += len(steps["number"])
        self._num_ends += len(last["number"])

        if self._num_rows > _SLACK * needed:
            self._drop_unwanted()

        if not self._by_steps:
            return self._num_ends
        count = needed - int(self._lengths[self._under_way()].sum())
        # An earlier episode must finish, even if later ones add up.
        return min(count, self._total - 1) if self._is_due() else count

    def _under_way(self) -> np.ndarray:
        """The numbers of the wanted episodes that have begun and not finished."""
        return self._current[self._goes_on & (self._current < self._wanted)]

    def _is_due(self) -> bool:
        """Whether a wanted episode has yet to finish. It may not even have begun."""
        return len(self._under_way()) > 0 or not self._lengths[: self._wanted].all()

    def is_full(self) -> bool:
        """Whether what is held is over `max_bytes`."""
        size = self._num_rows * self.step_bytes + self._num_ends * self.end_bytes
        return size > self._max_bytes

    def close(self) -> None:
        """Want no episode that has yet to start. In turns, end with the slowest env's round."""
        begun = self._started if self._begun is None else int(self._begun.min()) * len(self._begun)
        self._wanted = min(self._wanted, begun)

    def run_out(self) -> None:
        """After `close`, simulate until the wanted episodes have finished.

        If they outgrow `max_bytes`, the last to start make room, however short they are.
        """
        self._chunks.wind_down()
        was_full = False
        while True:
            if self.is_full():
                was_full = True
                sizes = self._lengths[: self._wanted] * np.int64(self.step_bytes) + self.end_bytes
                self._wanted = int(np.searchsorted(np.cumsum(sizes), self._max_bytes, "right"))
                self._drop_unwanted()
            if not self._is_due():
                break
            chunk = self._chunks.next()
            with self._chunks.stopwatch("assemble"):
                self.add(chunk)
        if was_full:
            warnings.warn(
                f"collect stopped early at the limit of {in_units(self._max_bytes)}, and returns "
                "the first episodes that fit. Pass max_timestep, or raise max_bytes.",
                stacklevel=3,
            )

    def _numbered(self, starts: np.ndarray) -> np.ndarray:
        """The number of the episode of each step, `(T, N)`."""
        if self._begun is not None:
            begun, size = self._begun + np.cumsum(starts, axis=0), len(self._begun)
            self._begun = begun[-1]
            return np.minimum((begun - 1) * size + np.arange(size), self._total)
        numbers = np.where(starts, np.cumsum(starts).reshape(starts.shape) + (self._started - 1), 0)
        np.maximum(numbers[0], self._current, out=numbers[0])
        return np.maximum.accumulate(numbers, out=numbers)

    def _drop_unwanted(self) -> None:
        for parts in (self._steps, self._ends):
            for index, part in enumerate(parts):
                parts[index] = rows_where(part, part["number"] < self._wanted)
        self._num_rows = sum(len(part["number"]) for part in self._steps)
        self._num_ends = sum(len(part["number"]) for part in self._ends)

    def finish(self) -> Record:
        """The arrays of `Episodes`. This empties the buffers, one column at a time."""
        self._drop_unwanted()
        offsets = offsets_of(self._lengths[: self._wanted])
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
