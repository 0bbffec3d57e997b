"""Operations on the states of any brax-style env, whatever their class."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import Array, float_dtype, is_jax, is_tracer

Method = TypeVar("Method", bound=Callable[..., Any])


def replace(state: Any, **changes: Any) -> Any:
    """Copy a brax state, a named tuple or a dataclass with some fields changed."""
    method = getattr(state, "replace", None) or getattr(state, "_replace", None)
    return method(**changes) if method else dataclasses.replace(state, **changes)


def as_float(x: Any) -> Any:
    """Return a reward or a flag in the default float type, on its own backend."""
    if type(x) is Array and x.dtype == float_dtype():
        return x
    return jnp.asarray(x, float_dtype()) if is_jax(x) else jp.asarray(x, float)


def tidy(method: Method) -> Method:
    """Mark an env's `reset` or `step` as giving states that wrappers have no need to put in order.

    A subclass that overrides the method loses the mark.
    """
    method._tidy = method  # type: ignore[attr-defined]
    return method


def is_tidy(method: Callable[..., Any]) -> bool:
    """Whether `tidy` has marked the method."""
    # functools.wraps copies attributes, but jit or a user's decorator may return anything.
    return getattr(method, "_tidy", None) is getattr(method, "__func__", False)


def call_step(step: Callable[..., Any], state: Any, *args: Any, **kwargs: Any) -> Any:
    """Call an env's bound `step`, and leave `state` as it was.

    The result has float `reward` and `done`, keeps the keys that outer code added to `info` and
    `metrics`, and has dicts of its own, which the caller may fill in.
    """
    if is_tidy(step):
        return step(state, *args, **kwargs)
    # brax's envs update these dicts in place.
    copies = {"obs": _copy(state.obs), "metrics": _copy(state.metrics), "info": _copy(state.info)}
    new = step(replace(state, **copies), *args, **kwargs)
    new = replace(
        new,
        reward=as_float(new.reward),
        done=as_float(new.done),
        metrics={**state.metrics, **new.metrics},
        info={**state.info, **new.info},
    )
    return strong(new) if is_jax(state.done) else new


def _copy(node: Any) -> Any:
    if isinstance(node, list):
        return [_copy(value) for value in node]
    if not isinstance(node, dict):
        return node
    node = node.copy()
    for key, value in node.items():
        if isinstance(value, (dict, list)):
            node[key] = _copy(value)
    return node


def select(mask: Any, chosen: Any, other: Any) -> Any:
    """Take the leaves of `chosen` where `mask` is true and those of `other` elsewhere.

    `mask` has the batch shape. A leaf that lacks the batch axes is shared, and comes from `other`.
    """
    if not is_jax(mask) and not np.ndim(mask):
        return chosen if mask else other

    def pick(a: Any, b: Any) -> Any:
        if a is b or np.shape(b)[: mask.ndim] != mask.shape:
            return b
        # Select, don't multiply by the mask: 0 * NaN is NaN.
        return jp.where(mask.reshape(mask.shape + (1,) * (np.ndim(b) - mask.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)


def on_host(x: Any) -> Any:
    """Return a number or an array as an array of NumPy mode; a tracer stays as it is."""
    return x if type(x) is Array or is_tracer(x) else jp.to_numpy(x) if is_jax(x) else jp.asarray(x)


def strong(tree: Any) -> Any:
    """Make every leaf a JAX array that is not weakly typed, so that no later call retraces."""

    def convert(x: Any) -> Any:
        x = x if is_jax(x) else jnp.asarray(x)
        return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x

    return jax.tree.map(convert, tree)


def settle(tree: Any, source: Any) -> Any:
    """Put every leaf of `tree`, constants too, on the backend of the values it came from."""
    if jp.backend_of(source) == "jax":
        return _copies_like(strong(tree), source)
    return jax.tree.map(lambda x: x if type(x) is Array or is_jax(x) else jp.asarray(x), tree)


@jax.jit
def _copies_like(tree: Any, source: Any) -> Any:
    # Copies, because a state with one buffer in two leaves cannot be donated.
    if jax.sharding.get_abstract_mesh().empty:
        return jax.tree.map(jnp.copy, tree)
    # Under shard_map, a constant or a callback's result is typed as equal on all devices, and
    # scan and cond refuse to exchange it for a value that is not. This select, which XLA removes,
    # gives each leaf the type of a value computed from `source`.
    flag = jnp.stack([jnp.all(x == x) for x in jax.tree.leaves(source)]).all()
    return jax.tree.map(lambda x: jnp.where(flag, x, x), tree)


def maybe_any(flags: Any) -> bool:
    """False if `flags` is a NumPy value with none set, which lets NumPy mode skip work."""
    if type(flags) is Array and not flags.ndim:
        return bool(flags)
    return is_jax(flags) or bool(np.any(flags))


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
