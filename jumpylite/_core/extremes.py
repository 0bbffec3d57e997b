"""`minmax` and `top_k`, built from other functions because older JAX and NumPy lack them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core.array import promote, wrap
from jumpylite._core.backend import holds_jax, jax_function
from jumpylite._core.namespace import NUMPY
from jumpylite._core.ordering import largest

if TYPE_CHECKING:
    from jumpylite._types import Array, ArrayLike

_jax_top_k = jax_function("lax.top_k")


def minmax(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
    where: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The results of `min` and `max`. A tuple `initial` holds a start for each."""
    low, high = initial if isinstance(initial, tuple) else (initial, initial)
    return (
        NUMPY["min"](a, axis, out, keepdims, low, where),
        NUMPY["max"](a, axis, out, keepdims, high, where),
    )


def top_k(
    a: ArrayLike,
    k: int,
    /,
    *,
    axis: int = -1,
    mode: Literal["largest", "smallest"] = "largest",
    sorted: bool = True,
) -> Sequence[Array]:
    """The `k` largest or smallest entries along `axis`, and their indices.

    As in JAX, the most extreme entry comes first, whatever `sorted` says.
    """
    if mode not in ("largest", "smallest"):
        raise ValueError(f"mode must be 'largest' or 'smallest', got {mode!r}.")
    x = cast("Array", a if holds_jax((a,)) else promote(a)[0])
    if mode == "largest":
        return _largest(x, k, axis)
    values, indices = _largest(_reversed(x), k, axis)
    return _reversed(values), indices


def _largest(x: Array, k: int, axis: int) -> tuple[Array, Array]:
    axis = normalize_axis_index(axis, x.ndim)
    if holds_jax((x,)):
        values, indices = _jax_top_k(x, k, axis=axis)
    else:
        values, indices = wrap(largest(np.asarray(x), k, axis))
    return values, indices


def _reversed(x: Array) -> Array:
    """Numbers in the opposite order. Negation would overflow the least integer."""
    return ~x if x.dtype.kind in "biu" else -x
