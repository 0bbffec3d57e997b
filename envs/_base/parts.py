"""The pieces from which tasks build their starts, observations, rewards and endings."""

import dataclasses
import operator

import numpy as np

import jumpylite as jp
from jumpylite import physics
from jumpylite._core import holds_jax
from jumpylite._core.leaves import as_float
from jumpylite._util.types import Array, Arrays, Key, PyTree
from jumpylite._xla.noise import uniform
from jumpylite._xla.same_bits import centred, normal


def noisy_rest(
    sys: physics.System, rng: Key, scale: float, normal_qd: bool = False
) -> tuple[Array, Array]:
    """The model's pose at rest, with uniform noise; or normal noise on the velocities."""
    q, *qd = uniform(rng, sys.nq, *[sys.nv] * (2 if normal_qd else 1))
    speeds = normal(qd[0], qd[1], scale) if normal_qd else centred(qd[0], scale)
    return sys.qpos0 + centred(q, scale), speeds


def travel(q: Array, velocity: Array, axes: int) -> Arrays:
    """Metrics for the position and the velocity along x, or with two axes along x and y."""
    report = {"x_position": q[0], "x_velocity": velocity[0]}
    if axes == 2:
        report |= {"y_position": q[1], "y_velocity": velocity[1]}
        report["distance_from_origin"] = jp.safe_norm(q[:2])
    return report


def squared(x: Array) -> Array:
    """The sum of squares, as in a control cost."""
    return (x * x).sum()


def bonus(amount: float, earned: Array | bool) -> Array:
    """`amount` if it is earned, and otherwise 0."""
    return amount * as_float(earned)


def between(x: Array, bounds: tuple[float, float], strictly: bool = True) -> Array:
    """Whether all of `x` lies inside `bounds`."""
    (low, high), below = bounds, operator.lt if strictly else operator.le
    if holds_jax((x, low, high)):
        return (below(low, x) & below(x, high)).all()
    # A step asks about health twice, and NumPy's scalars compare several times as fast as arrays.
    values: PyTree = x
    for value in values.flat:
        if not (below(low, value) and below(value, high)):
            return np.False_  # type: ignore[return-value]
    return np.True_  # type: ignore[return-value]


@dataclasses.dataclass(eq=False, kw_only=True)
class BodySenses:
    """The options that add each body's inertia, velocity and forces to an observation."""

    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True

    def _body_parts(self, data: physics.State) -> list[Array]:
        # Row 0 is the world, and the first six degrees of freedom have no motors.
        parts = [
            (self.include_cinert_in_observation, data.cinert[1:]),
            (self.include_cvel_in_observation, data.cvel[1:]),
            (self.include_qfrc_actuator_in_observation, data.qfrc_actuator[6:]),
            (self.include_cfrc_ext_in_observation, data.cfrc_ext[1:]),
        ]
        return [part.ravel() for included, part in parts if included]
