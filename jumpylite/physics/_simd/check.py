"""Checking a new kernel against the installed MuJoCo, whose equations change between releases."""

from __future__ import annotations

import mujoco
import numpy as np

from jumpylite.physics import _equations
from jumpylite.physics._equations.model import FREE, outline
from jumpylite.physics._equations.solver import is_cut_short
from jumpylite.physics._plan import INPUTS, Plan
from jumpylite.physics._simd.kernel import Kernel

_STATES, _NUDGES = 12, 16
_OFTEN_ZERO = {"dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness"}


def disagreement(kernel: Kernel, plan: Plan) -> str | None:
    """How one timestep of the kernel differs from MuJoCo's, or None if it does not.

    The states are scattered widely, so that joints pass their limits and geoms overlap.
    """
    rng, defaults = np.random.default_rng(0), _equations.defaults(plan)
    varied = {k: defaults[k] * rng.uniform(0.9, 1.1, defaults[k].shape) for k in plan.varied}
    for name in _OFTEN_ZERO & varied.keys():
        varied[name] += 0.01
    if "site_quat" in varied:
        turns = rng.normal(size=(plan.mj.nsite, 4))
        varied["site_quat"] = (turns / np.linalg.norm(turns, axis=1, keepdims=True)).ravel()
    shaped = {name: varied[name].reshape(x.shape) for name, x in plan._own_values.items()}
    mj = plan._model.edited(shaped).mj
    if not (cut := is_cut_short(outline(plan))):
        mj.opt.solver, mj.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-14
        mj.opt.ls_iterations = 50
    spread = np.geomspace(0.01, 1.0, _STATES)[:, None]
    inputs = {k: x + spread * rng.normal(size=(_STATES, x.size)) for k, x in defaults.items()}
    for at in mj.jnt_qposadr[mj.jnt_type == FREE]:  # Bodies that start far apart must meet too.
        inputs["qpos"][::3, at : at + 3] *= 0.02
    inputs.update({name: np.tile(x, (_STATES, 1)) for name, x in varied.items()})
    got = {name: np.empty((_STATES, *x)) for name, x in plan._outputs.items()}
    kernel.run_batch(plan, inputs, got)

    data, errors = mujoco.MjData(mj), []

    def error_in(state: int, nudge: float = 0.0) -> tuple[float, str]:
        for name in INPUTS & inputs.keys():
            value = inputs[name][state].reshape(np.shape(getattr(data, name)))
            setattr(data, name, value * (1 + nudge * rng.normal(size=value.shape)))
        mujoco.mj_step(mj, data)
        mujoco.mj_rnePostConstraint(mj, data)
        return max((_error(got[k][state], getattr(data, k)), k) for k in plan.shapes)

    tolerance = 1e-4 if cut else 1e-6
    for state in np.flatnonzero(got["diverged"] == 0).tolist():
        errors.append(error_in(state))
        if cut and errors[-1][0] > tolerance:
            # Where MuJoCo's line search cycles, rounding decides where it stops.
            nudged = [error_in(state, 1e-13)[0] for _ in range(_NUDGES)]
            if np.ptp([errors[-1][0], *nudged]) > 1e-6:
                errors.pop()
    if len(errors) < _STATES // 2:
        return "it blew up, or rounding decided its result, in most of the states it was tried in"
    # One state may lie at a corner, such as two capsules whose axes cross.
    error, name = sorted(errors)[-2]
    if error < tolerance:
        return None
    return f"its {name} differs from that of MuJoCo {mujoco.__version__} by {error:.0e} in a step"


def _error(got: np.ndarray, expected: np.ndarray) -> float:
    error = np.abs(got - expected).max(initial=0) / (1 + np.abs(expected).max(initial=0))
    return float(np.nan_to_num(error, nan=np.inf))
