"""Running statistics from which an env's latest values can be taken back.

A simulation that blows up gives huge finite values for some steps before it is known to have
diverged, and at first they look like any rare event. A sum cannot give them up again without losing
its digits. So each env's values wait in sums of its own, and join the settled ones at the end of a
block of steps in which they did not grow. They count while they wait, so for ordinary values the
result is the plain mean and variance.

An env is judged by its `spread`: the squares of the distances that wait, in deviations, added up
and divided by the length of a block. No deviation is taken to be below 1, since an entry that has
been at rest may well begin to move.

A step works on plain NumPy arrays or on JAX's, through `xp`. XLA compiles a kernel for each array
that a step makes, so small arrays are kept stacked.
"""

import dataclasses
import functools
import itertools
import math
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import Array as HostArray
from jumpylite._core import is_jax
from jumpylite._core.leaves import as_float, maybe_any
from jumpylite._env.statistics import Moments, Statistics, Sums, added, joined, usable
from jumpylite._util.types import Array, PyTree, Shape
from jumpylite._xla.fusing import computed_once

_BLOCK = 64  # Steps.
# Values wait on while a block multiplies their spread by more than this, as a slow blow-up does.
_GROWTH = 3
_WILD = 1e3**2  # A spread.
# Wild values were a passing burst if a block adds less than this fraction to their spread.
_PASSED = 1e-5
# Otherwise they are a lasting change at the end of so many blocks.
_LASTING = 3
# A prize may be huge and rare, so a return must be this much further out to be wild.
_MARGIN = 100


class _Record(NamedTuple):
    """What is known of each env's values that wait."""

    spread: Array  # As it was on the first step of this block.
    wild_blocks: Array
    doubted: Array  # 1 if they follow a blow-up.
    waits: Array  # 0 if they have just settled or been taken back, so that their sums are void.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ledger(Statistics):
    """The statistics as they stand, and what they are worked out from.

    An axis of 1 keeps a stack from being mistaken for a value of each env.

    Attributes:
        count_remainder: what rounding took from `count`.
        age: the steps in this block.
        settled: `(1, 8, entries)`: the settled moments, their remainder, the origin of `sums`, and
            how many values count.
        records: `(1, 4, *batch)`: a `_Record`.
        sums: each `(*batch, entries)`, of the values that wait.
    """

    count_remainder: Array
    age: Array
    settled: Array
    records: Array
    sums: Sums


def opened(start: Statistics, values: PyTree, batch: Shape, counted: bool) -> Ledger:
    """A ledger for a `batch` of envs, from statistics with an axis of 1 for each of its axes.

    `values` has one value from each env. If they are `counted`, they are settled at once.
    """
    x, axes = (
        _rows(jp, jp.lax.stop_gradient(jax.tree.map(as_float, values)), batch),
        tuple(range(len(batch))),
    )
    mean, variance = (_rows(jp, y, ()) for y in (start.mean, start.variance))
    # These zeros are spread over devices as the arrays are that they stand for.
    zero, none, each = jp.zeros(start.count.shape), 0 * mean, jp.zeros_like(x)
    settled = Moments(none + start.count.reshape(()), mean, variance)
    remainder, count = Moments(none, none, none), (start.count, zero)
    if counted:
        number, total, _ = (s.sum(axes) for s in _powers(jp, x, none))
        origin = total / jp.maximum(number, 1)
        sums = Sums(*(s.sum(axes) for s in _powers(jp, x, origin)))
        settled, remainder = joined(jp, settled, remainder, origin, sums)
        count = added(*count, math.prod(batch))
    mean, variance = _shaped(start.mean, settled.mean, settled.variance)
    return Ledger(
        count[0],
        mean,
        variance,
        count_remainder=count[1],
        age=zero,
        settled=jp.stack([*settled, *remainder, settled.mean, settled.number])[None],
        records=jp.stack([each.sum(-1)] * len(_Record._fields))[None],
        sums=Sums(each, each, each),
    )


def entered(ledger: Ledger, values: PyTree, blown_up: Array, returns: bool = False) -> Ledger:
    """`ledger` with one more value from each env. No gradient flows into it.

    Args:
        ledger: the statistics so far.
        values: with the batch's axes first.
        blown_up: for each env, whether to take back all its values that wait.
        returns: whether each value is one discounted return.
    """
    values = jax.tree.map(as_float, values)
    leaves, structure = jax.tree.flatten((ledger, values, blown_up))
    if any(map(is_jax, leaves)):
        return _entered_on_jax(*jp.lax.stop_gradient((ledger, values, blown_up)), returns)
    ledger, values, blown_up = jax.tree.unflatten(structure, map(np.asarray, leaves))
    new = _entered(np, ledger, values, blown_up, returns)
    return jax.tree.map(lambda x: np.asarray(x).view(HostArray), new)


