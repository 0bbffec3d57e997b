"""jax.numpy for both backends: NumPy values run NumPy at once, JAX values run JAX.

    import jumpylite as jp

Importing this module, and calling it on NumPy values, does not import JAX. Until something else
does, the environment variable `JAX_ENABLE_X64` turns 64-bit on.
"""

import os as _os
from typing import TYPE_CHECKING

from jumpylite import fft as fft
from jumpylite import lax as lax
from jumpylite import linalg as linalg
from jumpylite import nn as nn
from jumpylite import random as random
from jumpylite._core.backend import numpy_only as numpy_only
from jumpylite._core.branches import cond as cond
from jumpylite._core.branches import switch as switch
from jumpylite._core.crossing import backend_of as backend_of
from jumpylite._core.crossing import call_jax as call_jax
from jumpylite._core.crossing import to_jax as to_jax
from jumpylite._core.crossing import to_numpy as to_numpy
from jumpylite._core.derivatives import custom_jvp as custom_jvp
from jumpylite._core.extremes import minmax as minmax
from jumpylite._core.extremes import top_k as top_k
from jumpylite._core.gathering import segment_sum as segment_sum
from jumpylite._core.indexing import at as at
from jumpylite._core.loops import fori_loop as fori_loop
from jumpylite._core.loops import scan as scan
from jumpylite._core.loops import while_loop as while_loop
from jumpylite._core.namespace import NUMPY as _NUMPY
from jumpylite._core.safe import safe_arccos as safe_arccos
from jumpylite._core.safe import safe_arcsin as safe_arcsin
from jumpylite._core.safe import safe_norm as safe_norm
from jumpylite._core.vectorize import vmap as vmap

__version__: str

# In a checkout, `envs` and `wrappers` here are links to the folders beside this one. Where git may
# not make links, as on Windows, it leaves text files, and Python must look for the folders itself.
if _os.path.isfile(_os.path.join(__path__[0], "envs")):
    __path__.append(_os.path.dirname(__path__[0]))

if TYPE_CHECKING:
    # The functions are built from a table, so checkers and editors read jax.numpy's signatures.
    from jax.numpy import *  # type: ignore[no-redef]  # noqa: F403
else:
    del TYPE_CHECKING
    globals().update(_NUMPY)
    __all__ = sorted(name for name in globals() if not name.startswith("_"))

    def __getattr__(name):
        if name != "__version__":
            raise AttributeError(
                f"module 'jumpylite' has no attribute {name!r}. Import a part of the library, as "
                "in `from jumpylite import envs, math`. For a function that only JAX has, write "
                "jp.call_jax(jax.scipy.special.erf, x) or the like, which works in either mode."
            )
        from importlib import metadata  # It takes as long to import as this package.

        try:
            return metadata.version("jumpylite")
        except metadata.PackageNotFoundError:
            raise AttributeError("jumpylite has no version until pip installs it.") from None
