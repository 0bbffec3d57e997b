"""The five methods that define a task."""

import abc
import functools
from typing import Self

from jumpylite import physics
from jumpylite._core import Array as HostArray
from jumpylite._core import float_dtype, is_jax
from jumpylite._core.leaves import add, as_float
from jumpylite._env.poses import pose_arguments, reset_replacing
from jumpylite._util.types import Array, ArrayLike, Arrays, Key, PyTree
from jumpylite.envs._base.options import check_option, default_to_class_attributes
from jumpylite.protocol import State


class Rules(abc.ABC):
    """What a task states. Each method is pure, is written in `jp`, and sees one env."""

    def __new__(cls, /, *args: object, **options: object) -> Self:
        # Not in __init_subclass__, which runs before a class's dataclass decorator.
        for base in cls.__mro__:
            if {"__dataclass_fields__", "__init__"} <= vars(base).keys():
                default_to_class_attributes(base)
        return super().__new__(cls)

    def __setattr__(self, name: str, value: PyTree) -> None:
        check_option(self, name, value)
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
    dtype = float_dtype()
    return {
        name: x if type(x) is HostArray and x.dtype is dtype else as_float(x)
        for name, x in values.items()
    }
