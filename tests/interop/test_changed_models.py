"""A changed model reaches all that an adapted env of brax or Playground computes or draws."""

import operator

import brax.envs
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from brax.io import mjcf
from mujoco import mjx
from mujoco_playground import wrapper
from mujoco_playground._src import mjx_env
from numpy.testing import assert_allclose, assert_array_equal

from jumpylite import physics, wrappers
from jumpylite._env.states import physics_of
from jumpylite.interop import brax as our_brax
from jumpylite.interop import playground
from tests.envs.carts import WAYS, XML, batched, heavier, with_mass
from tests.interop.playground import slider
from tests.modes import tiers

KEY = jax.random.PRNGKey(0)
KEYS, PUSH = jax.random.split(KEY), jnp.ones(1)
ZERO = np.float32(0)


class BraxCart(brax.envs.PipelineEnv):
    def __init__(self, keep=WAYS["method"], xml=XML):
        super().__init__(mjcf.loads(xml), n_frames=5)
        self.kept, self.use = keep(self)

    def reset(self, rng):
        data = self.pipeline_init(jnp.zeros(1), jnp.zeros(1))
        return brax.envs.State(data, data.qd, ZERO, ZERO)

    def step(self, state, action):
        data = self.use(self.kept)(state.pipeline_state, action)
        return state.replace(pipeline_state=data, obs=data.qd)


class PlaygroundCart(slider.Slider):
    action_size = 1

    def __init__(self, keep=WAYS["method"], xml=XML):
        super().__init__(xml)
        self.kept, self.use = keep(self)

    def pipeline_step(self, data, action):
        return mjx_env.step(self.mjx_model, data, action, 5)

    def reset(self, rng):
        data = mjx_env.make_data(self.mj_model, impl="jax")
        return mjx_env.State(data, data.qvel, ZERO, ZERO, {}, {})

    def step(self, state, action):
        data = self.use(self.kept)(state.data, action)
        return state.replace(data=data, obs=data.qvel)


PEERS = {
    "brax": (BraxCart, our_brax.adapt, brax.envs.training.DomainRandomizationVmapWrapper),
    "playground": (PlaygroundCart, playground.adapt, wrapper.BraxDomainRandomizationVmapWrapper),
}


def adapted(peer, *args, **kwargs):
    make, adapt, _ = PEERS[peer]
    return adapt(make(*args, **kwargs), "mujoco")


def pushed(env, key=KEY, push=PUSH):
    return env.step(env.reset(key), push)


@pytest.mark.parametrize("peer", tiers(list(PEERS), quick=["playground"]))
def test_what_the_env_keeps_follows_every_change(peer):
    env = adapted(peer, WAYS["containers"])
    assert_allclose(pushed(env).obs, 0.01, rtol=1e-6)
    state = pushed(wrappers.RandomizeWrapper(env, heavier))
    assert_allclose(state.obs, 0.01 / state.info["sys"].body_mass[1], rtol=1e-6)
    batch = PEERS[peer][2](env, batched("body_mass", [[0, 2.0], [0, 4.0]]))
    assert_allclose(pushed(batch, KEYS, jnp.ones((2, 1))).obs, [[0.005], [0.0025]], rtol=1e-6)
    with pytest.raises(AttributeError, match="wrap that again"):
        batch.sys = with_mass(env.sys, 5)


@pytest.mark.parametrize(
    ("peer", "theirs"),
    [("brax", brax.envs.Wrapper), *(("playground", x.Wrapper) for x in (wrapper, brax.envs))],
)
def test_an_assignment_passes_their_wrappers_and_reaches_compiled_code(peer, theirs):
    env = theirs(brax.envs.training.EpisodeWrapper(adapted(peer), 9, 1))
    step, start = jax.jit(env.step), env.reset(KEY)
    step(start, PUSH)
    env.sys = with_mass(env.sys, 5)
    assert_allclose(step(start, PUSH).obs, 0.002, rtol=1e-6)
    plain = theirs(PEERS[peer][0]())
    plain.sys = "its own"
    assert vars(plain)["sys"] == "its own"


