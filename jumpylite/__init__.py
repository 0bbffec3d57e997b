"""jax.numpy for both backends: NumPy values run NumPy at once, JAX values run JAX.

    import jumpylite as jp

Importing this module, and calling it on NumPy values, does not import JAX.
"""

from typing import TYPE_CHECKING

from jumpylite import fft, lax, linalg, random
from jumpylite._core import namespace as _namespace
from jumpylite._core.backend import numpy_only
from jumpylite._core.branches import cond, switch
from jumpylite._core.convert import backend_of, to_jax, to_numpy
from jumpylite._core.indexing import at
from jumpylite._core.loops import fori_loop, scan, while_loop
from jumpylite._core.safe import safe_norm
from jumpylite._core.vectorize import vmap

if TYPE_CHECKING:
    # The functions are built from a table, under jax.numpy's signatures.
    from jax.numpy import *  # type: ignore[no-redef]  # noqa: F403
else:
    globals().update(_namespace.NUMPY | _namespace.OTHERS)
