"""Running statistics late in a long run, and beside values that have blown up."""

import types

import jax
import numpy as np
import pytest
from gymnasium.wrappers.utils import RunningMeanStd

import jumpylite as jp
from jumpylite import envs, physics, rollouts, wrappers
from tests.modes import tiers
from tests.wrappers.gymnasium_twin import normalized

KEY = jp.random.PRNGKey(0)


class Echo(envs.Env):
    """The action is what it observes, what it pays, and whether it has diverged."""

    action_size = 3

    def reset(self, rng):
        zero = jp.zeros(())
        return envs.State(None, jp.zeros(1), zero, zero, info={"diverged": zero})

    def step(self, state, action):
        info = {**state.info, "diverged": action[2]}
        return state.replace(obs=action[:1], reward=action[1], info=info)


def noise(steps, size=1):
    """Actions for `Echo`, `(steps, size, 3)`."""
    return np.random.default_rng(0).normal(size=(steps, size, 3)).astype("f") * np.float32(
        [1, 1, 0]
    )


def shared(size, gamma=0.0, obs=None, returns=None):
    env = wrappers.VmapWrapper(Echo(), size)
    env = wrappers.NormalizeObservationWrapper(env, statistics=obs)
    return wrappers.NormalizeRewardWrapper(env, gamma, statistics=returns)


def run(env, actions, library=jax):
    """The last state, and each step's observations and rewards."""

    def step(state, action):
        state = env.step(state, action)
        return state, (state.obs[..., 0], state.reward)

    scan = jax.lax.scan if library is jax else jp.scan
    return jp.to_numpy(scan(step, env.reset(library.random.PRNGKey(0)), actions))


# Compiled once for all tests that have four envs and 600 steps.
FOUR = shared(4, gamma=0.9)
run_four = jax.jit(
    lambda actions: jax.lax.scan(
        lambda state, action: ((state := FOUR.step(state, action)), (state.obs, state.reward)),
        FOUR.reset(KEY),
        actions,
    )
)


def gymnasiums(actions, gamma=0.9):
    """The normalized observations and rewards, by Gymnasium's statistics in 64 bits."""
    of_obs, of_returns, total, rows = RunningMeanStd(), RunningMeanStd(), 0, []
    of_obs.update(np.zeros(actions.shape[1]))
    for obs, reward, _ in actions.astype(float).transpose(0, 2, 1):
        of_obs.update(obs)
        of_returns.update(total := gamma * total + reward)
        obs = (obs - of_obs.mean) / np.sqrt(of_obs.var + 1e-8)
        rows.append((obs[:, None], reward / np.sqrt(of_returns.var + 1e-8)))
    return tuple(map(np.array, zip(*rows, strict=True)))


def after(count, mean, variance, values):
    """The count, mean and variance of `count` earlier values and these, in 64 bits."""
    values = values.astype(float).ravel()
    total = count + len(values)
    common = mean + (values - mean).sum() / total
    squares = count * (variance + (mean - common) ** 2) + ((values - common) ** 2).sum()
    return total, common, squares / total


def so_far(count, mean, variance, shape=()):
    fill = lambda x: np.full(shape, x, "f")  # noqa: E731
    return types.SimpleNamespace(count=np.float32(count), mean=fill(mean), variance=fill(variance))


def assert_moved_as(found, start, want):
    """The changes are tiny beside the statistics, so it is they that are compared."""
    got = np.array([x.item() for x in (found.count, found.mean, found.variance)])
    np.testing.assert_allclose(got - start, np.subtract(want, start), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["single", "each", "shared"])
