"""The array layer's internals. The names here serve the layers above it."""

from jumpylite._core import methods
from jumpylite._core.array import Array
from jumpylite._core.backend import holds_jax, is_jax, is_tracer
from jumpylite._core.dtypes import float_dtype, int_dtype

__all__ = ["Array", "float_dtype", "holds_jax", "int_dtype", "is_jax", "is_tracer"]

methods.install()
