"""The names of `brax.math`, for both backends and with finite gradients.

    from jumpylite import math

A quaternion is `(..., 4)`, w first, and a vector is `(..., 3)`. Leading axes broadcast.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jumpylite as jp
from jumpylite import safe_arccos, safe_arcsin, safe_norm

if TYPE_CHECKING:
    from jumpylite._util.types import Array, ArrayLike, ShapeLike

# fmt: off
__all__ = [
    "ang_to_quat", "euler_to_quat", "from_to", "inv_3x3", "inv_approximate", "inv_rotate",
    "normalize", "orthogonals", "quat_inv", "quat_mul", "quat_mul_ang", "quat_mul_np",
    "quat_rot_axis", "quat_to_3x3", "quat_to_euler", "relative_quat", "rotate", "rotate_np",
    "safe_arccos", "safe_arcsin", "safe_norm", "signed_angle", "solve_pgs", "vec_quat_mul",
]
# fmt: on


def _sized(x: ArrayLike, size: int, kind: str) -> Array:
    x = jp.asarray(x)
    if x.shape[-1:] != (size,):
        raise ValueError(
            f"Expected {kind} of shape (..., {size}), got {x.shape}. Check the arguments' order."
        )
    return x


def _vector(x: ArrayLike) -> Array:
    return _sized(x, 3, "a vector")


def _parts(quat: ArrayLike) -> tuple[Array, Array]:
    """The real part `(..., 1)` and the vector part `(..., 3)`."""
    quat = _sized(quat, 4, "a quaternion")
    return quat[..., :1], quat[..., 1:]


def _quat(real: Array, vector: Array) -> Array:
    return jp.concatenate([jp.broadcast_to(real, (*vector.shape[:-1], 1)), vector], -1)


def _dot(a: Array, b: Array) -> Array:
    """Of shape `(..., 1)`. A sum of products keeps its precision on a GPU, as `dot` may not."""
    return jp.sum(a * b, -1, keepdims=True)


def _angle(sine: Array, cosine: Array) -> Array:
    """`arctan2`, whose gradient at the origin would be NaN."""
    return jp.arctan2(sine, jp.where(sine * sine + cosine * cosine == 0, 1.0, cosine))


def _or_no_turn(q: Array) -> Array:
    """MuJoCo reads a quaternion of length 0 as the identity."""
    return jp.where(_dot(q, q) == 0, jp.eye(4, dtype=q.dtype)[0], q)


def _is_rounding(length: Array, beside: Array | float) -> Array:
    return length <= 4 * jp.finfo(length.dtype).eps * beside


def normalize(x: ArrayLike, axis: ShapeLike | None = None) -> tuple[Array, Array]:
    """`x` scaled to length 1 over `axis`, or over all axes, and its norm. Zero stays zero."""
    norm = safe_norm(x, axis, keepdims=True)
    return jp.divide(x, jp.where(norm == 0, 1.0, norm)), jp.squeeze(norm, axis)


def quat_inv(q: ArrayLike) -> Array:
    """The unit quaternion `(..., 4)` that undoes `q`."""
    real, vector = _parts(q)
    return _quat(real, -vector)


def quat_mul(u: ArrayLike, v: ArrayLike) -> Array:
    """The product `(..., 4)` of two quaternions: the rotation `v`, and then `u`."""
    (s, a), (t, b) = _parts(u), _parts(v)
    return _quat(s * t - _dot(a, b), s * b + t * a + jp.cross(a, b))


def ang_to_quat(ang: ArrayLike) -> Array:
    """The quaternion `(..., 4)` with the vector part `ang` and no real part."""
    ang = _vector(ang)
    return _quat(jp.zeros(1, ang.dtype), ang)


def vec_quat_mul(u: ArrayLike, v: ArrayLike) -> Array:
    """The product `(..., 4)` of the vector `u`, as a quaternion, and the quaternion `v`."""
    return quat_mul(ang_to_quat(u), v)


def quat_mul_ang(q: ArrayLike, ang: ArrayLike) -> Array:
    """The product `(..., 4)` that brax defines under this name.

    It is no Hamilton product. For the rate of change of a quaternion, use `vec_quat_mul`.
    """
    w, x, y, z = jp.unstack(_sized(q, 4, "a quaternion"), axis=-1)
    columns = (-y, -z, -w), (x, w, -z), (-w, x, y), (z, -y, x)
    return jp.concatenate([_dot(jp.stack(column, -1), _vector(ang)) for column in columns], -1)


def relative_quat(q1: ArrayLike, q2: ArrayLike) -> Array:
    """The rotation `(..., 4)` that, applied after `q1`, gives `q2`."""
    return quat_mul(q2, quat_inv(q1))


def rotate(vec: ArrayLike, quat: ArrayLike) -> Array:
    """The vector `(..., 3)` turned by a unit quaternion."""
    vec, (w, axis) = _vector(vec), _parts(quat)
    return (w * w - _dot(axis, axis)) * vec + 2 * (_dot(axis, vec) * axis + w * jp.cross(axis, vec))


def inv_rotate(vec: ArrayLike, quat: ArrayLike) -> Array:
    """The vector `(..., 3)` turned back by a unit quaternion, as from the world to a body frame."""
    return rotate(vec, quat_inv(quat))


rotate_np, quat_mul_np = rotate, quat_mul


def quat_rot_axis(axis: ArrayLike, angle: ArrayLike) -> Array:
    """The quaternion `(..., 4)` that turns by `angle` `(...)`, in radians, about a unit axis."""
    half = jp.divide(angle, 2)[..., None]
    return _quat(jp.cos(half), jp.sin(half) * _vector(axis))


def quat_to_3x3(q: ArrayLike) -> Array:
    """The rotation matrix `(..., 3, 3)` of a quaternion of any length. Zero is no turn."""
    q = _or_no_turn(_sized(q, 4, "a quaternion"))[..., None, :]
    return (rotate(jp.eye(3, dtype=q.dtype), q) / _dot(q, q)).mT


def euler_to_quat(v: ArrayLike) -> Array:
    """The quaternion `(..., 4)` for turns about x, the new y and the new z, in degrees."""
    angles = jp.radians(_vector(v))
    x, y, z = jp.unstack(quat_rot_axis(jp.eye(3, dtype=angles.dtype), angles), axis=-2)
    return quat_mul(quat_mul(x, y), z)


def quat_to_euler(q: ArrayLike) -> Array:
    """The turns `(..., 3)` about x, the new y and the new z that give `q`, in radians.

    In gimbal lock the first and the last axis are the same, and the last turn is 0.
    """
    w, x, y, z = jp.unstack(_or_no_turn(_sized(q, 4, "a quaternion")), axis=-1)
    # These two point at half the sum and half the difference of the first and the last turn. Near
    # gimbal lock one of them shrinks to nothing, and the other keeps all its digits.
    plus, minus = jp.stack([w + y, x + z], -1), jp.stack([w - y, x - z], -1)
    long, short = (safe_norm(v, -1, keepdims=True) for v in (plus, minus))
    a, b = jp.unstack(jp.where(_is_rounding(long, short), minus, plus), axis=-1)
    c, d = jp.unstack(jp.where(_is_rounding(short, long), plus, minus), axis=-1)
    pitch = _angle(2 * (w * y + x * z), (long * short)[..., 0])
    roll, yaw = _angle(b * c + a * d, a * c - b * d), _angle(b * c - a * d, a * c + b * d)
    return jp.stack([roll, pitch, yaw], -1)


def signed_angle(axis: ArrayLike, ref_p: ArrayLike, ref_c: ArrayLike) -> Array:
    """The angle `(...)` in radians from `ref_p` to `ref_c`, about a unit axis normal to both."""
    start, end = _vector(ref_p), _vector(ref_c)
    return _angle(_dot(jp.cross(start, end), _vector(axis)), _dot(start, end))[..., 0]


def orthogonals(a: ArrayLike) -> tuple[Array, Array]:
    """Two vectors `(..., 3)` that make a right-handed frame after the unit vector `a`.

    Both are zero if `a` is.
    """
    a = _vector(a)
    _, y, z = jp.eye(3, dtype=a.dtype)
    apart = jp.where(abs(a[..., 1:2]) < 0.5, y, z)
    second = normalize(apart - _dot(a, apart) * a, -1)[0]
    second = jp.where(jp.any(a, -1, keepdims=True), second, 0.0)
    return second, jp.cross(a, second)


def from_to(v1: ArrayLike, v2: ArrayLike) -> Array:
    """The shortest rotation `(..., 4)` from the direction of `v1` to that of `v2`.

    It is no turn if either is zero.
    """
    v1, v2 = (normalize(_vector(v), -1)[0] for v in (v1, v2))
    # For vectors that are nearly opposite, their sum keeps the digits that 1 + dot would lose.
    between = v1 + v2
    opposite = _is_rounding(safe_norm(between, -1, keepdims=True), 1.0)
    # Opposite vectors are half a turn apart about any axis that is normal to them.
    axis = jp.where(opposite, orthogonals(v1)[0], jp.cross(v1, between))
    return normalize(_or_no_turn(_quat(_dot(between, between) / 2, axis)), -1)[0]


def inv_3x3(m: ArrayLike) -> Array:
    """The inverse `(..., 3, 3)` of a matrix. A singular one gives huge but finite entries."""
    a, b, c = jp.unstack(jp.asarray(m), axis=-2)
    columns = [jp.cross(b, c), jp.cross(c, a), jp.cross(a, b)]
    determinant = _dot(a, columns[0])[..., None]
    return jp.stack(columns, -1) / jp.where(determinant == 0, 1e-10, determinant)


def inv_approximate(a: ArrayLike, a_inv: ArrayLike, num_iter: int = 10) -> Array:
    """Refines a guess at the inverse of one matrix `(n, n)` by Newton-Schulz iteration."""
    a, guess = jp.asarray(a), jp.asarray(a_inv)
    identity = jp.eye(len(a), dtype=a.dtype)
    # The iteration diverges from a poor guess, and always converges from this transpose.
    guess = jp.where(safe_norm(identity - a @ guess) < 1, guess, a.T / jp.sum(a * a))
    return jp.fori_loop(0, num_iter, lambda _, x: x + x @ (identity - a @ x), guess)


def solve_pgs(a: ArrayLike, b: ArrayLike, num_iters: int) -> Array:
    """The `x >= 0` `(n,)` with `a @ x + b >= 0` and `x @ (a @ x + b) == 0`, for one `a` `(n, n)`.

    It makes `num_iters` sweeps of projected Gauss-Seidel from zero.
    """
    rows, offsets = jp.asarray(a), jp.asarray(b)

    def relax(count: Array, x: Array) -> Array:
        i = count % len(x)
        return x.at[i].set(jp.maximum(x[i] - (rows[i] @ x + offsets[i]) / rows[i, i], 0.0))

    start = jp.zeros_like(offsets, jp.result_type(rows, offsets, float))
    return jp.fori_loop(0, num_iters * len(start), relax, start)
