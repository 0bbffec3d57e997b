"""`jax.numpy.fft` for both backends: NumPy values run NumPy, JAX values run JAX."""

from typing import TYPE_CHECKING

from jumpylite._core.namespace import FFT as _FUNCTIONS

if TYPE_CHECKING:
    from jax.numpy.fft import *  # noqa: F403
else:
    globals().update(_FUNCTIONS)
    __all__ = sorted(_FUNCTIONS)
