"""What functions and objects are made of, and whose code they are."""

import argparse
import collections
import contextlib
import dis
import enum
import functools
import inspect
import numbers
import site
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import numpy as np

from jumpylite._util.types import PyTree

_NOT_WEIGHTS = {"jumpylite", "jax", "jaxlib", "numpy", "mujoco", *sys.stdlib_module_names}
# The globals and private attributes of a library hold caches, which fill as it is used.
_LIBRARIES = (*site.getsitepackages(), site.getusersitepackages())
SPELT_OUT = (str, bytes, numbers.Number, enum.Enum, range, slice, np.dtype, types.NoneType)
# JAX would sort their keys, and not all keys can be sorted.
_DICTS = (dict, collections.defaultdict)

_Parts: TypeAlias = list[tuple[str, object]]


def own_parts(node: Any) -> tuple[_Parts, Callable[[list[Any]], object]]:
    """What `node` is made of, and how to make another from a list of such parts."""
    if isinstance(node, types.FunctionType):
        return _function_parts(node)
    if isinstance(node, types.MethodType):
        return [("", node.__func__), ("self", node.__self__)], lambda x: types.MethodType(*x)
    if isinstance(node, functools.partial):
        parts: _Parts = [("", node.func), ("args", node.args), ("", node.keywords)]
        return parts, lambda x: type(node)(x[0], *x[1], **x[2])
    if type(node) in _DICTS:
        return _items(node), lambda x: node | dict(zip(node, x, strict=True))
    if type(node) is list:  # It may hold itself.
        return _items(node), list
    if jax.tree_util.all_leaves([node]):
        return [], lambda _: node
    children, tree = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    parts = [(jax.tree_util.keystr(path, simple=True), x) for path, x in children]
    return parts, functools.partial(jax.tree.unflatten, tree)


def _cells(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def globals_read(function: types.FunctionType) -> dict[str, object]:
    """The global variables that it reads, and those that the functions inside it read."""
    scope = function.__globals__
    return {x: scope[x] for x in _names_read(function.__code__, "LOAD_GLOBAL") if x in scope}


def free_variables(function: types.FunctionType) -> dict[str, object]:
    """The variables that it takes from the functions around it."""
    # An empty cell equals a new one.
    return {name: x.cell_contents for name, x in _cells(function).items() if x != types.CellType()}


def _function_parts(old: types.FunctionType) -> tuple[_Parts, Callable[[list[Any]], object]]:
    cells, closed = _cells(old), free_variables(old)

    def rebuild(parts: list[Any]) -> types.FunctionType:
        values, defaults, keywords = parts
        changed = {n: types.CellType(x) for n, x in values.items() if x is not closed[n]}
        closure = tuple((cells | changed).values())
        new = types.FunctionType(old.__code__, old.__globals__, old.__name__, defaults, closure)
        new.__kwdefaults__ = keywords
        vars(new).update(vars(old))
        return new

    return [("", closed), ("defaults", old.__defaults__), ("", old.__kwdefaults__)], rebuild


def shared_parts(node: object) -> _Parts:
    """What `node` reads or holds that a copy of it could not have changed."""
    if isinstance(node, types.FunctionType):
        scope = {} if is_plumbing(node.__globals__.get("__name__")) else globals_read(node)
        return [*scope.items(), *_attributes_read(node, scope | free_variables(node))]
    if isinstance(node, (type, types.ModuleType)) or type(node) in _DICTS:
        return []
    if not jax.tree_util.all_leaves([node]):
        return _static_fields(node)
    fields = dict(getattr(node, "__dict__", {}))
    is_rule = type(node).__module__.startswith("jumpylite.rollouts.")  # That of another policy.
    if is_rule or isinstance(node, (argparse.Namespace, types.SimpleNamespace)):
        return list(fields.items())
    if is_plumbing(type(node).__module__):
        return [("", fields.get("__wrapped__")), *_items(node)]  # As a jitted function has.
    call = inspect.getattr_static(node, "__call__", None)
    return [*(_declared(node) | fields).items(), *_items(node), ("", call)]


def _attributes_read(function: types.FunctionType, variables: dict[str, object]) -> _Parts:
    """What the function may read from the user's modules and classes, such as `config.GAIN`."""
    read = dict.fromkeys(_names_read(function.__code__, "LOAD_ATTR", "LOAD_METHOD"))
    found: _Parts = []
    for name, x in variables.items():
        module = x.__name__ if inspect.ismodule(x) else x.__module__ if inspect.isclass(x) else None
        if is_users(module):
            found += [(f"{name}.{y}", vars(x)[y]) for y in read if y in vars(x)]
    return found


def _static_fields(node: object) -> _Parts:
    """What a pytree holds beside its children. An env is all static, and is no part of a policy."""
    if isinstance(node, (dict, list, tuple, functools.partial, types.NoneType)):
        return []
    structure: PyTree = jax.tree.structure(node, is_leaf=lambda x: x is not node)
    data = structure.node_data()
    return [("static", data[1])] if data and data[1] is not node else []


def _items(node: object) -> _Parts:
    """What is in a container, even one that JAX does not know, such as a subclass of `dict`."""
    if isinstance(node, (dict, types.MappingProxyType, collections.UserDict)):
        return [(str(key), x) for key, x in node.items()]
    if isinstance(node, (list, tuple, collections.deque)):
        return [(str(index), x) for index, x in enumerate(node)]
    return []


def _declared(node: object) -> dict[str, object]:
    """The values in an object's slots, and the data among the attributes of its class."""
    found: dict[str, object] = {}
    for cls in reversed(type(node).__mro__):
        for name, x in () if is_plumbing(cls.__module__) else vars(cls).items():
            if isinstance(x, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # The slot is empty.
                    found[name] = x.__get__(node)
            elif isinstance(x, (np.ndarray, jax.Array)) or (
                isinstance(x, SPELT_OUT) and name[:2] != "__" and is_users(cls.__module__)
            ):
                found[name] = x
    return found


def _names_read(code: types.CodeType, *opnames: str) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in opnames)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_read(constant, *opnames)


def is_users(module: str | None) -> bool:
    """Whether this module is the user's own code, and not an installed library."""
    if not module or module.partition(".")[0] in {"jumpylite", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module == "__main__" or not file.startswith(_LIBRARIES)


def is_plumbing(module: str | None) -> bool:
    """Whether this module is one of those that hold no weights of their own."""
    return module != "__main__" and (module or "").partition(".")[0] in _NOT_WEIGHTS
