"""What a robot's env reaches for: an `MjSpec`, sensors by name and keyframes."""

import pickle

import jax
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics

XML = """
<mujoco>
  <worldbody>
    <body name="goal" mocap="true" pos="1 0 0"><site name="goal"/></body>
    <body name="arm">
      <joint name="hinge" axis="0 1 0"/>
      <geom type="capsule" fromto="0 0 0 .5 0 0" size=".05"/>
      <site name="tip" pos=".5 0 0"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hinge"/>
    <general joint="hinge" dyntype="filter" dynprm=".1"/>
  </actuator>
  <sensor>
    <jointpos joint="hinge"/>
    <gyro name="gyro" site="tip"/>
    <accelerometer name="shock" site="tip"/>
    <framepos name="offset" objtype="site" objname="tip" reftype="site" refname="goal"/>
  </sensor>
  <keyframe>
    <key name="rest"/>
    <key name="raised" time="2" qpos="-1" qvel="3" act=".5" ctrl="2 1"
         mpos="0 1 2" mquat="0 1 0 0"/>
  </keyframe>
</mujoco>
"""
WITHOUT_MOCAP = XML.replace(' mocap="true"', "").replace(' mpos="0 1 2" mquat="0 1 0 0"', "")


class Arm(envs.PipelineEnv):
    def __init__(self, xml=XML):
        super().__init__(physics.load(xml), "mujoco", fields=["sensordata"])

    def reset(self, rng):
        data = self.pipeline_init(keyframe="raised")
        return envs.State(data, data.sensor("gyro"), jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        data = self.pipeline_step(state.pipeline_state, action)
        return state.replace(pipeline_state=data, obs=data.sensor("gyro"))


def raised(xml=XML, **changes):
    mj = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(mj)
    mujoco.mj_resetDataKeyframe(mj, data, 1)
    for name, value in changes.items():
        setattr(data, name, value)
    mujoco.mj_forward(mj, data)
    return data


def test_a_spec_is_compiled_and_left_as_it_was():
    spec = mujoco.MjSpec.from_string(XML)
    spec.body("arm").add_geom(size=[0.1, 0, 0], mass=7)
    sys = physics.load(spec)
    assert spec.body("arm").geoms[-1].id == -1  # Compiling would have numbered it.
    np.testing.assert_allclose(sys.body_mass, spec.compile().body_mass, rtol=1e-6)
    spec.body("arm").add_geom(size=[0, 0, 0])
    assert sys.ngeom == 2
    with pytest.raises(ValueError, match=r"cannot load the MjSpec.*size"):
        physics.load(spec)


def test_sensors_by_name(mode):
    env, want = Arm(), raised()
    data = mode(lambda key: env.reset(key).pipeline_state)(mode.key(0))
    batch = jax.tree.map(lambda x: np.stack([x, x]), pickle.loads(pickle.dumps(data)))
    for name in ("gyro", "shock", "offset"):
        np.testing.assert_allclose(data.sensor(name), want.sensor(name).data, atol=1e-5)
        np.testing.assert_array_equal(batch.sensor(name)[1], data.sensor(name))


@pytest.mark.parametrize(
    "xml", [XML, WITHOUT_MOCAP, WITHOUT_MOCAP.replace(' time="2"', "")], ids=range(3)
)
def test_a_keyframe_starts_as_in_mujoco(xml):
    env, key = Arm(xml), jp.random.PRNGKey(0)
    starts = [
        (env.reset(key).pipeline_state, raised(xml)),
        (env.pipeline_init(q=[0.3], keyframe=1), raised(xml, qpos=0.3)),
        (env.reset_to(key, [0.3], [0]).pipeline_state, raised(xml, qpos=0.3, qvel=0)),
    ]
    for got, want in starts:
        assert jax.tree.structure(got) == jax.tree.structure(env.pipeline_init([0], [0]))
        for name in ("time", "qpos", "qvel", "act", "xpos", "xquat", "sensordata"):
            np.testing.assert_allclose(getattr(got, name), getattr(want, name), atol=1e-5)


def test_unknown_names_are_refused_with_the_known_ones():
    env = Arm()
    with pytest.raises(ValueError, match=r"no keyframe 'raise'\. Did you mean 'raised'"):
        env.pipeline_init(keyframe="raise")
    with pytest.raises(TypeError, match="q and qd, or keyframe"):
        env.pipeline_init([0])
    with pytest.raises(ValueError, match=r"Did you mean 'gyro'.*\['gyro', 'shock', 'offset'\]"):
        env.pipeline_init(keyframe=0).sensor("giro")
    with pytest.raises(AttributeError, match=r"fields=\['sensordata'\]"):
        physics.init(env.sys, [0], [0], backend="mujoco").sensor("gyro")
