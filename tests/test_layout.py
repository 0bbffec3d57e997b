"""The rules that the source keeps as a whole."""

import ast
import fnmatch
import functools
import graphlib
import importlib
import inspect
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "jumpylite"
# From the top down. Each entry is a package or a module, less the leading `jumpylite.`.
LAYERS = [
    {"_util"},
    {"jumpylite", "_core", "lax", "random", "nn", "math", "linalg", "fft", "jumpy"},
    {"_xla"},
    {"physics._compiler"},
    {"physics._model"},
    {"physics._equations"},
    {"physics._engines"},
    {"physics._render"},
    {"physics"},
    {"_env", "protocol", "base"},
    {"wrappers"},
    {"envs"},
    {"rollouts"},
    {"training"},
    {"interop._shared"},
    {"interop"},
    {"cli", "__main__"},
]


def modules():
    """The syntax tree of each module, by its dotted name."""
    found = {}
    for folder in "jumpylite", "envs", "wrappers":
        for path in (PACKAGE.parent / folder).rglob("*.py"):
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            name = "jumpylite." * (folder != "jumpylite") + ".".join(parts)
            found[name.removesuffix(".__init__")] = ast.parse(path.read_text(encoding="utf-8"))
    return found


MODULES = modules()


def imported_names(node):
    """What is imported at any depth, or named in a string as `import_module` takes it.

    A `*` stands for the part of an f-string that varies.
    """
    match node:
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            assert not node.level, "Import by the full name, which starts with `jumpylite.`."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        case ast.Constant(str(text)) if text.startswith("jumpylite.") and text in MODULES:
            yield text
        case ast.JoinedStr([ast.Constant(str(text)), *_]) if text.startswith("jumpylite."):
            yield "".join(x.value if isinstance(x, ast.Constant) else "*" for x in node.values)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from imported_names(child)


@functools.cache
def imported_modules(tree):
    """The modules of ours that `tree` imports, or imports from."""
    ours = [name for name in imported_names(tree) if name.startswith("jumpylite")]
    return [
        module for name in ours for module in matching(name) or matching(name.rpartition(".")[0])
    ]


def matching(pattern):
    return fnmatch.filter(MODULES, pattern) if "*" in pattern else [pattern] * (pattern in MODULES)


def test_hidden_imports_are_seen():
    source = """def f(name):
        from jumpylite.cli import _output, main
        import_module("jumpylite.rollouts")
        import_module(f"jumpylite.cli._sw{name}")"""
    expected = ["cli._output", "cli", "rollouts", "cli._sweep"]
    assert list(imported_modules(ast.parse(source))) == [f"jumpylite.{x}" for x in expected]


def layer(module):
    """The index of the layer that names the module, or its nearest package but `jumpylite`."""
    name = module.removeprefix("jumpylite.")
    while not (found := [index for index, names in enumerate(LAYERS) if name in names]):
        name, dot, _ = name.rpartition(".")
        assert dot, f"{module} is in no layer."
    return found[0]


def test_a_layer_imports_only_from_above_and_never_from_jaxs_internals():
    for module, tree in MODULES.items():
        assert not any(name.startswith("jax._src") for name in imported_names(tree)), module
        for other in imported_modules(tree):
            assert layer(other) <= layer(module), (module, other)
    assert {name.removeprefix("jumpylite.") for name in MODULES} >= set().union(*LAYERS)


def test_the_compiler_knows_no_physics():
    for module, tree in MODULES.items():
        if module.startswith("jumpylite.physics._compiler"):
            assert not any(name.startswith("mujoco") for name in imported_names(tree)), module


def test_no_private_module_lies_loose_beside_public_ones():
    packages = {name.rpartition(".")[0] for name in MODULES}
    for package in packages:
        names = [name.rpartition(".") for name in MODULES.keys() - packages]
        names = [parts for parts in names if parts[2] != "__main__"]  # Python fixes its place.
        assert len({name[0] == "_" for parent, _, name in names if parent == package}) < 2, package
    for package in "jumpylite.physics", "jumpylite.interop", "jumpylite.rollouts":
        assert all(name in packages for name in MODULES if name.rpartition(".")[0] == package)


def test_the_tests_mirror_the_source():
    tests = Path(__file__).parent
    for package in PACKAGE, PACKAGE / "physics", PACKAGE / "interop", PACKAGE / "rollouts":
        folders = {path.parent.name.lstrip("_") for path in package.glob("*/__init__.py")}
        mirror = tests / package.relative_to(PACKAGE)
        assert {path.parent.name for path in mirror.glob("*/test_*.py")} <= folders


def test_no_imports_form_a_cycle():
    # Nothing can import a `__main__`, though the pattern of an f-string may fit its name.
    names = {name for name in MODULES if not name.endswith(".__main__")}
    graph = {name: set(imported_modules(MODULES[name])) & names - {name} for name in names}
    graphlib.TopologicalSorter(graph).prepare()  # Its error lists the modules of a cycle.


def test_no_package_imports_the_private_modules_of_another():
    # The private packages of `jumpylite` itself, such as `_util`, serve all of its packages.
    found = []
    for module, tree in MODULES.items():
        for other in imported_modules(tree):
            owner = other.partition("._")[0]
            if owner != other and not f"{module}.".startswith(f"{owner}."):
                found.append(f"{module} imports {other}")
    assert not found


def annotations(tree):
    """The annotation of each parameter, result and variable, as text."""
    for node in ast.walk(tree):
        if found := getattr(node, "annotation", None) or getattr(node, "returns", None):
            yield ast.unparse(found).strip("'").removeprefix("typing.")


def test_few_annotations_outside_the_array_core_are_a_bare_any():
    trees = [tree for name, tree in MODULES.items() if not name.startswith("jumpylite._core")]
    found = [text for tree in trees for text in annotations(tree)]
    assert found.count("Any") / len(found) < 0.1


def test_every_package_is_installed():
    settings = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())
    packages = {name.rpartition(".")[0] for name in MODULES} - {""}
    assert packages <= set(settings["tool"]["setuptools"]["packages"])


PUBLIC = ["nn", "math", "base", "physics", "wrappers", "envs", "rollouts", "training"]
PUBLIC += ["interop.mjx", "interop.mujoco", "interop.sb3", "interop.torch"]


@pytest.mark.parametrize(
    "name", [*PUBLIC, "interop.brax", "interop.gymnasium", "interop.gymnax", "interop.playground"]
)
def test_public_names_have_docstrings(name):
    module = importlib.import_module(f"jumpylite.{name}")
    for public in (getattr(module, name) for name in module.__all__):
        assert public.__doc__, public
        members = vars(public).items() if inspect.isclass(public) else ()
        for member, value in members:
            if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
                assert inspect.getdoc(getattr(public, member)), (public, member)
