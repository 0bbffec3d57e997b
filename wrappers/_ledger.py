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
import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import Array as HostArray
from jumpylite._core import is_jax
from jumpylite._states import compiled_any
from jumpylite._statistics import Statistics, added, joined, usable
from jumpylite._types import Array, PyTree, Shape

BLOCK = 64  # Steps.
# A block waits on while the next is this much wider, as it is in a slow blow-up.
_GROWTH = 4


class _Moments(NamedTuple):
    count: PyTree  # An array, or a number that holds for all entries.
    mean: Array
    variance: PyTree


class _Book(NamedTuple):
    """For one array of a value: what is settled for all envs, and what waits for each."""

    settled: _Moments
    remainder: _Moments
    older: _Moments
    recent: _Moments
    shown: _Moments  # All of those that count.
    wary: Array  # Whether any that wait may be wild.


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


def opened(start: Statistics, batch: Shape, first: PyTree = None) -> Ledger:
    """A ledger for a `batch` of envs, from statistics with an axis of 1 for each of its axes.

    `first` is a value from each env that is settled at once.
    """
    zero = jp.zeros(start.count.shape)

    def book(mean: Array, variance: Array, x: Array | None = None) -> _Book:
        none, each = jp.zeros(mean.shape), jp.zeros(batch + mean.shape[len(batch) :])
        settled = _Moments(none + _along(start.count, mean), mean, variance)
        if x is not None:
            own = _each(jp, jp.lax.stop_gradient(jp.asarray(x, float)))
            settled = _merged(jp, settled, _pooled(jp, own, mean, tuple(range(len(batch)))))
        empty = _Moments(each, each, each)
        return _Book(settled, _Moments(none, none, none), empty, empty, settled, zero != 0)

    means, structure = jax.tree.flatten(start.mean)
    others = (start.variance,) if first is None else (start.variance, first)
    books = list(map(book, means, *map(jax.tree.leaves, others)))
    count = added(start.count, zero, 0 if first is None else math.prod(batch))
    return _ledger(structure, books, count, zero, jp.zeros(batch))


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
    ledger, values, blown_up = jax.tree.unflatten(structure, map(np.asarray, leaves))
    new = _entered(np, ledger, values, blown_up, wild)
    return jax.tree.map(lambda x: np.asarray(x).view(HostArray), new)


def _entered(
    xp: ModuleType, ledger: Ledger, values: PyTree, blown_up: Array, wild: float
) -> Ledger:
    doubt = xp.where(blown_up, 2 * BLOCK, xp.maximum(ledger.doubt - 1, 0))
    age, axes = (ledger.age + 1) % BLOCK, tuple(range(doubt.ndim))

    def review(book: _Book, x: Array) -> _Book:
        recent = _merged(xp, book.recent, _each(xp, x))
        older, recent = (_without(xp, b, _along(blown_up, x)) for b in (book.older, recent))
        book = book._replace(older=older, recent=recent)
        book = _either(xp, (age == 0).all(), lambda: _closed(xp, book, x, axes, wild), lambda: book)
        return _reviewed(xp, book, doubt > 0, wild)

    def enter(book: _Book, x: Array) -> _Book:
        reach = wild * xp.sqrt(xp.maximum(book.settled.variance, 1))
        tame = (usable(x) & (abs(x - book.settled.mean) < reach)).all()
        due = ~tame | (book.wary | (age == 0)).any() | blown_up.any()
        # A review does no harm, so under a vmap all have one together, and the branch stays one.
        if (anywhere := compiled_any(due)) is not None:
            due = anywhere
        return _either(xp, due, lambda: review(book, x), lambda: _added_to(xp, book, x, axes))

    arrays, structure = jax.tree.flatten(values)
    before = jax.tree.leaves(ledger.books, is_leaf=lambda x: isinstance(x, _Book))
    books = list(map(enter, before, arrays))
    return _ledger(
        structure, books, added(ledger.count, ledger.count_remainder, doubt.size), age, doubt
    )