@pytest.mark.optimized
def test_the_statistics_still_move_after_ten_billion_values(order):
    start = 1e10, 8.0, 4.0
    given = {"obs": so_far(*start, (1,)), "returns": so_far(*start)}
    # No step moves the count, the mean or the variance by as much as half their last bit.
    actions = (noise(40_960, 2) + np.float32([10, 10, 0])) * np.float32([3, 3, 0])
    env = shared(2, **given)
    if order != "shared":
        env = wrappers.NormalizeObservationWrapper(Echo(), statistics=given["obs"])
        env = wrappers.NormalizeRewardWrapper(env, 0.0, statistics=given["returns"])
        env = wrappers.VmapWrapper(env, 2) if order == "each" else env
    actions = actions[:, 0] if order == "single" else actions
    state, _ = run(env, actions)
    for found, column in (env.obs_statistics(state), 0), (env.return_statistics(state), 1):
        want = np.array(after(*start, actions[..., column]))
        if order == "each":  # Both went on from the same values, so half of the change is each's.
            want[1:] = (want[1:] + start[1:]) / 2
        assert_moved_as(found, start, want)


@pytest.mark.optimized
@pytest.mark.slow
def test_numpy_keeps_the_same_books_as_jax():
    env, actions = shared(2, 0.9, so_far(3e7, 8, 4, (1,))), noise(200, 2)
    actions[20, 0, :2], actions[150, 1, 2] = 1e9, 1
    (on_numpy, got), (on_jax, want) = run(env, actions, jp), run(env, actions)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    assert env.obs_statistics(on_numpy).count == env.obs_statistics(on_jax).count == 3e7 + 402


def test_a_step_on_numpy_keeps_the_types_and_shapes_of_the_state():
    env = shared(2)
    before = env.reset(KEY)
    after = env.step(before, noise(1, 2)[0])
    assert [x.shape for x in jax.tree.leaves(after)] == [x.shape for x in jax.tree.leaves(before)]
    assert {x.dtype for x in jax.tree.leaves(after)} == {np.dtype("f")}


def ordinary(name):
    actions = noise(600, 4)
    values = actions[..., :2]
    match name:
        case "large":
            values *= 1e7
        case "far from zero":
            values += 1e3
        case "a lasting change":
            values[300:] *= 1e5
        case "a lasting change in one env":
            values[300:, 0] *= 500
        case "a rare contact and a rare prize":
            values[:] = 0
            values[[200, 450], [1, 2]] = 900, 5e4
    return actions


@pytest.mark.parametrize(
    "name",
    [
        "plain",
        "large",
        "far from zero",
        "a lasting change",
        "a lasting change in one env",
        "a rare contact and a rare prize",
    ],
)
def test_ordinary_values_match_gymnasium_at_every_step(name):
    actions = ordinary(name)
    for got, want in zip(run_four(actions)[1], gymnasiums(actions), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)


