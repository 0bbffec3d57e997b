"""Stand-ins for functions of `jax.random`: the same numbers, from kernels that compile quickly.

The reset and step of Playground's Go1 make 39 draws and splits. On a CPU, XLA's loops for them
take as long to compile as all the rest of that code, and a third of its time to run.
"""

import functools

import jax
import numpy as np

from jumpylite._util.types import Array, Key
from jumpylite._xla import noise


def _call(name: str, key: Key, *args: object, **named: object) -> Array:
    function = vars(jax.random)[name]
    if getattr(key, "shape", None) != (2,) or key.dtype != np.uint32:
        return function(key, *args, **named)
    result = function(noise.written_out(jax.numpy.asarray(key)), *args, **named)
    return jax.random.key_data(result) if name == "split" else result


STAND_INS = {
    name: functools.partial(_call, name)
    for name in ("split", "bernoulli", "exponential", "normal", "randint", "uniform")
}
