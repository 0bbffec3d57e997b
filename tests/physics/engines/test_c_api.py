"""MuJoCo's C library: where it is found, and how its functions are declared."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import mujoco
import pytest

from jumpylite.physics._engines.mujoco import c_api

PACKAGE = Path(mujoco.__file__).parent
NUMBERS = {"int": ctypes.c_int, "mjtSize": ctypes.c_int64, "void": None}


def declared(text):
    """A type in the header, as ctypes has it. All pointers are alike."""
    return "pointer" if "*" in text or "mjf" in text else NUMBERS[text.split()[0]]


def ours(kind):
    return kind if kind in NUMBERS.values() else "pointer"


@pytest.mark.parametrize("name", c_api.SIGNATURES)
def test_a_function_is_declared_as_in_the_header(name):
    # pip's headers are in the package, and conda's in the environment.
    paths = [path for top in (PACKAGE, sys.prefix) for path in Path(top).glob("include/mujoco/*.h")]
    headers = "".join(path.read_text(encoding="utf-8") for path in paths)
    assert "typedef int64_t mjtSize" in headers
    result, arguments = re.search(rf"MJAPI ([\w *]+) {name}\(([^)]*)\)", headers).groups()
    function = getattr(c_api.library(), name)
    assert ours(function.restype) == declared(result)
    assert list(map(ours, function.argtypes)) == list(map(declared, arguments.split(",")))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It relies on LD_LIBRARY_PATH.")
def test_contact_forces_with_the_library_outside_the_package(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "mujoco", ignore=shutil.ignore_patterns("studio", "mjx"))
    (tmp_path / "lib").mkdir()
    for library in tmp_path.glob("mujoco/libmujoco.*"):
        library.rename(tmp_path / "lib" / library.name)
    code = """
import mujoco, jumpylite as jp
from jumpylite import envs
env = envs.get_environment("ant", backend="mujoco")
state = env.reset(jp.random.PRNGKey(0))
for _ in range(20):
    state = env.step(state, jp.zeros(8))
print(mujoco.__file__, state.pipeline_state.cfrc_ext[:, 5].sum() > 1)
"""
    paths = os.pathsep.join(map(str, [tmp_path, Path(__file__).parents[3]]))
    environ = os.environ | {"PYTHONPATH": paths, "LD_LIBRARY_PATH": str(tmp_path / "lib")}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environ, capture_output=True, text=True
    )
    assert result.stdout.split() == [str(tmp_path / "mujoco" / "__init__.py"), "True"], (
        result.stderr
    )
