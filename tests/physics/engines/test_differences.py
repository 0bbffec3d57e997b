"""The C engine's derivatives, by differences, against exact ones and closed forms."""

import copy
import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

from jumpylite import physics
from jumpylite.physics._model.system import VARIABLE
from tests.modes import tiers
from tests.physics.engines.test_derivatives import crate, field_of
from tests.physics.random_models import random_inputs, random_robot, random_xml

pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.filterwarnings("ignore:.* has no effect"),
]
H = 0.002
FIELDS = ("ctrl", "qfrc_applied", "xfrc_applied", "cfrc_ext", "sensordata")
WHEEL = """<mujoco><option gravity="0 0 0"/><worldbody><body><joint name="a"/>
  <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/></body></worldbody>
  <actuator><motor joint="a" {}/></actuator></mujoco>"""
ON_A_FLOOR = """<mujoco><option {}/><worldbody><geom {}/>
  <body pos="0 0 .125"><freejoint/><geom {}/></body></worldbody></mujoco>"""
PLANE, BOX = 'type="plane" size="1 1 1"', 'type="box" size=".25 .2 .125"'


def jacobian(
    sys, backend, n_frames=2, fields=FIELDS, of=("qpos", "qvel", "cfrc_ext", "sensordata")
):
    """From a dict of inputs and of the model's fields to a dict of dicts of slopes."""

    def run(values):
        varied = sys.tree_replace({k: x for k, x in values.items() if k in VARIABLE})
        state = physics.init(sys, sys.qpos0, np.zeros(sys.nv), fields=fields, backend="mujoco")
        state = state.replace(**{k: x for k, x in values.items() if k in state._fields})
        state = physics.step(varied, state, values.get("ctrl", np.zeros(sys.nu)), n_frames, backend)
        return {name: getattr(state, name).ravel() for name in of}

    @jax.jit
    def compiled(values):  # One vector compiles much sooner than a dict does.
        flat, unflatten = ravel_pytree(values)
        return jax.jacfwd(lambda x: run(unflatten(x)))(flat)

    def slopes(values):
        names = sorted(values)
        ends = np.cumsum([np.size(values[name]) for name in names])[:-1]
        found = jax.device_get(compiled(values)).items()
        return {k: dict(zip(names, np.split(x, ends, axis=1), strict=True)) for k, x in found}

    return slopes


def settled(model, steps):
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, steps)
    names = random_inputs(model, np.random.default_rng(0))
    return {name: np.array(getattr(data, name)) for name in names}


def assert_agree(got, expected, within=1e-3):
    """Each field by each input, beside the largest of those slopes, or beside mere rounding."""
    for field, rounding in {
        "qpos": 1e-9,
        "qvel": 1e-7,
        "cfrc_ext": 1e-4,
        "sensordata": 1e-4,
    }.items():
        for name, exact in expected.get(field, {}).items():
            allowed = within * np.abs(exact).max(initial=0) + rounding
            assert_allclose(got[field][name], exact, 0, allowed, err_msg=f"{field} by {name}")


@functools.cache
def exactly(make, seed, option=""):
    """A model, points in motion and at rest, and the exact slopes there."""
    sys, rng = physics.load(make(seed, 1, option)), np.random.default_rng(seed)
    model = sys.mj_model
    own = {name: field_of(model, name) for name in VARIABLE}
    points = [random_inputs(model, rng), random_inputs(model, rng), settled(model, 3000)]
    points = [values | own for values in points]
    return sys, points, list(map(jacobian(sys, "simd"), points))