def test_a_huge_lasting_change_in_one_env_is_learned_late_and_scales_its_own_rewards_at_once():
    actions = noise(600, 4)
    actions[200:, 0, :2] *= 3e5
    (obs, reward), (want_obs, want_reward) = run_four(actions)[1], gymnasiums(actions)
    np.testing.assert_allclose(obs[400:], want_obs[400:], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(reward[400:], want_reward[400:], rtol=0.05, atol=1e-4)
    # One of n returns is at most sqrt(n) deviations out, and a reward is a difference of two.
    assert (abs(reward[200:, 0]) < 1.9 * np.sqrt(4 * np.arange(201, 601))).all()


def test_a_lasting_change_of_any_size_is_learned():
    actions = noise(600, 4)
    actions[200:, :, :2] *= 1e12
    for got, want in zip(run_four(actions)[1], gymnasiums(actions), strict=True):
        np.testing.assert_allclose(got[400:], want[400:], rtol=0.02, atol=1e-4)


def assert_as_without_the_first_env(actions, since):
    for got, want in zip(run_four(actions)[1], gymnasiums(actions[:, 1:]), strict=True):
        np.testing.assert_allclose(got[since:, 1:].std(), want[since:].std(), rtol=0.15)
        assert (got[since:, 1:].std(1) / want[since:].std(1)).min() > 0.5


@pytest.mark.parametrize("step", tiers([3, 100, 120], [120]))
@pytest.mark.parametrize("length", [1, 20])
def test_a_burst_of_wild_values_never_reaches_the_other_envs(step, length):
    actions = noise(600, 4)
    actions[step : step + length, 0, :2] = 1e12
    assert_as_without_the_first_env(actions, step)


@pytest.mark.parametrize("growth", [1.07, 2, 30])
@pytest.mark.parametrize("end", tiers([400, 448, 449], [448]))
def test_the_steps_up_to_a_divergence_are_taken_back(growth, end):
    actions = noise(600, 4)
    sizes = growth ** np.arange(np.log(1e7) / np.log(growth))
    actions[end - len(sizes) : end, 0, :2] *= sizes[:, None]
    actions[end, 0, 2] = 1
    assert_as_without_the_first_env(actions, end)


def test_an_env_that_blows_up_again_and_again_is_kept_from_the_others():
    actions = noise(600, 4)
    phase = np.arange(600) % 7
    actions[:, 0, :2] *= 10.0 ** phase[:, None]
    actions[:, 0, 2] = phase == 6
    assert_as_without_the_first_env(actions, 6)


@pytest.mark.parametrize("size", [1, 4])
def test_values_that_are_left_out_reach_a_learner_no_larger_than_if_they_counted(size):
    actions = noise(12, size)
    actions[10, 0] = 1e9, 1e9, 1
    _, (obs, reward) = run(shared(size), actions, jp)
    want_obs, want_reward = gymnasiums(actions, 0.0)
    got, want = [obs[10, 0], reward[10, 0]], [want_obs[10, 0, 0], want_reward[10, 0]]
    np.testing.assert_allclose(got, want, rtol=0.15)


@pytest.mark.slow
def test_a_burst_that_begins_a_block_or_spans_two_is_not_taken_for_a_lasting_change():
    for start, length in (64, 1), (63, 2), (127, 64), (128, 64), (100, 63):
        actions = noise(600, 4)
        actions[start : start + length, 0, :2] = 1e12
        assert_as_without_the_first_env(actions, start)


@pytest.mark.parametrize("reward", [1.0, -1e3, 3e4])
def test_first_rewards_that_are_nearly_alike_keep_their_small_variance(reward):
    actions = noise(5, 512)
    actions[..., 1] = reward + 1e-3 * actions[..., 0]
    _, (_, got) = run(shared(512), actions, jp)
    np.testing.assert_allclose(got, gymnasiums(actions, 0.0)[1], rtol=1e-3)


class RandomEcho(Echo):
    def reset(self, rng):
        return super().reset(rng).replace(obs=jp.random.uniform(rng, (1,)))


@pytest.mark.parametrize("order", ["shared", "each"])
@pytest.mark.slow
def test_envs_may_be_spread_over_the_explicit_axes_of_a_mesh(order):
    env = normalized(wrappers.VmapWrapper(RandomEcho()))
    env = env if order == "shared" else wrappers.VmapWrapper(normalized(RandomEcho()))
    keys, actions = jax.random.split(jax.random.PRNGKey(0), 4), noise(3, 4)

    def rewards(keys, actions):
        step = lambda state, x: ((state := env.step(state, x)), state.reward)  # noqa: E731
        return jp.scan(step, env.reset(keys), actions)[1]

    want = rewards(np.asarray(keys), actions)
    with jax.set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,))):
        got = jax.jit(rewards)(*jax.device_put((keys, actions), (jax.P("i"), jax.P(None, "i"))))
    np.testing.assert_allclose(got, want, rtol=1e-4)


def test_a_single_env_recovers_from_a_wild_value():
    env, actions = normalized(Echo()), noise(400)[:, 0]
    actions[70, :2] = 1e9
    state, _ = run(env, actions)
    np.testing.assert_allclose(env.obs_statistics(state).variance, 1, rtol=0.2)
    np.testing.assert_allclose(env.return_statistics(state).variance, 1 / (1 - 0.9**2), rtol=0.4)


