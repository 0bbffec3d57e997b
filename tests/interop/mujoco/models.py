"""The model that the tests of `Batch` and `rollout` share, so that they share its kernels."""

import functools

import mujoco
import numpy as np

XML = """
<mujoco model="{name}">
  <option tolerance="1e-13" {option}/>
  <size nuserdata="2"/>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 .1"/>
    <body name="arm" pos="0 0 .25">
      <joint name="swing" axis="0 1 0" damping=".05" range="-70 70"/>
      <geom type="capsule" fromto="0 0 0 .2 .05 0" size=".03" contype="0" conaffinity="0"/>
      <body name="hand" pos=".2 0 0">
        <joint name="twist" axis="1 0 1" damping=".02"/>
        <geom name="ball" size=".06" pos=".1 0 0"/>
        <site name="tip" pos=".1 0 0"/>
      </body>
    </body>
    <body name="handle" mocap="true" pos=".3 0 .3"><site name="handle"/></body>
  </worldbody>
  <equality><connect site1="tip" site2="handle" active="false" solref=".1 1"/></equality>
  <actuator>
    <motor joint="swing" ctrlrange="-1 1"/>
    <general joint="twist" dyntype="filter" dynprm=".05" gainprm=".3"/>
  </actuator>
  <sensor>
    <framepos name="place" objtype="site" objname="tip"/>
    <gyro name="spin" site="tip"/>
    <accelerometer name="push" site="tip"/>
    <framequat name="axes" objtype="body" objname="arm"/>
  </sensor>
  <keyframe><key qpos=".7 .2" qvel="1 -1"/></keyframe>
</mujoco>
"""
State, Stage = mujoco.mjtState, mujoco.mjtStage
assert_near = functools.partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-7)


def arm(name="arm", option=""):
    return mujoco.MjModel.from_xml_string(XML.format(name=name, option=option))


def heavier(scale):
    """The arm with another inertia and friction, and its constants up to date."""
    model = arm()
    model.body_mass[1:3] *= scale
    model.body_iquat[1] = np.array([1, scale, 0.3, 0]) / np.linalg.norm([1, scale, 0.3])
    model.geom_friction[:, 0] /= scale
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model
