"""`playground:NAME`: an env from MuJoCo Playground's registry, on our engines."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType

from jumpylite import physics
from jumpylite._util.checks import import_extra, suggestion
from jumpylite._util.types import EnvLike
from jumpylite.interop.playground import adapt

_MENAGERIE = "JUMPYLITE_MENAGERIE"


def maker(name: str) -> Callable[..., EnvLike]:
    """A function that makes the env `name` from its options."""
    known = _registry().ALL_ENVS
    if name not in known:
        raise ValueError(
            f"MuJoCo Playground has no env named {name!r}.{suggestion(name, known)} Its envs are "
            f"{', '.join(known)}."
        )
    return functools.partial(_make, name)


def _make(name: str, /, backend: str = "auto", **options: object) -> EnvLike:
    registry = _registry()
    config = registry.get_default_config(name)
    known, overrides = dict(_flat(config.to_dict())), dict(_flat(options))
    for option in sorted(overrides.keys() - known.keys()):
        raise TypeError(
            f"{name} has no option {option!r}.{suggestion(option, known)} Its options are "
            f"backend, {', '.join(known)}."
        )
    physics.load("<mujoco/>")  # Turns MuJoCo's log file off before Playground loads a model.
    if "impl" in known:  # MJX will not step it, and the default would start Warp.
        overrides.setdefault("impl", "jax")
    with contextlib.redirect_stdout(sys.stderr):
        return adapt(registry.load(name, config, overrides), backend)


def _registry() -> ModuleType:
    with contextlib.redirect_stdout(sys.stderr):  # Standard output is for results.
        playground = import_extra("mujoco_playground", "playground")
    if folder := os.environ.get(_MENAGERIE):
        if not (path := Path(folder).expanduser().absolute()).is_dir():
            raise FileNotFoundError(
                f"{_MENAGERIE} is {folder}, which is not a folder. Name a copy of MuJoCo "
                "Menagerie, or unset it to let Playground download one."
            )
        sys.modules[playground.MjxEnv.__module__].MENAGERIE_PATH = path  # type: ignore[attr-defined]
    return playground.registry


def _flat(options: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """The values in nested dicts, by dotted name."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
