"""brax's env objects on our engines."""

import json
import operator

import brax.envs
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from brax.io import json as brax_json
from brax.io import mjcf

import jumpylite as jp
from benchmarks.brax_drift import NAMES
from jumpylite import envs, wrappers
from jumpylite.cli import main
from jumpylite.interop.brax import adapt
from tests.modes import quick_with_jit

KEY = jax.random.PRNGKey(0)
XML = """
<mujoco>
  <option timestep="{timestep}" gravity="0 0 {gravity}" viscosity="{viscosity}"/>
  <compiler angle="radian"/>
  <worldbody>
    <body name="arm" pos="0 0 {height}">
      <joint name="hinge" axis="0 1 0" damping="{damping}" armature="{armature}"
             stiffness="{stiffness}" range="-2 {limit}"/>
      <inertial pos="{reach} 0 0" mass="{mass}" diaginertia="{inertia} {inertia} {inertia}"/>
      <site name="tip" pos="1 0 0"/>
    </body>
  </worldbody>
  <actuator>
    <general joint="hinge" gear="{gear}" gainprm="{gain}" ctrlrange="-1 {most}"
             forcerange="-9 {force}" biastype="{bias}" biasprm="0 {kp} 0"/>
  </actuator>
</mujoco>
"""
DEFAULTS = {
    **{"timestep": 0.01, "gravity": -9, "viscosity": 0, "height": 1, "damping": 0.1},
    **{"armature": 0.1, "stiffness": 0, "limit": 2, "reach": 0.5, "mass": 1, "inertia": 0.1},
    **{"gear": 1, "gain": 1, "most": 1, "force": 9, "bias": "none", "kp": 0},
}


class Arm(brax.envs.PipelineEnv):
    """A user's env, which reads a field of MJX's data and adds to `pipeline_step`."""

    def __init__(self, changes=None):
        super().__init__(
            mjcf.loads(XML.format(**DEFAULTS)).tree_replace(changes or {}), n_frames=20
        )

    def pipeline_step(self, pipeline_state, action):
        return super().pipeline_step(pipeline_state, 2 * action)

    def reset(self, rng):
        data = self.pipeline_init(self.sys.init_q, jnp.zeros(1))
        zero = jnp.zeros(())
        return brax.envs.State(data, data.site_xpos[0], zero, zero, {"speed": zero})

    def step(self, state, action):
        data = self.pipeline_step(state.pipeline_state, action)
        state.metrics.update(speed=data.qvel[0])
        return state.replace(pipeline_state=data, obs=data.site_xpos[0], reward=data.q[0])


def test_a_state_names_its_sensors():
    env = Arm()
    sensor = '<sensor><jointpos name="angle" joint="hinge"/></sensor></mujoco>'
    env.sys = mjcf.loads(XML.format(**DEFAULTS).replace("</mujoco>", sensor))
    data = adapt(env, fields=["sensordata"]).pipeline_init(np.array([0.25]), np.zeros(1))
    assert data.sensor("angle") == 0.25


@pytest.mark.slow
def test_the_command_names_our_engine_and_not_braxs(monkeypatch, capsys):
    monkeypatch.setitem(envs._tools.registry._ENVS, "arm", lambda: adapt(Arm(), "mujoco"))
    assert main(["run", "arm", "--envs", "2", "--steps", "1"]) == 0
    assert capsys.readouterr().out.split()[:2] == ["engine", "mujoco"]


