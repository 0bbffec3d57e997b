"""Functions whose gradients stay finite where the plain ones are infinite or NaN."""

from typing import Any

from jumpylite._core.namespace import NUMPY

_where, _sqrt, _sum = NUMPY["where"], NUMPY["sqrt"], NUMPY["sum"]


def safe_norm(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The Euclidean norm of `x` over `axis`, with a gradient of zero at zero."""
    squares = _sum(x * x, axis=axis, keepdims=keepdims)
    zero = squares == 0
    return _where(zero, 0.0, _sqrt(_where(zero, 1.0, squares)))
