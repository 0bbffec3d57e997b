"""Ball joints, gravity compensation and every kind of actuator, against plain MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest

from jumpylite import physics
from jumpylite.physics import _equations
from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.vec import Vec
from jumpylite.physics._engines import stepping
from tests.physics.engines import test_derivatives as derivatives
from tests.physics.engines.test_simd import assert_same_bits
from tests.physics.equations.test_equations import FIELDS, assert_agrees
from tests.physics.random_drives import FEATURES, random_machine
from tests.physics.random_models import random_inputs

pytestmark = pytest.mark.usefixtures("x64")
CONVERGED = 'tolerance="1e-15"'
# The seed modulo 3 picks the integrator.
SEEDS = [pytest.param(x, marks=[pytest.mark.exhaustive] * (x > 2)) for x in range(12)]


def far_inputs(model, rng):
    """Targets and activations that are often more than half a turn away."""
    inputs = random_inputs(model, rng)
    return inputs | {"ctrl": 3 * inputs["ctrl"], "act": 2 * inputs["act"]}


def assert_floats_agree(model, inputs):
    """The equations on floats, which takes less time than to compile them."""
    plan, data = stepping._plan(physics.load(model), FIELDS, 1), mujoco.MjData(model)
    assert _equations.obstacle(plan) is None
    given = {k: Vec(np.ravel(x).tolist()) for k, x in (_equations.defaults(plan) | inputs).items()}
    got = _equations.simulate(Flow(), plan, given, 2.0, False)
    for name, value in inputs.items():
        setattr(data, name, value)
    mujoco.mj_step(model, data, 2)
    mujoco.mj_rnePostConstraint(model, data)
    for name in plan.shapes:
        expected = np.ravel(getattr(data, name))
        within = 1e-8 * (1 + np.abs(expected).max(initial=0))
        np.testing.assert_allclose(got[name], expected, 0, within, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("feature", [*FEATURES, None], ids=lambda x: x.__name__ if x else "all")
def test_each_feature_alone_and_all_together(feature, seed):
    model = random_machine(seed + 3, [feature] if feature else FEATURES, 2, CONVERGED).compile()
    assert_floats_agree(model, far_inputs(model, np.random.default_rng(seed)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "option"),
    [(2, CONVERGED), (1, CONVERGED), (5, 'iterations="2" ls_iterations="8"')],
    ids=["implicitfast", "RK4", "cut short"],
)
def test_the_kernel_of_a_model_with_all_of_them(seed, option):
    model, rng = random_machine(seed, FEATURES, 1, option).compile(), np.random.default_rng(0)
    sys = physics.load(model)
    for n_frames in (0, 1, 1, 3) * 3:
        assert_agrees(sys, model, far_inputs(model, rng), n_frames)


def test_a_lone_free_body_under_implicitfast_with_thrusters_that_damp():
    model = mujoco.MjModel.from_xml_string("""<mujoco><option integrator="implicitfast"/>
        <worldbody><site name="home"/><body><freejoint name="free"/>
        <geom type="box" size=".1 .2 .3" mass=".1" pos=".1 0 0"/><site name="jet" pos="0 .2 .1"/>
        </body></worldbody>
        <tendon><spatial damping="3"><site site="home"/><site site="jet"/></spatial></tendon>
        <actuator><velocity site="jet" gear="1 2 3 0 1 0"/><velocity joint="free" gear="0 1 0 1"/>
        </actuator></mujoco>""")
    assert_floats_agree(model, random_inputs(model, np.random.default_rng(0), speed=5))


def test_a_saturated_joint_takes_the_damping_only_from_its_own_actuators():
    model = mujoco.MjModel.from_xml_string("""<mujoco><option integrator="implicitfast"/>
        <worldbody><body><joint name="a" actuatorfrcrange="-.001 .001"/><geom size=".1"/></body>
        </worldbody><tendon><fixed name="t"><joint joint="a" coef="2"/></fixed></tendon>
        <actuator><velocity joint="a"/><velocity jointinparent="a" kv="2"/><velocity tendon="t"/>
        </actuator></mujoco>""")
    assert_floats_agree(model, random_inputs(model, np.random.default_rng(0)))


# Small, so that its derivatives compile quickly. The hand's servo goes the short way round.
CRANE = """<mujoco><option integrator="{}" tolerance="1e-15"/><worldbody><site name="base"/>
  <body><joint name="a" axis="0 1 0" range="-1 1" actuatorgravcomp="true" actuatorfrcrange="-9 9"/>
    <geom size=".1" pos=".1 0 0"/>
    <body pos=".3 0 0"><joint name="b" type="ball" stiffness="2"/><geom size=".1" pos="0 .1 0"/>
      <site name="hook" pos=".1 0 .1"/></body></body></worldbody>
  <tendon><spatial name="t" damping="2"><site site="base"/><site site="hook"/></spatial></tendon>
  <actuator><position joint="b" gear=".1 0 .05" timeconst=".01"/><velocity tendon="t"/>
    <general site="hook" dyntype="filter" dynprm=".02" actearly="true" actrange="-1 1"/>
    <intvelocity site="hook" refsite="base" gear="1 0 0 0 1 0" actrange="-1 1"/></actuator>
