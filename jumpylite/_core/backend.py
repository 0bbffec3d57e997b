"""Tells JAX values from host values, and reads JAX's settings, without importing JAX."""

import contextlib
import contextvars
import functools
import importlib
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from sys import modules
from typing import Any, ParamSpec

import numpy as np

P = ParamSpec("P")

# Types that are known to be no JAX value and to hold none. The array classes add themselves.
HOST_TYPES: set[type] = {
    *(bool, int, float, complex, str, type, type(None), type(Ellipsis), np.ndarray),
    *np.sctypeDict.values(),
    *(type(np.dtype(scalar)) for scalar in np.sctypeDict.values()),
}

_YES = ("1", "t", "true", "y", "yes", "on")
_X64_IN_ENVIRONMENT = os.getenv("JAX_ENABLE_X64", "").lower() in _YES
_x64_setting: Any = None
_jax_forbidden = contextvars.ContextVar("jumpylite.numpy_only", default=False)
_is_tracer_type: dict[type, bool] = {}  # Every JAX type met so far.


def x64() -> bool:
    """Whether `jax_enable_x64` is on in this thread."""
    global _x64_setting
    if _x64_setting is None:
        if "jax" not in modules or not hasattr(modules["jax"], "enable_x64"):
            return _X64_IN_ENVIRONMENT
        _x64_setting = modules["jax"].enable_x64
    return _x64_setting.value


def is_jax(x: Any) -> bool:
    """Whether this one value is a JAX array, typed key or tracer."""
    kind = type(x)
    if kind in HOST_TYPES:
        return False
    if kind in _is_tracer_type:
        return True
    jax: Any = modules.get("jax")
    if not hasattr(jax, "Array") or not isinstance(x, (jax.Array, jax.core.Tracer)):
        return False
    _is_tracer_type[kind] = isinstance(x, jax.core.Tracer)
    return True


def is_tracer(x: Any) -> bool:
    """Whether this one value is a tracer of a JAX transformation."""
    return type(x) not in HOST_TYPES and is_jax(x) and _is_tracer_type[type(x)]


def is_typed_key(x: Any) -> bool:
    """Whether this one value is an array of JAX's typed keys, or a tracer of one."""
    return is_jax(x) and not isinstance(x.dtype, np.dtype)


def holds_jax(values: Iterable[Any]) -> bool:
    """Whether a JAX value is among the values, or within their sequences and slices."""
    for x in values:
        if type(x) in HOST_TYPES:
            continue
        if isinstance(x, (tuple, list, deque)):
            if holds_jax(x):
                return True
        elif holds_jax((x.start, x.stop, x.step)) if type(x) is slice else is_jax(x):
            return True
    return False


class NeedsJax(Exception):
    """Python code met a tracer, so JAX has to run the call from its start."""


def tracer_errors() -> tuple[type[Exception], ...]:
    """The errors which say that a tracer stood where a concrete value was needed."""
    if errors := modules.get("jax.errors"):
        return NeedsJax, errors.JAXTypeError, errors.NonConcreteBooleanIndexError
    return ()


def check_jax_allowed(name: str) -> None:
    if _jax_forbidden.get():
        raise TypeError(
            f"{name} met a JAX value inside jp.numpy_only(). Make that value with jp, jp.nn, "
            "jp.random or jumpylite.math, and call any other JAX function as jp.call_jax(f, x). "
            "Convert a constant, or the weights of a network, with jp.to_numpy."
        )


def jax_attribute(path: str) -> Any:
    """Returns `jax.<path>`, and imports JAX if need be."""
    return operator.attrgetter(path)(importlib.import_module("jax"))


def jax_function(path: str) -> Callable[..., Any]:
    """Returns a caller of `jax.<path>` that imports JAX on first use and obeys `numpy_only`."""
    find = operator.attrgetter(path)
    label = "jp." + path.removeprefix("numpy.").removeprefix("ops.")

    def call(*args: Any, **kwargs: Any) -> Any:
        check_jax_allowed(label)
        return find(modules.get("jax") or importlib.import_module("jax"))(*args, **kwargs)

    return call


def either(on_host: Callable[P, Any], on_jax: Callable[..., Any]) -> Callable[P, Any]:
    """Calls `on_host`, unless an argument is a JAX value or the call meets a tracer.

    A function among the arguments may close over a tracer that no operand shows.
    """

    def function(*args: P.args, **kwargs: P.kwargs) -> Any:
        if not (holds_jax(args) or (kwargs and holds_jax(kwargs.values()))):
            try:
                return on_host(*args, **kwargs)
            except tracer_errors():
                pass
        return on_jax(*args, **kwargs)

    return function


def dispatched(module: str) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """A decorator that sends calls with a JAX value to the same name in `jax.<module>`."""

    def decorate(on_host: Callable[P, Any]) -> Callable[P, Any]:
        on_jax = jax_function(f"{module}.{on_host.__name__}")

        @functools.wraps(on_host)
        def function(*args: P.args, **kwargs: P.kwargs) -> Any:
            if holds_jax(args) or (kwargs and holds_jax(kwargs.values())):
                return on_jax(*args, **kwargs)
            return on_host(*args, **kwargs)

        return function

    return decorate


@contextlib.contextmanager
def forbidding_jax(forbidden: bool) -> Iterator[None]:
    """Imposes or lifts `numpy_only` for a block."""
    token = _jax_forbidden.set(forbidden)
    try:
        yield
    finally:
        _jax_forbidden.reset(token)


def numpy_only() -> contextlib.AbstractContextManager[None]:
    """Raises `TypeError` at the first `jp` call that meets a JAX value.

    The traceback shows the line at which a computation left NumPy mode. It holds for the current
    thread. `to_numpy` and `backend_of` still accept JAX values, and so do JAX's own operators.
    """
    return forbidding_jax(True)
