import ctypes.util
import os
import sys

# Both are read when the libraries are first imported.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
if sys.platform == "linux" and ctypes.util.find_library("OSMesa"):
    os.environ.setdefault("MUJOCO_GL", "osmesa")

import jax
import pytest

from tests.modes import Mode

pytest_plugins = ["tests.needs"]


@pytest.fixture
def x64():
    """Run the test in 64-bit, in both modes."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(params=Mode.NAMES)
def mode(request):
    """Run the test in NumPy, in eager JAX, under `jit` and under a bare `vmap`."""
    return Mode(request.param)
