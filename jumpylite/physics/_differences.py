"""Jacobians of an engine, by central differences in 64-bit."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jumpylite._types import Arrays
from jumpylite.physics._clock import REMAINDER
from jumpylite.physics._derivatives import refuse_second_order
from jumpylite.physics._host import Batch, HostEngine, on_host
from jumpylite.physics._plan import Plan

# A step jumps where a contact begins, or where the solver takes one more iteration. The smaller
# the perturbation, the less often it spans a jump; at this one, rounding leaves about six digits.
_RELATIVE_STEP = 1e-8
_STEPS = {"body_ipos": 1e-5}  # MuJoCo takes an offset below 1e-6 for none at all.
# One-sided slopes that differ by more than this fraction have a jump or a corner between them.
_MAX_BEND = 1e-3
_MAX_ROWS = 2048  # Perturbed simulations held in memory at once.


def changes(engine: HostEngine, plan: Plan, inputs: Arrays, directions: Arrays) -> Arrays:
    """The tangents of the fields of `plan`, given those of some of its inputs."""
    wrt = tuple(name for name in directions if _matters(plan, name))
    if not wrt:
        return {name: jnp.zeros(shape, inputs["qpos"].dtype) for name, shape in plan.shapes.items()}
    direction = jnp.concatenate([directions[name].ravel() for name in wrt])
    shapes = {name: (*shape, direction.size) for name, shape in plan.shapes.items()}
    fill = functools.partial(_jacobians, engine, plan, wrt)
    jacobians = jax.custom_jvp(lambda inputs: on_host(fill, shapes, inputs))
    jacobians.defjvp(refuse_second_order)
    return {name: x @ direction for name, x in jacobians(inputs).items()}


def _matters(plan: Plan, name: str) -> bool:
    """Whether the result of a step depends smoothly on the input `name`."""
    if name == "qacc_warmstart":
        # A solver that converges forgets its starting point. PGS, or a few iterations, may not.
        opt = plan.mj.opt
        return opt.solver != mujoco.mjtSolver.mjSOL_NEWTON or opt.iterations < 10
    return name not in ("eq_active", REMAINDER)


def _jacobians(
    engine: HostEngine, plan: Plan, wrt: tuple[str, ...], inputs: Batch, outputs: Batch
) -> None:
    """Fill `outputs[name]`, `(sims, *shape, n)`, where `n` counts the numbers in the inputs `wrt`.

    Quaternions are perturbed as four free numbers, as a caller's tangents are; MuJoCo normalizes
    them. The Jacobian of a simulation that diverges is zero.
    """
    sims = len(inputs["qpos"])
    n = next(iter(outputs.values())).shape[-1]
    group = max(1, _MAX_ROWS // (2 * n + 1))
    for start in range(0, sims, group):
        rows = slice(start, start + group)
        piece = {name: value[rows] for name, value in inputs.items()}
        for name, jacobian in _differentiate(engine, plan, wrt, piece, n).items():
            outputs[name][rows] = jacobian


def _differentiate(
    engine: HostEngine, plan: Plan, wrt: tuple[str, ...], inputs: Batch, n: int
) -> Batch:
    sims, runs = len(inputs["qpos"]), 2 * n + 1
    # Each simulation runs with each number raised, with each lowered, and last unchanged.
    shifted = {name: np.repeat(x.astype(np.float64), runs, axis=0) for name, x in inputs.items()}
    steps = np.empty((sims, n, 1))
    column = 0
    for name in wrt:
        values = shifted[name].reshape(sims, runs, -1)
        own = np.arange(values.shape[-1])
        step = _STEPS.get(name, _RELATIVE_STEP) * np.clip(
            np.nan_to_num(np.abs(values[:, -1])), 1.0, 1e3
        )
        values[:, column + own, own] += step
        values[:, n + column + own, own] -= step
        steps[:, column + own, 0] = step
        column += len(own)

    results = {name: np.empty((sims * runs, *shape)) for name, shape in plan.shapes.items()}
    diverged = np.empty(sims * runs)
    engine.fill(plan, shifted, {**results, "diverged": diverged})
    flat = [result.reshape(sims, runs, -1) for result in results.values()]
    joined = np.concatenate(flat, axis=2)
    ahead = (joined[:, :n] - joined[:, -1:]) / steps
    behind = (joined[:, -1:] - joined[:, n:-1]) / steps
    slopes = _central_unless_bent(ahead, behind)
    slopes[diverged.reshape(sims, runs).any(axis=1)] = 0

    parts = np.split(slopes.swapaxes(1, 2), np.cumsum([x.shape[2] for x in flat[:-1]]), axis=1)
    return {
        name: part.reshape(sims, *shape, n)
        for (name, shape), part in zip(plan.shapes.items(), parts, strict=True)
    }


def _central_unless_bent(ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """The mean of two one-sided slopes; across a jump, the gentler one, which is free of it."""
    size_ahead, size_behind, gap = (
        np.abs(x).sum(axis=-1, keepdims=True) for x in (ahead, behind, ahead - behind)
    )
    gentler = np.where(size_ahead < size_behind, ahead, behind)
    # A side on which nothing moves at all is a clamp, or a tie in a maximum, such as that of two
    # geoms' frictions. As in JAX, each side then counts by half.
    jumps = (gap > _MAX_BEND * size_ahead) & (size_ahead > 0) & (size_behind > 0)
    return np.where(jumps, gentler, (ahead + behind) / 2)
