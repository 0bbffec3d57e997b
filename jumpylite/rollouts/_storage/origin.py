"""The name and options of the env that episodes or a policy came from, if they can be known."""

import contextlib
import dataclasses
import functools
import inspect
import math
import numbers
import os
import weakref

import jax
import numpy as np

from jumpylite import envs, wrappers
from jumpylite._core import is_jax
from jumpylite._env.description import (
    changes_no_step,
    declaration,
    describe,
    usual_length,
    varies_the_model,
)
from jumpylite._util.types import EnvLike, Json, PyTree

# Each task that comes with jumpylite has the name of its file, whatever has been registered since.
_STOCK = {
    cls: cls.__module__.rpartition(".")[2]
    for cls in (getattr(envs, name) for name in envs.__all__)
    if isinstance(cls, type) and issubclass(cls, envs.Task | envs.Pendulum) and cls is not envs.Task
}
# By the id of a task that is alive: its options, and the task that they made.
_remade: dict[int, tuple[Json, object]] = {}


def task_name(env: EnvLike) -> str:
    """The name of the stock task beneath the wrappers, or else that of its class."""
    cls = type(describe(env).base)
    return _STOCK.get(cls, cls.__name__)


def registered_names(env: EnvLike) -> list[str]:
    """The names under which the class of the task beneath the wrappers is registered."""
    cls = type(describe(env).base)
    # In another process, the name of a stock task means that task.
    taken = {name for other, name in _STOCK.items() if other is not cls}
    return [name for name in envs.names() if name not in taken and envs._lookup(name)[1] is cls]


def origin_of(env: EnvLike, longest: int | None) -> Json:
    """`env_name` and `env_options` for episodes of at most `longest` steps, if that is known.

    The options are left out unless `envs.create` makes this env from them.
    """
    task = describe(env).base
    if not (names := registered_names(env)):
        return {}
    # The class may be the user's, and whatever it raises must not cost them their episodes.
    with contextlib.suppress(Exception):
        limit, options = _limit(env, longest), decoded(encoded(_options(task)))
        if _settings_agree(task, _made_from(options, task)):
            return {"env_name": names[0], "env_options": options | limit}
    return {"env_name": names[0]}


def known_options(env: EnvLike) -> Json:
    """Those options of `envs.create` that are known to have made `env`, but the engine."""
    described = describe(env)
    by_its_class, options = getattr(env, "_created_from", (True, {}))
    if by_its_class:
        with contextlib.suppress(Exception):  # The class may be the user's.
            options = _present_options(described.base, options)
    if (repeat := described.action_repeat) != 1:
        options = options | {"action_repeat": repeat}
    for limit in described.time_limits[:1]:
        if not _same(limit.episode_length, usual_length(env)):
            options = options | {"episode_length": limit.episode_length}
    return {name: x for name, x in _storable(options).items() if name != "backend"}


def _storable(options: Json) -> Json:
    """Those that a file can hold, as they would come back from it."""
    known = {}
    for name, value in options.items():
        with contextlib.suppress(TypeError):
            known[name] = decoded(encoded(value))
    return known


def _present_options(task: PyTree, given: Json) -> Json:
    """The options, after any assignment. Those that the constructor alters are as `given`."""
    options = _storable(_options(task))
    for field in dataclasses.fields(task) if options else ():
        make, name = field.default_factory, field.name
        if callable(make) and not hasattr(type(task), name) and _same(options.get(name), make()):
            options.pop(name, None)
    if type(task) in _STOCK or not (names := options.keys() - {"backend"}):
        return options
    with contextlib.suppress(Exception):  # Whoever makes the task from them will see this error.
        made = _made_from(options, task)
        for name in [x for x in names if not _same(getattr(made, x), options[x])]:
            del options[name]
            options |= {name: given[name]} if name in given else {}
    return options


