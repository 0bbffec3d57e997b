"""A step as a linear system, in the coordinates of `mjd_transitionFD`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jumpylite as jp
from jumpylite import math
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, ArrayLike, Arrays
from jumpylite.physics._engines.choice import Backend
from jumpylite.physics._engines.stepping import _checked, _resumed, step
from jumpylite.physics._equations.joints import joints_of
from jumpylite.physics._model.compiled import Model, kept_with_model
from jumpylite.physics._model.state import State
from jumpylite.physics._model.system import System

_Matrices = tuple[Array, Array]


def linearize(
    sys: System, state: State, action: ArrayLike, n_frames: int = 1, backend: Backend = "auto"
) -> tuple[Array, Array]:
    """The matrices `A` `(n, n)` and `B` `(n, nu)` of `step`, where `n` is `2 * nv + na`.

    Small changes `dx` in `state` and `du` in `action` change the next state by `A @ dx + B @ du`.
    As in `mjd_transitionFD`, `dx` holds the change of position in the `nv` coordinates of the
    velocity, then that of the velocity, then that of the activations. A control at the very end
    of its range has the slope from within the range. Use `vmap` for a batch. Unlike MuJoCo's
    function, this takes RK4. NumPy values give NumPy matrices, though JAX computes them.
    """
    n_frames = positive_int("n_frames", n_frames)
    plan, _ = _resumed(sys, state, n_frames)
    action = _checked("action", action, (plan.mj.nu,))
    return jp.call_jax(_compiled(sys._model, n_frames, backend), sys._varied, state, action)


@kept_with_model
def _compiled(
    model: Model, n_frames: int, backend: Backend
) -> Callable[[Arrays, State, Array], _Matrices]:
    return jax.jit(functools.partial(_matrices, model, n_frames, backend))


def _matrices(
    model: Model, n_frames: int, backend: Backend, varied: Arrays, state: State, action: Array
) -> _Matrices:
    mj, sys = model.mj, System(model, varied)
    (plain_q, plain_qd), (quaternions, spins) = _places(mj)
    product = jax.vmap(math.quat_mul)
    action = _off_the_limits(mj, jnp.asarray(action, float))

    def change(dx: jax.Array, du: jax.Array) -> jax.Array:
        """Both ways between the two kinds of coordinates are right to first order."""
        dq, dqd, dact = jnp.split(dx, [mj.nv, 2 * mj.nv])
        q = jnp.asarray(state.q, float).at[plain_q].add(dq[plain_qd])
        turns = jnp.pad(dq[spins] / 2, ((0, 0), (1, 0)))
        moved = state.replace(q=q.at[quaternions].add(product(q[quaternions], turns)))
        moved = moved.replace(qd=state.qd + dqd, **({"act": state.act + dact} if mj.na else {}))
        after = step(sys, moved, action + du, n_frames, backend)

        back = jax.lax.stop_gradient(after.q[quaternions]) * np.array([1, -1, -1, -1])
        dq = jnp.zeros(mj.nv).at[plain_qd].set(after.q[plain_q])
        dq = dq.at[spins].set(2 * product(back, after.q[quaternions])[:, 1:])
        return jnp.concatenate([dq, after.qd, after.act if mj.na else dact])

    return jax.jacfwd(change, (0, 1))(jnp.zeros(2 * mj.nv + mj.na), jnp.zeros(mj.nu))


def _places(mj: mujoco.MjModel) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Where the plain numbers are in `qpos` and in `qvel`, and where the rotations are."""
    joints = joints_of(mj)
    plain = [place for joint in joints for place in joint.places]
    turning = [(joint.quaternion.start, joint.spin.start) for joint in joints if joint.turns]
    at, dof = np.array(turning, int).reshape(-1, 2, 1).swapaxes(0, 1)
    return np.array(plain, int).reshape(-1, 2).T, (at + np.arange(4), dof + np.arange(3))


def _off_the_limits(mj: mujoco.MjModel, action: jax.Array) -> jax.Array:
    """`action`, with each control that is at an end of its range moved just inside.

    On the corner of a clamp a slope counts by half. And a limit such as 0.4 rounds to a 32-bit
    number that lies beyond the corner, where there is no slope at all.
    """
    low, high = mj.actuator_ctrlrange.T.astype(action.dtype)
    margin = 4 * np.finfo(action.dtype).eps * jnp.maximum(abs(action), np.fmin(high - low, 1))
    inward = jnp.where(action == low, margin, 0) - jnp.where(action == high, margin, 0)
    return action + jnp.where(mj.actuator_ctrllimited, inward, 0)
