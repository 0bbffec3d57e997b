"""Checking a new kernel against the installed MuJoCo, whose equations change between releases."""

from __future__ import annotations

import copy
import itertools

import mujoco
import numpy as np

from jumpylite.physics import _equations
from jumpylite.physics._engines.simd.kernel import Kernel
from jumpylite.physics._engines.simd.reports import reports
from jumpylite.physics._equations.joints import FREE
from jumpylite.physics._equations.model import outline
from jumpylite.physics._equations.solver import is_cut_short
from jumpylite.physics._model.contacts import COLUMNS
from jumpylite.physics._model.plan import INPUTS, Plan

_STATES, _WILD = 12, 1e10
# Some ties last only within the last bit, where MuJoCo has a third result.
_NUDGES = (1e-13, 2e-16) * 16, (1e-6, 1e-7) * 16
_OFTEN_ZERO = {"dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness"}


def disagreement(kernel: Kernel, plan: Plan, narrow: bool = False) -> str | None:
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
    if "body_iquat" in varied:  # A frame that is not turned stays so, as a simple body's must.
        turns = varied["body_iquat"].reshape(-1, 4)
        turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    shaped = {name: varied[name].reshape(x.shape) for name, x in plan._own_values.items()}
    mj = plan._model.edited(shaped).mj
    if not (cut := is_cut_short(outline(plan))):
        mj.opt.tolerance = 1e-14
        if mj.opt.solver != mujoco.mjtSolver.mjSOL_NEWTON:
            mj.opt.solver, mj.opt.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 50
    spread = np.geomspace(0.01, 1.0, _STATES)[:, None]
    inputs = {k: x + spread * rng.normal(size=(_STATES, x.size)) for k, x in defaults.items()}
    for at in mj.jnt_qposadr[mj.jnt_type == FREE]:  # Bodies that start far apart must meet too.
        inputs["qpos"][::3, at : at + 3] *= 0.02
    if mj.neq:
        inputs["eq_active"] = (rng.random((_STATES, mj.neq)) < 0.75).astype(float)
    inputs.update({name: np.tile(x, (_STATES, 1)) for name, x in varied.items()})
    got = {name: np.empty((_STATES, *x)) for name, x in plan._outputs.items()}
    with reports(plan._model):  # These states are not the user's.
        kernel.run_batch(plan, inputs, got)

    data, tolerance = mujoco.MjData(mj), 1e-2 if narrow else 1e-4 if cut else 1e-6
    poses = {"geom_pos": mj.geom_pos.copy(), "geom_quat": mj.geom_quat.copy()}
    sameframe = mj.geom_sameframe.copy()

    def mujocos(state: int, nudge: float = 0.0, mj: mujoco.MjModel = mj) -> dict[str, np.ndarray]:
        for name in INPUTS & inputs.keys():
            value = inputs[name][state].reshape(np.shape(getattr(data, name)))
            setattr(data, name, value * (1 + nudge * rng.normal(size=value.shape)))
        # Joints may keep two geoms square or just touching, and no change of state ends that tie.
        for name, pose in poses.items():
            setattr(mj, name, pose + nudge * rng.normal(size=pose.shape) if nudge else pose)
        mj.geom_sameframe = mujoco.mjtSameFrame.mjSAMEFRAME_NONE if nudge else sameframe
        mujoco.mj_step(mj, data)
        mujoco.mj_rnePostConstraint(mj, data)
        # The contacts of two boxes have an order of their own, so a list is judged by its length.
        return {k: np.array(getattr(data, k), float) for k in plan.shapes if k not in COLUMNS}

    def error_in(state: int) -> tuple[float, str]:
        """The largest that is no tie, in which MuJoCo differs from itself if it is nudged."""
        expected = mujocos(state)
        errors = {name: _errors(got[name][state], x) for name, x in expected.items()}
        if narrow and cut and max(x.max(initial=0) for x in errors.values()) >= tolerance:
            # A softened contact changes where the solver stops, which may be as far from the end.
            patient = copy.copy(mj)
            patient.opt.iterations, patient.opt.ls_iterations = 100, 50
            for name, best in mujocos(state, mj=patient).items():
                short = _errors(expected[name], best).max(initial=0)
                errors[name] = np.where(errors[name] < 2 * short, 0.0, errors[name])
        for nudge in _NUDGES[narrow]:
            worst = max((x.max(initial=0), name) for name, x in errors.items())
            if worst[0] < tolerance:
                break
            for name, nudged in mujocos(state, nudge).items():
                own = _errors(nudged, expected[name])
                # A line search that cycles has many places to stop at, and few are seen here.
                if cut and own.max(initial=0) > (1e-3 if narrow else 1e-6):
                    return 0.0, name
                errors[name] = np.where(errors[name] < 10 * own, 0.0, errors[name])
        return worst

    sound = np.flatnonzero(got["diverged"] == 0).tolist()
    if len(sound) < _STATES // 2:
        return "it blew up in most of the states that it was tried in"
    # One state may lie at a corner, such as two capsules whose axes cross.
    wrong = list(itertools.islice((x for x in map(error_in, sound) if x[0] >= tolerance), 2))
    if len(wrong) < 2:
        return None
    error, name = min(wrong)
    return f"its {name} differs from that of MuJoCo {mujoco.__version__} by {error:.0e} in a step"


def _errors(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    errors = np.abs(got - expected) / (1 + np.abs(expected).max(initial=0))
    return np.where(errors < _WILD, errors, _WILD)  # A NaN too.
