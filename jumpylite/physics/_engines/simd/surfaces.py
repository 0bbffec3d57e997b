"""The triangles of meshes and height fields, as routines that kernels call."""

from __future__ import annotations

import ctypes
import functools
import weakref

import mujoco
import numpy as np

from jumpylite.physics._compiler.machine import Code, lasting
from jumpylite.physics._compiler.target import host
from jumpylite.physics._engines.mujoco.c_api import library
from jumpylite.physics._engines.simd.narrow_phase import MjData, loaded_copy
from jumpylite.physics._engines.simd.native import item, loop
from jumpylite.physics._model.compiled import Model, kept_with_model

# The arguments are a geom, and the start and the direction of a ray in its frame.
_RAY = f"""define i64 @ray(ptr %self, ptr %arguments, ptr %row) nounwind {{
  {item("model", "ptr", "self", 1)} {item("data", "ptr", "self", 2)}
  %number = load double, ptr %arguments
  %geom = fptosi double %number to i64
  %id = trunc i64 %geom to i32
  %tests = getelementptr ptr, ptr %self, i64 3
  {item("test", "ptr", "tests", "%geom")} %start = getelementptr double, ptr %arguments, i64 1
  %way = getelementptr double, ptr %arguments, i64 4
  %normal = getelementptr double, ptr %row, i64 1
  %distance = call double %test(ptr %model, ptr %data, i32 %id, ptr %start, ptr %way, ptr %normal)
  store double %distance, ptr %row
  %hits = fcmp oge double %distance, 0.0
  %count = zext i1 %hits to i64
  ret i64 %count
}}"""


def _highest() -> str:
    """The arguments are a geom, and in its frame the ends of a rectangle along x and along y."""
    ends = ""
    for word, end in enumerate(("x.from", "x.to", "y.from", "y.to")):
        axis, rounding = word // 2 * 3, "ceil" if word % 2 else "floor"
        for place, name in enumerate(("half", "scale", "last"), axis):
            ends += item(f"{end}.{name}", "double", "grid", place)
        ends += f"""{item(f"{end}.given", "double", "arguments", word + 1)}
  %{end}.along = fadd double %{end}.given, %{end}.half
  %{end}.cells = fmul double %{end}.along, %{end}.scale
  %{end}.above = call double @llvm.maxnum.f64(double %{end}.cells, double 0.0)
  %{end}.within = call double @llvm.minnum.f64(double %{end}.above, double %{end}.last)
  %{end}.whole = call double @llvm.{rounding}.f64(double %{end}.within)
  %{end}.index = fptosi double %{end}.whole to i64
  %{end} = add i64 %{end}.index, {word % 2}
"""
    point = f"""%index = add i64 %line, %x
  {item("height", "float", "heights", "%index")} %before = load float, ptr %most
  %higher = fcmp ogt float %height, %before
  %after = select i1 %higher, float %height, float %before
  store float %after, ptr %most"""
    line = f"%line = mul i64 %y, %columns\n{loop('x', '%x.from', '%x.to', point)}"
    return f"""declare double @llvm.maxnum.f64(double, double)
declare double @llvm.minnum.f64(double, double)
declare double @llvm.floor.f64(double)
declare double @llvm.ceil.f64(double)
define i64 @highest(ptr %self, ptr %arguments, ptr %row) nounwind {{
  %most = alloca float
  store float 0.0, ptr %most
  {item("grids", "ptr", "self", 1)} {item("data", "ptr", "self", 2)}
  %geom = load i64, ptr %arguments
  %grid = getelementptr [8 x double], ptr %grids, i64 %geom
  {ends} {item("address", "double", "grid", 6)} {item("top", "double", "grid", 7)}
  %skipped = fptosi double %address to i64
  %heights = getelementptr float, ptr %data, i64 %skipped
  %cells = fptosi double %x.to.last to i64
  %columns = add i64 %cells, 1
  {loop("y", "%y.from", "%y.to", line)} %found = load float, ptr %most
  %wide = fpext float %found to double
  %scaled = fmul double %wide, %top
  store double %scaled, ptr %row
  ret i64 1
}}"""


@functools.cache
def _code() -> Code:
    return lasting(f"{_RAY}\n{_highest()}", host())


class Heights:
    """The routine for the highest point of a height field's cells under a rectangle."""

    def __init__(self, model: Model) -> None:
        mj, grids = model.mj, np.zeros((model.mj.ngeom, 8))
        for geom in np.flatnonzero(mj.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD):
            x, y, top, _ = mj.hfield_size[field := mj.geom_dataid[geom]]
            columns, rows = mj.hfield_ncol[field] - 1, mj.hfield_nrow[field] - 1
            axes = x, columns / (2 * x), columns, y, rows / (2 * y), rows
            grids[geom] = *axes, mj.hfield_adr[field], top
        self._arrays = grids, mj.hfield_data.copy()
        addresses = _code().address("highest"), *(x.ctypes.data for x in self._arrays)
        self._self = np.array(addresses, np.uintp)
        self.address = self._self.ctypes.data


class RayTests:
    """`mj_rayHfield` and `mj_rayMesh` for one model, at `address`.

    They need no scratch, so all threads share one `mjData`, with every geom at the origin.
    """

    def __init__(self, model: Model) -> None:
        mj, loaded = model.mj, loaded_copy(model)
        weakref.finalize(self, library().mj_deleteModel, loaded).atexit = False
        self._arrays = {
            "geom_xpos": np.zeros((mj.ngeom, 3)),
            "geom_xmat": np.tile(np.eye(3), (mj.ngeom, 1)),
            "bvh_active": np.zeros(mj.nbvh, bool),  # MuJoCo may mark its way here, for a viewer.
        }
        self._data = MjData(**{name: x.ctypes.data for name, x in self._arrays.items()})
        on_field, on_mesh = (
            ctypes.addressof(ctypes.c_char.in_dll(library(), name))
            for name in ("mj_rayHfield", "mj_rayMesh")
        )
        tests = np.where(mj.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD, on_field, on_mesh).tolist()
        words = _code().address("ray"), loaded, ctypes.addressof(self._data), *tests
        self._self = np.array(words, np.uintp)
        self.address = self._self.ctypes.data


heights, ray_tests = kept_with_model(Heights), kept_with_model(RayTests)
