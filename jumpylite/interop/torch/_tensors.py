"""Sharing memory between tensors, which anyone may write to, and JAX's arrays, which never change.

A tensor is only lent to a compiled program, which has finished when its results become tensors.
Each result that becomes one has memory of its own, to which no array refers afterwards.
"""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jumpylite._util.types import Array, PyTree

Tensor: TypeAlias = Any


def lent(tensor: Tensor) -> Array:
    """An array in the memory of `tensor`, unless its layout is one that XLA cannot read."""
    return jax.dlpack.from_dlpack(tensor.detach().contiguous())


def apart(tree: PyTree) -> PyTree:
    """In a compiled program: results that share no memory with its arguments or other results.

    XLA gives each result a buffer, but JAX may hand back an argument that is returned as it is.
    """
    return jax.tree.map(jnp.copy, tree)
