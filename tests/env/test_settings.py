"""A setting acts, or raises: on a wrapped env, on a compiled one, and JAX's random ones."""

import dataclasses
import functools
from copy import deepcopy
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics, rollouts, wrappers
from jumpylite.envs._tools import registry
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from tests.envs.test_subclasses import Nested, both_backends
from tests.modes import configured
from tests.wrappers.counter import Counter, play, stack

KEY = jp.random.PRNGKey(0)


class Skipping(envs.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.frame_skip = 9


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frame_skip", 2),
        ("ctrl_cost_weight", 3.0),
        ("exclude_current_positions_from_observation", False),
        ("xml_file", "walker2d_v5.xml"),
        ("fields", ["cfrc_ext"]),
        ("episode_length", 1),
        ("action_repeat", 2),
        ("batch_size", 3),
    ],
)
def test_assigning_to_a_wrapped_env_is_like_making_it_so(name, value):
    def facts(env):
        state = env.reset(KEY)
        state = env.step(state, jp.ones((len(state.done), env.action_size)))
        return state, env.observation_size, env.action_range, env.dt

    env = envs.Wrapper(envs.create("hopper", batch_size=2))
    facts(env)
    setattr(env, name, value)
    expected = envs.create("hopper", **{"batch_size": 2, name: value})
    jax.tree.map(assert_array_equal, facts(env), facts(expected))


@pytest.mark.parametrize("order", ["EAV", "AEV", "VAE"])
@pytest.mark.parametrize(("old", "new"), [(2, 3), (5, 3)])
def test_a_new_time_limit_acts_on_the_episode_under_way(order, old, new):
    env, action = wrappers.EvalWrapper(stack(Counter(), order, old)), jp.zeros((2, 1))
    state, seen = env.step(env.reset(KEY), action), []
    env.episode_length = new
    for _ in range(5):
        state = env.step(state, action)
        seen.append((int(state.obs[0, 0]), int(state.done[0])))
    assert seen == [(2, 0), (0, 1), (1, 0), (2, 0), (0, 1)]
    assert_array_equal(state.info["eval_metrics"].episode_steps, 3)


def test_a_range_assigned_to_a_created_env_holds_without_its_wrappers():
    def rescaled(**options):
        env = envs.create("pendulum", **options)
        env.action_range = jp.full(1, -0.5), jp.full(1, 0.5)
        return wrappers.RescaleActionWrapper(env)

    plain, gym = envs.Pendulum(), GymEnv(rescaled())
    gym.reset(seed=0)
    expected = plain.step(plain.reset(KEY), jp.full(1, 0.5)).obs
    assert_allclose(gym.step(np.ones(1, "f"))[0], expected, rtol=1e-5)
    assert GymEnv(rescaled().env).action_space == gymnasium.spaces.Box(-0.5, 0.5)


def with_jitted_methods(env):
    env.reset, env.step = jax.jit(env.reset), jax.jit(env.step)
    return env


def test_a_batch_that_was_assigned_its_jitted_methods_restarts_and_takes_a_pose():
    env = with_jitted_methods(wrappers.wrap(Counter(), episode_length=1))
    state = env.step(env.reset(jax.random.split(jax.random.PRNGKey(0))), jp.zeros((2, 1)))
    assert state.done.all() and not state.obs.any()
    env = with_jitted_methods(envs.create("pendulum", batch_size=2))
    assert_array_equal(env.reset_to(KEY, jp.ones(1), jp.zeros(1)).pipeline_state.q, 1)


def test_a_randomization_gets_beneath_a_wrappers_jitted_methods():
    def heavier(sys, key):
        return sys.tree_replace({"body_mass": jp.random.uniform(key, minval=2, maxval=3) * mass})

    def pushed(env):
        env = wrappers.RandomizeWrapper(env, heavier)
        return env.step(env.reset(KEY), jp.ones(1)).obs

    plain = envs.create("inverted_pendulum")
    mass = plain.sys.body_mass
    assert_allclose(pushed(with_jitted_methods(envs.create("inverted_pendulum"))), pushed(plain))


