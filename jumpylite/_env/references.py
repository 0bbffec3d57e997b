"""What an env keeps that leads back to it, such as `self.advance = jax.jit(self.pipeline_step)`.

A copy of the env shares its attributes, so such a function would go on running the original. The
copy therefore gets its own of each: of methods, closures and partials, and of the containers and
helper objects on the way to them.
"""

import collections
import copy
import functools
import gc
import sys
import types
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jumpylite._core import Array as HostArray
from jumpylite._core import is_jax
from jumpylite._util.types import PyTree

_PLAIN = frozenset({type(None), bool, int, float, str, bytes, np.ndarray, HostArray})
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_JITTED: type = type(jax.jit(abs))
_CACHING: tuple[type[PyTree], ...] = (_JITTED, type(functools.cache(abs)))
_WEAK = (weakref.ref, weakref.WeakMethod, *weakref.ProxyTypes)
# Of Python's own classes, those whose attributes are the user's.
_OPEN = (types.SimpleNamespace, collections.UserDict, collections.UserList, collections.ChainMap)
# An attribute with more parts, such as a dataset, is too slow to go through on each step.
_BULK = 1000
# What we keep in an env ourselves.
_OURS = frozenset({"_derived", "_copied_from"})


class Managed:
    """An object that we keep in an env and bring up to date ourselves, so it is not searched."""


class References:
    """All that can be reached from the attributes of `env`, short of `env` and the `ends`."""

    def __init__(self, env: object, ends: Iterable[object] = ()) -> None:
        self._env = env
        self._attributes = of_interest(own := getattr(env, "__dict__", {}))
        self._nodes = {id(x): x for x in (env, *ends)}
        self._holders: dict[int, list[object]] = {}
        given = [*self._nodes.values(), own.get("sys")]
        bulk = {name: x for name, x in self._attributes.items() if self._walk(x) > _BULK}
        if bulk:
            active = (x for x in self._nodes.values() if callable(x) or hasattr(type(x), "step"))
            live = self._leading_to([*given, *active])
            data = {name: x for name, x in bulk.items() if id(x) not in live}
            own["_derived"] = {**own.get("_derived", {}), "data": _known_data(own) | data}

    def _walk(self, start: object) -> int:
        """Enter all that `start` leads to, and count its parts."""
        waiting, count = [start], 0
        while waiting:
            if id(node := waiting.pop()) not in self._nodes:
                self._nodes[id(node)] = node
                for part in _parts(node):
                    count += 1
                    if type(part) not in _PLAIN:
                        self._holders.setdefault(id(part), []).append(node)
                        waiting.append(part)
        return count

    def _leading_to(self, targets: Iterable[object]) -> set[int]:
        """The ids of `targets`, and of all that holds one at any depth."""
        found, waiting = set(), list(targets)
        while waiting:
            if (key := id(waiting.pop())) not in found:
                found.add(key)
                waiting += self._holders.get(key, ())
        return found

    def moved(self, pairs: list[tuple[object, object]]) -> dict[str, object]:
        """The attributes that lead to the first of a pair, changed to lead to its second."""
        done = {id(old): new for old, new in pairs}
        # An earlier copy may have left a function of its own in a dict that all of them share.
        copies = {
            key: done[id(vars(x)["_copied_from"])]
            for key, x in self._nodes.items()
            if hasattr(type(x), "step")
            and id(getattr(x, "__dict__", {}).get("_copied_from")) in done
        }
        done = copies | done
        stale = self._leading_to([*(old for old, _ in pairs), *map(self._nodes.get, copies)])
        return {k: _moved(x, stale, done) for k, x in self._attributes.items() if id(x) in stale}

    def lead_back(self) -> bool:
        """Whether any attribute leads back to the env."""
        return id(self._env) in self._holders

    def jit_the_env(self) -> bool:
        """Whether the env keeps some of its own code under `jax.jit`, or its class does."""
        own = (self._nodes[key] for key in self._leading_to([self._env]))
        return jits_a_method(type(self._env)) or any(isinstance(x, _JITTED) for x in own)

    def refuse_code_with(self, model: object) -> None:
        """Raise if the env keeps code that has `model` built in, and so cannot follow a change."""
        holders = [self._nodes[key] for key in self._leading_to(self._holders.get(id(model), ()))]
        for node in self._nodes.values():
            if type(node) is jax.stages.Compiled:
                raise TypeError(
                    f"{self._name_of([node])} was compiled ahead of time, so it cannot follow a "
                    "change to the model. Keep the function under jax.jit, without "
                    ".lower().compile()."
                )
        if code := [x for x in holders if _has_behaviour(x)]:
            raise TypeError(
                f"{self._name_of(code)} holds the env's present model, and would go on using it "
                "after this change. Let it read the model from the env at each call. If it is "
                "meant to keep the present one, give it a copy: model.replace()."
            )

    def _name_of(self, nodes: list[object]) -> str:
        found = self._leading_to(nodes)
        name = next(name for name, x in self._attributes.items() if id(x) in found)
        return f"{type(self._env).__name__}.{name}"


