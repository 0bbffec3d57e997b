"""The names and signatures of `brax.jumpy`, as of brax 0.1.2, on top of `jumpylite`.

    from jumpylite import jumpy as jp

The values choose the backend, and both backends give the same dtypes and random numbers.
"""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as _np

import jumpylite as _jp
from jumpylite import (
    cond,
    float32,
    fori_loop,
    inf,
    int32,
    meshgrid,
    ndarray,
    pi,
    safe_arccos,
    safe_arcsin,
    scan,
    segment_sum,
    while_loop,
)
from jumpylite._core.backend import is_jax
from jumpylite._core.tree import tree_map

if TYPE_CHECKING:
    from jumpylite._util.types import Array, ArrayLike, DTypeLike, Key, PyTree, ShapeLike

    _Values = ArrayLike | list[Any] | tuple[Any, ...]

# fmt: off
__all__ = [
    "Carry", "F", "X", "Y", "abs", "all", "amax", "amin", "any", "arange", "arccos", "arcsin",
    "arctan2", "arctanh", "argmax", "argmin", "array", "atleast_1d", "atleast_2d", "atleast_3d",
    "choice", "clip", "concatenate", "cond", "cos", "cross", "diag", "dot", "exp", "expand_dims",
    "eye", "float32", "floor", "fori_loop", "index_update", "inf", "int32", "inv", "logical_and",
    "logical_not", "logical_or", "matmul", "maximum", "mean", "meshgrid", "minimum", "multiply",
    "ndarray", "norm", "ones", "ones_like", "outer", "pi", "randint", "random_prngkey",
    "random_split", "random_uniform", "repeat", "reshape", "roll", "safe_arccos", "safe_arcsin",
    "safe_norm", "scan", "segment_sum", "sign", "sin", "sqrt", "square", "stack", "sum", "take",
    "tanh", "tile", "top_k", "tree_map", "var", "vmap", "where", "while_loop", "zeros",
    "zeros_like",
]
# fmt: on

F = TypeVar("F", bound=Callable[..., Any])
Carry = TypeVar("Carry")
X = TypeVar("X")
Y = TypeVar("Y")


def _array(x: _Values | None) -> Any:
    """The old module took a list for an array, though only in NumPy."""
    return _jp.array(x) if isinstance(x, (list, tuple)) else x


def _old(function: Callable[..., Any], arrays: str) -> Callable[..., Any]:
    """`function` under the old names of its leading parameters, which are arrays."""
    names = arrays.split()

    def call(*args: PyTree, **kwargs: PyTree) -> PyTree:
        for name in names[len(args) :]:
            if name not in kwargs:
                raise TypeError(f"{function.__name__} needs the argument {name!r}.")
            args += (kwargs.pop(name),)
        return function(*map(_array, args[: len(names)]), *args[len(names) :], **kwargs)

    signature = inspect.signature(function)
    leading = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    rest = list(signature.parameters.values())[len(names) :]
    rest = [x for x in rest if x.kind is not x.POSITIONAL_ONLY]
    vars(call)["__signature__"] = signature.replace(parameters=leading + rest)
    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = function.__doc__
    return call


abs = _old(_jp.abs, "a")
all = _old(_jp.all, "a")
amax = _old(_jp.amax, "x")
amin = _old(_jp.amin, "x")
any = _old(_jp.any, "a")
arccos = _old(_jp.arccos, "x")
arcsin = _old(_jp.arcsin, "x")
arctan2 = _old(_jp.arctan2, "x1 x2")
arctanh = _old(_jp.arctanh, "x")
argmax = _old(_jp.argmax, "x")
argmin = _old(_jp.argmin, "x")
clip = _old(_jp.clip, "a a_min a_max")
cos = _old(_jp.cos, "angle")
cross = _old(_jp.cross, "x y")
diag = _old(_jp.diag, "v")
dot = _old(_jp.dot, "x y")
exp = _old(_jp.exp, "x")
floor = _old(_jp.floor, "x")
inv = _old(_jp.linalg.inv, "a")
logical_and = _old(_jp.logical_and, "x1 x2")
logical_not = _old(_jp.logical_not, "x")
logical_or = _old(_jp.logical_or, "x1 x2")
matmul = _old(_jp.matmul, "x1 x2")
maximum = _old(_jp.maximum, "x1 x2")
mean = _old(_jp.mean, "a")
minimum = _old(_jp.minimum, "x1 x2")
multiply = _old(_jp.multiply, "x1 x2")
ones_like = _old(_jp.ones_like, "a")
outer = _old(_jp.outer, "a b")
repeat = _old(_jp.repeat, "a")
roll = _old(_jp.roll, "x")
safe_norm = _old(_jp.safe_norm, "x")
sign = _old(_jp.sign, "x")
sin = _old(_jp.sin, "angle")
sqrt = _old(_jp.sqrt, "x")
square = _old(_jp.square, "x")
sum = _old(_jp.sum, "a")
tanh = _old(_jp.tanh, "x")
tile = _old(_jp.tile, "x")
top_k = _old(_jp.lax.top_k, "operand")
var = _old(_jp.var, "a")
where = _old(_jp.where, "condition x y")
zeros_like = _old(_jp.zeros_like, "a")

