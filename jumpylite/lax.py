"""The parts of `jax.lax` that environments use, for both backends."""

from typing import Any

from jumpylite._core.backend import jax_function
from jumpylite._core.branches import cond, switch
from jumpylite._core.convert import backend_of
from jumpylite._core.loops import fori_loop, scan, while_loop
from jumpylite._core.loops import map_leading as map

__all__ = ["cond", "fori_loop", "map", "scan", "stop_gradient", "switch", "while_loop"]

_jax_stop_gradient = jax_function("lax.stop_gradient")


def stop_gradient(x: Any) -> Any:
    """Returns the pytree `x` unchanged, and lets no gradient flow back through it."""
    return _jax_stop_gradient(x) if backend_of(x) == "jax" else x
