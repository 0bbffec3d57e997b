"""`jax.random` for an adapted env's code: the same numbers, from kernels that compile quickly.

Go1's reset and step make 39 draws and splits. On a CPU, XLA's loops for them take as long to
compile as all the rest of that code, and a third of its time to run. See `_noise.py`.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np

from jumpylite import _noise
from jumpylite._kernels import computed_once
from jumpylite._types import Array, Key, Shape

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
    result = function(jax.random.wrap_key_data(key, impl=_THREEFRY), *args, **named)
    return jax.random.key_data(result) if name == "split" else result


def _counters(shape: Shape) -> Array:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _bits(key: Key, width: int, shape: Shape) -> Array:
    left, right = _noise._encrypt(key, _counters(shape))
    if width == 64:
        return computed_once(left.astype(jnp.uint64) << 32 | right)
    return computed_once(left ^ right).astype(f"uint{width}")


_THREEFRY = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=jax.extend.random.threefry_prng_impl.seed,
    split=lambda key, shape: _noise._derive(key, _counters(shape)),
    random_bits=_bits,
    fold_in=jax.extend.random.threefry_prng_impl.fold_in,
    name="written_out_threefry",
    tag="wfry",
)