def test_a_new_mjx_model_reaches_compiled_code():
    env = adapted("playground")
    step, start = jax.jit(env.step), env.reset(KEY)
    step(start, PUSH)
    env._mjx_model = with_mass(env.mjx_model, 5)
    assert_allclose(step(start, PUSH).obs, 0.002, rtol=1e-6)


def test_whole_numbers_in_an_mjx_model_are_a_change():
    env = adapted("playground", xml=XML.replace('type="slide"', 'type="slide" armature=".5"'))
    env._mjx_model = env.mjx_model.replace(dof_armature=jnp.zeros(1, int))
    assert_allclose(pushed(env).obs, 0.01, rtol=1e-6)


@pytest.mark.parametrize("peer", PEERS)
def test_a_field_that_a_shared_jitted_function_reads_is_found_for_each_env(peer):
    make, adapt, _ = PEERS[peer]
    read = jax.jit(lambda data: data.actuator_force[0])

    class Measuring(make):
        def step(self, state, action):
            state = super().step(state, action)
            return state.replace(reward=read(physics_of(state)))

    for _ in range(2):
        assert pushed(adapt(Measuring(), "mujoco")).reward == 1


def test_the_envs_code_reads_an_assigned_model_under_every_name():
    env = adapted("playground")
    env.sys = with_mass(env.sys, 5).tree_replace({"opt.disableactuator": 2})
    mj = mujoco.MjModel.from_xml_string(XML)
    mj.body_mass[1] = 5
    mujoco.mj_setConst(mj, mujoco.MjData(mj))
    for model in (env.mj_model, env.mjx_model):
        for name in ("body_mass", "body_subtreemass", "dof_invweight0"):
            assert_allclose(getattr(model, name), getattr(mj, name), rtol=1e-6, err_msg=name)
    assert env.mjx_model.opt._impl.disableactuator == 2


def test_the_envs_code_reads_the_total_of_the_drawn_masses():
    class Weighing(PlaygroundCart):
        def reset(self, rng):
            return super().reset(rng).replace(reward=self.mjx_model.body_subtreemass[0])

    env = wrappers.RandomizeWrapper(playground.adapt(Weighing(), "mujoco"), heavier)
    state = jax.jit(env.reset)(KEY)
    assert_allclose(state.reward, state.info["sys"].body_mass[1])


@pytest.mark.parametrize("peer", PEERS)
def test_the_envs_code_reads_the_total_of_the_masses_that_its_library_drew(peer):
    make, adapt, randomized = PEERS[peer]

    class Weighing(make):
        def reset(self, rng):
            model = self.sys if peer == "brax" else self.mjx_model
            return super().reset(rng).replace(reward=model.body_subtreemass[0])

    env = adapt(Weighing(), "mujoco")
    batch = randomized(env, batched("body_mass", [[0, 2.0], [0, 4.0]]))
    assert_allclose(jax.jit(batch.reset)(KEYS).reward, [2, 4])
    assert env.reset(KEY).reward == 1


ARM = """<mujoco><compiler angle="radian"/><option gravity="0 0 -{0}" density="{0}"/><worldbody>
  <body pos="0 0 5"><freejoint/><geom size=".1"/>
    <body pos="{0} 0 0"><inertial pos="0 {0} 0" mass="{0}" diaginertia="{0} 3 3"/>
      <joint name="a" range="-1 {0}" armature="{0}" damping="{0}" stiffness="{0}"/></body>
  </body></worldbody>
  <actuator><general joint="a" gear="{0}" gainprm="{0}" biastype="affine" biasprm="0 -1{0} -{0}"
    ctrlrange="-1 {0}" forcerange="-{0} 1"/></actuator></mujoco>"""
MUJOCOS = """body_mass body_inertia body_ipos body_pos dof_armature dof_damping jnt_stiffness
    jnt_range actuator_gear actuator_gainprm actuator_biasprm actuator_forcerange opt.gravity"""
BRAXS = """link.inertia.mass link.inertia.i link.inertia.transform.pos link.transform.pos
    dof.armature dof.damping dof.stiffness dof.limit actuator.gear actuator.gain actuator.bias_q
    actuator.bias_qd actuator.force_range gravity"""


