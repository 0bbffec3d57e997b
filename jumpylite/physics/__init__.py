"""Load a MuJoCo model, and step it on the engine that suits the values."""

from jumpylite.physics._engines import init, step
from jumpylite.physics._load import load
from jumpylite.physics._pool import set_num_threads
from jumpylite.physics._state import State
from jumpylite.physics._system import System

__all__ = ["State", "System", "init", "load", "set_num_threads", "step"]
