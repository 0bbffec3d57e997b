"""The Threefry-2x32 block cipher with 20 rounds, from which JAX draws its random bits.

It is defined in Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). Element `i` of
a draw is the encryption of the 64-bit counter `i` under the key.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray

_WORD = 0xFFFFFFFF
PARITY = 0x1BD11BDA
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
# Up to this many blocks, one long Python integer is quicker than NumPy's arrays.
_MAX_PACKED = 256


def encrypt(key: list[int], counters: Any, ones: int = 1) -> tuple[Any, Any]:
    """Encrypts a uint32 array of counters, or an integer with one in each 64-bit lane.

    `ones` has a 1 in each of those lanes.
    """
    mask = _WORD * ones
    k0, k1, k2 = key[0] * ones, key[1] * ones, (key[0] ^ key[1] ^ PARITY) * ones
    # Sums may spill into the spare half of a lane: only a word that is rotated has to be clean.
    left, right = k0, (counters + k1) & mask
    for group in range(5):
        for shift in ROTATIONS[group & 1]:
            left += right
            spilled = right >> (32 - shift)
            right <<= shift  # Step by step, so that an array is changed in place.
            right |= spilled
            right ^= left
            right &= mask
        k0, k1, k2 = k1, k2, k0
        left += k0
        right += (k1 + (group + 1) * ones) & mask
        right &= mask
    return left & mask, right


@functools.cache
def _lanes(count: int) -> tuple[int, int]:
    """The counters below `count`, each in its lane, and the `ones` for them."""
    return sum(i << 64 * i for i in range(count)), sum(1 << 64 * i for i in range(count))


def blocks(key: list[int], shape: tuple[int, ...]) -> ndarray:
    """Two words for each element: uint32 of shape (*shape, 2)."""
    count = math.prod(shape)
    if count > _MAX_PACKED:
        return np.stack(encrypt(key, np.arange(count, dtype=np.uint32)), -1).reshape(*shape, 2)
    left, right = encrypt(key, *_lanes(count))
    return ndarray(
        (*shape, 2), np.uint32, bytearray((left | right << 32).to_bytes(8 * count, "little"))
    )


def bits(key: list[int], shape: tuple[int, ...], width: int) -> Any:
    """Random unsigned integers of `width` bits."""
    count = math.prod(shape)
    if count > _MAX_PACKED:
        high, low = encrypt(key, np.arange(count, dtype=np.uint32))
        words = high.astype(np.uint64) << 32 | low if width == 64 else high ^ low
        return words.astype(f"u{width // 8}", copy=False).reshape(shape)
    left, right = encrypt(key, *_lanes(count))
    packed = left << 32 | right if width == 64 else left ^ right
    return ndarray(shape, np.uint64, packed.to_bytes(8 * count, "little")).astype(f"u{width // 8}")
