"""A model's twin that answers to the smallest change, for taking differences.

MuJoCo saves work by stopping its solvers at a tolerance, and by taking two frames within 1e-6 of
each other for one. Either would swallow a nudge.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection

import mujoco
import numpy as np

from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.plan import Plan

# A cost is a square, so this leaves an error of about 1e-12. At zero, no solver would stop early.
_TOLERANCE = 1e-24
# Round shapes need these to collide smoothly. The iterations take 0.1 MB of a model's memory.
_CCD_TOLERANCE, _CCD_ITERATIONS, _AMPLE_MEMORY = 1e-15, 200, 4 << 20
_ENOUGH_ITERATIONS = 10
_ROUND_A_GEOM = int(mujoco.mjtWrap.mjWRAP_SPHERE), int(mujoco.mjtWrap.mjWRAP_CYLINDER)
# A turn of a frame that is just too large for `mj_setConst` to overlook.
_TILT = np.array([1, 2e-6, 0, 0]) / np.hypot(1, 2e-6)
_TWIST = _TILT[[0, 2, 3, 1]]  # About the axis of a cylinder.


def converges(mj: mujoco.MjModel) -> bool:
    """Whether the solver finds the exact solution, and so forgets its warm start."""
    opt = mj.opt
    enough = min(opt.iterations, opt.ls_iterations) >= _ENOUGH_ITERATIONS
    return opt.solver == mujoco.mjtSolver.mjSOL_NEWTON and enough


def plans_like(plan: Plan, nudged: Collection[str]) -> tuple[Plan, Plan | None]:
    """`plan` for nudges of the inputs `nudged`, and one to prefer where both give the same.

    The CG solver stalls some way from the solution, at a point that any nudge changes at random.
    Where it comes near, Newton's method shows how that solution moves.
    """
    opt, moving = plan.mj.opt, frozenset({"body_ipos", "geom_pos"}).intersection(nudged)
    stalls = opt.solver == mujoco.mjtSolver.mjSOL_CG and opt.iterations >= _ENOUGH_ITERATIONS
    preferred = _twin(plan._model, plan, moving, True) if stalls else None
    return _twin(plan._model, plan, moving, False), preferred


@kept_with_model
def _twin(model: Model, plan: Plan, moving: frozenset[str], newton: bool) -> Plan:
    mj = copy.copy(model.mj)
    opt = mj.opt
    if newton:
        opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        opt.iterations, opt.ls_iterations = max(opt.iterations, 100), max(opt.ls_iterations, 50)
    # The counts of iterations stay, so a solver that is cut short computes what it did. So does
    # the line search, whose tolerance is the product of the two.
    if opt.tolerance > _TOLERANCE:
        opt.ls_tolerance *= opt.tolerance / _TOLERANCE
        opt.tolerance = _TOLERANCE
    opt.noslip_tolerance = min(opt.noslip_tolerance, _TOLERANCE)
    opt.ccd_tolerance = min(opt.ccd_tolerance, _CCD_TOLERANCE)
    if opt.ccd_iterations >= mujoco.MjOption().ccd_iterations and mj.narena >= _AMPLE_MEMORY:
        opt.ccd_iterations = max(opt.ccd_iterations, _CCD_ITERATIONS)
    # The softness of constraints depends on the centres of mass, and on the geoms that tendons
    # wrap. `mj_setConst` works it out after it has compared the frames, so that must fail.
    if "geom_pos" in moving:
        for geom in np.unique(mj.wrap_objid[np.isin(mj.wrap_type, _ROUND_A_GEOM)]):
            mujoco.mju_mulQuat(mj.geom_quat[geom], model.mj.geom_quat[geom], _TWIST)
    if "body_ipos" in moving:
        for body in np.flatnonzero(mj.body_simple == 0):
            mujoco.mju_mulQuat(mj.body_iquat[body], model.mj.body_iquat[body], _TILT)
    return dataclasses.replace(plan, _model=Model(mj).planned)
