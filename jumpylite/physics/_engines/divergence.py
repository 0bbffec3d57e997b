"""Finding divergence as the C engine judges it, and containing it, in `jp`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax
from jumpylite._core.leaves import as_float, maybe_any, select
from jumpylite._util.types import Array, Arrays
from jumpylite.physics._model.plan import MAX_VALUE, Plan


def out_of_bounds(arrays: Iterable[Array]) -> Array:
    """Whether any element of `arrays` is NaN or huge."""
    flat = [x.ravel() if is_jax(x) else np.asarray(x).ravel() for x in arrays]
    return ~(abs(jp.concatenate(flat)) < MAX_VALUE).all()


def screened(plan: Plan, inputs: Arrays) -> tuple[Arrays, Array]:
    """Return `inputs`, or harmless ones if any is out of bounds, and whether one was.

    The results of a diverged step are dropped, but a NaN among them would still reach gradients.
    """
    bad = out_of_bounds(inputs.values())
    if not maybe_any(bad):
        return inputs, bad
    harmless = {name: jp.zeros(value.shape) for name, value in inputs.items()}
    harmless.update({name: jp.array(value) for name, value in plan._own_values.items()})
    harmless["qpos"] = jp.array(plan.mj.qpos0)
    return select(bad, harmless, inputs), bad


def contain(before: Arrays | None, after: Arrays) -> Arrays:
    """The fields `after` a step, or those `before` it if it or an earlier one diverged."""
    # A float, so that a whole state can be an argument of jax.grad.
    if before is None or not (maybe_any(before["diverged"]) or maybe_any(after["diverged"])):
        return {**after, "diverged": as_float(after["diverged"])}
    diverged = (before["diverged"] != 0) | (after["diverged"] != 0)
    return {**select(diverged, before, after), "diverged": as_float(diverged)}
