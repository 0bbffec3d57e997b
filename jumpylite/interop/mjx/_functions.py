"""MJX's functions of a model and its data.

A stage computes its own fields from `qpos` and `qvel`, and leaves the others as they are.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite import physics
from jumpylite._util.types import Array, ArrayLike
from jumpylite.interop.mjx._data import Data
from jumpylite.interop.mjx._model import Model, checked
from jumpylite.interop.mjx._whole import CAMERAS, COM_POS, COM_VEL, CONTACTS, KINEMATICS


def ours(d: object) -> Data:
    """`d`, if it is our `Data`."""
    if not isinstance(d, Data):
        raise TypeError(
            f"Expected a Data from jumpylite's mjx.make_data, got a {type(d).__module__}."
            f"{type(d).__name__}. With mjx.redirect(), make the data inside the block."
        )
    return d


def step(m: Model, d: Data) -> Data:
    """Advance by one timestep. As in MuJoCo, the derived fields describe its start."""
    return ours(d)._stepped(checked(m), d.ctrl, 1)


def forward(m: Model, d: Data) -> Data:
    """Compute all the derived fields, without advancing time."""
    return ours(d)._updated(checked(m))


def kinematics(m: Model, d: Data) -> Data:
    """Compute the frames of the bodies, joints, geoms and sites."""
    return ours(d)._updated(checked(m), KINEMATICS)


def com_pos(m: Model, d: Data) -> Data:
    """Compute `subtree_com`, `cinert` and `cdof`."""
    return ours(d)._updated(checked(m), COM_POS)


def com_vel(m: Model, d: Data) -> Data:
    """Compute `cvel` and `cdof_dot`."""
    return ours(d)._updated(checked(m), COM_VEL)


def camlight(m: Model, d: Data) -> Data:
    """Compute `cam_xpos` and `cam_xmat`."""
    return ours(d)._updated(checked(m), CAMERAS) if checked(m).ncam else d


def collision(m: Model, d: Data) -> Data:
    """Find the contacts."""
    return ours(d)._updated(checked(m), CONTACTS)


def ray(
    m: Model,
    d: Data,
    pnt: ArrayLike,
    vec: ArrayLike,
    geomgroup: Sequence[int] = (),
    flg_static: bool = True,
    bodyexclude: Sequence[int] | int = -1,
) -> tuple[Array, Array]:
    """The distance from `pnt` along `vec` to the first geom, and its number, or -1 and -1.

    Args:
        m: the model.
        d: its data, whose bodies have been placed.
        pnt: where the ray starts, `(3,)`. `(..., 3)` casts many, more quickly than `vmap` does.
        vec: where it points, likewise.
        geomgroup: a flag for each group of geoms that it can meet, or none for all.
        flg_static: whether it can meet the geoms that are fixed in the world.
        bodyexclude: the bodies whose geoms it passes through.
    """
    exclude = {body for body in np.ravel(bodyexclude).tolist() if body >= 0}
    if not flg_static:
        exclude |= set(np.flatnonzero(checked(m).body_weldid == 0).tolist())
    groups = np.flatnonzero(geomgroup) if len(geomgroup) else range(mujoco.mjNGROUP)
    rays = jnp.asarray(pnt, float), jnp.asarray(vec, float)
    return physics.ray(checked(m)._sys, ours(d), *rays, exclude=sorted(exclude), groups=groups)
