"""The rules that the source keeps as a whole."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "jumpylite"
# Whatever is not named here is the array layer, on top.
LAYERS = [
    {"_checks", "_files", "_kernels", "_noise", "_states", "_types"},
    {"physics"},
    {"protocol"},
    {"wrappers"},
    {"envs"},
    {"rollouts"},
    {"interop"},
    {"cli"},
]


def depth(name):
    return next((index for index, layer in enumerate(LAYERS) if name in layer), -1)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_layer_imports_only_from_above_and_never_from_jaxs_internals():
    seen = set()
    for part in PACKAGE.iterdir():
        for path in [part] if part.suffix == ".py" else part.rglob("*.py"):
            seen.add(part.stem)
            for name in imports(path):
                assert not name.startswith("jax._src"), path
                if name.startswith("jumpylite."):
                    assert depth(name.split(".")[1]) <= depth(part.stem), (path, name)
    assert seen >= set().union(*LAYERS)


@pytest.mark.parametrize(
    "name", ["physics", "wrappers", "envs", "rollouts", "interop.brax", "interop.gymnasium"]
)
def test_public_names_have_docstrings(name):
    module = importlib.import_module(f"jumpylite.{name}")
    for public in (getattr(module, name) for name in module.__all__):
        assert public.__doc__, public
        members = vars(public).items() if inspect.isclass(public) else ()
        for member, value in members:
            if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
                assert inspect.getdoc(getattr(public, member)), (public, member)
