"""Every task against the live Gymnasium env."""

import inspect

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from scipy import stats

import jumpylite as jp
from jumpylite import envs
from tests.envs.tasks import MUJOCO_TASKS, TASKS
from tests.modes import Mode, quick_with_jit, tiers

pytestmark = pytest.mark.usefixtures("x64")

OPTIONS = {
    "pendulum": {"g": 3.7},
    "inverted_pendulum": {"frame_skip": 3},
    "inverted_double_pendulum": {"healthy_reward": 2.0, "frame_skip": 2},
    "reacher": {"reward_dist_weight": 2.0, "reward_control_weight": 0.3},
    "pusher": {"reward_near_weight": 2, "reward_dist_weight": 3, "reward_control_weight": 4},
    "swimmer": {"forward_reward_weight": 3, "exclude_current_positions_from_observation": False},
    "hopper": {"healthy_state_range": (-2, 2), "healthy_reward": 3, "ctrl_cost_weight": 1},
    "walker2d": {"healthy_angle_range": (-0.1, 0.1), "terminate_when_unhealthy": False},
    "halfcheetah": {"ctrl_cost_weight": 2, "exclude_current_positions_from_observation": False},
    "ant": {
        "contact_force_range": (-30, 20),
        "main_body": 2,
        "healthy_z_range": (0.5, 0.7),
        "include_cfrc_ext_in_observation": False,
    },
    "humanoid": {
        "contact_cost_weight": 1e-4,
        "contact_cost_range": (0.1, 2),
        "include_cinert_in_observation": False,
        "include_qfrc_actuator_in_observation": False,
    },
    "humanoidstandup": {"impact_cost_range": (0, 0.01), "include_cvel_in_observation": False},
}


def joints(peer):
    if hasattr(peer, "data"):
        return peer.data.qpos.copy(), peer.data.qvel.copy()
    return peer.state[:1].copy(), peer.state[1:].copy()


def compare(name, mode, warm_up, backend=None, **options):
    """Take 20 steps beside Gymnasium; return its observations."""
    env = envs.get_environment(name, **options, **({"backend": backend} if backend else {}))
    peer = gymnasium.make(TASKS[name], **options).unwrapped
    if "humanoid" in name and backend != "mujoco":
        # Their PGS stops short of the optimum, which only the C engine can copy.
        peer.model.opt.solver, peer.model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-14
    rng = np.random.default_rng(0)
    low, high = peer.action_space.low, peer.action_space.high
    peer.reset(seed=0)
    for _ in range(warm_up):
        peer.step(rng.uniform(low, high))

    q, qd = joints(peer)
    state = env.reset(jp.random.PRNGKey(0))
    if name == "pendulum":
        data = state.pipeline_state.replace(q=q, qd=qd)
    else:
        mujoco.mj_resetData(peer.model, peer.data)
        peer.set_state(q, qd)
        data = env.pipeline_init(q, qd)
    state = mode.values(state.replace(pipeline_state=data))
    step = mode(env.step)

    seen = []
    for _ in range(20):
        action = 1.1 * rng.uniform(low, high)  # Sometimes out of range.
        obs, reward, terminated, _, info = peer.step(action)
        state = step(state, mode.values(action))
        assert jp.backend_of(state) == mode.backend
        np.testing.assert_allclose(state.obs, obs, rtol=0, atol=1e-6)
        np.testing.assert_allclose(state.reward, reward, rtol=0, atol=1e-6)
        assert state.done == terminated
        for metric in state.metrics.keys() & info.keys():
            value = state.metrics[metric]
            np.testing.assert_allclose(value, info[metric], rtol=0, atol=1e-6, err_msg=metric)
        seen.append(obs)
    return np.array(seen)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
@pytest.mark.parametrize("name", TASKS)
def test_steps_match(name, mode_name):
    compare(name, Mode(mode_name), warm_up=0)


@pytest.mark.parametrize("name", ["humanoid", "humanoidstandup"])
def test_on_the_c_engine_the_humanoids_match_with_their_own_solver(name):
    for mode_name, warm_up, options in (
        ("jit", 0, {}),
        ("numpy", 15, OPTIONS[name]),
        ("numpy", 30, {}),
    ):
        compare(name, Mode(mode_name), warm_up, backend="mujoco", **options)


@quick_with_jit
def test_steps_match_in_every_mode(mode):
    compare("hopper", mode, warm_up=10)


@pytest.mark.parametrize("name", TASKS)
def test_steps_match_with_other_options(name):
    compare(name, Mode("numpy"), warm_up=15, **OPTIONS[name])


@pytest.mark.parametrize("name", ["ant", "humanoid", "humanoidstandup"])
def test_contact_forces_match(name):
    observations = compare(name, Mode("numpy"), warm_up=30)
    assert np.abs(observations[:, -78:]).max() >= 1


@pytest.mark.parametrize("name", TASKS)
def test_spaces_and_time_limit_match(name):
    env, peer = envs.create(name), gymnasium.make(TASKS[name])
    assert (env.observation_size,) == peer.observation_space.shape
    assert (env.action_size,) == peer.action_space.shape
    space = peer.action_space
    np.testing.assert_allclose(env.action_range, (space.low, space.high), rtol=1e-7)
    assert env.episode_length == peer.spec.max_episode_steps
    assert env.dt == pytest.approx(peer.unwrapped.dt)


@pytest.mark.parametrize("name", TASKS)
def test_options_and_their_defaults_match(name):
    ours = inspect.signature(type(envs.get_environment(name))).parameters
    theirs = inspect.signature(type(gymnasium.make(TASKS[name]).unwrapped)).parameters
    for option in theirs.keys() - {"kwargs", "render_mode"}:
        assert option in ours
        if option != "default_camera_config":
            assert ours[option].default == theirs[option].default, option


@pytest.mark.parametrize("name", tiers(TASKS, quick=["pendulum", "reacher", "halfcheetah"]))
def test_starts_have_the_same_distribution(name):
    env, peer = envs.get_environment(name), gymnasium.make(TASKS[name]).unwrapped
    keys = jp.random.split(jp.random.PRNGKey(0), 600)
    ours = np.array([np.r_[s.q, s.qd] for s in (env.reset(k).pipeline_state for k in keys)])
    theirs = []
    for seed in range(600):
        peer.reset(seed=seed)
        theirs.append(np.r_[joints(peer)])
    # Of some 250 coordinates in all, chance alone takes one below this once in 400 seeds.
    assert stats.ks_2samp(ours, np.array(theirs), method="asymp").pvalue.min() > 1e-5


@pytest.mark.parametrize("name", MUJOCO_TASKS)
def test_the_first_observation_matches(name):
    env, peer = envs.get_environment(name), gymnasium.make(TASKS[name]).unwrapped
    state = env.reset(jp.random.PRNGKey(1))
    peer.reset(seed=0)
    peer.set_state(np.array(state.pipeline_state.q), np.array(state.pipeline_state.qd))
    np.testing.assert_allclose(state.obs, peer._get_obs(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["pendulum", "pusher", "ant"])
def test_a_seed_gives_one_start_in_both_modes(name):
    env = envs.get_environment(name)
    on_jax = jax.jit(env.reset)(jax.random.key(3))
    np.testing.assert_allclose(env.reset(jp.random.PRNGKey(3)).obs, on_jax.obs, atol=1e-9)
