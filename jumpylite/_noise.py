"""Random numbers for resets: Threefry as in `jax.random`, in a form that XLA compiles quickly.

On a CPU `jax.random` lowers each draw to a loop of ten kernels, which takes up to a second to
compile. Written out, the cipher is one kernel and takes a tenth of that.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jumpylite as jp
from jumpylite._core import Array, float_dtype, is_jax, threefry


def uniform(key: Any, count: int) -> Any:
    """Draw floats `(count,)` from [0, 1) with one key, the same in either mode and precision."""
    if is_jax(key):
        left, right = _blocks(key, np.arange(count, dtype=np.uint32))
        bits = left ^ right
    else:
        bits = threefry.bits(key.tolist(), (count,), 32)
    floats = (bits >> 8).astype(float_dtype()) * 2.0**-24
    return floats if is_jax(key) else floats.view(Array)


def fold_in(key: Any, data: int) -> Any:
    """`jp.random.fold_in` for one key."""
    if not is_jax(key):
        return np.array(threefry.block(key.tolist(), data), np.uint32).view(Array)
    return _derive(key, np.uint32(data)) if _is_threefry(key) else jax.random.fold_in(key, data)


def split(key: Any, count: int) -> Any:
    """`jp.random.split` for one key."""
    if is_jax(key) and _is_threefry(key) and jax.threefry_partitionable.value:
        return _derive(key, np.arange(count, dtype=np.uint32))
    return jp.random.split(key, count)


def _is_threefry(key: Any) -> bool:
    typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    return not typed or str(jax.random.key_impl(key)) == "threefry2x32"


@jax.jit
def _derive(key: Any, counters: Any) -> Any:
    words = jnp.stack(_blocks(key, counters), axis=-1)
    return words if key.dtype == np.uint32 else jax.random.wrap_key_data(words, impl="threefry2x32")


@jax.jit
def _blocks(key: Any, counters: Any) -> tuple[Any, Any]:
    words: Any = jax.random.key_data(key)
    one: Any = np.uint32(1)
    return threefry.encrypt(words[0], words[1], 0, counters, one)
