"""The site builds without a warning, and its reference has every public name."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import jumpylite

ROOT = Path(__file__).parent.parent


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_") and found.name != "tests":
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def inventory(site):
    """The dotted name of each thing that the site describes, from Sphinx's own index."""
    packed = (site / "objects.inv").read_bytes().split(b"\n", 4)[4]
    return {line.split()[0] for line in zlib.decompress(packed).decode().splitlines()}


@pytest.mark.slow
@pytest.mark.needs("sphinx")
def test_the_reference_has_every_public_name(tmp_path):
    build = ["sphinx", "--quiet", "--fail-on-warning", "--conf-dir", "docs", ".", tmp_path]
    subprocess.run([sys.executable, "-m", *build], cwd=ROOT, check=True)
    described = inventory(tmp_path)
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in public_modules(jumpylite)
        for name in getattr(module, "__all__", ())
    }
    assert {"jumpylite.sin", "jumpylite.envs.Hopper", "jumpylite.interop.brax.adapt"} <= set(public)
    # A class that two modules offer is described once.
    classes = {
        value for name, value in public.items() if name in described and inspect.isclass(value)
    }
    missing = [
        name
        for name, value in public.items()
        if name not in described and not (inspect.isclass(value) and value in classes)
    ]
    assert not missing, "Add these to docs/reference.md."
