"""The compiled engine in 32-bit, where it could differ from that in 64."""

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite.physics._compiler.numbers import sin_cos
from jumpylite.physics._compiler.target import FLOAT, Target
from jumpylite.physics._engines.simd import Simd32Engine
from tests.physics.compiler.test_programs import compiled
from tests.physics.engines.test_simd import arm, assert_same_bits
from tests.physics.random_models import random_inputs, random_robot

FLOOR = '<geom type="plane" size="0 0 1" {}/>'


def load(bodies, rest=""):
    return physics.load(f"<mujoco><worldbody>{bodies}</worldbody>{rest}</mujoco>")


def advance(sys, frames, backend="simd32", fields=()):
    def run(q, qd):
        start = physics.init(sys, q, qd, fields=fields, backend=backend)
        return physics.step(sys, start, np.zeros(sys.nu), frames, backend)

    return run


def by_mujoco(mj, frames, q, qd):
    if mj.opt.iterations >= 20:
        mj.opt.solver, mj.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-15
    data = mujoco.MjData(mj)
    data.qpos, data.qvel = q, qd
    mujoco.mj_step(mj, data, frames)
    return data


def errors(sys, frames, q, qd):
    """The largest in each state's velocities."""
    (q, qd), mj = map(np.float32, (q, qd)), sys.mj_model
    got = jp.vmap(advance(sys, frames))(q, qd)
    assert not got.diverged.any()
    expected = [by_mujoco(mj, frames, *x).qvel.copy() for x in zip(q, qd, strict=True)]
    return np.abs(got.qvel - np.array(expected)).max(axis=1)


@pytest.mark.parametrize("which", [0, 1])
def test_the_sine_and_the_cosine_have_all_their_digits(which):
    angles = np.float32([0, 1e-9, 0.7, 1.5707, -3.1416, 4.8, -97.3, 3000.1])
    got = compiled(lambda _, x: sin_cos(x)[which], angles, FLOAT)
    assert_allclose(got, (np.sin, np.cos)[which](np.float64(angles)), atol=2e-7)


@pytest.mark.parametrize("task", ["ant", pytest.param("humanoid", marks=pytest.mark.slow)])
def test_a_step_is_near_to_mujocos_also_far_from_the_origin(task):
    env, rng = envs.get_environment(task, backend="simd32"), np.random.default_rng(0)
    sys, mj, states = env.sys, env.sys.mj_model, []
    assert env.backend == "simd32"
    data = mujoco.MjData(mj)
    for _ in range(40):
        data.ctrl = rng.uniform(*env.action_range)
        mujoco.mj_step(mj, data, env.frame_skip)
        states.append((data.qpos.copy(), data.qvel.copy()))
    q, qd = map(np.array, zip(*states, strict=True))
    assert np.quantile(errors(sys, env.frame_skip, q, qd), 0.9) < 2e-5
    q[:, :2] += 80, 60
    assert np.quantile(errors(sys, env.frame_skip, q, qd), 0.9) < 2e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "option"), [(2, 'cone="elliptic"'), (3, 'iterations="2" ls_iterations="5"')]
)
def test_random_robots_have_mujocos_steps_and_the_gradients_of_64_bits(seed, option):
    sys, rng = physics.load(random_robot(seed, 1, option)), np.random.default_rng(0)
    states = [random_inputs(sys.mj_model, rng) for _ in range(32)]
    q, qd = (np.float32([x[name] for x in states]) for name in ("qpos", "qvel"))
    assert np.quantile(errors(sys, 2, q, qd), 0.9) < 1e-4
    step = advance(sys, 2)
    assert_same_bits(jax.jit(jax.vmap(step))(q, qd), jp.vmap(step)(q, qd))

    def slopes(backend):
        speed = jax.grad(lambda q, qd: advance(sys, 2, backend)(q, qd).qvel.sum())
        return np.asarray(jax.jit(jax.vmap(speed))(q, qd))

    got, expected = slopes("simd32"), slopes("simd")
    assert np.isfinite(got).all()
    assert np.quantile(abs(got - expected).max(axis=1) / abs(expected).max(axis=1), 0.9) < 1e-3


