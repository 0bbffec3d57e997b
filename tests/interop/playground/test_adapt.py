"""A user's MuJoCo Playground env on our engines."""

import copy
import functools
import io
import pdb
import pickle
import threading

import cloudpickle
import jax
import jax.numpy as jnp
import mujoco
import mujoco_playground
import numpy as np
import pytest
from mujoco import mjx
from mujoco_playground import wrapper
from mujoco_playground._src import mjx_env

import jumpylite as jp
from jumpylite import envs, physics, wrappers
from jumpylite.interop import brax
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from jumpylite.interop.playground import adapt
from jumpylite.rollouts import find_first, mlp_policy, random_policy, replay_policy, rollout
from tests.interop.playground.slider import XML, Slider, with_masses
from tests.modes import configured, tiers

KEY = jax.random.PRNGKey(0)
KEYS = jax.random.split(KEY, 2)
ACTION = np.array([0.5, -0.3], np.float32)


@pytest.fixture(scope="module")
def env():
    return adapt(Slider())


def in_mujoco(start, steps, **changes):
    """`qpos` after some of `Slider`'s steps from the positions `start`, in plain MuJoCo."""
    mj = mujoco.MjModel.from_xml_string(XML)
    if "mass" in changes:
        mj.body_mass[2] = changes["mass"]
        mujoco.mj_setConst(mj, mujoco.MjData(mj))
    mj.opt.gravity[2] = changes.get("gravity", -9.81)
    mj.opt.viscosity = changes.get("viscosity", 0)
    data = mujoco.MjData(mj)
    data.qpos, data.ctrl, data.xfrc_applied[2, 0] = start, ACTION, changes.get("push", 0)
    for _ in range(steps):
        mujoco.mj_step(mj, data, 4)
        data.xfrc_applied[2, 0] = 3
    return data.qpos


def assert_follows_mujoco(env, **changes):
    start = jax.jit(env.reset)(KEY)
    state = jax.jit(env.step)(jax.jit(env.step)(start, ACTION), ACTION)
    np.testing.assert_allclose(state.data.qpos, in_mujoco(start.data.qpos, 2, **changes), atol=1e-6)


@pytest.mark.parametrize("backend", ["auto", "mujoco"])
def test_the_copy_has_the_users_class_and_mujocos_results(backend):
    env = adapt(Slider(), backend)
    assert isinstance(env, Slider) and type(env).__name__ == "Slider"
    assert env.observation_size == {"state": (10,), "privileged_state": (5,)}
    assert_follows_mujoco(env)


def test_reset_to_starts_at_the_pose_through_any_wrapper(env):
    poses = np.array([[0.3, 0.2], [-1.0, 0.1]], np.float32)
    state = jax.jit(wrappers.wrap(env).reset_to)(KEYS, poses, np.ones(2))
    np.testing.assert_array_equal(state.obs["state"][:, :4], np.hstack([poses, np.ones((2, 2))]))
    np.testing.assert_allclose(state.data.xpos[:, 2, 0], poses[:, 0])
    np.testing.assert_array_equal(state.data.mocap_pos[:, 0, 1], 0.5)
    with pytest.raises(ValueError, match=r"qpos must have shape \(2,\)"):
        jax.eval_shape(env.reset_to, KEY, np.zeros(3), np.zeros(2))


def test_reset_to_does_not_skip_playgrounds_own_wrappers(env):
    outer = wrapper.wrap_for_brax_training(env)
    state = jax.jit(outer.reset_to)(KEYS, np.full(2, 0.25), np.ones(2))
    first = state.info["AutoResetWrapper_first_obs"]["state"]
    np.testing.assert_array_equal(first[:, :4], [[0.25, 0.25, 1, 1]] * 2)


def test_reset_to_refuses_a_reset_that_observes_the_pose_that_it_drew():
    class Hasty(Slider):
        def reset(self, rng):
            drawn = mjx_env.make_data(self.mj_model, qpos=jax.random.uniform(rng, (2,)), impl="jax")
            data, zero = mjx.forward(self.mjx_model, drawn), jnp.zeros(())
            return mjx_env.State(data, self.observe(drawn), zero, zero, {}, {"level": zero})

    with pytest.raises(NotImplementedError, match=r"Hasty\.reset also uses the pose that it drew"):
        jax.eval_shape(adapt(Hasty()).reset_to, KEY, np.zeros(2), np.zeros(2))


