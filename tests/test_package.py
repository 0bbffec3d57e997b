"""The package as users install it."""

import email
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ["jumpylite", "envs", "wrappers", "tests", "pyproject.toml", "README.md", "LICENSE"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel_from_sdist(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=test"]):
        run("git", *author, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("route", [wheel_from_sdist, git_url])
def test_an_install_runs_outside_the_checkout(route, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"

    def skip(folder, names):
        return set(names) - set(SOURCES) if Path(folder) == ROOT else {"__pycache__"}

    shutil.copytree(ROOT, source, symlinks=True, ignore=skip)
    install = [
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
    ]
    run(sys.executable, "-m", *install, route(source))

    (about,) = site.glob("*.dist-info")
    assert {path.name for path in site.iterdir()} == {"bin", "jumpylite", about.name}
    assert (site / "jumpylite/py.typed").exists() and (about / "licenses/LICENSE").exists()
    metadata = email.message_from_string((about / "METADATA").read_text())
    base = {text.split(">")[0] for text in metadata.get_all("Requires-Dist") if "extra" not in text}
    assert base == {
        "numpy",
        "jax",
        "jaxlib",
        "mujoco",
        "mujoco-mjx",
        "llvmlite",
        "gymnasium",
        "rich",
    }

    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": os.fspath(site)}}
    command = site / "bin/jumpylite"
    assert "steps/s" in run(command, "run", "hopper", "--envs", "4", "--steps", "50", **outside)
    assert metadata["Version"] in run(command, "--version", **outside)
