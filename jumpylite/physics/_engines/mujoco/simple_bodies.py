"""Nudging the centre of mass of a body that MuJoCo compiled as simple.

MuJoCo keeps only the diagonal of such a body's inertia matrix. Once the centre of mass is off the
joints, sliding and turning are coupled by terms for which the compiled model has no room. They are
as small as the nudge, so a force can stand in for them: those terms times the acceleration.
"""

from __future__ import annotations

import dataclasses
import warnings

import mujoco
import numpy as np

from jumpylite._xla.callbacks import Batch
from jumpylite.physics._engines.mujoco import stepping
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.elements import describe
from jumpylite.physics._model.plan import Plan

_TURNS = 1  # In `body_simple`, where 2 is a body that only slides.


def _turning(mj: mujoco.MjModel) -> np.ndarray:
    return np.flatnonzero((mj.body_simple == _TURNS) & (mj.body_dofnum > 1))


def warn_if_rough(plan: Plan) -> None:
    """RK4 has an acceleration in each of its stages, and one force cannot stand in for them all."""
    mj = plan.mj
    if plan.n_frames and mj.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        for body in _turning(mj)[:1]:
            warnings.warn(
                f"Under RK4, the slope by the 'body_ipos' of {describe(mj, 'body_ipos', body)} "
                "can be off by a tenth or more, because MuJoCo compiled it as simple. Give it "
                'simple="false" in the model file, as you must to move its centre of mass.',
                stacklevel=2,
            )


def run(plan: Plan, inputs: Batch) -> dict[str, np.ndarray]:
    """The results of a batch of nudged `inputs`, in 64-bit."""
    results = _run(plan, inputs)
    if "body_ipos" in inputs:
        bodies = _turning(plan.mj)
        moved = inputs["body_ipos"][:, bodies].any(axis=(1, 2)) & (results["diverged"] == 0)
        if moved.any():
            again = _coupled(plan, {name: x[moved] for name, x in inputs.items()}, bodies)
            for name, result in results.items():
                result[moved] = again[name]
    return results


def _run(plan: Plan, inputs: Batch) -> dict[str, np.ndarray]:
    sims = len(inputs["qpos"])
    results = {name: np.empty((sims, *shape)) for name, shape in plan._outputs.items()}
    stepping.run(plan, inputs, results, nudged=True)
    return results


def _coupled(plan: Plan, inputs: Batch, bodies: np.ndarray) -> dict[str, np.ndarray]:
    """Take each timestep twice: once to find the acceleration, and once with the force."""
    mj, short = plan.mj, _short(plan._model, plan, min(plan.n_frames, 1))
    applied = inputs.get("qfrc_applied", np.zeros_like(inputs["qvel"]))
    for _ in range(max(plan.n_frames, 1)):
        trial = _run(short, {**inputs, "qfrc_applied": applied})
        qacc = (
            (trial["qvel"] - inputs["qvel"]) / mj.opt.timestep if plan.n_frames else trial["qacc"]
        )
        force, axes = applied.copy(), trial["cdof"]
        if mj.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:  # One force serves all its stages.
            axes = (axes + _run(_short(plan._model, plan, 0), inputs)["cdof"]) / 2
        for body in bodies:
            dofs = mj.dof_bodyid == body
            spin, drift = np.split(axes[:, dofs], 2, axis=2)
            # `cdof` is the motion of the centre of mass, which a turn moves only by the nudge.
            slides = np.count_nonzero(spin, axis=2) == 0
            missing = drift @ drift.swapaxes(1, 2) * (slides[:, :, None] != slides[:, None])
            force[:, dofs] -= trial["cinert"][:, body, 9:] * (missing @ qacc[:, dofs, None])[..., 0]
        after = _run(short, {**inputs, "qfrc_applied": force}) | {"qfrc_applied": applied}
        inputs = {**inputs, **{name: after[name] for name, _ in plan._carried}}
    return after


@kept_with_model
def _short(_: Model, plan: Plan, n_frames: int) -> Plan:
    mj = plan.mj
    more = {"qacc": (mj.nv,), "cdof": (mj.nv, 6), "cinert": (mj.nbody, 10)}
    return dataclasses.replace(plan, shapes=plan.shapes | more, n_frames=n_frames)
