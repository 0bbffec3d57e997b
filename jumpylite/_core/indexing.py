"""Reading by index, and JAX's `.at[...]` updates, on NumPy arrays."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from jumpylite._core.array import Array, host, result_dtype, wrap
from jumpylite._core.backend import check_jax_allowed, holds_jax, is_jax, jax_attribute
from jumpylite._core.creation import array
from jumpylite._core.dtypes import F32, Rule

_MODES = (None, "promise_in_bounds", "clip", "drop", "fill")
_BASIC = frozenset((int, slice, type(None), type(...)))
_read = ndarray.__getitem__


def _on_jax(x: Any, name: str) -> Any:
    check_jax_allowed(name)
    return jax_attribute("numpy.asarray")(x)


def _refuse_list(index: Any) -> None:
    if type(index) is list:
        raise TypeError("JAX takes no list as an index. Write x[jp.array(i)] or x[tuple(i)].")


def getitem(x: Any, index: Any) -> Any:
    """`x[index]`, where the index may hold tracers."""
    kind = type(index)
    if kind is int:
        return _read(x, (index, ...))  # With the ellipsis, NumPy returns an array of shape ().
    if kind in _BASIC:
        return _read(x, index)
    if kind is not tuple or not _BASIC.issuperset(map(type, index)):
        if holds_jax((index,)):
            return _on_jax(x, "Indexing")[index]
        _refuse_list(index)
    out = _read(x, index)
    return out if isinstance(out, ndarray) else np.asarray(out).view(Array)


def iterate(x: Any) -> Iterator[Any]:
    """`iter(x)`, which gives arrays of shape () where NumPy gives scalars."""
    if x.ndim == 0:
        raise TypeError("An array of shape () has no elements to iterate over.")
    return (_read(x, (index, ...)) for index in range(len(x)))


def _fill_value(dtype: np.dtype) -> Any:
    """What JAX reads at an index out of range in mode 'fill'."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return True if dtype.kind == "b" else np.nan


def _mode_name(mode: Any) -> str | None:
    """The name of an out-of-range mode, given as text or as a `lax.GatherScatterMode`."""
    name = mode.name.lower().replace("fill_or_drop", "fill") if hasattr(mode, "name") else mode
    if name not in _MODES:
        raise ValueError(f"Unknown mode {mode!r}. The modes are {', '.join(map(repr, _MODES))}.")
    return name


def _resolve(shape: tuple[int, ...], index: Any, wrap_negative: bool) -> tuple[Any, Any]:
    """The index clamped into range, and for each element it selects, whether it was in range."""
    parts = list(index) if isinstance(index, tuple) else [index]
    parts = [x if x is None or x is ... or type(x) is slice else np.asarray(x) for x in parts]
    spans = [
        x.ndim
        if isinstance(x, ndarray) and x.dtype == bool
        else int(x is not None and x is not ...)
        for x in parts
    ]
    if sum(spans) > len(shape):
        raise IndexError(f"The index has {sum(spans)} axes, but the array has shape {shape}.")
    # In an array with one extra element on each indexed axis, the strays read that element.
    marked, padded, axis = list(parts), list(shape), 0
    for place, (x, span) in enumerate(zip(parts, spans, strict=True)):
        if isinstance(x, ndarray) and x.dtype.kind in "iu":
            size, x = shape[axis], x.astype(np.intp)
            x = marked[place] = np.where(x < 0, x + size, x) if wrap_negative else x
            parts[place] = np.clip(x, 0, size - 1)
            if (strays := parts[place] != x).any():
                marked[place], padded[axis] = np.where(strays, size, x), size + 1
        axis += len(shape) - sum(spans) if x is ... else span
    if tuple(padded) == shape:
        return tuple(parts), None
    inside = np.zeros(padded, bool)
    inside[tuple(map(slice, shape))] = True
    return tuple(parts), inside[tuple(marked)]


def _is_basic(index: Any) -> bool:
    return _BASIC.issuperset(map(type, index)) if type(index) is tuple else type(index) in _BASIC


