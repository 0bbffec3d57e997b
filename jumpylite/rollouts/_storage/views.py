"""Episodes rearranged for training. No view reads across the edge of an episode."""

import dataclasses
import operator

import jax
import numpy as np

from jumpylite._util.checks import MAX_BYTES, check_size, one_of, positive_int, size_of
from jumpylite._util.types import PyTree
from jumpylite.rollouts._storage.episodes import PER_STEP, Episodes, offsets_of

_CURE = "Take a slice of the episodes"


def shifted(episodes: Episodes, column: str, shift: int = 0, fill: float | str = 0) -> PyTree:
    """For each step `t`, the column's value at step `t + shift` of the same episode: `(S, ...)`.

    `column` is `'obs'`, `'action'`, `'reward'`, `'extras'` or `'memory'`. Beyond the episode the
    value is `fill`, or the nearest one if `fill='edge'`. Observations reach one step further than
    the rest, so `shifted(episodes, 'obs', 1)` is the next observation of every step.
    """
    one_of("column", column, ("obs", *PER_STEP))
    return _gather(episodes, column, np.asarray(operator.index(shift)), fill)


def last_obs(
    episodes: Episodes, k: int, fill: float | str = 0, *, max_bytes: float = MAX_BYTES
) -> PyTree:
    """For each step, its last `k` observations, oldest first: `(S, k, ...)`.

    Before the episode's start they are `fill`, or its first observation if `fill='edge'`.
    """
    k = positive_int("k", k)
    size = episodes.num_steps * k * size_of(episodes.obs, skip=1)
    check_size(f"{episodes.num_steps:,} stacks of {k:,} observations need", size, max_bytes, _CURE)
    return _gather(episodes, "obs", np.arange(1 - k, 1), fill)


def _gather(episodes: Episodes, column: str, shifts: np.ndarray, fill: float | str) -> PyTree:
    if isinstance(fill, str) and fill != "edge":
        raise ValueError(f"fill must be a number or 'edge', got {fill!r}.")
    lengths = episodes.lengths
    values = getattr(episodes, column)
    edges = offsets_of(lengths + 1) if column == "obs" else episodes.offsets
    rows = np.arange(episodes.num_steps)
    if column == "obs":
        rows += np.repeat(np.arange(len(episodes)), lengths)
    first, last = np.repeat(edges[:-1], lengths), np.repeat(edges[1:] - 1, lengths)
    pads = not isinstance(fill, str)

    def gather(x: np.ndarray) -> np.ndarray:
        if pads and x.dtype.kind in "biu" and not float(fill).is_integer():
            raise ValueError(f"A column of {x.dtype} can't be filled with {fill!r}.")
        out = np.empty((len(rows), shifts.size, *x.shape[1:]), x.dtype)
        for index, shift in enumerate(shifts.ravel()):
            inside = np.clip(rows + shift, first, last)
            out[:, index] = x.take(inside, axis=0)
            if pads:
                out[inside != rows + shift, index] = fill
        return out if shifts.ndim else out[:, 0]

    return jax.tree.map(gather, values)


def transitions(episodes: Episodes) -> dict[str, PyTree]:
    """A dict of columns `(S, ...)` with a row for each step.

    It has `obs`, `action`, `reward`, `next_obs` and `extras`; `prev_action` and `prev_reward`,
    which are 0 on an episode's first step; and `terminated` and `truncated`, which can be true only
    on its last. `action`, `reward` and `extras` are the episodes' own arrays.
    """
    columns = {
        "obs": shifted(episodes, "obs"),
        "action": episodes.action,
        "reward": episodes.reward,
        "next_obs": shifted(episodes, "obs", 1),
        "extras": episodes.extras,
        "prev_action": shifted(episodes, "action", -1),
        "prev_reward": shifted(episodes, "reward", -1),
    }
    for name in ("terminated", "truncated"):
        columns[name] = np.zeros(episodes.num_steps, bool)
        columns[name][episodes.offsets[1:] - 1] = getattr(episodes, name)
    return columns


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Sequences:
    """`B` runs of steps, each from one episode and padded with zeros to the length `L`. A pytree.

    Attributes:
        data: the columns, `(B, L, ...)`.
        mask: `(B, L)`, true for a real step.
        lengths: `(B,)`, the number of real steps.
        memory: the policy's memory before each run's first step, `(B, ...)`; or None.
        episode: `(B,)`, the index of each run's episode.
        start: `(B,)`, the step of that episode with which the run begins.
    """

    data: PyTree
    mask: np.ndarray
    lengths: np.ndarray
    memory: PyTree
    episode: np.ndarray
    start: np.ndarray


def sequences(
    episodes: Episodes, length: int, data: PyTree = None, *, max_bytes: float = MAX_BYTES
) -> Sequences:
    """Cut each episode into runs of `length` steps, and pad its last one.

    `data` is any pytree of columns `(S, ...)`. The default is `transitions(episodes)`.
    """
    length = positive_int("length", length)
    data = transitions(episodes) if data is None else jax.tree.map(np.asarray, data)
    for x in jax.tree.leaves(data):
        if x.shape[:1] != (episodes.num_steps,):
            raise ValueError(
                f"data needs one row for each of the {episodes.num_steps} steps, got the shape "
                f"{x.shape}. For observations, use shifted(episodes, 'obs')."
            )
    counts = -(-episodes.lengths // length)
    total = int(counts.sum())
    size = total * (length * (size_of(data, skip=1) + 1) + size_of(episodes.memory, skip=1) + 24)
    check_size(f"{total:,} sequences of {length:,} steps need", size, max_bytes, _CURE)

    episode = np.repeat(np.arange(len(episodes)), counts)
    start = (np.arange(total) - offsets_of(counts)[episode]) * length
    lengths = np.minimum(episodes.lengths[episode] - start, length)
    mask = np.arange(length) < lengths[:, None]
    places, firsts = np.flatnonzero(mask), episodes.offsets[episode] + start

    def pad(x: np.ndarray) -> np.ndarray:
        out = np.zeros((total * length, *x.shape[1:]), x.dtype)
        out[places] = x
        return out.reshape(total, length, *x.shape[1:])

    memory = jax.tree.map(lambda x: x.take(firsts, axis=0), episodes.memory)
    return Sequences(jax.tree.map(pad, data), mask, lengths, memory, episode, start)


def padded(
    episodes: Episodes, boundary: int = 1, data: PyTree = None, *, max_bytes: float = MAX_BYTES
) -> Sequences:
    """One row for each episode, `(E, L, ...)`, with `data` as for `sequences`.

    `L` is the longest episode's length, rounded up to a multiple of `boundary`, which keeps down
    the number of shapes that a jitted learner compiles for.
    """
    boundary = positive_int("boundary", boundary)
    length = -(-int(episodes.lengths.max(initial=1)) // boundary) * boundary
    return sequences(episodes, length, data, max_bytes=max_bytes)