def _entered(
    xp: ModuleType, ledger: Ledger, values: PyTree, blown_up: Array, returns: bool
) -> Ledger:
    *both, old_origin, counted = ledger.settled[0]
    settled, remainder = Moments(*both[:3]), Moments(*both[3:])
    record, age = _Record(*ledger.records[0]), (ledger.age + 1) % _BLOCK
    x, margin = _rows(xp, values, blown_up.shape), _MARGIN if returns else 1

    origin = xp.where(settled.number < 1, old_origin, settled.mean)
    if returns and maybe_any(counted < 1):  # A reset has no return to show where they lie.
        least = xp.maximum(x.min(), xp.minimum(x.max(), 0))
        origin = xp.where((counted < 1) & (abs(least) < margin * _WILD**0.5), least, origin)
    waits, moved, new = record.waits[..., None], origin - old_origin, _powers(xp, x, origin)
    n, s1, s2 = (waits * s for s in ledger.sums)
    sums = Sums(n + new[0], s1 - n * moved + new[1], s2 + moved * (n * moved - 2 * s1) + new[2])

    unit = 1 / (_BLOCK * margin**2) / xp.maximum(settled.variance, 1)
    spread = sums.squares @ unit
    record, settles = _judged(xp, record, spread, age.reshape(()), blown_up)
    # The first row is what is settled after this step, and the second all that counts.
    weights = xp.asarray([settles, settles | _shown(xp, record, spread)], x.dtype)
    pooled = Sums(*(_weighted(xp, weights, s) for s in sums))
    moments, remainder = joined(xp, settled, remainder, origin, pooled)

    count, count_remainder = added(ledger.count, ledger.count_remainder, blown_up.size)
    rows = [*(y[0] for y in (*moments, *remainder)), origin, moments.number[1]]
    mean, variance = _shaped(ledger.mean, computed_once(moments.mean[1]), moments.variance[1])
    return Ledger(
        count,
        mean,
        variance,
        count_remainder=count_remainder,
        age=age,
        settled=xp.asarray(rows)[None],
        records=xp.asarray(record, x.dtype)[None],
        sums=sums,
    )


@functools.partial(jax.jit, static_argnums=3)
def _entered_on_jax(ledger: Ledger, values: PyTree, blown_up: Array, returns: bool) -> Ledger:
    with jax.default_matmul_precision("highest"):  # A GPU may round the factors to ten bits.
        return _entered(jnp, ledger, values, blown_up, returns)


def _judged(
    xp: ModuleType, record: _Record, spread: Array, age: Array, blown_up: Array
) -> tuple[_Record, Array]:
    """The record after a step that led to `spread`, and the envs whose values settle."""
    before, closes = xp.where(age == 1, spread, record.spread), age == 0
    wild = closes & (spread > _WILD)
    wild_blocks = record.wild_blocks + wild
    lost = blown_up | (wild & (spread <= (1 + _PASSED) * before))
    settles = closes & (spread <= _GROWTH * before) & ~(lost | (wild & (wild_blocks < _LASTING)))
    waits = ~(lost | settles)
    doubted = blown_up | (waits & (record.doubted != 0))
    return _Record(xp.where(waits, before, 0), wild_blocks * waits, doubted, waits), settles


def _shown(xp: ModuleType, record: _Record, spread: Array) -> Array:
    """The envs whose values count while they wait: those that are not wild beside the others.

    An env that has blown up may be at it again, so it passes for wild unless most others have too.
    """
    if spread.size == 1:
        return record.waits
    spread = xp.clip(spread, 1, 1e30) * xp.where(record.doubted, 4 * _WILD, 1)
    # Huge spreads hardly move a harmonic mean.
    return record.waits & (spread * (1 / spread).mean() <= _WILD)


def _weighted(xp: ModuleType, weights: Array, each: Array) -> Array:
    """For each row of `weights`, a sum over the envs. A product of matrices is by far quickest."""
    if xp is np:
        return weights.reshape(len(weights), -1) @ each.reshape(-1, each.shape[-1])
    # Where the envs are spread over a mesh's explicit axes, JAX must be told where the sum goes.
    everywhere = jax.NamedSharding(jax.typeof(each).sharding.mesh, jax.P())
    return jnp.tensordot(weights, each, each.ndim - 1, out_sharding=everywhere)


def _powers(xp: ModuleType, x: Array, origin: Array) -> Sums:
    """The sums of each entry of `x` alone. One that is not finite counts for nothing."""
    used = usable(x)
    distance = xp.where(used, x - origin, 0)
    return Sums(used.astype(x.dtype), distance, distance * distance)


def _rows(xp: ModuleType, values: PyTree, batch: Shape) -> Array:
    """All entries of `values`, as `(*batch, entries)`."""
    return xp.concatenate([x.reshape(*batch, -1) for x in jax.tree.leaves(values)], -1)


def _shaped(like: PyTree, *rows: Array) -> list[PyTree]:
    """Each row of all entries, as a pytree shaped as `like` is."""
    leaves, structure = jax.tree.flatten(like)
    spans = list(zip(leaves, itertools.accumulate(x.size for x in leaves), strict=True))
    return [
        jax.tree.unflatten(
            structure, [row[end - x.size : end].reshape(x.shape) for x, end in spans]
        )
        for row in rows
    ]