def test_reset_to_refuses_a_reset_that_would_leave_the_pose():
    class Settling(Slider):
        def reset(self, rng):
            state = super().reset(rng)
            return state.replace(data=mjx.step(self.mjx_model, state.data))

    with pytest.raises(NotImplementedError, match=r"Settling\.reset calls forward and step"):
        jax.eval_shape(adapt(Settling()).reset_to, KEY, np.zeros(2), np.zeros(2))


@pytest.mark.slow
def test_a_step_agrees_with_the_original_which_stays_on_mjx():
    original = Slider()
    before = dict(vars(original))
    env = adapt(original)
    ours = jax.jit(env.step)
    start = jax.jit(env.reset)(KEY)
    assert vars(original).keys() == before.keys() and type(original) is Slider
    assert all(vars(original)[name] is value for name, value in before.items())

    # The original steps MJX's own data, with the same inputs.
    data = mjx.make_data(original.mj_model, impl="jax")
    state = start.replace(data=data.replace(qpos=start.data.qpos, mocap_pos=start.data.mocap_pos))
    theirs = jax.jit(original.step)
    for _ in range(4):
        got, state = ours(state, ACTION), theirs(state, ACTION)
        assert isinstance(state.data, mjx.Data) and not isinstance(got.data, mjx.Data)
        for name in ("qpos", "qvel", "time", "ctrl", "site_xmat", "xpos", "xfrc_applied"):
            want = getattr(state.data, name)
            np.testing.assert_allclose(getattr(got.data, name), want, atol=1e-4, err_msg=name)
        for name, want in state.obs.items():
            np.testing.assert_allclose(got.obs[name], want, atol=2e-3, rtol=1e-3, err_msg=name)
        np.testing.assert_allclose(got.reward, state.reward, atol=1e-5)


def test_other_threads_and_other_models_get_mjx_during_a_step():
    def functions():
        return mjx.make_data, mjx.forward, mjx.step, mjx_env.step, jax.random.split

    other = mujoco.MjModel.from_xml_string(XML.replace("foot", "toe"))
    usual, seen = functions(), []

    class Watching(Slider):
        def reward(self, data):
            thread = threading.Thread(target=lambda: seen.append(functions()))
            thread.start()
            thread.join()
            assert isinstance(mjx.make_data(other, impl="jax"), mjx.Data)
            if len(seen) > 1:
                raise KeyboardInterrupt
            return super().reward(data)

    env = adapt(Watching(), "mujoco")
    with pytest.raises(KeyboardInterrupt):
        jax.eval_shape(lambda: env.step(env.reset(KEY), ACTION))
    assert seen == [usual, usual] and functions() == usual
    assert cloudpickle.loads(cloudpickle.dumps(mjx)) is mjx


SETTINGS = [("jax_enable_x64", x) for x in (False, True)] + [("jax_threefry_partitionable", False)]


@pytest.mark.parametrize(("setting", "value"), tiers(SETTINGS, quick=SETTINGS[:1]))
def test_the_envs_random_numbers_are_jaxs(setting, value):
    def draws(key):
        keys = jax.random.split(key, num=5)
        return [
            jax.random.uniform(jax.random.key(3)),
            keys,
            jax.random.key_data(jax.random.split(typed := jax.random.wrap_key_data(key), 3)),
            jax.random.normal(jax.random.split(typed)[1], (2,)),
            jax.random.uniform(key=keys[0], shape=(2, 3)),
            jax.random.normal(keys[1], (3,)),
            jax.random.exponential(keys[2]),
            jax.random.bernoulli(keys[3], 0.5, (9,)),
            jax.random.randint(keys[4], (4,), 0, 1000),
        ]

    class Drawing(Slider):
        def reset(self, rng):
            return super().reset(rng).replace(obs=draws(rng))

    with configured(setting, value):
        env = adapt(Drawing(), "mujoco")
        ours = jax.jit(jax.vmap(lambda key: env.reset(key).obs))(KEYS)
        jax.tree.map(np.testing.assert_array_equal, ours, jax.jit(jax.vmap(draws))(KEYS))


