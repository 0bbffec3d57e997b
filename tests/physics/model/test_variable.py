"""Randomizing shapes, places, ranges and contacts, against models that are compiled with them."""

import warnings

import jax
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics, wrappers

MODEL = """
<mujoco>
  <compiler angle="radian"/>
  <option tolerance="1e-15"/>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1"/>
    <body name="hip" pos="0 0 .2">
      <joint name="lift" type="slide" axis="0 0 1"/>
      <joint name="drift" type="slide" axis="1 0 0"/>
      <inertial pos="0 0 0" mass="2" diaginertia=".1 .1 .1"/>
      <geom name="hip" size="{size}" pos="0 0 {drop}" solref="{time} 1" solimp="{least} .95 .01"/>
      <body name="leg" pos="{reach} 0 0">
        <joint name="knee" axis="0 1 0" range="-1 {stop}"/>
        <inertial pos=".1 0 0" mass="1" diaginertia=".02 .02 .02"/>
        <geom name="foot" size=".1" pos=".3 0 -.05"/>
        <site name="imu" quat="1 {tilt} 0 0"/>
      </body>
    </body>
  </worldbody>
  <contact><pair geom1="floor" geom2="foot" friction="{grip} {grip}"/></contact>
  <actuator><position joint="knee" kp="100" forcerange="-1 {force}"/></actuator>
  <sensor><gyro site="imu"/><accelerometer site="imu"/></sensor>
</mujoco>
"""
USUAL = {"size": 0.1, "drop": 0, "time": 0.02, "least": 0.9, "reach": 0.3, "stop": 1}
USUAL |= {"tilt": 0, "grip": 1, "force": 1}
# The hip's ball grows until it meets the floor, which the bounds of the usual one do not.
OTHER = {"size": 0.17, "drop": -0.04, "time": 0.03, "least": 0.7, "reach": 0.35, "stop": 0.25}
OTHER |= {"tilt": 0.4, "grip": 0.3, "force": 4}
FIELDS = "geom_size geom_pos geom_solref geom_solimp jnt_range site_quat pair_friction"
FIELDS = [*FIELDS.split(), "actuator_forcerange", "body_pos"]
START = np.array([0, 0, 0.3]), np.array([-0.1, 1, 0.5])


def compiled(**values):
    return mujoco.MjModel.from_xml_string(MODEL.format(**{**USUAL, **values}))


