"""Builds a function of both backends from a signature, a promotion rule and a NumPy function.

With a JAX value anywhere among the arguments, JAX gets the call unchanged. Otherwise the operands
are brought to one dtype by the rule, NumPy computes on plain arrays, and its results become
`Array`s at the operands' precision.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy import asarray, ndarray

from jumpylite._core.array import ARRAY_TYPES, Array, as_number, host, promote, result_dtype, wrap
from jumpylite._core.backend import holds_jax, jax_function, x64
from jumpylite._core.dtypes import (
    F64,
    FEW_TERMS,
    I32,
    KEPT,
    Rule,
    Widening,
    canonical,
    count_terms,
    rank,
    total_dtype,
)
from jumpylite._core.signature import PLACEMENTS, Signature

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

# The host versions of the functions for which NumPy's own will not do, by their path in `jax`.
HOST_VERSIONS: dict[str, Function] = {}

_STATIC_TYPES = frozenset((int, float, bool, str))
_NUMBERS = frozenset((int, float))
_DTYPES = ("dtype", "preferred_element_type")


def host_version(*names: str, module: str = "numpy") -> Callable[[F], F]:
    """Registers what computes the named functions on plain, promoted arrays."""

    def register(compute: F) -> F:
        HOST_VERSIONS.update({f"{module}.{name}": compute for name in names})
        return compute

    return register


def describe(function: F, path: str, parameters: str | None = None) -> F:
    """Gives a function the name and signature of `jax.<path>`, and a docstring."""
    *modules, name = path.removeprefix("numpy.").split(".")
    original = (
        getattr(getattr(np, modules[0]) if modules else np, name, None) or HOST_VERSIONS[path]
    )
    paragraphs = map(str.strip, (original.__doc__ or "").split("\n\n", 3))
    summary = next((text for text in paragraphs if text and not re.match(r"\w+\(", text)), "")
    function.__name__ = function.__qualname__ = name
    function.__module__ = ".".join(["jumpylite", *modules])
    if parameters is not None:
        vars(function)["__text_signature__"] = f"({re.sub('[@~!]', '', parameters)})"
    function.__doc__ = (
        f"{' '.join(summary.split())}\n\n"
        f"Arguments, shapes and dtypes are those of `jax.{path}`, which runs\n"
        "if any argument holds a JAX array or tracer. Otherwise NumPy computes the result."
    )
    return function


def _option(x: Any) -> Any:
    if isinstance(x, ndarray):
        return host(x)
    return type(x)(map(_option, x)) if type(x) is tuple or type(x) is list else x


def _widen(given: dict[str, Any], places: list[tuple[Any, Any]], widening: Widening) -> None:
    """Converts the operands, and any `dtype` among the arguments, to the dtype of the totals."""
    first = places[0][0][places[0][1]]
    dtype = given.get("dtype", first.dtype)
    terms = count_terms(first.shape, given.get("axis")) if widening is Widening.LONG_OR_HALF else 0
    if (wide := total_dtype(dtype, terms)) != dtype and rank(first.dtype) <= rank(wide):
        for holder, key in places:
            holder[key] = holder[key].astype(wide)
        if "dtype" in given:
            given["dtype"] = wide


def _general(
    path: str, signature: Signature, rule: Rule, compute: Function, widening: Widening
) -> Function:
    on_jax = jax_function(path)

    def call(*args: Any, **kwargs: Any) -> Any:
        if holds_jax(args) or (kwargs and holds_jax(kwargs.values())):
            return on_jax(*map(as_number, args), **{k: as_number(x) for k, x in kwargs.items()})
        given = signature.bind(args, kwargs)
        places: list[tuple[Any, Any]] = []  # Where the operands stand.
        for name, x in given.items():
            mark = signature.marks.get(name)
            if mark == "@@" and isinstance(x, (list, tuple)):
                given[name] = items = list(x)
                places += [(items, index) for index in range(len(items))]
            elif mark == "@" or mark == "@@":
                places.append((given, name))
            elif mark == "~":
                given[name] = [promote(y)[0] for y in x] if name == "*" else promote(x)[0]
            elif name in _DTYPES:
                given[name] = canonical(x)
            elif name in PLACEMENTS:
                return on_jax(*args, **kwargs)
            elif name == "out":
                raise NotImplementedError(
                    f"{signature.name} takes no `out`: arrays are immutable, as in JAX. Use the "
                    "value that it returns."
                )
            else:
                given[name] = _option(tuple(x) if name == "axis" and type(x) is list else x)

        dtype = given.pop("preferred_element_type", None) if places else None
        if places and dtype is None:
            dtype = result_dtype([holder[key] for holder, key in places], rule)
        for holder, key in places:
            holder[key] = asarray(holder[key], dtype)
        precision = given.get("dtype", dtype)
        if widening and places:
            _widen(given, places, widening)
        values = [given.pop(name) for name in signature.required]
        return wrap(compute(*values, *given.pop("*", ()), **given), precision)

    return call


def _is_static(name: str, x: Any) -> bool:
    if type(x) is tuple:
        return _STATIC_TYPES.issuperset(map(type, x))
    return x is None and name == "axis"


def _factory(general: Function, compute: Function, counts: range) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) in counts and _NUMBERS.issuperset(map(type, args)):
            return wrap(compute(*args))
        return general(*args, **kwargs)

    return function


def build(
    path: str, parameters: str, rule: Rule, compute: Function, widening: Widening
) -> Function:
    """The two-backend version of `jax.<path>`; `compute` serves plain NumPy values."""
    signature = Signature("jp." + path.removeprefix("numpy."), parameters)
    general = _general(path, signature, rule, compute, widening)
    accumulates = widening is Widening.LONG_OR_HALF
    marks, names, kept = signature.marks, signature.positional, KEPT[rule]
    options = {name for name, mark in marks.items() if not mark} - {"out", *_DTYPES, *PLACEMENTS}
    keywords = options & signature.keywords
    kinds = [marks[name] for name in names]
    simple = [name in options or marks[name] in ("@", "~") for name in names[1:]]
    fewest, most = len(signature.required), 1 + [*simple, False].index(False)
    if fewest and kinds[0] == "":
        static = [name in options for name in names]
        return _factory(general, compute, range(fewest, [*static, False].index(False) + 1))
    if not fewest or kinds[0] == "~":
        return general
    takes_sequence = kinds[0] == "@@"

    def function(*args: Any, **kwargs: Any) -> Any:
        # Arrays of one dtype with static options, the usual call, need no binding or promotion.
        if not fewest <= (count := len(args)) <= most:
            return general(*args, **kwargs)
        x = args[0]
        if type(x) in ARRAY_TYPES:
            dtype, x = x.dtype, x.view(ndarray)
        elif takes_sequence and type(x) in (list, tuple) and x and type(x[0]) in ARRAY_TYPES:
            dtype, items = x[0].dtype, []
            for y in x:
                if type(y) not in ARRAY_TYPES or y.dtype is not dtype:
                    return general(*args, **kwargs)
                items.append(y.view(ndarray))
            x = items
        else:
            return general(*args, **kwargs)
        if dtype not in kept and (dtype is not F64 or not x64()):
            return general(*args, **kwargs)
        if accumulates and x.size > FEW_TERMS:
            return general(*args, **kwargs)

        if count == 1 and not kwargs:
            out = compute(x)
        else:
            values, index = [x], 1
            while index < count:
                y = args[index]
                if kind := kinds[index]:
                    if type(y) not in ARRAY_TYPES or y.dtype is not (I32 if kind == "~" else dtype):
                        return general(*args, **kwargs)
                    y = y.view(ndarray)
                elif type(y) not in _STATIC_TYPES and not _is_static(names[index], y):
                    return general(*args, **kwargs)
                values.append(y)
                index += 1
            for name in kwargs:
                y = kwargs[name]
                if name not in keywords or not (type(y) in _STATIC_TYPES or _is_static(name, y)):
                    return general(*args, **kwargs)
            out = compute(*values, **kwargs)
        return out.view(Array) if type(out) is ndarray and out.dtype is dtype else wrap(out, dtype)

    return function
