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


def without_links(source):
    """Put in each link's place the text file that git leaves where it may not make links."""
    for name in "envs", "wrappers":
        (source / "jumpylite" / name).unlink()
        (source / "jumpylite" / name).write_text(f"../{name}")
    return source


@pytest.fixture
def source(tmp_path):
    def skip(folder, names):
        return set(names) - set(SOURCES) if Path(folder) == ROOT else {"__pycache__"}

    return shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=skip)


@pytest.mark.slow
def test_a_checkout_without_links_imports_its_own_envs(source):
    code = "from jumpylite import envs, wrappers; print(envs.__file__); print(wrappers.__file__)"
    found = run(sys.executable, "-c", code, cwd=without_links(source)).splitlines()
    assert list(map(Path, found)) == [source / x / "__init__.py" for x in ("envs", "wrappers")]


@pytest.mark.slow
@pytest.mark.parametrize("route", [wheel_from_sdist, git_url, without_links])
def test_an_install_runs_outside_the_checkout(route, source, tmp_path):
    site = tmp_path / "site"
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
        "optax",
        "rich",
    }

    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": os.fspath(site)}}
    command = site / "bin/jumpylite"
    assert "steps/s" in run(command, "run", "hopper", "--envs", "4", "--steps", "50", **outside)
    assert metadata["Version"] in run(command, "--version", **outside)
