"""What a task states: five methods, and its options.

The options are the fields of its dataclass, whose defaults a subclass may change.
"""

import abc
import functools
import inspect
from typing import Any, Self

import numpy as np

from jumpylite import physics
from jumpylite._core import is_jax
from jumpylite._core.leaves import add, as_float
from jumpylite._env.poses import pose_arguments, reset_replacing
from jumpylite._env.settings import is_traced, watch_methods
from jumpylite._util.types import Array, ArrayLike, Arrays, Key, PyTree
from jumpylite.protocol import State

# For each annotation: the shape and the kinds of dtype it takes, and how to say so.
_KINDS = {
    "bool": ((), "biu", "True or False"),
    "float": ((), "iuf", "a number"),
    "tuple[float, float]": ((2,), "iuf", "a pair of numbers (low, high)"),
}


class Rules(abc.ABC):
    """What a task states. Each method is pure, is written in `jp`, and sees one env."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        watch_methods(cls, ("start", "observe", "rewards", "healthy", "report"))

    def __new__(cls, /, *args: object, **options: object) -> Self:
        # Not in __init_subclass__, which runs before a class's dataclass decorator.
        for base in cls.__mro__:
            if {"__dataclass_fields__", "__init__"} <= vars(base).keys():
                _default_to_class_attributes(base)
        return super().__new__(cls)

    def __setattr__(self, name: str, value: PyTree) -> None:
        _check_option(self, name, value)
        super().__setattr__(name, value)

    @abc.abstractmethod
    def start(self, rng: Key) -> tuple[Array, Array]:
        """Draw an episode's first positions `q` `(nq,)` and velocities `qd` `(nv,)`."""

    @abc.abstractmethod
    def observe(self, data: physics.State) -> PyTree:
        """The observation of the physics state `data`: an array, or a dict of arrays."""

    @abc.abstractmethod
    def rewards(self, data: physics.State, action: Array, report: Arrays) -> Arrays:
        """The terms that add up to the reward for reaching `data`, by their names in `metrics`."""

    def healthy(self, data: physics.State) -> Array | bool:
        """Whether the episode may go on from `data`. By default it always may."""
        return True

    def report(self, before: physics.State, after: physics.State) -> Arrays:
        """Measurements of a step, such as its speed. They go to `rewards` and into `metrics`."""
        return {}

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Reset, with positions `q` `(nq,)` and velocities `qd` `(nv,)` in place of `start`'s."""
        rng, *pose = pose_arguments(rng, q, qd)
        return reset_replacing(self, rng, "start", lambda rng: tuple(pose))


def total(rewards: Arrays) -> Array:
    """The sum of the terms of a reward, in their order."""
    return as_float(functools.reduce(add, rewards.values()) if rewards else 0.0)


def done_unless(healthy: Array | bool) -> Array:
    """The float `done` of a step."""
    return 1 - as_float(healthy) if is_jax(healthy) else as_float(not healthy)


def as_metrics(values: Arrays) -> Arrays:
    """`values` as floats, which is what `reset` gave. A rule may give a flag or a count."""
    return {name: as_float(x) for name, x in values.items()}


def _check_option(task: Any, name: str, value: object) -> None:
    """Raise if `name` is an option of `task`, and would misread `value` or fail when stepping."""
    if (field := task.__dataclass_fields__.get(name)) is None:
        return
    kind = inspect.formatannotation(field.type).strip("'")
    if kind not in _KINDS or value is field.default or is_traced(value):
        return
    shape, kinds, wanted = _KINDS[kind]
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in kinds or np.isnan(array).any():
        raise ValueError(f"The option {name} must be {wanted}, got {value!r}.")


@functools.cache
def _default_to_class_attributes(cls: Any) -> None:
    """Make the constructor of the dataclass `cls` read its defaults from the class being built.

    A dataclass fixes them when it is defined, and would overwrite what a subclass has set.
    """
    init, signature = cls.__init__, inspect.signature(cls.__init__)

    @functools.wraps(init)
    def __init__(self: object, *args: object, **options: object) -> None:
        given = signature.bind_partial(self, *args).arguments.keys() | options.keys()
        for name in (signature.parameters.keys() & cls.__dataclass_fields__.keys()) - given:
            # A field whose default comes from a factory has an annotation but no attribute.
            nearest = next(
                vars(base)
                for base in type(self).__mro__
                if name in vars(base) or name in inspect.get_annotations(base)
            )
            if name in nearest and not inspect.isdatadescriptor(nearest[name]):
                options[name] = nearest[name]
        init(self, *args, **options)

    cls.__init__ = __init__
