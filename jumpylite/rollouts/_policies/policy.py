"""`Policy`: a function with its parameters, memory and transforms, as a pytree."""

from __future__ import annotations

import abc
import contextlib
import inspect
import json
import reprlib
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

import jax
import numpy as np

import jumpylite as jp
from jumpylite import envs
from jumpylite._core import is_tracer
from jumpylite._util.files import PathLike
from jumpylite._util.progress import Timer, untimed
from jumpylite._util.types import Array, EnvLike, Json, Key, PyTree, Shape
from jumpylite.protocol import State
from jumpylite.rollouts._policies.closed_over import Held, held_by
from jumpylite.rollouts._policies.onnx_file import Part, write_onnx
from jumpylite.rollouts._policies.transforms import Transform, with_fields
from jumpylite.rollouts._policies.wrapped import transforms_of
from jumpylite.rollouts._storage import origin
from jumpylite.rollouts._storage.archive import to_arrays, write

FIELDS = ("params", "memory", "temperature", "transforms")
# The kind that a file records for a function or transform of the user's own.
CUSTOM = "custom"

# A `Policy`, or a function `policy(obs, key)` that returns `action` or `(action, extras)`.
PolicyLike: TypeAlias = "Policy | Callable[[PyTree, Key], PyTree]"
# The action, the memory and the extras of one step.
Decision: TypeAlias = tuple[PyTree, PyTree, PyTree]


