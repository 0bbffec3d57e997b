"""What each wrapper declares about itself, and what a stack does, from those declarations alone.

A wrapper is any env that holds another as `env.env`. A table speaks for those of brax and
Playground.
"""

import math
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from jumpylite._env import info_keys

Role = Literal["time_limit", "auto_reset", "batch", "randomization"]
# Some keys of `info`, or all of the env's own.
Keep = frozenset[str] | Literal[True]

_ROLES = typing.get_args(Role)


class Declaration(NamedTuple):
    """A user's wrapper states only its `wrapper_role`. Ours state the rest as `_declaration`.

    Attributes:
        role: what it does for the stack.
        keys: those of `info` that it writes, each with a row for every env of a batch.
        lasting: those of `keys` from which its `reset` goes on, if it is given them as `_carried`.
        own_models: whether this batch has drawn a model for each env, once.
        alike: whether this batch gives its envs nothing of their own but a key.
        fresh: whether this auto-reset draws each start anew, and does not replay the first.
        keep: the keys of the env's `info` that this auto-reset takes over into any new episode.
        leaves_info: whether this auto-reset puts back only the physics and the observation.
        replaces_info: whether this auto-reset may replace all of `info`, and then fails on a key
            that the env's `reset` does not give.
        splits_keys: whether this auto-reset takes only a batch of keys, and gives its env others.
    """

    role: Role | None = None
    keys: tuple[str, ...] = ()
    lasting: tuple[str, ...] = ()
    own_models: bool = False
    alike: bool = False
    fresh: bool = False
    keep: Keep = frozenset()
    leaves_info: bool = False
    replaces_info: bool = False
    splits_keys: bool = False


_BRAX_STARTS = ("first_pipeline_state", "first_obs")
_PLAYGROUND_STARTS = ("AutoResetWrapper_first_data", "AutoResetWrapper_first_obs")
# Where the auto-resets of those two keep the first physics.
PEERS_STARTS = (_BRAX_STARTS[0], _PLAYGROUND_STARTS[0])
PLAYGROUND_KEY = "AutoResetWrapper_rng"  # From this, its auto-reset draws the next start.
PRESERVED = "AutoResetWrapper_preserve_info"  # Playground's keeps this, if the env has it.


def _playgrounds_auto_reset(layer: Any) -> Declaration:
    return Declaration(
        "auto_reset",
        (*_PLAYGROUND_STARTS, PLAYGROUND_KEY, "AutoResetWrapper_done_count"),
        fresh=bool(layer._full_reset),
        keep=frozenset({PRESERVED}),
        leaves_info=not layer._full_reset,
        replaces_info=True,
        splits_keys=True,
    )


_BRAX, _PLAYGROUND = "brax.envs.wrappers.training", "mujoco_playground._src.wrapper"
# These classes cannot declare anything. Naming them here spares importing their libraries.
_PEERS: dict[tuple[str, str], Declaration | Callable[[Any], Declaration]] = {
    ("brax.envs.base", "Wrapper"): Declaration(),
    (_BRAX, "EpisodeWrapper"): Declaration("time_limit", info_keys.COUNTS),
    (_BRAX, "AutoResetWrapper"): Declaration("auto_reset", _BRAX_STARTS, leaves_info=True),
    (_BRAX, "VmapWrapper"): Declaration("batch", alike=True),
    (_BRAX, "DomainRandomizationVmapWrapper"): Declaration("batch", own_models=True),
    (_BRAX, "EvalWrapper"): Declaration(keys=("eval_metrics",)),
    (_PLAYGROUND, "Wrapper"): Declaration(),
    (_PLAYGROUND, "BraxAutoResetWrapper"): _playgrounds_auto_reset,
    (_PLAYGROUND, "BraxDomainRandomizationVmapWrapper"): Declaration("batch", own_models=True),
}


def is_wrapper(env: object) -> bool:
    """Whether `env` holds another env as `env.env`, as our wrappers and brax's do."""
    return hasattr(getattr(env, "__dict__", {}).get("env"), "step")


def layers(env: Any) -> Iterator[Any]:
    """The wrappers of `env`, outermost first."""
    while is_wrapper(env):
        yield env
        env = env.env


def holds(layer: object, name: str) -> bool:
    """Whether this wrapper has the attribute itself, and does not get it from its env."""
    return name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name)


def lasting_info(layer: Any) -> tuple[str, ...]:
    """The keys of `info` that the `reset` of this one env or wrapper reads from `last_info`."""
    names = layer.lasting_info if holds(layer, "lasting_info") else ()
    return (names,) if isinstance(names, str) else tuple(names)


def usual_length(env: object) -> int:
    """The steps in an episode of an env that is given no time limit."""
    return getattr(env, "default_episode_length", None) or 1000


