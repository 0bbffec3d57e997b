"""Histories and delays, beside a queue kept by hand, Gymnasium, MuJoCo and onnxruntime."""

import collections

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from brax.envs.wrappers import training as brax_wrappers
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, rollouts, training, wrappers
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from tests.modes import Mode, configured, tiers
from tests.wrappers.counter import ORDERS, play, stack

LIMIT, LENGTH, FALL = 5, 3, 0.7


class Echo(envs.Env):
    """Observes a count, which it reads from its last observation, and the action that it got."""

    action_size = 1

    def reset(self, rng):
        obs = {"count": jp.random.uniform(rng), "got": jp.array([-1.0, 1.0])}
        return envs.State(jp.zeros(()), obs, jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        obs = {"count": state.obs["count"] + 1, "got": jp.concatenate([action, -action])}
        return state.replace(obs=obs, reward=action[0], done=jp.asarray(action[0] > FALL, float))


def both(env, steps=(0, 2)):
    return wrappers.HistoryWrapper(wrappers.ActionDelayWrapper(env, steps), LENGTH)


def stacked(order, steps=(0, 2), **auto_reset):
    """As `stack`, with `H` for the two wrappers."""
    inner, outer = order.split("H")
    return stack(both(stack(Echo(), inner, LIMIT, **auto_reset), steps), outer, LIMIT, **auto_reset)


def joined(frames):
    return {name: np.hstack([x[name] for x in frames]) for name in frames[0]}


def by_hand(first, delay, actions):
    """The observations of an episode that starts with the history `first`, and its rewards."""
    frames = [{"count": first["count"][0], "got": np.array([-1, 1])}] * LENGTH
    line = collections.deque([0.0] * int(delay))
    history, rewards = [joined(frames)], []
    for action in actions[:LIMIT]:
        line.append(action)
        rewards.append(got := line.popleft())
        frames = [*frames[1:], {"count": frames[-1]["count"] + 1, "got": np.array([got, -got])}]
        history.append(joined(frames))
        if got > FALL:
            break
    return history, rewards


def assert_same(got, expected):
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-6), dict(got), dict(expected))


