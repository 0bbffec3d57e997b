"""Which models have a closed form, and the constants that it takes from them."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import numpy as np

from jumpylite._types import Arrays
from jumpylite.physics._analytic.scalars import Scalar, scalars
from jumpylite.physics._model import Model
from jumpylite.physics._plan import Plan

_SLIDE, _HINGE = int(mujoco.mjtJoint.mjJNT_SLIDE), int(mujoco.mjtJoint.mjJNT_HINGE)
_UNLIMITED = [-mujoco.mjMAXVAL, mujoco.mjMAXVAL]
_FIELDS = frozenset(
    {"time", "qpos", "qvel", "qacc_warmstart", "ctrl", "qfrc_constraint"}
    | {"xpos", "xquat", "cvel", "subtree_com", "site_xpos"}
)
# Nothing collides, so friction has no effect.
_VARIABLE = frozenset(
    {"body_mass", "body_inertia", "body_ipos", "dof_damping", "actuator_gear", "opt.gravity"}
    | {"geom_friction"}
)
# Each of these, unless it is all zeros, brings in something that the equations leave out.
_MUST_BE_ZERO = """
    neq npair ntendon nflex nplugin nplastic nhistory nuserdata na qpos0 geom_contype body_gravcomp
    jnt_pos jnt_stiffness jnt_stiffnesspoly jnt_actfrclimited dof_armature dof_dampingpoly
    dof_frictionloss actuator_trntype actuator_gaintype actuator_biastype actuator_forcelimited
    actuator_armature actuator_damping actuator_dampingpoly opt.density opt.viscosity
    opt.disableflags opt.enableflags opt.disableactuator opt.noslip_iterations
""".split()  # noqa: SIM905


class Limit(NamedTuple):
    """A soft joint limit. It acts outside `(low, high)`, which has the margin taken off."""

    joint: int
    low: float
    high: float
    stiffness: float
    damping: float
    solimp: list[float]


class Pole(NamedTuple):
    """A pole with the mass of the poles above it at its tip. Vectors are (x, z) in its frame."""

    moment: tuple[Scalar, Scalar]  # Mass times the way from the hinge to the centre of mass.
    inertia: Scalar  # About the hinge.
    tip: tuple[float, float]  # Where the next pole is hinged.


class CartPole(NamedTuple):
    """A cart that slides along x, under one or two poles that turn about y."""

    mass: Scalar
    poles: list[Pole]
    gravity: tuple[Scalar, Scalar]
    damping: list[Scalar]
    gear: Scalar
    ctrl_range: list[float]
    limits: list[Limit]
    body_mass: list[Scalar]
    body_ipos: list[list[Scalar]]


def obstacle(plan: Plan) -> str | None:
    """Why the closed form cannot carry out `plan`, or None if it can."""
    if reason := _model_obstacle(plan._model):
        return reason
    for name in sorted(plan.shapes.keys() - _FIELDS):
        return f"it does not compute the field {name!r}"
    for name in sorted(set(plan.varied) - _VARIABLE):
        return f"it cannot vary {name!r}"
    return None


def _model_obstacle(model: Model) -> str | None:
    mj = model.mj
    poles = mj.njnt - 1
    if not (
        poles in (1, 2)
        and mj.jnt_type.tolist() == [_SLIDE] + [_HINGE] * poles
        and mj.jnt_axis.tolist() == [[1, 0, 0]] + [[0, 1, 0]] * poles
        and mj.jnt_bodyid.tolist() == [*range(1, mj.nbody)]
        and mj.body_parentid[1:].tolist() == [*range(mj.njnt)]
        and (mj.body_quat == [1, 0, 0, 0]).all()
    ):
        return "the model is not a cart that slides along x under one or two poles hinged about y"
    for name in _MUST_BE_ZERO:
        if np.any(getattr(*model.owner(name))):
            return f"the model's {name} is not zero"
    if mj.nu != 1 or mj.actuator_trnid[0, 0] != 0 or mj.actuator_gainprm[0, 0] != 1:
        return "the model's actuators are not one motor on the cart"
    if mj.opt.integrator != mujoco.mjtIntegrator.mjINT_RK4:
        return "the model's integrator is not RK4"
    if mj.opt.solver != mujoco.mjtSolver.mjSOL_NEWTON or mj.opt.iterations < 10:
        return "the model's solver is not Newton's with at least 10 iterations"
    limited = mj.jnt_limited.astype(bool)
    low, high, width, midpoint, power = mj.jnt_solimp[limited].T
    fractions = np.array([low, high, midpoint])
    if not (
        limited.sum() <= 2
        and (np.diff(mj.jnt_range)[limited, 0] > 2 * mj.jnt_margin[limited]).all()
        and (mj.jnt_solref[limited] > 0).all()
        and ((mujoco.mjMINIMP <= fractions) & (fractions <= mujoco.mjMAXIMP)).all()
        and ((width > mujoco.mjMINVAL) & (power >= 1)).all()
    ):
        return "the model has three joint limits, or one with an unusual margin, solref or solimp"
    return None


def cart_pole(model: Model, varied: Arrays) -> CartPole:
    """The constants of `model`, with the fields in `varied` replaced."""
    mj = model.mj

    def field(name: str) -> Scalar:
        return scalars(varied[name] if name in varied else getattr(*model.owner(name)))

    masses, centres, inertias = field("body_mass"), field("body_ipos"), field("body_inertia")
    poles: list[Pole] = []
    above, tip = 0.0, (0.0, 0.0)
    for body in range(mj.nbody - 1, 1, -1):
        mass, (x, _, z) = masses[body], centres[body]
        axes = np.empty(9)
        mujoco.mju_quat2Mat(axes, mj.body_iquat[body])
        spin = sum(i * y * y for i, y in zip(inertias[body], scalars(axes[3:6]), strict=True))
        moment = mass * x + above * tip[0], mass * z + above * tip[1]
        inertia = spin + mass * (x * x + z * z) + above * (tip[0] ** 2 + tip[1] ** 2)
        poles.insert(0, Pole(moment, inertia, tip))
        above, tip = above + mass, tuple(scalars(mj.body_pos[body, ::2]))
    gravity = field("opt.gravity")
    return CartPole(
        mass=masses[1] + above,
        poles=poles,
        gravity=(gravity[0], gravity[2]),
        damping=field("dof_damping"),
        gear=field("actuator_gear")[0][0],
        ctrl_range=field("actuator_ctrlrange")[0] if mj.actuator_ctrllimited[0] else _UNLIMITED,
        limits=[_limit(mj, joint) for joint in range(mj.njnt) if mj.jnt_limited[joint]],
        body_mass=masses,
        body_ipos=centres,
    )


def _limit(mj: mujoco.MjModel, joint: int) -> Limit:
    (low, high), margin = scalars(mj.jnt_range[joint]), scalars(mj.jnt_margin[joint])
    (time, ratio), solimp = scalars(mj.jnt_solref[joint]), scalars(mj.jnt_solimp[joint])
    time = max(time, 2 * mj.opt.timestep)
    stiffness, damping = (solimp[1] * time * ratio) ** -2, 2 / (solimp[1] * time)
    return Limit(joint, low + margin, high - margin, stiffness, damping, solimp)
