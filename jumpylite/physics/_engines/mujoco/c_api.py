"""The parts of MuJoCo's public C API that its Python bindings leave out."""

import ctypes
import functools
import math
import sys
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import Any

import mujoco
from mujoco.introspect import ast_nodes, structs

_NUMBERS = {"int": ctypes.c_int, "float": ctypes.c_float, "mjtNum": c_double, "mjtSize": c_int64}
_NUMBERS |= {"mjtBool": ctypes.c_bool, "uint64_t": c_int64, "size_t": c_void_p}
_NUMBERS |= {"uintptr_t": c_void_p}


def _in_ctypes(kind: Any) -> Any:
    match kind:
        case ast_nodes.PointerType():
            return c_void_p
        case ast_nodes.ArrayType():
            return _in_ctypes(kind.inner_type) * math.prod(kind.extents)
        case ast_nodes.ValueType():
            return _NUMBERS.get(kind.name) or _in_ctypes(structs.STRUCTS[kind.name])
    members = [(field.name, _in_ctypes(field.type)) for field in kind.fields]
    return type("Struct", (ctypes.Structure,), {"_fields_": members})


MjModel, MjData, MjOption, MjContact = (
    _in_ctypes(structs.STRUCTS[name]) for name in ("mjModel", "mjData", "mjOption", "mjContact")
)


def loads(base: str, struct: Any, **types: str) -> str:
    """LLVM's instructions that load members into values of their names, from `%name.at`."""
    return "".join(
        f"%{name}.at = getelementptr i8, ptr %{base}, i64 {getattr(struct, name).offset}\n"
        f"%{name} = load {kind}, ptr %{name}.at\n"
        for name, kind in types.items()
    )


class BatchConfig(ctypes.Structure):
    """`mjBatchConfig`."""

    _fields_ = (("nthread", c_int), ("persistent", c_bool))


_IDS = [c_void_p, c_void_p, c_int]
_FIELD = [c_void_p, c_char_p, POINTER(c_int), POINTER(c_int)]
SIGNATURES: dict[str, tuple[type | None, list]] = {
    "mj_loadModelBuffer": (c_void_p, [c_void_p, c_int64]),
    "mj_deleteModel": (None, [c_void_p]),
    "mj_deleteData": (None, [c_void_p]),
    "mjb_makeBatch": (c_void_p, [c_void_p, c_int, POINTER(BatchConfig), c_char_p, c_int]),
    "mjb_deleteBatch": (None, [c_void_p]),
    "mjb_state": (c_void_p, [c_void_p]),
    "mjb_warning": (c_void_p, [c_void_p]),
    "mjb_status": (c_void_p, [c_void_p]),
    "mjb_error": (c_char_p, [c_void_p, c_int]),
    "mjb_output": (c_void_p, _FIELD),
    "mjb_expand": (c_void_p, _FIELD),
    "mjb_step": (c_int, [*_IDS, c_int, c_int]),
    "mjb_forward": (c_int, [*_IDS, c_int]),
    "mjb_setConst": (c_int, _IDS),
    "mjb_apply": (c_int, [*_IDS, c_void_p, c_void_p, c_int]),
}


@functools.cache
def library() -> ctypes.CDLL:
    """MuJoCo's C library, with the signatures of the functions that we call."""
    # The one that the bindings have loaded, wherever it lies: conda's is outside their package.
    # Windows finds a loaded library by its name, and the others through one that links to it.
    bindings = sys.modules[mujoco.mj_step.__module__].__file__
    lib = ctypes.CDLL("mujoco.dll" if sys.platform == "win32" else bindings)
    for name, (result, arguments) in SIGNATURES.items():
        function = getattr(lib, name)
        function.restype, function.argtypes = result, arguments
    return lib
