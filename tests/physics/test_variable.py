"""Randomizing shapes, places, ranges and contacts, against models that are compiled with them."""

import warnings

import jax
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import physics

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
    with pytest.warns(UserWarning, match=f"'foot'. Change '{twin}'"):
        sys.tree_replace({field: value.at[2].multiply(0.5)})
    with pytest.warns(UserWarning, match=f"Change '{twin}'"):
        jax.eval_shape(lambda value: sys.tree_replace({field: value}), value)
    with warnings.catch_warnings(action="error"):
        sys.tree_replace({field: value.at[1].multiply(0.5)})
        sys.tree_replace({field: value * 0.5, twin: getattr(sys, twin) * 0.5})
