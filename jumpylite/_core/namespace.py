"""Assembles jax.numpy's names from the table and the functions that are written out."""

import re
from typing import Any

import numpy as np

# These register their host versions when they are imported.
from jumpylite._core import gathering, matrices, numerics, ordering, quantiles, sized  # noqa: F401  # isort: skip
from jumpylite._core import composed, constants, creation, elementwise, table, ufuncs
from jumpylite._core.backend import jax_function
from jumpylite._core.dispatch import HOST_VERSIONS, Function, build, describe
from jumpylite._core.dtypes import Rule, Widening
from jumpylite._core.shortcuts import SHORTCUTS

# These may be given a function, which may close over a tracer.
_CALLERS = ("mask_indices", "pad")


def _widening(name: str, rule: Rule) -> Widening:
    if name in table.ACCUMULATING.split():
        return Widening.LONG_OR_HALF
    return Widening.HALF if rule is Rule.INEXACT or name in table.PRODUCTS.split() else Widening.NO


def _function(prefix: str, name: str, parameters: str, rule: Rule, module: Any) -> Function:
    path = prefix + name
    compute = HOST_VERSIONS.get(path) or getattr(module, name)
    function = build(path, parameters, rule, compute, _widening(name, rule))
    function = composed.either(function, jax_function(path)) if name in _CALLERS else function
    return describe(SHORTCUTS[path](function) if path in SHORTCUTS else function, path, parameters)


def _from_table(lines: dict[Rule, str], prefix: str, module: Any) -> dict[str, Function]:
    return {
        name: _function(prefix, name, parameters, rule, module)
        for rule, text in lines.items()
        for names, parameters in re.findall(r"(.*?)\((.*)\)", text)
        for name in names.split()
    }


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