def test_pdb_stops_in_an_eager_step_with_concrete_values(env):
    state = env.reset(jp.random.PRNGKey(0))
    script = "break Slider.reward\ncontinue\np 'time', round(float(data.time), 3)\ncontinue\n"
    output = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO(script), stdout=output, nosigint=True, readrc=False)
    debugger.use_rawinput = False
    try:
        debugger.run("env.step(state, ACTION)", globals(), {"env": env, "state": state})
    finally:
        debugger.clear_all_breaks()
    assert "('time', 0.04)" in output.getvalue()
    assert state.info["level"] == 0  # The env's own step adds to it in place.


def test_data_holds_only_what_the_env_uses_or_is_asked_for(env):
    data = env.reset(KEY).data
    assert data.site_xmat.shape == (1, 3, 3) and data.act.shape == (0,)
    np.testing.assert_array_equal(data.sensor("shock"), data.sensordata[3:])
    np.testing.assert_array_equal(data.xpos[1], [1, 0.5, 1])
    for use in (lambda: data.geom_xpos, lambda: data.replace(geom_xpos=0)):
        with pytest.raises(AttributeError, match=r"adapt\(env, fields=\['geom_xpos'\]\)"):
            use()
    more = jax.eval_shape(adapt(env, "mujoco", fields=["geom_xmat"]).reset, KEY).data
    assert jax.eval_shape(lambda data: data.geom_xmat, more).shape == (4, 3, 3)


def test_new_data_is_mjxs():
    class Unforwarded(Slider):
        def reset(self, rng):
            data = mjx.make_data(self.mjx_model)
            return super().reset(rng).replace(data=data)

    ours = adapt(Unforwarded(), "mujoco").reset(KEY).data
    theirs = mjx.make_data(Slider().mj_model, impl="jax")
    for name in ("qpos", "qvel", "ctrl", "mocap_pos", "mocap_quat", "xpos", "xquat", "site_xmat"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), err_msg=name)


def test_a_step_imported_by_name_is_redirected_too():
    class Importing(Slider):
        def step(self, state, action):
            data = mujoco_playground.step(model=self.mjx_model, data=state.data, action=action)
            data = mjx_env.step(model=self.mjx_model, data=data, action=action, n_substeps=3)
            return state.replace(data=data.replace(xfrc_applied=data.xfrc_applied.at[2, 0].set(3)))

    assert_follows_mujoco(adapt(Importing(), "mujoco"))


@pytest.mark.slow
def test_the_model_is_mjx_model_as_it_stands():
    original = Slider()
    original.mj_model.opt.viscosity = 50  # Too late for MJX.
    gravity = {"opt.gravity": jnp.array([0, 0, -2.0])}
    original._mjx_model = original.mjx_model.tree_replace(gravity)
    env = adapt(original, "mujoco")
    assert_follows_mujoco(env, gravity=-2)
    env.sys = env.sys.tree_replace({"opt.viscosity": 5.0})
    assert_follows_mujoco(env, gravity=-2, viscosity=5)
    assert_follows_mujoco(pickle.loads(pickle.dumps(env)), gravity=-2, viscosity=5)


@pytest.mark.parametrize("wrap", [wrapper.wrap_for_brax_training, wrappers.wrap])
@pytest.mark.parametrize("order", ["adapt first", "wrap first"])
def test_a_domain_randomizer_reaches_the_physics_and_the_envs_code(env, wrap, order):
    wrapped = functools.partial(wrap, randomization_fn=lambda m: with_masses(m, [1.0, 5.0]))
    if order == "wrap first" and wrap is wrappers.wrap:
        with pytest.raises(TypeError, match=r"interop\.playground\.adapt"):
            wrapped(Slider())
        return
    batch = wrapped(env) if order == "adapt first" else adapt(wrapped(Slider()))
    start = jax.jit(batch.reset)(KEYS)
    state = jax.jit(batch.step)(start, np.stack([ACTION] * 2))
    for member, mass in enumerate([1, 5]):
        want = in_mujoco(start.data.qpos[member], 1, mass=mass)
        np.testing.assert_allclose(state.data[member].qpos, want, atol=1e-6)
        assert state.obs["privileged_state"][member, 0] == mass
    assert env.mjx_model.body_mass[2] == env.sys.body("cart").mass == 2


