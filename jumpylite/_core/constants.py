"""The names of jax.numpy that compute no array: dtypes, constants and questions about them."""

import builtins
from sys import modules
from typing import Any

import numpy as np

from jumpylite._core.array import SCALAR_TYPES, kind_of, plain, wrap
from jumpylite._core.backend import check_jax_allowed, holds_jax, is_jax, jax_attribute, x64
from jumpylite._core.creation import asarray
from jumpylite._core.dispatch import Function, describe
from jumpylite._core.dtypes import Rule, common_dtype

_FROM_NUMPY = """array_repr array_str broadcast_shapes can_cast character complexfloating dtype e
    euler_gamma flexible floating generic get_printoptions index_exp inexact inf integer
    iscomplexobj isrealobj iterable nan ndim newaxis number object_ pi printoptions s_ save savez
    set_printoptions shape signedinteger size unsignedinteger"""
_SCALAR_TYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128"""
_ALIASES = {
    "bool_": "bool",
    "int_": "int64",
    "uint": "uint64",
    "single": "float32",
    "double": "float64",
    "float_": "float64",
    "csingle": "complex64",
    "cdouble": "complex128",
    "complex_": "complex128",
}


class _ScalarType(type):
    """A dtype that also converts when called, tracers included, as `jax.numpy.float32` does."""

    dtype: np.dtype

    def __call__(cls, x: Any) -> Any:
        return asarray(x, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or other == cls.dtype.type

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, cls.dtype.type)


def _scalar_type(name: str) -> _ScalarType:
    doc = f"The dtype {name}. `jp.{name}(x)` converts `x` to it, and keeps the shape."
    return _ScalarType(
        name, (), {"dtype": np.dtype(name), "__doc__": doc, "__module__": "jumpylite"}
    )


class _EitherArray(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, np.ndarray) or is_jax(x)


class ndarray(metaclass=_EitherArray):
    """An array of any shape on either backend, for annotations and `isinstance`."""

    __module__ = "jumpylite"
    shape: tuple[int, ...]
    dtype: np.dtype


class _Grid:
    """Builds an array from slices and arrays in square brackets, as in jax.numpy."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getitem__(self, key: Any) -> Any:
        if holds_jax((key,)):
            check_jax_allowed(f"jp.{self.name}")
            return jax_attribute(f"numpy.{self.name}")[key]
        out = getattr(np, self.name)[plain(key)]
        parts = [x for x in (key if type(key) is tuple else [key]) if isinstance(x, np.ndarray)]
        return wrap(list(out) if type(out) is tuple else out, result_type(bool, *parts))


def result_type(*args: Any) -> np.dtype:
    def kind(x: Any) -> Any:
        if is_jax(x):
            return type(np.zeros((), x.dtype).item()) if x.weak_type else x.dtype
        if isinstance(x, np.ndarray) or type(x) in SCALAR_TYPES:
            return kind_of(x)
        return x if x is int or x is float or x is complex else np.dtype(x)

    return common_dtype(tuple(map(kind, args)), Rule.COMMON, x64())


def promote_types(a: Any, b: Any) -> np.dtype:
    kinds = [x if x is int or x is float or x is complex else np.dtype(x) for x in (a, b)]
    return common_dtype(tuple(kinds), Rule.COMMON, True)


def isscalar(element: Any) -> builtins.bool:
    return np.isscalar(element) or (isinstance(element, ndarray) and element.shape == ())


def issubdtype(arg1: Any, arg2: Any) -> builtins.bool:
    # Only JAX knows bfloat16 and the dtypes of keys, and whoever holds one has imported JAX.
    return modules.get("jax.numpy", np).issubdtype(arg1, arg2)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    kinds = kind if isinstance(kind, tuple) else (kind,)
    kinds = tuple(x if isinstance(x, str) else np.dtype(x) for x in kinds)
    return modules.get("jax.numpy", np).isdtype(np.dtype(dtype), kinds)


def finfo(dtype: Any) -> Any:
    # Only JAX knows bfloat16, and whoever holds one has imported JAX.
    return modules.get("jax.numpy", np).finfo(dtype.dtype if isinstance(dtype, ndarray) else dtype)


def iinfo(int_type: Any) -> Any:
    return np.iinfo(int_type.dtype if isinstance(int_type, ndarray) else int_type)


def einsum_path(subscripts: Any, /, *operands: Any, optimize: Any = "auto") -> Any:
    # The planner is the one that JAX uses. It reads shapes only.
    return jax_attribute("numpy.einsum_path")(subscripts, *operands, optimize=optimize)


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    out = np.load(file, *args, **kwargs)
    return wrap(out) if isinstance(out, np.ndarray) else out


def _refused(name: str) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f"JAX has no {name}, which is not pure. Write jp.asarray(np.{name}(...))."
        )

    return describe(function, f"numpy.{name}", "*args, **kwargs")


NAMES: dict[str, Any] = {name: getattr(np, name) for name in _FROM_NUMPY.split()}
NAMES |= {name: _scalar_type(name) for name in _SCALAR_TYPES.split()}
NAMES |= {alias: NAMES[name] for alias, name in _ALIASES.items()}
NAMES |= {name: _Grid(name) for name in ("c_", "r_", "mgrid", "ogrid")}
NAMES |= {name: _refused(name) for name in ("fromfile", "fromiter")}
_QUESTIONS = finfo, iinfo, isdtype, isscalar, issubdtype, promote_types, result_type
NAMES |= {
    function.__name__: describe(function, f"numpy.{function.__name__}")
    for function in (*_QUESTIONS, einsum_path, load)
}
NAMES["ndarray"] = ndarray
