"""One env behind Gymnasium's API."""

import copy
import pickle
import subprocess
import sys

import brax.envs
import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.interop.brax import adapt
from jumpylite.interop.gymnasium import GymEnv
from tests.envs.tasks import TASKS
from tests.wrappers.counter import Counter

# check_env gives this advice about Gymnasium's own v5 envs too.
ADVICE = pytest.mark.filterwarnings(
    "ignore:.*A Box observation space m..imum value", "ignore:.*For Box action spaces"
)


@ADVICE
@pytest.mark.parametrize("name", TASKS)
def test_every_task_passes_check_env(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Gymnasium's own cheetah may write MuJoCo's log.
    ours, theirs = gymnasium.make(f"jumpylite/{name}-v0"), gymnasium.make(TASKS[name])
    check_env(ours.unwrapped, skip_render_check=True)
    assert ours.action_space == theirs.action_space
    np.testing.assert_array_equal(ours.observation_space.low, theirs.observation_space.low)
    np.testing.assert_array_equal(ours.observation_space.high, theirs.observation_space.high)
    assert ours.spec.reward_threshold == theirs.spec.reward_threshold
    assert ours.unwrapped.dt == pytest.approx(theirs.unwrapped.dt)
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    assert ours.metadata["render_fps"] == theirs.metadata["render_fps"]
    _, info = ours.reset(seed=0)
    if name != "pendulum":  # Gymnasium's reset is made to start where ours did.
        data, task = ours.unwrapped.state.pipeline_state, theirs.unwrapped
        task.reset_model = lambda: task.set_state(np.float64(data.q), np.float64(data.qd))
    expected = {k: x for k, x in theirs.unwrapped.reset()[1].items() if "tendon" not in k}
    assert info == pytest.approx(expected, abs=1e-6)


def test_the_info_of_a_reset_follows_a_randomized_model():
    def raised(sys, key):
        return sys.replace(qpos0=sys.qpos0.at[1].add(jp.random.uniform(key, minval=0.5)))

    for sample in (raised, lambda sys, key: sys.replace(body_mass=2 * sys.body_mass)):
        env = GymEnv(wrappers.RandomizeWrapper(envs.Hopper(reset_noise_scale=0), sample))
        assert env.reset(seed=0)[1]["z_distance_from_origin"] == 0


def test_an_env_declares_the_bounds_of_its_observations():
    class Doubled(envs.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(obs=2 * state.obs)

    class Unwound(envs.Pendulum):
        def observe(self, data):
            return data.q

    def high(env):
        return GymEnv(env).observation_space.high.tolist()

    doubled = Doubled(envs.create("pendulum"))
    assert high(wrappers.EvalWrapper(doubled.env)) == [1, 1, 8]
    assert high(doubled) == high(brax.envs.Wrapper(doubled.env)) == [np.inf] * 3
    assert high(Unwound()) == [np.inf]
    doubled.observation_range = -16, 16
    assert high(wrappers.EvalWrapper(doubled)) == [16] * 3
    counter = Counter(dict_obs=True)
    counter.observation_range = {"count": 0, "start": 0}, {"count": np.inf, "start": 1}
    assert GymEnv(counter).observation_space["start"] == gymnasium.spaces.Box(0, 1, ())


@ADVICE
@pytest.mark.parametrize(
    "make",
    [
        lambda: brax.envs.get_environment("fast", obs_mode="dict_pixels_state"),
        lambda: adapt(brax.envs.create("inverted_pendulum")),
    ],
    ids=["dict", "adapted"],
)
@pytest.mark.slow
def test_brax_envs_pass_check_env(make):
    check_env(GymEnv(make()), skip_render_check=True)


@pytest.mark.slow
def test_make_imports_the_module_quietly_and_without_brax(tmp_path):
    code = (
        "import gymnasium, sys\n"
        "env = gymnasium.make('jumpylite.interop.gymnasium:jumpylite/hopper-v0')\n"
        "sys.modules['brax'] = None\n"
        "from jumpylite.interop import brax\n"
        "print(env.reset(seed=0)[0].shape)\n"
        "brax.adapt(env)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert run.stdout == "(11,)\n"
    assert run.stderr.strip().endswith('pip install ".[brax]".')


def test_an_episode_matches_gymnasiums_own(x64):
    ours = gymnasium.make("jumpylite/hopper-v0", ctrl_cost_weight=0.5)
    theirs = gymnasium.make("Hopper-v5", ctrl_cost_weight=0.5)
    ours.reset(seed=0), theirs.reset(seed=0), ours.action_space.seed(0)
    start = ours.unwrapped.state.pipeline_state
    theirs.unwrapped.set_state(np.array(start.q), np.array(start.qd))
    terminated = False
    while not terminated:
        action = ours.action_space.sample().astype(float)
        obs, reward, terminated, truncated, info = ours.step(action)
        expected = theirs.step(action)
        np.testing.assert_allclose([*obs, reward], [*expected[0], expected[1]], atol=1e-6)
        assert (terminated, truncated) == expected[2:4]
        assert info["x_velocity"] == pytest.approx(expected[4]["x_velocity"], abs=1e-6)


def test_a_seed_gives_the_episodes_of_the_same_key():
    env, gym_env = envs.create("hopper", episode_length=1), GymEnv("hopper")
    state = env.reset(jp.random.PRNGKey(5))
    np.testing.assert_array_equal(gym_env.reset(seed=5)[0], state.obs)
    np.testing.assert_array_equal(gym_env.reset()[0], env.step(state, jp.zeros(3)).obs)
    assert (gym_env.reset(seed=5 + 2**32)[0] != state.obs).all()


def test_without_a_seed_the_start_comes_from_np_random():
    a, b = GymEnv("hopper"), GymEnv("hopper")
    assert (a.reset()[0] != b.reset()[0]).all()
    a.np_random, b.np_random = np.random.default_rng(1), np.random.default_rng(1)
    np.testing.assert_array_equal(a.reset()[0], b.reset()[0])


@pytest.mark.parametrize("make", [gymnasium.make, lambda name: gymnasium.make_vec(name, 2)])
def test_a_generator_decides_the_starts_whatever_came_before(make):
    env = make("jumpylite/pendulum-v0").unwrapped

    def starts():
        return np.array([env.reset()[0] for _ in range(3)])

    env.np_random = np.random.default_rng(7)
    expected = starts()
    assert np.unique(expected).size == expected.size
    env.reset(seed=7)
    env.np_random = np.random.default_rng(7)
    np.testing.assert_array_equal(starts(), expected)
    for seed in (None, 3):
        env.reset(seed=seed)
        env.np_random.bit_generator.state = np.random.default_rng(7).bit_generator.state
        np.testing.assert_array_equal(starts(), expected)


@pytest.mark.parametrize("options", [{"x_init": 0.2, "y_init": 3}, {"x_init": 0}, {"y_init": 0.1}])
def test_the_pendulums_reset_options_bound_its_start_as_in_gymnasium(options):
    def bounds(env):
        env.reset(seed=0)
        cos, sin, speed = np.transpose([env.reset(options=options)[0] for _ in range(300)])
        return np.percentile([np.arctan2(sin, cos), speed], [0, 100], axis=1)

    ours = GymEnv(envs.create("pendulum"))
    np.testing.assert_allclose(bounds(ours), bounds(gymnasium.make("Pendulum-v1")), rtol=0.05)
    ours.reset(options={"x_init": 0, "y_init": 0})
    np.testing.assert_array_equal(ours.step([0])[0], [1, 0, 0])  # Balanced, so it stays.
    assert ours.reset()[0][2] != 0


def test_any_kind_of_auto_reset_is_left_out():
    class Restarting(wrappers.AutoResetWrapper):
        pass

    bare = envs.get_environment("pendulum")
    bare.env = "an attribute that is no env"
    pair = GymEnv(Restarting(wrappers.EpisodeWrapper(bare, 1))), GymEnv(bare)
    for env in pair:
        env.reset(seed=0)
    np.testing.assert_array_equal(*(env.step([1])[0] for env in pair))


def test_results_are_plain_and_the_callers_own():
    env = GymEnv("hopper")
    env.reset(seed=0)
    obs, reward, terminated, truncated, info = env.step([0, 0, 0])
    assert [type(x) for x in (obs, reward, terminated, truncated)] == [
        np.ndarray,
        float,
        bool,
        bool,
    ]
    assert {type(value) for value in info.values()} == {np.float32}
    obs[:] = 7
    assert (env.state.obs != 7).all()


@pytest.mark.parametrize(("library", "name"), [(envs, "pendulum"), (brax.envs, "fast")])
def test_a_wrapped_env_truncates_and_shows_its_last_observation(library, name):
    wrapped = GymEnv(library.create(name, episode_length=2))
    bare = GymEnv(library.get_environment(name))
    wrapped.reset(seed=0), bare.reset(seed=0)
    for last in (False, True):
        obs, _, terminated, truncated, _ = wrapped.step(np.ones(1))
        np.testing.assert_allclose(obs, bare.step(np.ones(1))[0], atol=1e-6)
        assert (terminated, truncated) == (False, last)


def test_a_nan_action_ends_the_episode_and_says_why():
    env = GymEnv("hopper")
    env.reset(seed=0)
    obs, reward, terminated, _, info = env.step(np.full(3, np.nan))
    assert np.isfinite(obs).all() and reward == 0 and terminated and info["diverged"]


@pytest.mark.parametrize(
    "kind",
    ["single", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("vector", "adapted"))],
)
def test_a_copy_in_mid_contact_continues_identically(kind):
    if kind == "adapted":
        env = GymEnv(adapt(brax.envs.get_environment("hopper"), fields=["cfrc_ext"]))
    else:
        make = gymnasium.make if kind == "single" else gymnasium.make_vec
        env = make("jumpylite/hopper-v0", fields=["cfrc_ext"])
    env.reset(seed=0), env.action_space.seed(0)
    for _ in range(30):
        env.step(np.zeros(env.action_space.shape))
    if kind != "vector":
        assert np.abs(env.unwrapped.state.pipeline_state.cfrc_ext).max() > 10
    twins = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    actions = [env.action_space.sample() for _ in range(30)]
    expected, *runs = ([*map(each.step, actions), each.reset()] for each in (env, *twins))
    assert all(data_equivalence(run, expected, exact=True) for run in runs)


@ADVICE
def test_render_draws_the_current_state():
    env = gymnasium.make("jumpylite/hopper-v0", render_mode="rgb_array", width=48, height=32)
    env.reset(seed=0)
    first = env.render()
    for _ in range(15):
        env.step(np.ones(3))
    frame = env.render()
    assert (frame.shape, frame.dtype, env.metadata["render_fps"]) == ((32, 48, 3), np.uint8, 125)
    assert (frame != first).any()
    expected = envs.get_environment("hopper").render(env.unwrapped.state, height=32, width=48)
    np.testing.assert_array_equal(frame, expected)
    check_env(gymnasium.make("jumpylite/pendulum-v0", render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_the_reported_seed_replays_an_unseeded_start(make):
    env = make("jumpylite/pendulum-v0")
    first, _ = env.reset()
    np.testing.assert_array_equal(env.reset(seed=env.unwrapped.np_random_seed)[0], first)


@ADVICE
def test_colours_depths_and_visual_options_are_gymnasiums():
    joints = {mujoco.mjtVisFlag.mjVIS_JOINT: True}
    options = {"width": 64, "height": 48, "camera_name": "track", "max_geom": 500}
    pictures = []
    for name in ("jumpylite/hopper-v0", "Hopper-v5"):
        env = gymnasium.make(name, render_mode="rgbd_tuple", visual_options=joints, **options)
        env.reset(seed=0)
        env.unwrapped.set_state(np.array([0.5, 1.25, 0.25, 0, 0, 0]), np.zeros(6))
        pictures.append(env.render())
        env.close()
    (colours, depths), expected = pictures
    np.testing.assert_allclose(colours, expected[0], atol=2)
    np.testing.assert_allclose(depths, expected[1], atol=1e-6, strict=True)
    env = GymEnv("hopper", render_mode="depth_array", visual_options=joints, **options)
    env.reset(seed=0), env.set_state([0.5, 1.25, 0.25, 0, 0, 0], np.zeros(6))
    np.testing.assert_array_equal(env.render(), depths)


def test_render_works_for_a_batch_and_for_a_brax_env():
    small = {"render_mode": "rgb_array", "width": 48, "height": 32}
    batch = gymnasium.make_vec("jumpylite/pendulum-v0", 2, **small)
    batch.reset(seed=0)
    one, other = batch.render()
    assert one.shape == (32, 48, 3) and (one != other).any()
    env = GymEnv(adapt(brax.envs.get_environment("inverted_pendulum")), **small)
    env.reset(seed=0)
    assert env.render().shape == (32, 48, 3) and env.render().std() > 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: GymEnv("hoper"), ValueError, "Did you mean 'hopper'"),
        (lambda: GymEnv("hopper", ctrl_cost=1), TypeError, "Did you mean 'ctrl_cost_weight'"),
        (lambda: GymEnv(envs.create("hopper"), frame_skip=2), TypeError, "already made"),
        (lambda: GymEnv(gymnasium.make("Pendulum-v1")), TypeError, "brax's reset, step"),
        (lambda: GymEnv(envs.create("hopper", batch_size=2)), ValueError, "a batch of 2"),
        (lambda: GymEnv("hopper", render_mode="ansi"), ValueError, "None or 'rgb_array'"),
        (lambda: GymEnv("hopper", camera_id=0, camera_name="track"), ValueError, "one of them"),
        (lambda: GymEnv(brax.envs.create("fast"), "depth_array"), ValueError, "'rgb_array' for"),
        (lambda: GymEnv("hopper").reset(seed=-1), ValueError, "at least 0, got -1"),
        (lambda: GymEnv("hopper").reset(seed=jax.random.key(0)), ValueError, "whole number"),
        (lambda: GymEnv("hopper").reset(options={"x_init": 1}), ValueError, "it takes none"),
        (lambda: GymEnv("pendulum").reset(options={"xinit": 1}), ValueError, "mean 'x_init'"),
        (lambda: GymEnv("pendulum").reset(options={"x_init": None}), ValueError, "finite number"),
        (lambda: GymEnv("pendulum").reset(options={"y_init": np.nan}), ValueError, "finite number"),
        (lambda: GymEnv(envs.PipelineEnv), TypeError, "brax's reset, step"),
        (lambda: GymEnv("hopper").step(np.zeros(3)), gymnasium.error.ResetNeeded, "reset"),
    ],
)
def test_bad_input_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
