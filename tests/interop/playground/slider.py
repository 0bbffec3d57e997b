"""A small env written as MuJoCo Playground's users write theirs."""

import jax
import jax.numpy as jnp
import mujoco
from ml_collections import config_dict
from mujoco import mjx
from mujoco_playground._src import mjx_env

XML = """
<mujoco>
  <option timestep="0.01" iterations="50" tolerance="1e-12"/>
  <worldbody>
    <camera name="side" pos="0 -3 0.5" xyaxes="1 0 0 0 0 1"/>
    <light pos="0 0 3"/>
    <geom name="floor" type="plane" size="3 3 1"/>
    <body name="goal" mocap="true" pos="1 0 1">
      <geom size=".1" contype="0" conaffinity="0" rgba="1 0 0 1"/>
    </body>
    <body name="cart" pos="0 0 .45">
      <joint name="rail" type="slide" axis="1 0 0" frictionloss=".1"/>
      <geom size=".1" mass="2" contype="0" conaffinity="0"/>
      <body name="leg">
        <joint name="hip" axis="0 1 0" damping=".1"/>
        <geom type="capsule" fromto="0 0 0 .3 0 -.41" size=".05" mass="1"/>
        <site name="foot" pos=".3 0 -.41"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="rail" gear="10"/><position joint="hip" kp="5"/></actuator>
  <sensor><gyro name="gyro" site="foot"/><accelerometer name="shock" site="foot"/></sensor>
</mujoco>
"""


class Slider(mjx_env.MjxEnv):
    """A cart with a leg on the floor. It is pushed from the second step on, and has a `level`."""

    xml_path = "slider.xml"
    action_size = 2

    def __init__(self, xml=XML):
        super().__init__(config_dict.create(ctrl_dt=0.04, sim_dt=0.01, episode_length=7))
        self._mj_model = mujoco.MjModel.from_xml_string(xml)
        self._mjx_model = mjx.put_model(self._mj_model, impl="jax")

    @property
    def mj_model(self):
        return self._mj_model

    @property
    def mjx_model(self):
        return self._mjx_model

    def reset(self, rng):
        qpos = self.mjx_model.qpos0.at[:2].set(jax.random.uniform(rng, (2,), maxval=0.01))
        data = mjx_env.make_data(self.mj_model, qpos=qpos, impl=self.mjx_model.impl.value)
        data = data.replace(
            mocap_pos=data.mocap_pos.at[0, 1].set(0.5), qvel=jnp.zeros(data.qvel.shape, int)
        )
        data = mjx.forward(self.mjx_model, data)
        zero = jnp.zeros(())
        return mjx_env.State(data, self.observe(data), zero, zero, {}, {"level": zero})

    def step(self, state, action):
        def push(data):
            return data.replace(xfrc_applied=data.xfrc_applied.at[2, 0].set(3.0))

        data = jax.lax.cond(state.data.time > 0, push, lambda data: data, state.data)
        data = mjx_env.step(self.mjx_model, data, action, self.n_substeps)
        state.info["level"] += 1
        return state.replace(data=data, obs=self.observe(data), reward=self.reward(data))

    def reward(self, data):
        return -jnp.linalg.norm(data.site_xpos[0] - data.xpos[1])

    def observe(self, data):
        gyro = mjx_env.get_sensor_data(self.mj_model, data, "gyro")
        state = jnp.concatenate([data.qpos, data.qvel, gyro, data.site_xmat[0][:, 2]])
        hidden = jnp.concatenate([self.mjx_model.body_mass[2:], data.sensordata[3:]])
        return {"state": state, "privileged_state": hidden}


def with_masses(model, masses):
    """A domain randomizer in Playground's manner, with one cart of each mass."""
    body_mass = jax.vmap(lambda mass: model.body_mass.at[2].set(mass))(jnp.asarray(masses))
    in_axes = jax.tree.map(lambda x: None, model).tree_replace({"body_mass": 0})
    return model.tree_replace({"body_mass": body_mass}), in_axes