class Selection:
    """`x.at[index]`. Each update returns a new array of the shape and dtype of `x`.

    Repeated indices accumulate. An index out of range is dropped from an update and clamped by
    `get`, as in JAX; `mode='clip'`, `'drop'` or `'fill'` chooses otherwise.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Any, index: Any) -> None:
        self.array, self.index = array, index

    def get(self, *, mode: Any = None, fill_value: Any = None, **options: Any) -> Any:
        """Returns `x[index]`."""
        if holds_jax((self.index, fill_value)):
            selection = _on_jax(self.array, ".at[].get").at[self.index]
            return selection.get(mode=mode, fill_value=fill_value, **options)
        x = host(self.array)
        index, valid = self._resolve(options)
        if _mode_name(mode) in ("fill", "drop") and valid is not None:
            fill = _fill_value(x.dtype) if fill_value is None else fill_value
            return wrap(np.where(valid, x[index], np.asarray(fill, x.dtype)))
        return wrap(x[index])

    def _resolve(self, options: dict[str, Any]) -> tuple[Any, Any]:
        known = ("indices_are_sorted", "unique_indices", "out_sharding", "wrap_negative_indices")
        for name in options:
            if name not in known:
                raise TypeError(
                    f"Unknown option {name!r}. The options are mode, {', '.join(known)}."
                )
        index, shape = self.index, self.array.shape
        if type(index) is slice or (type(index) is int and shape and 0 <= index < shape[0]):
            return index, None
        _refuse_list(index)
        return _resolve(shape, index, options.get("wrap_negative_indices", True))

    def _update(self, name: str, ufunc: Any, values: Any, mode: Any, options: Any) -> Any:
        x, index = self.array, self.index
        if (
            x.dtype is F32
            and (type(values) is float or (type(values) is Array and values.dtype is F32))
            and (type(index) is slice or (type(index) is int and x.ndim and 0 <= index < len(x)))
            and getattr(values, "ndim", 0) <= x.ndim - (type(index) is int)
            and mode is None
            and not options
        ):
            # One element or a slice, the usual update, needs no index arithmetic.
            out = np.array(x)
            out[index] = values if ufunc is None else ufunc(out[index], values, subok=False)
            return out.view(Array)
        if holds_jax((self.index, values)):
            selection = _on_jax(self.array, f".at[].{name}").at[self.index]
            return getattr(selection, name)(values, mode=mode, **options)
        out = host(self.array).copy()
        values = array(values) if isinstance(values, (list, tuple)) else values
        if (dtype := result_dtype((out, values))) != out.dtype:
            warnings.warn(
                f"The update casts {dtype} to {out.dtype}, which JAX is about to refuse. Convert "
                "the array or the values with .astype.",
                FutureWarning,
                stacklevel=3,
            )
        index, valid = self._resolve(options)
        if not out.size:
            return out.view(Array)
        if mode is not None and _mode_name(mode) == "clip":
            valid = None
        # Assignment would also drop leading axes of size 1, which JAX does not.
        values = np.asarray(values, dtype)
        values = np.broadcast_to(values, out[index].shape) if values.ndim else values
        if ufunc is None and valid is None:
            out[index] = values
        elif valid is None and _is_basic(self.index):
            out[index] = ufunc(out[index], values)
        else:
            positions = np.arange(out.size).reshape(out.shape)[index]
            values = np.broadcast_to(values, positions.shape)
            if valid is not None:
                positions, values = positions[valid], values[valid]
            flat = out.astype(dtype, copy=False).reshape(-1)
            if ufunc is None:
                flat[positions] = values
            else:
                ufunc.at(flat, positions, values)
            out = flat.reshape(out.shape).astype(out.dtype, copy=False)
        return out.view(Array)

    def set(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] = values`."""
        return self._update("set", None, values, mode, options)

    def add(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] += values`."""
        return self._update("add", np.add, values, mode, options)

    def subtract(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] -= values`."""
        return self._update("subtract", np.subtract, values, mode, options)

    def multiply(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] *= values`."""
        return self._update("multiply", np.multiply, values, mode, options)

    mul = multiply

    def min(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] = minimum(x[index], values)`."""
        return self._update("min", np.minimum, values, mode, options)

    def max(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] = maximum(x[index], values)`."""
        return self._update("max", np.maximum, values, mode, options)

    def divide(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] /= values`. Integers become floats."""
        return self._with_product("divide", Rule.INEXACT, values, mode, options)

    def power(self, values: Any, *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `x[index] **= values`."""
        return self._with_product("power", Rule.NUMERIC, values, mode, options)

    def _with_product(self, name: str, rule: Rule, values: Any, mode: Any, options: Any) -> Any:
        if holds_jax((self.index, values)):
            return self._update(name, None, values, mode, options)
        ones = Selection(np.ones(self.array.shape, self.array.dtype), self.index)
        product = ones.multiply(values, mode=mode, **options)
        dtype = result_dtype((self.array,), rule)
        return wrap(getattr(np, name)(np.asarray(self.array, dtype), np.asarray(product, dtype)))

    def apply(self, func: Callable[[Any], Any], *, mode: Any = None, **options: Any) -> Any:
        """Returns `x` with `func` applied to `x[index]`, once for each time an index occurs."""
        if holds_jax((self.index,)):
            return self._update("apply", None, func, mode, options)
        zeros = Selection(np.zeros(self.array.shape, np.int32), self.index)
        counts = np.asarray(zeros.add(1, mode=mode, **options))
        out = host(self.array).copy()
        for position in map(tuple, np.argwhere(counts)):
            for _ in range(counts[position]):
                value = func(wrap(out[position]))
                if is_jax(value):
                    selection = _on_jax(self.array, ".at[].apply").at[self.index]
                    return selection.apply(func, mode=mode, **options)
                out[position] = value
        return out.view(Array)


class Indexer:
    """`x.at`: index it to select the elements to update, as in `x.at[0].set(1.0)`."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Selection:
        return Selection(self.array, index)


def at(x: Any) -> Any:
    """Returns `x.at` for any array, a plain NumPy one included: `jp.at(x)[0].set(1.0)`.

    Updates return a new array of the shape of `x`, and leave `x` as it is.
    """
    return _on_jax(x, "jp.at").at if is_jax(x) else Indexer(host(x))
