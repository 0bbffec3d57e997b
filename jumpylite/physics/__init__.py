"""Load a MuJoCo model, and step it on the engine that suits the values."""

# First, since it notes the source that the other modules are then imported from.
from jumpylite.physics._compiler import cache as _cache  # noqa: F401
from jumpylite.physics._engines.choice import Backend, engines
from jumpylite.physics._engines.engine import Engine
from jumpylite.physics._engines.linearize import linearize
from jumpylite.physics._engines.rays import ray
from jumpylite.physics._engines.simd import variants as _variants  # noqa: F401
from jumpylite.physics._engines.stepping import (
    engine_for,
    forward,
    from_data,
    init,
    obstacles,
    step,
)
from jumpylite.physics._engines.threads import set_num_threads
from jumpylite.physics._model import clock as _clock  # noqa: F401
from jumpylite.physics._model import contacts as _contacts  # noqa: F401
from jumpylite.physics._model import plan as _plan  # noqa: F401
from jumpylite.physics._model.data import to_data
from jumpylite.physics._model.load import load
from jumpylite.physics._model.load import refreshed as _refreshed  # noqa: F401
from jumpylite.physics._model.plan import Plan
from jumpylite.physics._model.state import State
from jumpylite.physics._model.system import System
from jumpylite.physics._render.pictures import Camera, render
from jumpylite.physics._render.window import Window as _Window  # noqa: F401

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
    "from_data",
    "init",
    "linearize",
    "load",
    "obstacles",
    "ray",
    "render",
    "set_num_threads",
    "step",
    "to_data",
]
