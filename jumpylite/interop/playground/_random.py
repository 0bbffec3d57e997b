"""`jax.random` for an adapted env's code: the same numbers, from kernels that compile quickly.

Go1's reset and step make 39 draws and splits. On a CPU, XLA's loops for them take as long to
compile as all the rest of that code, and a third of its time to run. See `_xla/noise.py`.
"""

import functools
from collections.abc import Callable

import jax
import jax.extend.random
import numpy as np

from jumpylite._util.types import Array, Key
from jumpylite._xla import noise

_DRAWS = ("bernoulli", "exponential", "normal", "randint", "uniform")


def quick_functions() -> dict[str, Callable[..., Array]]:
    """Stand-ins for functions of `jax.random`, by name. They imitate only JAX's default keys."""
    usual = jax.default_prng_impl.value == "threefry2x32" and jax.threefry_partitionable.value
    if not usual or jax.default_backend() != "cpu":
        return {}
    return {name: functools.partial(_call, name) for name in ("split", *_DRAWS)}


def _call(name: str, key: Key, *args: object, **named: object) -> Array:
    function = vars(jax.random)[name]
    if getattr(key, "shape", None) != (2,) or key.dtype != np.uint32:
        return function(key, *args, **named)
    result = function(noise.written_out(jax.numpy.asarray(key)), *args, **named)
    return jax.random.key_data(result) if name == "split" else result
