"""Assembles jax.numpy's functions from the signature table and the NumPy implementations."""

from typing import Any

import numpy as np

from jumpylite._core import creation, elementwise, signatures
from jumpylite._core.dispatch import Function, build
from jumpylite._core.dtypes import Rule


def _from_table(table: dict[Rule, str], prefix: str, numpy: Any) -> dict[str, Function]:
    functions = {}
    for rule, text in table.items():
        for line in text.strip().splitlines():
            name, _, parameters = line.strip()[:-1].partition("(")
            functions[name] = build(prefix + name, parameters, rule, getattr(numpy, name))
    return functions


NUMPY = _from_table(signatures.NUMPY, "numpy.", np) | elementwise.FUNCTIONS | creation.FUNCTIONS
LINALG = _from_table(signatures.LINALG, "numpy.linalg.", np.linalg)
FFT = _from_table(signatures.FFT, "numpy.fft.", np.fft)
OTHERS: dict[str, Any] = {
    n: getattr(np, n)
    for n in "pi e inf nan newaxis ndarray shape ndim size float32 float64 int32 int64 uint32 uint8 bool_ finfo iinfo issubdtype floating integer dtype broadcast_shapes result_type bool float16 int8 int16 uint16 uint64 complex64 complex128 inexact number isscalar".split()
}