@pytest.mark.parametrize("lanes", [None, pytest.param(16, marks=pytest.mark.slow)])
def test_bits_depend_on_neither_mode_nor_neighbours_nor_lanes(lanes):
    sys, rng = arm(option='gravity="0 0 0"'), np.random.default_rng(0)
    q, qd = rng.normal(size=(2, 41, 2)).astype(np.float32)
    q[20:], qd[20:] = 0, qd[20:] * np.geomspace(1e-15, 1e-37, 21)[:, None]  # Products underflow.
    qd[3] = np.nan
    alone = jp.vmap(advance(sys, 3))(q, qd)
    engine = Simd32Engine(Target.native(FLOAT)._replace(lanes=lanes)) if lanes else "simd32"
    assert_same_bits(jax.jit(jax.vmap(advance(sys, 3, engine)))(q, qd), alone)
    assert np.flatnonzero(alone.diverged).tolist() == [3]
    assert np.float32(1e-30) * np.float32(1e-10) * np.float32(1e10) > 0  # This thread still can.


@pytest.mark.parametrize("iterations", [100, pytest.param(4, marks=pytest.mark.slow)])
def test_a_contact_without_friction_is_not_too_stiff(iterations):
    rod = '<geom type="capsule" size=".05 .2" euler="0 80 0" friction="0"/>'
    bodies = FLOOR.format('friction="0"') + f'<body pos="0 0 .08"><freejoint/>{rod}</body>'
    sys = load(bodies, f'<option iterations="{iterations}"/>')
    state = advance(sys, 500)(sys.qpos0, np.array([1.0, 0.5, 0, 0, 0, 0]))
    assert not state.diverged
    assert_allclose([*state.qvel[:3], state.qpos[2]], [1, 0.5, 0, 0.05], atol=2e-3)


def stiff_hand(fingers, ground=""):
    link = (
        '<body pos="0 0 .04"><joint axis="{}" range="-70 70" damping=".003"/>'
        '<geom type="capsule" size=".012" fromto="0 0 0 0 0 .04" mass=".03"/>'
    )
    finger = "".join(map(link.format, ["0 1 0", "1 0 0"] * 2)) + "</body>" * 4
    palm = '<joint axis="0 1 0" damping=".1"/><geom size=".01" mass=".2"/>'
    palm += "".join(f'<body pos="{x} 0 .1">{finger}</body>' for x in fingers)
    return load(
        f"{ground}<body>{palm}</body>",
        '<option cone="elliptic" impratio="100" integrator="implicitfast"/>'
        '<default><geom solimp=".999 .999 .001"/></default>',
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fingers", "ground"),
    [((-0.015, 0.015), ""), ((0,), FLOOR.format('pos=".03 0 0" euler="0 -90 0"'))],
    ids=["on each other", "on a wall"],
)
def test_the_solver_settles_on_stiff_contacts_of_light_links(fingers, ground):
    sys, rng = stiff_hand(fingers, ground), np.random.default_rng(0)
    q, qd = (rng.normal(0, x, (256, sys.nv)).astype(np.float32) for x in (0.2, 3))
    q[:, 0] *= not ground
    assert np.quantile(errors(sys, 1, q, qd), 0.9) < 3e-4
    batch = jax.vmap(advance(sys, 50))(q, qd)
    assert not batch.diverged.any()
    assert_same_bits(jp.vmap(advance(sys, 50))(q[:16], qd[:16]).qvel, batch.qvel[:16])


@pytest.mark.slow
def test_a_line_search_that_gains_only_rounding_does_not_blow_up():
    """It happens about once in 100,000 timesteps, on feet that slide in stiff cones."""
    leg = (
        '<body pos="{} {} 0"><joint axis="0 1 0" damping="1"/><geom size=".05" pos="0 0 -.4" '
        'mass=".3" condim="6" friction=".8 .02 .01" solimp=".9999 .9999 .001" priority="1"/>'
        "</body>"
    )
    legs = "".join(leg.format(x, y) for x in (-0.3, 0.3) for y in (-0.2, 0.2))
    trunk = f'<body pos="0 0 .45"><freejoint/><geom size=".1" mass="30"/>{legs}</body>'
    sys = load(FLOOR.format("") + trunk, '<option cone="elliptic" impratio="100"/>')
    qd = np.random.default_rng(0).normal(0, 2, (2048, sys.nv)).astype(np.float32)
    state = jax.vmap(advance(sys, 200), (None, 0))(sys.qpos0, qd)
    assert not state.diverged.any()


