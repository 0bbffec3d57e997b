"""Jacobians of the C engine, by central differences in 64-bit."""

from __future__ import annotations

import functools
import itertools
import logging
import math

import jax
import jax.numpy as jnp
import numpy as np

from jumpylite._util.types import Array, Arrays
from jumpylite._xla.callbacks import Batch, on_host
from jumpylite.physics._engines.derivatives import refuse_second_order
from jumpylite.physics._engines.mujoco import sensitive
from jumpylite.physics._engines.mujoco.nudges import Response, slopes
from jumpylite.physics._model.clock import REMAINDER
from jumpylite.physics._model.plan import INPUTS, Plan

# Lengths and angles. Their zero is arbitrary, and a step jumps where a contact begins, so their
# first nudge is the smallest that leaves six digits.
_PLACES = frozenset(
    """qpos mocap_pos mocap_quat time history body_ipos body_pos geom_pos geom_size jnt_range qpos0
    site_pos site_quat""".split()  # noqa: SIM905
)
# Amounts, which may be of any order of magnitude, and which mean something else below zero.
_AMOUNTS = frozenset(
    """body_inertia body_mass dof_armature dof_damping dof_frictionloss geom_friction geom_solimp
    geom_solref pair_friction actuator_dynprm body_gravcomp""".split()  # noqa: SIM905
)
# These act against a body's mass, so a heavy one needs a large nudge to answer at all.
_AGAINST_MASS = frozenset(
    """ctrl qfrc_applied xfrc_applied dof_armature dof_damping dof_frictionloss
    jnt_stiffness""".split()  # noqa: SIM905
)
_SAME = 1e-4  # Two solvers whose results differ by less have found the same solution.
_MAX_ROWS = 2048  # Nudged simulations held in memory at once.


def changes(plan: Plan, inputs: Arrays, directions: Arrays, _: Array) -> Arrays:
    """The tangents of the fields of `plan`, given those of some of its inputs."""
    wrt = tuple(name for name in directions if _matters(plan, name))
    if not wrt:
        return {name: jnp.zeros(shape, inputs["qpos"].dtype) for name, shape in plan.shapes.items()}
    if "body_ipos" in wrt:
        sensitive.refuse_if_rough(plan)
    direction = jnp.concatenate([directions[name].ravel() for name in wrt])
    shapes = {name: (*shape, direction.size) for name, shape in plan.shapes.items()}
    fill = functools.partial(_jacobians, *sensitive.plans_like(plan, wrt), wrt)
    jacobians = jax.custom_jvp(lambda inputs: on_host(fill, shapes, inputs))
    jacobians.defjvp(refuse_second_order)
    # By default, a GPU multiplies 32-bit matrices to three digits.
    return {
        name: jnp.matmul(x, direction, precision="highest") for name, x in jacobians(inputs).items()
    }


def _matters(plan: Plan, name: str) -> bool:
    """Whether the result of a step depends smoothly on the input `name`."""
    if name == "qacc_warmstart":
        return not plan.n_frames or not sensitive.converges(plan.mj)
    return name not in ("eq_active", REMAINDER)


