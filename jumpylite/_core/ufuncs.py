"""The methods of jax.numpy's `ufunc` objects, such as `jp.add.reduce`, and `frompyfunc`."""

import functools
from typing import Any

import numpy as np

from jumpylite._core import elementwise
from jumpylite._core.array import plain, promote, wrap
from jumpylite._core.backend import check_jax_allowed, either, jax_attribute, jax_function
from jumpylite._core.composed import vectorize
from jumpylite._core.dispatch import Function, describe
from jumpylite._core.dtypes import Rule, canonical, join, rank, total_dtype
from jumpylite._core.gathering import refuse_inplace

_UFUNCS = """add bitwise_and bitwise_or bitwise_xor logaddexp logaddexp2 logical_and logical_or
    logical_xor maximum minimum multiply negative subtract"""
# The parameters after the array, for the methods that combine entries along an axis.
_FOLDS = {
    "reduce": ("axis", "dtype", "out", "keepdims", "initial", "where"),
    "accumulate": ("axis", "dtype", "out"),
    "reduceat": ("indices", "axis", "dtype", "out"),
}


def _fold(ufunc: np.ufunc, rule: Rule, name: str, a: Any, *args: Any, **options: Any) -> Any:
    options |= zip(_FOLDS[name][: len(args)], args, strict=True)
    options = {key: plain(x) for key, x in options.items() if x is not None or key == "axis"}
    (a,), dtype = promote(a, rule=rule), options.pop("dtype", None)
    totals = ufunc in (np.add, np.multiply)
    if dtype is None and not (totals and (name == "reduce" or a.dtype == bool)):
        dtype = bool if ufunc.__name__.startswith("logical") else a.dtype
    dtype = None if dtype is None else canonical(dtype)
    if totals and rank(a.dtype) > 1:
        dtype = dtype or a.dtype
        a = a.astype(total_dtype(join(a.dtype, dtype), a.size), copy=False)
    elif totals:
        options["dtype"] = dtype
    return wrap(np.asarray(getattr(ufunc, name)(a, **options), dtype))


def _equip(function: Any, ufunc: np.ufunc, on_jax: Function, rule: Rule) -> None:
    """Gives `function` the methods of NumPy's `ufunc`, and of the one that `on_jax()` returns."""

    def outer(A: Any, B: Any, /) -> Any:
        A, B = promote(A, B)
        return function(A.reshape(A.shape + (1,) * B.ndim), B)

    def at(a: Any, indices: Any, b: Any = None, /, *, inplace: bool = True) -> Any:
        refuse_inplace(inplace)
        out = promote(a)[0].copy()
        ufunc.at(out, plain(indices), *([] if b is None else [np.asarray(b, out.dtype)]))
        return wrap(out)

    def in_jax(name: str, *args: Any, **kwargs: Any) -> Any:
        check_jax_allowed(f"jp.{function.__name__}.{name}")
        return getattr(on_jax(), name)(*args, **kwargs)

    folds = {name: functools.partial(_fold, ufunc, rule, name) for name in _FOLDS}
    for name, on_host in (folds | {"outer": outer, "at": at}).items():
        setattr(function, name, either(on_host, functools.partial(in_jax, name)))
    for name in ("nin", "nout", "nargs", "identity"):
        setattr(function, name, getattr(ufunc, name))


def frompyfunc(func: Function, /, nin: int, nout: int, *, identity: Any = None) -> Function:
    options = {} if identity is None else {"identity": identity}
    on_jax = functools.partial(jax_function("numpy.frompyfunc"), func, nin, nout, **options)
    function = either(vectorize(func), lambda *args: on_jax()(*args))
    ufunc = np.frompyfunc(lambda *args: func(*map(wrap, args)), nin, nout, **options)
    _equip(function, ufunc, on_jax, Rule.COMMON)
    return function


for _name in _UFUNCS.split():
    _on_jax = functools.partial(jax_attribute, f"numpy.{_name}")
    _rule = elementwise.BINARY_RULES.get(_name, Rule.COMMON)
    _equip(elementwise.FUNCTIONS[_name], getattr(np, _name), _on_jax, _rule)

FUNCTIONS = {"frompyfunc": describe(frompyfunc, "numpy.frompyfunc")}
