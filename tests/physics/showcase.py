"""A small model with some of everything, for the tests that go through all of a model's fields."""

import copy

import mujoco
import numpy as np

XML = """
<mujoco>
  <option density="1" viscosity=".01"/>
  <asset>
    <mesh name="rock" vertex="0 0 0  .1 0 0  0 .1 0  0 0 .1"/>
    <mesh name="decal" builtin="sphere" params="0" scale=".1 .1 .2"/>
    <hfield name="hill" nrow="2" ncol="2" size=".3 .3 .05 .1" elevation="0 1 .5 .2"/>
    <texture name="paper" type="2d" builtin="flat" width="2" height="2"/>
    <material name="paint" texture="paper"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="3 3 1"/>
    <geom name="hill" type="hfield" hfield="hill" pos="1 1 0"/>
    <site name="hook" pos="-.3 0 .5"/>
    <body name="shelf" pos="0 -1 0"><geom name="shelf" type="box" size=".2 .2 .02"/></body>
    <body name="marker" mocap="true" pos="0 2 1"><geom size=".05"/></body>
    <body name="arm" pos="0 0 .5">
      <joint name="shoulder" axis="0 1 0" range="-40 40" stiffness="1" springyield="5"
             actuatorfrcrange="-9 9"/>
      <geom name="arm" type="capsule" size=".03" fromto="0 0 0 .3 0 0" fluidshape="ellipsoid"/>
      <geom name="pulley" size=".06" contype="0" conaffinity="0"/>
      <geom name="decal" type="mesh" mesh="decal" contype="0" conaffinity="0" material="paint"/>
      <body name="hand" pos=".3 0 0">
        <joint name="wrist" type="ball" damping=".1"/>
        <geom name="hand" type="box" size=".04 .03 .02" pos=".05 0 0"/>
        <site name="tip" pos=".1 0 .02"/>
      </body>
    </body>
    <body name="rock" pos="1 1 .03">
      <freejoint name="rock"/>
      <geom name="rock" type="mesh" mesh="rock"/>
      <camera name="eye" pos="0 -1 .3" mode="trackcom"/>
      <light name="lamp" pos="0 0 1" mode="trackcom"/>
    </body>
    <body name="ball" pos="0 -1 .11"><freejoint name="ball"/><geom name="ball" size=".1"/></body>
    <body name="cart" pos="-1 0 .09">
      <joint name="rail" type="slide" axis="1 0 0" frictionloss=".1"/>
      <joint name="lift" type="slide" axis="0 0 1"/>
      <geom name="cart" size=".1" pos="0 0 -.002"/>
      <body name="flag" pos="0 0 .3"><joint name="pole" axis="1 0 0"/><geom size=".04"/></body>
    </body>
    <flexcomp name="cloth" type="grid" count="2 2 1" spacing=".1 .1 .1" pos="2 2 1" dim="2">
      <edge equality="true"/>
    </flexcomp>
  </worldbody>
  <contact>
    <pair geom1="floor" geom2="cart"/>
    <exclude body1="ball" body2="rock"/>
  </contact>
  <equality>
    <connect body1="hand" body2="flag" anchor=".1 0 0" solref=".5 1"/>
    <weld body1="rock" body2="marker" solref="1 1"/>
  </equality>
  <tendon>
    <spatial name="cable" stiffness="5" range="0 .7">
      <site site="hook"/><geom geom="pulley"/><site site="tip"/>
    </spatial>
    <fixed name="belt" armature=".01">
      <joint joint="rail" coef="1"/><joint joint="pole" coef=".1"/>
    </fixed>
  </tendon>
  <actuator>
    <position name="servo" joint="shoulder" kp="9" ctrlrange="-1 1" forcerange="-2 2"
              armature=".01"/>
    <general name="winch" tendon="cable" dyntype="filter" dynprm=".1" actrange="-1 1"/>
    <motor name="fan" site="tip" refsite="hook" gear="0 0 1 .1 0 0"/>
  </actuator>
  <sensor><accelerometer site="tip"/><tendonpos tendon="cable"/></sensor>
  <custom><numeric name="n" data="1 2"/></custom>
  <keyframe><key name="home"/></keyframe>
</mujoco>
"""
MJ = mujoco.MjModel.from_xml_string(XML)
ARRAYS = [x for x in dir(MJ) if x[0] != "_" and isinstance(getattr(MJ, x), np.ndarray)]
OPTIONS = [f"opt.{name}" for name in dir(MJ.opt) if not name.startswith("_")]


def read(model, field):
    return getattr(model.opt, field[4:]) if field.startswith("opt.") else getattr(model, field)


def set_const(mj, changes):
    """A copy of `mj` with these fields written, and MuJoCo's own constants."""
    mj = copy.copy(mj)
    for field, value in changes.items():
        owner = mj.opt if field.startswith("opt.") else mj
        setattr(owner, field.removeprefix("opt."), value if np.ndim(value) else value.item())
    mj.body_simple[1:] *= mj.body_dofnum[1:] > 0  # Of no account, but it would stop mj_setConst.
    mujoco.mj_setConst(mj, mujoco.MjData(mj))
    return mj


def nudged(field, seed=0):
    """Another value for a field of real numbers. The simple bodies keep their centres of mass."""
    old, rng = np.asarray(read(MJ, field)), np.random.default_rng(seed)
    new = old * rng.uniform(0.8, 0.95, old.shape)
    if field == "qpos0" or field.endswith(("pos", "quat", "axis", "dir")):
        new += rng.uniform(0.005, 0.02, old.shape)
    elif not old.any():
        new += 0.01
    if field in ("body_ipos", "body_iquat"):
        kept = (MJ.body_simple != 0) & (MJ.body_dofnum > 0)
        new[kept], new[0] = old[kept], old[0]
    if field.endswith(("quat", "axis", "dir")) and field != "key_mquat":
        new /= np.linalg.norm(new, axis=-1, keepdims=True)
    return np.asarray(new, old.dtype)