class Reading(brax.envs.PipelineEnv):
    """Its `info` has the fields of its model with these names."""

    def __init__(self, names):
        super().__init__(mjcf.loads(ARM.format(2)))
        self.names = names

    def reset(self, rng):
        read = {name: operator.attrgetter(name)(self.sys) for name in self.names}
        data = self.pipeline_init(self.sys.init_q, jnp.zeros(7))
        return brax.envs.State(data, data.qd, ZERO, ZERO, info={"read": read})

    def step(self, state, action):
        return state


@pytest.mark.parametrize("traced", tiers([False, True], quick=[True]))
@pytest.mark.parametrize(("given", "read"), [(MUJOCOS, BRAXS), (BRAXS, MUJOCOS)], ids=["to", "fro"])
def test_a_brax_envs_code_reads_a_change_under_its_other_name(given, read, traced):
    if not traced:
        extra = ["actuator_ctrlrange opt.density", "actuator.ctrl_range density"]
        given, read = (f"{x} {extra[x is BRAXS]}" for x in (given, read))
        read += " dof_invweight0"
    env, other = our_brax.adapt(Reading(read.split()), "mujoco"), mjcf.loads(ARM.format(4))

    def reads(changes):
        env.sys = env.sys.tree_replace(changes)
        return env.reset(KEY).info["read"]

    changes = {name: operator.attrgetter(name)(other) for name in given.split()}
    for name, value in (jax.jit(reads) if traced else reads)(changes).items():
        expected = np.asarray(operator.attrgetter(name)(other))
        rows = np.s_[1:] if name == "jnt_range" else ...  # But for the free body.
        assert_allclose(np.asarray(value)[rows], expected[rows], rtol=1e-5, err_msg=name)


def test_a_brax_env_may_change_its_own_model_again_and_again():
    class Growing(BraxCart):
        def reset(self, rng):
            self.sys = self.sys.tree_replace({"link.inertia.mass": np.full(1, self.mass)})
            return super().reset(rng)

    cart = Growing()
    cart.mass = 1.0
    env = our_brax.adapt(cart, "mujoco")
    for env.mass in (2.0, 4.0, 5.0):
        assert_allclose(pushed(env).obs, 0.01 / env.mass, rtol=1e-6)


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.slow
def test_contacts_that_the_env_switched_on_in_its_compiled_model_act(peer):
    wall = '<geom pos=".15 0 0" size=".1"/></worldbody>'
    xml = XML.replace("</worldbody>", wall)
    mj = mujoco.MjModel.from_xml_string(
        xml.replace('mass="1"', 'mass="1" contype="0" conaffinity="0"')
    )
    mj.geom_conaffinity[1] = 1
    env = PEERS[peer][0](xml=xml)
    expected = pushed(PEERS[peer][1](env, "mujoco")).obs
    if peer == "brax":
        env.sys = mjcf.load_model(mj)
    else:
        env._mj_model, env._mjx_model = mj, mjx.put_model(mj, impl="jax")
    assert expected < 0
    assert_allclose(pushed(PEERS[peer][1](env, "mujoco")).obs, expected, rtol=1e-6)


def test_a_brax_env_takes_no_model_of_ours():
    with pytest.raises(TypeError, match="BraxCart reads a sys of brax's"):
        adapted("brax").sys = physics.load(XML)


def test_the_physics_says_what_to_do_with_a_brax_sys():
    sys = adapted("brax").sys
    with pytest.raises(TypeError, match=r"got a brax\.base\.System.*physics\.load\(sys\.mj_model"):
        physics.obstacles(sys)
    assert physics.obstacles(physics.load(sys.mj_model))["mujoco"] is None