def is_ours(env: object) -> bool:
    """Whether this is one of our wrappers, as it was made.

    A subclass may do anything, and so may one that was assigned a method, such as its jitted step.
    """
    own = getattr(type(env), "_is_ours", False)
    return own and "step" not in env.__dict__ and "reset" not in env.__dict__


def declaration(layer: Any) -> Declaration:
    """What this one wrapper declares, whatever those inside it do. A subclass inherits that."""
    if is_ours(layer):
        return layer._declaration
    role, found = None, Declaration()
    for cls in reversed(type(layer).__mro__):
        if "_declaration" in vars(cls):
            found = layer._declaration
        elif (entry := _PEERS.get((cls.__module__, cls.__qualname__))) is not None:
            found = entry(layer) if callable(entry) else entry
        if (own := vars(cls).get("wrapper_role")) not in (None, *_ROLES):
            raise ValueError(
                f"{cls.__name__}.wrapper_role is {own!r}. Use one of {_ROLES}, or leave it out "
                "for a wrapper that is none of these."
            )
        role = own or role
    role = role or found.role
    counts = info_keys.COUNTS if role == "time_limit" else ()
    return found._replace(role=role, keys=(*found.keys, *counts))


def acting_class(layer: object) -> type:
    """The nearest class of this wrapper that has a `reset` or a `step` of its own."""
    classes = type(layer).__mro__
    return next((cls for cls in classes if {"reset", "step"} & vars(cls).keys()), type(layer))


def is_known(layer: object) -> bool:
    """Whether the `reset` and `step` of this wrapper are ours, brax's or Playground's."""
    cls = acting_class(layer)
    return getattr(cls, "_is_ours", False) or _is_listed(cls)


def changes_no_step(layer: object) -> bool:
    """Whether this wrapper is known to do nothing beyond its role, or beyond keeping totals.

    A subclass inherits a role, but its own `reset` or `step` may do anything.
    """
    classes = type(layer).__mro__
    nearest = classes[: classes.index(acting_class(layer)) + 1]
    return any(vars(cls).get("wrapper_role") or _is_listed(cls) for cls in nearest)


def varies_the_model(layer: object) -> bool:
    """Whether this wrapper runs its env on models of its own, or is a batch that may."""
    declared = declaration(layer)
    if declared.role == "batch":
        return not (declared.alike and is_known(layer))
    return declared.role == "randomization"


def _is_listed(cls: type) -> bool:
    """Whether this very class is in the table, or is one of ours that changes no step."""
    return "_passive" in vars(cls) or (cls.__module__, cls.__qualname__) in _PEERS


class Description(NamedTuple):
    """An env's wrappers, and those of each role. All are listed outermost first.

    Attributes:
        base: the env beneath them.
        owners: the wrapper that writes each key of `info`. The other keys are the user's.
    """

    base: Any
    layers: tuple[Any, ...]
    batches: tuple[Any, ...]
    time_limits: tuple[Any, ...]
    auto_resets: tuple[Any, ...]
    randomizations: tuple[Any, ...]
    owners: Mapping[str, Any]

    @property
    def action_repeat(self) -> int:
        """How many steps the base takes with each action."""
        return math.prod(map(repeats_of, self.time_limits))

    @property
    def max_actions(self) -> int | None:
        """The most actions that the time limits allow in an episode, or None if there is none."""
        repeat, counts = 1, []
        for limit in self.time_limits:
            repeat *= repeats_of(limit)
            counts.append(int(-(-limit.episode_length // repeat)))
        return min(counts, default=None)

    @property
    def lasting_info(self) -> set[str]:
        """The keys of `info` that any `reset` in the stack reads from the episode before."""
        return {name for layer in (*self.layers, self.base) for name in lasting_info(layer)}

    def outside(self, layer: object) -> tuple[Any, ...]:
        """The wrappers around this one."""
        return self.layers[: [x is layer for x in self.layers].index(True)]


def describe(env: object) -> Description:
    """Describe `env` as it stands. This takes a few microseconds, and runs nothing of it."""
    found = tuple(layers(env))
    roles: dict[str | None, tuple[Any, ...]] = {}
    owners: dict[str, Any] = {}
    for layer in found:
        declared = declaration(layer)
        roles[declared.role] = (*roles.get(declared.role, ()), layer)
        owners |= dict.fromkeys(declared.keys, layer)
    return Description(
        base=found[-1].env if found else env,
        layers=found,
        batches=roles.get("batch", ()),
        time_limits=roles.get("time_limit", ()),
        auto_resets=roles.get("auto_reset", ()),
        randomizations=roles.get("randomization", ()),
        owners=owners,
    )


def repeats_of(limit: Any) -> int:
    """How often this one time limit takes each action. The env beneath may use the name too."""
    return limit.action_repeat if holds(limit, "action_repeat") else 1
