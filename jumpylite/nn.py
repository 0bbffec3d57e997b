"""`jax.nn` for both backends: NumPy values run NumPy, JAX values run JAX.

No function overflows on the way to a finite result, so `np.errstate` stops at real faults only.
`scaled_matmul` is left out, because JAX cannot run it on a CPU.
"""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jumpylite._core import initializers as initializers
from jumpylite._core.array import promote, wrap
from jumpylite._core.backend import dispatched, jax_attribute
from jumpylite._core.crossing import call_jax, missing_from
from jumpylite._core.dtypes import Rule
from jumpylite._core.namespace import NUMPY

if TYPE_CHECKING:
    from jumpylite._util.types import Array, ArrayLike, DTypeLike, PyTree, ShapeLike
else:
    __getattr__ = missing_from("nn")

# fmt: off
__all__ = [
    "celu", "dot_product_attention", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu",
    "hard_swish", "hard_tanh", "identity", "leaky_relu", "log1mexp", "log_sigmoid", "log_softmax",
    "logmeanexp", "logsumexp", "mish", "one_hot", "relu", "relu6", "selu", "sigmoid", "silu",
    "soft_sign", "softmax", "softplus", "sparse_plus", "sparse_sigmoid", "squareplus",
    "standardize", "swish", "tanh",
]
# fmt: on


_jp = SimpleNamespace(**NUMPY)
_nn = dispatched("nn")
_erfc = np.vectorize(math.erfc, otypes=[float])

# From Klambauer et al., "Self-normalizing neural networks" (2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _inexact(x: ArrayLike) -> Array:
    return wrap(promote(x, rule=Rule.INEXACT)[0])


@_nn
def identity(x: ArrayLike) -> Array:
    """`x` as an array of the same shape."""
    return wrap(promote(x)[0])


@_nn
def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`, elementwise."""
    return _jp.maximum(x, 0)


@_nn
def relu6(x: ArrayLike) -> Array:
    """`x` clipped to [0, 6], elementwise."""
    return _jp.clip(x, 0.0, 6.0)


@_nn
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 1e-2) -> Array:
    """`x`, times `negative_slope` where it is negative, elementwise."""
    return _jp.where(_jp.less(x, 0), _jp.multiply(x, negative_slope), x)


@_nn
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere, elementwise."""
    x, alpha = wrap(promote(x, alpha, rule=Rule.FLOAT))
    return _jp.maximum(x, 0.0) + _jp.expm1(_jp.minimum(x, 0.0)) * alpha


@_nn
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere, elementwise."""
    x, alpha = wrap(promote(x, alpha, rule=Rule.FLOAT))
    return _jp.maximum(x, 0.0) + _jp.expm1(_jp.minimum(x, 0.0) / alpha) * alpha


@_nn
def selu(x: ArrayLike) -> Array:
    """The `elu` that keeps a mean of 0 and a variance of 1, elementwise."""
    return elu(x, _SELU_ALPHA) * _SELU_SCALE


@_nn
def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, or its tanh approximation, elementwise."""
    x = _inexact(x)
    near = _jp.clip(x, -30.0, 30.0)  # Beyond this, the factor is 0 or 1.
    if approximate:
        twice = 1 + _jp.tanh(math.sqrt(2 / math.pi) * near * (1 + 0.044715 * near * near))
    else:
        twice = _jp.asarray(_erfc(np.asarray(near, float) / -math.sqrt(2)), x.dtype)
    return x * (twice / 2)


@_nn
def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`, elementwise."""
    x = _inexact(x)
    return _jp.exp(_jp.minimum(x, 0.0)) / (1 + _jp.exp(-abs(x)))


@_nn
def log_sigmoid(x: ArrayLike) -> Array:
    """The logarithm of `sigmoid(x)`, elementwise."""
    return -softplus(_jp.negative(x))


@_nn
def hard_sigmoid(x: ArrayLike) -> Array:
    """A ramp from 0 at -3 to 1 at 3, elementwise."""
    return _jp.clip(_jp.add(x, 3.0) / 6, 0.0, 1.0)


@_nn
def sparse_sigmoid(x: ArrayLike) -> Array:
    """A ramp from 0 at -1 to 1 at 1, elementwise."""
    return (_jp.clip(x, -1.0, 1.0) + 1) / 2


@_nn
def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`, elementwise."""
    return sigmoid(x) * x


@_nn
def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`, elementwise."""
    return hard_sigmoid(x) * x


swish, hard_swish, tanh = silu, hard_silu, _jp.tanh


@_nn
def hard_tanh(x: ArrayLike) -> Array:
    """`x` clipped to [-1, 1], elementwise."""
    x = identity(x)
    return _jp.clip(x, None if x.dtype.kind == "u" else -1, 1)


@_nn
def soft_sign(x: ArrayLike) -> Array:
    """`x / (1 + abs(x))`, elementwise."""
    x = _inexact(x)
    x = _jp.where(_jp.isinf(x), _jp.sign(x) * _jp.finfo(x.dtype).max, x)
    return x / (1 + abs(x))


@_nn
def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, elementwise."""
    return _jp.logaddexp(x, 0)


@_nn
def sparse_plus(x: ArrayLike) -> Array:
    """0 below -1 and `x` above 1, joined by a parabola, elementwise."""
    return _jp.where(_jp.greater(x, 1), x, _jp.square(sparse_sigmoid(x)))


@_nn
def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`, elementwise."""
    x, b = wrap(promote(x, b, rule=Rule.INEXACT))
    # The values at x and -x have the product b / 4. That spares a subtraction of near equals.
    larger = (_jp.hypot(x, _jp.sqrt(b)) + abs(x)) / 2
    return _jp.where(x < 0, b / 4 / _jp.where(x < 0, larger, 1.0), larger)


@_nn
def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`, elementwise."""
    return _jp.tanh(softplus(x)) * x


