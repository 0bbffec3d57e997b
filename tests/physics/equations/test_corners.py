"""Values of an attribute that give it another meaning, against plain MuJoCo."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jumpylite import physics
from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.vec import vec
from jumpylite.physics._equations.constraints.laws import Pyramid
from jumpylite.physics._equations.solver.line_search import Line, Term, search
from tests.physics.equations.test_equations import assert_agrees, errors

pytestmark = pytest.mark.usefixtures("x64")
HUNG = """<mujoco><worldbody><site name="hook" pos="0 0 .3"/>
  <body><joint name="x" type="slide"/><joint axis="0 1 0"/><geom size=".1"/>
  <site name="eye" pos=".1 0 0"/></body></worldbody><tendon>{}</tendon></mujoco>"""
SPATIAL = '<spatial {}><site site="hook"/><site site="eye"/></spatial>'
FIXED = '<fixed {}><joint joint="x" coef="1"/></fixed>'
ROPE = FIXED.format('range="1 2"')
TWO_LIMITS = """<mujoco><option {}/><default><joint axis="1 0 0" range="-5 5"
  solimplimit=".999 .9999 .001"/><geom size=".1" pos="0 .3 0" contype="0"/></default>
  <worldbody><body><joint/><geom/><body pos="0 .4 0"><joint/><geom/></body></body></worldbody>
  </mujoco>"""


def states(model, count, spread=0.2, speed=3.0):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield {
            "qpos": model.qpos0 + spread * rng.normal(size=model.nq),
            "qvel": speed * rng.normal(size=model.nv),
            "qacc_warmstart": 100 * rng.normal(size=model.nv),
            "ctrl": np.zeros(model.nu),
        }


@pytest.mark.parametrize(
    ("tendon", "goes_slack"),
    [
        (SPATIAL.format('springlength="0 .3" stiffness="100" damping="8"'), True),
        (SPATIAL.format('springlength="1e-6 .3" stiffness="100" damping="8"'), False),
        (SPATIAL.format('springlength="0" stiffness="100" damping="8"'), False),
        (FIXED.format('springlength="0 .1" stiffness="9" damping="8"'), False),
    ],
)
def test_only_a_spatial_tendon_with_a_springlength_from_zero_is_a_cable(tendon, goes_slack):
    sys = physics.load(HUNG.format(tendon))
    model, fields = sys.mj_model, ["cfrc_ext", "qfrc_passive"]
    pulls = {
        assert_agrees(sys, model, x, fields=fields).qfrc_passive.any() for x in states(model, 40)
    }
    assert pulls == {True, not goes_slack}


@pytest.mark.parametrize("backend", ["simd", "analytic"])
def test_the_slopes_of_a_cable_that_is_slack_taut_or_at_rest(backend):
    sys = physics.load(
        HUNG.format(SPATIAL.format('springlength="0 .3" stiffness="99" damping="8"'))
    )
    model = sys.mj_model

    def speed(x):
        start = physics.init(sys, x[:2], x[2:], backend=backend)
        return physics.step(sys, start, jnp.zeros(0), 1, backend).qd

    slopes = jax.jit(jax.jacrev(speed))
    for x in ([0.2, 0, 1, 0], [0.2, 0, 0, 0], [-0.1, 0, 0, 0], [-0.1, 0.3, 2, 1], [-0.1, 0, -2, 1]):
        data, expected = mujoco.MjData(model), np.zeros((4, 4))
        data.qpos, data.qvel = x[:2], x[2:]
        mujoco.mjd_transitionFD(model, data, 1e-6, True, expected, None, None, None)
        np.testing.assert_allclose(slopes(jnp.array(x, float)), expected[2:], atol=1e-6)


@pytest.mark.parametrize("searches", [1, 2, 4, 5])
def test_a_short_line_search_between_two_limits(searches):
    sys = physics.load(TWO_LIMITS.format(f'ls_iterations="{searches}"'))
    model, converged = sys.mj_model, copy.copy(sys.mj_model)
    converged.opt.ls_iterations, shortfall = 50, 0
    for inputs in states(model, 300):
        assert_agrees(sys, model, inputs, fields=())
        shortfall = max(shortfall, errors(sys, converged, inputs, fields=())[0]["qvel"])
    assert (shortfall > 1e-3) == (searches < 4)


def test_a_long_line_search_tries_the_points_that_mujocos_does():
    """On a slider of unit mass, with random rows written over those of its sixteen ropes."""
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>
        <option iterations="1" gravity="0 0 0"><flag island="disable"/></option><worldbody>
        <body><joint name="x" type="slide"/><geom size="1" mass="1"/></body></worldbody>
        <tendon>{ROPE * 16}</tendon></mujoco>""")
    data, rng, long = mujoco.MjData(model), np.random.default_rng(0), 0
    mujoco.mj_forward(model, data)
    for _ in range(20_000):
        stiffness, targets = 10 ** rng.uniform(-2, 3, 16), -rng.uniform(0, 1, 16)
        signs = rng.choice([-1.0, 1.0], 16)
        targets[:3], signs[:3] = 10 ** rng.uniform(-1.5, 0.5, 3), 1.0
        data.efc_J[:], data.efc_aref[:] = signs, targets
        data.efc_D[:], data.efc_R[:] = stiffness, 1 / stiffness
        model.opt.ls_iterations = 50
        mujoco.mj_fwdConstraint(model, data)
        if (evaluations := data.solver[0].neval) < 7:
            continue
        long += 1
        step = float(stiffness[:3] @ targets[:3] / (1 + stiffness[:3].sum()))
        rows = np.column_stack([stiffness, -targets, signs * step]).tolist()
        terms = [Term(Pyramid(k), vec(x), vec(y), k * min(x, 0) * x / 2, 0) for k, x, y in rows]
        line = Line(Flow(), [terms], vec(1.0), step * step)
        for budget in range(2, evaluations + 1):
            model.opt.ls_iterations = budget
            mujoco.mj_fwdConstraint(model, data)
            length, _ = search(Flow(), line, 1e-10 * step, budget)
            assert length * step == pytest.approx(data.qacc[0], rel=1e-9)
    assert long > 30


