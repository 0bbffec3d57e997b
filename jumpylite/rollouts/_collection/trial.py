"""A fixed number of steps of a batch, with running totals: the work behind `jumpylite run`."""

import math
import operator
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite._util.checks import MAX_BYTES, in_units, positive_int, size_of
from jumpylite._util.types import Key, PyTree
from jumpylite.rollouts._collection.chunks import Chunks
from jumpylite.rollouts._collection.collect import COLUMNS, Assembly, envs_may_differ
from jumpylite.rollouts._collection.evaluate import Tally, sound_mean
from jumpylite.rollouts._policies.policy import PolicyLike
from jumpylite.rollouts._storage.episodes import Episodes
from jumpylite.rollouts._storage.origin import origin_of

# Env steps in a chunk: enough to hide the cost of a call, and few enough to stop promptly.
_CHUNK_ROWS = {"jax": 2048, "numpy": 32}


class Trial:
    """Making one resets the envs and compiles. Each `advance` then takes some of the steps.

    Attributes:
        steps: taken so far by each env.
        episodes_finished: so far, in all envs.
        diverged: how many of them a diverged simulation ended.
        states: the first env's first `keep_states` physics states.
    """

    def __init__(
        self,
        env: Any,
        policy: PolicyLike,
        key: Key,
        num_steps: int,
        keep_episodes: bool = False,
        keep_states: int = 0,
    ) -> None:
        num_steps = positive_int("num_steps", num_steps)
        keep: tuple[str, ...] = (*COLUMNS, "memory") if keep_episodes else ("reward",)
        keep += ("physics",) if keep_states else ()
        most = max(1, _CHUNK_ROWS[jp.backend_of(key)] // env.batch_size)
        # Chunks of one length compile once, and this length wastes few steps in the last.
        length = math.ceil(num_steps / math.ceil(num_steps / most))
        self._chunks = Chunks(env, policy, key, keep, None, length)
        rows = num_steps * env.batch_size
        size = rows * size_of(self._chunks.row | {"physics": None, "next_obs": None})
        if keep_episodes and size > MAX_BYTES:
            raise ValueError(
                f"The episodes of {rows:,} steps need {in_units(size)}, over the limit of "
                f"{in_units(MAX_BYTES)}. Use fewer envs or steps."
            )
        self._tally = Tally(env.batch_size, self._chunks.row)
        if keep_episodes:
            self._assembly = Assembly(self._chunks, rows, False, envs_may_differ(env), MAX_BYTES)
        self._env, self._num_steps = env, num_steps
        self._keeps_episodes, self._keep_states = keep_episodes, keep_states
        self.states: list[PyTree] = []
        # For each env: its finished episodes, those that did not diverge, and the sums of the
        # latter's returns and lengths.
        self._totals = np.zeros((env.batch_size, 4))
        self.steps = self.episodes_finished = self.diverged = 0

    def advance(self) -> None:
        """Take one chunk of steps, or none if `num_steps` have been taken."""
        if self.steps == self._num_steps:
            return
        whole, left = self._chunks.next(), self._num_steps - self.steps
        chunk = jax.tree.map(lambda x: x[:left], whole)
        states = chunk.pop("physics")
        for t in range(min(len(chunk["age"]), self._keep_states - self.steps)):
            self.states.append(jax.tree.map(operator.itemgetter(t), states))
        if self._keeps_episodes:
            self._assembly.add(chunk)
            if left < len(whole["age"]):  # The other steps belong to episodes that must yet end.
                self._assembly.close()
                self._assembly.add(jax.tree.map(lambda x: x[left:], whole))
        ended = self._tally.add(chunk)
        one = np.ones_like(ended["lengths"])
        gains = np.stack([one, one, ended["returns"], ended["lengths"]], 1)
        gains[ended["diverged"], 1:] = 0
        np.add.at(self._totals, ended["number"] % len(self._totals), gains)
        self.episodes_finished += len(ended["lengths"])
        self.diverged += int(ended["diverged"].sum())
        self.steps += len(chunk["age"])

    def envs_unfinished(self) -> int:
        """How many envs are still in their first episode."""
        return int(np.sum(self._totals[:, 0] == 0))

    def means(self) -> tuple[float, float] | None:
        """The mean return and length of an episode, or None until each env has finished one.

        An env whose episodes are short finishes more of them, so a mean over all that finished
        would favour those. The mean over the envs of each env's own mean does not. Episodes that
        diverged are left out, and the result is None if all did.
        """
        counts, sums = self._totals[:, 1], self._totals[:, 2:]
        if self.envs_unfinished() or not counts.any():
            return None
        mean_return, mean_length = sound_mean(sums / counts.clip(1)[:, None], counts == 0)
        return float(mean_return), float(mean_length)

    def steps_per_second(self) -> float:
        """Over all envs, without the time to compile."""
        return (
            self._chunks.steps * self._chunks.num_envs / self._chunks.stopwatch.seconds["simulate"]
        )

    def episodes(self) -> Episodes:
        """With `keep_episodes`, those that have begun, run to their end. Call it once, and last."""
        self._assembly.close()
        self._assembly.run_out()
        aborted, timing = self.steps < self._num_steps, self._chunks.stopwatch.seconds
        origin = origin_of(self._env, self._chunks.limit)
        return Episodes(**self._assembly.finish(), aborted=aborted, timing=timing, **origin)