def arm_tip(**changes):
    """Where MuJoCo puts the tip after one step under the action 0.5, in a model compiled so."""
    model = mujoco.MjModel.from_xml_string(XML.format(**DEFAULTS | changes))
    data = mujoco.MjData(model)
    data.ctrl = 1
    mujoco.mj_step(model, data, 20)
    return data.site_xpos[0]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_every_stock_env_takes_mujocos_step(name):
    env = adapt(brax.envs.get_environment(name), fields=["ctrl"])

    def one_step(key):
        before = env.reset(key)
        return before, env.step(before, jnp.full(env.action_size, 0.5))

    before, after = jax.jit(one_step)(KEY)
    model, data = env.sys.mj_model, mujoco.MjData(env.sys.mj_model)
    data.qpos, data.qvel = before.pipeline_state.q, before.pipeline_state.qd
    data.qacc_warmstart, data.ctrl = before.pipeline_state.qacc_warmstart, after.pipeline_state.ctrl
    mujoco.mj_step(model, data, round(float(env.dt) / model.opt.timestep))
    np.testing.assert_allclose(after.pipeline_state.q, data.qpos, atol=1e-6)
    np.testing.assert_allclose(after.pipeline_state.x.pos, data.xpos[1:], atol=1e-6)
    assert type(after) is brax.envs.State and np.isfinite(after.obs).all() and data.ctrl.all()


def test_the_users_env_and_state_are_left_alone():
    env = brax.envs.training.EpisodeWrapper(Arm(), 5, 1)
    bare, attributes = env.env, dict(vars(env.env))
    adapted = adapt(env)
    assert env.env is bare and type(bare) is Arm
    assert vars(bare).keys() == attributes.keys()
    assert all(vars(bare)[name] is value for name, value in attributes.items())
    assert type(adapted) is type(env) and isinstance(adapted.unwrapped, Arm)
    state = adapted.unwrapped.reset(KEY)
    assert adapted.unwrapped.step(state, jnp.ones(1)).metrics["speed"] > 0
    assert state.metrics["speed"] == 0


@quick_with_jit
def test_the_users_own_code_runs_in_every_mode(mode):
    env = adapt(adapt(Arm()))
    state = mode(env.step)(mode(env.reset)(mode.key(0)), mode.values(np.full(1, 0.5)))
    np.testing.assert_allclose(state.obs, arm_tip(), atol=1e-6)


@pytest.mark.parametrize(
    ("field", "value", "compiled"),
    [
        ("opt.timestep", 0.02, {"timestep": 0.02}),
        ("opt.gravity", [0, 0, -3], {"gravity": -3}),
        ("gravity", [0, 0, -3], {"gravity": -3}),
        ("viscosity", 0.5, {"viscosity": 0.5}),
        ("body_mass", [0, 2], {"mass": 2}),
        ("link.inertia.mass", [2], {"mass": 2}),
        ("link.inertia.i", np.eye(3)[None], {"inertia": 1}),
        ("link.inertia.transform.pos", [[0.2, 0, 0]], {"reach": 0.2}),
        ("link.transform.pos", [[0, 0, 2]], {"height": 2}),
        ("dof.damping", [2], {"damping": 2}),
        ("dof.armature", [1], {"armature": 1}),
        ("dof.stiffness", [9], {"stiffness": 9}),
        ("dof.limit", ([-2], [0.1]), {"limit": 0.1}),
        ("actuator_gear", [[3, 0, 0, 0, 0, 0]], {"gear": 3}),
        ("actuator.gear", [3], {"gear": 3}),
        ("actuator.gain", [3], {"gain": 3}),
        ("actuator.bias_q", [-9], {"bias": "affine", "kp": -9}),
        ("actuator.ctrl_range", [[-1, 0.1]], {"most": 0.1}),
        ("actuator.force_range", [[-9, 0.1]], {"force": 0.1}),
    ],
)
def test_a_changed_sys_acts_as_a_model_compiled_so(field, value, compiled):
    value = jax.tree.map(np.float32, value, is_leaf=lambda x: isinstance(x, list))
    env = adapt(Arm({field: value}))
    data = env.pipeline_step(env.pipeline_init(np.zeros(1), np.zeros(1)), np.full(1, 0.5))
    np.testing.assert_allclose(data.site_xpos[0], arm_tip(**compiled), atol=1e-6)
    assert np.abs(arm_tip(**compiled) - arm_tip()).max() > 1e-3