def jits_a_method(cls: type) -> bool:
    """Whether this class or a base of it has a method under `jax.jit`."""
    return any(type(x) is _JITTED for base in cls.__mro__ for x in vars(base).values())


def _known_data(attributes: Mapping[str, Any]) -> dict[str, object]:
    """The large attributes that were found to hold nothing but data, until a setting changes."""
    derived = attributes.get("_derived")
    return derived.get("data", {}) if type(derived) is dict else {}


def of_interest(attributes: Mapping[str, object]) -> dict[str, object]:
    """Those attributes that may lead to an env."""
    data = _known_data(attributes)
    return {
        name: x
        for name, x in attributes.items()
        if type(x) not in _PLAIN
        and x is not data.get(name)
        and not (type(x) is tuple and len(x) <= _BULK and _PLAIN.issuperset(map(type, x)))
        and name not in _OURS
        and not issubclass(type(x), Managed)  # isinstance would raise for a dead weak proxy.
    }


def _has_behaviour(node: object) -> bool:
    """False for what only stores values, such as a dict of models to choose from."""
    if callable(node):
        return True
    own = (cls for cls in type(node).__mro__ if not _is_pythons(cls))
    methods = (k for cls in own for k, x in vars(cls).items() if type(x) is types.FunctionType)
    return not isinstance(node, tuple) and any(not name.startswith("__") for name in methods)


