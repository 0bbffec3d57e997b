"""Builds a function of both backends from a signature, a promotion rule and a NumPy function.

In a signature, `@x` marks an operand and `@@xs` a sequence of operands. On host values the operands
are brought to one dtype by the rule, NumPy computes, and its results become `Array`s at the
operands' precision. With a JAX value anywhere among the arguments, JAX gets the call unchanged.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from jumpylite._core.array import ARRAY_TYPES, Array, host, result_dtype, wrap
from jumpylite._core.backend import holds_jax, jax_function, x64
from jumpylite._core.dtypes import F32, F64, Rule, canonical

Function = Callable[..., Any]

_STATIC_TYPES = frozenset((int, float, bool, str, type(None)))
# Hints to XLA, which change no result on a CPU.
_HINTS = ("precision", "reduction_order", "unroll", "unique_indices", "indices_are_sorted")
_PLACEMENTS = ("device", "out_sharding")
_NEED_ATTENTION = frozenset((*_HINTS, *_PLACEMENTS, "preferred_element_type", "dtype", "out"))


def describe(function: Any, path: str, parameters: str) -> Function:
    """Gives a function the name and signature of `jax.<path>`, and a docstring."""
    *modules, name = path.removeprefix("numpy.").split(".")
    original = getattr(getattr(np, modules[0], None) if modules else np, name, None)
    paragraphs = [text.strip() for text in (original.__doc__ or "").split("\n\n")]
    summary = next((text for text in paragraphs if text and not text.startswith(f"{name}(")), "")
    function.__name__ = function.__qualname__ = name
    function.__module__ = ".".join(["jumpylite", *modules])
    function.__text_signature__ = f"({parameters.replace('@', '')})"
    function.__doc__ = (
        f"{' '.join(summary.split())}\n\n"
        f"Arguments, shapes and dtypes are those of `jax.{path}`, which runs\n"
        "if any argument holds a JAX array or tracer. Otherwise NumPy computes the result."
    )
    return function


def _argument(x: Any) -> Any:
    if isinstance(x, ndarray):
        return host(x)
    if type(x) is tuple or type(x) is list:
        return type(x)([_argument(item) for item in x])
    return x


def _general(path: str, names: list[str], rule: Rule, compute: Function) -> Function:
    on_jax = jax_function(path)
    positional = [name.lstrip("@") for name in names]
    operands = {name.lstrip("@"): name.startswith("@@") for name in names if name[0] == "@"}

    def call(*args: Any, **kwargs: Any) -> Any:
        if holds_jax(args) or holds_jax(kwargs.values()):
            return on_jax(*args, **kwargs)
        values = list(args)
        places: dict[str, tuple[Any, Any]] = {name: (kwargs, name) for name in kwargs}
        for index in range(len(args)):
            places[positional[index] if index < len(positional) else str(index)] = values, index

        if kwargs:
            if any(kwargs.get(name) is not None for name in _PLACEMENTS):
                return on_jax(*args, **kwargs)
            for name in (*_HINTS, *_PLACEMENTS):
                kwargs.pop(name, None)
                places.pop(name, None)

        promoted: list[tuple[Any, Any]] = []
        requested = None
        for name, (holder, key) in places.items():
            x = holder[key]
            if x is None:
                continue
            if name == "out":
                raise NotImplementedError(
                    f"{path.removeprefix('numpy.')} takes no `out`: arrays are immutable, as in "
                    "JAX. Use the value it returns."
                )
            if name in ("dtype", "preferred_element_type"):
                requested = holder[key] = canonical(x)
            elif name not in operands:
                holder[key] = _argument(x)
            elif operands[name] and isinstance(x, (list, tuple)):
                holder[key] = x = list(x)
                promoted += [(x, index) for index in range(len(x))]
            else:
                promoted.append((holder, key))

        dtype = None
        if promoted:
            dtype = result_dtype([holder[key] for holder, key in promoted], rule)
            if kwargs.pop("preferred_element_type", None) is not None:
                dtype = requested
            for holder, key in promoted:
                holder[key] = np.asarray(holder[key], dtype)
        return wrap(compute(*values, **kwargs), dtype if requested is None else requested)

    return call


def build(path: str, parameters: str, rule: Rule, compute: Function) -> Function:
    """The two-backend version of `jax.<path>`; `compute` serves plain NumPy values."""
    names = [text.partition("=")[0] for text in parameters.split(", ") if text not in ("", "/")]
    starred = [index for index, name in enumerate(names) if name[0] == "*"]
    names = names[: starred[0]] if starred else names
    general = _general(path, names, rule, compute)
    if not names or not names[0].startswith("@") or names[0].startswith("@@"):
        return describe(general, path, parameters)

    operands = frozenset(name[1:] for name in names if name[0] == "@")
    attention = _NEED_ATTENTION | operands
    # How many arguments may come by position before one that needs attention.
    limit = next((i for i, name in enumerate(names) if name in _NEED_ATTENTION), len(names))
    is_operand = [name[0] == "@" for name in names]

    def function(*args: Any, **kwargs: Any) -> Any:
        # Floats of one dtype with static options, the usual call, need no promotion.
        if not args or type(x := args[0]) not in ARRAY_TYPES or len(args) > limit:
            return general(*args, **kwargs)
        dtype = x.dtype
        if dtype is not F32 and (dtype is not F64 or not x64()):
            return general(*args, **kwargs)
        values = [x.view(ndarray)]
        for y in args[1:]:
            if is_operand[len(values)]:
                if type(y) not in ARRAY_TYPES or y.dtype is not dtype:
                    return general(*args, **kwargs)
                y = y.view(ndarray)
            elif type(y) not in _STATIC_TYPES and not _is_shape(y):
                return general(*args, **kwargs)
            values.append(y)
        for name, y in kwargs.items():
            if name in attention or (type(y) not in _STATIC_TYPES and not _is_shape(y)):
                return general(*args, **kwargs)
        out = compute(*values, **kwargs)
        return out.view(Array) if type(out) is ndarray and out.dtype is dtype else wrap(out, dtype)

    return describe(function, path, parameters)


def _is_shape(x: Any) -> bool:
    return type(x) is tuple and _STATIC_TYPES.issuperset(map(type, x))
