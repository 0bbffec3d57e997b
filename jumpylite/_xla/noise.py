"""Random numbers for envs: Threefry as in `jax.random`, in a form that XLA compiles quickly.

On a CPU `jax.random` lowers each draw to a loop of ten kernels, which takes up to a second to
compile. Written out, the cipher is one kernel and takes a tenth of that.
"""

import functools
import itertools
import math

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import lax

import jumpylite as jp
from jumpylite._core import Array as HostArray
from jumpylite._core import float_dtype, is_jax, threefry
from jumpylite._util.types import Array, ArrayLike, Key, Shape
from jumpylite._xla.fusing import computed_once

_Counters = Array | np.ndarray | np.uint32
_WORDS_IN_A_VECTOR = 8


def uniform(key: Key, *counts: int) -> list[Array]:
    """Draw floats from [0, 1) with one key, the same in either mode and precision.

    The results, each `(count,)`, are consecutive pieces of one stream.
    """
    ends = list(itertools.accumulate(counts, initial=0))
    if is_jax(key):
        floats = _as_fraction(_bits(key, 32, (ends[-1],)))
    else:
        floats = _as_fraction(threefry.bits(key.tolist(), (ends[-1],), 32)).view(HostArray)
    return [floats[start:end] for start, end in itertools.pairwise(ends)]


def fold_in(key: Key, data: int) -> Key:
    """`jp.random.fold_in` for one key."""
    if is_jax(key) and _is_threefry(key):
        return _derive(key, np.uint32(data))
    return jp.random.fold_in(key, data)


def split(key: Key, count: int) -> Key:
    """`jp.random.split` for one key."""
    if is_jax(key) and _is_threefry(key) and jax.threefry_partitionable.value:
        return _derive(key, np.arange(count, dtype=np.uint32))
    return jp.random.split(key, count)


def written_out(key: Key) -> Key:
    """A key from which `jax.random` draws the same numbers, on a CPU by the cipher here."""
    usual = is_jax(key) and _is_threefry(key) and jax.threefry_partitionable.value
    if not usual or jax.default_backend() != "cpu":
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_WRITTEN_OUT)


def _is_threefry(key: Key) -> bool:
    impl = jax.default_prng_impl.value if key.dtype == np.uint32 else jax.random.key_impl(key)
    return str(impl) == "threefry2x32"


def spare(key: Key) -> Key:
    """The same key, for keeping beside one that is used. `jax_debug_key_reuse` allows that."""
    return key if key.dtype == np.uint32 else jax.random.clone(key)


def _as_fraction(bits: Array) -> Array:
    return (bits >> 8).astype(float_dtype()) * 2.0**-24


@functools.partial(jax.jit, static_argnums=(1, 2))
def _bits(key: Key, width: int, shape: Shape) -> Array:
    # XLA makes vector code only along the last axis, and only for whole vectors.
    count = math.prod(shape)
    left, right = _encrypt(key, lax.iota(np.uint32, count + -count % _WORDS_IN_A_VECTOR))
    words = left.astype(jnp.uint64) << 32 | right if width == 64 else left ^ right
    return computed_once(words)[:count].reshape(shape).astype(f"uint{width}")


@jax.jit
def _derive(key: Key, counters: _Counters) -> Array:
    left, right = _encrypt(key, counters)
    # A stack would compile the cipher twice.
    words = computed_once(jnp.where(np.arange(2) == 0, left[..., None], right[..., None]))
    return words if key.dtype == np.uint32 else jax.random.wrap_key_data(words, impl="threefry2x32")


@functools.partial(jax.jit, static_argnums=1)
def _split(key: Key, shape: Shape) -> Array:
    return _derive(key, lax.iota(np.uint32, math.prod(shape)).reshape(shape))


def _encrypt(key: Key, counters: _Counters) -> tuple[Array, Array]:
    k0, k1 = lax.unstack(jax.random.key_data(key))[:2]  # Other kinds of key have more words.
    k2 = lax.bitwise_xor(lax.bitwise_xor(k0, k1), np.uint32(threefry.PARITY))
    left, right = lax.broadcast(k0, counters.shape), lax.add(counters, k1)
    for group in range(5):
        k0, k1, k2 = k1, k2, k0
        left, right = _four_rounds(left, right, k0, k1, np.uint32(group + 1), group & 1)
    return left, right


# Jitted so that it is traced, batched and lowered once for each parity, not for each group.
@functools.partial(jax.jit, static_argnums=5)
def _four_rounds(
    left: Array, right: Array, k0: Array, k1: Array, count: ArrayLike, parity: int
) -> tuple[Array, Array]:
    for shift in np.array(threefry.ROTATIONS[parity], np.uint32):
        left = lax.add(left, right)
        right = lax.bitwise_or(
            lax.shift_left(right, shift), lax.shift_right_logical(right, 32 - shift)
        )
        right = lax.bitwise_xor(right, left)
    return lax.add(left, k0), lax.add(right, lax.add(k1, count))


_WRITTEN_OUT = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=jax.extend.random.threefry_prng_impl.seed,
    split=_split,
    random_bits=_bits,
    fold_in=jax.extend.random.threefry_prng_impl.fold_in,
    name="written_out_threefry",
    tag="wfry",
)


def _stand_in(name: str, key: Key, *args: object, **named: object) -> Array:
    function = vars(jax.random)[name]
    kind = getattr(key, "shape", None), getattr(key, "dtype", None)
    typed = kind == ((), jax.random.key_dtype("threefry2x32"))
    if not typed and kind != ((2,), np.uint32):
        return function(key, *args, **named)
    result = function(written_out(key if typed else jnp.asarray(key)), *args, **named)
    if name != "split":
        return result
    words = jax.random.key_data(result)
    return jax.random.wrap_key_data(words, impl="threefry2x32") if typed else words


# For functions of `jax.random`. The reset and step of Playground's Go1 make 39 draws and splits,
# whose loops take as long to compile as all the rest of that code, and a third of its time to run.
STAND_INS = {
    name: functools.partial(_stand_in, name)
    for name in ("split", "bernoulli", "exponential", "normal", "randint", "uniform")
}
