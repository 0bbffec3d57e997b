"""A running mean and variance."""

import dataclasses
import math
from typing import Protocol

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._types import Array, PyTree, Shape


class StatisticsLike(Protocol):
    """Anything with the fields of `Statistics`, such as the transform `rollouts.NormalizeObs`."""

    @property
    def count(self) -> Array: ...
    @property
    def mean(self) -> PyTree: ...
    @property
    def variance(self) -> PyTree: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Statistics:
    """The mean and variance of `count` values, each of which is an array or a pytree of them."""

    count: Array
    mean: PyTree
    variance: PyTree


def including(old: StatisticsLike, rows: PyTree) -> Statistics:
    """`old` with more values, which lie along the first axis of `rows`.

    An entry that is NaN, infinite or too large to square is left out. It would spoil the statistics
    for good, and with them the values of every env.
    """
    added = len(jax.tree.leaves(rows)[0])
    count = old.count + added
    kept, share = (old.count / count).reshape(()), (added / count).reshape(())

    def merged(rows: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        new_mean, new_variance = _moments(jp.asarray(rows, float), mean, variance)
        spread = new_variance + kept * (new_mean - mean) ** 2
        # Late in a long run `kept` rounds to 1, and the second form would grow without end. At the
        # start the first form would lose a small variance beside the initial 1.
        late, early = variance + share * (spread - variance), kept * variance + share * spread
        return mean + share * (new_mean - mean), jp.where(share < 0.5, late, early)

    pairs = jax.tree.map(merged, rows, old.mean, old.variance)
    return Statistics(count, *jax.tree.transpose(jax.tree.structure(rows), None, pairs))


def usable(values: Array) -> Array:
    """Where the floats `values` are so small that many of their squares can be added up."""
    return abs(values) < math.sqrt(np.finfo(values.dtype).max) / 1e4


def pooled(parts: Statistics) -> Statistics:
    """The statistics of all values together, from `parts` with the leading axes of its `count`."""
    axes: Shape = parts.count.shape
    count = jp.sum(parts.count)
    weights = jp.where(count > 0, parts.count / jp.where(count > 0, count, 1), 1 / math.prod(axes))

    def average(x: Array) -> Array:
        spread = weights.reshape(axes + (1,) * (x.ndim - len(axes)))
        return jp.sum(spread * x, tuple(range(len(axes))))

    mean = jax.tree.map(average, parts.mean)
    variance = jax.tree.map(
        lambda x, own, common: average(x + (own - common) ** 2), parts.variance, parts.mean, mean
    )
    return Statistics(count, mean, variance)


def _moments(rows: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The mean and variance of the usable entries in each column, or those given if it has none."""
    used = usable(rows)
    fraction = _mean(used)

    def average(x: Array, otherwise: Array) -> Array:
        return jp.where(fraction > 0, _mean(x) / jp.where(fraction > 0, fraction, 1), otherwise)

    mean = average(jp.where(used, rows, 0), mean)
    return mean, average(jp.where(used, rows - mean, 0) ** 2, variance)


def _mean(rows: Array) -> Array:
    # NumPy adds the rows one by one, which in 32 bits loses the later ones among millions.
    return rows.mean(0) if is_jax(rows) else jp.asarray(np.asarray(rows).mean(0, float))
