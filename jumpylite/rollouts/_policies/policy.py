"""`Policy`: a function with its parameters, memory and transforms, as a pytree."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol, TypeAlias
from urllib.parse import quote

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_tracer
from jumpylite._files import PathLike
from jumpylite._types import Array, EnvLike, Json, Key, PyTree, Shape
from jumpylite.protocol import State
from jumpylite.rollouts._collection.stopwatch import Timer, untimed
from jumpylite.rollouts._policies.held import checksum, held_by
from jumpylite.rollouts._policies.transforms import Transform, with_fields
from jumpylite.rollouts._policies.wrapped import transforms_of
from jumpylite.rollouts._storage.archive import write
from jumpylite.rollouts._storage.layout import to_arrays

FIELDS = ("params", "memory", "temperature", "transforms")
# The kind that a file records for a function or transform of the user's own.
CUSTOM = "custom"

# A `Policy`, or a function `policy(obs, key)` that returns `action` or `(action, extras)`.
PolicyLike: TypeAlias = "Policy | Callable[[PyTree, Key], PyTree]"
# The action, the memory and the extras of one step.
Decision: TypeAlias = tuple[PyTree, PyTree, PyTree]


class Rule(Protocol):
    """The part of a policy that is compiled in. Equal rules share compiled code.

    A sweep on disk knows its policy by the rule's class name and fields, so these must stay.
    """

    def draw(self, policy: Policy, key: Key, batch: Shape) -> PyTree:
        """Return the noise for one step of envs of the batch shape `batch`."""

    def decide(
        self, policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape
    ) -> Decision:
        """Return `(action, memory, extras)`."""


class Policy:
    """A policy that can be an argument of a jitted function. New values in it never recompile.

    `apply` takes `params` and `memory` only if they are given here:

        apply(obs, key)                 -> action or (action, extras)
        apply(params, obs, key)         -> action or (action, extras)
        apply(memory, obs, key)         -> (action, memory) or (action, memory, extras)
        apply(params, memory, obs, key) -> (action, memory) or (action, memory, extras)

    For `N` envs it is called once, with one key, and `obs`, `memory`, `action` and `extras` have a
    leading axis `N`.

    Attributes:
        params: a pytree of arrays, or None.
        memory: what one env remembers as an episode starts: a pytree of arrays, or None.
        temperature: the temperature `()` of a linear or MLP policy that samples, or None.
        transforms: a tuple of `Transform`s.
    """

    def __init__(
        self, apply: Callable[..., PyTree], params: PyTree = None, memory: PyTree = None
    ) -> None:
        if not callable(apply):
            raise TypeError(
                f"A policy is a function policy(obs, key) or a Policy, got {type(apply).__name__}."
            )
        self._rule: Rule = Function(apply)
        self.params = params
        self.memory = memory
        self.temperature: Array | None = None
        self.transforms: tuple[Transform, ...] = ()

    def replace(self, **changes: PyTree) -> Policy:
        """Return a copy with new `params`, `memory`, `temperature` or `transforms`."""
        for name in sorted(changes.keys() - set(FIELDS)):
            raise TypeError(f"A Policy has no field {name!r}. It has {', '.join(FIELDS)}.")
        if "temperature" in changes:
            if self.temperature is None:
                raise ValueError(
                    "This policy has no temperature. Make a linear or MLP policy with "
                    "sampling='gaussian' or 'categorical', or keep one among your own params."
                )
            changes["temperature"] = as_temperature(changes["temperature"])
        changes["transforms"] = tuple(changes.get("transforms", self.transforms))
        for transform in changes["transforms"]:
            if not isinstance(transform, Transform):
                raise TypeError(f"Expected a Transform such as ClipObs(-5, 5), got {transform!r}.")
        return with_fields(Policy, vars(self) | changes)

    def with_transforms(self, *transforms: Transform) -> Policy:
        """Return a copy with more transforms. Observations and actions pass them in this order."""
        return self.replace(transforms=self.transforms + transforms)

    def with_wrappers(self, env: EnvLike, state: State | None = None) -> Policy:
        """Return a copy that does for itself what the wrappers of `env` did for it in training.

        Each wrapper that normalizes, rescales or clips becomes a transform, with its statistics
        frozen as they are in `state`. The result acts in the env without those wrappers, and is
        saved with the statistics. Those of observations are the first transform, and those of
        returns are the last. Wrappers of your own are left out.
        """
        before, after = transforms_of(env, state)
        return self.replace(transforms=(*before, *self.transforms, *after))

    def updated(self, obs: PyTree) -> Policy:
        """Return a copy whose transforms have learned from `obs`, `(..., observation_size)`."""
        transforms = []
        for transform in self.transforms:
            transforms.append(transform.updated(obs))
            obs = transforms[-1].on_obs(obs)
        return self.replace(transforms=transforms)

    def __call__(self, obs: PyTree, key: Key, memory: PyTree = None) -> tuple[PyTree, ...]:
        """Act on `obs`, `(..., observation_size)`, and return `(action, extras)`.

        A policy with memory returns `(action, memory, extras)`. Without `memory`, it starts afresh.
        """
        batch = min(map(np.shape, jax.tree.leaves(obs)), key=len)[:-1]
        memory = first_memory(self, batch) if memory is None else memory
        action, memory, extras = act(self, memory, obs, draw(self, key, batch), batch)
        return (action, extras) if self.memory is None else (action, memory, extras)

    def save(self, path: PathLike) -> Path:
        """Write this policy to a file that `load` reads."""
        arrays, layout = to_arrays(stored_parts(self))
        kind, *transforms = map(stored_kind, (self._rule, *self.transforms))
        config = {} if kind == CUSTOM else vars(self._rule)
        content: Json = {"kind": kind, "config": config, "transforms": transforms, "layout": layout}
        content["classes"] = [type(transform).__name__ for transform in self.transforms]
        if isinstance(self._rule, Function):
            own, shared = held_by(self._rule.apply)
            names = {name: f"held/{quote(name, safe='')}" for name in own}
            arrays |= {names[name]: x for name, x in own.items()}
            content["held"] = {"dict": list(names.items())}
            content["checksums"] = {name: checksum(x) for name, x in shared.items()}
            left = [name for name, x in shared.items() if x.ndim]
            # A few constants beside the saved weights are usual, and `load` tells if they change.
            if sum(shared[name].size for name in left) > sum(x.size for x in arrays.values()):
                warnings.warn(
                    f"The policy {self._rule} reads the arrays {left} from a global variable, an "
                    "object or a jitted function, and they are not saved. To save them, make them "
                    "its params: Policy(apply, params), with apply(params, obs, key).",
                    stacklevel=2,
                )
        return write(path, "policy", {"content": content}, arrays)

    def __repr__(self) -> str:
        shapes = jax.tree.map(np.shape, {"params": self.params, "memory": self.memory})
        names = [type(transform).__name__ for transform in self.transforms]
        return f"Policy({self._rule}, shapes={shapes}, transforms={names})"


jax.tree_util.register_pytree_with_keys(
    Policy,
    lambda self: ([(jax.tree_util.GetAttrKey(f), getattr(self, f)) for f in FIELDS], self._rule),
    lambda rule, children: from_rule(rule, **dict(zip(FIELDS, children, strict=True))),
)


def from_rule(rule: Rule, **fields: PyTree) -> Policy:
    """A policy made of its parts. Those left out are None, or no transforms."""
    return with_fields(Policy, {"_rule": rule, **dict.fromkeys(FIELDS), "transforms": (), **fields})


def stored_parts(policy: Policy) -> dict[str, PyTree]:
    """The policy's arrays, in plain containers."""
    parts = {name: getattr(policy, name) for name in FIELDS}
    return parts | {"transforms": [vars(transform) for transform in policy.transforms]}