_entered_on_jax = jax.jit(functools.partial(_entered, jnp), static_argnums=3)


def _ledger(
    structure: jax.tree_util.PyTreeDef,
    books: list[_Book],
    count: tuple[Array, Array],
    age: Array,
    doubt: Array,
) -> Ledger:
    _, mean, variance = map(structure.unflatten, zip(*(x.shown for x in books), strict=True))
    return Ledger(count[0], mean, variance, count[1], age, doubt, structure.unflatten(books))


def _either(
    xp: ModuleType, flag: Array, chosen: Callable[[], _Book], other: Callable[[], _Book]
) -> _Book:
    if xp is jnp:
        return jax.lax.cond(flag, chosen, other)
    return chosen() if flag else other()


def _added_to(xp: ModuleType, book: _Book, x: Array, axes: Shape) -> _Book:
    """`book` with the tame value `x`, on a step with nothing to judge. Most steps are such."""
    new = one = _Moments(1, x, 0)
    if axes:
        offset = (x - book.shown.mean).mean(axes, keepdims=True)
        mean = book.shown.mean + offset
        new = _Moments(x.size // mean.size, mean, ((x - mean) ** 2).mean(axes, keepdims=True))
    return book._replace(recent=_merged(xp, book.recent, one), shown=_merged(xp, book.shown, new))


def _reviewed(xp: ModuleType, book: _Book, doubted: Array, wild: float) -> _Book:
    """`book` showing all that is settled or waits, but for envs that are wild beside the others."""
    waiting, known = _merged(xp, book.older, book.recent), xp.sqrt(book.settled.variance)
    wary = xp.zeros_like(book.wary)
    if doubted.size > 1:
        axes = tuple(range(doubted.ndim))
        width = xp.maximum(_width(xp, waiting, book.settled), 1)
        wary = wary | doubted.any() | (width > wild * xp.maximum(known, 1)).any()
        # Huge widths hardly move a harmonic mean.
        typical = doubted.size / (1 / width).sum(axes, keepdims=True)
        # An env that has just blown up may be at it again. Its values show once they have settled,
        # unless that would leave the statistics with too few.
        doubted = doubted & (2 * doubted.sum() <= doubted.size)
        hidden = (width > wild * xp.maximum(typical, known)) | _along(doubted, width)
        waiting = _pooled(xp, _without(xp, waiting, hidden), book.settled.mean, axes)
    return book._replace(shown=_merged(xp, book.settled, waiting), wary=wary)


def _closed(xp: ModuleType, book: _Book, x: Array, axes: Shape, wild: float) -> _Book:
    """`book` at the end of a block, whose last value was `x`: the older one settles, or is lost."""
    settled, older, recent = book.settled, book.older, book.recent
    known, before, since = (
        xp.sqrt(settled.variance),
        *(_width(xp, b, settled) for b in (older, recent)),
    )
    growing = since > _GROWTH * xp.maximum(before, known)
    # A burst may reach into the recent block, so the last value must be far out too.
    last = abs(xp.where(usable(x), x, settled.mean) - settled.mean)
    lasting = xp.minimum(since, wild * xp.maximum(last, 1))
    lost = before > wild * xp.maximum(xp.maximum(known, lasting), 1)

    new = _pooled(xp, _without(xp, older, growing | lost), settled.mean, axes)
    sums = joined(Statistics(*settled), Statistics(*book.remainder), Statistics(*new))
    settled, remainder = (_Moments(x.count, x.mean, x.variance) for x in sums)
    older = _merged(xp, _without(xp, older, ~growing), recent)
    recent = _Moments(*map(xp.zeros_like, recent))
    return book._replace(settled=settled, remainder=remainder, older=older, recent=recent)


def _each(xp: ModuleType, x: Array) -> _Moments:
    """The moments of each entry of `x` alone. One that is not finite counts for nothing."""
    used = usable(x)
    return _Moments(used.astype(x.dtype), xp.where(used, x, 0), 0)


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
