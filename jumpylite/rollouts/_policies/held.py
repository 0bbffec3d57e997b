"""The arrays and floats that a policy's function holds outside its `params`.

Those that it closes over, has as defaults or was given by `partial` are its own. A file stores
them, and loading makes a copy of the function that has them. Those in global variables and in
objects are shared with other code, so a file has only their checksums.
"""

import argparse
import collections
import contextlib
import dis
import functools
import inspect
import sys
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_tracer
from jumpylite._types import PyTree

Value: TypeAlias = np.ndarray | np.generic | jax.Array | float
_NOT_WEIGHTS = {"jumpylite", "jax", "jaxlib", "numpy", "mujoco", *sys.stdlib_module_names}


def held_by(function: object) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The function's own values, and the shared ones, by names such as `'layers.0.weight'`."""
    walk = _Walk({})
    walk.visit(function, "", shared=False)
    return walk.own, walk.shared


def holding(function: Callable[..., PyTree], own: Mapping[str, np.ndarray]) -> Callable:
    """A copy of `function` with these values, or the function itself if it has them already."""
    return _Walk(own).visit(function, "", shared=False)


def checksum(array: np.ndarray) -> int:
    """A number that changes when the array does."""
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


class _Walk:
    """Notes each value that it meets, and rebuilds whatever leads to one that `new` changes."""

    def __init__(self, new: Mapping[str, np.ndarray]) -> None:
        self.own: dict[str, np.ndarray] = {}
        self.shared: dict[str, np.ndarray] = {}
        self._new = new
        # Each node is kept beside its result, so that no other takes its id.
        self._seen: dict[tuple[int, bool], tuple[object, object]] = {}

    def visit(self, node: Any, name: str, shared: bool) -> Any:
        if isinstance(node, (np.ndarray, np.generic, jax.Array, float)):
            return self._value(node, name, shared)
        key = id(node), shared
        if key not in self._seen:
            self._seen[key] = node, node
            for label, part in _shared_parts(node):
                self.visit(part, _join(name, label), shared=True)
            parts, rebuild = _own_parts(node)
            new = [self.visit(part, _join(name, label), shared) for label, part in parts]
            if any(a is not b for a, (_, b) in zip(new, parts, strict=True)):
                self._seen[key] = node, rebuild(new)
        return self._seen[key][1]

    def _value(self, value: Value, name: str, shared: bool) -> Value:
        if is_tracer(value) or (isinstance(value, jax.Array) and value.is_deleted()):
            return value
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            if (data := self._value(old := jax.random.key_data(value), name, shared)) is old:
                return value
            return jax.random.wrap_key_data(jp.to_jax(data), impl=jax.random.key_impl(value))
        array = np.asarray(value)
        if array.dtype.kind not in "biufcV" or array.dtype.hasobject:
            return value
        found = self.shared if shared else self.own
        while name in found:
            name += "'"
        found[name] = array
        new = array if shared else self._new.get(name, array)
        if new is array or (new.shape, new.tobytes()) == (array.shape, array.tobytes()):
            return value
        if isinstance(value, jax.Array):
            return jp.to_jax(new)
        if isinstance(value, np.ndarray) or new.ndim:
            return new.view(type(value)) if isinstance(value, np.ndarray) else new
        return new[()] if isinstance(value, np.generic) else new.item()


_Parts: TypeAlias = list[tuple[str, object]]


def _own_parts(node: Any) -> tuple[_Parts, Callable[[list[Any]], object]]:
    """What `node` is made of, and how to make another from a list of such parts."""
    if isinstance(node, types.FunctionType):
        return _function_parts(node)
    if isinstance(node, types.MethodType):
        return [("", node.__func__), ("self", node.__self__)], lambda x: types.MethodType(*x)
    if isinstance(node, functools.partial):
        parts: _Parts = [("", node.func), ("args", node.args), ("", node.keywords)]
        return parts, lambda x: type(node)(x[0], *x[1], **x[2])
    if type(node) is dict:  # JAX would sort the keys, and not all keys can be sorted.
        return [(str(k), x) for k, x in node.items()], lambda x: dict(zip(node, x, strict=True))
    if type(node) is collections.defaultdict:
        parts, factory = _own_parts(dict(node))[0], node.default_factory
        return parts, lambda x: collections.defaultdict(factory, zip(node, x, strict=True))
    if type(node) is list:  # It may hold itself.
        return [(str(index), x) for index, x in enumerate(node)], list
    if jax.tree_util.all_leaves([node]):
        return [], lambda _: node
    children, tree = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    parts = [(jax.tree_util.keystr(path, simple=True), x) for path, x in children]
    return parts, functools.partial(jax.tree.unflatten, tree)


def _function_parts(old: types.FunctionType) -> tuple[_Parts, Callable[[list[Any]], object]]:
    cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
    # An empty cell equals a new one.
    closed = {name: cell.cell_contents for name, cell in cells.items() if cell != types.CellType()}

    def rebuild(parts: list[Any]) -> types.FunctionType:
        values, defaults, keywords = parts
        changed = {n: types.CellType(x) for n, x in values.items() if x is not closed[n]}
        closure = tuple((cells | changed).values())
        new = types.FunctionType(old.__code__, old.__globals__, old.__name__, defaults, closure)
        new.__kwdefaults__ = keywords
        vars(new).update(vars(old))
        return new

    return [("", closed), ("defaults", old.__defaults__), ("", old.__kwdefaults__)], rebuild


def _shared_parts(node: object) -> _Parts:
    if isinstance(node, types.FunctionType):
        scope = {} if _is_plumbing(node.__globals__.get("__name__")) else node.__globals__
        names = dict.fromkeys(globals_read(node.__code__))
        return [(name, scope[name]) for name in names if name in scope]
    # `all_leaves` sorts a dict's keys, and not all keys can be sorted.
    if isinstance(node, (type, types.ModuleType)) or type(node) in (dict, collections.defaultdict):
        return []
    if not jax.tree_util.all_leaves([node]):
        return []
    fields = dict(getattr(node, "__dict__", {}))
    if isinstance(node, (argparse.Namespace, types.SimpleNamespace)):
        return list(fields.items())
    if _is_plumbing(type(node).__module__):
        return [("", fields.get("__wrapped__")), *_items(node)]  # As a jitted function has.
    call = inspect.getattr_static(node, "__call__", None)
    return [*(_declared(node) | fields).items(), *_items(node), ("", call)]


def _items(node: object) -> _Parts:
    """What is in a container that JAX does not know, such as a subclass of `dict`."""
    if isinstance(node, (dict, types.MappingProxyType, collections.UserDict)):
        return [(str(key), x) for key, x in node.items()]
    if isinstance(node, (list, tuple, collections.deque)):
        return [(str(index), x) for index, x in enumerate(node)]
    return []


def _declared(node: object) -> dict[str, object]:
    """The values in an object's slots, and the arrays among the attributes of its class."""
    found: dict[str, object] = {}
    for cls in reversed(type(node).__mro__):
        for name, x in () if _is_plumbing(cls.__module__) else vars(cls).items():
            if isinstance(x, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # The slot is empty.
                    found[name] = x.__get__(node)
            elif isinstance(x, (np.ndarray, jax.Array)):
                found[name] = x
    return found


def globals_read(code: types.CodeType) -> Iterator[str]:
    """The globals that `code` reads, and those that the functions inside it read."""
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from globals_read(constant)


def _is_plumbing(module: str | None) -> bool:
    return module != "__main__" and (module or "").partition(".")[0] in _NOT_WEIGHTS


def _join(name: str, label: str) -> str:
    return f"{name}.{label}" if name and label else name or label
