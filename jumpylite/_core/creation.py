"""Conversion to arrays and the commonest factories, written out for speed."""

import functools
from typing import Any

import numpy as np

from jumpylite._core.array import ARRAY_TYPES, Array, kind_of, result_dtype
from jumpylite._core.backend import HOST_TYPES, holds_jax, jax_function, x64
from jumpylite._core.dispatch import Function, describe
from jumpylite._core.dtypes import F32, Rule, canonical, common_dtype, float_dtype

_jax_array = jax_function("numpy.array")
_jax_asarray = jax_function("numpy.asarray")
_jax_full = jax_function("numpy.full")
_jax_astype = jax_function("numpy.astype")


def _kinds(items: Any, found: set[Any]) -> set[Any]:
    for item in items:
        if isinstance(item, (list, tuple)):
            _kinds(item, found)
        else:
            found.add(kind_of(item))
    return found


def _natural_dtype(x: Any) -> np.dtype:
    kinds = (tuple(_kinds(x, set())) or (float,)) if isinstance(x, (list, tuple)) else (kind_of(x),)
    return common_dtype(kinds, Rule.COMMON, x64())


@functools.cache
def _limits(dtype: np.dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def cast(x: Any, dtype: np.dtype, copy: Any = None) -> np.ndarray:
    """A plain array of `dtype`. Floats beyond an integer's range go to its ends, and NaN to 0."""
    out = np.asarray(x, dtype, copy=copy)
    if dtype.kind in "iu" and isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind in "fV":
        x, (low, high) = np.asarray(x, float), _limits(dtype)
        # Python reads a few values in less time than NumPy takes to start a reduction.
        for value in x.ravel().tolist() if x.size <= 64 else (x.min(), x.max()):
            if not low < value < high:
                out[x <= low], out[x >= high], out[x != x] = low, high, 0
                break
    return out


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **placement: Any
) -> Any:
    if type(a) is Array and a.dtype is F32 and dtype is None and not copy and not placement:
        return a
    if (type(a) not in HOST_TYPES and holds_jax((a,))) or (placement and _placed(placement)):
        return _jax_asarray(a, dtype, order, copy=copy, **placement)
    dtype = _natural_dtype(a) if dtype is None else canonical(dtype)
    if type(a) is Array and a.dtype is dtype and not copy:
        return a
    return cast(a, dtype, copy).view(Array)


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool = True,
    order: Any = "K",
    ndmin: int = 0,
    **placement: Any,
) -> Any:
    if (
        (type(object) is list or type(object) is tuple)
        and dtype is None
        and not (ndmin or placement)
    ):
        # A flat list of floats, the usual call, needs no search and no promotion.
        for x in object:
            if type(x) is not float and (type(x) not in ARRAY_TYPES or x.dtype is not F32):
                break
        else:
            if not x64():
                return np.array(object, F32).view(Array)
    if holds_jax((object,)) or (placement and _placed(placement)):
        return _jax_array(object, dtype, copy=copy, order=order, ndmin=ndmin, **placement)
    dtype = _natural_dtype(object) if dtype is None else canonical(dtype)
    return np.array(cast(object, dtype, copy or None), copy=None, ndmin=ndmin).view(Array)


def astype(x: Any, dtype: Any, /, *, copy: bool = False, **placement: Any) -> Any:
    if (type(x) not in HOST_TYPES and holds_jax((x,))) or (placement and _placed(placement)):
        return _jax_astype(x, dtype, copy=copy, **placement)
    dtype = float_dtype() if dtype is None else canonical(dtype)
    return cast(x, dtype, copy or None).view(Array)


def full(shape: Any, fill_value: Any, dtype: Any = None, **placement: Any) -> Any:
    if holds_jax((shape, fill_value)) or (placement and _placed(placement)):
        return _jax_full(shape, fill_value, dtype, **placement)
    out = np.empty(shape, result_dtype((fill_value,)) if dtype is None else canonical(dtype))
    out[...] = fill_value
    return out.view(Array)


def _placed(placement: dict[str, Any]) -> bool:
    """Whether the call is JAX's to run: it names a device, or a keyword for JAX to refuse."""
    return any(x is not None or k not in ("device", "out_sharding") for k, x in placement.items())


def _factory(name: str, make: Function) -> Function:
    on_jax = jax_function(f"numpy.{name}")

    def function(shape: Any, dtype: Any = None, **placement: Any) -> Any:
        if (type(shape) is not int and holds_jax((shape,))) or (placement and _placed(placement)):
            return on_jax(shape, dtype, **placement)
        return make(shape, float_dtype() if dtype is None else canonical(dtype)).view(Array)

    return describe(function, f"numpy.{name}", f"shape, dtype=None, *, {_PLACEMENT}")


def _factory_like(name: str, make: Function) -> Function:
    on_jax = jax_function(f"numpy.{name}")

    def function(a: Any, dtype: Any = None, shape: Any = None, **placement: Any) -> Any:
        if type(a) in ARRAY_TYPES and a.dtype is F32 and dtype is shape is None and not placement:
            return make(a.shape, F32).view(Array)
        if holds_jax((a, shape)) or (placement and _placed(placement)):
            return on_jax(a, dtype, shape, **placement)
        # A jax.ShapeDtypeStruct serves as a model too.
        model = a if hasattr(a, "dtype") else np.asarray(a, result_dtype((a,)))
        dtype = canonical(model.dtype if dtype is None else dtype)
        return make(model.shape if shape is None else shape, dtype).view(Array)

    return describe(function, f"numpy.{name}", f"a, dtype=None, shape=None, *, {_PLACEMENT}")


_PLACEMENT = "device=None, out_sharding=None"
FUNCTIONS: dict[str, Function] = {
    "array": describe(
        array, "numpy.array", f"object, dtype=None, *, copy=True, order='K', ndmin=0, {_PLACEMENT}"
    ),
    "asarray": describe(
        asarray, "numpy.asarray", f"a, dtype=None, order=None, *, copy=None, {_PLACEMENT}"
    ),
    "astype": describe(astype, "numpy.astype", "x, dtype, /, *, copy=False, device=None"),
    "full": describe(full, "numpy.full", f"shape, fill_value, dtype=None, *, {_PLACEMENT}"),
    "zeros": _factory("zeros", np.zeros),
    "ones": _factory("ones", np.ones),
    "empty": _factory("empty", np.zeros),
    "zeros_like": _factory_like("zeros_like", np.zeros),
    "ones_like": _factory_like("ones_like", np.ones),
}
