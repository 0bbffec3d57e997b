"""Stepping a cart and its poles as MuJoCo does."""

from __future__ import annotations

import functools
from collections.abc import Callable

import mujoco

import jumpylite as jp
from jumpylite._kernels import computed_once
from jumpylite._types import Arrays, PyTree
from jumpylite.physics._analytic.dynamics import Vector, accelerations, rest_weights, turned
from jumpylite.physics._analytic.model import CartPole, cart_pole
from jumpylite.physics._analytic.scalars import (
    Scalar,
    array,
    fold,
    reciprocal,
    scalars,
    sin_cos,
    together,
    where,
)
from jumpylite.physics._bounds import out_of_bounds, screened
from jumpylite.physics._model import Model
from jumpylite.physics._plan import Plan

# For each stage of RK4: how far along the previous slope it looks, and its weight in the result.
_STAGES = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))


def run(plan: Plan, inputs: Arrays) -> Arrays:
    """Carry out `plan` for one simulation, on NumPy or JAX values. Derivatives are exact."""
    inputs = {name: jp.asarray(value, float) for name, value in inputs.items()}
    mj, like = plan.mj, inputs["qpos"]
    if not plan.n_frames:  # Keeps XLA from copying the reset's cipher into each kernel.
        inputs = {name: computed_once(value) for name, value in inputs.items()}
    inputs, diverged = screened(plan, inputs)
    varied = {name: inputs[name] for name in plan.varied}
    model = cart_pole(plan._model, varied) if varied else _fixed_cart_pole(plan._model)
    q, qd = scalars(inputs["qpos"]), scalars(inputs["qvel"])
    (ctrl,) = scalars(inputs["ctrl"]) if "ctrl" in inputs else [0.0]
    low, high = model.ctrl_range
    push = model.gear * where(ctrl < low, low, where(ctrl > high, high, ctrl))
    q, qd, push = together(q, qd, push, like=q[0])
    accelerate = functools.partial(accelerations, model, rest_weights(model), push=push)

    if plan.n_frames:
        (q, qd), (seen_q, seen_qd, qdd, stops) = _rk4(accelerate, q, qd, mj, plan.n_frames)
        time = scalars(inputs["time"]) + plan.n_frames * mj.opt.timestep
    else:
        seen_q, seen_qd, time = q, qd, scalars(inputs.get("time", 0.0))
        stops = [0.0] * mj.nv
        qdd = scalars(inputs.get("qacc_warmstart", stops))
        if "qfrc_constraint" in plan.shapes:
            _, stops = accelerate(q, qd)
    frames, stops = together(_frames(mj, model, seen_q, seen_qd), stops, like=q[0])
    fields = {"qpos": q, "qvel": qd, "time": time, "ctrl": [ctrl], "qacc_warmstart": qdd}
    fields.update(frames, qfrc_constraint=stops)
    outputs = {name: array(fields[name], shape, like) for name, shape in plan.shapes.items()}
    if plan.n_frames:
        diverged |= out_of_bounds(outputs[name] for name in ("qpos", "qvel", "qacc_warmstart"))
    else:  # Copies of the inputs compile more quickly than arrays of their elements.
        outputs.update(qpos=inputs["qpos"].copy(), qvel=inputs["qvel"].copy())
    return {**outputs, "diverged": diverged}


@functools.lru_cache(maxsize=32)
def _fixed_cart_pole(model: Model) -> CartPole:
    return cart_pole(model, {})


def _rk4(
    accelerate: Callable[..., PyTree], q: Vector, qd: Vector, mj: mujoco.MjModel, n_frames: int
) -> PyTree:
    """Return the new `(q, qd)`, and the last stage's `(q, qd, qdd, limit forces)`.

    The last stage is what MuJoCo's derived fields describe after a step.
    """
    dt = mj.opt.timestep

    def frame(carry: PyTree, _: PyTree) -> PyTree:
        (q0, qd0), _ = carry

        def stage(carry: PyTree, row: PyTree) -> PyTree:
            (end_q, end_qd), (_, qd, qdd, _) = carry
            reach, weight = row[0] * dt, row[1] * dt
            q, qd = together(_moved(q0, qd, reach), _moved(qd0, qdd, reach), like=q0[0])
            qdd, stops = together(*accelerate(q, qd), like=q0[0])
            return (_moved(end_q, qd, weight), _moved(end_qd, qdd, weight)), (q, qd, qdd, stops)

        return fold(stage, carry, _STAGES, q0[0])

    # The first stage looks no way along the previous slope, so any finite numbers can stand for it.
    return fold(frame, ((q, qd), (q, qd, qd, qd)), range(n_frames), q[0])


def _moved(start: Vector, slope: Vector, time: Scalar) -> list[Scalar]:
    return [x + time * v for x, v in zip(start, slope, strict=True)]


def _frames(mj: mujoco.MjModel, model: CartPole, q: Vector, qd: Vector) -> dict[str, PyTree]:
    """MuJoCo's fields for the bodies, which are the world, the cart, and the poles from below."""
    offsets = scalars(mj.body_pos)
    xpos = [[0.0, 0.0, 0.0], [offsets[1][0] + q[0], *offsets[1][1:]]]
    xquat = [[1.0, 0.0, 0.0, 0.0]] * 2
    tilts: dict[int, Vector] = {}

    def placed(body: int, point: Vector) -> list[Scalar]:
        (x0, y0, z0), (x, y, z) = xpos[body], point
        if body in tilts:
            x, z = turned(x, z, *tilts[body])
        return [x0 + x, y0 + y, z0 + z]

    angle = 0.0
    for body in range(2, mj.nbody):
        xpos.append(placed(body - 1, offsets[body]))
        angle += q[body - 1]
        sin, cos = sin_cos(angle * 0.5)
        xquat.append([cos, 0.0, sin, 0.0])
        tilts[body] = 2 * sin * cos, 1 - 2 * sin * sin

    centres: list[Vector] = []
    mass, moment = 0.0, [0.0, 0.0, 0.0]
    for body in reversed(range(mj.nbody)):
        mass += model.body_mass[body]
        moment = _moved(moment, placed(body, model.body_ipos[body]), model.body_mass[body])
        centres.insert(0, [x * reciprocal(mass) for x in moment])

    # Each body's spin, and its velocity at the centre of mass of cart and poles.
    cvel = [[0.0] * 6, [0.0, 0.0, 0.0, qd[0], 0.0, 0.0]]
    for body in range(2, mj.nbody):
        (_, spin, _, vx, _, vz), rate = cvel[-1], qd[body - 1]
        x, z = centres[1][0] - xpos[body][0], centres[1][2] - xpos[body][2]
        cvel.append([0.0, spin + rate, 0.0, vx + rate * z, 0.0, vz - rate * x])

    sites = list(map(placed, mj.site_bodyid.tolist(), scalars(mj.site_pos)))
    return {"xpos": xpos, "xquat": xquat, "subtree_com": centres, "cvel": cvel, "site_xpos": sites}