def randomizing(field, values):
    def randomization_fn(sys):
        in_axes = jax.tree.map(lambda _: None, sys).tree_replace({field: 0})
        return sys.tree_replace({field: jnp.array(values)}), in_axes

    return randomization_fn


@pytest.mark.parametrize(
    ("library", "field", "values", "name"),
    [
        (wrappers, "body_mass", [[0, 1.0], [0, 2.0]], "mass"),
        (brax.envs.training, "actuator.gear", [[1.0], [2.0]], "gear"),
    ],
)
def test_a_randomization_fn_varies_the_adapted_env(library, field, values, name):
    env = adapt(Arm({"opt.timestep": 0.02}))
    batch = library.wrap(env, randomization_fn=randomizing(field, values))
    run = jax.jit(lambda keys: batch.step(batch.reset(keys), jnp.full((2, 1), 0.5)))
    expected = [arm_tip(timestep=0.02, **{name: value}) for value in (1, 2)]
    np.testing.assert_allclose(run(jax.random.split(KEY)).obs, expected, atol=1e-6)


def test_randomize_wrapper_draws_a_model_for_the_adapted_env():
    def sample(sys, key):
        return sys.tree_replace({"dof.damping": jax.random.uniform(key, (1,))})

    env = wrappers.RandomizeWrapper(adapt(Arm()), sample)
    state = jax.jit(lambda key: env.step(env.reset(key), jnp.full(1, 0.5)))(KEY)
    expected = arm_tip(damping=state.info["sys"].dof.damping[0])
    np.testing.assert_allclose(state.obs, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("field", "values"), [("opt.timestep", [0.01, 0.02]), ("vel_damping", [0.1, 0.2])]
)
def test_a_field_that_cannot_vary_is_refused_by_name(field, values):
    batch = wrappers.wrap(adapt(Arm()), randomization_fn=randomizing(field, values))
    with pytest.raises(ValueError, match=field):
        jax.jit(batch.reset)(jax.random.split(KEY))


@pytest.mark.slow
def test_gradients_pass_through_the_users_code(x64):
    env = adapt(Arm())
    height = jax.jit(jax.grad(lambda action: env.step(env.reset(KEY), action).obs[2]))
    # The action is doubled and then geared, so 0.25 + h acts as 0.5 under a gear of 0.5 + 2h.
    expected = (arm_tip(gear=0.5 + 2e-5)[2] - arm_tip(gear=0.5 - 2e-5)[2]) / 2e-5
    np.testing.assert_allclose(height(jnp.full(1, 0.25)), [expected], rtol=1e-5)


def test_orientations_are_matrices_as_on_mjx():
    env = adapt(Arm(), fields=["xmat", "ximat", "geom_xmat", "site_xmat", "cam_xmat"])
    data = env.pipeline_init(np.full(1, np.pi / 2), np.zeros(1))
    quarter_turn = [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]
    for matrix in (data.xmat[1], data.ximat[1], data.site_xmat[0]):
        np.testing.assert_allclose(matrix, quarter_turn, atol=1e-6)
    assert data.geom_xmat.shape == data.cam_xmat.shape == (0, 3, 3)
    np.testing.assert_array_equal(data.replace(xmat=2 * data.xmat).xmat, 2 * data.xmat)


def test_the_users_code_can_kick_the_state():
    class Kicked(Arm):
        def step(self, state, action):
            data = state.pipeline_state.tree_replace({"qvel": action})
            return state.replace(pipeline_state=data).tree_replace({"pipeline_state.qpos": -action})

    env = adapt(Kicked())
    data = env.step(env.reset(KEY), jnp.ones(1)).pipeline_state
    assert (data.q, data.qd) == (-1, 1)
    with pytest.raises(ValueError, match="Replace q and qd"):
        data.replace(x=data.x)


def test_a_nan_action_ends_the_episode():
    env = adapt(Arm())
    state = jax.jit(env.step)(env.reset(KEY), jnp.full(1, jnp.nan))
    assert state.done == state.info["diverged"] == 1 and np.isfinite(state.obs).all()


