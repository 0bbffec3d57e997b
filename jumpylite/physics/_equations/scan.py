"""A whole call of `physics.ray` for one bundle of rays, as `step.py` is for a step."""

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np

from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.numbers import TINY, Mask, Number, divide, sqrt, where
from jumpylite.physics._compiler.vec import Vec, pick, vec, zeros
from jumpylite.physics._equations.integrators import within_bounds
from jumpylite.physics._equations.model import Frame, Model, in_rows, outline
from jumpylite.physics._equations.rays import Ray, cast, is_fixed
from jumpylite.physics._equations.vectors import UNTURNED, Z, rotation_of, unit_quaternion
from jumpylite.physics._model.plan import Plan


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Plan):
    """A request for the `distance` and the `geom` that each ray finds among `geoms`."""

    geoms: tuple[int, ...]

    @functools.cached_property
    def bodies(self) -> np.ndarray:
        """Those whose frames come from the state. The model has the others' to more digits."""
        m, bodies = outline(self), np.unique(self.mj.geom_bodyid[list(self.geoms)]).tolist()
        return np.array([body for body in bodies if not is_fixed(m, body)], int)

    @functools.cached_property
    def _one_step(self) -> Plan:
        return self


def defaults(plan: Scan) -> dict[str, np.ndarray]:
    """Every input that `simulate` reads, flat."""
    (rays,), bodies = plan.shapes["distance"], len(plan.bodies)
    sizes = {"origins": 3 * rays, "directions": 3 * rays, "xpos": 3 * bodies, "xquat": 4 * bodies}
    own = {name: np.array(x, float).ravel() for name, x in plan._own_values.items()}
    return {name: np.zeros(size) for name, size in sizes.items()} | own


def simulate(
    flow: Flow, plan: Scan, given: Mapping[str, Vec], n_frames: Number, starts: Mask
) -> dict[str, Vec]:
    """The distance is NaN for a ray without a direction, and where an input has blown up."""
    m, count = Model(plan.mj, {name: given[name] for name in plan.varied}), len(plan.bodies)
    poses = in_rows(given["xpos"], count, 3), in_rows(given["xquat"], count, 4)
    frames = {0: Frame(zeros(3), UNTURNED)}
    for body, pos, quat in zip(plan.bodies.tolist(), *poses, strict=True):
        frames[body] = Frame(pos, rotation_of(unit_quaternion(quat)))
    for body in (body for body in range(1, m.nbody) if is_fixed(m, body)):
        frames[body] = frames[m.body_parentid[body]].place(m.body_frame(body))
    sound = within_bounds(Vec(x for name in ("xpos", "xquat", *plan.varied) for x in given[name]))

    rays, scales, (size,) = [], [], plan.shapes["distance"]
    rows = (in_rows(given[name], size, 3) for name in ("origins", "directions"))
    for start, way in zip(*rows, strict=True):
        usable = sound & within_bounds(vec(*start, *way)) & (way @ way > TINY * TINY)
        way = pick(usable, way, Z)
        scales.append((usable, scale := divide(1.0, sqrt(way @ way))))
        rays.append(Ray(pick(usable, start, zeros(3)), way * scale))
    distances, geoms = [], []
    for hit, (usable, scale) in zip(cast(flow, m, frames, plan.geoms, rays), scales, strict=True):
        distances.append(where(usable, where(hit.geom < 0.0, -1.0, hit.distance * scale), math.nan))
        geoms.append(where(usable, hit.geom, -1.0))
    return {"distance": Vec(distances), "geom": Vec(geoms), "diverged": vec(0.0)}
