"""A change to a model gives the physics of the new model, or an error, or a warning with a cure."""

import itertools
import warnings

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics, wrappers
from jumpylite.physics._model.model_fields import BAKED, DERIVED, PARTLY_DERIVED, SETTINGS, VARIABLE
from tests.physics.showcase import ARRAYS, MJ, OPTIONS, nudged, read, set_const

SYS = physics.load(MJ)
FIELDS = [field for field in [*ARRAYS, *OPTIONS] if np.size(read(MJ, field))]
REAL = [field for field in FIELDS if np.asarray(read(MJ, field)).dtype.kind == "f"]
pytestmark = pytest.mark.usefixtures("x64")
quietly = pytest.mark.filterwarnings("ignore:.* has no effect")


def speeds(mj):
    return np.random.default_rng(0).uniform(-1, 1, mj.nv)


def in_mujoco(mj, steps):
    data = mujoco.MjData(mj)
    data.qvel, data.ctrl = speeds(mj), 0.7
    mujoco.mj_step(mj, data, steps)
    return np.concatenate([data.qpos, data.qvel, data.sensordata, data.geom_xpos.ravel()])


def in_ours(sys, steps, backend="mujoco"):
    fields = ["sensordata", "geom_xpos"]
    state = physics.init(sys, sys.qpos0, speeds(sys), fields=fields, backend=backend)
    state = physics.step(sys, state, jp.full(sys.nu, 0.7), steps, backend)
    return jp.concatenate([state.qpos, state.qvel, state.sensordata, state.geom_xpos.ravel()])


def assert_acts_as_in_mujoco(field, value):
    sys, expected = SYS.tree_replace({field: value}), set_const(MJ, {field: value})
    for name, source in itertools.product((field, *DERIVED), (sys, sys.mj_model)):
        assert np.allclose(read(source, name), read(expected, name), 1e-9, 1e-12), (field, name)
    assert_allclose(in_ours(sys, 3), in_mujoco(expected, 3), atol=1e-7, err_msg=field)


@quietly
@pytest.mark.slow
def test_every_real_field_acts_as_in_mujoco_or_is_refused():
    refused = set()
    for field in REAL:
        try:
            assert_acts_as_in_mujoco(field, nudged(field))
        except ValueError as error:
            assert repr(field) in str(error)
            refused.add(field)
    shortcuts = {"jnt_pos", "jnt_axis", "mesh_vert", "wrap_prm", "wrap_capstan"}
    assert refused == {*BAKED, *DERIVED, *shortcuts} & {*REAL}


@quietly
@pytest.mark.slow
def test_every_whole_number_acts_as_in_mujoco_or_is_refused():
    for field in sorted({*FIELDS} - {*REAL}):
        old = np.asarray(read(MJ, field))
        assert SYS.tree_replace({field: old})._model == SYS._model, field
        value = np.asarray(old.astype(int) ^ 1)
        if field not in SETTINGS:
            with pytest.raises(ValueError, match=f"'{field}' cannot change|derives '{field}'"):
                SYS.tree_replace({field: value})
            continue
        if SETTINGS[field]:  # The last element takes the first other value that it can.
            value = old.astype(int)
            value.flat[-1] = next(x for x in SETTINGS[field](MJ) if x != old.flat[-1])
        elif field.endswith(("contype", "conaffinity")):
            value = old * 3
        assert_acts_as_in_mujoco(field, value)


def test_the_table_has_all_that_mujoco_derives_and_no_other_names():
    assert {*VARIABLE, *DERIVED, *BAKED, *SETTINGS} <= {*ARRAYS, *OPTIONS}
    assert set(DERIVED) <= set(MJ._setconst_outputs)
    for field in set(MJ._setconst_outputs) - set(DERIVED) - {"geom_size"}:
        assert getattr(MJ, field).dtype.kind != "f" and field not in SETTINGS
    assert set(MJ._setconst_inputs) >= PARTLY_DERIVED


@quietly
@pytest.mark.parametrize("field", VARIABLE)
def test_a_batch_of_values_acts_as_each_does_in_mujoco(field):
    values = np.stack([nudged(field, seed) for seed in range(2)])
    expected = [in_mujoco(set_const(MJ, {field: value}), 3) for value in values]
    got = jp.vmap(lambda sys: in_ours(sys, 3))(SYS.tree_replace({field: values}))
    assert_allclose(got, expected, atol=1e-7)


def scene(bodies, rest=""):
    return f"""<mujoco><compiler angle="radian"/><option tolerance="1e-14"/>
        <worldbody><geom name="floor" type="plane" size="1 1 1"/>{bodies}</worldbody>{rest}
        </mujoco>"""