def test_a_wrapper_keeps_what_its_constructor_assigns():
    env = Skipping(envs.create("hopper"))
    env.frame_skip, env.action_size, env.note = 7, 2, "mine"
    assert (env.unwrapped.frame_skip, env.unwrapped.action_size) == (4, 3)
    assert not hasattr(env.unwrapped, "note")


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("backend", "mujoco", AttributeError),
        ("dt", 0.1, AttributeError),
        ("frame_skip", 0, ValueError),
        ("episode_length", "5", ValueError),
        ("terminate_when_unhealthy", "false", ValueError),
    ],
)
def test_a_setting_that_cannot_act_raises(name, value, error):
    env = envs.create("hopper")
    before = getattr(env, name)
    with pytest.raises(error, match=name):
        setattr(env, name, value)
    assert getattr(env, name) == before


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "auto_reset"),
        ({}, "batch_size"),
        ({"batch_size": 2, "auto_reset": False}, "auto_reset"),
        ({"episode_length": None}, "episode_length"),
        ({"episode_length": None}, "action_repeat"),
        ({"episode_length": None, "auto_reset": False}, "episode_length"),
    ],
)
def test_what_create_fixed_cannot_be_assigned(options, name):
    made = envs.create("pendulum", **options)
    for env in (made, envs.Wrapper(made), wrappers.EvalWrapper(Skipping(made)), deepcopy(made)):
        with pytest.raises(AttributeError, match=rf"envs.create\(..., {name}="):
            setattr(env, name, 2)
        assert not hasattr(env, name)
    with pytest.warns(UserWarning, match="If it is Skipping's own attribute"):
        setattr(Skipping(made), name, 2)


def test_an_option_that_only_the_constructor_read_cannot_be_assigned(monkeypatch):
    def make(length=3, **more):
        return Counter(falls_at=length)

    monkeypatch.setitem(registry._ENVS, "mine", make)
    env = envs.create("mine", colour="red")
    for name in ("length", "colour"):
        with pytest.raises(AttributeError, match=f"{name} was fixed"):
            setattr(env, name, 2)
    env.falls_at = env.more = 1
    assert env.step(env.reset(KEY), jp.zeros(1)).done
    assert wrappers.VmapWrapper(env, 2).reset(KEY).done.shape == (2,)


def test_an_option_that_has_no_effect_warns_when_it_is_assigned():
    with pytest.warns(UserWarning, match="uph_cost_weight has no effect"):
        envs.create("humanoidstandup").uph_cost_weight = 2.0


def test_an_option_may_add_a_term_to_the_reward():
    class Paid(envs.InvertedPendulum):
        def rewards(self, data, action, report):
            return {"reward_noise": 1.0} if self.reset_noise_scale else {}

    env = Paid(reset_noise_scale=0.0)
    env.reset_noise_scale = 0.1
    assert env.reset(KEY).metrics.keys() == {"reward_noise"}


def test_models_that_were_drawn_once_refuse_a_new_sys():
    env = wrappers.wrap(envs.Hopper(), randomization_fn=lambda sys: (sys, None))
    with pytest.raises(AttributeError, match="wrap that again"):
        env.sys = env.sys.tree_replace({"opt.timestep": 0.001})


@pytest.fixture
def emptied(monkeypatch):
    calls = []
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(None))
    return calls


def test_compiled_code_is_kept_unless_a_traced_env_changes(emptied):
    class Counting(Nested):
        calls = 0

        def step(self, state, action):
            self.calls += 1
            return super().step(state, action)

    env, other = Counting(), envs.create("pendulum")
    for size in (1, 2):
        jax.eval_shape(wrappers.VmapWrapper(env, size).reset, KEY)
        jax.eval_shape(lambda action: env.step(env.reset(KEY), action), jp.zeros(3))
    other.g, env.sys, env.note = 5.0, env.sys, "new"
    assert env.calls == 2 and not emptied
    env.sys = env.sys.replace(body_mass=2 * env.sys.body_mass)
    assert emptied


class Paying(envs.Env):
    action_size, pay = 1, 1.0

    def reset(self, rng):
        return envs.State(None, self.pay + 0.0 * rng, 0.0, 0.0)

    def step(self, state, action):
        self.calls = getattr(self, "calls", 0) + 1
        return state.replace(reward=self._worth(action))

    def _worth(self, action):
        return self.pay * action[0]

    def set_pay(self, pay):
        self.pay = pay