@pytest.mark.parametrize(
    ("make", "seed", "solver"),
    [
        pytest.param(make, seed, solver, marks=getattr(pytest.mark, mark))
        for mark, make, seeds, solvers in [
            ("slow", random_xml, [3], ["NEWTON", "CG", "PGS"]),
            ("exhaustive", random_xml, [0, 1, 2], ["NEWTON", "CG"]),
            ("exhaustive", random_robot, [0, 1], ["NEWTON"]),
        ]
        for seed in seeds
        for solver in solvers
    ],
)
def test_by_every_input_and_field_in_motion_and_at_rest(make, seed, solver):
    sys, points, expected = exactly(make, seed)
    sys = sys.tree_replace({"opt.solver": int(getattr(mujoco.mjtSolver, f"mjSOL_{solver}"))})
    for got, exact in zip(map(jacobian(sys, "mujoco"), points), expected, strict=True):
        assert_agree(got, exact)


@pytest.mark.slow
def test_a_solver_that_is_cut_short_has_the_slopes_of_what_it_computed():
    sys, points, expected = exactly(crate, 0, 'iterations="1" ls_iterations="4"')
    assert any(np.abs(x["qvel"]["qacc_warmstart"]).max() > 1e-5 for x in expected)
    for got, exact in zip(map(jacobian(sys, "mujoco"), points[:2]), expected, strict=False):
        assert_agree(got, exact)


def test_amounts_that_are_zero_tiny_or_huge():
    slopes = jacobian(physics.load(WHEEL.format("")), "mujoco", 1, (), ["qpos", "qvel"])
    zeros = ("dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness")
    for inertia, small in [(1e-9, 0), (1e-4, 0), (1, 0), (1, 1e-17), (1e7, 0)]:
        values = {"qpos": [0.5], "qvel": [2.0], "ctrl": [3.0 * inertia]}
        values |= {"body_inertia": [[0] * 3, [inertia] * 3]} | {name: [small] for name in zeros}
        got = slopes({name: np.array(x, float) for name, x in values.items()})
        # The new speed is v + h (u - b v - k q - f) / (I + a + h b).
        forces = {"ctrl": 1, "body_inertia": -3, "dof_armature": -3, "dof_damping": -2 - 3 * H}
        for name, force in (forces | {"dof_frictionloss": -1, "jnt_stiffness": -0.5}).items():
            case = f"{name} at an inertia of {inertia}"
            assert_allclose(got["qvel"][name][0, -1], H * force / inertia, 1e-3, err_msg=case)
            assert_allclose(got["qpos"][name][0, -1], H * H * force / inertia, 1e-3, err_msg=case)


def test_a_tiny_friction_holds_against_a_nudge_of_the_torque():
    sys = physics.load(WHEEL.format("")).tree_replace(
        {"body_inertia": [[0] * 3, [1e-8] * 3], "dof_frictionloss": [1e-9]}
    )
    got = jacobian(sys, "mujoco", 1, (), ["qvel"])({"ctrl": np.zeros(1)})
    assert_allclose(got["qvel"]["ctrl"], (1 - sys.dof_solimp[0, 0]) * H / 1e-8, 1e-6)


@pytest.mark.parametrize("inertia", [1, 1e6])
def test_a_control_at_and_beside_the_end_of_its_range(inertia):
    sys = physics.load(WHEEL.format('ctrlrange="-1 1"')).replace(dof_armature=[inertia - 1])
    slopes = jacobian(sys, "mujoco", 1, ["ctrl"], ["qvel"])
    got = [
        slopes({"ctrl": np.array([u])})["qvel"]["ctrl"].item() for u in 1 + np.arange(-1, 2) / 1e13
    ]
    assert_allclose(got, np.array([1, 0.5, 0]) * H / inertia, 1e-6)


def test_linearize_stays_within_a_narrow_range():
    sys = physics.load(WHEEL.format('ctrlrange="0 1e-8"'))
    rest = physics.init(sys, np.zeros(1), np.zeros(1))
    for end in (0, 1e-8):
        _, b = physics.linearize(sys, rest, np.array([end]), backend="mujoco")
        assert_allclose(b[:, 0], [H * H, H], 1e-5)


