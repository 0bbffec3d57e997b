import ctypes.util
import gc
import os
import sys

# These are read when the libraries are first imported.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # By default, onnxruntime reports to Microsoft.
if sys.platform == "linux" and ctypes.util.find_library("OSMesa"):
    os.environ.setdefault("MUJOCO_GL", "osmesa")

import jax
import pytest

from tests.modes import Mode

pytest_plugins = ["tests.compiling", "tests.needs"]

# Importing and tracing make objects by the million, and few of them are garbage.
gc.set_threshold(100_000)


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Hide what earlier modules left in JAX's caches, or each full collection takes seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def x64():
    """Run the test in 64-bit, in both modes."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(params=["x32", "x64"])
def width(request):
    """Run the test with `jax_enable_x64` off and on."""
    if request.param == "x64":
        request.getfixturevalue("x64")
    return request.param


@pytest.fixture(params=Mode.NAMES)
def mode(request):
    """Run the test in NumPy, in eager JAX, under `jit` and under a bare `vmap`."""
    return Mode(request.param)
