"""`minmax` and `top_k`, built from other functions because older JAX and NumPy lack them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, cast

from numpy.lib.array_utils import normalize_axis_index

from jumpylite import lax
from jumpylite._core.array import promote
from jumpylite._core.backend import holds_jax
from jumpylite._core.namespace import NUMPY

if TYPE_CHECKING:
    from jumpylite._util.types import Array, ArrayLike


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
    axis = normalize_axis_index(axis, x.ndim)
    if mode == "largest":
        return tuple(lax.top_k(x, k, axis=axis))
    values, indices = lax.top_k(_reversed(x), k, axis=axis)
    return _reversed(values), indices


def _reversed(x: Array) -> Array:
    """Numbers in the opposite order. Negation would overflow the least integer."""
    return ~x if x.dtype.kind in "biu" else -x
