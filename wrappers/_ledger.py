"""Running statistics from which an env's latest values can be taken back.

A simulation that blows up gives huge finite values for some steps before it is known to have
diverged, and at first they look like any rare event. A sum cannot give them up again without losing
its digits. So each env's values wait in two blocks of its own, and only then join the settled ones.
They count while they wait, so for ordinary values the result is the plain mean and variance.

Each entry of a value is judged apart. The work of every step is done on plain NumPy arrays or on
JAX's, through `xp`.
"""

import dataclasses
import functools
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import Array as HostArray
from jumpylite._core import is_jax
from jumpylite._statistics import Statistics, added, joined, usable
from jumpylite._types import Array, PyTree, Shape

BLOCK = 64  # Steps.
# A block waits on while the next is this much wider, as it is in a slow blow-up.
_GROWTH = 4


class _Moments(NamedTuple):
    count: Array
    mean: Array
    variance: Array


class _Book(NamedTuple):
    """For one array of a value: what is settled for all envs, and what waits for each."""

    settled: _Moments
    remainder: _Moments
    older: _Moments
    recent: _Moments


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ledger(Statistics):
    """The statistics as they stand, and what they are worked out from.

    Attributes:
        count_remainder: what rounding took from `count`.
        age: the steps in the recent block.
        doubt: for each env, the steps until it is trusted again after blowing up.
        books: a `_Book` for each array of a value.
    """

    count_remainder: Array
    age: Array
    doubt: Array
    books: PyTree


def opened(start: Statistics, batch: Shape) -> Ledger:
    """A ledger for a `batch` of envs, from statistics with an axis of 1 for each of its axes."""

    def book(mean: Array, variance: Array) -> _Book:
        zero, each = jp.zeros(mean.shape), jp.zeros(batch + mean.shape[len(batch) :])
        settled = _Moments(zero + _along(start.count, mean), mean, variance)
        return _Book(settled, _Moments(zero, zero, zero), *[_Moments(each, each, each)] * 2)

    zero = jp.zeros(start.count.shape)
    books = jax.tree.map(book, start.mean, start.variance)
    return Ledger(start.count, start.mean, start.variance, zero, zero, jp.zeros(batch), books)


def entered(ledger: Ledger, values: PyTree, blown_up: Array, wild: float) -> Ledger:
    """`ledger` with one more value from each env. No gradient flows into it.

    Args:
        ledger: the statistics so far.
        values: with the batch's axes first.
        blown_up: for each env, whether to take back all its values that wait.
        wild: a block this many times wider than all around it does not count. No width is taken
            to be below 1, since an entry that has been at rest may well begin to move.
    """
    values = jax.tree.map(lambda x: jp.asarray(x, float), values)
    leaves, structure = jax.tree.flatten((ledger, values, blown_up))
    if any(map(is_jax, leaves)):
        return _entered_on_jax(ledger, jp.lax.stop_gradient(values), blown_up, wild)
    new = _entered(np, *structure.unflatten(map(np.asarray, leaves)), wild)
    return jax.tree.map(lambda x: np.asarray(x).view(HostArray), new)


def _entered(
    xp: ModuleType, ledger: Ledger, values: PyTree, blown_up: Array, wild: float
) -> Ledger:
    doubt = xp.where(blown_up, 2 * BLOCK, xp.maximum(ledger.doubt - 1, 0))
    # One that has just blown up may be at it again. Its values show once they have settled, unless
    # that would leave the statistics with too few.
    doubted = (doubt > 0) & (2 * (doubt > 0).sum() <= doubt.size)
    arrays, structure = jax.tree.flatten(values)
    pairs = zip(structure.flatten_up_to(ledger.books), arrays, strict=True)
    books = [_written(xp, book, x, _along(blown_up, x)) for book, x in pairs]

    def close(books: list[_Book]) -> list[_Book]:
        return [_closed(xp, *pair, doubt.ndim, wild) for pair in zip(books, arrays, strict=True)]

    age = (ledger.age + 1) % BLOCK
    if xp is jnp:
        books = jax.lax.cond((age == 0).all(), close, lambda books: books, books)
    elif not age.any():
        books = close(books)
    shown = [_shown(xp, book, doubted, wild) for book in books]
    count, left = added(ledger.count, ledger.count_remainder, doubt.size)  # type: ignore[arg-type]
    _, mean, variance = map(structure.unflatten, zip(*shown, strict=True))
    return Ledger(count, mean, variance, left, age, doubt, structure.unflatten(books))