class Tipping(envs.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.pay = 1.0

    def step(self, state, action):
        return state.replace(reward=self.pay * action[0])


class Static(Paying):
    def __init__(self):
        self.pay = 1.0

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, state, action):
        return state.replace(reward=self.pay * action[0])


@pytest.fixture
def kept_elsewhere(monkeypatch):
    """A `jax.jit` whose results alone `jax.clear_caches` clears, to spare the other tests."""
    made = [Static.step]
    monkeypatch.setattr(jax, "clear_caches", lambda: [f.clear_cache() for f in made])
    return lambda function: made.append(jax.jit(function)) or made[-1]


@pytest.mark.parametrize("make", [Paying, Static, lambda: Tipping(Counter())])
def test_your_own_jit_of_your_own_step_follows_a_change(make, kept_elsewhere):
    env = make()
    step, state = env.step if make is Static else kept_elsewhere(env.step), env.reset(KEY)
    for env.pay in 2.0, 3.0:
        assert step(state, jp.ones(1)).reward == env.pay


def test_your_own_jit_of_any_method_follows_a_change(kept_elsewhere):
    env = Paying()
    worth, reset = kept_elsewhere(env._worth), kept_elsewhere(env.reset)
    for read in lambda: worth(jp.ones(1)), lambda: reset(KEY).obs[0]:
        for pay in 2.0, 3.0:
            env.set_pay(pay)
            assert read() == pay

    hopper = envs.create("hopper")
    data = hopper.reset(KEY).pipeline_state
    observe, rewards = kept_elsewhere(hopper.observe), kept_elsewhere(hopper.rewards)
    for hopper.exclude_current_positions_from_observation, size in (True, 11), (False, 12):
        assert observe(data).shape == (size,)
    for hopper.ctrl_cost_weight in 1.0, 2.0:
        cost = rewards(data, jp.ones(3), {"x_velocity": 0.0})["reward_ctrl"]
        assert cost == -3 * hopper.ctrl_cost_weight


def test_your_own_env_clears_nothing_by_counting_or_in_numpy_mode(emptied):
    env = Paying()
    for env.pay in 2.0, 3.0:
        state = env.step(env.reset(KEY), jp.ones(1))
    for size in 1, 2:
        jax.eval_shape(env.step, state, jp.ones(size))
    assert env.calls == 4 and not emptied


@pytest.mark.slow
def test_compiled_code_follows_a_change():
    env, policy = envs.create("hopper"), rollouts.replay_policy(jp.ones((3, 3)))
    step, state, action = jax.jit(env.step), env.reset(KEY), jp.ones(3)
    step(state, action), rollouts.rollout(env, policy, jp.to_jax(KEY), 3)
    env.sys = env.sys.tree_replace({"body_mass": 10 * env.sys.body_mass})
    heavy = physics.step(env.sys, state.pipeline_state, action, 4)
    assert_array_equal(step(state, action).pipeline_state.qd, heavy.qd)
    compiled, plain = (rollouts.rollout(env, policy, k, 3).reward for k in (jp.to_jax(KEY), KEY))
    assert_allclose(compiled, plain, atol=1e-4)
    env.episode_length = 1
    assert step(state, action).done == 1


@pytest.mark.slow
def test_the_gradient_by_mass_through_a_wrapped_and_compiled_env(x64):
    env = envs.create("hopper")
    sys, state, step = env.sys, env.reset(KEY), jax.jit(env.step)
    step(state, jp.ones(3))

    def reward(factor, step):
        env.sys = sys.tree_replace({"body_mass": factor * sys.body_mass})
        return step(state, jp.ones(3)).reward

    gradient = jax.grad(reward)(1.0, step)
    expected = (reward(1 + 1e-5, env.step) - reward(1 - 1e-5, env.step)) / 2e-5
    assert abs(expected) > 1e-3
    assert_allclose(gradient, expected, rtol=1e-3)


def test_a_path_means_the_local_file(tmp_path, monkeypatch):
    stock = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / "hopper.xml"
    monkeypatch.chdir(tmp_path)
    Path("hopper.xml").write_text(stock.read_text().replace('step="0.002"', 'step="0.005"'))
    names = Path("./hopper.xml"), "./hopper.xml", "hopper.xml"
    assert [envs.Hopper(xml_file=name).dt for name in names] == [0.02] * 3

    class Mine(envs.Hopper):
        xml_file = "hopper.xml"

    assert Mine().dt == 0.02
    # Nobody named that file, so it does not displace the task's own model.
    assert (
        envs.Hopper().dt == dataclasses.replace(deepcopy(envs.Hopper()), backend="auto").dt == 0.008
    )