@pytest.mark.parametrize(
    "option",
    [
        "",
        'cone="elliptic"',
        'solver="CG"',
        'solver="PGS"',
        'noslip_iterations="3"',
        'tolerance=".01"',
    ],
)
def test_a_box_at_rest_answers_to_a_push_whatever_the_solver(option):
    sys = physics.load(ON_A_FLOOR.format(option, PLANE, BOX))
    model = sys.mj_model
    model.opt.tolerance = model.opt.noslip_tolerance = 0
    rest = settled(model, 1000)

    def speeds(push):
        data = mujoco.MjData(model)
        for name, value in (rest | {"qfrc_applied": push}).items():
            setattr(data, name, value)
        mujoco.mj_step(model, data, 2)
        return data.qvel

    expected = np.array([speeds(x) - speeds(-x) for x in 0.01 * np.eye(6)]).T / 0.02
    got = jacobian(sys, "mujoco", of=["qvel"])(rest)["qvel"]["qfrc_applied"]
    assert_allclose(got, expected, atol=1e-3 * np.abs(expected).max())


def test_an_ellipsoid_rests_on_a_slab_as_on_a_plane():
    """MuJoCo has a formula for the plane, and iterates for the slab."""
    egg, slab = 'type="ellipsoid" size=".25 .2 .125"', 'type="box" size="1 1 .1" pos="0 0 -.1"'
    on_plane, on_slab = (physics.load(ON_A_FLOOR.format("", x, egg)) for x in (PLANE, slab))
    values = {"qpos": np.array([0.01, 0.02, 0.1248, 1, 0.02, 0.01, 0]), "qvel": np.zeros(6)}
    expected, got = (jacobian(x, "mujoco", of=["qvel"])(values) for x in (on_plane, on_slab))
    assert_agree(got, expected)


@pytest.mark.slow
def test_frames_that_coincide_come_apart():
    sys = physics.load("""<mujoco><worldbody><geom type="plane" size="1 1 1"/>
      <body pos="0 0 .099"><joint type="slide"/><joint axis="0 1 0" pos="-.2 0 .1"/>
        <geom size=".1"/><site name="centre"/>
        <body><joint axis="0 1 .3" pos="0 0 .1"/><geom size=".1" pos=".3 0 0" contype="0"/></body>
      </body></worldbody><sensor><gyro site="centre"/></sensor></mujoco>""")
    assert sys.body_sameframe[1] and sys.geom_sameframe[1:].all() and sys.site_sameframe.all()
    values = {name: getattr(sys, name) for name in ("body_ipos", "geom_pos", "site_quat")}
    values["qvel"] = np.array([-0.1, 0.2, 0.3])
    assert_agree(jacobian(sys, "mujoco")(values), jacobian(sys, "simd")(values), 1e-4)


@pytest.mark.parametrize(
    ("option", "joint", "is_refused"),
    tiers(
        [
            ("", 'type="free"', False),
            ("", 'type="free" damping="30"', True),
            ('integrator="implicitfast"', 'type="free"', True),
            ('integrator="RK4"', 'type="free"', True),
            ('integrator="RK4"', 'type="ball" damping="1"', False),
            ('iterations="1" ls_iterations="4"', 'type="free"', True),
        ],
        quick=[("", 'type="free"', False)],
    ),
)
def test_the_centre_of_mass_of_a_body_compiled_as_simple(option, joint, is_refused):
    """A force stands in for part of its inertia, which is exact only for an explicit Euler step."""
    floor = PLANE if "free" in joint else f'{PLANE} pos="0 0 -1"'
    xml = ON_A_FLOOR.format(option, floor, BOX).replace("<freejoint", f"<joint {joint}")
    simple, full = map(physics.load, (xml, xml.replace("<body", '<body simple="false"')))
    assert simple.body_simple[1] and not full.body_simple[1]
    values = {"qpos": full.qpos0 - 0.001 * np.eye(full.nq)[2], "body_ipos": full.body_ipos}
    values["qvel"] = np.array([0.3, 0.1, -0.2, 1, 2, 3])[-full.nv :]
    if is_refused:
        with pytest.raises(ValueError, match='simple="false"'):
            jacobian(simple, "mujoco", 5)(values)
    got = jacobian(full if is_refused else simple, "mujoco", 5)(values)
    assert_agree(got, jacobian(full, "simd", 5)(values), 1e-4)


