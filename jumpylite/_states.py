"""Operations on the states of any brax-style env, whatever their class."""

import dataclasses
import operator
from collections.abc import Container, Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import F32, HOST_TYPES, float_dtype, is_jax, is_tracer
from jumpylite._core import Array as HostArray
from jumpylite._types import Array, ArrayLike, Key, PyTree, StateLike

AnyState = TypeVar("AnyState", bound=StateLike)


def replace(state: PyTree, **changes: PyTree) -> PyTree:
    """Copy a brax state, a named tuple or a dataclass with some fields changed."""
    method = getattr(state, "replace", None) or getattr(state, "_replace", None)
    return method(**changes) if method else dataclasses.replace(state, **changes)


def without_info(state: AnyState, names: Container[str]) -> AnyState:
    """A copy of `state` whose `info` lacks these keys."""
    return replace(state, info={name: x for name, x in state.info.items() if name not in names})


def with_rows(entries: Mapping[str, PyTree], size: int) -> dict[str, PyTree]:
    """The entries that have a row for each of `size` envs. The batch shares the others."""
    return {
        name: value
        for name, value in entries.items()
        if all(getattr(x, "shape", ())[:1] == (size,) for x in jax.tree.leaves(value))
    }


def as_float(x: ArrayLike) -> Array:
    """Return a reward or a flag in the default float type, on its own backend."""
    dtype = float_dtype()
    if type(x) is HostArray and x.dtype is dtype:
        return x  # type: ignore[return-value]
    if type(x) in HOST_TYPES:
        return np.array(x, dtype).view(HostArray)  # type: ignore[return-value]
    return jnp.asarray(x, dtype) if is_jax(x) else jp.asarray(x, float)


def unshared(x: PyTree) -> PyTree:
    """`x` with copies of its plain NumPy arrays, which their owner may go on to change."""
    if type(x) is HostArray:
        return x
    if isinstance(x, np.ndarray):
        return x.copy()
    return jax.tree.map(unshared, x) if isinstance(x, (dict, list, tuple)) else x


def add(x: PyTree, y: PyTree) -> PyTree:
    """Add two like pytrees. A step adds a dozen lone float32, which Python does twice as fast."""
    if type(x) is type(y) is HostArray and x.dtype is y.dtype is F32 and not (x.ndim or y.ndim):
        # The sum of two float32 rounds to the same bits by way of float64.
        return np.asarray(x.item() + y.item(), F32).view(HostArray)
    return x + y if hasattr(x, "dtype") else jax.tree.map(operator.add, x, y)


def after_reset(state: AnyState, rng: Key) -> AnyState:
    """Put in order what any env's `reset` returned: float flags, and the key's backend."""
    return settle(replace(state, reward=as_float(state.reward), done=as_float(state.done)), rng)


def before_step(state: AnyState) -> AnyState:
    """A copy of `state` for a `step` that may update its dicts in place, as brax's envs do."""
    obs, metrics, info = map(copy_containers, (state.obs, state.metrics, state.info))
    return replace(state, obs=obs, metrics=metrics, info=info)


def after_step(new: AnyState, old: AnyState) -> AnyState:
    """Put in order what any env's `step` made of `old`.

    The result has float `reward` and `done`, keeps the keys that outer code added to `info` and
    `metrics`, and has dicts of its own, which the caller may fill in.
    """
    new = replace(
        new,
        reward=as_float(new.reward),
        done=as_float(new.done),
        metrics={**old.metrics, **new.metrics},
        info={**old.info, **new.info},
    )
    return strong(new) if is_jax(old.done) else new


def endings(state: StateLike) -> tuple[Array, Array]:
    """Where the env itself has just ended an episode, and where a time limit has."""
    done = state.done != 0
    if not maybe_any(done):
        return done, done
    truncated = done & (state.info.get("truncation", 0) != 0)
    return done ^ truncated, truncated


def copy_containers(node: PyTree) -> PyTree:
    """A copy of the dicts and lists in `node`, at any depth, that shares all else."""
    if isinstance(node, list):
        return [copy_containers(value) for value in node]
    if not isinstance(node, dict):
        return node
    node = node.copy()
    for key, value in node.items():
        if type(value) is not HostArray and isinstance(value, (dict, list)):
            node[key] = copy_containers(value)
    return node


