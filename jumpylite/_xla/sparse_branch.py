"""A branch under `vmap` that runs only for the members that take it.

JAX runs a batched branch for every member and selects afterwards. Few members of a batch end an
episode on any one step, so nearly all the work of their resets would be thrown away. Here those
members are gathered, a fixed number in each round of a loop, and their results are written over
their old rows. Unless that is known to change nothing but rounding, the whole batch is run.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jumpylite._util.types import Array
from jumpylite._xla.fusing import compiled_any, in_any_member
from jumpylite._xla.memberwise import is_memberwise

Tree = TypeVar("Tree")
Leaves = list[jax.Array]
# The leaves that a branch changes, from its flag, their old values and whatever else it reads.
Program = Callable[[Array, Leaves, Leaves], Leaves]

# The gain repays the time to compile the loop in a batch of so many members, or of so many numbers.
_MANY_MEMBERS, _MANY_NUMBERS = 512, 2**17
# A branch that changes fewer numbers in each member is as quick to run for all of them.
_LEAST_NUMBERS = 32
# So many rounds have room for the whole batch.
_MOST_ROUNDS = 16
# A smaller batch does not fill that many rounds with whole vectors of the physics.
_LEAST_MEMBERS = 8 * _MOST_ROUNDS


def where_any(taken: Array, branch: Callable[[Array], Tree], other: Tree) -> Tree:
    """`branch(taken)`, or else `other` if `taken` is false all through every enclosing `vmap`.

    `taken` is a mask in compiled code. `branch` gives a tree like `other`, and where `taken` is
    false, the same values.
    """
    leaves, structure = jax.tree.flatten(other)
    numbers = max(1, sum(map(np.size, leaves)))
    least = min(_MANY_MEMBERS, max(_LEAST_MEMBERS, _MANY_NUMBERS // numbers))
    if taken.ndim or jax.default_backend() != "cpu" or _members(taken) < least:
        return _for_all(taken, branch, other)
    changed: list[int] = []

    def changes(flag: Array) -> Leaves:
        new = jax.tree.leaves(branch(flag))
        changed.extend(i for i, x in enumerate(new) if x is not leaves[i])
        return [new[i] for i in changed]

    traced = jax.make_jaxpr(changes)(taken)
    old = [leaves[i] for i in changed]
    # A leaf that is read and changed is passed only once, or XLA would keep a copy to read from.
    read = [x for x in traced.consts if all(x is not leaf for leaf in old)]
    places = {id(x): i for i, x in enumerate(old + read)}
    jaxpr, sources = traced.jaxpr, [places[id(x)] for x in traced.consts]

    def program(flag: Array, old: Leaves, read: Leaves) -> Leaves:
        return jax.core.eval_jaxpr(jaxpr, [(old + read)[i] for i in sources], flag)

    large = sum(map(np.size, old)) >= _LEAST_NUMBERS
    alike = traced.out_avals == list(map(jax.typeof, old))
    fit = large and alike and is_memberwise(jaxpr)
    run = _sparse if fit and _members(taken, *old, *read) >= least else _dense
    new = dict(zip(changed, run(program, taken, old, read), strict=True))
    return jax.tree.unflatten(structure, [new.get(i, x) for i, x in enumerate(leaves)])


def _for_all(taken: Array, branch: Callable[[Array], Tree], other: Tree) -> Tree:
    if (needed := compiled_any(taken)) is None:
        return branch(taken)
    return lax.cond(needed, lambda: branch(taken), lambda: other)


def _members(flag: Array, *others: Array) -> int:
    """The size of the nearest `vmap` over any of these, if it has `flag` in rows that may be moved.

    Otherwise 0.
    """
    sizes = []
    probe = jax.custom_batching.custom_vmap(lambda x, *_: x)

    @probe.def_vmap
    def _(size: int, batched: list[bool], x: jax.Array, *_: jax.Array) -> tuple[jax.Array, bool]:
        if batched[0] and isinstance(size, int) and not any(jax.typeof(x).sharding.spec):
            sizes.append(size)
        return x, batched[0]

    probe(flag, *lax.stop_gradient(others))
    return sizes[0] if sizes else 0


def _dense(program: Program, taken: Array, old: Leaves, read: Leaves) -> Leaves:
    return _for_all(taken, lambda flag: program(flag, old, read), old)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sparse(program: Program, taken: Array, old: Leaves, read: Leaves) -> Leaves:
    run = jax.custom_batching.custom_vmap(functools.partial(_dense, program))
    run.def_vmap(functools.partial(_in_rounds, program))
    return run(taken, old, read)


@functools.partial(_sparse.defjvp, symbolic_zeros=True)
def _(program: Program, primals: tuple, tangents: tuple) -> tuple[Leaves, Leaves]:
    # A loop of unknown length has no reverse mode, so the derivatives are those of the dense form.
    values, structure = jax.tree.flatten(primals)
    moved = {i: x for i, x in enumerate(jax.tree.leaves(tangents)) if type(x) is not SymbolicZero}
    moving: set[int] = set()

    # `jax.jvp` gives every result a tangent, but one that has no derivative must not gain one.
    noted = jax.custom_jvp(lambda new: new)

    @functools.partial(noted.defjvp, symbolic_zeros=True)
    def _(primals: tuple[Leaves], tangents: tuple[Leaves]) -> tuple[Leaves, Leaves]:
        moving.update(i for i, x in enumerate(tangents[0]) if type(x) is not SymbolicZero)
        return primals[0], tangents[0]

    def dense(some: dict[int, jax.Array]) -> Leaves:
        arguments = jax.tree.unflatten(structure, [some.get(i, x) for i, x in enumerate(values)])
        return noted(_dense(program, *arguments))

    new, changes = jax.jvp(dense, ({i: values[i] for i in moved},), (moved,))
    zeros = zero_from_primal(new, symbolic_zeros=True)
    return new, [changes[i] if i in moving else zero for i, zero in enumerate(zeros)]


def _in_rounds(
    program: Program, size: int, batched: Sequence, taken: jax.Array, old: Leaves, read: Leaves
) -> tuple[Leaves, list[bool]]:
    old = [
        x if has_rows else lax.broadcast(x, (size,))
        for x, has_rows in zip(old, batched[1], strict=True)
    ]
    axes = [0 if has_rows else None for has_rows in batched[2]]
    room = 8 * -(-size // (8 * _MOST_ROUNDS))  # Whole vectors of the physics.
    # The members of an outer `vmap` all use the same rows. A loop of batched length selects all
    # that it carries, and `checkify` fails on a scatter whose indices are batched.
    wanted = in_any_member(taken)
    # The loop counts rounds and not rows: XLA gets the length of a constant loop wrong if its step
    # is not 1, and drops the last turn.
    rounds = lax.div(wanted.sum(dtype=np.int32) + (room - 1), np.int32(room))
    none = jnp.full_like(wanted, size, np.int32, shape=size + room)
    order = lax.cond(rounds > 0, lambda: _listed(wanted, none), lambda: none)

    def one_round(loop: tuple[Array, Leaves]) -> tuple[Array, Leaves]:
        number, leaves = loop
        rows = lax.dynamic_slice_in_dim(order, number * room, room, allow_negative_indices=False)
        # Spare room repeats a member, because `checkify` would report an index out of range.
        rows = jnp.where(rows < size, rows, rows[0])

        def theirs(x: jax.Array, axis: int | None = 0) -> jax.Array:
            return x if axis is None else x.at[rows].get(mode="clip", wrap_negative_indices=False)

        given = list(map(theirs, leaves)), list(map(theirs, read, axes))
        new = jax.vmap(program, (0, 0, axes))(_flags_at(taken, rows), *given)
        return number + 1, [
            x.at[rows].set(y, mode="drop", wrap_negative_indices=False)
            for x, y in zip(leaves, new, strict=True)
        ]

    _, new = lax.while_loop(
        lambda loop: loop[0] < rounds, one_round, (jnp.zeros((), np.int32), old)
    )
    return new, [True] * len(new)


def _listed(flags: jax.Array, into: jax.Array) -> jax.Array:
    """`into`, with the indices of the true flags at its start, and any index in its last place."""
    size, bits = len(flags), lax.broadcasted_iota(np.uint32, (1, 32), 1)
    # A running sum over words of 32 flags, and then counts of bits, is quicker than one over flags.
    rows = jnp.pad(flags, (0, -size % 32)).reshape(-1, 32)
    words = (rows.astype(np.uint32) << bits).sum(1, dtype=np.uint32, keepdims=True)
    ends = jnp.cumsum(lax.population_count(words), 0, dtype=np.uint32)
    ranks = (ends - lax.population_count(words >> bits)).ravel()[:size].astype(np.int32)
    places = jnp.where(flags, ranks, len(into) - 1)
    return into.at[places].set(lax.iota(np.int32, size), wrap_negative_indices=False)


@jax.custom_batching.custom_vmap
def _flags_at(flags: jax.Array, rows: jax.Array) -> jax.Array:
    """`flags[rows]`. Without an outer `vmap` all are true, and XLA drops the selects on them."""
    return jnp.ones_like(flags, shape=rows.shape)


@_flags_at.def_vmap
def _(size: int, batched: list[bool], flags: jax.Array, rows: jax.Array) -> tuple[jax.Array, bool]:
    return flags[:, rows], True
