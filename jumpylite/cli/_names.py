"""NAME: a registered env, `playground:NAME`, `module:Class` or `file.py:Class`."""

import importlib
import importlib.util
import os
import shlex
import sys
from pathlib import Path
from types import ModuleType

from jumpylite import envs
from jumpylite._util.checks import suggestion
from jumpylite.cli import _playground
from jumpylite.cli._arguments import is_model


def register(name: str) -> None:
    """If `name` says where an env is, import it and register it as `name`."""
    if name in envs.names():
        return
    if is_model(name):
        raise ValueError(
            f"{name} is a model, and an env also needs a start, an observation and a reward. In a "
            f"file such as my_task.py, write a class MyTask(envs.Task) with xml_file = {name!r}, "
            "frame_skip and the methods start, observe and rewards, and name it as "
            "my_task.py:MyTask. For a changed copy of a stock task's model, name that task and "
            f"add --set {shlex.quote(f'xml_file={name}')}"
        )
    if name.endswith(".py"):
        raise ValueError(f"Say which env of that file you mean, as in {name}:MyEnv.")
    if ":" not in name:
        return
    source, _, attribute = name.rpartition(":")
    is_file = source.endswith(".py")
    if not attribute or not (is_file or all(map(str.isidentifier, source.split(".")))):
        raise ValueError(f"Name an env of your own as module:Class or file.py:Class, got {name!r}.")
    if source == "playground" and not _is_users_own(source, attribute):
        return envs.register_environment(name, _playground.maker(attribute))
    module = _import_file(Path(source).expanduser()) if is_file else _import_module(source)
    if not hasattr(module, attribute):
        raise ValueError(f"{source} has no {attribute!r}.{suggestion(attribute, vars(module))}")
    if not callable(make := getattr(module, attribute)):
        raise TypeError(
            f"{name} is of the type {type(make).__name__}. Name an env's class, or a function "
            "that makes the env."
        )
    envs.register_environment(name, make)


def _is_users_own(module: str, attribute: str) -> bool:
    """Whether a module of the user's has this name. Their `playground` goes before MuJoCo's."""
    _search_first(os.getcwd())
    return bool(importlib.util.find_spec(module)) and hasattr(_import_module(module), attribute)


def _import_module(name: str) -> ModuleType:
    _search_first(os.getcwd())  # As `python -m` does.
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    path = path.resolve()
    _search_first(str(path.parent))  # As for a script, so that it can import its neighbours.
    name = path.stem.replace(".", "_")
    while name in sys.modules:  # A file called `random.py` must not displace Python's.
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)