MASS = '<inertial pos="0 0 0" mass="1" diaginertia=".01 .02 .025"/>'
BALL = f'<body name="b" pos="0 0 .11"><freejoint/>{MASS}<geom name="g" size=".1" @/></body>'
RISING = BALL.replace('pos="0 0 .11"', 'pos="0 0 .09" gravcomp="1.2"')
ARM = f"""<body name="b" pos="0 0 1" @><joint name="j" axis="0 1 0"/>{MASS}
    <geom size=".1" pos=".2 0 0"/><site name="s"/></body>"""
HINGE = (
    f'<body name="b" pos="0 0 1" %><joint name="j" @/>{MASS}<site name="s" pos=".1 0 0"/></body>'
)
SLIDES = f"""<body name="b" pos="0 0 1" %><joint name="x" type="slide" axis="1 0 0"/>
    <joint name="j" type="slide" @/>{MASS}<site name="s"/></body><site name="o" pos="1 1 1"/>"""
PLAIN_HINGE, PLAIN_SLIDES = (x.replace("@", 'axis="0 1 0"') for x in (HINGE, SLIDES))
PLAIN_BALL, PLAIN_ARM = (x.replace("@", "") for x in (BALL, ARM))
MESH = '<asset><mesh name="m" builtin="sphere" params="0" scale=".1 .1 .1"/></asset>'
CRATE = BALL.replace('size=".1"', 'type="mesh" mesh="m"')
CABLE = '<tendon><spatial name="t" @><site site="s"/><site site="o"/></spatial></tendon>'
BELT = """<tendon><fixed name="t" @><joint joint="x" coef="1"/><joint joint="j" coef="2"/></fixed>
    </tendon>"""
MOTOR = '<actuator><motor name="a" joint="j" @/></actuator>'
PAIR = '<contact><pair geom1="floor" geom2="g" @/></contact>'
OFF = 'contype="0" conaffinity="0"'
HILL = '<asset><hfield name="h" nrow="2" ncol="2" elevation="0 1 1 1" size="@"/></asset>'


def compiled(template, filling, simple="auto"):
    text = template.replace("@", filling).replace("%", f'simple="{simple}"')
    return mujoco.MjModel.from_xml_string(text)


def assert_steps_as(sys, mj, backend="mujoco"):
    assert_allclose(in_ours(sys, 100, backend), in_mujoco(mj, 100), atol=1e-6)


