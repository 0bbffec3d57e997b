"""The base class of envs: two pure functions, `reset` and `step`."""

import abc
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite._env import curricula, settings
from jumpylite._env.poses import cannot_start_at_a_pose
from jumpylite._env.states import State
from jumpylite._util.types import Array, ArrayLike, Key, PyTree


class Env(abc.ABC):
    """Base class of envs. Define `reset`, `step` and `action_size`.

    An env is a pytree without leaves, so it can be an argument of a jitted function. To register
    a subclass as a pytree of your own, declare it with `class Mine(Env, static=False)`.

    Attributes:
        lasting_info: keys of `info` that `reset` reads from the episode before, as a curriculum
            reads its level. Declare it in the class.
        last_info: in `reset`, what those keys held as that episode ended. It is empty in the first.
    """

    action_size: int
    # The bounds `(low, high)` of an observation, each shaped as it is, or None if there are none.
    observation_range: tuple[PyTree, PyTree] | None = None
    lasting_info: tuple[str, ...] = ()
    last_info: Mapping[str, PyTree] = MappingProxyType({})

    _static = True
    # The names of the arguments, if `envs.create` made this env. Wrappers around it pass them on.
    _created_with: tuple[str, ...]
    # Whether it called the task's own class, and the plain data among the options that it gave.
    _created_from: tuple[bool, Mapping[str, object]]

    def __init_subclass__(cls, static: bool | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        cls._static = cls._static if static is None else static
        if cls._static:
            jax.tree_util.register_static(cls)
        if cls.lasting_info:
            curricula.check_each_step(cls)
        if not cls.__module__.startswith("jumpylite."):
            settings.watch_methods(cls, [name for name in vars(cls) if not name.startswith("__")])

    def __setattr__(self, name: str, value: object) -> None:
        if name == "lasting_info" and value and not type(self).lasting_info:
            raise AttributeError(
                f"{type(self).__name__} declares no lasting_info. Write lasting_info = {value!r} "
                "in the body of the class whose reset reads those keys."
            )
        settings.refuse_fixed(self, name)
        settings.change(self, name, value, self._traced_with())
        super().__setattr__(name, value)

    def _traced_with(self) -> Iterable[object]:
        """Other envs whose being traced shows that this one has been."""
        return ()

    @abc.abstractmethod
    def reset(self, rng: Key) -> State:
        """Start an episode from a key, raw `(2,)` or typed `()`. A NumPy key runs NumPy."""

    @abc.abstractmethod
    def step(self, state: State, action: Array) -> State:
        """Return the state that follows an action of shape `(action_size,)`."""

    def reset_to(self, rng: Key, q: ArrayLike, qd: ArrayLike) -> State:
        """Start an episode at the positions `q` `(nq,)` with the velocities `qd` `(nv,)`.

        If yours has this name but other arguments, call it as `env.unwrapped.reset_to`.
        """
        raise cannot_start_at_a_pose(self)

    @settings.derived
    def observation_size(self) -> PyTree:
        """The length of one observation; for a dict observation, a dict of shapes."""
        obs = self.reset(jp.random.PRNGKey(0)).obs
        if isinstance(obs, Mapping):
            return jax.tree.map(np.shape, obs)
        return np.shape(obs)[-1] if np.ndim(obs) else 1

    @settings.derived
    def action_range(self) -> tuple[Array, Array]:
        """The bounds `(low, high)` of an action, each `(action_size,)`; -1 and 1 by default."""
        return -jp.ones(self.action_size), jp.ones(self.action_size)

    @property
    def unwrapped(self) -> Any:
        """The env beneath all wrappers."""
        return self
