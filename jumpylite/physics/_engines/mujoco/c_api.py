"""The parts of MuJoCo's public C API that its Python bindings leave out."""

from __future__ import annotations

import ctypes
import functools
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_void_p

import mujoco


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
