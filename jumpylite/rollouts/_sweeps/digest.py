"""A name for a value that is the same in every process, unlike `hash`, `repr` or a pickle.

The ids and seeds of saved runs come from it, so it must not change. Equal digests do not prove
that two functions or objects act alike: `store.py` runs them to find out.
"""

import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import numbers
import os
import pkgutil
import sys
import types
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import jax
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._env.settings import as_written
from jumpylite._env.simulated import setup_of
from jumpylite._util.types import EnvLike
from jumpylite.rollouts._policies.introspection import free_variables, globals_read, is_users
from jumpylite.rollouts._policies.policy import FIELDS, Policy
from jumpylite.rollouts._policies.transforms import Transform, with_fields

_DATA = (numbers.Number, str, os.PathLike, np.ndarray, np.generic, jax.Array, Policy)


def digest(value: object, models: bool = False) -> str:
    """Return 16 hex digits. `2` equals `2.0`, a list equals a tuple, and dicts have no order.

    A function counts by its code and the values it closes over, and an object by its public
    attributes and its pytree leaves. In the user's own code, the data in the globals that a
    function reads count too, and so do an object's private data and its `__call__`. All
    physics models are alike, unless `models` is true.
    """
    # It also keeps each value alive, so that no other takes its id.
    seen = dict(_kept())

    def visit(node: object) -> str:
        if id(node) not in seen:
            seen[id(node)] = node, "cycle"
            text = json.dumps(_describe(node, visit))
            if models and isinstance(node, (physics.System, mujoco.MjModel)):
                text += model_digest(node)
            elif models and isinstance(node, mujoco.MjSpec):
                text += model_digest(node.copy().compile())
            seen[id(node)] = node, hashlib.sha256(text.encode()).hexdigest()[:16]
        return seen[id(node)][1]

    return visit(value)


@functools.cache
def _kept() -> dict[int, tuple[object, str]]:
    """Our functions whose code has changed since a release, with the digests that they had."""
    tables = json.loads((resources.files(__package__) / "kept_digests.json").read_bytes())
    table = tables.get("{}.{}".format(*sys.version_info), {})
    return {id(x := pkgutil.resolve_name(name)): (x, text) for name, text in table.items()}


def _describe(value: object, visit: Callable[[object], str]) -> object:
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


def _parts(value: object) -> object:
    """What tells an object from others of its type."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, Policy):
        return value._rule, [getattr(value, name) for name in FIELDS]
    if isinstance(value, Transform):  # It is the same transform once it has been saved and loaded.
        value = with_fields(type(value), value._saved_fields())
    if isinstance(value, types.MethodType):
        return as_written(value), value.__self__
    if isinstance(value, types.FunctionType):
        closed = list(free_variables(value).values())
        read = _data(globals_read(value)) if is_users(value.__globals__.get("__name__")) else {}
        return value.__code__, value.__defaults__, value.__kwdefaults__, closed, read
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, (bytes, numbers.Number, range, enum.Enum, np.dtype)):
        return str(value)
    if isinstance(value, (type, types.ModuleType, types.BuiltinFunctionType, np.ufunc)):
        return value.__name__
    fields = {
        name: attribute
        for name, attribute in getattr(value, "__dict__", {}).items()
        # A cache fills as the object is used.
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    }
    # A jitted function is told by the one it wraps.
    attributes = {name: x for name, x in fields.items() if name == "__wrapped__" or name[0] != "_"}
    if is_users(type(value).__module__):
        private = {name: x for name, x in fields.items() if name.startswith("_")}
        attributes["_"] = _data(private), _data(inspect.getattr_static(value, "__call__", None))
    return attributes, [leaf for leaf in jax.tree.leaves(value) if leaf is not value]


def _data(value: Any) -> object:
    """`value` without such things as loggers and open files, which differ between processes."""
    if isinstance(value, Mapping):
        return {key: _data(child) for key, child in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_data, value))
    is_code = isinstance(inspect.unwrap(value), (types.FunctionType, functools.partial))
    is_data = isinstance(value, _DATA) or dataclasses.is_dataclass(value)
    return value if is_code or is_data or is_users(type(value).__module__) else None


def env_model_digest(env: EnvLike) -> str:
    """That of the model which `env` simulates, or `''` if it has physics of its own."""
    model = getattr(env, "sys", None)
    if not isinstance(model, physics.System) and (setup := setup_of(env)):
        model = setup.sys  # An adapted env keeps its library's model under that name.
    return model_digest(model) if isinstance(model, physics.System) else ""


def model_digest(model: physics.System | mujoco.MjModel) -> str:
    """A digest of a model's numbers, rounded so that processors agree on it."""
    mj = model.mj_model if isinstance(model, physics.System) else model
    # Where its files lay is no part of a model.
    names = [name for name in dir(mj) if name[0] != "_" and "path" not in name]
    values = [x for name in names if isinstance(x := getattr(mj, name), np.ndarray)]
    values += [getattr(mj.opt, name) for name in dir(mj.opt) if name[0] != "_"]
    digest = hashlib.sha256()
    for value in values + (jax.tree.leaves(model) if mj is not model else []):
        x = np.asarray(value)
        if x.dtype == np.float64:
            x = x.clip(-1e38, 1e38).round(12).astype(np.float32) + 0  # Adding 0 turns -0 into 0.
        digest.update(x.tobytes())
    return digest.hexdigest()[:16]
