"""Runs the scan for whole episodes in chunks, and hands each to the host."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jumpylite._checks import positive_int
from jumpylite._core import is_jax, is_tracer
from jumpylite.rollouts._collection import boundaries as _episodic
from jumpylite.rollouts._collection.compiled import Compiled
from jumpylite.rollouts._collection.layers import time_limit
from jumpylite.rollouts._collection.scan import in_one_mode
from jumpylite.rollouts._collection.stopwatch import Stopwatch

# A chunk of this many env steps hides the cost of the call, and wastes little at the end.
_CHUNK_ROWS = 8192
_CHUNK_STEPS = (16, 256)
# Without any time limit, an episode this long is taken for one that never ends.
_ENDLESS = 100_000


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
        env: Any,
        policy: Any,
        key: Any,
        report: Callable[..., dict[str, Any]],
        max_timestep: int | None,
        chunk_steps: int | None,
    ) -> None:
        policy, key = in_one_mode(env, policy, key)
        if is_tracer(key) or any(map(is_tracer, jax.tree.leaves(policy))):
            raise TypeError(
                "collect and evaluate run until episodes end, so they can't be traced by jit, "
                "vmap or grad. They compile on their own. Inside a transformation, use rollout."
            )
        self._env, self._policy, self._key, self._report = env, policy, key, report
        self._fixed = None if chunk_steps is None else positive_int("chunk_steps", chunk_steps)
        self._set_limit(max_timestep)
        self._steps = 0
        self.stopwatch = Stopwatch("compile", "simulate", "assemble")

        if is_jax(key):
            with self.stopwatch("compile"):
                start = Compiled(_episodic.start, env, policy)
                start.trace(key).lower().compile()
            with self.stopwatch("simulate"):
                self._running = jax.block_until_ready(start(key))
        else:
            with self.stopwatch("simulate"), self.stopwatch("env"):
                self._running = _episodic.start(env, policy, key)
        self.first_state = self._running.state
        self.num_envs = self._running.age.size
        self._ahead: list[Any] = []
        self._compiled: Compiled | None = None

    def _set_limit(self, max_timestep: int | None) -> None:
        own = time_limit(self._env)
        if max_timestep is None and own is None:
            max_timestep = getattr(self._env, "default_episode_length", None)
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

    def _arguments(self) -> tuple[Any, _episodic.Running, Any, Any]:
        return self._key, self._running, np.uint32(self._steps % 2**32), self._cut

    def row(self) -> dict[str, Any]:
        """The shapes and dtypes of one step of one env. Call it once, before `next`."""
        if is_jax(self._key):
            options = {"num_steps": self._length(), "report": self._report}
            self._compiled = Compiled(_episodic.advance, self._env, self._policy, **options)
            with self.stopwatch("compile"):
                self._traced = self._compiled.trace(*self._arguments())
            chunk, axes = self._traced.out_info[1], 1 + self._running.age.ndim
        else:
            self._ahead.append(self._simulate(1))
            chunk, axes = self._ahead[0], 2
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), chunk)

    def next(self) -> dict[str, Any]:
        """Simulate one chunk."""
        chunk = self._ahead.pop() if self._ahead else self._simulate(self._length())
        if self.limit is None and chunk["age"][-1].max() >= _ENDLESS:
            raise ValueError(
                f"An episode has not ended after {_ENDLESS:,} steps, and the env has no time "
                "limit. Pass max_timestep, as large as you need."
            )
        return chunk

    def _simulate(self, num_steps: int) -> dict[str, Any]:
        if self._compiled and not self._steps:
            with self.stopwatch("compile"):
                self._traced.lower().compile()
        with self.stopwatch("simulate"):
            if self._compiled:
                self._running, chunk = self._compiled(*self._arguments())
            else:
                self._running, chunk = _episodic.advance(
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


def run_until_done(
    chunks: Chunks, sink: Any, total: int, unit: str, abort_fn: Any, progress: Any
) -> bool:
    """Feed `sink.add` until `sink.count` reaches `total`. Returns whether `abort_fn` cut in."""
    with reporter(progress, total, unit) as report:
        while True:
            chunk = chunks.next()
            with chunks.stopwatch("assemble"):
                sink.add(chunk)
            report(min(sink.count, total), total)
            if sink.count >= total:
                return False
            if abort_fn is not None and abort_fn():
                return True


@contextlib.contextmanager
def reporter(progress: Any, total: int, unit: str) -> Iterator[Callable[[int, int], Any]]:
    if callable(progress) or not progress:
        yield progress or (lambda done, total: None)
        return
    import rich.console
    import rich.progress

    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn())
    console = rich.console.Console(stderr=True)
    # What the env or the policy prints stays on stdout.
    with rich.progress.Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task(unit, total=total)
        yield lambda done, total: bar.update(task, completed=done)
