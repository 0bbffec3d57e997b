"""How to walk, rebuild and step a stack of wrappers, ours or another library's.

A wrapper is any env that holds another as `env.env`. What it does for the stack is its role.
"""

import functools
import inspect
import re
import traceback
import typing
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import mujoco

from jumpylite._core.leaves import unshared
from jumpylite._env import settings
from jumpylite._env.copies import copy_with as copy_with
from jumpylite._env.copies import is_wrapper as is_wrapper
from jumpylite._env.declarations import Declaration, Role
from jumpylite._env.declarations import is_ours as is_ours
from jumpylite._env.guard import Guard
from jumpylite._env.states import after_reset, after_step, before_step
from jumpylite._util.checks import key_batch_shape
from jumpylite._util.types import Array, EnvLike, Key, PyTree
from jumpylite.protocol import State, Wrapper

AnyEnv = TypeVar("AnyEnv", bound=EnvLike)
Step = Callable[[State, Array], State]

# The keys of `info` that a time limit keeps.
COUNTS = ("steps", "truncation", "episode_done", "episode_metrics")
_PLAYGROUND_AUTO_RESET = ("mujoco_playground._src.wrapper", "BraxAutoResetWrapper")
# These classes cannot declare a role. Naming them here spares importing their libraries.
_FOREIGN_ROLES: dict[tuple[str, str], Role] = {
    ("brax.envs.wrappers.training", "EpisodeWrapper"): "time_limit",
    ("brax.envs.wrappers.training", "AutoResetWrapper"): "auto_reset",
    ("brax.envs.wrappers.training", "VmapWrapper"): "batch",
    ("brax.envs.wrappers.training", "DomainRandomizationVmapWrapper"): "batch",
    _PLAYGROUND_AUTO_RESET: "auto_reset",
    ("mujoco_playground._src.wrapper", "BraxDomainRandomizationVmapWrapper"): "batch",
}
# Where those auto-resets keep the first physics, in `info`.
_FOREIGN_STARTS = frozenset({"first_pipeline_state", "AutoResetWrapper_first_data"})
_BRAX_CURE = (
    "brax's generalized, spring and positional backends do not run on this version of MuJoCo. Use "
    "jumpylite.interop.brax.adapt(env), which puts the env on jumpylite's engines."
)
# Programs from before `wrapper_role` gave their own wrappers these roles by naming them so.
_FORMER_NAMES: dict[Role, str] = {"auto_reset": "AutoReset(?!s)", "time_limit": "EpisodeWrapper"}


def layers(env: Any) -> Iterator[Wrapper]:
    """The wrappers of `env`, outermost first."""
    while is_wrapper(env):
        yield env
        env = env.env


def role_of(env: EnvLike) -> Role | None:
    """The role of this one wrapper, whatever those inside it do."""
    if not is_wrapper(env):
        return None
    classes = [cls for cls in type(env).__mro__ if cls is not Wrapper]
    for cls in classes:
        role = vars(cls).get("wrapper_role", _FOREIGN_ROLES.get((cls.__module__, cls.__qualname__)))
        if role in typing.get_args(Role):
            return role
        if role is not None:
            raise ValueError(
                f"{cls.__name__}.wrapper_role is {role!r}. Use one of {typing.get_args(Role)}, or "
                "leave it out for a wrapper that is none of these."
            )
    if any("wrapper_role" in vars(cls) for cls in classes) or type(env).step is Wrapper.step:
        return None
    for role, pattern in _FORMER_NAMES.items():
        named = any(re.search(pattern, cls.__name__) for cls in classes)
        if named and (role != "time_limit" or hasattr(env, "episode_length")):
            warnings.warn(
                f"{type(env).__name__} declares no role, and only its name suggests one. It is "
                f"treated as if it had wrapper_role = {role!r}. Write that in the class, or "
                "wrapper_role = None if it does not do that job.",
                stacklevel=1,
            )
            return role
    return None


def find(env: EnvLike, role: Role) -> list[Wrapper]:
    """The wrappers of `env` that have this role, outermost first."""
    return [layer for layer in layers(env) if role_of(layer) == role]


def action_repeat(env: EnvLike) -> int:
    """How many steps the outermost time limit of `env` takes with each action."""
    return getattr(env, "action_repeat", 1)


def is_playgrounds_auto_reset(layer: EnvLike) -> bool:
    """Whether this one wrapper is MuJoCo Playground's auto-reset."""
    return any(
        (x.__module__, x.__qualname__) == _PLAYGROUND_AUTO_RESET for x in type(layer).__mro__
    )


def has_foreign_start(state: State) -> bool:
    """Whether `state` has passed through brax's or Playground's auto-reset."""
    return not _FOREIGN_STARTS.isdisjoint(state.info)


def is_inside_foreign_reset(env: EnvLike, state: State) -> bool:
    """Whether brax's or Playground's auto-reset is around `env`. Only `state` can tell that."""
    return has_foreign_start(state) and not find(env, "auto_reset")


def resets_itself(env: EnvLike, state: State) -> bool:
    """Whether the step of `env` that ends an episode starts the next."""
    if find(env, "auto_reset"):
        return True
    # A wrapper that keeps its env elsewhere than in `env` hides ours, all but the keys it writes.
    hidden = "reset_key" in state.info or "first_state" in state.info
    return "final_obs" in state.info and (hidden or _has_unknown_wrapper(env))


