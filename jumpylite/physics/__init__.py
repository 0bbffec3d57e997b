"""Load a MuJoCo model, and step it on the engine that suits the values."""

from jumpylite.physics._choice import Backend, engines
from jumpylite.physics._engine import Engine
from jumpylite.physics._linearize import linearize
from jumpylite.physics._load import load
from jumpylite.physics._plan import Plan
from jumpylite.physics._render import Camera, render
from jumpylite.physics._state import State
from jumpylite.physics._stepping import engine_for, forward, init, obstacles, step
from jumpylite.physics._system import System
from jumpylite.physics._threads import set_num_threads

__all__ = [
    "Backend",
    "Camera",
    "Engine",
    "Plan",
    "State",
    "System",
    "engine_for",
    "engines",
    "forward",
    "init",
    "linearize",
    "load",
    "obstacles",
    "render",
    "set_num_threads",
    "step",
]