def test_a_loose_cubes_centre_of_mass_can_be_randomized(tmp_path):
    cube = '<body pos="2 0 1"><freejoint/><geom type="box" size=".1 .2 .3"/></body></worldbody>'
    original = Slider(xml := XML.replace("</worldbody>", cube))
    original.xml_path, original._model_assets = tmp_path / "cube.xml", {}
    original.xml_path.write_text(xml)
    sys = adapt(original, "mujoco").sys
    sys = sys.tree_replace({"body_ipos": sys.body_ipos.at[4, 0].set(0.05)})
    state = physics.step(
        sys, physics.init(sys, sys.qpos0, np.ones(8), backend="mujoco"), ACTION, 9, "mujoco"
    )

    spec = mujoco.MjSpec.from_string(xml)
    spec.bodies[4].simple = False
    mj = spec.compile()
    mj.body_ipos[4, 0] = 0.05
    data = mujoco.MjData(mj)
    mujoco.mj_setConst(mj, data)
    data.qvel, data.ctrl = 1, ACTION
    mujoco.mj_step(mj, data, 9)
    np.testing.assert_allclose(state.qpos, data.qpos, atol=1e-6)


@pytest.mark.parametrize("random", [jp.random, jax.random], ids=["numpy", "jax"])
def test_a_model_for_each_episode(env, random):
    def sample(sys, key):
        mass = jp.random.uniform(key, minval=3, maxval=9)
        return sys.tree_replace({"body_mass": sys.body_mass.at[2].set(mass)})

    drawing = wrappers.RandomizeWrapper(env, sample)
    start = drawing.reset(random.PRNGKey(0))
    state, mass = drawing.step(start, ACTION), start.info["sys"].body_mass[2]
    np.testing.assert_allclose(state.data.qpos, in_mujoco(start.data.qpos, 1, mass=mass), atol=1e-6)
    assert 3 < state.obs["privileged_state"][0] == mass


@pytest.mark.slow
def test_wrap_keeps_a_curriculum_when_told(env):
    def levels(**keep):
        batch = wrappers.wrap(env, episode_length=2, **keep)
        run = rollout(batch, random_policy(batch), KEYS, 5, keep_states=True)
        return run.states.info["level"][:, 0].tolist()

    assert levels(keep=["level"]) == [0, 1, 2, 3, 4]
    assert levels() == [0, 1, 0, 1, 0]


@pytest.mark.slow
def test_find_first_hands_over_the_step_that_diverges(env):
    batch = wrappers.wrap(env, randomization_fn=lambda m: with_masses(m, [1.0, 5.0]))
    moment = find_first(batch, replay_policy([ACTION, ACTION * np.nan]), KEYS, 3)
    assert (moment.step, moment.member) == (1, 0)
    again = moment.env.step(moment.state, moment.action)
    assert again.done == again.info["diverged"] == 1
    sound = moment.env.step(moment.state, ACTION)
    assert sound.done == 0 and sound.obs["privileged_state"][0] == 1


@pytest.mark.slow
def test_gymnasium(env):
    single, vector = GymEnv(env, "rgb_array", width=32, height=24), GymVectorEnv(env, 2)
    start, _ = single.reset(seed=0)
    obs = single.step(ACTION)[0]
    assert obs in single.observation_space and single.render().shape == (24, 32, 3)
    np.testing.assert_allclose(obs["state"][:2], in_mujoco(start["state"][:2], 1), atol=1e-6)
    single.set_state([0.3, 0.2], [0.0, 0.0])
    moved = single.step(ACTION)[0]["state"][:2]  # Its clock goes on, so this step has the push.
    np.testing.assert_allclose(moved, in_mujoco([0.3, 0.2], 1, push=3), atol=1e-6)
    starts, _ = vector.reset(seed=0)
    obs = vector.step(np.stack([ACTION] * 2))[0]
    np.testing.assert_allclose(obs["state"][1, :2], in_mujoco(starts["state"][1, :2], 1), atol=1e-6)


