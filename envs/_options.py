"""Checks a task's options against their annotations."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from jumpylite._core import is_tracer

# For each annotation: the shape and the kinds of dtype it takes, and how to say so.
_KINDS = {
    "bool": ((), "biu", "True or False"),
    "float": ((), "iuf", "a number"),
    "tuple[float, float]": ((2,), "iuf", "a pair of numbers (low, high)"),
}


def check_options(task: Any) -> None:
    """Raise for an option of the dataclass `task` that would be misread, or fail when stepping."""
    for field in dataclasses.fields(task):
        value = getattr(task, field.name)
        if field.type not in _KINDS or is_tracer(value):
            continue
        shape, kinds, wanted = _KINDS[field.type]
        array = np.asarray(value)
        if array.shape != shape or array.dtype.kind not in kinds or np.isnan(array).any():
            raise ValueError(f"The option {field.name} must be {wanted}, got {value!r}.")
