"""Where the starts of a Gymnasium env come from: its last seed, or else its `np_random`."""

import jax
import numpy as np

import jumpylite as jp
from jumpylite._util.checks import raw_key_shape


def key_for(seed: object) -> np.ndarray:
    """`PRNGKey(seed)`, which here keeps 64 bits of the seed even in 32-bit mode."""
    if not isinstance(seed, (int, np.integer)) or seed < 0:
        raise ValueError(f"A seed is a whole number of at least 0, got {seed!r}.")
    high, low = divmod(int(seed) % 2**64, 2**32)
    key = np.array(jp.random.PRNGKey(low))
    key[0] ^= high
    return key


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
