"""The way out to JAX and back, for the functions that NumPy mode does not have."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from jumpylite._core.array import as_number
from jumpylite._core.backend import check_jax_allowed, is_jax, is_tracer, jax_allowed
from jumpylite._core.convert import backend_of, to_jax, to_numpy
from jumpylite._core.tree import flatten, tree_map

R = TypeVar("R")


def call_jax(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Calls any JAX function, and returns its result in the mode of the arguments.

        jp.call_jax(jax.scipy.special.erf, x)

    If no argument holds a JAX value, JAX computes at once, even inside `numpy_only`, and the
    arrays of the result come back to NumPy in their own shapes. Python numbers and other options
    reach the function as they are. Under `np.errstate(invalid="raise")`, a NaN that the function
    makes raises `FloatingPointError`, as one made by NumPy does.
    """
    if not callable(function):
        raise TypeError(
            f"jp.call_jax takes a function and then its arguments, got {type(function).__name__}. "
            "Write jp.call_jax(f, x), not jp.call_jax(f(x))."
        )
    if backend_of(args, list(kwargs.values())) == "jax":
        check_jax_allowed("jp.call_jax")
        return function(*args, **kwargs)
    with jax_allowed():
        named = {name: tree_map(_argument, x) for name, x in kwargs.items()}
        out = function(*tree_map(_argument, args), **named)
    if any(map(is_tracer, flatten(out)[0])):
        return out
    out = tree_map(lambda x: to_numpy(x) if is_jax(x) else x, out)
    if np.geterr()["invalid"] == "raise" and _has_nan(out) and not _has_nan((args, kwargs)):
        name = getattr(function, "__name__", type(function).__name__)
        raise FloatingPointError(f"invalid value encountered in {name}")
    return out


def _argument(x: Any) -> Any:
    x = as_number(x)
    return to_jax(x) if isinstance(x, np.ndarray) else x


def _has_nan(tree: Any) -> bool:
    numbers = (x for x in flatten(tree)[0] if isinstance(x, (np.ndarray, np.number, float)))
    return any(np.any(x != x) for x in numbers)


def missing_from(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for `jumpylite.<module>`, whose error says how to reach JAX's function."""

    def __getattr__(name: str) -> NoReturn:
        raise AttributeError(
            f"module 'jumpylite.{module}' has no attribute {name!r}. If JAX has it, "
            f"jp.call_jax(jax.{module}.{name}, ...) calls it in either mode."
        )

    return __getattr__
