"""The limit on the size of what one call returns."""

import math
import numbers

import jax

from jumpylite._util.types import PyTree

MAX_BYTES = 4 * 2**30


def size_of(tree: PyTree, skip: int = 0) -> int:
    """The bytes in a pytree of arrays or of their shapes, without each one's first `skip` axes."""
    return sum(math.prod(x.shape[skip:]) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def in_units(size: float) -> str:
    """A number of bytes, such as `1.5 GiB`."""
    power = min((max(int(size), 1).bit_length() - 1) // 10, 4)
    return f"{size / 1024**power:,.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def check_size(request: str, size: int, max_bytes: float, cure: str) -> None:
    """Raise if `request`, a phrase such as "100 steps need", is for more than `max_bytes`."""
    if not isinstance(max_bytes, numbers.Real) or not float(max_bytes) > 0:
        raise ValueError(f"max_bytes must be a positive number or math.inf, got {max_bytes!r}.")
    if size > float(max_bytes):
        raise ValueError(
            f"{request} {in_units(size)}, over the limit of {in_units(float(max_bytes))}. "
            f"{cure}, or raise max_bytes."
        )