def row(tree, *index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


ACTIONS = np.float32(np.random.default_rng(0).random((24, 2, 1)))
PLACES = [order[:i] + "H" + order[i:] for order in ORDERS for i in range(4)]
CASES = [(order, "numpy", "fresh") for order in PLACES]
CASES += [(order, "numpy", how) for order in ("HEAV", "EAVH") for how in ("first", "keep")]
COMPILED = [(order, mode, "fresh") for order in ("EAVH", "HVEA") for mode in ("jit", "vmap")]


@pytest.mark.parametrize(
    ("order", "mode", "how"), tiers(CASES + COMPILED, CASES + COMPILED[:1], COMPILED[:3])
)
def test_each_episode_has_its_own_history_and_line_of_actions(order, mode, how):
    options = {"fresh": {}, "first": {"mode": "first"}, "keep": {"keep": True}}[how]
    env, mode = stacked(order, **options), Mode(mode)
    start = mode(env.reset)(mode.key(0))
    assert_same(start.info["final_obs"], start.obs)
    states, delays = play(env, mode, len(ACTIONS), actions=ACTIONS), []
    for member in range(2):
        t = 0
        obs, delay = row((start.obs, start.info["action_delay"]), member)
        while t + LIMIT <= len(ACTIONS):
            history, rewards = by_hand(obs, delay, ACTIONS[t:, member, 0])
            assert_same(obs, history[0])
            delays.append((member, int(delay)))
            for age, (led_to, reward) in enumerate(zip(history[1:], rewards, strict=True), 1):
                obs, final = row((states.obs, states.info["final_obs"]), t, member)
                assert_same(final, led_to)
                assert states.reward[t, member] == reward
                assert states.done[t, member] == (age == len(rewards))
                if age < len(rewards):
                    assert_same(obs, led_to)
                delay, t = states.info["action_delay"][t, member], t + 1
    assert states.info["truncation"].any() and (states.reward > FALL).any()
    assert len(set(delays)) == 2 if how == "first" else {x for _, x in delays} == {0, 1, 2}


@pytest.mark.parametrize(
    "make_key", tiers([jp.random.PRNGKey, jax.random.key], [jp.random.PRNGKey])
)
def test_the_key_of_an_episode_replays_its_delay(make_key):
    env, single = stacked("EAVH", range(9)), both(Echo(), (0, 8))
    with configured("jax_debug_key_reuse", True):
        run = rollouts.rollout(env, lambda *_: jp.zeros((2, 1)), make_key(0), 2 * LIMIT)
    info = jp.to_numpy(run.final_state.info)
    assert_array_equal(
        jp.vmap(single.reset)(info["reset_key"]).info["action_delay"], info["action_delay"]
    )


def noisy(obs, key):
    return jp.random.uniform(key, (*obs["got"].shape[:-1], 1))


@pytest.mark.parametrize("cut", [None, 3])
@pytest.mark.parametrize(
    "order", ["HEV", "HEAV", "VEAH", pytest.param("brax", marks=pytest.mark.slow)]
)
def test_collected_episodes_are_whole(order, cut):
    env, key = (
        both(brax_wrappers.wrap(Echo(), LIMIT), 1),
        jax.random.split(jax.random.PRNGKey(0), 2),
    )
    if order != "brax":
        env, key = stacked(order, 1), jp.random.PRNGKey(0)
    for episode in rollouts.collect(env, noisy, key, n_trajectories=8, max_timestep=cut):
        history, rewards = by_hand(row(episode.obs, 0), 1, episode.action[:, 0])
        assert_same(episode.obs, jax.tree.map(lambda *xs: np.stack(xs), *history))
        assert_array_equal(episode.reward, rewards)


def test_braxs_auto_reset_outside_is_refused():
    env = brax_wrappers.wrap(both(Echo()), LIMIT)
    with pytest.raises(ValueError, match=r"wrap_env_fn=wrappers\.wrap"):
        jax.eval_shape(lambda key: env.step(env.reset(key), ACTIONS[0]), np.zeros((2, 2), "uint32"))


def test_a_gymnasium_env_stacks_as_gymnasium_does():
    task = envs.create("pendulum", episode_length=4)
    ours = GymEnv(wrappers.HistoryWrapper(task, LENGTH))
    frames = gymnasium.wrappers.FrameStackObservation(GymEnv(task), LENGTH)
    theirs = gymnasium.wrappers.FlattenObservation(frames)
    assert ours.observation_space == theirs.observation_space
    for seed in 0, None:
        assert_array_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0])
        for action in ACTIONS[:4, 0]:
            assert_array_equal(ours.step(action)[0], theirs.step(action)[0])
    ours.set_state([0.0], [0.0])
    assert_array_equal(ours.step([0.0])[0], [1, 0, 0] * LENGTH)


