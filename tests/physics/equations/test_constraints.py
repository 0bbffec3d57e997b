"""Cones, every `condim`, equalities and contacts between moving bodies, against plain MuJoCo."""

import copy
import itertools

import jax
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import physics
from jumpylite.physics import _equations
from jumpylite.physics._compiler.flow import Flow
from jumpylite.physics._compiler.lanes import Lanes
from jumpylite.physics._compiler.vec import Vec
from jumpylite.physics._engines import stepping
from jumpylite.physics._equations.collision.pairs import candidates
from jumpylite.physics._equations.constraints.materials import Materials
from jumpylite.physics._equations.model import Model
from jumpylite.physics._model.system import VARIABLE
from tests.modes import tiers
from tests.physics.engines import test_derivatives
from tests.physics.engines.test_simd import assert_same_bits
from tests.physics.equations.test_drives import CONVERGED, SEEDS, assert_floats_agree
from tests.physics.equations.test_equations import FIELDS, assert_agrees, errors
from tests.physics.random_constraints import FEATURES, condims, elliptic
from tests.physics.random_drives import random_machine
from tests.physics.random_models import random_inputs

pytestmark = pytest.mark.usefixtures("x64")
CUT_SHORT = 'iterations="2" ls_iterations="6"'
VARIED = "body_pos", "body_mass", "geom_friction", "geom_solref", "geom_solimp", "jnt_range"
MIXES = {x.__name__: [x] for x in FEATURES} | {"cones": [elliptic, condims], "all": FEATURES}
# Small enough to compile quickly. The ball rolls on the floor and rubs against the hand.
GRIPPER = """<mujoco><option impratio="10" {}/><default><geom margin=".2" solimp=".5 .9 .3"/>
  <equality solref=".1 1" solimp=".3 .9 1"/></default>
  <worldbody><geom type="plane" size="1 1 1" condim="6" friction=".6 .05 .03"/>
  <body name="target" mocap="true" pos="0 0 .4"/>
  <body name="arm" pos="0 0 .5"><joint type="ball" range="0 9" frictionloss=".1"/>
    <geom size=".08" pos="0 0 -.2" condim="4" friction=".8 .1"/><site name="wrist" pos="0 .1 0"/>
    <body name="hand" pos=".1 0 -.2"><joint name="a" axis="0 1 0"/><joint name="b" axis="1 0 0"/>
      <geom size=".05" pos="0 0 -.1" condim="1" priority="1"/>
      <site name="tip" size="1" pos=".1 0 0"/></body>
  </body>
  <body name="ball" pos="0 .15 .1"><freejoint/><geom size=".1" pos=".01 0 0"/></body></worldbody>
  <tendon><spatial name="rod"><site site="wrist"/><site site="tip"/></spatial></tendon>
  <equality><weld body1="arm" body2="target" anchor=".1 0 0" torquescale=".3"/>
    <connect body1="hand" body2="ball" anchor="0 .1 0"/><tendon tendon1="rod"/>
    <joint joint1="a" joint2="b" polycoef="0 1 2"/></equality>
  <sensor><force site="tip"/><torque site="wrist"/><touch site="tip"/></sensor></mujoco>"""
WHEELS = """<mujoco><option tolerance="1e-15"/><worldbody><geom type="plane" size="1 1 1"/>{}
  </worldbody></mujoco>"""
PADDLE = '<body pos="{}"><joint {}/><geom type="capsule" size=".05 .2" zaxis="1 0 0"/></body>'


def gripper(option):
    return physics.load(GRIPPER.format(option))


def switched(model, rng):
    """Random inputs, with most of the equalities on."""
    return random_inputs(model, rng) | {"eq_active": 1.0 * (rng.random(model.neq) < 0.7)}


