"""Operations on all the leaves of a pytree, on the backend that they are on."""

import functools
import operator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import F32, HOST_TYPES, float_dtype, is_jax, is_tracer, is_typed_key
from jumpylite._core import Array as HostArray
from jumpylite._util.types import Array, ArrayLike, Key, PyTree, StateLike

AnyState = TypeVar("AnyState", bound=StateLike)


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
        if is_typed_key(b):
            # By their words, because `jax_debug_key_reuse` counts a select as a use of both keys.
            return keys_like(b, pick(jax.random.key_data(a), jax.random.key_data(b)))
        # Select, don't multiply by the mask: 0 * NaN is NaN.
        return jp.where(mask.reshape(mask.shape + (1,) * (np.ndim(b) - mask.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)


def keys_like(key: Key, words: PyTree) -> Key:
    """Typed keys with these words, of the generator of `key`."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl=jax.random.key_impl(key))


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
    # A stack of the flags would need them all on the same explicit axes.
    flag = functools.reduce(operator.and_, [jnp.all(x == x) for x in jax.tree.leaves(source)])
    return jax.tree.map(lambda x: jnp.where(flag, x, x), tree)


def maybe_any(flags: ArrayLike) -> bool:
    """False if `flags` is a NumPy value with none set, which lets NumPy mode skip work."""
    if type(flags) is HostArray and not flags.ndim:
        return bool(flags)
    return is_jax(flags) or bool(np.any(flags))
