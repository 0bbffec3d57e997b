"""The array layer's internals. The names here serve the layers above it."""

from jumpylite._core import methods
from jumpylite._core.array import Array
from jumpylite._core.backend import HOST_TYPES, holds_jax, is_jax, is_tracer, is_typed_key
from jumpylite._core.dtypes import F32, float_dtype

__all__ = [
    "F32",
    "HOST_TYPES",
    "Array",
    "float_dtype",
    "holds_jax",
    "is_jax",
    "is_tracer",
    "is_typed_key",
]

methods.install()