def _limit(env: EnvLike, longest: int | None) -> Json:
    """The options that stand for the wrappers. Raises `TypeError` if there are none that do."""
    described = describe(env)
    for layer in described.layers:
        keeps_info = isinstance(layer, wrappers.AutoResetWrapper) and declaration(layer).keep
        if not changes_no_step(layer) or varies_the_model(layer) or keeps_info:
            raise TypeError(f"No option describes a {type(layer).__name__}.")
    limits, repeat = described.time_limits, int(described.action_repeat)
    if not limits:
        usual = getattr(env, "default_episode_length", 1000)
        return {} if longest and (usual is None or longest <= usual) else {"episode_length": None}
    if len(limits) > 1 and repeat > 1:
        raise TypeError("No option describes two time limits that count different steps.")
    length = min(int(limit.episode_length) for limit in limits)
    return {"episode_length": length, "action_repeat": repeat}


def _options(task: PyTree) -> Json:
    """The options that differ from their defaults. Only a dataclass declares where they are."""
    parameters = inspect.signature(type(task)).parameters
    if not parameters:
        return {}
    fields = {field.name for field in dataclasses.fields(task)}
    if parameters.keys() - fields - {"backend"}:
        raise TypeError("The constructor has arguments that are not fields.")
    options = {}
    for name in parameters.keys() & fields - {"backend"}:
        value = getattr(task, name)
        default = getattr(type(task), name, parameters[name].default)
        is_path = isinstance(value, os.PathLike) or name == "xml_file"
        # A relative path means another file to a reader in another folder.
        is_default = is_path and type(value) is type(default) and value == default
        if is_path and not is_default and os.path.exists(value):
            value = os.path.abspath(value)
        if not _same(value, default):
            options[name] = value
    backend = getattr(task, "_backend", "auto") if "backend" in parameters else "auto"
    return dict(sorted(options.items())) | ({} if backend == "auto" else {"backend": backend})


def _made_from(options: Json, task: object) -> object:
    """Another task of this class. It is kept while `task` lives, as a model can be slow to load."""
    if id(task) not in _remade or _remade[id(task)][0] != options:
        made = type(task)(**options)
        if id(task) not in _remade:
            weakref.finalize(task, _remade.pop, id(task), None)
        _remade[id(task)] = decoded(encoded(options)), made
    return _remade[id(task)][1]


def _settings_agree(task: object, made: object) -> bool:
    """Whether nothing has been assigned to `task` that its options fail to say."""
    names = {name for name in vars(task) | vars(made) if name[0] != "_"} | {"sys"}
    # What the constructor worked out from an option that has changed since. Others are caches.
    worked_out = numbers.Number | np.ndarray | jax.Array
    names |= {name for name, x in vars(made).items() if isinstance(x, worked_out)}
    return all(
        _same(getattr(task, name, None), getattr(made, name, None))
        or _same_file(getattr(task, name, None), getattr(made, name, None))
        for name in names
        if not isinstance(getattr(type(task), name, None), functools.cached_property)
    )


def _same_file(value: object, other: object) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.abspath(value) == other


def _same(value: PyTree, other: PyTree) -> bool:
    if value is other:
        return True
    try:
        return encoded(value) == encoded(other)
    except TypeError:
        flat: PyTree = jax.tree.flatten(value), jax.tree.flatten(other)
        (leaves, structure), (others, like) = flat
        return structure == like and all(map(np.array_equal, leaves, others))


def encoded(value: PyTree) -> PyTree:
    """An option for strict JSON, which has no tuples and no infinity. Raises `TypeError`."""
    if isinstance(value, np.ndarray | np.generic) or is_jax(value):
        value = np.asarray(value).tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return list(map(encoded, value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encoded(x) for key, x in value.items()}
    raise TypeError(f"env_options can hold numbers, text, sequences and dicts, got {value!r}.")


def decoded(value: PyTree) -> PyTree:
    """The inverse of `encoded`. Every sequence comes back as a tuple."""
    match value:
        case {"float": "inf" | "-inf" | "nan" as text} if len(value) == 1:
            return float(text)
        case dict():
            return {key: decoded(x) for key, x in value.items()}
        case list():
            return tuple(map(decoded, value))
    return value
