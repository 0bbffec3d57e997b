"""A small model with something in every field, and a program that was written for MJX."""

import mujoco
import numpy as np
from mujoco import mjx
from mujoco.mjx import Data, make_data, step

XML = """
<mujoco>
  <option timestep="0.005" tolerance="1e-12" density="2"/>
  <worldbody>
    <geom name="floor" type="plane" size="3 3 1"/>
    <camera mode="targetbody" target="arm" pos="1 2 3"/>
    <body name="goal" mocap="true" pos="1 0 1"><geom size=".1" contype="0" conaffinity="0"/></body>
    <body name="ball" pos="0 0 .095" gravcomp=".2">
      <freejoint/><geom name="ball" size=".1" group="1"/>
      <camera pos="0 1 0" euler="10 20 30"/><camera mode="trackcom" pos="0 -1 1"/>
      <body name="arm" pos="0 0 .2">
        <joint name="lift" type="slide" axis="0 0 1" damping="1"/>
        <joint name="bend" axis="0 1 0" pos="0 0 -.1" damping=".1"/>
        <geom size=".05" pos=".1 0 0" contype="0" conaffinity="0"/><site name="tip" pos=".2 0 0"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed><joint joint="bend" coef="2"/></fixed></tendon>
  <equality><joint joint1="lift"/></equality>
  <actuator><motor joint="lift"/><general joint="bend" dyntype="filter" dynprm=".1"/></actuator>
  <sensor><accelerometer site="tip"/><framepos objtype="site" objname="tip"/></sensor>
</mujoco>
"""
PUCK = """<mujoco><option timestep=".01"/><worldbody><body name="puck">
  <joint name="rail" type="slide" axis="1 0 0"/><geom size=".1" mass="2"/><site pos="0 0 1"/>
</body></worldbody><actuator><motor joint="rail"/></actuator>
<sensor><framelinacc objtype="body" objname="puck"/></sensor></mujoco>"""


def moving():
    """The model, and data in which every input has a value of its own."""
    mj, rng = mujoco.MjModel.from_xml_string(XML), np.random.default_rng(0)
    data = mujoco.MjData(mj)
    for name in ("qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos"):
        setattr(data, name, 0.25 * rng.normal(size=getattr(data, name).shape).astype(np.float32))
    data.qpos[3:], data.time = [0.5, 0.5, 0.5, 0.5, 0.015625, 0.25], 1
    return mj, data


def push(mj):
    model = mjx.put_model(mj, impl="jax")
    data = make_data(model).replace(ctrl=np.ones(1))
    assert isinstance(model, mjx.Model) and isinstance(data, Data)
    return mjx.step(model, step(model, data))