_entered_on_jax = jax.jit(functools.partial(_entered, jnp), static_argnums=3)


def _written(xp: ModuleType, book: _Book, x: Array, blown_up: Array) -> _Book:
    """`book` with the value `x` in its recent block."""
    used = usable(x)
    recent = _merged(xp, book.recent, _Moments(used, xp.where(used, x, 0), 0))  # type: ignore[arg-type]
    if xp is np and not blown_up.any():
        return book._replace(recent=recent)
    older, recent = (_without(xp, block, blown_up) for block in (book.older, recent))
    return book._replace(older=older, recent=recent)


def _shown(xp: ModuleType, book: _Book, doubted: Array, wild: float) -> _Moments:
    """All that is settled or waits, but for the envs that are wild beside the others."""
    waiting = _merged(xp, book.older, book.recent)
    if doubted.size > 1:
        axes = tuple(range(doubted.ndim))
        width = xp.maximum(_width(xp, waiting, book.settled), 1)
        # Huge widths hardly move a harmonic mean.
        typical = doubted.size / (1 / width).sum(axes, keepdims=True)
        limit = wild * xp.maximum(typical, xp.sqrt(book.settled.variance))
        hidden = (width > limit) | _along(doubted, width)
        waiting = _pooled(xp, _without(xp, waiting, hidden), book.settled.mean, axes)
    return _merged(xp, book.settled, waiting)


def _closed(xp: ModuleType, book: _Book, x: Array, ndim: int, wild: float) -> _Book:
    """`book` at the end of a block, whose last value was `x`: the older one settles, or is lost."""
    settled, older, recent = book.settled, book.older, book.recent
    known, before, since = xp.sqrt(settled.variance), *(_width(xp, b, settled) for b in book[2:])
    growing = since > _GROWTH * xp.maximum(before, known)
    # A burst may reach into the recent block, so the last value must be far out too.
    last = abs(xp.where(usable(x), x, settled.mean) - settled.mean)
    lasting = xp.minimum(since, wild * xp.maximum(last, 1))
    lost = before > wild * xp.maximum(xp.maximum(known, lasting), 1)

    new = _pooled(xp, _without(xp, older, growing | lost), settled.mean, tuple(range(ndim)))
    sums = joined(Statistics(*settled), Statistics(*book.remainder), Statistics(*new))
    settled, remainder = (_Moments(x.count, x.mean, x.variance) for x in sums)
    older = _merged(xp, _without(xp, older, ~growing), recent)
    return _Book(settled, remainder, older, _Moments(*map(xp.zeros_like, recent)))


def _merged(xp: ModuleType, a: _Moments, b: _Moments) -> _Moments:
    count = a.count + b.count
    whole = xp.where(count > 0, count, 1)
    share, shift = b.count / whole, b.mean - a.mean
    kept = xp.where(count > 0, a.count / whole, 1)
    variance = kept * a.variance + share * (b.variance + kept * shift * shift)
    return _Moments(count, a.mean + share * shift, variance)


def _pooled(xp: ModuleType, each: _Moments, near: Array, axes: Shape) -> _Moments:
    """The moments of all envs together. Offsets from `near` keep a constant entry exact."""
    count = each.count.sum(axes, keepdims=True)
    share = each.count / xp.maximum(count, 1)
    mean = near + (share * (each.mean - near)).sum(axes, keepdims=True)
    variance = (share * (each.variance + (each.mean - mean) ** 2)).sum(axes, keepdims=True)
    return _Moments(count, mean, variance)


def _width(xp: ModuleType, block: _Moments, settled: _Moments) -> Array:
    """The root mean square of a block's distances from the settled mean."""
    return xp.sqrt(block.variance + (block.mean - settled.mean) ** 2) * (block.count > 0)


def _without(xp: ModuleType, block: _Moments, where: Array) -> _Moments:
    return _Moments(*(xp.where(where, 0, x) for x in block))


def _along(each: Array, x: Array) -> Array:
    """`each`, which has the batch's axes, shaped to broadcast against `x`."""
    return each.reshape(each.shape + (1,) * (x.ndim - each.ndim))
