"""A MuJoCo model as MJX needs it, with varied fields and the constants that follow from them."""

import contextlib
import copy
import io
from types import SimpleNamespace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite._util.types import Array, Arrays
from jumpylite.physics._model.derived import subtrees
from jumpylite.physics._model.model_fields import DERIVED

# MJX prints that it cannot import Warp, which we do not use.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
if not TYPE_CHECKING:  # Its own functions, even while `interop.mjx.redirect` stands in for them.
    mjx = SimpleNamespace(**vars(mjx))


def put(mj: mujoco.MjModel, varied: Arrays) -> tuple[mjx.Model, mjx.Data]:
    """MJX's model with the fields in `varied` replaced, and its default data."""
    mj = copy.copy(mj)
    if mj.opt.solver == mujoco.mjtSolver.mjSOL_PGS:
        mj.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    if "dof_frictionloss" in varied:
        # MJX gives a constraint only to the joints that have friction when it takes the model.
        mj.dof_frictionloss[:] = 1
        floor = jnp.maximum(varied["dof_frictionloss"], mujoco.mjMINVAL)
        varied = {**varied, "dof_frictionloss": floor}
    if (shares := varied.get("body_gravcomp")) is not None:
        mj.flg_gravcomp = True  # MuJoCo sets this if any is positive. Zero keeps its slope.
        varied = {**varied, "body_gravcomp": shares * ((shares > 0).any() | (shares >= 0).all())}

    with jax.ensure_compile_time_eval():
        placed = mjx.put_model(mj, impl="jax"), mjx.make_data(mj, impl="jax")
    # By way of NumPy, so that the arrays are not tied to the first device.
    model, data = jax.tree.map(lambda x: jnp.asarray(np.asarray(x)), placed)
    model = model.tree_replace(varied)
    # The places and sizes of geoms and sites count only where a tendon or an actuator uses them.
    on_joints = np.all(mj.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)
    sources = DERIVED["dof_M0" if on_joints and not mj.ntendon else "actuator_acc0"]
    return (model if sources.isdisjoint(varied) else _with_constants(mj, model, data)), data


def _with_constants(mj: mujoco.MjModel, model: mjx.Model, data: mjx.Data) -> mjx.Model:
    """Recompute what `mj_setConst` derives from the masses and the rest pose, and MJX reads."""
    data = data.replace(qpos=model.qpos0)
    for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.crb, mjx.tendon_armature):
        data = stage(model, data)
    data = mjx.transmission(model, data)
    factor = jax.scipy.linalg.cho_factor(mjx.full_m(model, data))
    inverse = jax.scipy.linalg.cho_solve(factor, jnp.eye(mj.nv))

    def weights(jacobian: Array) -> Array:
        return ((jacobian @ inverse) * jacobian).sum(-1)

    def body_weights(position: Array, body: Array) -> Array:
        return jnp.stack([weights(j.T).mean() for j in mjx.jac(model, data, position, body)])

    body = jax.vmap(body_weights)(data.xipos, jnp.arange(mj.nbody))
    # MuJoCo has its own rule for a body that only slides, along the axes.
    sliding = mj.body_simple == 2
    by_mass = 1 / jnp.maximum(model.body_mass, mujoco.mjMINVAL)
    body = jnp.where(sliding[:, None], by_mass[:, None] * np.array([1, 0]), body)

    # The three translations of a free joint share one weight, as do the rotations of any joint.
    group = mj.dof_jntid * 2 + (np.arange(mj.nv) - mj.jnt_dofadr[mj.dof_jntid]) // 3
    same = group[:, None] == group
    dof = (same / same.sum(1, keepdims=True)) @ jnp.diag(inverse)
    dof = jnp.where(sliding[mj.dof_bodyid], by_mass[mj.dof_bodyid], dof)

    return model.replace(
        body_subtreemass=subtrees(mj) @ model.body_mass,
        body_invweight0=body,
        dof_invweight0=dof,
        tendon_invweight0=weights(data._impl.ten_J),
        tendon_length0=data.ten_length,
        actuator_acc0=jnp.linalg.norm(data._impl.actuator_moment @ inverse, axis=1),
    )