def select(mask: Array, chosen: PyTree, other: PyTree) -> PyTree:
    """Take the leaves of `chosen` where `mask` is true and those of `other` elsewhere.

    `mask` has the batch shape. A leaf that lacks the batch axes is shared, and comes from `other`.
    """
    if not is_jax(mask) and not np.ndim(mask):
        return chosen if mask else other

    def pick(a: Array, b: Array) -> Array:
        if a is b or np.shape(b)[: mask.ndim] != mask.shape:
            return b
        if is_jax(b) and jax.dtypes.issubdtype(b.dtype, jax.dtypes.prng_key):
            # By their words, because `jax_debug_key_reuse` counts a select as a use of both keys.
            words = pick(jax.random.key_data(a), jax.random.key_data(b))
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(b))
        # Select, don't multiply by the mask: 0 * NaN is NaN.
        return jp.where(mask.reshape(mask.shape + (1,) * (np.ndim(b) - mask.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)


def on_host(x: PyTree) -> Array:
    """Return a number or an array as an array of NumPy mode; a tracer stays as it is."""
    if type(x) is HostArray or is_tracer(x):
        return x
    return jp.to_numpy(x) if is_jax(x) else jp.asarray(x)


def strong(tree: PyTree) -> PyTree:
    """Make every leaf a JAX array that is not weakly typed, so that no later call retraces."""

    def convert(x: Array) -> Array:
        x = x if is_jax(x) else jnp.asarray(x)
        return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x

    return jax.tree.map(convert, tree)


def settle(tree: PyTree, source: PyTree) -> PyTree:
    """Put every leaf of `tree`, constants too, on the backend of the values it came from."""
    if jp.backend_of(source) == "jax":
        return _copies_like(strong(tree), source)
    return jax.tree.map(lambda x: x if type(x) is HostArray or is_jax(x) else jp.array(x), tree)


@jax.jit
def _copies_like(tree: PyTree, source: PyTree) -> PyTree:
    # Copies, because a state with one buffer in two leaves cannot be donated.
    if jax.sharding.get_abstract_mesh().empty:
        return jax.tree.map(jnp.copy, tree)
    # Under shard_map, a constant or a callback's result is typed as equal on all devices, and
    # scan and cond refuse to exchange it for a value that is not. This select, which XLA removes,
    # gives each leaf the type of a value computed from `source`.
    flag = jnp.stack([jnp.all(x == x) for x in jax.tree.leaves(source)]).all()
    return jax.tree.map(lambda x: jnp.where(flag, x, x), tree)


def maybe_any(flags: ArrayLike) -> bool:
    """False if `flags` is a NumPy value with none set, which lets NumPy mode skip work."""
    if type(flags) is HostArray and not flags.ndim:
        return bool(flags)
    return is_jax(flags) or bool(np.any(flags))


def compiled_any(mask: Array) -> Array | None:
    """Whether `mask` is true in any member of any enclosing `vmap`; None if it is known already.

    A traced result can steer a real branch, where a batched one would run both sides. None means
    that the operations run one by one, so that `lax` control flow would compile on every call.
    """
    if not is_tracer(mask):
        return None
    found = _any_in_batch(mask)
    return found if is_tracer(found) else None


@jax.custom_batching.custom_vmap
def _any_in_batch(mask: Array) -> Array:
    return jnp.any(mask)


@_any_in_batch.def_vmap
def _(size: int, batched: list[bool], mask: Array) -> tuple[Array, bool]:
    return _any_in_batch(mask), False


def physics_of(state: PyTree) -> PyTree:
    """The physics in an env's state, under brax's name for it or under Playground's, or None."""
    return getattr(state, "pipeline_state", getattr(state, "data", None))


def with_physics(state: AnyState, physics: PyTree) -> AnyState:
    """A copy of `state` with `physics` where `physics_of` finds it."""
    name = "pipeline_state" if hasattr(state, "pipeline_state") else "data"
    return replace(state, **{name: physics})
