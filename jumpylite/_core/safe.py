"""Functions whose gradients stay finite where the plain ones are infinite or NaN."""

import functools
from typing import Any

from jumpylite._core.backend import is_jax, jax_attribute
from jumpylite._core.dispatch import Function
from jumpylite._core.namespace import NUMPY

_clip, _sqrt, _square, _sum, _where = (NUMPY[x] for x in ("clip", "sqrt", "square", "sum", "where"))


def safe_norm(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The Euclidean norm of real `x` over `axis`, or over all axes. Its gradient at zero is zero.

    The result has the shape of `jp.sum(x, axis, keepdims=keepdims)`.
    """
    # A sum without options takes a shorter path.
    options = {"axis": axis, "keepdims": keepdims} if keepdims or axis is not None else {}
    squares = _sum(_square(x), **options)
    if not is_jax(squares):
        return _sqrt(squares)
    zero = squares == 0
    return _where(zero, 0.0, _sqrt(_where(zero, 1.0, squares)))


@functools.cache
def _with_finite_slope(function: Function, sign: float) -> Function:
    bounded = jax_attribute("custom_jvp")(lambda x: function(_clip(x, -1.0, 1.0)))

    @bounded.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
        (x,), (dx,) = primals, tangents
        gap = NUMPY["maximum"]((1 - x) * (1 + x), jax_attribute("numpy.finfo")(x.dtype).eps)
        return bounded(x), sign * dx / _sqrt(gap)

    return bounded


def _inverse(function: Function, sign: float, x: Any) -> Any:
    x = NUMPY["multiply"](x, 1.0)
    return _with_finite_slope(function, sign)(x) if is_jax(x) else function(_clip(x, -1.0, 1.0))


def safe_arccos(x: Any) -> Any:
    """`arccos` of `x` clipped to [-1, 1], of the same shape, with a finite slope at the ends."""
    return _inverse(NUMPY["arccos"], -1.0, x)


def safe_arcsin(x: Any) -> Any:
    """`arcsin` of `x` clipped to [-1, 1], of the same shape, with a finite slope at the ends."""
    return _inverse(NUMPY["arcsin"], 1.0, x)