def stored_kind(part: object) -> str:
    """What a file calls this rule or transform."""
    # It is not inherited, because a user's subclass has code that a file can't hold.
    return vars(type(part)).get("_stored_as", CUSTOM)


class Function:
    """The rule of a user's function."""

    def __init__(self, apply: Callable[..., PyTree]) -> None:
        self.apply = apply

    def _identity(self) -> tuple[int, int]:
        # Each lookup of a method makes a new object, and some callable objects can't be hashed.
        if inspect.ismethod(self.apply):
            return id(self.apply.__func__), id(self.apply.__self__)
        return id(self.apply), 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return getattr(self.apply, "__name__", type(self.apply).__name__)

    def draw(self, policy: Policy, key: Key, batch: Shape) -> PyTree:
        return key

    def decide(
        self, policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape
    ) -> Decision:
        remembers = policy.memory is not None
        args = [policy.params] * (policy.params is not None) + [memory] * remembers
        result = self.apply(*args, obs, noise)
        parts = list(result) if isinstance(result, tuple) else [result]
        if not remembers:
            parts.insert(1, None)
        if len(parts) not in (2, 3) or parts[0] is None:
            forms = "action or (action, extras)"
            if remembers:
                forms = "(action, memory) or (action, memory, extras)"
            raise TypeError(f"The policy {self} must return {forms}, got {result!r}.")
        return parts[0], parts[1], parts[2] if len(parts) == 3 else {}


def as_policy(policy: PolicyLike) -> Policy:
    """Make a `Policy` of a function. The arrays in a callable pytree become its parameters."""
    if isinstance(policy, Policy):
        return policy
    leaves = jax.tree.leaves(policy)
    if callable(policy) and all(hasattr(x, "dtype") or isinstance(x, int | float) for x in leaves):
        return Policy(_call, policy)
    return Policy(policy)


def _call(policy: Callable[[PyTree, Key], PyTree], obs: PyTree, key: Key) -> PyTree:
    return policy(obs, key)


def as_temperature(value: float | Array) -> Array:
    """Return `value` as a float `()`, having checked it if it is known."""
    if not is_tracer(value) and (np.ndim(value) or not 0 <= value < np.inf):
        raise ValueError(f"temperature must be one number, 0 or more, got {value!r}.")
    return jp.asarray(value, float)


def first_memory(policy: Policy, batch: Shape) -> PyTree:
    """The memory of envs that start an episode, with the leading axes `batch`."""
    return jax.tree.map(
        lambda x: jp.broadcast_to(jp.asarray(x), batch + np.shape(x)), policy.memory
    )


def draw(policy: Policy, key: Key, batch: Shape) -> PyTree:
    """The random part of one step, which does not depend on the observation."""
    return policy._rule.draw(policy, key, batch)


def act(
    policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape, timer: Timer = untimed
) -> Decision:
    """Run the policy between its transforms. Returns `(action, memory, extras)`."""
    named = [(f"transforms[{i}] {type(t).__name__}", t) for i, t in enumerate(policy.transforms)]
    for name, transform in named:
        with timer(name):
            obs = transform.on_obs(obs)
    with timer("policy"):
        chosen, memory, extras = policy._rule.decide(policy, memory, obs, noise, batch)
    action = chosen = jp.asarray(chosen) if isinstance(chosen, list) else chosen
    for name, transform in named:
        with timer(name):
            action = transform.on_action(action)
    if action is not chosen and isinstance(extras, Mapping):
        extras = {**extras, "policy_action": chosen}
    return action, memory, extras
