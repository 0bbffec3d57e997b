"""`physics.linearize` against `mjd_transitionFD`."""

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jumpylite as jp
from jumpylite import envs, physics

SOCKET = """<mujoco><worldbody>
  <body><joint type="ball" damping=".1"/><geom size=".1" pos=".2 0 0"/>
    <body pos=".4 0 0"><joint name="a"/><geom size=".1" pos=".1 .1 0"/></body></body>
  <body pos="0 0 2"><freejoint/><geom type="box" size=".1 .2 .3"/></body>
</worldbody><actuator>
  <general joint="a" dyntype="filter" dynprm=".1"/><motor joint="a" ctrlrange="-1 .5"/>
</actuator></mujoco>"""
CART = """<mujoco><worldbody><body><joint name="a" type="slide"/><geom size=".1" mass="2"/></body>
</worldbody><actuator><motor joint="a" ctrlrange="-1 1"/></actuator></mujoco>"""


def mujocos(sys, state, action):
    model = sys.mj_model
    data, n = mujoco.MjData(model), 2 * model.nv + model.na
    data.qpos, data.qvel, data.ctrl = state.q, state.qd, action
    data.act = getattr(state, "act", ())
    a, b = np.zeros((n, n)), np.zeros((n, model.nu))
    mujoco.mjd_transitionFD(model, data, 1e-6, True, a, b, None, None)
    return a, b


def assert_close(got, expected):
    for x, y in zip(got, expected, strict=True):
        assert_allclose(x, y, rtol=0, atol=1e-6 * np.abs(y).max())


@pytest.mark.slow
def test_an_ant_on_its_feet_and_several_timesteps(x64):
    # `mjd_transitionFD` does not take RK4.
    euler = {"opt.integrator": int(mujoco.mjtIntegrator.mjINT_EULER), "opt.tolerance": 1e-15}
    sys = envs.get_environment("ant").sys.tree_replace(euler)
    rng = np.random.default_rng(0)
    state = physics.init(sys, sys.qpos0, rng.normal(size=14), fields=["cfrc_ext"])
    state = physics.step(sys, state, np.zeros(8), 100)
    assert state.cfrc_ext.any()
    action = np.append(rng.uniform(-0.5, 0.5, 6), [-1, 1])

    a, b = physics.linearize(sys, state, action)
    assert jp.backend_of(a, b) == "numpy"
    assert a.shape == (28, 28) and np.linalg.matrix_rank(a) == 28
    assert_close((a, b), mujocos(sys, state, action))
    later_a, later_b = mujocos(sys, physics.step(sys, state, action), action)
    assert_close(physics.linearize(sys, state, action, 2), (later_a @ a, later_a @ b + later_b))


@pytest.mark.parametrize("backend", ["mujoco", "simd"])
def test_ball_joints_activations_and_controls_at_and_past_their_limits(backend, x64):
    sys, rng = physics.load(SOCKET), np.random.default_rng(0)
    q = sys.qpos0 + 0.3 * rng.normal(size=sys.nq)
    state = physics.init(sys, q, rng.normal(size=sys.nv), act=np.ones(1), backend=backend)
    for control in (0.2, 0.5, 0.7):
        action = np.array([0.3, control])
        got = physics.linearize(sys, state, action, backend=backend)
        assert_close(got, mujocos(sys, state, action))


@pytest.mark.parametrize("backend", ["simd", "analytic"])
def test_a_batch_of_carts_of_different_masses(backend):
    cart, h = physics.load(CART), 0.002

    def matrices(mass, action):
        sys = cart.tree_replace({"body_mass": cart.body_mass * mass / 2})
        state = physics.init(sys, np.zeros(1), np.zeros(1))
        return physics.linearize(sys, state, action[None], backend=backend)

    a, b = jax.jit(jax.vmap(matrices))(np.array([1.0, 4.0]), np.array([0.0, -1.0]))
    assert_allclose(a, [[[1, h], [0, 1]]] * 2, rtol=1e-6)
    assert_allclose(b[..., 0], [[h * h, h], [h * h / 4, h / 4]], rtol=1e-6)


@pytest.mark.parametrize("backend", ["simd", "analytic", "mujoco"])
def test_limits_that_32_bits_cannot_hold_have_the_slope_from_within(backend):
    # 0.4 rounds away from zero, and 0.7 towards it.
    cart = physics.load(CART).tree_replace({"actuator_ctrlrange": [[-0.7, 0.4]]})
    state = physics.init(cart, np.zeros(1), np.zeros(1), backend=backend)
    for end in cart.actuator.ctrl_range.T:
        _, b = physics.linearize(cart, state, end, backend=backend)
        assert b[1, 0] == pytest.approx(0.002 / 2, rel=1e-5)


def test_bad_arguments_are_named():
    sys = physics.load(CART)
    state = physics.init(sys, np.zeros(1), np.zeros(1))
    with pytest.raises(ValueError, match=r"action must have shape \(1,\)"):
        physics.linearize(sys, state, np.zeros(2))
    with pytest.raises(ValueError, match="n_frames"):
        physics.linearize(sys, state, np.zeros(1), 0)
    with pytest.raises(TypeError, match="Expected a physics state"):
        physics.linearize(sys, state.q, np.zeros(1))
    with pytest.raises(ValueError, match="backend must be one of"):
        physics.linearize(sys, state, np.zeros(1), backend="fast")


@pytest.mark.parametrize("backend", ["simd", "analytic"])
def test_the_spring_of_a_tendon_at_its_rest_length(backend, x64):
    sys = physics.load("""<mujoco><worldbody><body><joint name="x" type="slide" axis="1 0 0"/>
        <geom size=".1" mass="1"/></body></worldbody>
        <tendon><fixed stiffness="100"><joint joint="x" coef="1"/></fixed></tendon></mujoco>""")
    rest = physics.init(sys, np.zeros(1), np.zeros(1), backend=backend)
    a, _ = physics.linearize(sys, rest, np.zeros(0), backend=backend)
    assert a[1, 0] == pytest.approx(-100 * 0.002)
