"""What a stack of wrappers declares about the episodes that come through it."""

from jumpylite import wrappers
from jumpylite._env import stack
from jumpylite._util.types import EnvLike
from jumpylite.protocol import Wrapper

# Their `reset` and `step` pass the call on, and at most keep totals.
_PASSIVE = frozenset(
    [(cls.__module__, cls.__qualname__) for cls in (Wrapper, stack.Layer, wrappers.EvalWrapper)]
    + [("brax.envs.base", "Wrapper"), ("brax.envs.wrappers.training", "EvalWrapper")]
    + [("mujoco_playground._src.wrapper", "Wrapper")]
)


def acting_class(layer: EnvLike) -> type:
    """The nearest class of this wrapper that has a `reset` or a `step` of its own."""
    classes = type(layer).__mro__
    return next((cls for cls in classes if {"reset", "step"} & vars(cls).keys()), type(layer))


def changes_no_step(layer: EnvLike) -> bool:
    """Whether this wrapper is known to do nothing beyond its role, if it has one.

    A subclass inherits a role, but its own `reset` or `step` may do anything.
    """
    classes = type(layer).__mro__
    for cls in classes[: classes.index(acting_class(layer)) + 1]:
        name = cls.__module__, cls.__qualname__
        if name in _PASSIVE or name in stack._FOREIGN_ROLES or vars(cls).get("wrapper_role"):
            return True
    return False


def varies_the_model(layer: EnvLike) -> bool:
    """Whether this wrapper runs its env on models of its own, or is a batch that may."""
    role = stack.role_of(layer)
    if role != "batch":
        return role == "randomization"
    # Another library's batch can give its envs nothing of their own if it holds nothing else.
    plain = not isinstance(layer, Wrapper) and vars(layer).keys() <= {"env", "batch_size"}
    return not plain and acting_class(layer) is not wrappers.VmapWrapper


def envs_may_differ(env: EnvLike) -> bool:
    """Whether an env of the batch keeps something from one episode to the next, or has a model."""
    return any(map(varies_the_model, stack.find(env, "batch"))) or any(
        not isinstance(layer, wrappers.AutoResetWrapper) or layer._replays or layer._keep
        for layer in stack.find(env, "auto_reset")
    )
