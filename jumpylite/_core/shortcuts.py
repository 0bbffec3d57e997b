"""Straight paths for the calls that an env makes on every step, ahead of the general ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import asarray, ndarray

from jumpylite._core.array import ARRAY_TYPES, SCALAR_TYPES, Array, kind_of, single
from jumpylite._core.backend import x64
from jumpylite._core.dispatch import Function
from jumpylite._core.dtypes import BOOL, F32, F64, FEW_TERMS, Rule, common_dtype
from jumpylite._core.older_numpy import with_ellipsis

_clip_method, _sum = with_ellipsis(ndarray.clip), with_ellipsis(np.add.reduce)
_sqrt, _divide = with_ellipsis(np.sqrt), with_ellipsis(np.divide)
# Calls a function of NumPy's as for plain arrays, which costs less than making plain views.
_as_plain = ndarray.__array_function__
_HOST_VALUES = ARRAY_TYPES | SCALAR_TYPES


def _where(general: Function) -> Function:
    def where(condition: Any, x: Any = None, y: Any = None, /, **options: Any) -> Any:
        x_type, y_type = type(x), type(y)
        if type(condition) not in ARRAY_TYPES or options:
            return general(condition, x, y, **options)
        if x_type in ARRAY_TYPES and y_type in ARRAY_TYPES and x.dtype is y.dtype is F32:
            pass
        elif x_type is float and y_type is float and not x64():
            x, y = (single(x) if x else np.float32(x)), y and single(y)
        elif x_type in ARRAY_TYPES and y_type is float and x.dtype is F32:
            y = y and single(y)
        elif x_type in _HOST_VALUES and y_type in _HOST_VALUES:
            dtype = common_dtype((kind_of(x), kind_of(y)), Rule.COMMON, x64())
            x, y = asarray(x, dtype), asarray(y, dtype)
        else:
            return general(condition, x, y)
        return _as_plain(condition, np.where, (), (condition, x, y), {}).view(Array)

    return where


def _clip(general: Function) -> Function:
    def clip(arr: Any, /, min: Any = None, max: Any = None) -> Any:
        if type(arr) in ARRAY_TYPES and arr.dtype is F32:
            bounds: list[Any] = []
            for bound in (min, max):
                if type(bound) is float or type(bound) is int:
                    bounds.append(bound and single(bound))
                elif type(bound) in ARRAY_TYPES and bound.dtype is F32:
                    bounds.append(bound)
                else:
                    break
            else:
                return _clip_method(arr, *bounds, out=..., subok=False).view(Array)
        return general(arr, min, max)

    return clip


def _truth(general: Function, test: Callable[[bytes], bool]) -> Function:
    def truth(a: Any, *args: Any, **options: Any) -> Any:
        if type(a) in ARRAY_TYPES and a.dtype is BOOL and a.size <= 64 and not (args or options):
            return asarray(test(a.tobytes())).view(Array)
        return general(a, *args, **options)

    return truth


def _whole(general: Function, compute: Function, pairwise: bool = False) -> Function:
    """`pairwise` says that NumPy adds in a tree, as XLA does, if the terms are adjacent."""

    def reduction(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and not options and type(x := args[0]) in ARRAY_TYPES and x.dtype is F32:
            short = x.size <= FEW_TERMS or (pairwise and x.flags.forc)
            if short:
                return compute(x.view(ndarray)).view(Array)
        return general(*args, **options)

    return reduction


def _norm(x: ndarray) -> ndarray:
    x = x.ravel("K")
    return _sqrt(x.dot(x), out=...)


def _mean(x: ndarray) -> ndarray:
    return _divide(_sum(x, None, out=...), single(x.size), out=...)


def _product(general: Function, compute: Function) -> Function:
    def product(a: Any, b: Any, **options: Any) -> Any:
        if type(a) in ARRAY_TYPES and type(b) in ARRAY_TYPES and not options:
            dtype = a.dtype
            if b.dtype is dtype and (dtype is F32 or (dtype is F64 and x64())):
                return asarray(compute(a.view(ndarray), b.view(ndarray))).view(Array)
        return general(a, b, **options)

    return product


def _concatenate(general: Function) -> Function:
    def concatenate(arrays: Any, axis: Any = 0, dtype: Any = None) -> Any:
        if dtype is None and type(axis) is int and type(arrays) in (list, tuple) and arrays:
            for x in arrays:
                if type(x) not in ARRAY_TYPES or x.dtype is not F32:
                    break
            else:
                return _as_plain(x, np.concatenate, (), (arrays, axis), {}).view(Array)
        return general(arrays, axis, dtype)

    return concatenate


# Each takes the general function, and returns the one to export.
SHORTCUTS: dict[str, Function] = {
    "numpy.where": _where,
    "numpy.clip": _clip,
    "numpy.concatenate": _concatenate,
    "numpy.any": lambda general: _truth(general, any),
    "numpy.all": lambda general: _truth(general, all),
    "numpy.sum": lambda general: _whole(general, lambda x: _sum(x, None, out=...), True),
    "numpy.mean": lambda general: _whole(general, _mean, True),
    "numpy.cumsum": lambda general: _whole(general, lambda x: np.add.accumulate(x.ravel())),
    "numpy.linalg.norm": lambda general: _whole(general, _norm),
    "numpy.dot": lambda general: _product(general, ndarray.dot),
    "numpy.matmul": lambda general: _product(general, np.matmul),
}
