"""Keeping down the time that the tests spend compiling, which is most of it. A pytest plugin.

Tests compile much and run little, so XLA makes their machine code in its quickest way. That changes
how floats are rounded, since it fuses no product with a sum. So a test that compares bits with
compiled arithmetic, that is about XLA itself, or that runs for long, has `@pytest.mark.optimized`,
and gets the code that users get.
"""

import os
import tempfile

import jax
import pytest

from jumpylite import envs

_OPTIMIZED = "--xla_backend_optimization_level=3 --xla_llvm_disable_expensive_passes=false"
_QUICK = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if jax.__version_info__ < (0, 11):  # XLA's older code generator takes a third of the time.
    _OPTIMIZED += " --xla_cpu_use_fusion_emitters=true"
    _QUICK += " --xla_cpu_use_fusion_emitters=false"
# With this flag, XLA reads the variable again for each program.
_ALWAYS = f"{os.environ.get('XLA_FLAGS', '')} --xla_flags_reset=true"


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="let XLA optimize in every test")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # Workers and subprocesses inherit the run's kernels.
        folder = tempfile.TemporaryDirectory(prefix="kernels", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JUMPYLITE_CACHE"] = folder.name
    os.environ["XLA_FLAGS"] = f"{_ALWAYS} {_OPTIMIZED}"
    jax.config.update("jax_traceback_in_locations_limit", 0)
    if hasattr(config, "cache"):  # The workers share these programs, and so do later runs.
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    optimized = item.config.getoption("optimized") or item.get_closest_marker("optimized")
    flags = f"{_ALWAYS} {_OPTIMIZED if optimized else _QUICK}"
    if os.environ["XLA_FLAGS"] != flags:
        os.environ["XLA_FLAGS"] = flags
        jax.clear_caches()  # Unlike the cache on disk, these do not tell the two kinds apart.


@pytest.fixture
def own_kernels(tmp_path, monkeypatch):
    """An empty cache, at this path. A test that patches the equations must not share the run's."""
    monkeypatch.setenv("JUMPYLITE_CACHE", os.fspath(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture(scope="session", autouse=True)
def _models_of_the_tasks():
    """Kernels go with their model. Hold those of the tasks, so that each is compiled once."""
    names = [name for name in envs.names() if name != "pendulum"]
    return [envs.get_environment(name, backend="mujoco").sys._model.shelf for name in names]
