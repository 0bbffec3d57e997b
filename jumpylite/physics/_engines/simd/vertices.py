"""The vertex of a mesh that lies farthest in a direction, as a routine that kernels call.

A direction is scaled until its three numbers' sizes add up to 1. The first two and the sign of the
third then name a cell, and each mesh lists for each cell the few vertices that can win in it.
"""

from __future__ import annotations

import functools

import mujoco
import numpy as np

from jumpylite.physics._compiler.machine import Code, lasting
from jumpylite.physics._engines.simd.native import item
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.contacts import colliding

_SIDE = 16  # Cells from -1 to 1.
_CELLS = 2 * _SIDE * _SIDE


def _source() -> str:
    """The arguments are the number of the mesh and the direction, which must be finite."""

    def each(line: str, axes: str = "xyz") -> str:
        return "\n".join(
            line.replace("#", axis).replace("$", str(i)) for i, axis in enumerate(axes)
        )

    return f"""declare double @llvm.fabs.f64(double)
define i64 @farthest(ptr %self, ptr %arguments, ptr %row) nounwind {{
start:
  {item("starts", "ptr", "self", 1)} {item("vertices", "ptr", "self", 2)}
  %mesh = load double, ptr %arguments
  %way = getelementptr double, ptr %arguments, i64 1
  {each(item("d#", "double", "way", "$") + "%size.# = call double @llvm.fabs.f64(double %d#)")}
  %size.xy = fadd double %size.x, %size.y
  %size = fadd double %size.xy, %size.z
  %scale = fdiv double {_SIDE / 2 - 2**-30:.40f}, %size
  {each("%from.# = fmul double %d#, %scale", "xy")}
  {each(f"%at.# = fadd double %from.#, {_SIDE / 2}", "xy")}
  {each("%cell.# = fptosi double %at.# to i64", "xy")}
  %up = fcmp ogt double %dz, 0.0
  %cell.z = zext i1 %up to i64
  %which = fptosi double %mesh to i64
  %cell = getelementptr [2 x [{_SIDE} x [{_SIDE} x i64]]], ptr %starts,
    i64 %which, i64 %cell.z, i64 %cell.x, i64 %cell.y
  {item("first", "i64", "cell", 0)} {item("end", "i64", "cell", 1)}
  br label %try
try:
  %i = phi i64 [%first, %start], [%next, %try]
  %best = phi i64 [%first, %start], [%winner, %try]
  %most = phi double [-1.0e300, %start], [%reach, %try]
  %vertex = getelementptr [3 x double], ptr %vertices, i64 %i
  {each(item("#", "double", "vertex", "$") + "%along.# = fmul double %#, %d#")}
  %along.xy = fadd double %along.x, %along.y
  %along = fadd double %along.xy, %along.z
  %wins = fcmp ogt double %along, %most
  %winner = select i1 %wins, i64 %i, i64 %best
  %reach = select i1 %wins, double %along, double %most
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %try, label %done
done:
  {item("found", "[3 x double]", "vertices", "%winner")} store [3 x double] %found, ptr %row
  ret i64 1
}}"""


@functools.cache
def _code() -> Code:
    return lasting(_source())


def _corners() -> tuple[np.ndarray, np.ndarray]:
    """The cells that directions fall in, and the four corners of each."""
    z, i, j = np.indices((2, _SIDE, _SIDE)).reshape(3, -1, 1)
    x, y = (2 * (low + steps) / _SIDE - 1 for low, steps in ((i, (0, 0, 1, 1)), (j, (0, 1, 0, 1))))
    height = 1 - np.abs(x) - np.abs(y)
    used = np.flatnonzero(height.max(axis=1) >= 0)
    return used, np.stack([x, y, height * (2 * z - 1)], axis=-1)[used].astype(np.float32)


def _hull(mj: mujoco.MjModel, mesh: int) -> np.ndarray:
    """The vertices that MuJoCo collides. Of a few it may try all, whatever its hull has."""
    vertices = mj.mesh_vert[mj.mesh_vertadr[mesh] :][: mj.mesh_vertnum[mesh]]
    if mj.mesh_graphadr[mesh] < 0 or len(vertices) < 100:
        return vertices
    graph = mj.mesh_graph[mj.mesh_graphadr[mesh] :]
    return vertices[graph[2 + graph[0] :][: graph[0]]]


class Vertices:
    """The routine for the meshes of one model that can collide, at `address`."""

    def __init__(self, model: Model) -> None:
        mj, (cells, corners) = model.mj, _corners()
        geoms = colliding(mj)
        meshes = mj.geom_dataid[geoms][mj.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_MESH]
        counts, lists = np.zeros((mj.nmesh, _CELLS), np.int64), []
        for mesh in np.unique(meshes):
            reach = corners @ (hull := _hull(mj, mesh)).T  # By cell, corner and vertex.
            # A vertex that another beats at all four corners is beaten all over the cell.
            can_win = np.ones((len(cells), len(hull)), bool)
            for rival in reach.argmax(axis=2).T:
                can_win &= (reach >= reach[np.arange(len(cells)), :, rival, None]).any(axis=1)
            counts[mesh, cells] = can_win.sum(axis=1)
            lists.append(hull[np.nonzero(can_win)[1]])
        self._arrays = np.append(0, counts.cumsum()), np.concatenate(lists, dtype=float)
        addresses = _code().address("farthest"), *(x.ctypes.data for x in self._arrays)
        self._self = np.array(addresses, np.uintp)
        self.address = self._self.ctypes.data


vertices = kept_with_model(Vertices)
