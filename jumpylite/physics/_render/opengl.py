"""An OpenGL context to draw in, with or without a screen."""

import contextlib
import ctypes.util
import importlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def context(width: int, height: int) -> Iterator[None]:
    """Make an offscreen context current in this thread."""
    try:
        made = importlib.import_module(_provider()).GLContext(width, height)
        made.make_current()
    # Without their library, the providers fail in many ways, AttributeError among them.
    except Exception as error:
        raise RuntimeError(
            "Rendering needs OpenGL, and none could be started. On Debian or Ubuntu, run "
            "`apt-get install libosmesa6`; with a GPU, install libegl1 and set MUJOCO_GL=egl. "
            f"MUJOCO_GL is {os.environ.get('MUJOCO_GL', 'not set')}, and the cause was: {error}"
        ) from error
    try:
        yield
    finally:
        made.free()


def _provider() -> str:
    # MuJoCo reads MUJOCO_GL when it is imported, and otherwise opens a hidden window.
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    if chosen in ("egl", "osmesa"):
        return f"mujoco.{chosen}"
    if chosen or sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        return "mujoco"
    return "mujoco.osmesa" if ctypes.util.find_library("OSMesa") else "mujoco.egl"
