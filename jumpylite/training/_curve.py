"""The learning curve: a row for each hundredth of the budget."""

from typing import NamedTuple

import numpy as np

from jumpylite._util.types import PyTree

Columns = dict[str, np.ndarray]
_ROWS = 100
_LATEST = ("steps", "seconds")
# Each mean, and what it is a mean over.
_MEANS = {"mean_return": "episodes", "mean_length": "episodes"}
_MEANS |= dict.fromkeys(("mean_reward", "kl", "value_loss"), "updates")


class Tally(NamedTuple):
    """The sums behind the curve, and those of the episodes that are under way."""

    sums: Columns
    returns: np.ndarray
    lengths: np.ndarray
    whole: np.ndarray  # False in a first episode, which the time limit cuts short.

    @classmethod
    def empty(cls, num_envs: int) -> "Tally":
        sums = {x: np.zeros(_ROWS) for x in (*_LATEST, *_MEANS, "episodes", "updates", "diverged")}
        return cls(sums, np.zeros(num_envs), np.zeros(num_envs), np.arange(num_envs) == 0)

    def added(self, report: PyTree, spent: float, steps: int, seconds: float) -> "Tally":
        """The tally after an iteration that began with the share `spent` of the budget gone."""
        returns, lengths, whole = self.returns.copy(), self.lengths.copy(), self.whole.copy()
        gains = {x: report[x] for x in ("kl", "value_loss")} | {"updates": 1, "episodes": 0}
        gains |= {"mean_return": 0, "mean_length": 0, "diverged": report["diverged"].sum()}
        gains["mean_reward"] = report["reward"].mean()
        for reward, done, ended in zip(
            *map(report.get, ("reward", "done", "terminated")), strict=True
        ):
            returns += reward
            lengths += 1
            if done.any():
                counted = done & (whole | ended)
                gains["episodes"] += counted.sum()
                gains["mean_return"] += returns[counted].sum()
                gains["mean_length"] += lengths[counted].sum()
                returns[done], lengths[done], whole[done] = 0, 0, True
        row, sums = int(spent * _ROWS), {name: x.copy() for name, x in self.sums.items()}
        sums["steps"][row], sums["seconds"][row] = steps, seconds
        for name, gain in gains.items():
            sums[name][row] += gain
        return Tally(sums, returns, lengths, whole)

    def curve(self) -> Columns:
        """The rows that have begun. A mean over no episodes is NaN."""
        sums = {name: x[self.sums["updates"] > 0] for name, x in self.sums.items()}
        with np.errstate(invalid="ignore"):
            means = {name: sums[name] / sums[count] for name, count in _MEANS.items()}
        counts = {name: sums[name].astype(np.int64) for name in ("steps", "episodes", "diverged")}
        return {name: sums[name] for name in _LATEST} | means | counts