@pytest.mark.parametrize("model", ["mj_model", "mjx_model"])
def test_new_data_starts_where_the_drawn_model_does(model):
    class Unposed(slider.Slider):
        def reset(self, rng):
            return super().reset(rng).replace(data=mjx.make_data(getattr(self, model), impl="jax"))

    def sample(sys, key):
        shift = jax.random.uniform(key, minval=1, maxval=2)
        places = sys.body_pos.at[1, 0].add(shift)
        return sys.tree_replace({"qpos0": sys.qpos0 + shift, "body_pos": places})

    env = wrappers.RandomizeWrapper(playground.adapt(Unposed(), "mujoco"), sample)
    state = jax.jit(env.reset)(KEY)
    assert_array_equal(state.data.qpos, state.info["sys"].qpos0)
    assert_array_equal(state.data.mocap_pos[0], state.info["sys"].body_pos[1])


def test_what_the_env_set_on_its_model_survives_compiling_it_again(tmp_path):
    xml = XML.replace(
        "</worldbody>", '<body pos="2 0 1"><freejoint/><geom size=".1"/></body></worldbody>'
    )
    env = PlaygroundCart(xml=xml)
    env.xml_path, env._model_assets = tmp_path / "loose.xml", {}
    env.xml_path.write_text(xml)
    mj = env.mj_model
    mj.opt.timestep, mj.opt.disableactuator, mj.opt.o_margin, mj.opt.ccd_iterations = (
        0.003,
        1,
        0.1,
        7,
    )
    mj.light_diffuse, mj.vis.global_.fovy, mj.stat.extent, mj.dof_damping = 0.1, 20, 9, 0.1
    env._mjx_model = mjx.put_model(mj, impl="jax")
    ours = playground.adapt(env, "mujoco").sys.mj_model
    assert not ours.body_simple[2]
    assert ours.opt == mj.opt and ours.vis == mj.vis and ours.stat.extent == 9
    for name in ("light_diffuse", "dof_damping"):
        assert_array_equal(getattr(ours, name), getattr(mj, name))


def test_a_brax_sys_that_was_loaded_anew_is_simulated_whole():
    env = adapted("brax")
    env.sys = mjcf.loads(XML.replace("</body>", '<geom size=".2" mass="3"/></body>'))
    assert_allclose(pushed(env).obs, 0.01 / 4, rtol=1e-6)


def test_one_end_of_a_brax_range_leaves_the_other_open():
    env = adapted("brax", xml=XML.replace('type="slide"', 'type="slide" limited="false"'))
    env.sys = env.sys.tree_replace({"actuator.force_range": jnp.array([[-0.5, jnp.inf]])})
    assert_allclose([pushed(env).obs, pushed(env, push=-PUSH).obs], [[0.01], [-0.005]], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("peer", PEERS)
def test_pictures_show_the_changed_model(peer):
    style = {"scene_option": mujoco.MjvOption()} if peer == "playground" else {}
    view = {"height": 24, "width": 24, "camera": "above", **style}
    env, sizes = adapted(peer), jnp.array([[[0.25, 0, 0]], [[0.75, 0, 0]]])
    start = env.reset(KEY)
    plain = start if style else start.pipeline_state
    large = PEERS[peer][0](xml=XML.replace('size=".1"', 'size=".75"')).render([plain], **view)

    def assert_large(frames):
        assert np.abs(np.asarray(frames, int) - large).mean() < 0.5

    assert np.abs(np.asarray(env.render([plain], **view), int) - large).mean() > 2
    each = wrappers.RandomizeWrapper(
        env, lambda sys, key: sys.tree_replace({"geom_size": sizes[1] + 0 * key[0]})
    )
    assert_large(each.render([each.reset(KEY)], **view))
    ours = wrappers.DomainRandomizationVmapWrapper(env, batched("geom_size", sizes))
    assert_large(ours.render([ours.reset(KEYS)], member=1, **view))
    theirs = PEERS[peer][2](env, batched("geom_size", sizes))
    assert_large(theirs.render([jax.tree.map(lambda x: x[1], theirs.reset(KEYS))], **view))
    env.sys = env.sys.tree_replace({"geom_size": sizes[1]})
    assert_large(env.render([plain], **view))
    # Their users write colours to the MjModel.
    (env if style else env.sys).mj_model.geom_rgba[0] = [1, 0, 0, 1]
    red, green, _ = env.render([plain], **view)[0][12, 12]
    assert red > 100 > green
