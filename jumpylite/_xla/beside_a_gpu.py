"""Calling NumPy code from a program that runs on a GPU or TPU."""

from __future__ import annotations

from collections.abc import Callable

import jax
import numpy as np

from jumpylite._util.types import PyTree

_WORD = np.dtype(np.uint32)


def call_back(function: Callable[..., PyTree], results: PyTree, *arguments: PyTree) -> PyTree:
    """`jax.pure_callback` on NumPy arrays, with the axes of all enclosing `vmap`s in front.

    A 64-bit number travels as two words. `jax.enable_x64` holds only in the thread that entered
    it, so JAX would round the number to 32 bits in the thread that calls back.
    """
    given = jax.tree.map(lambda x: x.dtype, arguments)

    def on_the_host(*words: PyTree) -> PyTree:
        found = function(*jax.tree.map(_from_words, words, given))
        return jax.tree.map(lambda x: x[..., None].view(_WORD) if _is_wide(x.dtype) else x, found)

    def to_words(x: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(x, _WORD) if _is_wide(x.dtype) else x

    def restored(x: jax.Array, like: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.lax.bitcast_convert_type(x, like.dtype) if _is_wide(like.dtype) else x

    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*x.shape, 2), _WORD) if _is_wide(x.dtype) else x, results
    )
    words = jax.tree.map(to_words, arguments)
    found = jax.pure_callback(on_the_host, shapes, *words, vmap_method="broadcast_all")
    return jax.tree.map(restored, found, results)


def _is_wide(dtype: np.dtype) -> bool:
    return dtype.itemsize == 8


def _from_words(words: jax.Array, dtype: np.dtype) -> np.ndarray:
    """A copy, which native code may read as it lies."""
    array = np.array(words, order="C")
    return array.view(dtype)[..., 0] if _is_wide(dtype) else array
