"""Jacobians of the C engine, by central differences in 64-bit."""

from __future__ import annotations

from collections.abc import Mapping

import mujoco
import numpy as np

from jumpylite.physics import _host
from jumpylite.physics._plan import Plan

_RELATIVE_STEP = 1e-6
_MAX_ROWS = 2048  # Perturbed simulations held in memory at once.


def matters(plan: Plan, name: str) -> bool:
    """Whether the result of a step depends smoothly on the input `name`."""
    if name == "qacc_warmstart":
        # A solver that converges forgets its starting point. PGS, or a few iterations, may not.
        opt = plan.model.mj.opt
        return opt.solver != mujoco.mjtSolver.mjSOL_NEWTON or opt.iterations < 10
    return name != "eq_active"


def jacobians(
    plan: Plan,
    wrt: tuple[str, ...],
    inputs: Mapping[str, np.ndarray],
    outputs: Mapping[str, np.ndarray],
) -> None:
    """Fill `outputs[name]`, `(sims, *shape, n)`, where `n` counts the numbers in the inputs `wrt`.

    Quaternions are perturbed as four free numbers, as a caller's tangents are; MuJoCo normalizes
    them. The Jacobian of a simulation that diverges is zero.
    """
    sims = len(inputs["qpos"])
    n = next(iter(outputs.values())).shape[-1]
    group = max(1, _MAX_ROWS // (2 * n))
    for start in range(0, sims, group):
        rows = slice(start, start + group)
        piece = {name: value[rows] for name, value in inputs.items()}
        for name, jacobian in _differentiate(plan, wrt, piece, n).items():
            outputs[name][rows] = jacobian


def _differentiate(
    plan: Plan, wrt: tuple[str, ...], inputs: Mapping[str, np.ndarray], n: int
) -> dict[str, np.ndarray]:
    sims = len(inputs["qpos"])
    # Axes: simulation, perturbed number, sign.
    shifted = {name: np.repeat(x.astype(np.float64), 2 * n, axis=0) for name, x in inputs.items()}
    steps = np.empty((sims, n))
    column = 0
    for name in wrt:
        values = shifted[name].reshape(sims, n, 2, -1)
        own = np.arange(values.shape[-1])
        step = _RELATIVE_STEP * np.clip(np.nan_to_num(np.abs(values[:, 0, 0])), 1.0, 1e3)
        values[:, column + own, 0, own] += step
        values[:, column + own, 1, own] -= step
        steps[:, column + own] = step
        column += len(own)

    results = {name: np.empty((2 * n * sims, *shape)) for name, shape in plan.shapes.items()}
    diverged = np.empty(2 * n * sims, bool)
    _host.run(plan, shifted, {**results, "diverged": diverged})
    scale = ~diverged.reshape(sims, n, 2).any(axis=2) / (2 * steps)

    found = {}
    for name, result in results.items():
        pairs = result.reshape(sims, n, 2, -1)
        slopes = (pairs[:, :, 0] - pairs[:, :, 1]) * scale[..., None]
        found[name] = slopes.swapaxes(1, 2).reshape(sims, *plan.shapes[name], n)
    return found
