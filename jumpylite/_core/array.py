"""The array of NumPy mode, and conversions between it and plain NumPy values."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from jumpylite._core.backend import HOST_TYPES, jax_attribute, x64
from jumpylite._core.dtypes import F32, NARROWER, WEAK_TYPES, Rule, common_dtype, with_precision

# NumPy's functions that write into their first argument.
_WRITERS = frozenset((np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask))


class Array(ndarray):
    """An immutable NumPy array that behaves as a `jax.Array` does.

    It has `.at`, its operators and methods give JAX's dtypes and accept tracers, and a scalar is an
    array of shape (). `np.asarray(x)` gives a plain view of it and `np.array(x)` a mutable copy.
    """

    # The operators and methods are built from the array functions, in `methods.py`.
    __slots__ = ()

    if TYPE_CHECKING:
        at: Any

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "Arrays are immutable, as in JAX. In place of `x[i] = y`, write `x = x.at[i].set(y)`; "
            "in place of `x[i] += y`, write `x = x.at[i].add(y)`."
        )

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(args[0] if args and func in _WRITERS else kwargs.get("out"), Array):
            self[...] = None
        # NumPy's own functions assign into scratch arrays of their argument's class.
        kwargs = kwargs and {name: plain(x) for name, x in kwargs.items()}
        return ndarray.__array_function__(self, func, types, plain(args), kwargs)

    def __repr__(self) -> str:
        return "A" + repr(self.view(ndarray))[1:]

    def __str__(self) -> str:
        return str(self.view(ndarray))


class Weak(Array):
    """A Python number that control flow made an array of. It still promotes as that number."""

    __slots__ = ()

    def __jax_array__(self) -> Any:
        # JAX's operators ask for this. Without it, they would give the number a fixed dtype.
        return jax_attribute("numpy.asarray")(plain(as_number(self)))


def as_number(x: Any) -> Any:
    """The Python number for a `Weak`, which JAX then types weakly. Other values stay."""
    return x.item() if type(x) is Weak and not x.ndim else x


HOST_TYPES.update((Array, Weak))
ARRAY_TYPES = frozenset((Array, ndarray))
SCALAR_TYPES = frozenset(
    t for t in HOST_TYPES if issubclass(t, (np.number, np.bool, int, float, complex))
)


@functools.lru_cache(maxsize=1024)
def single(number: float) -> ndarray:
    """A number as float32: NumPy takes as long to convert a constant as to compute with it.

    Write `x and single(x)`, since the cache cannot tell 0.0 from -0.0.
    """
    return np.array(number, F32)


def is_operand(x: Any) -> bool:
    """Whether an operator should take this host value on, if only to refuse a list."""
    return isinstance(x, (ndarray, int, float, np.generic, complex, list, tuple))


def plain(x: Any) -> Any:
    """Replaces each `Array`, within lists and tuples too, with a plain view of it."""
    if isinstance(x, Array):
        return x.view(ndarray)
    if type(x) is tuple or type(x) is list:
        return type(x)([plain(item) for item in x])
    return x


def host(x: Any) -> ndarray:
    """A plain array of the dtype that JAX would give `x`."""
    x = np.asarray(x)
    return x.astype(NARROWER[x.dtype]) if x.dtype in NARROWER and not x64() else x


def wrap(x: Any, precision: np.dtype | None = None) -> Any:
    """Makes `Array`s of what NumPy returned, with inexact values at the given precision."""
    if type(x) is not ndarray:
        if isinstance(x, (tuple, list)):
            items = [wrap(item, precision) for item in x]
            return x._make(items) if hasattr(x, "_make") else type(x)(items)
        x = np.asarray(x)
    dtype = x.dtype
    if dtype is not precision:
        if precision is not None and dtype.kind in "fcV" and precision.kind in "fcV":
            x = x.astype(with_precision(dtype, precision), copy=False)
        elif dtype in NARROWER and not x64():
            x = x.astype(NARROWER[dtype])
    return x.view(Array)


def kind_of(x: Any) -> Any:
    """What promotion needs to know of an operand: its dtype, or its type if it is a scalar."""
    kind = type(x)
    if kind in ARRAY_TYPES:
        return x.dtype
    if kind in SCALAR_TYPES:
        return kind
    if kind is Weak:
        return WEAK_TYPES.get(x.dtype.kind, x.dtype)
    if x is None or isinstance(x, (list, tuple, dict, str)):
        raise TypeError(
            f"Expected an array or a scalar, got {kind.__name__}, which jax.numpy refuses. "
            "Convert a sequence of numbers with jp.array(...) first."
        )
    return np.asarray(x).dtype


def result_dtype(values: Iterable[Any], rule: Rule = Rule.COMMON) -> np.dtype:
    """The dtype in which JAX would combine the values."""
    return common_dtype(tuple([kind_of(x) for x in values]), rule, x64())


def promote(*values: Any, rule: Rule = Rule.COMMON) -> list[ndarray]:
    """The values as plain arrays of their common dtype."""
    dtype = result_dtype(values, rule)
    return [np.asarray(x, dtype) for x in values]