def _jacobians(
    plan: Plan, preferred: Plan | None, wrt: tuple[str, ...], inputs: Batch, outputs: Batch
) -> None:
    """Fill `outputs[name]`, `(sims, *shape, n)`, where `n` counts the numbers in the inputs `wrt`.

    Quaternions are nudged as four free numbers, as a caller's tangents are; MuJoCo normalizes
    them. The Jacobian of a simulation that diverges is zero.
    """
    n = next(iter(outputs.values())).shape[-1]
    group = max(1, _MAX_ROWS // (2 * n))
    for start in range(0, len(inputs["qpos"]), group):
        rows = slice(start, start + group)
        piece = {name: np.asarray(value[rows], np.float64) for name, value in inputs.items()}
        centre = _simulate(plan, piece)
        sound = np.isfinite(centre[:, 0])
        found = np.zeros((len(centre), n, centre.shape[1]))
        if preferred:
            exact = _simulate(preferred, piece)
            same = (np.abs(exact - centre) <= _SAME * _scale(plan, centre)).all(axis=1)
            found[same] = _differentiate(preferred, wrt, piece, exact, same)
            sound &= ~same
        found[sound] = _differentiate(plan, wrt, piece, centre, sound)
        for name, span in _fields(plan).items():
            target = outputs[name][rows]
            most = np.finfo(target.dtype).max  # An infinity would make NaN of a tangent of zero.
            target[...] = found[..., span].swapaxes(1, 2).reshape(target.shape).clip(-most, most)


def _simulate(plan: Plan, inputs: Batch) -> np.ndarray:
    """The fields of each simulation in one row, which is NaN if it diverged or was refused."""
    sims, results = len(inputs["qpos"]), sensitive.run(plan, inputs)
    joined = np.concatenate([results[name].reshape(sims, -1) for name in plan.shapes], axis=1)
    joined[(results["diverged"] != 0) | ~np.isfinite(joined).all(axis=1)] = np.nan
    return joined


def _fields(plan: Plan) -> dict[str, slice]:
    """Where each field that holds any numbers is in a row of results."""
    ends = list(itertools.accumulate(map(math.prod, plan.shapes.values()), initial=0))
    spans = zip(plan.shapes, itertools.pairwise(ends), strict=True)
    return {name: slice(start, end) for name, (start, end) in spans if end > start}


def _scale(plan: Plan, results: np.ndarray) -> np.ndarray:
    """What the rounding of each result is in proportion to: the size of its field, or else 1."""
    scale = np.empty_like(results)
    for span in _fields(plan).values():
        scale[:, span] = np.abs(results[:, span]).max(axis=1, keepdims=True, initial=1)
    return scale


def _differentiate(
    plan: Plan, wrt: tuple[str, ...], inputs: Batch, centre: np.ndarray, chosen: np.ndarray
) -> np.ndarray | float:
    """The slopes `(sims, n, outputs)` of the `chosen` simulations, whose results are `centre`."""
    if not (sims := np.count_nonzero(chosen)):
        return 0.0
    inputs, centre = {name: x[chosen] for name, x in inputs.items()}, centre[chosen]
    fields, scale = _fields(plan), _scale(plan, centre)
    parts = [inputs[name].reshape(sims, -1) for name in wrt]
    values, ends = np.hstack(parts), np.cumsum([x.shape[1] for x in parts])
    first, largest, below, above = (
        np.hstack(x).ravel()
        for x in zip(*map(functools.partial(_room, plan), wrt, parts), strict=True)
    )

    def sides(at: np.ndarray, nudges: np.ndarray) -> np.ndarray:
        sim, column = np.divmod(at, ends[-1])
        own = values[sim, column][:, None]
        nudges = np.minimum(nudges, np.maximum(below[at], above[at]) / 4)
        nudges = np.maximum(nudges[:, None], np.spacing(np.abs(own)))
        # Beside a known corner, both nudges go away from it, and the second is twice the first.
        away = (below[at, None] < 2 * nudges) * 1 - (above[at, None] < 2 * nudges)
        points = own + nudges * np.where(away, away * [1, 2], [1, -1])

        rows = np.repeat(sim, 2)
        moved = values[rows]
        moved[np.arange(len(rows)), np.repeat(column, 2)] = points.ravel()
        batch = {name: x[rows] for name, x in inputs.items()}
        for name, part in zip(wrt, np.split(moved, ends[:-1], axis=1), strict=True):
            batch[name] = part.reshape(batch[name].shape)
        rise = _simulate(plan, batch).reshape(len(at), 2, -1) - centre[sim, None]
        run, onward = points - own, np.flatnonzero(away)
        rise[onward, 1] -= rise[onward, 0]
        run[onward, 1] -= run[onward, 0]
        return rise / (run[..., None] * scale[sim, None])

    # Of all that a step gives, the positions answer most faintly to a force.
    watched = [name == "qpos" if plan.n_frames else name not in INPUTS for name in fields]
    starts = np.array([span.start for span in fields.values()])
    found = slopes(Response(sides, starts, np.array(watched)), first, largest)
    found = found.reshape(sims, ends[-1], -1) * scale[:, None]
    if (lost := np.isnan(found[..., 0])).any():
        logging.getLogger("jumpylite").warning(
            "The simulation diverges at any change of a number in %r, however small. That "
            "number's slope is left at zero.",
            wrt[np.searchsorted(ends, np.nonzero(lost)[1][0], side="right")],
        )
        found[lost] = 0
    return found


def _room(plan: Plan, name: str, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each of `values`: its first and largest nudge, and the way down and up to a corner."""
    size, far = np.abs(values), np.full(values.shape, np.inf)
    first, below, above = 1e-6 * np.maximum(size, 1), far, far
    if name in _PLACES:
        first = 1e-8 * size.clip(1, 1e3)
    elif name in _AMOUNTS:
        first = np.where(size > 0, np.maximum(1e-6 * size, 1e-20), 1e-12)
        below, above = np.where(values >= 0, size, far), np.where(values < 0, size, far)
    elif name == "ctrl":  # A control exactly at an end of its range is on the corner itself.
        ends = np.where(plan.mj.actuator_ctrllimited, plan.mj.actuator_ctrlrange.T, np.inf)
        offsets = values - ends[:, None]
        below, above = (np.where(x > 0, x, np.inf).min(axis=0) for x in (offsets, -offsets))
    return first, (1e4 if name in _AGAINST_MASS else 0.1) * np.maximum(size, 1), below, above
