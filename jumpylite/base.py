"""The names of `brax.base` that the source of an env uses."""

from jumpylite._core.spatial import Motion, Transform
from jumpylite.physics import State, System

__all__ = ["Motion", "State", "System", "Transform"]
