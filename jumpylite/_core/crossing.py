"""Crossing between the two modes: with pytrees, and for a function that NumPy mode lacks."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np

from jumpylite._core.array import SCALAR_TYPES, Array, as_number, wrap
from jumpylite._core.backend import (
    HOST_TYPES,
    check_jax_allowed,
    forbidding_jax,
    is_jax,
    is_tracer,
    is_typed_key,
    jax_attribute,
)
from jumpylite._core.tree import flatten, tree_map

R = TypeVar("R")


def backend_of(*trees: Any) -> Literal["numpy", "jax"]:
    """Returns 'jax' if any leaf of the pytrees is a JAX array, key or tracer, else 'numpy'."""
    for tree in trees:
        if type(tree) not in HOST_TYPES:
            leaves = flatten(tree)[0]
            if not HOST_TYPES.issuperset(map(type, leaves)) and any(map(is_jax, leaves)):
                return "jax"
    return "numpy"


def _is_numeric(x: Any) -> bool:
    return type(x) in SCALAR_TYPES or (isinstance(x, np.ndarray) and x.dtype.kind in "biufcV")


def _leaf_to_numpy(x: Any) -> Any:
    if not is_jax(x):
        return wrap(x) if _is_numeric(x) else x
    if is_tracer(x):
        raise TypeError(
            "jp.to_numpy got a tracer, which has no value yet. Return it from the jit, vmap or "
            "grad, and convert the result."
        )
    if is_typed_key(x):
        x = jax_attribute("random.key_data")(x)
    # Copy: a view of the device's buffer would keep it from being donated.
    return np.array(x).view(Array)


def to_numpy(tree: Any) -> Any:
    """Returns the pytree with each array and number as a NumPy-mode array of the same shape.

    A typed key of shape `s` becomes its raw data, uint32 of shape `(*s, 2)`. Leaves that are not
    numeric stay as they are.
    """
    return tree_map(_leaf_to_numpy, tree)


def to_jax(tree: Any) -> Any:
    """Returns the pytree with each array and number as a JAX array of the same shape.

    Leaves that are not numeric stay as they are.
    """
    check_jax_allowed("jp.to_jax")
    put = jax_attribute("device_put")
    # Copy, because JAX may adopt an aligned buffer that its owner goes on to change.
    return tree_map(lambda x: put(np.array(wrap(x))) if _is_numeric(x) else x, tree)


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
    with forbidding_jax(False):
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
