"""Pictures of states, drawn by MuJoCo's renderer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

import jumpylite as jp
from jumpylite._util.checks import MAX_BYTES, flag, positive_int
from jumpylite._util.types import PyTree, Shape
from jumpylite.physics._model.system import System
from jumpylite.physics._render import opengl

_MAX_SIDE = 4096
# What decides where things are, and how many axes each has in one simulation.
_POSE = {"qpos": 1, "mocap_pos": 2, "mocap_quat": 2}
VIEW_SETTINGS = [name for name in dir(mujoco.MjvCamera) if not name.startswith("_")]

Camera = str | int | Mapping[str, Any] | None


def render(
    sys: System,
    states: PyTree,
    height: int = 480,
    width: int = 480,
    camera: Camera = None,
    member: int | None = None,
    *,
    depth: bool = False,
    visual_options: Mapping[int, bool] | None = None,
) -> np.ndarray:
    """Draw `states` of the model `sys`. The arguments are those of `PipelineEnv.render`.

    A field of `sys` may have the leading axes of the states, or only their batch's, and then each
    frame is drawn with its own model.
    """
    height, width = positive_int("height", height), positive_int("width", width)
    poses = _poses(states, member)
    times = poses["qpos"].shape[:-1]
    if poses["qpos"].shape[-1] != sys.nq:
        raise ValueError(
            f"These states have {poses['qpos'].shape[-1]} joint positions, and this env's have "
            f"{sys.nq}. Render them with the env that made them."
        )
    depth = flag("depth", depth)
    size = math.prod(times) * height * width * (4 if depth else 3)
    if size > MAX_BYTES or max(height, width) > _MAX_SIDE:
        raise ValueError(
            f"{math.prod(times)} frames of {width} x {height} take {size / 2**30:.1f} GiB. One "
            f"call draws at most {MAX_BYTES >> 30} GiB and {_MAX_SIDE} pixels a side: use a "
            "smaller size, or fewer states."
        )
    options = mujoco.MjvOption()
    for option, value in (visual_options or {}).items():
        if isinstance(option, str) or int(option) not in range(len(options.flags)):
            raise ValueError(f"visual_options takes mujoco.mjtVisFlag values, got {option!r}.")
        options.flags[int(option)] = flag("A visual option", value)
    viewport = mujoco.MjrRect(0, 0, width, height)
    shape = (*times, height, width)
    frames = np.empty(shape, np.float32) if depth else np.empty((*shape, 3), np.uint8)

    for mj, moments in _models(sys, times, member):
        mj.vis.global_.offheight, mj.vis.global_.offwidth = height, width
        view, follows = view_for(mj, camera)
        options.geomgroup = groups_for(mj)
        data, scene = mujoco.MjData(mj), mujoco.MjvScene(mj, maxgeom=mj.ngeom + 10_000)
        with opengl.context(width, height):
            painter = mujoco.MjrContext(mj, mujoco.mjtFontScale.mjFONTSCALE_100)
            try:
                mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, painter)
                for time in moments:
                    for name, values in poses.items():
                        getattr(data, name)[:] = values[time]
                    mujoco.mj_fwdPosition(mj, data)
                    view.lookat[:follows] = data.subtree_com[max(view.trackbodyid, 0), :follows]
                    mujoco.mjv_updateScene(
                        mj, data, options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene
                    )
                    mujoco.mjr_render(viewport, scene, painter)
                    buffers = (None, frames[time]) if depth else (frames[time], None)
                    mujoco.mjr_readPixels(*buffers, viewport, painter)
                    frames[time] = frames[time][::-1]  # OpenGL's first row is the bottom one.
            finally:
                painter.free()
    return frames


def _models(
    sys: System, times: Shape, member: int | None
) -> Iterator[tuple[mujoco.MjModel, list[Shape]]]:
    """For each run of frames that share a model, a copy of that model and the frames' indices."""
    leaves: dict[str, PyTree] = {}
    for field, whole in sys._varied.items():
        value, own = np.asarray(jp.to_numpy(whole)), sys._shape_of(field)
        axes = value.shape[: value.ndim - len(own)]
        if axes and member is not None and member in range(-axes[-1], axes[-1]):
            value = value.take(member, axis=len(axes) - 1)
        if value.shape not in (own, (*times, *own)):
            raise ValueError(
                f"sys.{field} has the leading axes {axes}, which these states do not have. Pass "
                "the states of the whole batch and member=0, or the model of one env."
            )
        leaves[field] = np.broadcast_to(value, (*times, *own))

    def contents(time: Shape) -> list[bytes]:
        return [value[time].tobytes() for value in leaves.values()]

    for _, run in itertools.groupby(np.ndindex(times), contents):
        moments = list(run)
        one = sys._with_leaves({field: value[moments[0]] for field, value in leaves.items()})
        yield one.mj_model, moments


