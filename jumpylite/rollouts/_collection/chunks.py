"""Runs the scan for whole episodes in chunks, and hands each to the host."""

from collections.abc import Callable

import jax
import numpy as np

from jumpylite._core import is_jax, is_tracer
from jumpylite._env.description import describe
from jumpylite._env.ownership import refuse_undeclared
from jumpylite._util.checks import positive_int
from jumpylite._util.progress import Progress, reporter
from jumpylite._util.types import ArrayLike, EnvLike, Key, PyTree
from jumpylite._xla.compiled import Compiled
from jumpylite._xla.pace import Pace
from jumpylite.rollouts._collection import boundaries
from jumpylite.rollouts._collection.scan import Record, in_one_mode
from jumpylite.rollouts._collection.stopwatch import Stopwatch
from jumpylite.rollouts._policies.policy import PolicyLike

# A chunk of this many env steps hides the cost of the call, and wastes little at the end.
_CHUNK_ROWS = 8192
_CHUNK_STEPS = (16, 256)
# Without any time limit, an episode this long is taken for one that never ends.
_ENDLESS = 100_000


def default_max_timestep(env: EnvLike) -> int | None:
    """Where episodes are cut unless the caller says: at the task's length, if no wrapper does."""
    return None if describe(env).time_limits else getattr(env, "default_episode_length", None)


class Chunks:
    """`next()` gives the next steps of every env, as a pytree of NumPy arrays `(T, N, ...)`.

    The steps do not depend on where the chunks end.

    Attributes:
        num_envs: `N`, which is 1 for a single env.
        limit: the most steps in an episode, if that is known.
        stopwatch: the time spent so far.
    """

    def __init__(
        self,
        env: EnvLike,
        policy: PolicyLike,
        key: Key,
        report: boundaries.Report,
        max_timestep: int | None,
        chunk_steps: int | None,
    ) -> None:
        self._policy, key = in_one_mode(env, policy, key)
        if any(map(is_tracer, jax.tree.leaves((key, self._policy)))):
            raise TypeError(
                "collect and evaluate run until episodes end, so they can't be traced by jit, "
                "vmap or grad. They compile on their own. Inside a transformation, use rollout."
            )
        self._env, self._key, self._report = env, key, report
        self._fixed = None if chunk_steps is None else positive_int("chunk_steps", chunk_steps)
        self._set_limit(max_timestep)
        self._steps = 0
        self.stopwatch = Stopwatch("compile", "simulate", "assemble")

        if is_jax(key):
            with self.stopwatch("compile"):
                start = Compiled(boundaries.start, env, self._policy)
                start.trace(key).lower().compile()
            with self.stopwatch("simulate"):
                self._running = jax.block_until_ready(start(key))
        else:
            with self.stopwatch("simulate"), self.stopwatch("env"):
                self._running = boundaries.start(env, self._policy, key)
        self.first_state = self._running.state
        self.num_envs = self._running.age.size
        self._pace = Pace(self.num_envs)
        self._ahead: list[Record] = []
        self._compiled: Compiled | None = None

    def _set_limit(self, max_timestep: int | None) -> None:
        own = describe(self._env).max_actions
        if max_timestep is None:
            max_timestep = default_max_timestep(self._env)
        self.limit, self._cut = own, None
        if max_timestep is not None:
            max_timestep = positive_int("max_timestep", max_timestep)
            if own is None or max_timestep < own:
                self.limit, self._cut = max_timestep, np.int32(min(max_timestep, 2**31 - 1))

    def _length(self) -> int:
        length = int(np.clip(_CHUNK_ROWS // self.num_envs, *_CHUNK_STEPS))
        if not is_jax(self._key):  # Nothing compiles, so stop soon after the last episode does.
            length = min(length, 1 + self._steps // 8)
        return self._fixed or length

    def _arguments(self) -> tuple[Key, boundaries.Running, PyTree, ArrayLike | None]:
        return self._key, self._running, np.uint32(self._steps % 2**32), self._cut

    def row(self) -> Record:
        """The shapes and dtypes of one step of one env. Call it once, before `next`."""
        if is_jax(self._key):
            options = {"num_steps": self._length(), "report": self._report}
            self._compiled = Compiled(boundaries.advance, self._env, self._policy, **options)
            with self.stopwatch("compile"):
                self._traced = self._compiled.trace(*self._arguments(), np.uint32(0))
            chunk, axes = self._traced.out_info[1], 1 + self._running.age.ndim
        else:
            self._ahead.append(self._simulate(1))
            chunk, axes = self._ahead[0], 2
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), chunk)

    def next(self) -> Record:
        """Simulate one chunk."""
        chunk = self._ahead.pop() if self._ahead else self._simulate(self._length())
        refuse_undeclared([name for name, due in chunk["undeclared"].items() if due.any()])
        if self.limit is None and chunk["age"][-1].max() >= _ENDLESS:
            raise ValueError(
                f"An episode has not ended after {_ENDLESS:,} steps, and the env has no time "
                "limit. Pass max_timestep, as large as you need."
            )
        return chunk

    def _simulate(self, num_steps: int) -> Record:
        if self._compiled and not self._steps:
            with self.stopwatch("compile"):
                self._traced.lower().compile()
        with self.stopwatch("simulate"):
            if self._compiled:
                chunk = self._in_pieces(self._compiled, num_steps)
            else:
                self._running, chunk = boundaries.advance(
                    self._env,
                    self._policy,
                    *self._arguments(),
                    num_steps=num_steps,
                    report=self._report,
                    timer=self.stopwatch,
                )
                self._steps += num_steps
            index = np.s_[:] if self._running.age.ndim else np.s_[:, None]
            return jax.tree.map(lambda x: np.asarray(x)[index], chunk)

    def _in_pieces(self, advance: Compiled, num_steps: int) -> Record:
        """Take compiled steps in calls so short that Ctrl-C is soon heard."""
        pieces, end = [], self._steps + num_steps
        while self._steps < end:
            with self._pace.call(end - self._steps) as count:
                self._running, piece = advance(*self._arguments(), np.uint32(count))
                piece = jax.tree.map(lambda x: np.asarray(x)[:count], piece)
            # A view would keep all of a short piece's unused rows in memory.
            pieces.append(piece if count == num_steps else jax.tree.map(np.copy, piece))
            self._steps += count
        return jax.tree.map(lambda *xs: np.concatenate(xs), *pieces) if pieces[1:] else pieces[0]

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