def test_a_control_that_is_delayed_and_filtered():
    actuator = 'general dyntype="filter" dynprm=".01" delay=".004" nsample="4"'
    sys = physics.load(WHEEL.format("").replace("motor", actuator))

    def speed(first):
        state = physics.init(sys, np.zeros(1), np.zeros(1), backend="mujoco")
        state = physics.step(sys, state, first[None], 2, "mujoco")
        return physics.step(sys, state, np.zeros(1), 6, "mujoco").qd[0]

    expected = speed(np.array(1.0))  # The speed is in proportion to the control.
    assert expected > 0
    assert_allclose(jax.jit(jax.grad(speed))(0.3), expected, 1e-6)


def test_a_box_that_just_touches_the_floor_has_no_spike():
    """Any tilt begins a contact, whose force sets in with a jump."""
    sys = physics.load(ON_A_FLOOR.format("", PLANE, BOX))
    values = {"qpos": sys.qpos0 + 1e-15 * np.eye(7)[2], "geom_size": sys.geom_size}
    got = jacobian(sys, "mujoco", 1, (), ["qvel"])(values)["qvel"]
    assert not got["geom_size"].any() and not got["qpos"][:, :3].any()
    assert np.abs(got["qpos"]).max() < 100


def test_a_nudge_that_diverges_spoils_nothing():
    sys = physics.load(WHEEL.format(""))
    values = {"ctrl": np.array([mujoco.mjMAXVAL - 1]), "qvel": np.zeros(1)}
    got = jacobian(sys, "mujoco", 1, (), ["qvel"])(values)["qvel"]
    assert_allclose([got["ctrl"].item(), got["qvel"].item()], [H, 1], 1e-3)


def test_a_simulation_that_diverged_leaves_a_shared_gradient_alone():
    sys = physics.load(WHEEL.format(""))

    def total(inertia, speeds, torques):
        def speed(qd, torque):
            varied = sys.replace(body_inertia=sys.body_inertia * inertia)
            start = physics.init(varied, np.zeros(1), qd[None], backend="mujoco")
            end = physics.step(varied, start, torque[None], 2, "mujoco")
            return jnp.where(end.diverged, 0, end.qd[0])

        return jax.vmap(speed)(speeds, torques).sum()

    speeds, torques = np.array([0, np.nan, 0, 0]), np.array([3, 0, np.inf, 9e9])
    assert_allclose(jax.jit(jax.grad(total))(0.5, speeds, torques), -2 * H * 3 / 0.5**2, 1e-6)


@pytest.mark.parametrize("fields", [(), ("cfrc_ext",)])
def test_varied_fields_give_mujocos_bits_before_and_after_a_gradient(fields):
    sys, rng = physics.load(random_robot(2, 1, "")), np.random.default_rng(0)
    model = sys.mj_model
    start = physics.init(sys, sys.qpos0, rng.normal(size=sys.nv), fields=fields, backend="mujoco")

    @jax.jit
    @jax.vmap
    def speeds(values):
        return physics.step(sys.tree_replace(values), start, np.ones(sys.nu), 3, "mujoco").qd

    names = [name for name in VARIABLE if name != "site_quat"]  # That is normalized on the way.
    for _ in range(2):
        own = {name: field_of(model, name) for name in names}
        values = {k: x * rng.uniform(0.9, 1.1, (3, *x.shape)) for k, x in own.items()}
        for index, got in enumerate(speeds(values)):
            edited = copy.copy(model)
            for name, x in values.items():
                field_of(edited, name)[...] = x[index]
            mujoco.mj_setConst(edited, mujoco.MjData(edited))
            data = mujoco.MjData(edited)
            data.qpos, data.qvel, data.ctrl = start.q, start.qd, 1
            mujoco.mj_step(edited, data, 3)
            assert_array_equal(got, data.qvel)
        jax.jvp(speeds, (values,), (values,))
