"""How an env states what it simulates, and on which engine: one of ours, or an adapted one."""

import abc
from collections.abc import Collection
from typing import NamedTuple

from jumpylite import physics


class Setup(NamedTuple):
    """The arguments with which an env calls `physics`."""

    sys: physics.System
    fields: Collection[str]
    backend: physics.Backend

    def engine(self, numpy: bool = False) -> physics.Engine:
        """The engine that steps JAX values, or else `numpy` ones. It raises if there is none."""
        return physics.engine_for(self.sys, fields=self.fields, backend=self.backend, numpy=numpy)

    def obstacle(self, engine: str) -> str | None:
        """Why the engine of this name cannot step the env, or None."""
        return physics.obstacles(self.sys, fields=self.fields)[engine]


class Simulated(abc.ABC):
    """An env whose physics runs on our engines."""

    @abc.abstractmethod
    def _physics_setup(self) -> Setup:
        """The setup as it stands. An adapted env's `sys` and `backend` may be its library's."""


def setup_of(env: object) -> Setup | None:
    """The setup of the env beneath all wrappers, or None if it has physics of its own."""
    env = getattr(env, "unwrapped", env)
    return env._physics_setup() if isinstance(env, Simulated) else None