def test_the_pgs_solver_has_no_line_search_to_cut_short():
    sys = physics.load(TWO_LIMITS.format('solver="PGS" ls_iterations="1" tolerance="0"'))
    for inputs in states(sys.mj_model, 100):
        assert errors(sys, sys.mj_model, inputs, fields=())[0]["qvel"] < 1e-6


@pytest.mark.parametrize("medium", ['density="-100" viscosity="1"', 'density="100" viscosity="-1"'])
def test_a_negative_density_or_viscosity_counts_as_none(medium):
    sys = physics.load(TWO_LIMITS.format(medium))
    for inputs in states(sys.mj_model, 3):
        assert assert_agrees(sys, sys.mj_model, inputs, fields=()).qfrc_fluid.any()


def test_a_free_joint_has_no_limit():
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>'
    )
    model.jnt_limited, model.jnt_range = True, [[5, 6]]
    assert assert_agrees(physics.load(model), model, next(states(model, 1)), fields=()).nefc == 0


def test_hard_contacts_without_friction_do_not_diverge():
    sys = physics.load("""<mujoco><option tolerance="0"/>
        <default><geom friction="0" solimp=".999 .9999 .001"/></default>
        <worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 .1"><freejoint/><geom type="box" size=".1 .15 .1"/></body>
        <body pos="0 0 .29"><freejoint/><geom size=".1"/></body></worldbody></mujoco>""")
    for inputs in states(sys.mj_model, 200, spread=0.003, speed=0.1):
        assert errors(sys, sys.mj_model, inputs, fields=())[0]["qvel"] < 1e-5


@pytest.mark.parametrize("option", ["", 'iterations="1"'])
def test_the_slope_of_a_frictionloss_of_zero(option):
    sys = physics.load(f"""<mujoco><option {option}/><worldbody><body>
        <joint type="slide" axis="1 0 0" damping=".5"/><joint type="slide" axis="0 1 0"/>
        <joint type="slide" axis="0 0 1"/><geom size=".1" mass="2"/></body></worldbody></mujoco>""")

    def speed(friction):
        varied = sys.replace(dof_frictionloss=friction)
        start = physics.init(varied, jnp.zeros(3), jnp.array([1.0, 0, 0]), backend="simd")
        return physics.step(varied, start, jnp.zeros(0), 1, "simd").qd

    # It brakes a joint that slides and one that starts to fall, and leaves one at rest alone.
    expected = np.diag([-0.002 / (2 + 0.002 * 0.5), 0, 0.002 / 2])
    for jacobian in (jax.jacfwd, jax.jacrev):
        np.testing.assert_allclose(jacobian(speed)(jnp.zeros(3)), expected, atol=1e-12)