@_nn
def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))` for positive `x`, elementwise."""
    x, middle = _inexact(x), math.log(2)
    # Each form keeps its precision on one side only.
    small = _jp.log(-_jp.expm1(-_jp.minimum(x, middle)))
    return _jp.where(x < middle, small, _jp.log1p(-_jp.exp(-_jp.maximum(x, middle))))


@_nn
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `axis` times the sigmoid of its second half. That axis halves in size."""
    x = identity(x)
    if x.shape[axis] % 2:
        raise ValueError(f"glu halves axis {axis} of shape {x.shape}, so its size must be even.")
    values, gates = _jp.split(x, 2, axis)
    return values * sigmoid(gates)


def _below_peak(x: ArrayLike, axis: ShapeLike | None, where: ArrayLike | None) -> Array:
    """`x` less its largest entry along `axis`, and -inf where it is masked."""
    x = _inexact(x)
    peak = _jp.max(x, axis, keepdims=True, initial=-math.inf, where=where)
    if where is None:
        return x - peak
    return _jp.where(where, x, -math.inf) - _jp.where(where, peak, 0.0)


def _total(weights: Array, axis: ShapeLike | None, where: ArrayLike | None) -> Array:
    """The sum along `axis`, and 1 where it is masked."""
    total = _jp.sum(weights, axis, keepdims=True)
    return total if where is None else _jp.where(where, total, 1.0)


@_nn
def softmax(x: ArrayLike, axis: ShapeLike | None = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, of the same shape, scaled to sum to 1 along `axis`. It is 0 outside `where`."""
    weights = _jp.exp(_below_peak(x, axis, where))
    return weights / _total(weights, axis, where)


@_nn
def log_softmax(x: ArrayLike, axis: ShapeLike | None = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax(x, axis, where)`, of the shape of `x`."""
    below = _below_peak(x, axis, where)
    return below - _jp.log(_total(_jp.exp(below), axis, where))


@_nn
def logsumexp(
    a: ArrayLike,
    axis: ShapeLike | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Array | tuple[Array, Array]:
    """`log(sum(b * exp(a), axis))`, in the shape of that sum.

    With `return_sign`, it is the logarithm of the sum's size, and the sum's sign comes second.
    """
    a, b = wrap(promote(a, 1 if b is None else b, rule=Rule.INEXACT))
    counted = _jp.logical_and(_jp.not_equal(b, 0), True if where is None else where)
    a = _jp.where(counted, a, -math.inf)
    peak = _jp.max(_jp.real(a), axis, keepdims=True, initial=-math.inf)
    peak = _jp.where(_jp.isfinite(peak), peak, 0.0)
    total = _jp.sum(_jp.exp(a - peak) * b, axis, keepdims=keepdims, where=where)
    with np.errstate(divide="ignore"):  # A sum of nothing has the logarithm -inf.
        out = _jp.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (out, _jp.sign(total)) if return_sign else out


@_nn
def logmeanexp(
    x: ArrayLike,
    axis: ShapeLike | None = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
) -> Array:
    """`log(mean(exp(x), axis))`, in the shape of that mean."""
    count = _jp.sum(_jp.ones_like(x, int), axis, keepdims=keepdims, where=where)
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    return total - _jp.log(count).astype(total.dtype)


@_nn
def standardize(
    x: ArrayLike,
    axis: ShapeLike | None = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """`x`, of the same shape, with a mean of 0 and a variance of 1 along `axis`.

    The 'fast' variance is the mean square less the squared mean; the 'stable' one centres first.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"The algorithms are 'fast' and 'stable', got {algorithm!r}.")

    def average(y: ArrayLike) -> Array:
        return _jp.mean(y, axis, keepdims=True, where=where)

    mean = average(x) if mean is None else mean
    centred = _jp.subtract(x, mean)
    if variance is None and algorithm == "stable":
        variance = average(_jp.square(centred))
    elif variance is None:
        variance = _jp.maximum(average(_jp.square(x)) - _jp.square(mean), 0)
    return centred / _jp.sqrt(variance + epsilon)


@_nn
def one_hot(
    x: ArrayLike, num_classes: int, *, dtype: DTypeLike | None = None, axis: int = -1
) -> Array:
    """1 at index `x` of a new axis of size `num_classes`, and 0 elsewhere. Strays give all 0."""
    hot = np.asarray(x)[..., None] == np.arange(num_classes)
    hot = np.moveaxis(hot, -1, normalize_axis_index(axis, hot.ndim))
    return _jp.asarray(hot, float if dtype is None else dtype)


def dot_product_attention(*args: PyTree, **kwargs: PyTree) -> Array:
    """`jax.nn.dot_product_attention`, with its shapes. JAX computes it, through `jp.call_jax`."""
    return call_jax(jax_attribute("nn.dot_product_attention"), *args, **kwargs)


def scaled_dot_general(*args: PyTree, **kwargs: PyTree) -> Array:
    """`jax.nn.scaled_dot_general`, with its shapes. JAX computes it, through `jp.call_jax`."""
    return call_jax(jax_attribute("nn.scaled_dot_general"), *args, **kwargs)


def get_scaled_dot_general_config(*args: PyTree, **kwargs: PyTree) -> PyTree:
    """JAX's own settings for the `configs` of `scaled_dot_general`."""
    return jax_attribute("nn.get_scaled_dot_general_config")(*args, **kwargs)
