"""MuJoCo's equations, written once over a number type.

Start from `step.py`, which takes the timesteps, and `dynamics.py`, which is `mj_forward`.
"""

from jumpylite.physics._equations.step import defaults, simulate
from jumpylite.physics._equations.support import obstacle

__all__ = ["defaults", "obstacle", "simulate"]
