"""The functions of jax.numpy that call a function of the user's, which may close over a tracer."""

import functools
import math
import re
from typing import Any

import numpy as np

from jumpylite._core.array import promote, wrap
from jumpylite._core.backend import either, jax_function
from jumpylite._core.creation import array
from jumpylite._core.dispatch import Function, describe
from jumpylite._core.dtypes import canonical
from jumpylite._core.tree import tree_map
from jumpylite._core.vectorize import vmap


def _broadcast_over(function: Function, args: list[Any], ranks: list[int]) -> Any:
    """Maps over all axes but the last `rank` of each argument."""
    arrays = [promote(x)[0] for x in args]
    if len(ranks) != len(arrays) or any(x.ndim < n for x, n in zip(arrays, ranks, strict=True)):
        raise ValueError(
            f"The signature asks for arguments with at least {ranks} axes, got shapes "
            f"{[x.shape for x in arrays]}."
        )
    cores = [x.shape[x.ndim - rank :] for x, rank in zip(arrays, ranks, strict=True)]
    batch = np.broadcast_shapes(
        *[x.shape[: x.ndim - n] for x, n in zip(arrays, ranks, strict=True)]
    )
    rows = [
        np.broadcast_to(x, batch + core).reshape(math.prod(batch), *core)
        for x, core in zip(arrays, cores, strict=True)
    ]
    return tree_map(lambda y: y.reshape(batch + y.shape[1:]), vmap(function)(*rows))


def vectorize(pyfunc: Function, *, excluded: Any = frozenset(), signature: Any = None) -> Function:
    def on_host(*args: Any, **kwargs: Any) -> Any:
        named: dict[Any, Any] = dict(enumerate(args)) | kwargs
        mapped = [name for name, x in named.items() if name not in excluded and x is not None]
        inputs = re.findall(r"\((.*?)\)", (signature or "()" * len(mapped)).partition("->")[0])

        def call(*values: Any) -> Any:
            given = named | dict(zip(mapped, values, strict=True))
            return pyfunc(*[given.pop(index) for index in range(len(args))], **given)

        ranks = [len(re.findall(r"\w+", axes)) for axes in inputs]
        return _broadcast_over(call, [array(named[name]) for name in mapped], ranks)

    def on_jax(*args: Any, **kwargs: Any) -> Any:
        function = jax_function("numpy.vectorize")(pyfunc, excluded=excluded, signature=signature)
        return function(*args, **kwargs)

    return functools.wraps(pyfunc, updated=())(either(on_host, on_jax))


def apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(promote(arr)[0], axis, -1)
    out = _broadcast_over(lambda row: func1d(row, *args, **kwargs), [rows], [1])
    batch, axis = rows.ndim - 1, axis % rows.ndim
    return out.transpose(*range(axis), *range(batch, out.ndim), *range(axis, batch))


def apply_over_axes(func: Function, a: Any, axes: Any) -> Any:
    a = array(a)
    for axis in axes:
        out = func(a, axis)
        if out.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError(f"The function must keep or drop one axis: {a.shape} to {out.shape}.")
        a = out if out.ndim == a.ndim else out[(*[slice(None)] * (axis % a.ndim), None)]
    return a


def fromfunction(function: Function, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    grid = list(np.indices(shape, canonical(dtype)))
    return _broadcast_over(functools.partial(function, **kwargs), grid, [0] * len(grid))


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    (x,), conditions = promote(x), np.array(condlist, bool, ndmin=np.ndim(x) + 1)
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(
            f"{len(conditions)} conditions need as many functions, or one more for the rest; got "
            f"{len(funclist)}."
        )
    # The last condition that holds wins.
    chosen = np.full(x.shape, len(conditions))
    for index, condition in enumerate(conditions):
        chosen[condition] = index

    def apply(value: Any, index: Any) -> Any:
        piece = [*funclist, 0][int(index)]
        return array(piece(value, *args, **kw) if callable(piece) else piece, x.dtype)

    return _broadcast_over(apply, [x, chosen], [0, 0]) if x.size else wrap(x)


def _export(on_host: Function) -> Function:
    path = f"numpy.{on_host.__name__}"
    return describe(functools.wraps(on_host)(either(on_host, jax_function(path))), path)


FUNCTIONS = {
    f.__name__: _export(f) for f in (apply_along_axis, apply_over_axes, fromfunction, piecewise)
}
FUNCTIONS["vectorize"] = describe(vectorize, "numpy.vectorize")
