"""Assembles jax.numpy's names from the table and the functions that are written out."""

from typing import Any

import numpy as np

# These register their host versions when they are imported.
from jumpylite._core import gathering, matrices, numerics, ordering, quantiles, sized  # noqa: F401  # isort: skip
from jumpylite._core import composed, constants, creation, elementwise, table, ufuncs
from jumpylite._core.accumulation import Widening
from jumpylite._core.backend import jax_function
from jumpylite._core.dispatch import HOST_VERSIONS, Function, build, describe
from jumpylite._core.dtypes import Rule
from jumpylite._core.shortcuts import SHORTCUTS

# These may be given a function, which may close over a tracer.
_CALLERS = ("mask_indices", "pad")


def _converted(compute: Function, dtype: str) -> Function:
    return lambda *args, **kwargs: np.asarray(compute(*args, **kwargs), dtype)


def _widening(name: str, rule: Rule) -> Widening:
    if name in table.ACCUMULATING.split():
        return Widening.LONG_OR_HALF
    return Widening.HALF if rule is Rule.INEXACT or name in table.PRODUCTS.split() else Widening.NO


def _from_table(lines: dict[Rule, str], prefix: str, module: Any) -> dict[str, Function]:
    functions = {}
    for rule, text in lines.items():
        for line in text.strip().splitlines():
            call, _, result = line.strip().partition(" -> ")
            name, _, parameters = call[:-1].partition("(")
            path = prefix + name
            compute = HOST_VERSIONS.get(path) or getattr(module, name)
            compute = _converted(compute, result) if result else compute
            function = build(path, parameters, rule, compute, _widening(name, rule))
            function = (
                composed.either(function, jax_function(path)) if name in _CALLERS else function
            )
            function = SHORTCUTS[path](function) if path in SHORTCUTS else function
            functions[name] = describe(function, path, parameters)
    return functions


NUMPY: dict[str, Any] = (
    _from_table(table.NUMPY, "numpy.", np)
    | elementwise.FUNCTIONS
    | creation.FUNCTIONS
    | composed.FUNCTIONS
    | ufuncs.FUNCTIONS
    | constants.NAMES
)
LINALG = _from_table(table.LINALG, "numpy.linalg.", np.linalg)
FFT = _from_table(table.FFT, "numpy.fft.", np.fft)