@pytest.mark.parametrize("backend", ["simd32", pytest.param("simd", marks=pytest.mark.slow)])
def test_links_may_be_far_from_the_frame_of_their_root(backend):
    ball = '<joint axis="0 1 0" pos="{0} 0 0"/><geom size=".05" pos="{0}.2 0 0"/>'
    mounted = f'<body euler="0 0 30"><body pos="100 0 1">{ball.format(0)}</body></body>'
    sys = load(f'{mounted}<body pos="0 0 1">{ball.format(10)}</body>')
    q, qd = np.float32([0.3, -0.5]), np.float32([1, 2])
    got = advance(sys, 20, backend, ["subtree_com", "cvel", "xanchor"])(q, qd)
    data = by_mujoco(sys.mj_model, 20, q, qd)
    for name in "qvel", "xpos", "subtree_com", "cvel", "xanchor":
        assert_allclose(getattr(got, name), getattr(data, name), atol=5e-5)


def test_a_late_time_between_timesteps_advances():
    sys = arm(option='gravity="0 0 0"')
    state = advance(sys, 1)(np.zeros(2), np.zeros(2)).replace(time=1000.001)
    assert_allclose(physics.step(sys, state, np.zeros(0), 1000, "simd32").time, 1002.001, atol=2e-4)


def test_a_wheel_on_a_fixed_axle_stops_as_in_mujoco():
    wheel = '<body pos="0 0 .099"><joint axis="0 1 0"/><geom size=".1"/></body>'
    assert errors(load(FLOOR.format("") + wheel), 10, [[0.0], [1]], [[3.0], [-20]]).max() < 5e-3


@pytest.mark.slow
def test_equal_boxes_rest_on_all_four_corners():
    box = '<body pos="0 0 {}"><freejoint/><geom type="box" size=".1 .07 .05"/></body>'
    sys = load(FLOOR.format("") + box.format(0.0499) + box.format(0.1497))
    q = np.tile(sys.qpos0, 24).reshape(24, 2, 7)
    half = np.linspace(0, 1.5, 24)[:, None]
    q[..., 0], q[..., 3], q[..., 6] = half, np.cos(half), np.sin(half)
    state = jax.jit(jax.vmap(advance(sys, 200)))(q.reshape(24, 14), np.zeros((24, 12)))
    assert np.abs(state.qvel).max() < 1e-4


def test_mujocos_contacts_and_rays_and_their_slopes_far_from_the_origin():
    sys = load(
        FLOOR.format("") + '<body><freejoint/><geom type="mesh" mesh="rock"/>'
        '<site name="eye" pos="0 0 .2" euler="0 150 0"/></body>',
        '<asset><mesh name="rock" vertex="0 0 -.1 .1 0 .1 -.1 .1 .1 -.1 -.1 .1"/></asset>'
        '<sensor><rangefinder site="eye"/></sensor>',
    )
    q, qd, mj = (
        np.float32([80, 60, 0.098, 1, 0, 0, 0]),
        np.float32([0, 0, -0.3, 1, 0, 0]),
        sys.mj_model,
    )
    got, data = advance(sys, 1, fields=["sensordata"])(q, qd), by_mujoco(mj, 1, q, qd)
    assert data.ncon and data.sensordata > 0
    assert_allclose([*got.qvel, *got.sensordata], [*data.qvel, *data.sensordata], atol=2e-4)

    slopes = jax.grad(lambda q: advance(sys, 1, fields=["sensordata"])(q, qd).qvel[2])(q)
    ahead, behind = (
        [by_mujoco(mj, 1, q + x, qd).qvel[2] for x in h * np.eye(7)] for h in (1e-6, -1e-6)
    )
    assert_allclose(slopes, (np.array(ahead) - behind) / 2e-6, rtol=5e-3, atol=5e-3)


def test_a_randomized_field_acts_as_in_mujoco():
    sys, q, qd = arm(), np.float32([0.4, 0.1]), np.ones(2)
    masses = sys.body_mass * np.float32([[0.5], [3]])
    got = jax.vmap(lambda x: advance(sys.replace(body_mass=x), 5)(q, qd).qvel)(masses)
    expected = [by_mujoco(sys.replace(body_mass=x).mj_model, 5, q, qd).qvel.copy() for x in masses]
    assert_allclose(got, expected, atol=2e-5)


@pytest.mark.parametrize("values", [jp.to_numpy, jp.to_jax])
def test_a_64_bit_state_keeps_the_digits_of_its_time(values, x64):
    sys = arm(option='gravity="0 0 0"')
    state = values(advance(sys, 1)(np.zeros(2), np.zeros(2)).replace(time=1e5 + 1e-4))
    assert physics.step(sys, state, np.zeros(0), 3, "simd32").time == 1e5 + 1e-4 + 3 * 0.002
    with pytest.raises(ValueError, match="at most 16777216 timesteps"):
        physics.step(sys, state, np.zeros(0), 2**24 + 1, "simd32")
