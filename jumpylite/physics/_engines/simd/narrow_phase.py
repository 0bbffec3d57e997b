"""MuJoCo's own tests of two geoms, `mjCOLLISIONFUNC`, as a routine that kernels call.

A call borrows a scratch: an `mjData`, and a shallow copy of the model with sizes and options of its
own. It runs within `mjb_apply`, on a batch of an empty model, because that is the public way to
catch one of MuJoCo's errors, which would otherwise end the process.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from ctypes import addressof, c_double, c_void_p

import mujoco

from jumpylite._util.checks import usable_cores
from jumpylite.physics._compiler.machine import Code, lasting
from jumpylite.physics._engines.mujoco.c_api import (
    BatchConfig,
    MjData,
    MjModel,
    MjOption,
    library,
    loads,
)
from jumpylite.physics._engines.simd.native import item
from jumpylite.physics._model.compiled import Model, kept_with_model

_AMPLE_MEMORY = 4 << 20  # For the iterations that derivatives ask for.
_FUNCTIONS = "mjCOLLISIONFUNC", "mjb_makeBatch", "mjb_apply", "mj_makeData"


class _Scratch(ctypes.Structure):
    """Its `batch` and its `data` are made when a thread first takes it."""

    _fields_ = (
        *((name, c_void_p) for name in ("busy", "batch", "data", "self", "given", "rows", "found")),
        ("model", MjModel),
    )


class _Self(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("code", "scratches", "count", "empty", *_FUNCTIONS)),
        ("config", BatchConfig),
    )


def _source() -> str:
    """The arguments are those that `collision/convex.py` passes."""
    word, geoms = 4, ""
    for geom in ("first", "second"):
        geoms += f"""{item(geom, "i64", "given", word)} %{geom}.id = trunc i64 %{geom} to i32
  {item(f"{geom}.type", "i32", "geom_type", f"%{geom}")}"""
        word += 1
        for field, size in ("xpos", 3), ("xmat", 9), ("size", 3), ("rbound", 1):
            name = f"%{geom}.{field}"
            geoms += f"""{name}.from = getelementptr i64, ptr %given, i64 {word}
  {name}.to = getelementptr [{size} x double], ptr %geom_{field}, i64 %{geom}
  {name} = load [{size} x double], ptr {name}.from
  store [{size} x double] {name}, ptr {name}.to
"""
            word += size
    kinds = int(mujoco.mjtGeom.mjNGEOMTYPES)
    return f"""
define private void @collide(ptr %no.model, ptr %no.data, i32 %sim, ptr %scratch) nounwind {{
start:
  {loads("scratch", _Scratch, data="ptr", self="ptr", given="ptr", rows="ptr", found="i64")}
  {loads("scratch", _Scratch, model="i8")} {loads("self", _Self, mj_makeData="ptr")}
  %new = icmp eq ptr %data, null
  br i1 %new, label %make, label %place
make:
  %made = call ptr %mj_makeData(ptr %model.at)
  store ptr %made, ptr %data.at
  br label %place
place:
  %d = load ptr, ptr %data.at
  {loads("d", MjData, geom_xpos="ptr", geom_xmat="ptr", pstack="i64", pbase="i64")}
  store i64 0, ptr %pstack.at ; An error leaves the stack as it was then.
  store i64 0, ptr %pbase.at
  {loads("model.at", MjModel, geom_type="ptr", geom_size="ptr", geom_rbound="ptr", opt="i8")}
  {loads("opt.at", MjOption, ccd_tolerance="double", ccd_iterations="i32")}
  {item("margin", "double", "given", 0)} {item("most", "i64", "given", 1)}
  {item("tolerance", "double", "given", 2)} store double %tolerance, ptr %ccd_tolerance.at
  {item("rounds", "i64", "given", 3)} %iterations = trunc i64 %rounds to i32
  store i32 %iterations, ptr %ccd_iterations.at
  {geoms} {loads("self", _Self, mjCOLLISIONFUNC="ptr")}
  %test.at = getelementptr [{kinds} x ptr], ptr %mjCOLLISIONFUNC, i32 %first.type, i32 %second.type
  %test = load ptr, ptr %test.at
  %off = icmp eq ptr %test, null
  br i1 %off, label %done, label %run
run:
  %got = call i32 %test(ptr %model.at, ptr %d, ptr %rows, i32 %first.id, i32 %second.id,
    double %margin)
  %wide = sext i32 %got to i64
  br label %done
done:
  %count = phi i64 [0, %place], [%wide, %run]
  %fits = icmp ule i64 %count, %most
  %result = select i1 %fits, i64 %count, i64 -1
  store i64 %result, ptr %found.at
  ret void
}}

