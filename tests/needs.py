"""Leaving out the tests that need what this machine lacks, and saying so. A pytest plugin.

A test that draws with our renderer or MuJoCo's needs no mark. One that draws in another process has
`@pytest.mark.needs("opengl")`, and one for a peer has that package's name.
"""

import collections
import functools
import importlib.util
import shutil
import subprocess
import sys

import mujoco
import pytest

from jumpylite.physics._render import opengl

_DRAW = """
import jumpylite as jp
from jumpylite import envs
env = envs.Pendulum()
env.render(env.reset(jp.random.PRNGKey(0)), 8, 8)
"""
_CURES = {
    "opengl": "they draw pictures, and OpenGL does not start here (apt-get install libosmesa6)",
    "xvfb": "they open a window, and there is no virtual display (apt-get install xvfb)",
    "gymnax": 'gymnax is not installed (pip install ".[gymnax]")',
    "torch": 'PyTorch is not installed (pip install torch==2.13.0 ".[torch]")',
    "tensordict": 'TensorDict is not installed (pip install torch==2.13.0 ".[torch]")',
    "rsl_rl": "rsl_rl is not installed (pip install torch==2.13.0 rsl-rl-lib)",
    "stable_baselines3": 'Stable-Baselines3 is not installed (pip install torch==2.13.0 ".[sb3]")',
    "torchrl": "TorchRL is not installed (pip install torch==2.13.0 torchrl)",
    "sphinx": 'Sphinx is not installed (pip install ".[docs]")',
}
_LEFT_OUT = "left out because "


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        default="",
        help="what tests may not be left out for lacking, such as opengl,gymnax",
    )


@functools.cache
def _is_here(need, root):
    if need == "xvfb":
        return shutil.which("Xvfb") is not None
    if need != "opengl":
        return importlib.util.find_spec(need) is not None
    # In a process of its own, because a driver may end the process that it fails in.
    result = subprocess.run([sys.executable, "-c", _DRAW], cwd=root, capture_output=True)
    return result.returncode == 0


def _skip_without(need, config):
    if need not in config.getoption("require").split(",") and not _is_here(need, config.rootpath):
        pytest.skip(_LEFT_OUT + _CURES.get(need, f"{need} is not installed (pip install {need})"))


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        _skip_without(mark.args[0], item.config)


@pytest.fixture(scope="session", autouse=True)
def _drawing_needs_opengl(pytestconfig):
    def guarded(real):
        def start(*args, **options):
            _skip_without("opengl", pytestconfig)
            return real(*args, **options)

        return start

    with pytest.MonkeyPatch.context() as patch:
        # MuJoCo has no Renderer if it found no OpenGL.
        for module, name in (opengl, "context"), (mujoco, "Renderer"):
            patch.setattr(module, name, guarded(getattr(module, name, None)), raising=False)
        yield


def pytest_terminal_summary(terminalreporter):
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in collections.Counter(reasons).items():
        if _LEFT_OUT in reason:
            text = f"{count} {'test was' if count == 1 else 'tests were'} "
            terminalreporter.write_line(text + reason[reason.index(_LEFT_OUT) :] + ".", yellow=True)
