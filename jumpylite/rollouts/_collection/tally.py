"""The totals of episodes, added up on the host in float64."""

import jax
import numpy as np

from jumpylite.rollouts._collection.boundaries import FLAGS
from jumpylite.rollouts._collection.scan import Record


def gains_of(steps: Record) -> Record:
    """The columns that are added up, under the names of their totals."""
    return {"returns": steps["reward"], "episode_metrics": steps["metrics"]}


class Tally:
    """Adds up the `reward` and `metrics` of each episode, which may span chunks.

    Of `N` envs, env `i` plays the episodes numbered `i`, `i + N` and so on.
    """

    def __init__(self, num_envs: int, row: Record) -> None:
        self._so_far = jax.tree.map(lambda x: np.zeros((num_envs, *x.shape)), gains_of(row))
        self._finished = np.zeros(num_envs, np.int64)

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

        totals = jax.tree.map(add_up, self._so_far, gains_of(chunk))
        number = (self._finished + earlier) * len(members) + members
        self._finished += counts
        flags = {name: chunk[name][ends] for name in FLAGS}
        return {**totals, **flags, "number": number[ends], "lengths": chunk["age"][ends] + 1}