def _is_pythons(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in sys.stdlib_module_names


def _parts(node: Any) -> Iterable[object]:
    """What `node` refers to, unless it is such as a logger, which leads to the whole process."""
    if type(node) in _WEAK:
        return (_referent(node),)
    if isinstance(node, (dict, types.MappingProxyType)):
        return node.values()
    if isinstance(node, _SEQUENCES):
        return node
    if isinstance(node, (types.MethodType, types.CellType)):
        return gc.get_referents(node)
    if isinstance(node, types.FunctionType):
        defaults = *(node.__defaults__ or ()), *(node.__kwdefaults__ or {}).values()
        return *(node.__closure__ or ()), *defaults, *_global_envs(node).values()
    if isinstance(node, functools.partial):
        return node.func, *node.args, *node.keywords.values()
    if isinstance(node, _CACHING):
        return (getattr(node, "__wrapped__", None),)  # An unpickled one has none.
    if isinstance(node, (type, np.ndarray, np.generic)) or is_jax(node):
        return ()
    if _is_pythons(type(node)) and type(node) not in _OPEN:
        return ()
    runs = callable(node) or hasattr(type(node), "step")
    if type(node).__module__.startswith("jumpylite.") and not runs:
        return ()
    return _attributes(node).values()


def _referent(weak: Any) -> object:
    try:
        # A proxy gives its object away only as the owner of a method.
        return weak() if type(weak) not in weakref.ProxyTypes else weak.__sizeof__.__self__
    except ReferenceError:
        return None


def _global_envs(function: types.FunctionType) -> dict[str, object]:
    """The globals that it reads and that have a `step`, as a notebook's `env` does."""
    scope = function.__globals__
    read = {name: scope[name] for name in function.__code__.co_names if name in scope}
    return {name: x for name, x in read.items() if hasattr(type(x), "step")}


def _attributes(node: object) -> dict[str, object]:
    state = object.__getstate__(node) if hasattr(type(node), "__slots__") else None
    slots = state[1] if isinstance(state, tuple) else {}
    return of_interest({**(vars(node) if type(node).__dictoffset__ else {}), **slots})


def _moved(node: Any, stale: set[int], done: dict[int, object]) -> Any:
    """`node`, with a copy of each of its parts that is `stale`. `done` has those made so far."""
    if id(node) in done or id(node) not in stale:
        return done.get(id(node), node)

    def moved(part: object) -> Any:
        return _moved(part, stale, done)

    def each(parts: Mapping[Any, object]) -> dict[Any, object]:
        return {name: moved(part) for name, part in parts.items()}

    new: Any
    # What can be part of a cycle is entered in `done` before its parts are.
    if type(node) in _WEAK:  # The copy is held strongly, because nothing else may hold it.
        target = moved(_referent(node))
        new = target if type(node) in weakref.ProxyTypes else lambda: target
    elif isinstance(node, types.MappingProxyType):
        new = types.MappingProxyType(each(node))
    elif isinstance(node, dict):
        new = done[id(node)] = copy.copy(node)
        new.update(each(node))
    elif isinstance(node, list):
        new = done[id(node)] = copy.copy(node)
        new[:] = map(moved, node)
    elif isinstance(node, _SEQUENCES):
        new = getattr(node, "_make", type(node))(map(moved, node))
    elif isinstance(node, types.MethodType):
        new = _method(node, moved(node.__self__), moved(node.__func__))
    elif isinstance(node, types.FunctionType):
        # Cells are filled last, because a function may be in its own closure.
        cells = node.__closure__ or ()
        fresh = [x for x in cells if id(x) in stale and id(x) not in done]
        done.update({id(cell): types.CellType() for cell in fresh})
        envs = {name: x for name, x in _global_envs(node).items() if id(x) in stale}
        scope = dict(node.__globals__) if envs else node.__globals__
        closure = tuple(map(moved, cells))
        new = done[id(node)] = types.FunctionType(
            node.__code__, scope, node.__name__, None, closure
        )
        scope.update(each(envs))
        new.__defaults__ = tuple(map(moved, node.__defaults__ or ())) or None
        new.__kwdefaults__ = each(node.__kwdefaults__ or {}) or None
        vars(new).update(each(vars(node)))
        for cell in fresh:
            moved(cell).cell_contents = moved(cell.cell_contents)
    elif isinstance(node, functools.partial):
        new = type(node)(moved(node.func), *map(moved, node.args), **each(node.keywords))
    elif isinstance(node, _CACHING):
        # Without the cache, which has the old model in it, and would be new for each copy.
        new = moved(vars(node)["__wrapped__"])
    else:
        new = done[id(node)] = copy.copy(node)
        for name, part in _attributes(node).items():
            if id(part) in stale:
                object.__setattr__(new, name, moved(part))
    done[id(node)] = new
    return new


def _method(old: types.MethodType, owner: object, function: Any) -> object:
    """`old` on `owner`. If that is of another class, as an adapted env is, its own counts."""
    name = getattr(function, "__name__", "")
    same_class = type(owner) is type(old.__self__)
    if not same_class and getattr(type(old.__self__), name, None) is function:
        return getattr(owner, name)
    return types.MethodType(function, owner)
