"""`set_state` moves a Gymnasium env and changes nothing else, as in plain MuJoCo."""

import brax.envs
import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics, wrappers
from jumpylite.interop import brax as our_brax
from jumpylite.interop import playground
from jumpylite.interop.gymnasium import GymEnv
from jumpylite.interop.gymnasium._env import _NOT_POSE
from jumpylite.physics._model.clock import REMAINDER
from jumpylite.physics._model.plan import INPUTS
from tests.interop.playground.slider import Slider

XML = """<mujoco><worldbody>
  <body name="goal" mocap="true"><site name="goal"/></body>
  <body name="cart">
    <joint name="x" type="slide" axis="1 0 0" stiffness="50" springyield=".01" frictionloss=".1"/>
    <geom size=".1" mass="1"/><site name="cart"/>
  </body>
</worldbody>
<actuator><general joint="x" dyntype="filter" dynprm=".1"/></actuator>
<sensor>
  <accelerometer site="cart"/>
  <framepos objtype="site" objname="cart" reftype="site" refname="goal"/>
</sensor></mujoco>"""
POSE = np.array([0.3]), np.array([-1.0])


class Chase(envs.PipelineEnv):
    """A cart in a wind, whose goal moves. It observes its sensors."""

    def __init__(self):
        fields = ["sensordata", "ctrl", "qfrc_applied", "xfrc_applied"]
        super().__init__(physics.load(XML), "mujoco", n_frames=50, fields=fields)

    def reset(self, rng):
        data = self.pipeline_init(jp.zeros(1), jp.zeros(1))
        return envs.State(data, data.sensordata, jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        data = state.pipeline_state
        blown = {x: getattr(data, x) + 1 for x in ("mocap_pos", "qfrc_applied", "xfrc_applied")}
        data = self.pipeline_step(data.replace(**blown), action)
        return state.replace(pipeline_state=data, obs=data.sensordata)


def stepped(env):
    env = GymEnv(env)
    env.reset(seed=0)
    for _ in range(2):
        env.step(np.full(env.action_space.shape, 0.9))
    return env


def assert_only_moved(mj, before, after, q, qd):
    """`after` is what `mj_forward` makes of `before` at another pose."""
    data = mujoco.MjData(mj)
    for name in before._fields.keys() & dir(data):
        value = np.reshape(before._fields[name], np.shape(getattr(data, name)))
        setattr(data, name, value if value.ndim else float(value))
    data.qpos, data.qvel = q, qd
    mujoco.mj_forward(mj, data)
    assert type(after) is type(before)
    assert jax.tree.structure(after) == jax.tree.structure(before)
    for name in after._fields.keys() & dir(data):
        assert_allclose(after._fields[name], getattr(data, name), atol=1e-6, err_msg=name)
    return data


def test_all_else_stays_and_what_is_derived_follows_from_it(x64):
    env = stepped(Chase())
    before = env.state.pipeline_state
    assert before.plastic.all() and before.act.all() and before.qacc_warmstart.all()
    env.set_state(*POSE)
    mj = mujoco.MjModel.from_xml_string(XML)
    expected = assert_only_moved(mj, before, env.state.pipeline_state, *POSE)
    assert_allclose(env.state.obs, expected.sensordata, atol=1e-9)


def test_an_env_that_calls_the_physics_itself_keeps_all_that_a_step_reads():
    chase = Chase()

    class Own(envs.Env):
        action_size = 1
        reset, step, reset_to = map(staticmethod, (chase.reset, chase.step, chase.reset_to))

    env = stepped(Own())
    before = env.state.pipeline_state
    env.set_state(*POSE)
    after = env.state.pipeline_state
    assert_allclose([after.q, after.qd], POSE)
    assert set(_NOT_POSE) == INPUTS - {"qpos", "qvel"} | {REMAINDER}
    for name in before._fields.keys() & _NOT_POSE:
        assert_array_equal(getattr(after, name), getattr(before, name))


def test_it_uses_the_model_and_the_statistics_of_the_episode(x64):
    def heavier(sys, key):
        return sys.replace(body_mass=sys.body_mass * jp.random.uniform(key, minval=2, maxval=9))

    task = wrappers.NormalizeObservationWrapper(wrappers.RandomizeWrapper(Chase(), heavier))
    env = stepped(wrappers.EpisodeWrapper(task, 9))
    before = env.state
    env.reset(seed=1)
    env.state = before
    env.set_state(*POSE)
    mj = mujoco.MjModel.from_xml_string(XML)
    mj.body_mass = before.info["sys"].body_mass
    mujoco.mj_setConst(mj, mujoco.MjData(mj))
    expected = assert_only_moved(mj, before.pipeline_state, env.state.pipeline_state, *POSE)
    assert_allclose(env.state.info["raw_obs"], expected.sensordata, atol=1e-9)
    for name in before.info.keys() - {"raw_obs"}:
        jax.tree.map(assert_array_equal, env.state.info[name], before.info[name])


@pytest.mark.slow
@pytest.mark.parametrize("library", ["brax", "playground"])
def test_an_adapted_env(library, x64):
    if library == "brax":
        stock = brax.envs.get_environment("inverted_pendulum")
        task, mj, name = our_brax.adapt(stock, "mujoco"), stock.sys.mj_model, "pipeline_state"
    else:
        task = playground.adapt(Slider(), "mujoco")
        mj, name = task.mj_model, "data"
    env, pose = stepped(task), (np.array([0.3, -0.1]), np.array([1.0, 2.0]))
    before = getattr(env.state, name)
    env.set_state(*pose)
    assert_only_moved(mj, before, getattr(env.state, name), *pose)


def test_it_revives_a_simulation_that_diverged_and_refuses_another_shape():
    env = stepped(Chase())
    assert env.step([np.nan])[2]
    with pytest.raises(ValueError, match=r"shape \(1,\)"):
        env.set_state(np.zeros(2), np.zeros(1))
    env.set_state(*POSE)
    assert not env.step([0])[2]
