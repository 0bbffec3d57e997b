"""The model files that a sweep's options name, carried to workers that lack them."""

import contextlib
import functools
import inspect
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import mujoco

from jumpylite._util.files import MODEL_SUFFIXES
from jumpylite.rollouts._sweeps.ranges import leaves, replaced

# The start of an attribute that holds an absolute path, such as meshdir="/data".
_ABSOLUTE = re.compile(rb"""\b(?:file\w*|\w+dir)\s*=\s*["'](?=/)""")


class ModelFiles:
    """Each model among the options and the defaults of `make_env`, with all that it refers to."""

    def __init__(self, make_env: Callable, settings: Iterable[dict[str, Any]]) -> None:
        self._cwd, self._defaults = Path.cwd(), {}
        with contextlib.suppress(ValueError):  # Some callables have no signature.
            parameters = inspect.signature(make_env).parameters.values()
            self._defaults = {p.name: p.default for p in parameters if _name(p.default)}
        if _name(model := getattr(make_env, "xml_file", None)):  # A `Task` sets its default so.
            self._defaults["xml_file"] = model
        names = {_name(x) for setting in settings for x in leaves(self._defaults | setting)}
        self._paths = {
            name: Path(name).expanduser()
            for name in names
            if os.path.isfile(os.path.expanduser(name))
        }
        read = functools.cache(Path.read_bytes)  # Models often share their meshes.
        self._files = {
            name: {file: read(file) for file in _with_dependencies(path)}
            for name, path in self._paths.items()
        }

    @contextlib.contextmanager
    def provided(self, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the options with which this process reads the same models as the sweep's caller."""
        names = {_name(x) for x in leaves(self._defaults | options)} & self._files.keys()
        files = {file: data for name in names for file, data in self._files[name].items()}
        if all(os.path.isfile(file) and file.read_bytes() == data for file, data in files.items()):
            yield options
            return
        with tempfile.TemporaryDirectory() as root:

            def copy_of(path: Path) -> Path:
                return Path(root, *(self._cwd / path).parts[1:])

            def moved(value: Any) -> object:
                # A relative path stays as it is spelt: a bare name may mean a stock model.
                if _name(value) not in names or not self._paths[_name(value)].is_absolute():
                    return value
                path = copy_of(self._paths[_name(value)])
                return str(path) if isinstance(value, str) else path

            copy_of(self._cwd).mkdir(parents=True, exist_ok=True)
            for file, data in files.items():
                copy_of(file).parent.mkdir(parents=True, exist_ok=True)
                if file.suffix.lower() in MODEL_SUFFIXES:
                    data = _ABSOLUTE.sub(lambda start: start[0] + os.fsencode(root), data)
                copy_of(file).write_bytes(data)
            defaults = {name: x for name, x in self._defaults.items() if moved(x) is not x}
            is_relative = any(not self._paths[name].is_absolute() for name in names)
            with contextlib.chdir(copy_of(self._cwd) if is_relative else "."):
                yield replaced(defaults | options, moved)

    def at_home(self, options: dict[str, Any], recorded: dict[str, Any]) -> dict[str, Any]:
        """What was `recorded` of an env with these `options`, with the caller's paths of models."""

        def placed(value: object) -> object:
            path = self._paths.get(_name(value))
            return os.path.abspath(self._cwd / path) if path else value

        models = {name for name, x in recorded.items() if any(map(_name, leaves({name: x})))}
        others = {name: x for name, x in recorded.items() if name not in models}
        return others | replaced({name: options[name] for name in models & options.keys()}, placed)


def _name(value: object) -> str:
    """The path that `value` spells, if it may be a model's, or else ''."""
    name = os.fsdecode(value) if isinstance(value, (str, os.PathLike)) else ""
    return name if name.lower().endswith(MODEL_SUFFIXES) else ""


def _with_dependencies(path: Path) -> list[Path]:
    try:
        names = mujoco.mju_getXMLDependencies(str(path))
    except (mujoco.FatalError, ValueError):  # The run that loads it will say what is wrong.
        names = []
    return [file for file in {path, *map(Path, names)} if file.is_file()]