def _poses(states: PyTree, member: int | None) -> dict[str, np.ndarray]:
    """The pose fields of one simulation, with at most a time axis in front."""
    if type(states) in (list, tuple):
        each = [_poses(state, member) for state in states]
        if not each:
            raise ValueError("There are no states to render.")
        poses = {name: np.stack([pose[name] for pose in each]) for name in each[0]}
    else:
        data = getattr(states, "pipeline_state", getattr(states, "data", states))
        if not hasattr(data, "qpos"):
            raise TypeError(
                "render takes a state, a list of states or states stacked in time, "
                f"got a {type(states).__name__}."
            )
        poses = {n: np.asarray(jp.to_numpy(getattr(data, n))) for n in _POSE if hasattr(data, n)}
        if member is not None:
            size = poses["qpos"].shape[-2] if poses["qpos"].ndim > 1 else 0
            if member not in range(-size, size):
                batch = f"a batch of {size}" if size else "states that are not batched"
                raise ValueError(f"There is no member {member!r} in {batch}.")
            poses = {name: x.take(member, axis=-1 - _POSE[name]) for name, x in poses.items()}
    if poses["qpos"].ndim > 2:
        raise ValueError(
            f"These states have the leading axes {poses['qpos'].shape[:-1]}, time and a batch. "
            "Choose the env to draw with member=0."
        )
    return poses


def groups_for(mj: mujoco.MjModel) -> np.ndarray:
    """A flag for each group of geoms that is drawn.

    MuJoCo hides the groups from 3 on, where models keep the shapes that collide. Those are drawn
    too if nothing that moves would show without them.
    """
    shown = np.array(mujoco.MjvOption().geomgroup)
    moving = mj.geom_group[mj.body_weldid[mj.geom_bodyid] > 0].clip(0, len(shown) - 1)
    if not shown[moving].any():
        shown[moving] = 1
    return shown


def view_for(mj: mujoco.MjModel, camera: Camera) -> tuple[mujoco.MjvCamera, int]:
    """The camera, and along how many axes it follows the body."""
    view = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(mj, view)
    names = [mj.camera(index).name for index in range(mj.ncam)]
    if camera is None and "track" in names:
        camera = "track"
    if camera is None or camera == -1:
        camera = {}
    if isinstance(camera, Mapping):
        for name, value in camera.items():
            if name not in VIEW_SETTINGS:
                raise ValueError(f"A camera has no {name!r}. It has {', '.join(VIEW_SETTINGS)}.")
            setattr(view, name, value)
        if view.type == mujoco.mjtCamera.mjCAMERA_FIXED:
            return view_for(mj, view.fixedcamid)
        tracks = view.type == mujoco.mjtCamera.mjCAMERA_TRACKING
        if not tracks and view.type != mujoco.mjtCamera.mjCAMERA_FREE:
            raise ValueError(f"A camera's type is free, tracking or fixed, got {view.type}.")
        if view.trackbodyid >= mj.nbody or (tracks and view.trackbodyid < 0):
            raise ValueError(
                f"trackbodyid must be from 0 to {mj.nbody - 1}, got {view.trackbodyid}."
            )
        if tracks:
            return view, 3
        travels = np.isin(mj.jnt_type, (mujoco.mjtJoint.mjJNT_FREE, mujoco.mjtJoint.mjJNT_SLIDE))
        return view, 2 if (travels & ~mj.jnt_limited.astype(bool)).any() else 0
    if camera not in names and camera not in range(mj.ncam):
        raise ValueError(f"The model has no camera {camera!r}. Its cameras are {names}.")
    view.type = mujoco.mjtCamera.mjCAMERA_FIXED
    view.fixedcamid = names.index(camera) if isinstance(camera, str) else camera
    return view, 0
