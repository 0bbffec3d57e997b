"""`segment_sum`, which JAX keeps in `jax.ops`."""

from typing import Any

import numpy as np

from jumpylite._core.array import promote
from jumpylite._core.backend import holds_jax, jax_function
from jumpylite._core.gathering import integers
from jumpylite._core.indexing import Selection

_on_jax = jax_function("ops.segment_sum")


def segment_sum(
    data: Any,
    segment_ids: Any,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
) -> Any:
    """Sums the rows of `data` (n, ...) that share an id (n,), as `jax.ops.segment_sum` does.

    Returns shape (num_segments, ...), and drops ids out of range. `num_segments` defaults to the
    largest id plus one, and must be given if the ids are traced.
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    if holds_jax((data, segment_ids, num_segments)):
        if num_segments is None and not holds_jax((segment_ids,)):
            num_segments = int(np.max(segment_ids)) + 1  # Under jit, JAX's maximum is a tracer.
        return _on_jax(data, segment_ids, num_segments, *hints, mode)
    data, ids = np.asarray(data), integers(np.asarray(segment_ids))
    count = int(ids.max()) + 1 if num_segments is None else num_segments
    totals = np.zeros((count, *data.shape[1:]), promote(data)[0].dtype)
    return Selection(totals, ids).add(data, mode=mode, wrap_negative_indices=False)