def test_text_is_no_flag():
    with pytest.raises(ValueError, match="auto_reset must be True or False, got 'false'"):
        envs.create("pendulum", auto_reset="false")


@both_backends
@pytest.mark.parametrize("order", ["EAV", "VAE"])
@pytest.mark.parametrize("length", [10**10, 10**400])
def test_a_huge_time_limit(order, length, mode):
    assert not play(stack(Counter(), order, limit=length, repeat=2), mode, 2).done.any()


def test_a_huge_time_limit_in_gymnasium():
    env = GymVectorEnv("pendulum", 2, max_episode_steps=10**10)
    env.reset(seed=0)
    assert not env.step(np.zeros((2, 1)))[3].any()


def test_the_action_range_of_a_custom_env_is_its_control_range():
    xml = """<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>
      <actuator><position joint="j" ctrlrange="2 5"/><motor joint="j"/></actuator></mujoco>"""

    class Steered(Nested):
        action_size = 1

    env, steered = Nested(), Steered()
    env.sys = steered.sys = physics.load(xml)
    assert_array_equal(wrappers.wrap(env).action_range, [[2, -1], [5, 1]])
    assert_array_equal(steered.action_range, [[-1], [1]])


@pytest.mark.parametrize("order", ["EAV", "VEA"])
@pytest.mark.parametrize(
    "setting", [("jax_default_prng_impl", "rbg"), ("jax_random_seed_offset", 5)]
)
def test_both_modes_and_gymnasium_follow_jaxs_random_settings(setting, order):
    env, action = stack(envs.Pendulum(), order, limit=1), np.zeros((2, 1))
    with configured(*setting):
        plain = env.step(env.reset(jp.random.PRNGKey(3)), action)
        compiled = jax.jit(lambda key: env.step(env.reset(key), action))(jax.random.PRNGKey(3))
        assert_array_equal(plain.pipeline_state.q, compiled.pipeline_state.q)
        expected = envs.Pendulum().reset(jax.random.PRNGKey(3)).obs
        single, batch = GymEnv("pendulum"), GymVectorEnv("pendulum", 2)
        assert_allclose(single.reset(seed=3)[0], expected, atol=1e-6)
        assert_allclose(batch.reset(seed=3)[0][0], expected, atol=1e-6)
        assert (single.reset()[0] != expected).all() and (batch.reset()[0] != expected).all()


class Noisy(Counter):
    def reset(self, rng):
        rng, start = jax.random.split(rng)
        state = super().reset(start)
        return state.replace(info={**state.info, "rng": rng})

    def step(self, state, action):
        state.info["rng"], noise = jax.random.split(state.info["rng"])
        return super().step(state, action + jax.random.uniform(noise))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "options", "impl"),
    [("EAV", {"repeat": 2}, "threefry2x32"), ("VEA", {}, "rbg"), ("VAE", {"mode": "first"}, None)],
)
def test_no_key_is_used_twice(order, options, impl):
    env = stack(Noisy(), order, limit=1, **options)

    def run(key):
        step = lambda state, _: (env.step(state, np.zeros((2, 1))), None)  # noqa: E731
        return jax.lax.scan(step, env.reset(key), length=2)[0]

    with jax.debug_key_reuse(True):
        jax.jit(run)(jax.random.key(0, impl=impl))
        state = env.reset(jax.random.key(1, impl=impl))
        for _ in range(2):
            state = jax.jit(env.step)(state, np.zeros((2, 1)))


def test_a_function_that_the_env_holds_is_a_setting_too():
    class Scored(envs.Hopper):
        def __init__(self):
            super().__init__()
            self.score = jp.ones_like

        def rewards(self, data, action, report):
            return {"reward_score": self.score(data.q[0])}

    env = wrappers.EpisodeWrapper(Scored(), 5)
    env.score = jp.zeros_like
    assert env.step(env.reset(jp.random.PRNGKey(0)), jp.zeros(3)).reward == 0
