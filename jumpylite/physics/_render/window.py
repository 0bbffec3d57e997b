"""States in the window of MuJoCo's own viewer."""

from __future__ import annotations

import contextlib
import importlib
import sys as python
import threading
import warnings
from collections.abc import Iterator

import mujoco
import numpy as np

from jumpylite._util.types import PyTree
from jumpylite.physics._model.model_fields import DERIVED, VARIABLE
from jumpylite.physics._model.system import System
from jumpylite.physics._render.pictures import VIEW_SETTINGS, Camera, groups_for, view_for

_SHOWN = ("time", "qpos", "qvel", "act", "mocap_pos", "mocap_quat", "eq_active")


class Window:
    """A viewer that only shows: what its controls change has no effect on the states."""

    def __init__(self, sys: System, camera: Camera) -> None:
        self._mj = sys.replace().mj_model
        self._data = mujoco.MjData(self._mj)
        view, self._follows = view_for(self._mj, camera)
        self._viewer = importlib.import_module("mujoco.viewer").launch_passive(
            self._mj, self._data, show_left_ui=False, show_right_ui=False
        )
        with self._viewer.lock():
            self._viewer.opt.geomgroup = groups_for(self._mj)
            for name in VIEW_SETTINGS:
                setattr(self._viewer.cam, name, getattr(view, name))

    @staticmethod
    def obstacle() -> str | None:
        """Why no window can open, or None. The viewer itself would hang, or end the process."""
        if python.platform == "darwin":  # There only mjpython's own thread may try.
            return None
        with warnings.catch_warnings(record=True, action="always") as complaints:
            glfw = importlib.import_module("glfw")
            if opened := glfw.init():
                glfw.window_hint(glfw.VISIBLE, False)
                opened = bool(glfw.create_window(1, 1, "", None, None))
                glfw.terminate()
        return None if opened else " ".join(str(x.message) for x in complaints) or "GLFW failed"

    @classmethod
    @contextlib.contextmanager
    def opened(cls, sys: System, camera: Camera = None) -> Iterator[Window]:
        """A window on the model `sys`, which closes with the block."""
        others = set(threading.enumerate())
        window = cls(sys, camera)
        own = set(threading.enumerate()) - others
        try:
            yield window
        finally:
            window._viewer.close()
            for thread in own:  # If Python ended first, it would take OpenGL from beneath them.
                thread.join()

    def is_open(self) -> bool:
        return self._viewer.is_running()

    def change_model(self, sys: System) -> None:
        """Show a model that differs from the first only in fields that can vary."""
        new = sys.mj_model
        with self._viewer.lock():
            for field in {*VARIABLE, *DERIVED} - {"opt.gravity"}:
                setattr(self._mj, field, getattr(new, field))

    def show(self, state: PyTree) -> None:
        """Draw the physics state of one simulation."""
        with self._viewer.lock():
            for name in _SHOWN:
                if hasattr(state, name):
                    setattr(self._data, name, np.asarray(getattr(state, name)))
            mujoco.mj_forward(self._mj, self._data)
            camera, axes = self._viewer.cam, self._follows
            camera.lookat[:axes] = self._data.subtree_com[max(camera.trackbodyid, 0), :axes]
        self._viewer.sync()
