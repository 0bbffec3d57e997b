"""The equations of motion of a cart under one or two poles, with MuJoCo's soft joint limits."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul

from jumpylite.physics._analytic.model import CartPole, Limit
from jumpylite.physics._analytic.scalars import Scalar, quick_sin_cos, reciprocal, together, where

Vector = Sequence[Scalar]
Matrix = Sequence[Vector]


def accelerations(
    model: CartPole, weights: Vector, q: Vector, qd: Vector, push: Scalar
) -> tuple[Vector, Vector]:
    """The joints' accelerations and the limits' forces on them, when the motor gives `push`.

    `weights` is `rest_weights(model)`.
    """
    inverse, forces = _free_motion(model, q, qd)
    forces = [f - damping * v for f, damping, v in zip(forces, model.damping, qd, strict=True)]
    forces[0] += push
    qdd = [_dot(row, forces) for row in inverse]
    stops = [0.0] * len(q)
    for joint, force in _limit_forces(model.limits, weights, inverse, q, qd, qdd):
        stops[joint] = force
        qdd = [a + w * force for a, w in zip(qdd, inverse[joint], strict=True)]
    return qdd, stops


def rest_weights(model: CartPole) -> Vector:
    """Each joint's inverse inertia in the rest pose, by which MuJoCo scales a limit's softness."""
    rest = [0.0] * len(model.damping)
    return [row[joint] for joint, row in enumerate(_free_motion(model, rest, rest)[0])]


def turned(x: Scalar, z: Scalar, sin: Scalar, cos: Scalar) -> tuple[Scalar, Scalar]:
    """The vector `(x, z)`, turned about y."""
    return x * cos + z * sin, z * cos - x * sin


def _dot(a: Vector, b: Vector) -> Scalar:
    first, *rest = map(mul, a, b)
    return sum(rest, first)


def _free_motion(model: CartPole, q: Vector, qd: Vector) -> tuple[Matrix, Vector]:
    """The inverse of the mass matrix, and the gravitational and centrifugal forces."""
    return (_one_pole if len(q) == 2 else _two_poles)(model, q, qd)


def _one_pole(model: CartPole, q: Vector, qd: Vector) -> tuple[Matrix, Vector]:
    mass, (pole,), (gx, gz) = model.mass, model.poles, model.gravity
    x, z = turned(*pole.moment, *quick_sin_cos(q[1]))
    # The mass matrix is [[mass, z], [z, inertia]].
    scale = reciprocal(mass * pole.inertia - z * z)
    coupling = -z * scale
    inverse = (pole.inertia * scale, coupling), (coupling, mass * scale)
    return inverse, (mass * gx + x * qd[1] * qd[1], gx * z - gz * x)


def _two_poles(model: CartPole, q: Vector, qd: Vector) -> tuple[Matrix, Vector]:
    mass, (lower, upper), (gx, gz) = model.mass, model.poles, model.gravity
    tilt, upper_tilt = together(quick_sin_cos(q[1]), quick_sin_cos(q[1] + q[2]), like=q[0])
    tip_x, tip_z = turned(*lower.tip, *tilt)
    x1, z1 = turned(*lower.moment, *tilt)
    x2, z2 = turned(*upper.moment, *upper_tilt)
    along, across = tip_x * x2 + tip_z * z2, tip_z * x2 - tip_x * z2
    spin = qd[1] + qd[2]
    whirl1, whirl2 = qd[1] * qd[1], spin * spin

    on_cart = mass * gx + x1 * whirl1 + x2 * whirl2
    on_upper = gx * z2 - gz * x2 - across * whirl1
    on_lower = gx * z1 - gz * x1 + across * whirl2 + on_upper

    # The mass matrix is [[a, b, c], [b, d, e], [c, e, f]]; its inverse is made of its cofactors.
    a, b, c = mass, z1 + z2, z2
    d, e, f = lower.inertia + upper.inertia + 2 * along, upper.inertia + along, upper.inertia
    w00, w01, w02 = d * f - e * e, c * e - b * f, b * e - c * d
    scale = reciprocal(a * w00 + b * w01 + c * w02)
    w00, w01, w02 = w00 * scale, w01 * scale, w02 * scale
    w11, w12, w22 = (a * f - c * c) * scale, (b * c - a * e) * scale, (a * d - b * b) * scale
    return ((w00, w01, w02), (w01, w11, w12), (w02, w12, w22)), (on_cart, on_lower, on_upper)


def _limit_forces(
    limits: list[Limit], weights: Vector, inverse: Matrix, q: Vector, qd: Vector, qdd: Vector
) -> list[tuple[int, Scalar]]:
    """The exact solution of the problem that MuJoCo's solver iterates on, as (joint, force)."""
    rows = []
    for limit in limits:
        j = limit.joint
        below, above = q[j] < limit.low, q[j] > limit.high
        if below is False and above is False:  # Never so for a tracer.
            continue
        # The direction in which the limit pushes: 0 if the joint is clear of it.
        side = where(below, 1.0, where(above, -1.0, 0.0))
        depth = side * (where(below, limit.low, limit.high) - q[j])
        impedance = _impedance(depth, *limit.solimp)
        wanted = limit.stiffness * impedance * depth - limit.damping * side * qd[j]
        softness = weights[j] * (1 - impedance) / impedance
        rows.append((j, side, wanted - side * qdd[j], inverse[j][j] + softness))
    if len(rows) < 2:
        return [(j, side * _positive(lack * reciprocal(give))) for j, side, lack, give in rows]

    # A limit can only push. Letting the first one pull as well gives the second's force in closed
    # form. The first's force, if it then pushes, is right; if it pulls, the right one is zero.
    (i, side_i, lack_i, give_i), (j, side_j, lack_j, give_j) = rows
    shared = side_i * side_j * inverse[i][j]
    scale = reciprocal(give_i * give_j - shared * shared)
    force_j = _positive((give_i * lack_j - shared * lack_i) * scale)
    force_i = _positive((lack_i - shared * force_j) * reciprocal(give_i))
    force_j = _positive((lack_j - shared * force_i) * reciprocal(give_j))
    return [(i, side_i * force_i), (j, side_j * force_j)]


def _impedance(
    depth: Scalar, first: float, last: float, width: float, midpoint: float, power: float
) -> Scalar:
    """MuJoCo's `solimp` curve, which goes from `first` to `last` as `depth` goes to `width`."""
    x = where(depth < width, depth * (1 / width), 1.0)
    early = x**power * midpoint ** (1 - power)
    late = 1 - (1 - x) ** power * (1 - midpoint) ** (1 - power)
    return first + (last - first) * where(x < midpoint, early, late)


def _positive(x: Scalar) -> Scalar:
    return where(x > 0, x, 0.0)
