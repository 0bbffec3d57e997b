"""Making MuJoCo answer to the smallest change, for taking differences.

MuJoCo saves work by stopping its solvers at a tolerance, and by taking two frames within 1e-6 of
each other for one. Either would swallow a nudge, so nudges go to a twin of the model.

It also keeps only the diagonal of a "simple" body's inertia matrix. Once the centre of mass is off
the joints, sliding and turning are coupled by terms for which the compiled model has no room. They
are as small as the nudge, so a force can stand in for them: those terms times the acceleration.
"""

import copy
import dataclasses
from collections.abc import Collection

import mujoco
import numpy as np

from jumpylite._xla.callbacks import Batch
from jumpylite.physics._engines.mujoco import run_batch
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.elements import describe
from jumpylite.physics._model.plan import INPUTS, KINEMATIC, Plan

# A cost is a square, so this leaves an error of about 1e-12. At zero, no solver would stop early.
_TOLERANCE = 1e-24
# Round shapes need these to collide smoothly. The iterations take 0.1 MB of a model's memory.
_CCD_TOLERANCE, _CCD_ITERATIONS, _AMPLE_MEMORY = 1e-15, 200, 4 << 20
_ENOUGH_ITERATIONS = 10
_ROUND_A_GEOM = int(mujoco.mjtWrap.mjWRAP_SPHERE), int(mujoco.mjtWrap.mjWRAP_CYLINDER)
# A turn of a frame that is just too large for `mj_setConst` to overlook.
_TILT = np.array([1, 2e-6, 0, 0]) / np.hypot(1, 2e-6)
_TWIST = _TILT[[0, 2, 3, 1]]  # About the axis of a cylinder.
_TURNS = 1  # In `body_simple`, where 2 is a body that only slides.
_EULER, _BALL = mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtJoint.mjJNT_BALL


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
    opt, moving = plan.mj.opt, frozenset({"body_ipos", "geom_pos", "site_pos"}).intersection(nudged)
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
    # The softness of constraints depends on the centres of mass, and on the geoms and sites of
    # tendons. `mj_setConst` works it out after it has compared the frames, so that must fail.
    if "geom_pos" in moving:
        for geom in np.unique(mj.wrap_objid[np.isin(mj.wrap_type, _ROUND_A_GEOM)]):
            mujoco.mju_mulQuat(mj.geom_quat[geom], model.mj.geom_quat[geom], _TWIST)
    if "site_pos" in moving:
        for site in np.unique(mj.wrap_objid[mj.wrap_type == mujoco.mjtWrap.mjWRAP_SITE]):
            mujoco.mju_mulQuat(mj.site_quat[site], model.mj.site_quat[site], _TWIST)
    if "body_ipos" in moving:
        for body in np.flatnonzero(mj.body_simple == 0):
            mujoco.mju_mulQuat(mj.body_iquat[body], model.mj.body_iquat[body], _TILT)
    return dataclasses.replace(plan, _model=Model(mj).planned)


def _turning(mj: mujoco.MjModel) -> np.ndarray:
    """The simple bodies that both slide and turn."""
    bodies = np.flatnonzero((mj.body_simple == _TURNS) & (mj.body_dofnum > 1))
    return bodies[mj.jnt_type[mj.body_jntadr[bodies]] != _BALL]


def refuse_if_rough(plan: Plan) -> None:
    """One force stands in for the inertia only in a step that has one acceleration, solved for."""
    mj, opt = plan.mj, plan.mj.opt
    if not plan.n_frames and plan.shapes.keys() <= KINEMATIC | INPUTS:
        return
    damped = (mj.dof_damping != 0) | mj.dof_dampingpoly.any(axis=1) | ("dof_damping" in plan.varied)
    damped |= mj.jnt_actuatorid[mj.dof_jntid] >= 0  # An actuator may add to it.
    for body in _turning(mj):
        is_explicit = opt.integrator == _EULER and not damped[mj.dof_bodyid == body].any()
        is_solved = min(opt.iterations, opt.ls_iterations) >= _ENOUGH_ITERATIONS
        if not is_solved or (plan.n_frames and not is_explicit):
            raise ValueError(
                f"Differences cannot give the slope by the 'body_ipos' of "
                f"{describe(mj, 'body_ipos', body)}, because MuJoCo compiled it as simple. Give it "
                'simple="false" in the model file, as you must to move its centre of mass.'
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
    run_batch(plan, inputs, results, nudged=True)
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
