"""Rotations at and near their singular points, against SciPy's and MuJoCo's."""

import itertools
import warnings

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jumpylite as jp
from jumpylite import math

RNG = np.random.default_rng(0)
GAPS = np.array([0, *10.0 ** -np.arange(1, 17)])


@pytest.fixture(params=["numpy", "jit"])
def run(request, width):
    """Calls a function in one mode and width. `run.tolerance` is a few of its last bits."""

    def call(function, *arguments):
        function = jax.jit(function) if request.param == "jit" else function
        with np.errstate(divide="raise", invalid="raise"):
            return np.asarray(function(*jp.to_numpy(arguments)), float)

    call.tolerance = 30 * np.finfo(jp.zeros(()).dtype).eps
    return call


def rotation(quat):
    return Rotation.from_quat(quat, scalar_first=True)


@pytest.mark.optimized
def test_euler_angles_give_the_rotation_back_at_and_near_gimbal_lock(run):
    pitches = np.outer([1, -1], np.pi / 2 - GAPS).ravel()
    turns = [0, np.pi, -np.pi / 2, *RNG.uniform(-np.pi, np.pi, 4)]
    given = Rotation.from_euler("XYZ", list(itertools.product(turns, [*pitches, 0], turns)))
    lengths = RNG.choice([1, -1, 0.3], (len(given), 1))
    angles = run(math.quat_to_euler, lengths * given.as_quat(scalar_first=True))
    assert (Rotation.from_euler("XYZ", angles) * given.inv()).magnitude().max() < run.tolerance
    assert (abs(angles) <= np.pi * np.array([1, 0.5, 1]) + run.tolerance).all()


@pytest.mark.optimized
def test_in_gimbal_lock_the_angles_are_scipys(run):
    given = Rotation.from_euler("XYZ", [[30, 90, 10], [-70, -90, 25]], degrees=True)
    with warnings.catch_warnings(action="ignore"):  # It warns of the lock.
        expected = given.as_euler("XYZ")
    found = run(math.quat_to_euler, given.as_quat(scalar_first=True))
    np.testing.assert_allclose(found, expected, atol=run.tolerance)


@pytest.mark.optimized
def test_from_to_takes_the_shortest_way_at_and_near_no_turn_and_half_a_turn(run):
    starts = np.concatenate([np.eye(3), -np.eye(3), RNG.normal(size=(20, 3))])
    angles = np.tile(np.concatenate([GAPS, np.pi - GAPS]), len(starts))
    starts = np.repeat(starts / np.linalg.norm(starts, axis=1, keepdims=True), 2 * len(GAPS), 0)
    axes = np.cross(starts, RNG.normal(size=starts.shape))
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    ends = Rotation.from_rotvec(axes * angles[:, None]).apply(starts)
    found = run(math.from_to, starts, ends * RNG.choice([1, 3.3], (len(ends), 1)))
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=run.tolerance)
    np.testing.assert_allclose(rotation(found).apply(starts), ends, atol=run.tolerance)
    np.testing.assert_allclose(rotation(found).magnitude(), angles, atol=run.tolerance)


def test_zero_is_no_turn_as_in_mujoco():
    up, zero, quat, matrix = np.eye(3)[2], np.zeros(3), np.zeros(4), np.zeros(9)
    mujoco.mju_quatZ2Vec(quat, zero)
    for pair in (up, zero), (zero, up), (zero, zero):
        np.testing.assert_array_equal(math.from_to(*pair), quat)
    mujoco.mju_normalize4(quat := np.zeros(4))
    mujoco.mju_quat2Mat(matrix, quat)
    np.testing.assert_array_equal(math.quat_to_3x3(np.zeros(4)).ravel(), matrix)
    np.testing.assert_array_equal(math.quat_to_euler(np.zeros(4)), zero)


def test_no_turn_and_half_turns_are_mujocos():
    for axis, angle in itertools.product(np.eye(3), [0, np.pi, -np.pi, 2 * np.pi]):
        quat, matrix, other = np.zeros(4), np.zeros(9), np.roll(axis, 1)
        mujoco.mju_axisAngle2Quat(quat, axis, angle)
        mujoco.mju_quat2Mat(matrix, quat)
        np.testing.assert_allclose(math.quat_rot_axis(axis, angle), quat, atol=1e-6)
        np.testing.assert_allclose(math.euler_to_quat(np.degrees(angle) * axis), quat, atol=1e-6)
        np.testing.assert_allclose(math.quat_to_3x3(quat).ravel(), matrix, atol=1e-6)
        found = math.signed_angle(axis, other, math.rotate(other, quat))
        np.testing.assert_allclose(np.exp(1j * float(found)), np.exp(1j * angle), atol=1e-6)
        frame = np.stack([axis, *math.orthogonals(axis)])
        assert np.linalg.det(frame) == 1 and (frame @ frame.T == np.eye(3)).all()


def test_slopes_are_right_where_there_are_any_and_finite_elsewhere():
    def there_and_back(angles):
        return math.quat_to_euler(math.euler_to_quat(jp.degrees(angles)))

    pitches = np.float32([0, 1, np.pi / 2 - 0.01, *(np.pi / 2 - GAPS), -np.pi / 2])
    angles = np.stack([0.5 * np.sign(pitches), pitches, -np.sign(pitches)], -1)
    slopes = jax.jit(jax.vmap(jax.jacrev(there_and_back)))(angles)
    np.testing.assert_allclose(slopes[:3], np.broadcast_to(np.eye(3), (3, 3, 3)), atol=5e-3)
    assert np.isfinite(slopes).all()

    up = np.float32([0, 0, 1])
    ends = np.float32([up, 0 * up, *([gap, 0, -1] for gap in GAPS)])
    slopes = jax.jit(jax.vmap(jax.jacrev(lambda end: math.from_to(up, end))))(ends)
    np.testing.assert_allclose(slopes[0, 1:], np.cross(up, np.eye(3)).T / 2, atol=1e-6)
    assert np.isfinite(slopes).all()
