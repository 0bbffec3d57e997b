"""The parts of MuJoCo's public C API that its Python bindings leave out."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_bool, c_char_p, c_int, c_void_p
from pathlib import Path

import mujoco


class BatchConfig(ctypes.Structure):
    """`mjBatchConfig`."""

    _fields_ = (("nthread", c_int), ("persistent", c_bool))


@functools.cache
def library() -> ctypes.CDLL:
    """MuJoCo's C library, with the signatures of the functions that we call."""
    # The wheel's own library, loaded already: libmujoco.so.X, libmujoco.X.dylib or mujoco.dll.
    folder = Path(mujoco.__file__).parent
    found = [path for name in ("libmujoco.*", "mujoco.dll") for path in folder.glob(name)]
    if not found:
        raise OSError(f"MuJoCo's C library is not in {folder}. Install mujoco with pip.")
    lib = ctypes.CDLL(str(found[0]))
    ids = [c_void_p, c_void_p, c_int]
    field = [c_void_p, c_char_p, POINTER(c_int), POINTER(c_int)]
    signatures: dict[str, tuple[type | None, list]] = {
        "mj_loadModelBuffer": (c_void_p, [c_void_p, c_int]),
        "mj_deleteModel": (None, [c_void_p]),
        "mjb_makeBatch": (c_void_p, [c_void_p, c_int, POINTER(BatchConfig), c_char_p, c_int]),
        "mjb_deleteBatch": (None, [c_void_p]),
        "mjb_state": (c_void_p, [c_void_p]),
        "mjb_warning": (c_void_p, [c_void_p]),
        "mjb_status": (c_void_p, [c_void_p]),
        "mjb_error": (c_char_p, [c_void_p, c_int]),
        "mjb_output": (c_void_p, field),
        "mjb_expand": (c_void_p, field),
        "mjb_step": (c_int, [*ids, c_int, c_int]),
        "mjb_forward": (c_int, [*ids, c_int]),
        "mjb_setConst": (c_int, ids),
        "mjb_apply": (c_int, [*ids, c_void_p, c_void_p, c_int]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(lib, name)
        function.restype, function.argtypes = result, arguments
    return lib
