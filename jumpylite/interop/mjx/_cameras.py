"""Where the cameras are. No engine needs that, so it is worked out from the bodies."""

import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite import math, physics
from jumpylite._util.types import Array, Arrays

_Mode = mujoco.mjtCamLight


def cameras(mj: mujoco.MjModel, state: physics.State) -> Arrays:
    """`cam_xpos` and `cam_xmat`, as in `mj_camlight`."""
    pos, mat = zip(*(_camera(mj, state, camera) for camera in range(mj.ncam)), strict=True)
    return {"cam_xpos": jnp.stack(pos), "cam_xmat": jnp.stack(mat)}


def _camera(mj: mujoco.MjModel, state: physics.State, camera: int) -> tuple[Array, Array]:
    body, target = mj.cam_bodyid[camera], mj.cam_targetbodyid[camera]
    mode, still = _Mode(mj.cam_mode[camera]), jnp.asarray(mj.cam_mat0[camera].reshape(3, 3), float)
    if mode == _Mode.mjCAMLIGHT_TRACK:
        return state.xpos[body] + mj.cam_pos0[camera], still
    if mode == _Mode.mjCAMLIGHT_TRACKCOM:
        return state.subtree_com[body] + mj.cam_poscom0[camera], still
    turn, own = math.quat_to_3x3(state.xquat[body]), np.zeros(9)
    pos = state.xpos[body] + (turn * mj.cam_pos[camera]).sum(-1)
    if mode == _Mode.mjCAMLIGHT_FIXED or target < 0:
        mujoco.mju_quat2Mat(own, mj.cam_quat[camera])
        return pos, (turn[..., None] * own.reshape(3, 3)).sum(1)
    aims = state.xpos if mode == _Mode.mjCAMLIGHT_TARGETBODY else state.subtree_com
    back = _unit(pos - aims[target])
    right = _unit(jnp.cross(np.array([0.0, 0.0, 1.0]), back))
    return pos, jnp.stack([right, _unit(jnp.cross(back, right)), back], axis=1)


def _unit(v: Array) -> Array:
    """As in MuJoCo, the x axis if `v` has no direction."""
    v = jnp.where((v * v).sum() < mujoco.mjMINVAL**2, np.array([1.0, 0.0, 0.0]), v)
    return v / jnp.linalg.norm(v)
