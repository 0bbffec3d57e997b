"""A running mean and variance that stay right in 32 bits, however many values they take in."""

import dataclasses
import functools
import math
from types import ModuleType
from typing import NamedTuple, Protocol

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._util.types import Array, PyTree, Shape

# Among the rows of one call, an entry this many times further out than is typical has blown up.
_WILD = 1e4
# It got there by way of smaller values, so then all that are this far out are left out with it.
_ON_THE_WAY = 10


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


class Moments(NamedTuple):
    """The statistics of one array, whose entries may each have a count of their own."""

    number: Array
    mean: Array
    variance: Array


class Sums(NamedTuple):
    """Sums over some values: of 1, of their distances from an origin, and of those squared."""

    number: Array
    distances: Array
    squares: Array


def added(total: Array, remainder: Array, term: Array | float) -> tuple[Array, Array]:
    """`total + remainder + term`, as a rounded sum and what rounding took from it (Kahan's way)."""
    due = remainder + term
    rounded = total + due
    return rounded, due - (rounded - total)


def joined(
    xp: ModuleType, old: Moments, remainder: Moments, origin: Array, new: Sums
) -> tuple[Moments, Moments]:
    """The moments of the values in `old` and `new` together, and what rounding took from them.

    Late in a long run, each change is too small to show in 32 bits. `remainder` collects them.
    `origin` is that of `new`, and must be near the mean of whichever has more values.
    """
    count, count_left = added(old.number, remainder.number, new.number)
    each = 1 / xp.where(count > 0, count, 1)
    share, distance, square = (x * each for x in new)
    offset = old.mean - origin + remainder.mean
    shift = distance - share * offset
    mean, mean_left = added(old.mean, remainder.mean, shift)
    change = square - offset * (distance + shift) - shift * shift - share * old.variance
    late, variance_left = added(old.variance, remainder.variance, change)
    # At the start, that form would lose a small variance beside the initial 1 or a large mean.
    kept, early = old.number * each, new.number > old.number
    centre = kept * offset + distance
    afresh = kept * (old.variance + offset * offset) + square - centre * centre
    return (
        Moments(
            count,
            xp.where(early, origin + centre, mean),
            xp.maximum(xp.where(early, afresh, late), 0),
        ),
        Moments(count_left, xp.where(early, 0, mean_left), xp.where(early, 0, variance_left)),
    )


def nothing_like(statistics: StatisticsLike) -> Statistics:
    """Zeros in the shapes of `statistics`: the remainder to start from."""
    fields = Statistics(statistics.count, statistics.mean, statistics.variance)
    return jax.tree.map(lambda x: jp.zeros(np.shape(x)), fields)


def extended(
    old: StatisticsLike, remainder: Statistics, rows: PyTree
) -> tuple[Statistics, Statistics]:
    """`old` with more values, which lie along the first axis of `rows`, and the new `remainder`.

    An entry that is not finite, or is wild beside the other rows, is left out. It would spoil the
    statistics for good, and with them the values of every env.
    """
    number = jp.asarray(len(jax.tree.leaves(rows)[0]), float)

    def extend(x: Array, mean: Array, variance: Array, *left: Array) -> tuple[tuple, tuple]:
        before = Moments(old.count, mean, variance)
        origin, spread = _moments(jp.asarray(x, float), before)
        new = Sums(number, jp.zeros_like(origin), number * spread)
        after, rest = joined(jp, before, Moments(remainder.count, *left), origin, new)
        return (after.mean, after.variance), (rest.mean, rest.variance)

    parts = jax.tree.map(extend, rows, old.mean, old.variance, remainder.mean, remainder.variance)
    after, rest = jax.tree.transpose(jax.tree.structure(rows), None, parts)
    count, count_left = added(old.count, remainder.count, number)
    return Statistics(count, *after), Statistics(count_left, *rest)


def usable(values: Array) -> Array:
    """Where the floats `values` are so small that many of their squares can be added up."""
    return abs(values) < _largest(values.dtype)


@functools.cache
def _largest(dtype: np.dtype) -> float:
    return math.sqrt(np.finfo(dtype).max) / 1e4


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


def _moments(rows: Array, old: Moments) -> tuple[Array, Array]:
    """The mean and variance of the tame entries in each column, or `old`'s if it has none."""
    used = _tame(rows, old)
    mean = _average(rows, used, old.mean)
    return mean, _average(jp.where(used, rows - mean, 0) ** 2, used, old.variance)


def _tame(rows: Array, old: Moments) -> Array:
    """Which entries have not blown up. A geometric mean is typical whatever a few rows hold."""
    used = usable(rows)
    distance = abs(jp.where(used, rows, old.mean) - old.mean)
    logs = jp.log(jp.where(distance > 0, distance, 1))
    known = jp.where(old.number > 0, jp.sqrt(old.variance), 0)
    # An entry that has been at rest may well move by a thousand, so no scale counts as below 1.
    limit = _WILD * jp.maximum(known, jp.exp(_average(jp.maximum(logs, 0), used, 0)))
    blown_up = jp.any(distance > limit, 0)
    for _ in range(2):  # What is left out in one round has no say in what is typical in the next.
        typical = jp.exp(_average(logs, (distance > 0) & (distance <= limit), 0))
        strict = jp.minimum(limit, _ON_THE_WAY * jp.maximum(known, typical))
        limit = jp.where(blown_up, strict, limit)
    return used & (distance <= limit)


def _average(rows: Array, used: Array, otherwise: Array | float) -> Array:
    fraction = _mean(used)
    total = _mean(jp.where(used, rows, 0))
    return jp.where(fraction > 0, total / jp.where(fraction > 0, fraction, 1), otherwise)


def _mean(rows: Array) -> Array:
    # NumPy adds the rows one by one, which in 32 bits loses the later ones among millions.
    return rows.mean(0) if is_jax(rows) else jp.asarray(np.asarray(rows).mean(0, float))