def test_a_vector_env_gives_the_last_history_and_a_new_one():
    env = stacked("EAH", 2)
    ours = GymVectorEnv(env, 2, AutoresetMode.SAME_STEP)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: GymEnv(env)] * 2, autoreset_mode="SameStep")
    assert_same(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    ends = 0
    for action in ACTIONS:
        (got, *_, info), (expected, *_, their_info) = ours.step(action), theirs.step(action)
        assert_same(got, expected)
        for member in np.flatnonzero(their_info.get("_final_obs", ())):
            assert_same(info["final_obs"][member], their_info["final_obs"][member])
            ends += 1
    assert ends > 8


def test_sizes_follow_for_arrays_of_any_shape():
    class Camera(Echo):
        def reset(self, rng):
            state = super().reset(rng)
            return state.replace(obs={**state.obs, "picture": jp.arange(8).reshape(2, 2, 2)})

    env = both(Camera())
    obs = env.reset(jp.random.PRNGKey(0)).obs
    assert env.observation_size == jax.tree.map(np.shape, obs)
    assert_array_equal(obs["picture"], np.tile(np.arange(8).reshape(2, 2, 2), LENGTH))
    envs.check_env(both(envs.Pendulum(), 0))
    assert both(envs.Pendulum()).observation_size == 3 * LENGTH


def test_an_observation_may_be_a_python_number():
    class Plain(Echo):
        def step(self, state, action):
            return state.replace(obs={**state.obs, "count": 7.0})

    counts = play(wrappers.HistoryWrapper(Plain(), 2), Mode("numpy"), 2).obs["count"]
    assert counts.dtype == np.float32 and counts[0, 0] < 1
    assert_array_equal(counts.ravel()[1:], 7)


WHEEL = """<mujoco><option timestep=".125"/><worldbody><body><joint name="axle"/><geom size=".3"/>
</body></worldbody><actuator><motor joint="axle" ctrlrange=".25 1" {}/></actuator></mujoco>"""


class Wheel(envs.Task):
    xml_file, frame_skip = WHEEL.format(""), 1

    def start(self, rng):
        return jp.zeros(1), jp.zeros(1)

    def observe(self, data):
        return data.qd

    def rewards(self, data, action, report):
        return {"effort": action[0]}


@pytest.mark.parametrize(("backend", "mode"), [("simd", "jit"), ("mujoco", "numpy")])
def test_a_delay_acts_as_mujocos_own(backend, mode):
    env = wrappers.ActionDelayWrapper(Wheel(backend=backend), 2)
    states = play(env, Mode(mode), 6, actions=ACTIONS[:6, 0])
    model = mujoco.MjModel.from_xml_string(WHEEL.format('delay=".25" nsample="4"'))
    data = mujoco.MjData(model)
    for data.ctrl, got in zip(ACTIONS[:6, 0], states.obs, strict=True):
        mujoco.mj_step(model, data)
        assert_allclose(got, data.qvel, rtol=1e-6)
    assert_array_equal(states.reward[:2], 0.25)


@pytest.mark.parametrize("steps", [-1, 0.5, True, (2, 1), (0, 1, 2), range(0), range(0, 4, 2), "1"])
def test_a_bad_delay_is_refused(steps):
    with pytest.raises(ValueError, match="whole number of at least 0"):
        wrappers.ActionDelayWrapper(Echo(), steps)


def test_a_bad_length_or_action_is_refused():
    with pytest.raises(ValueError, match="length must be"):
        wrappers.HistoryWrapper(Echo(), 0)
    env = stacked("VH")
    with pytest.raises(ValueError, match=r"shape \(2, 1\), got \(1,\)"):
        env.step(env.reset(jp.random.PRNGKey(0)), jp.zeros(1))


class Drift(envs.Env):
    """A point drifts at a speed that it does not observe, and the action is paid for naming it."""

    action_size = 1

    def reset(self, rng):
        place, speed = jp.random.uniform(rng, (2,), minval=-1)
        return envs.State(speed, {"place": place[None], "one": jp.ones(1)}, 0 * speed, 0 * speed)

    def step(self, state, action):
        obs = {**state.obs, "place": state.obs["place"] + 0.2 * state.pipeline_state}
        return state.replace(obs=obs, reward=-abs(action[0] - state.pipeline_state))


@pytest.mark.slow
def test_a_policy_learns_from_the_history_and_runs_through_onnx(tmp_path):
    import onnxruntime

    env, key = stack(Drift(), "EA", 8), jp.random.PRNGKey(0)
    settings = {"num_envs": 64, "unroll": 16, "hidden": (32,), "discount": 0.8}
    policy = training.ppo(both(env, (0, 1)), key, steps=100_000, **settings).policy
    session = onnxruntime.InferenceSession(policy.to_onnx(tmp_path / "policy.onnx"))

    errors = []
    for key in map(jp.random.PRNGKey, range(8)):
        robot = wrappers.ActionDelayWrapper(Drift(), 1)
        state = robot.reset(key)
        history = collections.deque([state.obs] * LENGTH, LENGTH)
        expected = rollouts.rollout(both(Drift(), 1), policy, key, 6).action
        for wanted in expected:
            obs = np.concatenate([x[name] for name in sorted(state.obs) for x in history])
            (action,) = session.run(None, {"obs": obs[None]})[0]
            assert_allclose(action, wanted, atol=1e-4)
            history.append((state := robot.step(state, action)).obs)
        errors.append(-state.reward)
    assert np.mean(errors) < 0.15