class Spring(envs.Task):
    """It falls over, and so ends its episode, before the physics is known to have diverged."""

    xml_file = """<mujoco><worldbody><body>
      <joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/>
    </body></worldbody><actuator><motor joint="x"/></actuator></mujoco>"""
    frame_skip = 10

    def start(self, rng):
        return jp.zeros(1), jp.zeros(1)

    def observe(self, data):
        return data.qd

    def rewards(self, data, action, report):
        return {"speed": data.qd[0]}

    def healthy(self, data):
        return abs(data.qd[0]) < 50


def test_an_episode_that_ends_in_a_blow_up_is_taken_back_though_it_has_not_diverged():
    def springs(sys: physics.System):
        axes = jax.tree.map(lambda _: None, sys).tree_replace({"jnt_stiffness": 0})
        return sys.tree_replace({"jnt_stiffness": jp.array([[1e3], [1e3], [1.1e6]])}), axes

    env = normalized(wrappers.wrap(Spring(), randomization_fn=springs))
    push = rollouts.replay_policy(noise(40)[:, 0, :1])
    steps = rollouts.rollout(env, push, jp.random.split(KEY, 3), 40)
    assert steps.terminated[:, 2].sum() > 5 and not steps.diverged.any()
    assert 0.5 < steps.obs[20:, :2].std() < 2 and steps.reward[20:, :2].std() > 0.3


def test_so_it_is_inside_an_auto_reset_whose_final_obs_is_that_of_the_step_before():
    class Leap(envs.Env):
        action_size = 1

        def reset(self, rng):
            return envs.State(None, jp.ones(1), 0.0, 0.0, info={"diverged": 0.0})

        def step(self, state, action):
            return state.replace(obs=action, reward=action[0], done=action[0] > 50)

    inner, variances = wrappers.NormalizeRewardWrapper(Leap()), []
    for env in inner, wrappers.AutoResetWrapper(inner):
        state = env.reset(KEY)
        for action in 1.0, 2.0, 1e3:
            state = env.step(state, jp.full(1, action))
        variances.append(float(inner.return_statistics(state).variance))
    assert variances[0] == variances[1] < 10  # With the leap, it would be about 200,000.


def test_a_reset_goes_on_from_the_statistics_of_a_batch_of_another_size():
    state, _ = run(shared(2), noise(5, 2), jp)
    env = wrappers.NormalizeObservationWrapper(wrappers.VmapWrapper(Echo(), 3))
    state = env.step(wrappers.reset_after(env, state, KEY), jp.zeros((3, 3)))
    seen = np.append(noise(5, 2)[..., 0], np.zeros(5))
    np.testing.assert_allclose(env.obs_statistics(state).variance, seen.var(), rtol=1e-3)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.optimized
def test_a_policys_statistics_still_move_after_ten_billion_values(saved, tmp_path):
    start, values = (1e10, 8.0, 4.0), 3 * noise(40_960)[:, 0, :1] + 30
    normalize = rollouts.NormalizeObs(1)
    vars(normalize).update(vars(so_far(*start, (1,))))
    policy = rollouts.random_policy(Echo()).with_transforms(normalize)
    policy = rollouts.load(policy.save(tmp_path / "policy.npz")) if saved else policy
    policy, _ = jax.lax.scan(lambda old, x: (old.updated(x), None), policy, values)
    assert_moved_as(policy.transforms[0], start, after(*start, values))


def test_a_policy_leaves_out_the_observations_of_a_blow_up_but_not_of_a_change_of_scale():
    obs = noise(700, 4)[..., :1]
    blown_up = obs.copy()
    blown_up[:, 0, 0] *= 20.0 ** (np.arange(700) % 7)
    normalize = rollouts.NormalizeObs(1).updated(blown_up)
    assert 0.9 < normalize.on_obs(obs).std() ** -1 < 3
    normalize = rollouts.NormalizeObs(1).updated(obs).updated(1e9 * obs)
    np.testing.assert_allclose(normalize.variance, np.var([obs, 1e9 * obs], dtype=float), 1e-4)