def stack(count, option=CONVERGED):
    rng = np.random.default_rng(0)
    boxes = "".join(
        f"""<body pos="{x} {y} {0.099 + 0.199 * i}" euler="0 0 {900 * turn}"><freejoint/>
        <geom type="box" size=".1 .1 .1"/></body>"""
        for i, (x, y, turn) in enumerate(rng.uniform(-0.01, 0.01, (count, 3)))
    )
    return mujoco.MjModel.from_xml_string(f"""<mujoco><option {option}/><worldbody>
        <geom type="plane" size="1 1 1"/>{boxes}</worldbody></mujoco>""")


def flower(option):
    """One tree of 21 degrees of freedom, whose five petals meet as they close."""
    petals = "".join(
        f"""<body euler="0 0 {72 * i}"><body pos=".2 0 0"><joint type="ball" damping=".1"/>
        <geom size=".06" pos="0 0 .3" friction="{0.3 + i / 5}" condim="{(3, 1, 4)[i % 3]}"/>
        </body></body>"""
        for i in range(5)
    )
    return physics.load(f"""<mujoco><option {option}/><worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 .09" euler="1 2 3"><freejoint/><geom size=".1"/>{petals}</body>
        </worldbody></mujoco>""")


def closing(sys, count):
    """States in which from none of the petals to all of them touch."""
    model, rng, states = sys.mj_model, np.random.default_rng(0), []
    for angle in rng.permutation(np.linspace(0.3, 0.6, count)):
        turns = np.concatenate([np.zeros(6), np.tile([0, -angle, 0], 5)])
        mujoco.mj_integratePos(model, q := model.qpos0.copy(), turns + rng.normal(0, 0.04, 21), 1)
        states.append({"qpos": q, "qvel": rng.normal(0, 0.3, 21), "ctrl": np.zeros(0)})
    return states


@pytest.mark.parametrize("option", [CONVERGED, pytest.param(CUT_SHORT, marks=pytest.mark.slow)])
def test_few_and_many_contacts_within_a_tree_side_by_side(option):
    states = closing(sys := flower(option), 23)
    counts = {int(assert_agrees(sys, sys.mj_model, x).ncon) for x in states}
    assert counts >= {1, 2, 3, 6}

    def advance(q, qd):
        return physics.step(sys, physics.init(sys, q, qd), jp.zeros(0), 3, "simd")

    batch = [np.array([x[name] for x in states]) for name in ("qpos", "qvel")]
    assert_same_bits(jax.jit(jax.vmap(advance))(*batch), jp.vmap(advance)(*batch))


@pytest.mark.parametrize(
    "option",
    [
        pytest.param(CONVERGED, marks=pytest.mark.slow),
        pytest.param(CUT_SHORT, marks=pytest.mark.exhaustive),
    ],
)
def test_the_slopes_of_few_and_of_many_contacts_within_a_tree(option):
    test_derivatives.assert_agrees(sys := flower(option), (), 2, closing(sys, 12))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mix", MIXES)
