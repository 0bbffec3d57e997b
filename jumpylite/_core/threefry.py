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


def encrypt(k0: int, k1: int, left: int, right: int, ones: int) -> tuple[int, int]:
    """Encrypts many blocks at once, each in a 64-bit lane where `ones` has a 1."""
    mask = _WORD * ones
    k0, k1, k2 = k0 * ones, k1 * ones, (k0 ^ k1 ^ PARITY) * ones
    # Sums may spill into the spare half of a lane: only a word that is rotated has to be clean.
    left, right = left + k0, (right + k1) & mask
    for group in range(5):
        for shift in ROTATIONS[group & 1]:
            left += right
            right = ((right << shift | right >> (32 - shift)) ^ left) & mask
        k0, k1, k2 = k1, k2, k0
        left += k0
        right = (right + k1 + (group + 1) * ones) & mask
    return left & mask, right


def _encrypt_arrays(k0: int, k1: int, count: int) -> tuple[ndarray, ndarray]:
    k2 = k0 ^ k1 ^ PARITY
    left, right = np.full(count, k0, np.uint32), np.arange(count, dtype=np.uint32) + k1
    for group in range(5):
        for shift in ROTATIONS[group & 1]:
            left += right
            spilled = right >> (32 - shift)
            right <<= shift
            right |= spilled
            right ^= left
        k0, k1, k2 = k1, k2, k0
        left += k0
        right += (k1 + group + 1) & _WORD
    return left, right


@functools.cache
def _lanes(count: int) -> tuple[int, int]:
    return sum(1 << 64 * i for i in range(count)), sum(i << 64 * i for i in range(count))


def _encrypt_counters(key: list[int], count: int) -> tuple[int, int]:
    ones, counters = _lanes(count)
    return encrypt(key[0], key[1], 0, counters, ones)


def block(key: list[int], counter: int) -> tuple[int, int]:
    """The two words for one 32-bit counter."""
    return encrypt(key[0], key[1], 0, counter, 1)


def blocks(key: list[int], shape: tuple[int, ...]) -> ndarray:
    """Two words for each element: uint32 of shape (*shape, 2)."""
    count = math.prod(shape)
    if count > _MAX_PACKED:
        return np.stack(_encrypt_arrays(key[0], key[1], count), -1).reshape(*shape, 2)
    left, right = _encrypt_counters(key, count)
    return ndarray(
        (*shape, 2), np.uint32, bytearray((left | right << 32).to_bytes(8 * count, "little"))
    )


def bits(key: list[int], shape: tuple[int, ...], width: int) -> Any:
    """Random unsigned integers of `width` bits."""
    count = math.prod(shape)
    if count > _MAX_PACKED:
        high, low = _encrypt_arrays(key[0], key[1], count)
        words = high.astype(np.uint64) << 32 | low if width == 64 else high ^ low
        return words.astype(f"u{width // 8}", copy=False).reshape(shape)
    left, right = _encrypt_counters(key, count)
    packed = left << 32 | right if width == 64 else left ^ right
    return ndarray(shape, np.uint64, packed.to_bytes(8 * count, "little")).astype(f"u{width // 8}")
