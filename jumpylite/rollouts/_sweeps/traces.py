"""A small record of what a run did at each step, by which a later sweep knows it again."""

import jax
import numpy as np

from jumpylite._util.types import PyTree
from jumpylite.rollouts._storage.episodes import Episodes
from jumpylite.rollouts._sweeps.run import Outcome

# A trace has a run's first episode, and then as many whole ones as fit in this many steps.
_TRACE_STEPS = 1000
# Rounding differs between engines and processors. It shows first as a relative difference below
# this, and grows until the runs have nothing in common. So only the next few steps are compared.
_ROUNDING = 1e-4 * 2.0 ** np.arange(6)


def trace_of(episodes: Episodes) -> np.ndarray:
    """`(steps, 3, 2)`: a weighted sum and a magnitude of each observation, action and reward."""
    count = max(1, int(np.sum(episodes.offsets[1:] <= _TRACE_STEPS)))
    first = episodes[:count]
    # An episode has one more observation than steps. Each step gets the one that it led to.
    obs = jax.tree.map(lambda x: np.delete(x, first.offsets[:-1] + np.arange(count), 0), first.obs)
    parts = [_summary(x, first.num_steps) for x in (obs, first.action, first.reward)]
    return np.stack(parts, axis=1).clip(-1e38, 1e38).astype(np.float32)


def _summary(tree: PyTree, steps: int) -> np.ndarray:
    sums = np.zeros((steps, 2))
    for index, leaf in enumerate(jax.tree.leaves(tree)):
        x = np.nan_to_num(leaf.reshape(steps, -1).real.astype(float), posinf=0, neginf=0)
        # Unequal weights, so that swapping two entries shows.
        weights = 0.5 + (index + 1 + np.arange(x.shape[1])) * 0.618 % 1
        sums += np.stack([(x * weights).sum(1), np.abs(x).sum(1)], axis=1)
    return sums


def _first_unequal(saved: np.ndarray, new: np.ndarray) -> int | None:
    """The first step, of those that both traces have, at which they are not exactly equal."""
    steps = min(len(saved), len(new))
    unequal = np.flatnonzero((saved[:steps] != new[:steps]).any(axis=(1, 2)))
    return int(unequal[0]) if len(unequal) else None


def _departure(saved: np.ndarray, new: np.ndarray) -> str | None:
    """Where two traces part by more than rounding explains, in words; or None."""
    first = _first_unequal(saved, new)
    if first is None:
        return None if len(saved) == len(new) else "the episodes end at other steps"
    # The typical magnitude stands in where a value happens to be near zero.
    typical = 0.1 * saved[first : first + 16, :, 1].mean(axis=0, dtype=float)
    for step, tolerance in zip(range(first, min(len(saved), len(new))), _ROUNDING, strict=False):
        gap = np.abs(saved[step].astype(float) - new[step]).max(axis=1)
        obs, action, reward = gap > tolerance * (saved[step, :, 1] + typical)
        if obs or action or reward:
            part = "action" if action else "observation" if obs else "reward"
            return f"the {part} of step {step} differs"
    return None


def change(old: Outcome, new: Outcome, steps: int | None) -> str | None:
    """What `new` does differently, beyond rounding. With `steps`, it has only so many."""
    if any(new._model.get(version, digest) != digest for version, digest in old._model.items()):
        return "the model differs"
    assert old._trace is not None and new._trace is not None
    trace = old._trace if steps is None else old._trace[: min(steps, old.lengths[0])]
    if found := _departure(trace, new._trace):
        return found
    if steps is None and _first_unequal(trace, new._trace) is None:
        if old.lengths[0] != new.lengths[0]:
            return "the episodes end at other steps"
        # Otherwise rounding may have led the later episodes elsewhere.
        if np.array_equal(old.returns, new.returns):
            for name in old.metrics.keys() | new.metrics.keys():
                pair = old.metrics.get(name, np.inf), new.metrics.get(name, np.inf)
                if not np.isclose(*pair, rtol=1e-5, atol=0, equal_nan=True):
                    return f"the metric {name!r} differs"
    return None


def reproduces(old: Outcome, new: Outcome) -> bool:
    """Whether `new` is exactly `old`, or as near as can be told without a trace."""
    pairs = [(getattr(old, x), getattr(new, x)) for x in ("returns", "lengths", "diverged")]
    pairs += [(value, new.metrics.get(name, ())) for name, value in old.metrics.items()]
    if new._trace is None or old.metrics.keys() != new.metrics.keys():  # A failure has no trace.
        return False
    if old._trace is None:  # It is from a release with another engine.
        return all(is_close(a, b) for a, b in pairs)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in [*pairs, (old._trace, new._trace)])


def is_close(saved: np.ndarray, new: np.ndarray) -> bool:
    """Whether two figures of a short run agree, though their engines may differ."""
    return np.allclose(saved, new, rtol=1e-3, atol=1e-3, equal_nan=True)