def test_each_feature_alone_and_all_together(mix, seed):
    model = random_machine(seed, MIXES[mix], 2, CONVERGED).compile()
    assert_floats_agree(model, switched(model, np.random.default_rng(seed)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mix", ["condims", "cones", "all"])
def test_a_solver_that_is_cut_short_stops_where_mujocos_does(mix, seed):
    model = random_machine(seed, MIXES[mix], 3, CUT_SHORT).compile()
    assert_floats_agree(model, switched(model, np.random.default_rng(seed)))


@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_a_stack_of_boxes_that_is_shaken(cone):
    model, rng = stack(5, f'cone="{cone}" {CONVERGED}'), np.random.default_rng(0)
    assert_floats_agree(model, {"qvel": 0.1 * rng.normal(size=model.nv)})


@pytest.mark.parametrize(
    "equality",
    [
        '<weld body1="cart" body2="target"/>',
        '<connect body1="target" anchor="0 0 1"/>',
        '<connect body1="load" body2="arm" anchor="0 0 1"/>',
        '<weld body1="load" body2="hook" relpose="0 0 1 2 0 0 1" torquescale="0"/>',
        '<weld body1="arm"/><weld body1="arm"/><joint joint1="x" active="false"/>',
    ],
    ids=["cannot turn", "cannot move", "one link", "on a mocap body", "twice"],
)
def test_an_equality_between_unusual_bodies(equality):
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><option {CONVERGED}/>
        <default><geom size=".1" pos=".1 0 0" contype="0"/></default><worldbody>
        <body name="target" mocap="true"><body name="hook" pos="0 1 0" euler="0 9 9"/></body>
        <body name="cart"><joint name="x" type="slide"/><geom/>
          <body name="arm" pos="1 0 0"><joint/><geom/><body name="load" pos="0 1 0"><geom/></body>
        </body></body></worldbody><equality>{equality}</equality></mujoco>""")
    assert_floats_agree(model, random_inputs(model, np.random.default_rng(0)))


def on_floats(model, inputs, fields=()):
    plan = stepping._plan(physics.load(model), fields, 1)
    assert _equations.obstacle(plan) is None
    given = {k: Vec(np.ravel(x).tolist()) for k, x in (_equations.defaults(plan) | inputs).items()}
    return _equations.simulate(Flow(), plan, given, 1.0, False)


@pytest.mark.parametrize(
    ("bodies", "within"),
    [
        ('<body pos="0 0 .099"><joint axis="0 1 0"/><geom size=".1"/></body>', 1e-8),
        ('<body pos="0 0 .099"><joint/><geom size=".1" pos="2e-6 0 0"/></body>', 1e-8),
        (PADDLE.format("0 0 .1", 'axis="0 1 0"'), 1e-8),
        (PADDLE.format("0 0 .1", 'type="ball"'), 1e-6),
    ],
    ids=["wheel", "turntable", "paddle", "gimbal"],
)
def test_a_contact_of_a_body_whose_centre_of_mass_cannot_move(bodies, within):
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(WHEELS.format(bodies)))
    mujoco.mj_integratePos(model, data.qpos, np.array([0.3, 0.1, 0.2])[[1, 0, 2][-model.nv :]], 1.5)
    data.qvel = 1
    got = on_floats(model, {"qpos": data.qpos, "qvel": data.qvel})
    mujoco.mj_step(model, data)
    assert data.efc_D.min() > 1e10
    np.testing.assert_allclose(got["qvel"], data.qvel, atol=within, rtol=0)


def test_an_elliptic_cone_on_a_gimbal_is_left_to_the_c_engine():
    model = mujoco.MjModel.from_xml_string(WHEELS.format(PADDLE.format("0 0 .1", 'type="ball"')))
    model.opt.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    data, sys = mujoco.MjData(model), physics.load(model)
    assert "infinitely stiff" in physics.obstacles(sys)["simd"]
    mujoco.mj_integratePos(model, data.qpos, np.array([0.1, 0.3, 0.2]), 1.5)
    data.qvel = 1
    got = physics.step(sys, physics.from_data(sys, data), np.zeros(0))
    mujoco.mj_step(model, data)
    assert data.efc_D.min() > 1e10
    np.testing.assert_array_equal(got.qvel, data.qvel)


@pytest.mark.parametrize(
    "tie",
    tiers(
        [
            '<option cone="elliptic"/>',
            '<equality><connect body1="paddle" anchor=".2 0 0"/></equality>',
        ],
        quick=['<option cone="elliptic"/>'],
    ),
    ids=["cone", "connect"],
)
def test_a_centre_of_mass_that_is_randomized_onto_its_joint_is_refused(tie, caplog):
    paddle = PADDLE.format('0 0 .1" name="paddle', 'type="ball"').replace(
        "zax", 'pos=".02 0 0" zax'
    )
    xml = WHEELS.format(paddle).replace("</mujoco>", f"{tie}</mujoco>")
    sys, q = physics.load(xml), np.array([0.9, 0.1, 0.3, 0.2]) / 0.95**0.5

    def step(ipos, backend="simd"):
        own = sys.replace(body_ipos=np.array([[0, 0, 0], ipos]))
        start = physics.init(own, q, np.ones(3), backend=backend)
        return physics.step(own, start, np.zeros(0), 1, backend)

    def expected(ipos):
        data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(xml))
        model.body_ipos[1] = ipos
        mujoco.mj_setConst(model, data)
        data.qpos, data.qvel = q, 1
        mujoco.mj_step(model, data)
        assert data.nefc
        return data.qvel

    np.testing.assert_allclose(step([0.05, 0, 0]).qd, expected([0.05, 0, 0]), atol=1e-7)
    assert not caplog.text
    assert step([0.0, 0, 0]).diverged
    assert "infinitely stiff" in caplog.text and "backend='mujoco'" in caplog.text
    np.testing.assert_array_equal(step([0.0, 0, 0], "mujoco").qd, expected(0))


@pytest.mark.parametrize(("axis", "condim"), [("0 0 1", 3), ("0 1 0", 1)], ids=["spindle", "slick"])
def test_a_joint_spins_freely_if_it_cannot_move_an_infinitely_stiff_contact(axis, condim):
    sys = physics.load(
        WHEELS.format(f"""<body pos="1 2 .5"><body pos=".3 .2 -.401" euler="0 0 33">
        <joint axis="{axis}"/><geom size=".1" condim="{condim}" priority="1"/></body></body>""")
    )
    mujoco.mj_forward(sys.mj_model, data := mujoco.MjData(sys.mj_model))
    assert data.efc_D.min() > 1e10
    start = physics.init(sys, [0.4], [1.0], fields=["qfrc_applied"], backend="simd")
    after = physics.step(sys, start.replace(qfrc_applied=np.ones(1)), np.zeros(0), 1, "simd")
    np.testing.assert_allclose(after.qd, 1 + 0.002 / sys.mj_model.body_inertia[2, 0], rtol=1e-10)


@pytest.mark.parametrize("varied", [(), ("geom_friction", "geom_solref")])
def test_the_code_for_a_material_does_not_grow_with_the_pairs(varied):
    def operations(count):
        graph, mj = Lanes(), stack(count)
        numbers = {k: Vec(graph.memory(1, getattr(mj, k).size)[0]) for k in varied}
        before, m = graph.count, Model(mj, numbers)
        materials = Materials(graph, m, pairs := candidates(m))
        for pair in graph.count_up_to(len(pairs)):
            sides = materials.sides(pair)
            materials.law(sides, materials.of(pair, sides), 0.1)
        return graph.count - before

    few, more, most = map(operations, (10, 20, 30))
    assert most - more == more - few


@pytest.fixture(scope="module", params=["pyramidal", "elliptic"])
def converging(request):
    return gripper(f'cone="{request.param}" {CONVERGED}')


def test_the_kernel_and_the_equalities_that_a_state_switches_off(converging):
    model, rng, kinds = converging.mj_model, np.random.default_rng(0), set()
    for n_frames in (0, 1, 1, 3) * 10:
        data = assert_agrees(converging, model, switched(model, rng), n_frames)
        kinds |= set(zip(data.efc_type, data.efc_state, strict=True))
    assert len(kinds) >= 8


@pytest.mark.slow
@pytest.mark.parametrize("mix", ["cones", "all"])
def test_bits_depend_on_neither_mode_nor_neighbours(mix):
    model, rng = random_machine(5, MIXES[mix], 2).compile(), np.random.default_rng(0)
    sys, states = physics.load(model), [switched(model, rng) for _ in range(61)]
    batch = [np.array([x[name] for x in states]) for name in ("qpos", "qvel", "eq_active")]
    batch[1][5, 0], batch[1][9] = np.nan, 1e9

    def advance(q, qd, active):
        start = physics.init(sys, q, qd, fields=["cfrc_ext"], backend="simd")
        start = start.replace(eq_active=active) if model.neq else start
        return physics.step(sys, start, jp.zeros(sys.nu), 3, "simd")

    alone = jp.vmap(advance)(*batch)
    assert np.flatnonzero(alone.diverged).tolist() == [5, 9]
    assert_same_bits(jax.jit(jax.vmap(advance))(*batch), alone)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* has no effect")
def test_every_field_that_can_vary():
    sys, rng = gripper(f'cone="elliptic" {CONVERGED}'), np.random.default_rng(0)
    for _ in range(8):
        model, changes = copy.copy(sys.mj_model), {}
        for name in VARIABLE:
            value = test_derivatives.field_of(model, name)
            value *= rng.uniform(0.7, 1.3, value.shape) if name != "site_quat" else 1
            value[..., :1] += 0.02 * (name in ("qpos0", "body_pos")) * (value[..., :1] != 0)
            changes[name] = value[None].copy()
        mujoco.mj_setConst(model, mujoco.MjData(model))
        varied = jax.tree.map(lambda x: x[0], sys.tree_replace(changes))
        assert_agrees(varied, model, switched(model, rng))


@pytest.mark.slow
def test_the_kernel_of_cones_that_are_cut_short():
    sys, rng = gripper(f'cone="elliptic" {CUT_SHORT}'), np.random.default_rng(0)
    converged, shortfall = gripper(f'cone="elliptic" {CONVERGED}').mj_model, 0
    for _ in range(40):
        assert_agrees(sys, sys.mj_model, inputs := switched(converged, rng))
        shortfall = max(shortfall, errors(sys, converged, inputs)[0]["qvel"])
    assert shortfall > 1e-4


@pytest.mark.parametrize(
    "option",
    test_derivatives.cases(
        [[f'cone="elliptic" {CONVERGED}']],
        [[CONVERGED], [CUT_SHORT], [f'cone="elliptic" {CUT_SHORT}']],
    ),
)
def test_both_modes_of_differentiation(option):
    sys = gripper(option)
    test_derivatives.assert_agrees(sys, FIELDS, 2, test_derivatives.scattered(sys, 12))


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.* has no effect")
def test_the_slopes_by_what_can_vary():
    sys, rng = gripper(f'cone="elliptic" {CONVERGED}'), np.random.default_rng(1)
    points = test_derivatives.scattered(sys, 12)
    for values, name in itertools.product(points, VARIED):
        value = getattr(sys.mj_model, name)
        values[name] = value * rng.uniform(0.8, 1.2, value.shape)
    test_derivatives.assert_agrees(sys, ["cfrc_ext", "qfrc_applied", "xfrc_applied"], 2, points)


@pytest.mark.exhaustive
def test_on_tracers_it_has_the_slopes_of_an_equality_and_of_a_contact_between_bodies():
    sys = physics.load(f"""<mujoco><option {CONVERGED}/><worldbody>
        <body><joint name="a" type="slide" axis="1 0 0"/><geom size=".1"/></body>
        <body pos=".15 0 .1"><joint type="slide"/><joint name="b"/><geom size=".1"/></body>
        </worldbody><equality><joint joint1="a" joint2="b"/></equality></mujoco>""")

    def speeds(x, backend):
        start = physics.init(sys, x[:3], x[3:], backend=backend)
        return physics.step(sys, start, np.zeros(0), 1, backend).qd

    x = np.array([0.01, 0.0, 0.1, 1.0, -0.5, 2.0])
    slopes = [(speeds(x + h, "mujoco") - speeds(x - h, "mujoco")) / 2e-7 for h in 1e-7 * np.eye(6)]
    np.testing.assert_allclose(jax.jacfwd(speeds)(x, "analytic").T, slopes, rtol=1e-6, atol=1e-6)


def test_the_analytic_engine_leaves_cones_to_the_compiled_one():
    assert "elliptic" in physics.obstacles(gripper(f'cone="elliptic" {CONVERGED}'))["analytic"]