class Rule(abc.ABC):
    """The part of a policy that is compiled in. Equal rules share compiled code.

    A sweep on disk knows its policy by the rule's class name and fields, so these must stay.
    """

    def draw(self, policy: Policy, key: Key, batch: Shape) -> PyTree:
        """Return the noise for one step, which depends on the batch shape and not on `obs`."""
        return None

    @abc.abstractmethod
    def decide(
        self, policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape
    ) -> Decision:
        """Return `(action, memory, extras)`."""

    def stacked(self, policy: Policy) -> Shape:
        """The leading axes that the policy's arrays have from stacking, as far as it knows them."""
        return ()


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
        made_for: the name of the stock task, or else of the env's class, that the policy was made
            for; or None if that is not known. It is not a leaf, and a file records it.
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
        self.made_for: str | None = None
        self._made_with = "{}"  # The options of that env, as JSON, since JAX must compare them.

    def replace(self, **changes: PyTree) -> Policy:
        """Return a copy with new `params`, `memory`, `temperature`, `transforms` or `made_for`.

        `made_for` takes an env, a name or None. Of an env, the policy also records the options,
        with which the `jumpylite` command makes it again.
        """
        for name in sorted(changes.keys() - {*FIELDS, "made_for"}):
            raise TypeError(
                f"A Policy has no field {name!r}. It has {', '.join(FIELDS)} and made_for."
            )
        if "made_for" in changes:
            env = changes["made_for"]
            options = origin.known_options(env) if hasattr(env, "step") else {}
            changes |= {"made_for": _name_of(env), "_made_with": _spelt(options)}
        if "temperature" in changes:
            if self.temperature is None:
                raise ValueError(
                    "This policy has no temperature. Make a linear or MLP policy with "
                    "sampling='gaussian' or 'categorical', or keep one among your own params."
                )
            # Stacked policies have one each, and take one for all.
            new, members = changes["temperature"], np.shape(self.temperature)
            new = as_temperature(new, members if np.shape(new) == members else ())
            changes["temperature"] = jp.broadcast_to(new, members) if members else new
        changes["transforms"] = tuple(changes.get("transforms", self.transforms))
        for transform in changes["transforms"]:
            if not isinstance(transform, Transform):
                raise TypeError(f"Expected a Transform such as ClipObs(-5, 5), got {transform!r}.")
        return with_fields(Policy, vars(self) | changes)

    def with_transforms(self, *transforms: Transform) -> Policy:
        """Return a copy with more transforms. Observations and actions pass them in this order."""
        return self.replace(transforms=self.transforms + transforms)

    def with_wrappers(
        self, env: EnvLike, state: State | None = None, *, leave_out: type | Iterable[type] = ()
    ) -> Policy:
        """Return a copy that does for itself what the wrappers of `env` did for it in training.

        Each wrapper that normalizes, rescales or clips becomes a transform, with its statistics
        frozen as they are in `state`. The result acts in the env without those wrappers, and is
        saved with the statistics. Those of observations are the first transform, and those of
        returns are the last. Its `made_for` is the task of `env`.

        Args:
            leave_out: classes of wrappers whose own code the policy is to do without, because they
                change only rewards, say, or because the env that it acts in will have them too.
                A subclass of one of those four wrappers still gets the transform of its base,
                unless the base is named.

        Raises:
            ValueError: another wrapper may change observations or actions.
        """
        classes = (leave_out,) if isinstance(leave_out, type) else tuple(leave_out)
        before, after = transforms_of(env, state, classes)
        return self.replace(transforms=(*before, *self.transforms, *after), made_for=env)

    def updated(self, obs: PyTree) -> Policy:
        """Return a copy whose transforms have learned from `obs`, `(..., observation_size)`."""
        _refuse_stacked(self)
        transforms = []
        for transform in self.transforms:
            transforms.append(transform.updated(obs))
            obs = transforms[-1].on_obs(obs)
        return self.replace(transforms=transforms)

    def __call__(self, obs: PyTree, key: Key, memory: PyTree = None) -> tuple[PyTree, ...]:
        """Act on `obs`, `(..., observation_size)`, and return `(action, extras)`.

        A policy with memory returns `(action, memory, extras)`. Without `memory`, it starts afresh.
        """
        _refuse_stacked(self)
        batch = min(map(np.shape, jax.tree.leaves(obs)), key=len)[:-1]
        memory = first_memory(self, batch) if memory is None else memory
        action, memory, extras = act(self, memory, obs, self._rule.draw(self, key, batch), batch)
        return (action, extras) if self.memory is None else (action, memory, extras)

    def save(self, path: PathLike) -> Path:
        """Write this policy to a file that `load` reads."""
        arrays, layout = to_arrays(stored_parts(self))
        kind, *transforms = map(stored_kind, (self._rule, *self.transforms))
        config = {} if kind == CUSTOM else vars(self._rule)
        content: Json = {"kind": kind, "config": config, "transforms": transforms, "layout": layout}
        content["classes"] = [type(transform).__name__ for transform in self.transforms]
        held = held_in(self)
        content |= {"made_for": self.made_for, "checksums": held.checksums()}
        content["env_options"] = json.loads(self._made_with) or None
        if isinstance(self._rule, Function):
            names = {name: f"held/{quote(name, safe='')}" for name in held.own}
            arrays |= {names[name]: x for name, x in held.own.items()}
            content |= {"held": {"dict": list(names.items())}, "integers": held.integers}
        left = [name for name, x in held.shared.items() if x.ndim]
        # A few constants beside the saved weights are usual, and `load` tells if they change.
        if sum(held.shared[name].size for name in left) > sum(x.size for x in arrays.values()):
            warnings.warn(
                f"The policy {self._rule} reads the arrays {left} from a global variable, an "
                "object or a jitted function, and they are not saved. To save them, make them "
                "its params: Policy(apply, params), with apply(params, obs, key).",
                stacklevel=2,
            )
        return write(path, "policy", {"saved_ns": time.time_ns(), "content": content}, arrays)

    def to_onnx(self, path: PathLike) -> Path:
        """Write the greedy policy with its transforms as an ONNX model. It needs the `onnx` extra.

        The input `obs` is float32 `(batch, size)`, for any `batch`. A row holds what the network
        reads, flattened: the entry `obs_key` of a dict, or else its entries in the order of their
        sorted keys. The output `action` is `(batch, action_size)`, or `(batch,)` if categorical.

        Raises:
            ValueError: this is a random or a replay policy, or has code of your own.
        """
        _refuse_stacked(self)
        rule = Part(stored_kind(self._rule), str(self._rule), vars(self._rule))
        transforms = [Part(stored_kind(x), type(x).__name__, vars(x)) for x in self.transforms]
        return write_onnx(path, rule, self.params, transforms)

    def _env_options(self) -> Json:
        """The options of the env that this was made for, as far as they are known."""
        return origin.decoded(json.loads(self._made_with))

    def _with_env_options(self, options: Json) -> Policy:
        return with_fields(Policy, vars(self) | {"_made_with": _spelt(options)})

    def __repr__(self) -> str:
        shapes = jax.tree.map(np.shape, {"params": self.params, "memory": self.memory})
        names = [type(transform).__name__ for transform in self.transforms]
        return f"Policy({self._rule}, shapes={shapes}, transforms={names})"


def _spelt(options: Json) -> str:
    return json.dumps(origin.encoded(options), sort_keys=True)


