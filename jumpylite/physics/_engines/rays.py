"""`ray`: check the arguments, and hand the rays to a kernel in bundles, one to a lane."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from types import ModuleType

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._core import float_dtype, holds_jax
from jumpylite._util.checks import suggestion
from jumpylite._util.types import Array, ArrayLike, Arrays
from jumpylite.physics._engines.simd import SimdEngine
from jumpylite.physics._engines.stepping import body_poses, model_inputs
from jumpylite.physics._equations.model import MESH
from jumpylite.physics._equations.rays import visible
from jumpylite.physics._equations.scan import Scan
from jumpylite.physics._equations.wording import elements
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.state import State
from jumpylite.physics._model.system import System

_BUNDLE = 32  # The most rays that share the work of placing the geoms and ruling them out.
_PLACING = ("body_pos", "geom_pos", "geom_size")
_ENGINE = SimdEngine()


def ray(
    sys: System,
    state: State,
    origins: ArrayLike,
    directions: ArrayLike,
    *,
    exclude: int | str | Iterable[int | str] = (),
    groups: int | Iterable[int] = range(mujoco.mjNGROUP),
) -> tuple[Array, Array]:
    """Cast rays in one simulation, as `mj_ray` does. Use `vmap` for a batch.

    Rays pass through geoms that are wholly transparent. The distances have first derivatives.

    Args:
        sys: the model.
        state: a state from any engine. Its `xpos` and `xquat` place the bodies.
        origins: where the rays start in the world, `(..., 3)`.
        directions: where they point, `(..., 3)`. The two are broadcast against each other.
        exclude: the name or the number of a body whose geoms the rays pass through, or several.
        groups: the groups of geoms that the rays can meet, by their numbers from 0 to 5.

    Returns:
        The distance to the first surface, in lengths of the direction, and the number of its geom.
        Both are -1 for a miss. The distance is NaN if a ray is not finite or has no direction.
    """
    poses, varied = body_poses(sys, state), model_inputs(sys)
    rays = {
        name: x if hasattr(x, "shape") else jp.asarray(x, float)
        for name, x in (("origins", origins), ("directions", directions))
    }
    shapes = [np.shape(x) for x in rays.values()]
    sizes = zip(*map(reversed, shapes), strict=False)
    if any(x[-1:] != (3,) for x in shapes) or any(len({1, *x}) > 2 for x in sizes):
        raise ValueError(
            f"origins and directions must have shapes (..., 3) that broadcast, got {shapes[0]} and "
            f"{shapes[1]}."
        )
    varied = {name: varied[name] for name in _PLACING if name in varied}
    count = math.prod(np.broadcast_shapes(*shapes)[:-1])
    bundle = min(_BUNDLE, 1 << max(count - 1, 0).bit_length())
    seen = _several("exclude", exclude), _several("groups", groups)
    plan = _scan(sys._model.planned, *seen, tuple(varied), bundle)
    if state.is_stale and plan.bodies.size:
        raise ValueError(
            "The state's q was replaced, and its bodies have not moved there yet. Cast the rays "
            "from physics.forward(sys, state)."
        )
    inputs: dict = rays | poses | varied
    if holds_jax(inputs.values()):
        return _compiled(sys._model, plan)(inputs)
    distance, geom = _in_bundles(np, plan, inputs)
    return jp.asarray(distance), jp.asarray(geom)


def _several(name: str, given: int | str | Iterable[int | str]) -> tuple[int | str, ...]:
    try:
        members: Iterable = given if np.iterable(given) and not isinstance(given, str) else [given]
        return tuple(x if isinstance(x, str) else operator.index(x) for x in members)
    except TypeError:
        raise TypeError(
            f"{name} takes plain whole numbers, not traced ones; got {given}."
        ) from None


@kept_with_model
def _scan(model: Model, exclude: tuple, groups: tuple, varied: tuple[str, ...], size: int) -> Scan:
    mj = model.mj
    names = {mj.body(body).name: body for body in range(mj.nbody) if mj.body(body).name}
    bodies = [names.get(body, body) for body in exclude]
    for body in (body for body in bodies if body not in range(mj.nbody)):
        raise ValueError(
            f"The model has no body {body!r} to exclude.{suggestion(str(body), names)} Give a "
            f"name, or a number from 0 to {mj.nbody - 1}."
        )
    if len({*groups} & {*range(mujoco.mjNGROUP)}) < len(groups):
        raise ValueError(
            f"groups takes different numbers from 0 to {mujoco.mjNGROUP - 1}, such as [0, 2], and "
            f"not a flag for each group; got {list(groups)}."
        )
    geoms = visible(mj)
    geoms = geoms[np.isin(mj.geom_group[geoms].clip(0, mujoco.mjNGROUP - 1), groups)]
    geoms = geoms[~np.isin(mj.geom_bodyid[geoms], bodies)]
    if unknown := geoms[mj.geom_type[geoms] > MESH].tolist():
        raise NotImplementedError(
            f"Rays cannot meet an sdf ({elements(mj, 'geom', unknown)}). Leave it out with "
            "exclude= or groups=."
        )
    meshes = geoms[mj.geom_type[geoms] == MESH].tolist()
    if moved := [geom for geom in meshes if not _is_as_compiled(mj, mj.geom_dataid[geom])]:
        raise ValueError(
            f"Rays would miss a mesh whose vertices were changed ({elements(mj, 'geom', moved)}). "
            "Change it in the model file, or leave it out with exclude= or groups=."
        )
    shapes: dict = {"distance": (size,), "geom": (size,)}
    return Scan(model, shapes, varied, 0, False, geoms=tuple(geoms.tolist()))


def _is_as_compiled(mj: mujoco.MjModel, mesh: int) -> bool:
    """Whether its faces are within the boxes by which MuJoCo looks for them."""
    nodes = mj.mesh_bvhadr[mesh] + np.arange(mj.mesh_bvhnum[mesh])
    leaves = nodes[mj.bvh_nodeid[nodes] >= 0]
    corners = mj.mesh_vertadr[mesh] + mj.mesh_face[mj.mesh_faceadr[mesh] + mj.bvh_nodeid[leaves]]
    middle, half = np.split(mj.bvh_aabb[leaves, None], 2, axis=-1)
    return bool(
        (np.abs(mj.mesh_vert[corners] - middle) < half + 1e-6 * (1 + np.abs(middle) + half)).all()
    )


@kept_with_model
def _compiled(model: Model, plan: Scan) -> Callable[[Arrays], tuple[Array, Array]]:
    @jax.jit
    def physics_ray(inputs: Arrays) -> tuple[Array, Array]:
        return _in_bundles(jnp, plan, inputs)

    return physics_ray


def _in_bundles(xp: ModuleType, plan: Scan, inputs: Arrays) -> tuple[Array, Array]:
    """The last bundle is filled up with the last ray, which does not widen it."""
    given = {name: xp.asarray(x, float_dtype()) for name, x in inputs.items()}
    shape = np.broadcast_shapes(given["origins"].shape, given["directions"].shape)[:-1]
    (size,), count = plan.shapes["distance"], math.prod(shape)
    bundles = -(-count // size)
    for name, x in given.items():
        if name in ("origins", "directions"):
            x = xp.broadcast_to(x, (*shape, 3)).reshape(count, 3)
            x = xp.concatenate([x, xp.broadcast_to(x[-1:], (-count % size, 3))])
            given[name] = x.reshape(bundles, size, 3)
        else:
            x = x if name in plan.varied else x[plan.bodies]
            given[name] = xp.broadcast_to(x, (bundles, *x.shape))
    if xp is np:
        found: dict = {k: np.empty((bundles, *x), float_dtype()) for k, x in plan._outputs.items()}
        _ENGINE.kernel(plan).run_batch(plan, given, found)
    else:
        found = jax.vmap(lambda bundle: _ENGINE.advance(plan, bundle, None))(given)
    distance, geom = (found[name].ravel()[:count].reshape(shape) for name in plan.shapes)
    return distance, geom.astype(np.int32)
