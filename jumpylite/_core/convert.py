"""Moves pytrees between the two modes."""

import importlib
from typing import Any, Literal

import numpy as np

from jumpylite._core.array import SCALAR_TYPES, Array, wrap
from jumpylite._core.backend import HOST_TYPES, check_jax_allowed, is_jax, is_tracer
from jumpylite._core.tree import flatten, tree_map


def backend_of(*trees: Any) -> Literal["numpy", "jax"]:
    """Returns 'jax' if any leaf of the pytrees is a JAX array, key or tracer, else 'numpy'."""
    for tree in trees:
        if type(tree) not in HOST_TYPES:
            leaves = flatten(tree)[0]
            if not HOST_TYPES.issuperset(map(type, leaves)) and any(map(is_jax, leaves)):
                return "jax"
    return "numpy"


def _is_numeric(x: Any) -> bool:
    return type(x) in SCALAR_TYPES or (isinstance(x, np.ndarray) and x.dtype.kind in "biufcV")


def _leaf_to_numpy(x: Any) -> Any:
    if not is_jax(x):
        return wrap(x) if _is_numeric(x) else x
    if is_tracer(x):
        raise TypeError(
            "jp.to_numpy got a tracer, which has no value yet. Return it from the jit, vmap or "
            "grad, and convert the result."
        )
    jax = importlib.import_module("jax")
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    # Copy: a view of the device's buffer would keep it from being donated.
    return np.array(x).view(Array)


def to_numpy(tree: Any) -> Any:
    """Returns the pytree with each array and number as a NumPy-mode array of the same shape.

    A typed key of shape `s` becomes its raw data, uint32 of shape `(*s, 2)`. Leaves that are not
    numeric stay as they are.
    """
    return tree_map(_leaf_to_numpy, tree)


def to_jax(tree: Any) -> Any:
    """Returns the pytree with each array and number as a JAX array of the same shape.

    Leaves that are not numeric stay as they are.
    """
    check_jax_allowed("jp.to_jax")
    jax = importlib.import_module("jax")
    # Copy, because JAX may adopt an aligned buffer that its owner goes on to change.
    return tree_map(lambda x: jax.device_put(np.array(wrap(x))) if _is_numeric(x) else x, tree)
