"""Whole episodes in flat arrays."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np

from jumpylite._util.files import PathLike
from jumpylite._util.types import Json, PyTree
from jumpylite.rollouts._storage.archive import to_arrays, write
from jumpylite.rollouts._storage.origin import encoded

PER_STEP = ("action", "reward", "extras", "memory")
PER_EPISODE = ("terminated", "truncated", "diverged", "key")
_COLUMNS = ("obs", *PER_STEP, *PER_EPISODE)
_Rows = slice | np.ndarray | list[int]


@dataclasses.dataclass(frozen=True, eq=False)
class Episode:
    """One episode of `T = len(episode)` steps. Its arrays are views of those in `Episodes`.

    `obs` has `T + 1` rows, and `action`, `reward`, `extras` and `memory` have `T`. `terminated`,
    `truncated` and `diverged` are booleans, and `key` is `(2,)`.
    """

    obs: PyTree
    action: PyTree
    reward: np.ndarray
    extras: PyTree
    memory: PyTree
    terminated: bool
    truncated: bool
    diverged: bool
    key: np.ndarray

    def __len__(self) -> int:
        return len(self.reward)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Episodes:
    """`E` episodes with `S` steps in all, laid end to end in plain NumPy arrays.

    `episodes[i]` is an `Episode`. A slice, a mask `(E,)` or an array of indices gives `Episodes`.

    Attributes:
        offsets: `(E + 1,)`; episode `i` has the steps `offsets[i]:offsets[i + 1]`.
        obs: `(S + E, ...)`; episode `i` has the rows `offsets[i] + i:offsets[i + 1] + i + 1`.
        action: `(S, ...)`, as the env got it.
        reward: `(S,)`.
        extras: a pytree of `(S, ...)`: what the policy returned beside the action.
        memory: a pytree of `(S, ...)`, the policy's memory before each step; or None.
        terminated: `(E,)`, true if the env itself ended the episode.
        truncated: `(E,)`, true if a time limit did.
        diverged: `(E,)`, true if a diverged simulation did.
        key: `(E, 2)`, the key with which a single env's `reset` starts each episode.
        aborted: whether collection was cut short, so that there may be fewer than were asked for.
        timing: the seconds spent on `compile`, `simulate` and `assemble`. NumPy mode also times the
            parts of `simulate`, which are `policy`, each transform and `env`.
        env_name: the registered name of the task that they came from, or None if it is not known.
        env_options: the task's options that differ from their defaults, with `episode_length` and
            `action_repeat` if it had a time limit; or None unless `envs.create` makes the env
            from them. Paths are made absolute.
    """

    offsets: np.ndarray
    obs: PyTree
    action: PyTree
    reward: np.ndarray
    extras: PyTree
    memory: PyTree
    terminated: np.ndarray
    truncated: np.ndarray
    diverged: np.ndarray
    key: np.ndarray
    aborted: bool = False
    timing: dict[str, float] = dataclasses.field(default_factory=dict)
    env_name: str | None = None
    env_options: Json | None = None

    def __post_init__(self) -> None:
        offsets = self.offsets
        is_index = offsets.ndim == 1 and offsets.dtype.kind == "i" and offsets[:1].tolist() == [0]
        if not is_index or (offsets[1:] <= offsets[:-1]).any():
            raise ValueError(f"offsets must be integers that rise from 0, got {offsets}.")
        rows = dict.fromkeys(PER_STEP, self.num_steps) | dict.fromkeys(PER_EPISODE, len(self))
        for name, count in (rows | {"obs": self.num_steps + len(self)}).items():
            for x in jax.tree.leaves(getattr(self, name)):
                if np.shape(x)[:1] != (count,):
                    raise ValueError(
                        f"{len(self)} episodes with {self.num_steps} steps in all need {count} "
                        f"rows of {name}, got the shape {np.shape(x)}."
                    )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_steps(self) -> int:
        """The number of steps in all episodes, `S`."""
        return int(self.offsets[-1])

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps in each episode, `(E,)`."""
        return np.diff(self.offsets)

    @property
    def returns(self) -> np.ndarray:
        """The total reward of each episode, `(E,)`, added up in 64 bits."""
        return np.add.reduceat(self.reward, self.offsets[:-1], dtype=np.float64)

    @overload
    def __getitem__(self, index: int | np.integer) -> Episode: ...
    @overload
    def __getitem__(self, index: _Rows) -> Episodes: ...
    def __getitem__(self, index: Any) -> Episode | Episodes:
        if isinstance(index, slice) or np.ndim(index):
            return self._subset(np.arange(len(self))[index])
        i = operator.index(index)
        if not -len(self) <= i < len(self):
            raise IndexError(f"There is no episode {i} among {len(self)}.")
        i %= len(self)
        start, stop = self.offsets[i : i + 2]
        return Episode(**self._take(slice(start + i, stop + i + 1), slice(start, stop), i))

    def __iter__(self) -> Iterator[Episode]:
        return (self[i] for i in range(len(self)))

    def _subset(self, chosen: np.ndarray) -> Episodes:
        starts, lengths = self.offsets[chosen], self.lengths[chosen]
        columns = self._take(_runs(starts + chosen, lengths + 1), _runs(starts, lengths), chosen)
        return dataclasses.replace(self, offsets=offsets_of(lengths), **columns)

    def _take(self, obs: _Rows, steps: _Rows, episodes: _Rows | int) -> dict[str, PyTree]:
        rows = {"obs": obs} | dict.fromkeys(PER_STEP, steps) | dict.fromkeys(PER_EPISODE, episodes)
        return {
            name: jax.tree.map(operator.itemgetter(index), getattr(self, name))
            for name, index in rows.items()
        }

    def _columns(self) -> dict[str, PyTree]:
        return {name: getattr(self, name) for name in _COLUMNS}

    @classmethod
    def concatenate(cls, parts: Iterable[Episodes]) -> Episodes:
        """Join sets of episodes whose arrays differ only in their first axis.

        Timings add up. `env_name` and `env_options` are kept if all the sets agree on them.
        """
        parts = list(parts)
        if not parts:
            raise ValueError("Episodes.concatenate needs at least one set of episodes.")
        columns = [part._columns() for part in parts]
        first, *others = (jax.tree.map(lambda x: x.shape[1:], tree) for tree in columns)
        for other in others:
            for name in (name for name in _COLUMNS if other[name] != first[name]):
                raise ValueError(
                    f"Episodes from different envs or policies can't be joined: a row of {name} "
                    f"has the shape {first[name]} in one set and {other[name]} in another."
                )
        names = dict.fromkeys(name for part in parts for name in part.timing)
        same_task = all(part.env_name == parts[0].env_name for part in parts)
        same_options = same_task and all(part.env_options == parts[0].env_options for part in parts)
        return cls(
            offsets=offsets_of(np.concatenate([part.lengths for part in parts])),
            **jax.tree.map(lambda *xs: np.concatenate(xs), *columns),
            aborted=any(part.aborted for part in parts),
            timing={name: sum(part.timing.get(name, 0.0) for part in parts) for name in names},
            env_name=parts[0].env_name if same_task else None,
            env_options=parts[0].env_options if same_options else None,
        )

    def save(self, path: PathLike) -> Path:
        """Write these episodes to a file that `load` reads."""
        arrays, layout = to_arrays({"offsets": self.offsets, **self._columns()})
        content = {"layout": layout, "aborted": self.aborted, "timing": self.timing}
        content |= {"env_name": self.env_name, "env_options": encoded(self.env_options)}
        return write(path, "episodes", {"content": content}, arrays)

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, {self.num_steps} steps{', aborted' * self.aborted})"


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where runs of these lengths start when laid end to end, and where the last one stops."""
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices `start, ..., start + length - 1` of every run, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