arange, ones, zeros = _jp.arange, _jp.ones, _jp.zeros
atleast_1d, atleast_2d, atleast_3d = _jp.atleast_1d, _jp.atleast_2d, _jp.atleast_3d


def _is_numeric(x: object) -> bool:
    if isinstance(x, (list, tuple)):
        return builtins.all(map(_is_numeric, x))
    return is_jax(x) or _np.asarray(x).dtype.kind not in "OSU"


def array(object: PyTree, dtype: DTypeLike | None = None, **options: PyTree) -> PyTree:
    """`jp.array`, of the same shape. Text and other objects give a plain NumPy array."""
    numeric = _is_numeric(object) if dtype is None else _np.dtype(dtype).kind not in "OSU"
    return (_jp.array if numeric else _np.array)(object, dtype, **options)


def vmap(fun: Callable[..., Any], include: Sequence[bool] | None = None) -> Callable[..., Any]:
    """Maps `fun` over the first axis of the arguments that `include` marks, or of all of them."""
    return _jp.vmap(fun, tuple(0 if mapped else None for mapped in include) if include else 0)


def take(tree: PyTree, i: _Values, axis: int = 0) -> PyTree:
    """Takes the indices `i`, clipped into range, along `axis` of every leaf of a pytree."""
    i = _jp.array(i, int) if isinstance(i, (list, tuple)) else i

    def take_from(x: PyTree) -> PyTree:
        if _is_numeric(x):
            return _jp.take(x, i, axis, mode="clip")
        return _np.take(x, _np.asarray(i), axis, mode="clip")

    return tree_map(take_from, tree)


def index_update(x: _Values, idx: object, y: _Values) -> Array:
    """Returns a copy of `x`, of the same shape, with `x[idx] = y`."""
    return _jp.at(_array(x))[_jp.array(idx) if isinstance(idx, list) else idx].set(y)


def norm(x: _Values, axis: ShapeLike | None = None) -> Array:
    """The Euclidean norm over `axis`, which the result's shape lacks, or over all axes."""
    return _jp.linalg.norm(_array(x), axis=axis)


def expand_dims(x: _Values, axis: ShapeLike = 0) -> Array:
    """Inserts axes of size 1 into the shape of `x`."""
    return _jp.expand_dims(_array(x), axis)


def reshape(a: _Values, newshape: ShapeLike) -> Array:
    """The elements of `a` in another shape."""
    return _jp.reshape(_array(a), newshape)


def eye(n: int) -> Array:
    """The identity matrix, of shape (n, n)."""
    return _jp.eye(n)


def stack(x: Iterable[_Values], axis: int = 0) -> Array:
    """Joins arrays of one shape along a new axis."""
    return _jp.stack([_array(item) for item in x], axis)


def concatenate(x: Iterable[_Values], axis: int = 0) -> Array:
    """Joins arrays along an axis, the only one in which their shapes may differ."""
    return _jp.concatenate([_array(item) for item in x], axis)


def random_prngkey(seed: int) -> Key:
    """A key of shape (2,), equal to `jax.random.PRNGKey(seed)`."""
    return _jp.random.PRNGKey(seed)


def random_split(rng: Key, num: int = 2) -> Key:
    """Splits a key into keys of shape (num, 2)."""
    return _jp.random.split(rng, num)


def random_uniform(
    rng: Key, shape: ShapeLike = (), low: _Values = 0.0, high: _Values = 1.0
) -> Array:
    """Draws floats of the given shape from [low, high)."""
    return _jp.random.uniform(rng, shape, minval=_array(low), maxval=_array(high))


def randint(rng: Key, shape: ShapeLike = (), low: _Values = 0, high: _Values = 1) -> Array:
    """Draws integers of the given shape from [low, high)."""
    return _jp.random.randint(rng, shape, _array(low), _array(high))


def choice(
    rng: Key,
    a: _Values,
    shape: ShapeLike = (),
    replace: bool = True,
    p: _Values | None = None,
    axis: int = 0,
) -> Array:
    """Draws entries along `axis` of `a`, or of `arange(a)`. `shape` takes that axis's place."""
    return _jp.random.choice(rng, _array(a), shape, replace, _array(p), axis)
