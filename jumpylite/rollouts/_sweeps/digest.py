"""A name for a value that is the same in every process, unlike `hash`, `repr` or a pickle."""

from __future__ import annotations

import enum
import functools
import hashlib
import json
import numbers
import os
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite.rollouts._policy import FIELDS, Policy


def digest(value: Any) -> str:
    """Return 16 hex digits. `2` equals `2.0`, a list equals a tuple, and dicts have no order.

    A function counts by its code and the values it closes over, but not by the globals it reads.
    An object counts by its public attributes and its pytree leaves.
    """
    # It also keeps each value alive, so that no other takes its id.
    seen: dict[int, tuple[Any, str]] = {}

    def visit(node: Any) -> str:
        if id(node) not in seen:
            seen[id(node)] = node, "cycle"
            text = json.dumps(_describe(node, visit))
            seen[id(node)] = node, hashlib.sha256(text.encode()).hexdigest()[:16]
        return seen[id(node)][1]

    return visit(value)


def _describe(value: Any, visit: Callable[[Any], str]) -> Any:
    if isinstance(value, (np.ndarray, np.generic, jax.Array)):
        array = np.asarray(jp.to_numpy(value) if isinstance(value, jax.Array) else value)
        if array.ndim and not array.dtype.hasobject:
            return [array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        value = array.tolist()
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, (int, float)):
        return int(value) if value % 1 == 0 else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {"items": sorted(map(visit, value.items()))}
    if isinstance(value, (set, frozenset)):
        return {"set": sorted(map(visit, value))}
    if isinstance(value, (list, tuple)):
        return list(map(visit, value))
    return {type(value).__name__: visit(_parts(value))}


def _parts(value: Any) -> Any:
    """What tells an object from others of its type."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, Policy):
        return value._rule, [getattr(value, name) for name in FIELDS]
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.FunctionType):
        # An empty cell equals a new one.
        closed = [
            cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()
        ]
        return value.__code__, value.__defaults__, value.__kwdefaults__, closed
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, (bytes, numbers.Number, range, enum.Enum, np.dtype)):
        return str(value)
    if isinstance(value, (type, types.ModuleType, types.BuiltinFunctionType, np.ufunc)):
        return value.__name__
    attributes = {
        name: attribute
        for name, attribute in getattr(value, "__dict__", {}).items()
        # A jitted function is told by the one it wraps. A cache fills as the object is used.
        if (name == "__wrapped__" or not name.startswith("_"))
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }
    return attributes, [leaf for leaf in jax.tree.leaves(value) if leaf is not value]