def test_braxs_viewer_takes_the_states():
    env = adapt(Arm())
    data = env.pipeline_init(np.zeros(1), np.zeros(1)).replace(qd=np.ones(1))
    assert json.loads(brax_json.dumps(env.sys, [data]))["states"]["x"][0]["pos"] == [[0, 0, 1]]


def test_bad_input_names_the_cause():
    class Solving(Arm):
        def step(self, state, action):
            return state.replace(reward=state.pipeline_state.efc_force.sum())

    for env in (envs.create("hopper"), brax.envs.create("fast")):
        with pytest.raises(TypeError, match="takes a brax PipelineEnv with a sys"):
            adapt(env)
    with pytest.raises(ValueError, match="Use backend='auto'"):
        adapt(Arm(), backend="spring")
    with pytest.raises(AttributeError, match="only the arrays of MjData"):
        adapt(Solving())
    with pytest.raises(ValueError, match=r"sys.dof.motion.ang has been changed"):
        adapt(Arm({"dof.motion.ang": jnp.array([[1.0, 0, 0]])}))
    with pytest.raises(ValueError, match="must be diagonal"):
        adapt(Arm({"link.inertia.i": jnp.ones((1, 3, 3))}))
    env = adapt(Arm())
    state = env.reset(jp.random.PRNGKey(0))
    with pytest.raises(AttributeError, match=r"adapt\(env, fields=\['cinert'\]\)"):
        _ = state.pipeline_state.cinert
    with pytest.raises(ValueError, match=r"Arm takes an action of shape \(1,\), got \(4, 1\)"):
        env.step(state, jnp.zeros((4, 1)))


@pytest.mark.parametrize(
    "path",
    [
        "elasticity",
        "vel_damping",
        "ang_damping",
        "spring_mass_scale",
        "link.constraint_ang_damping",
    ],
)
def test_a_change_to_physics_that_mujoco_lacks_is_refused(path):
    env = Arm()
    env.sys = mjcf.loads(XML.format(**DEFAULTS).replace("<site", '<geom size=".1"/><site'))
    adapted = adapt(env, "mujoco")
    env.sys = env.sys.tree_replace({path: operator.attrgetter(path)(env.sys) + 0.5})
    with pytest.raises(ValueError, match=f"sys.{path} has been changed"):
        adapt(env, "mujoco")
    with pytest.raises(ValueError, match=f"sys.{path} has been changed"):
        adapted.sys = env.sys
        adapted.reset(KEY)


def test_a_bounce_that_the_model_file_asks_of_brax_is_refused():
    custom = '<geom size=".1"/></worldbody><custom><numeric name="elasticity" data="1"/></custom>'
    env, sys = Arm(), mjcf.loads(XML.format(**DEFAULTS).replace("</worldbody>", custom))
    brax.envs.PipelineEnv.__init__(env, sys, "spring")
    with pytest.raises(ValueError, match=r"bounces by sys\.elasticity"):
        adapt(env, "mujoco")


def test_a_fluid_is_turned_off_by_its_viscosity():
    env = Arm()
    env.sys = mjcf.loads(XML.format(**DEFAULTS | {"viscosity": 9})).replace(enable_fluid=False)
    with pytest.raises(ValueError, match="enable_fluid has been turned off"):
        adapt(env, "mujoco")
    env.sys = env.sys.tree_replace({"opt.viscosity": 0.0})
    got, expected = (x.step(x.reset(KEY), jnp.ones(1)).obs for x in map(adapt, (env, Arm())))
    np.testing.assert_array_equal(got, expected)


def test_the_advice_for_missing_contacts_works():
    env = brax.envs.get_environment("inverted_pendulum")
    with pytest.raises(AttributeError, match=r"adapt\(env, fields=\['contact'\]\)"):
        _ = adapt(env).pipeline_init(np.zeros(2), np.zeros(2)).contact
    data = adapt(env, fields=["contact"]).pipeline_init(np.zeros(2), np.zeros(2))
    assert data.contact.pos.shape == (0, 3)
