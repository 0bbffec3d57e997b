"""Divergence as the C engine judges it, for the engines that are written in `jp` or JAX."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._states import maybe_any, select
from jumpylite.physics._plan import MAX_VALUE, Plan


def out_of_bounds(arrays: Iterable[Any]) -> Any:
    """Whether any element of `arrays` is NaN or huge."""
    flat = [x.ravel() if is_jax(x) else np.asarray(x).ravel() for x in arrays]
    return ~(abs(jp.concatenate(flat)) < MAX_VALUE).all()


def screened(plan: Plan, inputs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Return `inputs`, or harmless ones if any is out of bounds, and whether one was.

    The results of a diverged step are dropped, but a NaN among them would still reach gradients.
    """
    bad = out_of_bounds(inputs.values())
    if not maybe_any(bad):
        return inputs, bad
    harmless = {name: jp.zeros(value.shape) for name, value in inputs.items()}
    harmless.update({name: jp.array(getattr(*plan.model.owner(name))) for name in plan.varied})
    harmless["qpos"] = jp.array(plan.model.mj.qpos0)
    return select(bad, harmless, inputs), bad
