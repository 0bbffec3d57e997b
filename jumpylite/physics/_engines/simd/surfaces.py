"""The triangles of meshes and height fields, as routines that kernels call."""

from __future__ import annotations

import ctypes
import functools
import weakref

import mujoco
import numpy as np

from jumpylite.physics._compiler.machine import Code, lasting
from jumpylite.physics._engines.mujoco.c_api import MjData, library
from jumpylite.physics._engines.simd.narrow_phase import loaded_copy
from jumpylite.physics._engines.simd.native import item, loop
from jumpylite.physics._model.compiled import Model, kept_with_model

# A geom's row of numbers, which are zeros unless it is a height field. `scale` is cells per length.
_COLUMNS = "x.half", "x.scale", "x.cells", "y.half", "y.scale", "y.cells", "address", "top"
_GRID = f"""{item("grids", "ptr", "self", 1)} {item("data", "ptr", "self", 2)}
  %grid = getelementptr [8 x double], ptr %grids, i64 %geom
  {"".join(item(name, "double", "grid", i) for i, name in enumerate(_COLUMNS))}
  %skipped = fptosi double %address to i64
  %heights = getelementptr float, ptr %data, i64 %skipped
  %cells = fptosi double %x.cells to i64
  %columns = add i64 %cells, 1
"""


def _in_cells(name: str, axis: str, word: int) -> str:
    """The instructions that give `%name` an argument as a number of cells from the grid's edge."""
    return f"""{item(f"{name}.given", "double", "arguments", word)}
  %{name}.along = fadd double %{name}.given, %{axis}.half
  %{name} = fmul double %{name}.along, %{axis}.scale
"""


def _ray() -> str:
    """The arguments are a geom, and the start and the unit direction of a ray in its frame.

    One that comes straight down on a height field is answered here, far sooner than by MuJoCo.
    Its triangle has the two ends of the cell's rising diagonal, and the nearer other corner.
    """
    within = corners = slopes = ""
    for word, (a, so_far) in enumerate((("x", "%falls"), ("y", "%x.fits")), 1):
        within += f"""{_in_cells(a, a, word)} {item(f"{a}.way", "double", "arguments", word + 3)}
  %{a}.drift = call double @llvm.fabs.f64(double %{a}.way)
  %{a}.still = fcmp olt double %{a}.drift, 1.0e-15
  %{a}.begun = fcmp ogt double %{a}, 0.0
  %{a}.before = fcmp olt double %{a}, %{a}.cells
  %{a}.within = and i1 %{a}.begun, %{a}.before
  %{a}.stays = and i1 %{a}.still, %{a}.within
  %{a}.fits = and i1 %{a}.stays, {so_far}
  %{a}.cell = fptosi double %{a} to i64
  %{a}.whole = sitofp i64 %{a}.cell to double
  %{a}.part = fsub double %{a}, %{a}.whole
"""
    for name, index in ("low", "0"), ("side", "%aside"), ("high", "%across"):
        corners += f"""{item(f"{name}.short", "float", "cell", index)}
  %{name}.share = fpext float %{name}.short to double
  %{name} = fmul double %{name}.share, %top
"""
    for word, (a, one, other) in enumerate((("x", "first", "then"), ("y", "then", "first")), 1):
        slopes += f"""%{a}.fall = select i1 %by.x, double %{one}, double %{other}
  %{a}.lower = fmul double %{a}.fall, %{a}.part
  %{a}.normal = fmul double %{a}.fall, %{a}.scale
  %{a}.out = getelementptr double, ptr %row, i64 {word}
  store double %{a}.normal, ptr %{a}.out
"""
    return f"""define i64 @ray(ptr %self, ptr %arguments, ptr %row) nounwind {{
  %number = load double, ptr %arguments
  %geom = fptosi double %number to i64
  {_GRID} {item("z", "double", "arguments", 3)} {item("z.way", "double", "arguments", 6)}
  %falls = fcmp olt double %z.way, 0.0
  {within} br i1 %y.fits, label %straight, label %ask
straight:
  %line = mul i64 %y.cell, %columns
  %index = add i64 %line, %x.cell
  %cell = getelementptr float, ptr %heights, i64 %index
  %by.x = fcmp ogt double %x.part, %y.part
  %aside = select i1 %by.x, i64 1, i64 %columns
  %across = add i64 %columns, 1
  {corners} %first = fsub double %low, %side
  %then = fsub double %side, %high
  {slopes} %lower = fadd double %x.lower, %y.lower
  %over = fsub double %z, %low
  %drop = fadd double %over, %lower
  store double %drop, ptr %row
  %z.out = getelementptr double, ptr %row, i64 3
  store double 1.0, ptr %z.out
  %above = fcmp oge double %drop, 0.0
  br i1 %above, label %found, label %ask
found:
  ret i64 1
ask:
  {item("mj.model", "ptr", "self", 3)} {item("mj.data", "ptr", "self", 4)}
  %tests = getelementptr ptr, ptr %self, i64 5
  {item("test", "ptr", "tests", "%geom")} %id = trunc i64 %geom to i32
  %normal = getelementptr double, ptr %row, i64 1
  %distance = call double %test(ptr %mj.model, ptr %mj.data, i32 %id, ptr %x.given.at,
    ptr %x.way.at, ptr %normal)
  store double %distance, ptr %row
  %hits = fcmp oge double %distance, 0.0
  %count = zext i1 %hits to i64
  ret i64 %count
}}"""


