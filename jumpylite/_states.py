"""Operations on the states of any brax-style env, whatever their class."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import Array, float_dtype, is_jax, is_tracer


def replace(state: Any, **changes: Any) -> Any:
    """Copy a brax state, a named tuple or a dataclass with some fields changed."""
    method = getattr(state, "replace", None) or getattr(state, "_replace", None)
    return method(**changes) if method else dataclasses.replace(state, **changes)


def as_float(x: Any) -> Any:
    """Return a reward or a flag in the default float type, on its own backend."""
    if is_jax(x):
        return jnp.asarray(x, float_dtype())
    return x if type(x) is Array and x.dtype == float_dtype() else jp.asarray(x, float)


def select(mask: Any, chosen: Any, other: Any) -> Any:
    """Take the leaves of `chosen` where `mask` is true and those of `other` elsewhere.

    `mask` has the batch shape. A leaf that lacks the batch axes is shared, and comes from `other`.
    """
    if not is_jax(mask) and not np.ndim(mask):
        return chosen if mask else other

    def pick(a: Any, b: Any) -> Any:
        if np.shape(b)[: mask.ndim] != mask.shape:
            return b
        # Select, don't multiply by the mask: 0 * NaN is NaN.
        return jp.where(mask.reshape(mask.shape + (1,) * (np.ndim(b) - mask.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)


def strong(tree: Any) -> Any:
    """Make every leaf a JAX array that is not weakly typed, so that no later call retraces."""

    def convert(x: Any) -> Any:
        x = x if is_jax(x) else jnp.asarray(x)
        return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x

    return jax.tree.map(convert, tree)


def settle(tree: Any, source: Any) -> Any:
    """Put every leaf of `tree`, constants too, on the backend of the values it came from."""
    if jp.backend_of(source) == "jax":
        return _vary_with(strong(tree), source)
    return jax.tree.map(lambda x: x if type(x) is Array or is_jax(x) else jp.asarray(x), tree)


@jax.jit
def _vary_with(tree: Any, source: Any) -> Any:
    # Under shard_map, a constant or a callback's result is typed as equal on all devices, and
    # scan and cond refuse to exchange it for a value that is not. This select, which XLA removes,
    # gives each leaf the type of a value computed from `source`.
    flag = jnp.stack([jnp.all(x == x) for x in jax.tree.leaves(source)]).all()
    return jax.tree.map(lambda x: jnp.where(flag, x, x), tree)


def compiled_any(mask: Any) -> Any:
    """Whether `mask` is true in any member of any enclosing `vmap`; None if it is known already.

    A traced result can steer a real branch, where a batched one would run both sides. None means
    that the operations run one by one, so that `lax` control flow would compile on every call.
    """
    if not is_tracer(mask):
        return None
    found = _any_in_batch(mask)
    return found if is_tracer(found) else None


@jax.custom_batching.custom_vmap
def _any_in_batch(mask: Any) -> Any:
    return jnp.any(mask)


@_any_in_batch.def_vmap
def _(size: int, batched: Any, mask: Any) -> tuple[Any, bool]:
    return _any_in_batch(mask), False
