"""MuJoCo's equations, written once over a number type.

Start from `step.py`, which takes the timesteps, and `dynamics.py`, which is `mj_forward`.
"""

from jumpylite.physics._equations.step import defaults, simulate
from jumpylite.physics._equations.support import obstacle
from jumpylite.physics._equations.wording import lacking

__all__ = ["defaults", "lacking", "obstacle", "simulate"]