define i64 @narrow_phase(ptr %routine, ptr %arguments, ptr %results) nounwind {{
start:
  %message = alloca [64 x i8]
  {loads("routine", _Self, scratches="ptr", count="i64", empty="ptr", config="i8")}
  {loads("routine", _Self, mjb_makeBatch="ptr", mjb_apply="ptr")}
  %stack = ptrtoint ptr %message to i64 ; So that each thread keeps to a scratch of its own.
  %thread = lshr i64 %stack, 19
  br label %seek
seek:
  %try = phi i64 [%thread, %start], [%next, %seek]
  %next = add i64 %try, 1
  %index = urem i64 %try, %count
  %scratch = getelementptr [{ctypes.sizeof(_Scratch)} x i8], ptr %scratches, i64 %index
  %was = atomicrmw xchg ptr %scratch, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %taken, label %seek
taken:
  {loads("scratch", _Scratch, batch="ptr", self="ptr", given="ptr", rows="ptr", found="i64")}
  store ptr %routine, ptr %self.at
  store ptr %arguments, ptr %given.at
  store ptr %results, ptr %rows.at
  store i64 -1, ptr %found.at
  %new = icmp eq ptr %batch, null
  br i1 %new, label %make, label %run
make:
  %made = call ptr %mjb_makeBatch(ptr %empty, i32 1, ptr %config.at, ptr %message, i32 64)
  store ptr %made, ptr %batch.at
  %none = icmp eq ptr %made, null
  br i1 %none, label %done, label %run
run:
  %catcher = load ptr, ptr %batch.at
  %errors = call i32 %mjb_apply(ptr %catcher, ptr null, i32 0, ptr @collide, ptr %scratch, i32 0)
  br label %done
done:
  %result = load i64, ptr %found.at
  store atomic i64 0, ptr %scratch release, align 8
  ret i64 %result
}}"""


@functools.cache
def _shared() -> tuple[Code, int]:
    """The code, and the empty model."""
    empty = mujoco.MjModel.from_xml_string('<mujoco><size memory="16K"/></mujoco>')
    return lasting(_source()), loaded_copy(Model(empty))


def loaded_copy(model: Model) -> int:
    """The address of a new `mjModel`, which the caller must delete."""
    if not (address := library().mj_loadModelBuffer(model.binary.ctypes.data, model.binary.size)):
        raise MemoryError("There is no memory for a copy of the model.")
    return address


class NarrowPhase:
    """The routine for one model, at `address`. All its memory is freed with this object."""

    def __init__(self, model: Model) -> None:
        (code, empty), loaded, ngeom = _shared(), loaded_copy(model), model.mj.ngeom
        scratches = (_Scratch * (2 * usable_cores() + 7))()
        weakref.finalize(self, _free, loaded, scratches).atexit = False
        self._sizes = [(c_double * (4 * ngeom))() for _ in scratches]
        for scratch, sizes in zip(scratches, map(addressof, self._sizes), strict=True):
            scratch.model = MjModel.from_address(loaded)
            scratch.model.geom_rbound, scratch.model.geom_size = sizes, sizes + 8 * ngeom
            scratch.model.narena = _AMPLE_MEMORY + model.mj.narena
        self._self = _Self(
            code.address("narrow_phase"),
            addressof(scratches),
            len(scratches),
            empty,
            *(addressof(ctypes.c_char.in_dll(library(), name)) for name in _FUNCTIONS),
            BatchConfig(nthread=1),
        )
        self.address = addressof(self._self)


def _free(model: int, scratches: ctypes.Array[_Scratch]) -> None:
    for scratch in scratches:
        library().mjb_deleteBatch(scratch.batch)
        library().mj_deleteData(scratch.data)
    library().mj_deleteModel(model)


narrow_phase = kept_with_model(NarrowPhase)
