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
    """`old` with more values, which lie along the first axis of `rows`."""
    added = len(jax.tree.leaves(rows)[0])
    count = old.count + added
    kept, share = (old.count / count).reshape(()), (added / count).reshape(())
    means, variances = jax.tree.map(_mean, rows), jax.tree.map(_variance, rows)
    return Statistics(
        count,
        jax.tree.map(lambda a, b: a + share * (b - a), old.mean, means),
        jax.tree.map(
            lambda old, x, a, b: kept * (old + share * (a - b) ** 2) + share * x,
            *(old.variance, variances, old.mean, means),
        ),
    )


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


# NumPy adds the rows one by one, which in 32 bits loses the later ones among millions.
def _mean(rows: Array) -> Array:
    return rows.mean(0) if is_jax(rows) else jp.asarray(np.asarray(rows).mean(0, float))


def _variance(rows: Array) -> Array:
    return rows.var(0) if is_jax(rows) else jp.asarray(np.asarray(rows).var(0, float))
