import ctypes.util
import gc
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


def pytest_configure(config):
    """Keep XLA's programs in pytest's cache. To compile them takes half the time of the tests."""
    if hasattr(config, "cache"):
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