@pytest.mark.slow
def test_render_draws_what_playground_does_and_takes_a_rollout(env):
    batch = wrappers.VmapWrapper(env, 2)
    policy = mlp_policy(batch, KEY, hidden=(), obs_key="state")
    states = rollout(batch, policy, KEY, 2, keep_states=True).states
    listed = [jax.tree.map(lambda x, t=t: x[t, 1], states) for t in range(2)]
    theirs = Slider().render(listed, 48, 64, "side")
    assert np.ptp(theirs) > 100
    np.testing.assert_array_equal(batch.render(states, 48, 64, "side", member=1), theirs)
    np.testing.assert_array_equal(env.render(listed, 48, 64, "side"), theirs)
    hidden = mujoco.MjvOption()
    hidden.geomgroup[:] = 0
    assert not np.any(env.render(listed, 48, 64, "side", hidden))


def test_a_registered_env_has_its_configs_time_limit(monkeypatch):
    monkeypatch.setitem(envs._tools.registry._ENVS, "slider", lambda: adapt(Slider(), "mujoco"))
    made = envs.create("slider")
    assert (made.episode_length, made.backend) == (7, "mujoco")


def test_what_cannot_be_adapted_is_named(env):
    class Early(Slider):
        def observe(self, data, forward=mjx.forward):
            return super().observe(forward(self.mjx_model, data))

    seeing, sticky = Slider(), Slider(XML.replace("<option", '<option noslip_iterations="1"'))
    with seeing._config.unlocked():
        seeing._config.vision = True
    for call, error, text in [
        (lambda: adapt(envs.create("pendulum")), TypeError, "got a Pendulum"),
        (lambda: brax.adapt(Slider()), TypeError, r"interop\.playground\.adapt"),
        (lambda: adapt(Slider(), "warp"), ValueError, "backend must be one of"),
        (lambda: adapt(sticky, "analytic"), ValueError, "cannot run"),
        (lambda: adapt(Slider(), fields=["site_pos"]), ValueError, "site_xpos"),
        (lambda: adapt(seeing), ValueError, "vision"),
        (lambda: adapt(Early()), AttributeError, "full names"),
        (lambda: setattr(env, "sys", env.mjx_model), TypeError, r"physics\.System"),
    ]:
        with pytest.raises(error, match=text):
            call()


class WithHelpers(Slider):
    """Its reset is a jitted function that it keeps, and its step a method that it keeps."""

    def __init__(self):
        super().__init__()
        self._start, self._advance = jax.jit(Slider().reset), super().step

    def reset(self, rng):
        return self._start(rng)

    def step(self, state, action):
        return self._advance(state, action)


@pytest.mark.slow
def test_a_function_that_the_env_jits_has_a_trace_for_each_physics():
    original = WithHelpers()
    env = adapt(original)
    assert_follows_mujoco(env)
    np.testing.assert_array_equal(
        env.reset(KEY).obs["state"], adapt(Slider()).reset(KEY).obs["state"]
    )
    assert isinstance(jax.eval_shape(original.reset, KEY).data, mjx.Data)


def test_a_method_that_the_env_keeps_sees_the_model_of_each_copy():
    env = copy.copy(adapt(WithHelpers()))
    env.sys = env.sys.tree_replace({"opt.gravity": np.array([0, 0, -1.0])})
    assert_follows_mujoco(env, gravity=-1.0)


def test_the_envs_code_sees_a_change_to_a_field_that_cannot_vary():
    env = adapt(Slider())
    limits = {"actuator_ctrlrange": np.full((2, 2), [-3, 3]), "actuator_ctrllimited": [True] * 2}
    env.sys = env.sys.tree_replace({**limits, "opt.iterations": 7})
    np.testing.assert_array_equal(env.mjx_model.actuator_ctrlrange, [[-3, 3]] * 2)
    assert env.mjx_model.opt.iterations == 7
    with pytest.raises(ValueError, match="sim_dt"):
        env.sys = env.sys.tree_replace({"opt.timestep": 0.001})