def _highest() -> str:
    """The arguments are a geom, and in its frame the ends of a rectangle along x and along y."""
    ends = ""
    for word, end in enumerate(("x.from", "x.to", "y.from", "y.to")):
        axis, rounding = end[0], "ceil" if word % 2 else "floor"
        ends += f"""{_in_cells(f"{end}.exact", axis, word + 1)}
  %{end}.above = call double @llvm.maxnum.f64(double %{end}.exact, double 0.0)
  %{end}.within = call double @llvm.minnum.f64(double %{end}.above, double %{axis}.cells)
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
    return f"""declare double @llvm.fabs.f64(double)
declare double @llvm.maxnum.f64(double, double)
declare double @llvm.minnum.f64(double, double)
declare double @llvm.floor.f64(double)
declare double @llvm.ceil.f64(double)
define i64 @highest(ptr %self, ptr %arguments, ptr %row) nounwind {{
  %most = alloca float
  store float 0.0, ptr %most
  %geom = load i64, ptr %arguments
  {_GRID} {ends} {loop("y", "%y.from", "%y.to", line)} %found = load float, ptr %most
  %wide = fpext float %found to double
  %scaled = fmul double %wide, %top
  store double %scaled, ptr %row
  ret i64 1
}}"""


@functools.cache
def _code() -> Code:
    return lasting(f"{_highest()}\n{_ray()}")


class Heights:
    """The routine for the highest point of a height field's cells under a rectangle."""

    def __init__(self, model: Model) -> None:
        mj, grids = model.mj, np.zeros((model.mj.ngeom, 8))
        for geom in np.flatnonzero(mj.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD):
            x, y, top, _ = mj.hfield_size[field := mj.geom_dataid[geom]]
            columns, rows = mj.hfield_ncol[field] - 1, mj.hfield_nrow[field] - 1
            axes = x, columns / (2 * x), columns, y, rows / (2 * y), rows
            grids[geom] = *axes, mj.hfield_adr[field], top
        self.arrays = grids, mj.hfield_data.copy()
        addresses = _code().address("highest"), *(x.ctypes.data for x in self.arrays)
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
        self._heights = heights(model)
        grids = (x.ctypes.data for x in self._heights.arrays)
        words = _code().address("ray"), *grids, loaded, ctypes.addressof(self._data), *tests
        self._self = np.array(words, np.uintp)
        self.address = self._self.ctypes.data


heights, ray_tests = kept_with_model(Heights), kept_with_model(RayTests)
