"""How the arguments of Gymnasium's `reset` decide where an episode starts.

Its key follows from the last `seed`, or else from `np_random`. Only Pendulum has any `options`.
"""

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import float_dtype
from jumpylite._env import stack
from jumpylite._env.copies import copy_with
from jumpylite._env.restarts import continuing
from jumpylite._util.checks import raw_key_shape, suggestion
from jumpylite._util.types import Array, EnvLike, Json, Key, PyTree
from jumpylite.envs import Pendulum
from jumpylite.protocol import State

# The largest starting angle and speed.
_PENDULUM = {"x_init": np.pi, "y_init": 1.0}


def start_scale(env: EnvLike, options: Json | None, *also: str) -> np.ndarray | None:
    """What `options` multiply a pendulum's start by, or None. The caller handles `also`."""
    options = options or {}
    known = _PENDULUM if type(getattr(env, "unwrapped", env)) is Pendulum else {}
    names = [*known, *also]
    for name, value in options.items():
        if name not in names:
            raise ValueError(
                f"reset has no option {name!r}.{suggestion(str(name), names)} For this env it "
                f"takes {', '.join(names) or 'none'}. Pass task options when you make the env."
            )
        bound = np.asarray(value)
        if name in known and (bound.ndim or bound.dtype.kind not in "iuf" or not 0 <= bound < 1e38):
            raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}.")
    if not known.keys() & options.keys():
        return None
    return np.array([options.get(name, x) / x for name, x in known.items()], float_dtype())


def reset(env: EnvLike, key: Key, scale: PyTree, last: State | None, seeded: Array | bool) -> State:
    """Reset `env`, with a `scale` from `start_scale`, and what outlives the episode of `last`.

    If the caller has `seeded` it, the env's own keys start afresh, so that the seed repeats a run.
    """
    env = env if last is None else continuing(env, last, forgets=seeded)

    def scaled(base: Pendulum) -> EnvLike:
        def start(rng: Key) -> tuple[Array, Array]:
            q, qd = base.start(rng)
            return q * scale[0], qd * scale[1]

        return copy_with(base, start=start)

    # Beneath the user's wrappers, so that they see the start that is used.
    return stack.reset(env if scale is None else stack.with_base(env, scaled), key)


def key_for(seed: object) -> np.ndarray:
    """`PRNGKey(seed)`, which here keeps 64 bits of the seed even in 32-bit mode."""
    if not isinstance(seed, (int, np.integer)) or seed < 0:
        raise ValueError(f"A seed is a whole number of at least 0, got {seed!r}.")
    high, low = divmod(int(seed) % 2**64, 2**32)
    key = np.array(jp.random.PRNGKey(low))
    key[0] ^= high
    return key


def keys_for(seed: PyTree, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Which envs have a seed, and their keys or zeros. One number `s` gives env `i` `s + i`."""
    if seed is not None and not np.ndim(seed):
        key_for(seed)
        seed = range(int(seed), int(seed) + size)
    seeds = [None] * size if seed is None else seed
    if len(seeds) != size:
        raise ValueError(f"Expected one seed, or {size} seeds, got {len(seeds)}.")
    seeded = np.array([s is not None for s in seeds])
    keys = np.zeros((size, *raw_key_shape()), np.uint32)
    for i in np.flatnonzero(seeded):
        keys[i] = key_for(seeds[i])
    return seeded, keys


def random_keys(generator: np.random.Generator, *batch: int) -> np.ndarray:
    """Raw keys for envs that were given no seed."""
    return generator.integers(2**32, size=(*batch, *raw_key_shape()), dtype=np.uint32)


def mark(generator: np.random.Generator) -> list[object]:
    """A generator and its state. Episodes follow from a seed until the caller changes either."""
    state = jax.tree.leaves(generator.bit_generator.state)
    return [generator, *(np.asarray(x).tolist() for x in state)]


def untouched_seed(seed: int | None, generator: np.random.Generator) -> int | None:
    """`seed`, if Gymnasium chose it for `generator` and nothing has been drawn since."""
    if seed is None or seed < 0:
        return None
    first = np.random.default_rng(seed).bit_generator.state
    return seed if generator.bit_generator.state == first else None
