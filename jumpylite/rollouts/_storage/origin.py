"""The name and options of the env that episodes came from, as far as they can be known."""

import dataclasses
import inspect
import math
import os

import numpy as np

from jumpylite import _stack, envs
from jumpylite._core import is_jax
from jumpylite._types import EnvLike, Json, PyTree


def origin_of(env: EnvLike) -> Json:
    """`env_name` and `env_options` for `Episodes`. Either is left out if it is not known."""
    layers = list(_stack.layers(env))
    task: PyTree = layers[-1].env if layers else env
    names = [name for name in envs.names() if envs._lookup(name)[1] is type(task)]
    if not names:
        return {}
    try:
        options = _options(task)
        for limit in _stack.find(env, "time_limit")[:1]:
            options["episode_length"] = limit.episode_length
            options["action_repeat"] = _stack.action_repeat(limit)
        return {"env_name": names[0], "env_options": decoded(encoded(options))}
    except TypeError:
        return {"env_name": names[0]}


def _options(task: PyTree) -> Json:
    """The options that differ from their defaults. Only a dataclass declares where they are."""
    parameters = inspect.signature(type(task)).parameters
    if not parameters:
        return {}
    fields = {field.name for field in dataclasses.fields(task)}
    # `backend` chooses how the task is computed, and not what it is.
    if parameters.keys() - fields - {"backend"}:
        raise TypeError("The constructor has arguments that are not fields.")
    values = {name: getattr(task, name) for name in parameters if name != "backend"}
    defaults = {name: getattr(type(task), name, parameters[name].default) for name in values}
    return {name: x for name, x in values.items() if not _same(x, defaults[name])}


def _same(value: object, default: object) -> bool:
    return value is default or (
        default is not inspect.Parameter.empty and encoded(value) == encoded(default)
    )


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
