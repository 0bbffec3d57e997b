"""`jax.numpy.linalg` for both backends: NumPy values run NumPy, JAX values run JAX."""

from typing import TYPE_CHECKING

from jumpylite._core.namespace import LINALG as _FUNCTIONS

if TYPE_CHECKING:
    from jax.numpy.linalg import *  # noqa: F403
else:
    globals().update(_FUNCTIONS)
    __all__ = sorted(_FUNCTIONS)