# The field, a model with a gap, and what fills the gap before and after.
FOLLOWED = [
    ("geom_pos", scene(BALL), "", 'pos="0 .05 -.03"'),
    ("geom_quat", scene(BALL.replace('size=".1"', 'type="capsule" size=".1 .2"')),
     'euler="1.57 0 0"', 'euler="1.4 0 0"'),
    ("geom_size", scene(BALL.replace('size=".1"', "")), 'size=".01"', 'size=".12"'),
    ("geom_type", scene(BALL.replace(".1", ".1 .1 .1").replace(".1 .1 .11", ".11")),
     "", 'type="box"'),
    ("geom_margin", scene(BALL), "", 'margin=".05"'),
    ("geom_contype", scene(BALL), OFF, 'conaffinity="0"'),
    ("geom_adhesion", scene(RISING), "", 'adhesion="5"'),
    ("geom_surfacevel", scene(BALL), "", 'surfacevel="1 0 0 0 0 0"'),
    ("body_gravcomp", scene(PLAIN_BALL.replace('name="b"', "@")), "", 'gravcomp="2"'),
    ("body_quat", scene(ARM), "", 'quat="1 1 0 0"'),
    ("body_pos", scene(PLAIN_BALL + '<body @><geom size=".3"/><geom size=".1"/></body>'),
     'pos="3 0 0"', 'pos=".35 0 0"'),
    ("body_pos", scene(PLAIN_BALL + '<body mocap="true" @><geom size=".3"/></body>'),
     'pos="3 0 0"', 'pos=".35 0 0"'),
    ("body_ipos", scene(PLAIN_BALL + '<body><inertial @ mass="1" diaginertia="1 1 1"/></body>'),
     'pos="0 0 0"', 'pos="1 0 0"'),
    ("site_pos", scene(PLAIN_ARM.replace('name="s"', 'name="s" @'),
                       '<sensor><accelerometer site="s"/></sensor>'), "", 'pos=".3 0 0"'),
    ("jnt_axis", scene(HINGE, MOTOR.replace("@", "")), 'axis="0 1 0"', 'axis="1 0 0"'),
    ("dof_armature", scene(HINGE, MOTOR.replace("@", "")), "", 'armature="1"'),
    ("dof_frictionloss", scene(HINGE), "", 'frictionloss=".01"'),
    ("actuator_damping", scene(PLAIN_HINGE, MOTOR), "", 'damping="1"'),
    ("actuator_armature", scene(PLAIN_HINGE, MOTOR), "", 'armature="1"'),
    ("jnt_springyield", scene(HINGE.replace("@", 'stiffness="1" springyield="@"')), "1", ".001"),
    ("actuator_delay", scene(PLAIN_HINGE, MOTOR.replace("@", 'nsample="9" delay="@"')), "0", ".01"),
    ("hfield_size", scene(PLAIN_BALL + '<geom type="hfield" hfield="h"/>', HILL),
     ".02 .02 .001 .1", ".5 .5 .03 .1"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("field", "template", "old", "new"), FOLLOWED, ids=[x[0] for x in FOLLOWED]
)
def test_a_change_acts_as_in_a_model_compiled_with_it(field, template, old, new):
    before, after = compiled(template, old), compiled(template, new)
    value = getattr(after, field) * (3 if field.endswith(("quat", "axis")) else 1)
    sys = physics.load(before).tree_replace({field: value})
    assert_steps_as(sys, after)
    assert_array_equal(getattr(sys, field) != 0, value != 0)
    assert field == "body_ipos" or not np.allclose(in_mujoco(before, 100), in_mujoco(after, 100))


VARIED = [case for case in FOLLOWED if case[0] in VARIABLE]


@pytest.mark.parametrize("backend", ["mujoco", pytest.param("simd", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("field", "template", "old", "new"), VARIED, ids=[x[0] for x in VARIED])
def test_a_batched_change_acts_as_in_models_compiled_with_it(field, template, old, new, backend):
    models = compiled(template, old), compiled(template, new)
    batch = physics.load(models[0]).tree_replace(
        {field: np.stack([getattr(mj, field) for mj in models])}
    )
    got = jp.vmap(lambda sys: in_ours(sys, 100, backend))(batch)
    assert_allclose(got, [in_mujoco(mj, 100) for mj in models], atol=1e-6)


PULL = '<actuator><motor name="a" tendon="t" @/></actuator>'
SIMPLE = [
    ("body_iquat", scene(PLAIN_HINGE.replace("mass=", "@ mass=")), "", 'euler="1 0 0"'),
    ("body_ipos", scene(PLAIN_SLIDES.replace('pos="0 0 0"', "@")), 'pos="0 0 0"', 'pos="1 0 0"'),
    ("jnt_pos", scene(SLIDES.replace('type="slide" @', "@")), "", 'pos="0 .2 0"'),
    ("jnt_axis", scene(SLIDES), 'axis="0 0 1"', 'axis="1 0 1"'),
    ("tendon_armature", scene(PLAIN_SLIDES, CABLE), "", 'armature="1"'),
    ("tendon_armature", scene(PLAIN_SLIDES, BELT), "", 'armature="1"'),
    ("actuator_armature", scene(PLAIN_SLIDES, CABLE.replace("@", "") + PULL), "", 'armature="1"'),
]


@pytest.mark.parametrize(("field", "template", "old", "new"), SIMPLE, ids=[x[0] for x in SIMPLE])
def test_a_change_that_a_simple_body_cannot_take_is_refused_with_a_cure(field, template, old, new):
    after = compiled(template, new, "false")
    changes = {field: getattr(after, field)}
    with pytest.raises(ValueError, match=f"'{field}' cannot vary for the .* '.'.*simple=.false"):
        physics.load(compiled(template, old)).tree_replace(changes)
    assert_steps_as(physics.load(compiled(template, old, "false")).tree_replace(changes), after)


@pytest.mark.parametrize(
    ("template", "says"),
    [
        (scene(CRATE, MESH), "the geom 'g'.* convex hull"),
        (scene(BALL.replace("</body>", '<geom size=".01"/></body>')), "not compiled to collide"),
    ],
)
def test_a_geom_that_was_not_compiled_for_contacts_is_refused_them(template, says):
    sys = physics.load(compiled(template, OFF))
    with pytest.raises(ValueError, match=says):
        sys.replace(geom_contype=np.ones(sys.ngeom))


@pytest.mark.parametrize(
    ("field", "row", "value", "says"),
    [
        ("body_quat", 3, 0, "all zeros for the body 'arm'"),
        ("geom_condim", 0, 2, r"\[1, 3, 4, 6\], and 2"),
        ("geom_matid", 0, 1, "-1 to 0, and 1"),
        ("geom_type", 0, 2, "and 0 is not"),
        ("geom_type", MJ.geom("pulley").id, 6, "'pulley', because a tendon wraps it"),
        ("tendon_armature", 0, 1, "'cable', because .* wraps a geom"),
        ("actuator_armature", 1, 1, "'winch', because .* wraps a geom"),
        ("hfield_data", 0, 2, "'hfield_size'"),
        ("mesh_vert", 0, 1, "the mesh 'rock'"),
        ("eq_data", (0, 3), 9, "derives 'eq_data'"),
    ],
)
def test_a_value_that_mujoco_cannot_take_is_refused(field, row, value, says):
    with pytest.raises(ValueError, match=says):
        SYS.tree_replace({field: getattr(SYS, field).at[row].set(value)})


def test_the_parameters_beside_derived_or_baked_numbers_can_change():
    assert_acts_as_in_mujoco("mesh_vert", SYS.mesh_vert.at[4:].multiply(2))
    sys = SYS.replace(eq_data=SYS.eq_data.at[0, 0].set(0.2))
    assert_allclose(sys.eq_data[0, :6] - SYS.eq_data[0, :6], [0.1, 0, 0, 0.1, 0, 0], atol=1e-12)


def test_a_derived_field_may_come_with_the_change_that_gives_it():
    sys = SYS.replace(body_mass=2 * SYS.body_mass, body_subtreemass=2 * SYS.body_subtreemass)
    assert_allclose(sys.body_subtreemass, 2 * MJ.body_subtreemass)
    with pytest.raises(ValueError, match="derives 'body_subtreemass'"):
        SYS.replace(body_mass=2 * SYS.body_mass, body_subtreemass=3 * SYS.body_subtreemass)


FILTER = '<actuator><general name="a" joint="j" dyntype="filter" dynprm=".02" @/></actuator>'
TUGGED = scene(PLAIN_SLIDES, BELT + PULL.replace("@", ""))
# As above, and the field that the warning says to set too.
CURED = [
    ("actuator_ctrlrange", scene(PLAIN_HINGE, MOTOR), 'ctrlrange="-.1 .1"', "actuator_ctrllimited"),
    ("actuator_forcerange", scene(PLAIN_HINGE, MOTOR), 'forcerange="0 .1"',
     "actuator_forcelimited"),
    ("actuator_actrange", scene(PLAIN_HINGE, FILTER), 'actrange="0 .1"', "actuator_actlimited"),
    ("actuator_biasprm", scene(PLAIN_HINGE, FILTER), 'biastype="affine" biasprm="0 -1"',
     "actuator_biastype"),
    ("jnt_range", scene(HINGE), 'range="-.01 .01"', "jnt_limited"),
    ("jnt_actfrcrange", scene(HINGE, MOTOR.replace("@", "")), 'actuatorfrcrange="0 .1"',
     "jnt_actfrclimited"),
    ("tendon_range", TUGGED, 'range="-.01 .01"', "tendon_limited"),
    ("tendon_actfrcrange", TUGGED, 'actuatorfrcrange="0 .1" actuatorfrclimited="true"',
     "tendon_actfrclimited"),
    ("geom_margin", scene(BALL, PAIR), 'margin=".05"', "pair_margin"),
    ("geom_condim", scene(BALL, PAIR), 'condim="6"', "pair_dim"),
    ("geom_adhesion", scene(RISING, PAIR), 'adhesion="5"', "pair_adhesion"),
    ("body_quat", scene(PLAIN_BALL.replace('name="b"', "@")), 'euler="1 0 0"', "qpos0"),
]  # fmt: skip


@pytest.mark.parametrize(("field", "template", "new", "cure"), CURED, ids=[x[0] for x in CURED])
def test_an_ignored_change_gets_a_warning_whose_cure_works(field, template, new, cure):
    before, after = compiled(template, ""), compiled(template, new)
    sys = physics.load(before)
    with pytest.warns(UserWarning, match=f"'{field}' has no effect .*'{cure}'"):
        assert_steps_as(sys.tree_replace({field: getattr(after, field)}), before)
    assert_steps_as(sys.tree_replace({x: getattr(after, x) for x in (field, cure)}), after)
    assert not np.allclose(in_mujoco(before, 100), in_mujoco(after, 100))


@pytest.mark.parametrize(
    ("field", "row", "says"),
    [
        ("geom_size", MJ.geom("rock").id, "the geom 'rock'.*'scale'"),
        ("geom_size", MJ.geom("hill").id, "the geom 'hill'.*'hfield_size'"),
        ("mesh_scale", 1, "the mesh 'decal'.*'scale'"),
        ("body_pos", 0, "the world"),
        ("jnt_limited", MJ.joint("ball").id, "free joint, as for the joint 'ball'"),
        ("jnt_springyield", MJ.joint("pole").id, "the joint 'pole'.*'springyield'"),
        ("tendon_springyield", 0, "the tendon 'cable'.*'springyield'"),
        ("flex_yield", 0, "the flex 'cloth'.*'yield'"),
        ("actuator_delay", 1, "the actuator 'winch'.*'nsample'"),
        ("sensor_delay", 0, "the sensor 0.*'nsample'"),
        ("cam_intrinsic", 0, "the camera 'eye'.*'cam_fovy'"),
    ],
)
def test_a_change_that_mujoco_ignores_gets_a_warning(field, row, says):
    value = np.array(getattr(MJ, field))
    value[row] = 1 if field == "jnt_limited" else 0.5
    assert_allclose(in_mujoco(set_const(MJ, {field: value}), 20), in_mujoco(MJ, 20), atol=1e-9)
    with pytest.warns(UserWarning, match=says):
        SYS.tree_replace({field: value})


def test_a_mesh_that_is_scaled_as_the_warning_says_rests_higher():
    spec = mujoco.MjSpec.from_string(scene(CRATE, MESH).replace("@", ""))
    small = physics.load(spec)
    with pytest.warns(UserWarning, match="'scale' in the model file, or in an MjSpec"):
        ignored = small.replace(geom_size=small.geom_size.at[1].multiply(2))
    spec.mesh("m").scale *= 2
    assert in_ours(ignored, 200)[2] < 0.1 < in_ours(physics.load(spec), 200)[2]


def test_the_size_of_a_mesh_warns_when_it_is_batched_or_traced():
    sys = physics.load(compiled(scene(CRATE, MESH), ""))
    with pytest.warns(UserWarning, match="on a mesh"):
        sys.replace(geom_size=np.stack([sys.geom_size, 2 * sys.geom_size]))
    with pytest.warns(UserWarning, match="on a mesh"):
        jax.eval_shape(lambda x: sys.replace(geom_size=x), sys.geom_size)


def test_a_randomizer_that_scales_a_mesh_among_other_geoms_gets_the_warning():
    class Still(envs.PipelineEnv):
        def reset(self, rng):
            data = self.pipeline_init(self.sys.qpos0, jp.zeros(self.sys.nv))
            return envs.State(data, data.q, jp.zeros(()), jp.zeros(()))

        def step(self, state, action):
            return state

    def sample(sys, key):
        rock = sys.geom_size.at[MJ.geom("rock").id]
        return sys.replace(geom_size=rock.multiply(jp.random.uniform(key)))

    with pytest.warns(UserWarning, match="on a mesh, as for the geom 'rock'"):
        wrappers.RandomizeWrapper(Still(SYS), sample)


def test_rows_that_are_only_rounded_or_that_ask_for_no_limit_get_no_warning():
    with warnings.catch_warnings(action="error"):
        for field in sorted({*REAL} - {*DERIVED}):
            SYS.tree_replace({field: np.asarray(read(MJ, field), np.float32)})
        SYS.replace(actuator_ctrlrange=SYS.actuator.ctrl_range)
        SYS.replace(jnt_range=0 * SYS.jnt_range, jnt_limited=np.zeros(SYS.njnt, bool))
        jax.eval_shape(lambda x: SYS.replace(geom_size=x), SYS.geom_size)


def test_a_list_of_whole_numbers_keeps_all_its_bits():
    masks = [(1 << 30) + 1 if mask else 0 for mask in MJ.geom_contype]
    with jax.enable_x64(False):
        assert SYS.replace(geom_contype=masks).geom_contype.tolist() == masks


def test_a_replaced_array_cannot_be_written_to():
    with pytest.raises((TypeError, ValueError)):
        SYS.replace(body_mass=np.array(MJ.body_mass)).body_mass[1] = 9


@pytest.mark.parametrize("backend", ["mujoco", "analytic"])
def test_the_centre_of_mass_of_a_fixed_body_can_vary_with_the_others(backend):
    post = '<body><inertial pos="@" mass="1" diaginertia="1 1 1"/></body>'
    template = scene(post + PLAIN_HINGE.replace('pos="0 0 0"', 'pos="@"'))
    template = template.replace('name="b" pos="0 0 1" %', 'simple="false"')
    before, after = compiled(template, "0 0 0"), compiled(template, ".1 0 0")
    assert_steps_as(physics.load(before).replace(body_ipos=after.body_ipos), after, backend)
