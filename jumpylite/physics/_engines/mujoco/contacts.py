"""Copying the contacts out of a batch. `mjb_output` takes only the fields of a fixed size."""

import ctypes
import functools

import numpy as np

from jumpylite.physics._compiler.machine import lasting
from jumpylite.physics._engines.mujoco.c_api import MjContact, MjData, library, loads
from jumpylite.physics._model.contacts import COLUMNS, SPANS, UNUSED_ROW


class _Target(ctypes.Structure):
    _fields_ = tuple((x, ctypes.c_void_p) for x in ("counts", "lists", "rows", "mj_contactForce"))


@functools.cache
def _function() -> int:
    """An `mjfBatchFunc`, whose last argument is a `_Target`."""
    row = f"[{len(UNUSED_ROW)} x double]"
    kinds = {"dist": "double", "pos": "[3 x double]", "frame": "[9 x double]", "geom": "<2 x i32>"}
    places = "".join(
        f"%{k} = getelementptr double, ptr %row, i64 {x.start}\n" for k, x in SPANS.items()
    )
    text = f"""define void @copy(ptr %m, ptr %d, i32 %sim, ptr %target) nounwind {{
start:
  {loads("target", _Target, counts="ptr", lists="ptr", rows="i32", mj_contactForce="ptr")}
  {loads("d", MjData, ncon="i32", contact="ptr")}
  %count = sitofp i32 %ncon to double
  %count.at = getelementptr double, ptr %counts, i32 %sim
  store double %count, ptr %count.at
  %first = mul i32 %sim, %rows
  %list = getelementptr {row}, ptr %lists, i32 %first
  br label %next
next:
  %i = phi i32 [0, %start], [%later, %blank], [%later, %fill]
  %later = add i32 %i, 1
  %row = getelementptr {row}, ptr %list, i32 %i
  %fits = icmp slt i32 %i, %rows
  br i1 %fits, label %choose, label %done
choose:
  %used = icmp slt i32 %i, %ncon
  br i1 %used, label %fill, label %blank
blank:
  store {row} [{", ".join(f"double {x}" for x in UNUSED_ROW)}], ptr %row
  br label %next
fill:
  %one = getelementptr [{ctypes.sizeof(MjContact)} x i8], ptr %contact, i32 %i
  {loads("one", MjContact, **kinds)} {places}
  store double %dist, ptr %contact_dist
  store [3 x double] %pos, ptr %contact_pos
  store [9 x double] %frame, ptr %contact_frame
  %geoms = sitofp <2 x i32> %geom to <2 x double>
  store <2 x double> %geoms, ptr %contact_geom, align 8
  call void %mj_contactForce(ptr %m, ptr %d, i32 %i, ptr %contact_force)
  br label %next
done:
  ret void
}}"""
    return lasting(text).address("copy")


def lists(capacity: int, rows: int) -> tuple[dict[str, np.ndarray], tuple]:
    """The fields of the list for a batch, and the call of `mjb_apply` that fills them."""
    counts, table = np.zeros(capacity), np.zeros((capacity, rows, len(UNUSED_ROW)))
    fields = {k: table[..., x if COLUMNS[k] else x.start] for k, x in SPANS.items()}
    lib = library()
    force = ctypes.cast(lib.mj_contactForce, ctypes.c_void_p)
    target = _Target(counts.ctypes.data, table.ctypes.data, rows, force)
    return {"ncon": counts, **fields}, (lib.mjb_apply, _function(), ctypes.pointer(target), 0)