</mujoco>"""


def test_the_bits_depend_on_neither_the_mode_nor_the_neighbours():
    sys, rng = physics.load(CRANE.format("implicitfast")), np.random.default_rng(0)
    points = [far_inputs(sys.mj_model, rng) for _ in range(5)]
    points[2]["act"][0] = np.nan

    def run(x):
        return physics.step(sys, physics.init(sys, x["qpos"], x["qvel"], x["act"]), x["ctrl"], 3)

    together = jax.device_get(jax.jit(jax.vmap(run))(jax.tree.map(lambda *x: np.stack(x), *points)))
    assert physics.engine_for(sys).name == "simd"
    assert together.diverged.tolist() == [0, 0, 1, 0, 0]
    for index, point in enumerate(points):
        assert_same_bits(run(point), jax.tree.map(lambda x, i=index: x[i], together))


def with_parameters(model, rng):
    """Inputs, with a time constant and a gravity compensation that the model does not have."""
    values = random_inputs(model, rng)
    values["actuator_dynprm"] = model.actuator_dynprm * rng.uniform(0.5, 2)
    return values | {"body_gravcomp": rng.uniform(0.1, 1.5, model.nbody)}


@pytest.mark.parametrize(
    "integrator",
    [
        pytest.param("implicitfast", marks=pytest.mark.slow),
        *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("Euler", "RK4")),
    ],
)
def test_both_modes_of_derivatives_by_inputs_and_parameters(integrator):
    sys, rng = physics.load(CRANE.format(integrator)), np.random.default_rng(0)
    points = [with_parameters(sys.mj_model, rng) for _ in range(12)]
    derivatives.assert_agrees(sys, ("ctrl", "qfrc_applied", "xfrc_applied"), 2, points)


@pytest.mark.parametrize(
    "backend",
    [
        "simd",
        "mujoco",
        pytest.param("analytic", marks=pytest.mark.slow),
        pytest.param("mjx", marks=pytest.mark.exhaustive),
    ],
)
def test_each_engine_varies_and_differentiates_a_compensation_and_a_time_constant(backend):
    sys = physics.load("""<mujoco><worldbody><body><joint name="a" type="ball"/>
        <geom size=".1" pos=".3 0 0"/></body></worldbody><actuator>
        <general joint="a" gear="0 1 0" dyntype="filterexact" dynprm=".01"/></actuator></mujoco>""")

    def fields(x):
        return {"body_gravcomp": x[0] * np.eye(2)[1], "actuator_dynprm": x[1] * np.eye(10)[:1]}

    def ours(x):
        start = physics.init(sys, sys.qpos0, np.zeros(3), backend="mujoco")
        return physics.step(sys.tree_replace(fields(x)), start, np.ones(1), 3, backend).qd[1]

    def mujocos(x):
        values = fields(x) | {"ctrl": np.ones(1)}
        return derivatives.mujocos(sys.mj_model, ["qvel"], 3, values)[0]["qvel"][1]

    # MuJoCo has no compensation unless one is positive, so the slope at zero is that from above.
    points = np.array([[0.7, 0.02], [0, 0.005], [-1, 0.01]])
    got, slopes = jax.jit(jax.vmap(jax.value_and_grad(ours)))(points)
    np.testing.assert_allclose(got, list(map(mujocos, points)), 1e-10)
    expected = [[(mujocos(x + h) - mujocos(x)) / 1e-8 for h in 1e-8 * np.eye(2)] for x in points]
    np.testing.assert_allclose(slopes, expected, 1e-4, 1e-8)
