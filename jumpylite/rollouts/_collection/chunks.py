"""Runs the scan for whole episodes in chunks, and hands each to the host."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jumpylite._core import is_jax, is_tracer
from jumpylite._env.description import describe
from jumpylite._env.ownership import refuse_undeclared
from jumpylite._util.checks import positive_int
from jumpylite._util.progress import Progress, Stopwatch, reporter
from jumpylite._util.types import EnvLike, Key, PyTree
from jumpylite._xla.compiled import Compiled, Pace
from jumpylite.rollouts._collection.boundaries import advance, start
from jumpylite.rollouts._collection.scan import Record, in_one_mode
from jumpylite.rollouts._policies.policy import PolicyLike

# A chunk of this many env steps hides the cost of the call, and wastes little at the end.
_CHUNK_ROWS = 8192
_CHUNK_STEPS = (16, 256)
# Without any time limit, an episode this long is taken for one that never ends.
_ENDLESS = 100_000
# After an abort, an episode has at least this many steps to end by itself.
_GRACE = 10_000


def default_max_timestep(env: EnvLike) -> int | None:
    """Where episodes are cut unless the caller says: at the task's length, if no wrapper does."""
    return None if describe(env).time_limits else getattr(env, "default_episode_length", None)


def _limits(env: EnvLike, max_timestep: int | None) -> tuple[int | None, np.int32 | None]:
    """The most steps in an episode, and where to cut one if the env does not end it by then."""
    own = describe(env).max_actions
    max_timestep = default_max_timestep(env) if max_timestep is None else max_timestep
    if max_timestep is not None:
        max_timestep = positive_int("max_timestep", max_timestep)
        if own is None or max_timestep < own:
            return max_timestep, np.int32(min(max_timestep, 2**31 - 1))
    return own, None


class Chunks:
    """`next()` gives the next records of `boundaries.advance`, as NumPy arrays `(T, N, ...)`.

    The steps do not depend on where the chunks end.

    Attributes:
        num_envs: `N`, which is 1 for a single env.
        limit: the most steps in an episode, if that is known.
        row: the shapes and dtypes of one step of one env.
        steps: those that each env has taken.
        stopwatch: the time spent so far.
    """

    def __init__(
        self,
        env: EnvLike,
        policy: PolicyLike,
        key: Key,
        keep: tuple[str, ...],
        max_timestep: int | None,
        chunk_steps: int | None,
    ) -> None:
        policy, key = in_one_mode(env, policy, key)
        if any(map(is_tracer, jax.tree.leaves((key, policy)))):
            raise TypeError(
                "collect and evaluate run until episodes end, so they can't be traced by jit, "
                "vmap or grad. They compile on their own. Inside a transformation, use rollout."
            )
        self._fixed = None if chunk_steps is None else positive_int("chunk_steps", chunk_steps)
        self.limit, self._cut = _limits(env, max_timestep)
        self._key, self.steps = key, 0
        self.stopwatch = timer = Stopwatch("compile", "simulate", "assemble")
        if is_jax(key):
            with timer("compile"):
                reset = Compiled(start, env, policy)
                reset.trace(key).lower().compile()
            with timer("simulate"):
                self._running = jax.block_until_ready(reset(key))
        else:
            with timer("simulate"), timer("env"):
                self._running = start(env, policy, key)
        self.num_envs = self._running.age.size
        self._pace = Pace(self.num_envs)

        # To know the size of a row, JAX traces a chunk, and NumPy takes the first step.
        self._advance: Any
        if is_jax(key):
            self._advance = Compiled(advance, env, policy, keep=keep, room=self._length())
            with timer("compile"):
                self._traced = self._advance.trace(*self._arguments(0))
            self._ahead, chunk, axes = None, self._traced.out_info[1], 1 + self._running.age.ndim
        else:
            self._advance = functools.partial(advance, env, policy, keep=keep, timer=timer)
            self._ahead = chunk = self._simulate(1)
            axes = 2
        self.row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), chunk)

    def _length(self) -> int:
        length = int(np.clip(_CHUNK_ROWS // self.num_envs, *_CHUNK_STEPS))
        if not is_jax(self._key):  # Nothing compiles, so stop soon after the last episode does.
            length = min(length, 1 + self.steps // 8)
        return self._fixed or length

    def _arguments(self, count: int) -> tuple[PyTree, ...]:
        return self._key, self._running, np.uint32(self.steps % 2**32), self._cut, np.uint32(count)

    def next(self) -> Record:
        """Simulate one chunk."""
        if not self.steps and is_jax(self._key):  # Only once `row` has passed the check of size.
            with self.stopwatch("compile"):
                self._traced.lower().compile()
        chunk, self._ahead = self._ahead or self._simulate(self._length()), None
        refuse_undeclared([name for name, due in chunk["undeclared"].items() if np.any(due)])
        if self.limit is None and self._cut is None and chunk["age"][-1].max() >= _ENDLESS:
            raise ValueError(
                f"An episode has not ended after {_ENDLESS:,} steps, and the env has no time "
                "limit. Pass max_timestep, as large as you need."
            )
        return chunk

    def wind_down(self) -> None:
        """See to it that the episodes under way end soon, however distant their time limit is."""
        cut = min(self.steps + _GRACE, 2**31 - 1)
        if self.limit is None or self.limit > cut:
            self._cut = np.int32(cut)

    def _simulate(self, num_steps: int) -> Record:
        """Take the steps in calls so short that Ctrl-C is soon heard."""
        pieces, end = [], self.steps + num_steps
        rows = np.s_[:] if self._running.age.ndim else np.s_[:, None]
        with self.stopwatch("simulate"):
            while self.steps < end:
                with self._pace.call(end - self.steps) as count:
                    self._running, piece = self._advance(*self._arguments(count))
                    piece = jax.tree.map(lambda x: np.asarray(x)[:count][rows], piece)
                self.steps += count
                if count == num_steps:
                    return piece
                # A view would keep all of a short piece's unused rows in memory.
                pieces.append(jax.tree.map(np.copy, piece))
            return jax.tree.map(lambda *xs: np.concatenate(xs), *pieces)

    def feed(
        self,
        add: Callable[[Record], int],
        total: int,
        unit: str,
        abort_fn: Callable[[], bool] | None,
        progress: Progress,
    ) -> bool:
        """Call `add(chunk)` until it returns `total`. Returns whether `abort_fn` cut in."""
        with reporter(progress, total, unit) as report:
            while True:
                chunk = self.next()
                with self.stopwatch("assemble"):
                    count = add(chunk)
                report(min(count, total), total)
                if count >= total or (abort_fn is not None and abort_fn()):
                    return count < total