class _MadeFor(NamedTuple):
    """A policy's task and options, in the structure of its pytree.

    One that is not known matches no other, or `jit` would give a policy those of the policy that it
    traced first. JAX has one test of equality for that and for `jax.tree.map`.
    """

    name: str | None
    options: str

    def __repr__(self) -> str:  # JAX shows it in the error for a mismatch.
        return (
            f"<made_for={self.name!r} with the options {self.options}; to combine policies that "
            "differ in this, give each policy.replace(made_for=None)>"
        )


jax.tree_util.register_pytree_with_keys(
    Policy,
    lambda self: (
        [(jax.tree_util.GetAttrKey(f), getattr(self, f)) for f in FIELDS],
        (self._rule, _MadeFor(self.made_for, self._made_with)),
    ),
    lambda static, children: from_rule(
        static[0],
        made_for=static[1].name,
        _made_with=static[1].options,
        **dict(zip(FIELDS, children, strict=True)),
    ),
)


def from_rule(rule: Rule, **fields: PyTree) -> Policy:
    """A policy made of its parts. Those left out are None, or no transforms."""
    blank = dict.fromkeys((*FIELDS, "made_for")) | {"transforms": (), "_made_with": "{}"}
    return with_fields(Policy, {"_rule": rule, **blank, **fields})


def _name_of(env: EnvLike | str | None) -> str | None:
    if hasattr(env, "step"):
        return origin.task_name(env)  # type: ignore[arg-type]
    if not isinstance(env, str | None):
        raise TypeError(f"made_for takes an env, its name or None, got {env!r}.")
    with contextlib.suppress(TypeError, ValueError):  # It need not be registered here.
        return envs._lookup(env)[0]  # type: ignore[arg-type]
    return env


def made_for_another(policy: Policy, env: EnvLike) -> str | None:
    """A sentence that says so, if the policy records another task or option than `env` has."""
    task = origin.task_name(env)
    if policy.made_for not in (None, task, *origin.registered_names(env)):
        return f"The policy was made for {policy.made_for}, and this env is {task}."
    if not (wanted := policy._env_options()):
        return None
    own = origin.known_options(env)
    other = [f"{k}={reprlib.repr(x)}" for k, x in wanted.items() if (k, x) not in own.items()]
    return f"The policy was made with {', '.join(other)}, and this env is not." if other else None


def _refuse_stacked(policy: Policy) -> None:
    found = [transform._stacked() for transform in policy.transforms]
    if members := policy._rule.stacked(policy) or max(found, default=()):
        raise ValueError(
            f"This is a stack of policies: its arrays have the leading axes {members}. Map over "
            "it, as in jax.vmap(lambda policy: rollout(env, policy, key, 100))(stack), or take one "
            "with jax.tree.map(lambda x: x[0], stack)."
        )


def held_in(policy: Policy) -> Held:
    """What the code of the user's own in a policy holds, and the static fields of its arrays."""
    function = policy._rule.apply if isinstance(policy._rule, Function) else None
    classes = [type(x) for x in policy.transforms if stored_kind(x) == CUSTOM]
    return held_by(function, stored_parts(policy), classes)


def stored_parts(policy: Policy) -> dict[str, PyTree]:
    """The policy's arrays, in plain containers."""
    parts = {name: getattr(policy, name) for name in FIELDS}
    return parts | {"transforms": [transform._saved_fields() for transform in policy.transforms]}


def stored_kind(part: object) -> str:
    """What a file calls this rule or transform."""
    # It is not inherited, because a user's subclass has code that a file can't hold.
    return vars(type(part)).get("_stored_as", CUSTOM)


class Function(Rule):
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
        _refuse_stacked(policy)
        return policy
    leaves = jax.tree.leaves(policy)
    if callable(policy) and all(hasattr(x, "dtype") or isinstance(x, int | float) for x in leaves):
        return Policy(_call, policy)
    return Policy(policy)


def _call(policy: Callable[[PyTree, Key], PyTree], obs: PyTree, key: Key) -> PyTree:
    return policy(obs, key)


def as_temperature(value: PyTree, shape: Shape = ()) -> Array:
    """Return `value` as floats of this shape, having checked it if it is known."""
    if not is_tracer(value) and (
        np.shape(value) != shape or not all(0 <= x < np.inf for x in np.ravel(value).tolist())
    ):
        raise ValueError(f"temperature must be one number, 0 or more, got {value!r}.")
    return jp.asarray(value, float)


def first_memory(policy: Policy, batch: Shape) -> PyTree:
    """The memory of envs that start an episode, with the leading axes `batch`."""
    return jax.tree.map(
        lambda x: jp.broadcast_to(jp.asarray(x), batch + np.shape(x)), policy.memory
    )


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