def counts_steps(env: EnvLike, state: State) -> bool:
    """Whether a time limit keeps its counts in `state`. It may be hidden, or outside `env`."""
    if "steps" not in state.info or "episode_done" not in state.info:
        return False
    return "truncation" in state.info or _has_unknown_wrapper(env)


def _has_unknown_wrapper(env: EnvLike) -> bool:
    return any(not is_ours(x) and type(x).step is not Wrapper.step for x in layers(env))


def rebuild(env: Any, change: Callable[[Any], EnvLike]) -> Any:
    """Put `change(x)` in the place of the innermost env, and then of each wrapper around it.

    `env` is left as it was: a wrapper is copied if anything inside it has changed.
    """
    if is_wrapper(env) and (inner := rebuild(env.env, change)) is not env.env:
        env = copy_with(env, env=inner)
    return change(env)


def with_base(env: AnyEnv, change: Callable[[Any], EnvLike]) -> AnyEnv:
    """The wrappers of `env` around `change(innermost env)`."""
    return rebuild(env, lambda x: x if is_wrapper(x) else change(x))


def with_sys(env: EnvLike, sys: PyTree) -> EnvLike:
    """A shallow copy of `env` that simulates `sys`. Other users of `env` see no change."""
    return with_base(env, lambda base: copy_with(base, sys=sys))


def in_episode(env: EnvLike, state: State) -> EnvLike:
    """A view of the single env `env` with the model that was drawn for the episode of `state`."""
    return rebuild(env, lambda x: x._in_episode(state) if isinstance(x, Layer) else x)


def reset(env: EnvLike, rng: Key) -> State:
    """Reset any env. The result has arrays of the key's backend, and float `reward` and `done`."""
    key_batch_shape(rng)
    if _keeps_the_rules(env, env.reset):
        return env.reset(rng)
    try:
        with settings.running(env):
            state = after_reset(env.reset(rng), rng)
    except AttributeError as error:
        _note_if_brax_is_outdated(error)
        raise
    settings.note_trace(env, state)
    return state


def _note_if_brax_is_outdated(error: AttributeError) -> None:
    """Name the cure if brax's own physics has asked a model for a field that MuJoCo has dropped."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    by_brax = frame.f_globals.get("__name__", "").startswith("brax.")
    noted = _BRAX_CURE in getattr(error, "__notes__", ())
    if by_brax and isinstance(error.obj, mujoco.MjModel) and not noted:
        error.add_note(_BRAX_CURE)


def stepper(env: EnvLike) -> Step:
    """The step of any env, which leaves its input alone and returns what `after_step` does.

    For our own envs and wrappers that is `env.step` itself, so no frame comes in between.
    """
    step = env.step
    return step if _keeps_the_rules(env, step) else functools.partial(_protected_step, env)


def _protected_step(env: EnvLike, state: State, action: Array) -> State:
    with settings.running(env):
        new = after_step(env.step(before_step(state), unshared(action)), state)
    settings.note_trace(env, new)
    return new


def _keeps_the_rules(env: EnvLike, method: object) -> bool:
    function = getattr(method, "__func__", None)
    return isinstance(function, Guard) or (function is not None and is_ours(env))


class Layer(Wrapper):
    """The direct base of our wrappers, which return states as `reset` and `stepper` do."""

    # The keys of `info` that this wrapper writes, which `keep=True` leaves to it.
    _own_keys: tuple[str, ...] = ()
    _declaration = Declaration()
    _is_ours = _passive = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._is_ours = Layer in cls.__bases__

    def reset(self, rng: Key) -> State:
        """Reset the wrapped env."""
        return reset(self.env, rng)

    def step(self, state: State, action: Array) -> State:
        """Step the wrapped env."""
        return stepper(self.env)(state, action)

    def __setattr__(self, name: str, value: object) -> None:
        if "_constructed" in vars(self) and name[0] != "_" and not hasattr(self, name):
            for cls in map(type, filter(is_ours, layers(self) if is_ours(self) else ())):
                if name in inspect.signature(cls.__init__).parameters:  # type: ignore[misc]
                    raise AttributeError(
                        f"{name} was fixed when the {cls.__name__} was made, so assigning to it "
                        "would change nothing. Make a new wrapper."
                    )
        super().__setattr__(name, value)

    def _in_episode(self, state: State) -> EnvLike:
        """What stands for this wrapper in the episode of `state`, with nothing left to draw."""
        return self

    def _traced_with(self) -> Iterator[object]:
        return (layer.env for layer in layers(self))

    def _claim(self, names: Iterable[str], taken: Mapping[str, PyTree], field: str) -> None:
        """Raise if the env already uses one of the keys that this wrapper is about to write."""
        for name in names:
            if name in taken:
                raise ValueError(
                    f"{type(self).__name__} needs the key {name!r}, but the env already has "
                    f"{field}[{name!r}]. Rename the env's key. If the env has this wrapper "
                    "already, as one from envs.create may, wrap the bare env from "
                    "envs.get_environment instead."
                )

    def _require(self, state: State, name: str) -> None:
        if name not in state.info:
            raise ValueError(f"This state is not from this env's reset: it lacks info[{name!r}].")
