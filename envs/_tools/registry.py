"""Envs by name."""

import inspect
import os
import re
from collections.abc import Callable, Iterable
from types import EllipsisType
from typing import Any, cast

from jumpylite import physics
from jumpylite._env.description import describe
from jumpylite._util.checks import flag, models_in, positive_int, suggestion
from jumpylite._util.files import MODEL_SUFFIXES
from jumpylite._util.types import EnvLike
from jumpylite.envs.ant import Ant
from jumpylite.envs.halfcheetah import HalfCheetah
from jumpylite.envs.hopper import Hopper
from jumpylite.envs.humanoid import Humanoid
from jumpylite.envs.humanoidstandup import HumanoidStandup
from jumpylite.envs.inverted_double_pendulum import InvertedDoublePendulum
from jumpylite.envs.inverted_pendulum import InvertedPendulum
from jumpylite.envs.pendulum import Pendulum
from jumpylite.envs.pusher import Pusher
from jumpylite.envs.reacher import Reacher
from jumpylite.envs.swimmer import Swimmer
from jumpylite.envs.walker2d import Walker2d
from jumpylite.protocol import Env
from jumpylite.wrappers import AutoResetWrapper, EpisodeWrapper, VmapWrapper

_ENVS: dict[str, Callable[..., EnvLike]] = {
    "pendulum": Pendulum,
    "inverted_pendulum": InvertedPendulum,
    "inverted_double_pendulum": InvertedDoublePendulum,
    "reacher": Reacher,
    "pusher": Pusher,
    "swimmer": Swimmer,
    "hopper": Hopper,
    "walker2d": Walker2d,
    "halfcheetah": HalfCheetah,
    "ant": Ant,
    "humanoid": Humanoid,
    "humanoidstandup": HumanoidStandup,
}
_PLAIN = str | int | float | tuple | list | dict | None
_GYMNASIUM_VERSIONS = {**dict.fromkeys(_ENVS, "5"), "pendulum": "1"}


class NamedEnv(Env):
    """For type checkers: an env whose further attributes depend on its name and its wrappers."""

    dt: float
    backend: str
    sys: physics.System

    def __getattr__(self, name: str) -> Any: ...


def names() -> list[str]:
    """The names of the twelve tasks and of the envs registered since."""
    return list(_ENVS)


def register_environment(name: str, cls: Callable[..., EnvLike]) -> None:
    """Make `cls(**options)` available as `name`. It replaces any env of that name.

    A `default_episode_length` attribute on the env sets its time limit in `create`.
    """
    if not isinstance(name, str) or not callable(cls):
        raise TypeError(
            f"register_environment takes a name and an env class, got {name!r} and {cls!r}."
        )
    _ENVS[name] = cls


def get_environment(name: str, **task_options: object) -> NamedEnv:
    """Make the env `name`, without wrappers. Gymnasium's spellings, like `Hopper-v5`, work too."""
    return cast(NamedEnv, lookup(name, task_options)[1](**task_options))


def lookup(name: str, options: Iterable[str] = ()) -> tuple[str, Callable[..., EnvLike]]:
    """Return the registered spelling of `name`, and its class, which must take these options."""
    name = _canonical_name(name)
    parameters = inspect.signature(_ENVS[name]).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for option in sorted(set(options) - parameters.keys()):
            raise TypeError(
                f"{name} has no option {option!r}.{suggestion(option, parameters)} "
                f"Its options are {', '.join(parameters) or 'none'}. "
                # Python's own words, on which TorchRL tries again without the argument.
                f"(It got an unexpected keyword argument {option!r}.)"
            )
    return name, _ENVS[name]


def create(
    name: str,
    episode_length: int | EllipsisType | None = ...,
    action_repeat: int = 1,
    auto_reset: bool = True,
    batch_size: int | None = None,
    **task_options: object,
) -> NamedEnv:
    """Make the env `name`, with a time limit, auto-reset and, if asked, a batch axis.

    Args:
        name: one of `names()`, or its Gymnasium spelling.
        episode_length: the time limit, in steps of the task. The default is the task's own, or
            1000 if it has none; None means no limit.
        action_repeat: steps of the task for each action.
        auto_reset: whether the step that ends an episode starts a fresh one.
        batch_size: if given, `reset` takes one key, and states and actions have this leading axis.
        **task_options: arguments of the task's constructor.
    """
    action_repeat = positive_int("action_repeat", action_repeat)
    env: Env = get_environment(name, **task_options)
    if episode_length is ...:
        episode_length = getattr(env, "default_episode_length", 1000)
    if episode_length is not None:
        env = EpisodeWrapper(env, episode_length, action_repeat)
    elif action_repeat != 1:
        raise ValueError("action_repeat needs an episode_length; give a large one for no limit.")
    if flag("auto_reset", auto_reset):
        env = AutoResetWrapper(env)
    if batch_size is not None:
        env = VmapWrapper(env, batch_size)
    if isinstance(env, Env):
        parameters = inspect.signature(maker := lookup(name)[1]).parameters.values()
        options = {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        taken = {"episode_length", "action_repeat", "auto_reset", "batch_size", *task_options}
        env._created_with = tuple(sorted(taken | options))
        plain = {k: x for k, x in task_options.items() if isinstance(x, _PLAIN)}
        env._created_from = maker is type(describe(env).base), plain
    return cast(NamedEnv, env)


def _canonical_name(name: str) -> str:
    """The registered name that `name` spells."""
    if not isinstance(name, str):
        raise TypeError(
            f"An env's name is a string such as 'hopper', got {name!r}. To give an env class of "
            "your own a name, call envs.register_environment(name, cls)."
        )
    if name in _ENVS:
        return name
    stem, version = [*re.split(r"-v(\d+)$", name.strip()), ""][:2]
    spellings = {_squash(known): known for known in _ENVS}
    found = spellings.get(_squash(stem))
    if found is None:
        raise ValueError(f"There is no env named {name!r}.{_what_was_meant(name, stem)}")
    if version and version != _GYMNASIUM_VERSIONS.get(found, version):
        raise ValueError(
            f"{found!r} follows Gymnasium's {stem}-v{_GYMNASIUM_VERSIONS[found]}, and other "
            f"versions such as {name} are not available. Use {found!r}."
        )
    return found


def _what_was_meant(name: str, stem: str) -> str:
    if name.lower().endswith(MODEL_SUFFIXES):
        return f" For a model file, write a subclass of envs.Task with xml_file = {name!r}."
    if os.path.isdir(name) and (models := models_in(name)):
        return f" That is a folder.{models}"
    return f"{suggestion(stem.lower(), _ENVS)} The envs are {', '.join(_ENVS)}."


def _squash(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()