@pytest.mark.parametrize(
    "backend", ["simd", "mujoco", "analytic", pytest.param("mjx", marks=pytest.mark.slow)]
)
@pytest.mark.filterwarnings("ignore:'geom_sol.* has no effect")
def test_a_batch_of_models_steps_as_each_does_when_it_is_compiled(backend, x64):
    models = [compiled(), compiled(**OTHER)]
    sys = physics.load(models[0])

    def simulate(changes):
        varied = sys.tree_replace(changes)
        start = physics.init(varied, *START, fields=["sensordata"], backend=backend)
        return physics.step(varied, start, jp.ones(1), 5, backend)

    changes = {name: np.stack([getattr(model, name) for model in models]) for name in FIELDS}
    changes["site_quat"] *= 2  # It is normalized, as in a model file.
    got = jax.jit(jax.vmap(simulate))(changes)
    for index, model in enumerate(models):
        data = mujoco.MjData(model)
        data.qpos, data.qvel, data.ctrl = *START, 1
        mujoco.mj_step(model, data, 5)
        assert data.ncon == 1 + index
        np.testing.assert_allclose(got.qvel[index], data.qvel, rtol=1e-7)
        np.testing.assert_allclose(got.sensordata[index], data.sensordata, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_a_mocap_body_starts_at_its_changed_place(backend):
    sys = physics.load(
        MODEL.format(**USUAL).replace("</worldbody>", '<body mocap="true"/></worldbody>')
    )
    moved = sys.replace(body_pos=sys.body_pos.at[3].set([1, 2, 3]))
    np.testing.assert_array_equal(physics.init(moved, *START, backend=backend).xpos[3], [1, 2, 3])


def test_what_mujoco_derives_from_a_size_follows_it():
    sys = physics.load(compiled()).replace(geom_size=compiled(size=0.17).geom_size)
    np.testing.assert_allclose(sys.geom_rbound, [0, 0.17, 0.1])


@pytest.mark.parametrize("field", ["geom_friction", "geom_solref", "geom_solimp"])
def test_a_change_that_a_listed_pair_overrides_gets_a_warning(field):
    sys, twin = physics.load(compiled()), field.replace("geom", "pair")
    value = getattr(sys, field)
    with pytest.warns(UserWarning, match=f"'foot'.* '{twin}' too"):
        sys.tree_replace({field: value.at[2].multiply(0.5)})
    with pytest.warns(UserWarning, match=f"'{twin}' too"):
        jax.eval_shape(lambda value: sys.tree_replace({field: value}), value)
    with warnings.catch_warnings(action="error"):
        sys.tree_replace({field: value.at[1].multiply(0.5)})
        sys.tree_replace({field: value * 0.5, twin: getattr(sys, twin) * 0.5})


def test_a_change_to_a_limit_that_is_off_or_to_a_free_bodys_place_gets_a_warning():
    sys = physics.load("""<mujoco><worldbody><body name="ball"><freejoint/><geom size=".1"/>
        <body><joint name="a"/><geom size=".1"/></body></body></worldbody>
        <actuator><motor name="m" joint="a"/></actuator></mujoco>""")
    for field, row, cure in (
        ("jnt_range", 1, "'a'.*'jnt_limited'"),
        ("actuator_forcerange", 0, "'m'.*'actuator_forcelimited'"),
        ("body_pos", 1, "'ball'.*'qpos0'"),
    ):
        with pytest.warns(UserWarning, match=cure):
            sys.tree_replace({field: getattr(sys, field).at[row, 1].set(1)})
    with pytest.warns(UserWarning, match="no limit"):
        jax.eval_shape(lambda x: sys.replace(jnt_range=x), sys.jnt_range)
    with warnings.catch_warnings(action="error"):
        jax.eval_shape(lambda x: sys.replace(body_pos=x), sys.body_pos)


def test_a_plain_size_is_part_of_the_model_and_no_leaf():
    sys = physics.load(compiled()).replace(geom_size=compiled(size=0.17).geom_size)
    assert jax.tree.leaves(sys) == []
    assert jax.jit(lambda sys: float(sys.geom_rbound[1]))(sys) == pytest.approx(0.17)


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_a_range_may_be_open_or_have_its_ends_crossed(backend, x64):
    sys, ranges = physics.load(compiled()), np.zeros((2, 3, 2))
    ranges[:, 2] = [0.35, np.inf], [0.35, 0.25]

    def simulate(sys):
        return physics.step(sys, physics.init(sys, *START, backend=backend), jp.ones(1), 5, backend)

    got = jp.vmap(simulate)(sys.replace(jnt_range=ranges))
    for index, own in enumerate(ranges):
        model = compiled()
        model.jnt_range, data = own, mujoco.MjData(model)
        data.qpos, data.qvel, data.ctrl = *START, 1
        mujoco.mj_step(model, data, 5)
        np.testing.assert_allclose(got.qvel[index], data.qvel, rtol=1e-7)


def test_sizes_that_are_drawn_in_numpy_share_one_model():
    def sample(sys, key):
        return sys.replace(geom_size=sys.geom_size * jp.random.uniform(key, minval=0.9, maxval=1.1))

    env = wrappers.RandomizeWrapper(envs.create("hopper", backend="mujoco"), sample)
    keys = jp.random.split(jp.random.PRNGKey(0), 2)
    sizes = jp.vmap(env.reset)(keys).info["sys"].geom_size
    np.testing.assert_array_equal(sizes, [env.reset(key).info["sys"].geom_size for key in keys])
    assert sizes[0, 1, 0] != sizes[1, 1, 0]


CRANE = """<mujoco><option tolerance="1e-15"/><worldbody><site name="top" pos=".1 0 1"/>
  <body><joint axis="0 1 0"/><geom size=".1" pos=".3 0 0" contype="0"/>
    <site name="hook" pos=".3 0 0"/>
    <body pos=".4 0 0"><joint axis="0 1 0"/><geom size=".1" pos=".2 0 0"/><site name="end"/></body>
  </body></worldbody>
  <tendon><spatial name="rope"><site site="top"/><site site="end"/></spatial></tendon>
  <equality><tendon tendon1="rope"/></equality>
  <sensor><accelerometer site="hook"/><framepos objtype="site" objname="end"/></sensor></mujoco>"""


@pytest.mark.parametrize(
    "backend", ["simd", "mujoco", pytest.param("mjx", marks=pytest.mark.exhaustive)]
)
def test_sites_move_with_their_sensors_and_tendons(backend, x64):
    sys, start = physics.load(CRANE), (np.array([0.1, 0.2]), np.ones(2))

    def ours(places):
        moved = sys.replace(site_pos=places)
        state = physics.init(moved, *start, fields=["sensordata"], backend=backend)
        state = physics.step(moved, state, jp.zeros(0), 3, backend)
        return jp.concatenate([state.qd, state.sensordata])

    def theirs(places):
        spec = mujoco.MjSpec.from_string(CRANE)
        for site, place in zip(spec.sites, places, strict=True):
            site.pos = place
        data = mujoco.MjData(model := spec.compile())
        data.qpos, data.qvel = start
        mujoco.mj_step(model, data, 3)
        return np.concatenate([data.qvel, data.sensordata])

    own, shift = sys.mj_model.site_pos, 0.05 * np.random.default_rng(0).normal(size=(3, 3))
    batch = np.stack([own, own + shift])
    got, slopes = jax.jit(jax.vmap(lambda x: jax.jvp(ours, (x,), (shift,))))(batch)
    np.testing.assert_allclose(got, [theirs(x) for x in batch], rtol=1e-6, atol=1e-9)
    expected = [(theirs(x + 1e-3 * shift) - theirs(x - 1e-3 * shift)) / 2e-3 for x in batch]
    np.testing.assert_allclose(slopes, expected, rtol=1e-3, atol=1e-4)
