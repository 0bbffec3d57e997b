"""The wrappers that normalize, rescale and clip, against Gymnasium's."""

import gymnasium
import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, rollouts, wrappers
from tests.modes import Mode, quick_with_jit
from tests.wrappers.counter import play, stack
from tests.wrappers.gymnasium_twin import (
    ACTIONS,
    HIGH,
    LOW,
    SIZE,
    START,
    Drift,
    GymDrift,
    close,
    expected,
    flat,
    normalized,
    stacked,
)

KEY = jp.random.PRNGKey(0)
NUMPY = Mode("numpy")


def check(order, mode, dict_obs):
    env = stacked(order, dict_obs)
    first, obs, final, reward = expected(shared=order.index("V") < order.index("N"))
    states = play(env, mode, len(ACTIONS), actions=ACTIONS)
    assert states.done.sum() == 6
    close(flat(jp.to_numpy(mode(env.reset)(mode.key(0)).obs)), first)
    close(flat(states.obs), obs)
    close(flat(states.info["final_obs"]), final)
    close(states.reward, reward)


@pytest.mark.parametrize("order", ["EAVN", "EVAN", "VEAN", "AEVN", "EANV", "VANE", "ANVE"])
@pytest.mark.parametrize("dict_obs", [False, True])
def test_outside_the_auto_reset_they_match_gymnasium(order, dict_obs):
    check(order, NUMPY, dict_obs)


@pytest.mark.slow
def test_they_match_gymnasium_in_every_mode(mode):
    check("EAVN", mode, dict_obs=True)


def test_on_one_task_they_match_gymnasiums_wrappers_for_one_env():
    from jumpylite.interop.gymnasium import GymEnv

    theirs = gymnasium.wrappers.NormalizeObservation(GymEnv("inverted_pendulum"))
    theirs = gymnasium.wrappers.NormalizeReward(theirs, gamma=0.9)
    env = normalized(envs.get_environment("inverted_pendulum"))
    state = env.reset(KEY)
    close(state.obs, theirs.reset(seed=0)[0])
    while not state.done:
        state = env.step(state, jp.array([0.2]))
        obs, reward, *_ = theirs.step(np.array([0.2]))
        close(state.obs, obs)
        close(state.reward, reward)
    assert state.info["obs_statistics"].count > 5


@pytest.mark.parametrize("order", ["EAVN", "EANV"])
def test_the_statistics_are_those_of_all_raw_values(order):
    env, raw = stacked(order), stack(Drift(), "EAV", size=SIZE)
    states, plain = (play(x, NUMPY, len(ACTIONS), actions=ACTIONS) for x in (env, raw))
    np.testing.assert_array_equal(states.info["raw_obs"], plain.obs)
    np.testing.assert_array_equal(states.info["raw_reward"], plain.reward)
    seen = np.concatenate([[START] * SIZE, *plain.info["final_obs"]])
    statistics = env.obs_statistics(jax.tree.map(lambda x: x[-1], states))
    close(statistics.count, len(seen))
    close(statistics.mean, seen.mean(0))
    np.testing.assert_allclose(statistics.variance, seen.var(0), rtol=1e-3)


@quick_with_jit
def test_a_nan_in_one_env_does_not_reach_the_others(mode):
    actions = ACTIONS[:3].copy()
    actions[0, 0] = np.nan  # Env 0 then observes and pays NaN, until it falls on its second step.
    env = stacked("EAVN")
    states = play(env, mode, 3, actions=actions)
    assert np.isnan(states.info["final_obs"][:2, 0]).all() and np.isnan(states.reward[:2, 0]).all()
    assert np.isfinite(states.obs[:, 1:]).all() and np.isfinite(states.reward[:, 1:]).all()
    assert np.isfinite(states.obs[2]).all() and np.isfinite(states.reward[2]).all()
    close(states.info["obs_statistics"].mean[0, 0], START + actions[0, 1:].sum(0) / 5)


def test_a_nan_reward_is_not_carried_on_in_the_return():
    env = wrappers.NormalizeRewardWrapper(Drift())
    start = env.reset(KEY)
    state = env.step(start, ACTIONS[0, 0] * np.nan).replace(obs=start.obs)
    state = env.step(state, ACTIONS[0, 0])
    assert state.info["discounted_return"] == state.info["raw_reward"]


def trained(env):
    state = env.reset(KEY)
    for action in ACTIONS:
        state = env.step(state, action)
    return state


@quick_with_jit
def test_frozen_statistics_stay_and_fit_another_batch_size(mode):
    env = stacked("EAVN")
    state = trained(env)
    of_obs, of_returns = env.obs_statistics(state), env.return_statistics(state)
    raw = stack(Drift(), "EA")
    frozen = wrappers.NormalizeObservationWrapper(raw, statistics=jp.to_jax(of_obs), frozen=True)
    frozen = wrappers.NormalizeRewardWrapper(frozen, statistics=of_returns, frozen=True)
    got, plain = (play(x, m, 5, actions=ACTIONS[:5, 0]) for x, m in [(frozen, mode), (raw, NUMPY)])
    close(got.obs, (plain.obs - of_obs.mean) / np.sqrt(of_obs.variance))
    close(got.reward, plain.reward / np.sqrt(of_returns.variance))


def test_statistics_that_every_env_starts_from_are_counted_once():
    env = stacked("EAVN")
    given = env.obs_statistics(trained(env))
    resumed = stack(normalized(Drift(), statistics=given), "V", size=SIZE)
    close(resumed.obs_statistics(resumed.reset(KEY)).count, SIZE * (len(ACTIONS) + 2))


@pytest.mark.parametrize("order", ["VN", "NV"])
@quick_with_jit
def test_reset_after_keeps_the_statistics(order, mode):
    env = stacked(order)
    state = trained(env)
    new = mode(lambda state, key: wrappers.reset_after(env, state, key))(
        mode.values(state), mode.key(1)
    )
    kept = state.info["obs_statistics"]
    np.testing.assert_array_equal(new.info["obs_statistics"].count, kept.count)
    close(new.obs, np.broadcast_to((START - kept.mean) / np.sqrt(kept.variance), (SIZE, 3)))
    assert not new.info["discounted_return"].any()


def test_no_gradient_flows_through_the_statistics():
    env = normalized(Drift())
    state = env.step(env.reset(KEY), ACTIONS[0, 1])
    variance = env.step(state, ACTIONS[0, 0]).info["obs_statistics"].variance
    gradient = jax.grad(lambda action: env.step(state, action).obs.sum())(ACTIONS[0, 0])
    close(gradient, 1 / np.sqrt(variance))


@pytest.mark.slow
def test_braxs_auto_reset_inside_gets_a_normalized_last_observation():
    from brax.envs.wrappers import training

    key, play_back = jax.random.PRNGKey(0), rollouts.replay_policy(ACTIONS[:4, 2])
    theirs = normalized(training.AutoResetWrapper(stack(Drift(), "E")))
    steps = rollouts.rollout(theirs, play_back, key, 4)
    statistics = theirs.obs_statistics(steps.final_state)
    want = (START + ACTIONS[:4, 2].sum(0) - statistics.mean) / np.sqrt(statistics.variance)
    close(steps.next_obs[-1], want)


BOUNDS = np.array([0.0, -1.0, 2.0], np.float32), np.array([1.0, 1.0, 6.0], np.float32)


def bounded(env, order):
    """Clip and Rescale, innermost first, from Gymnasium for a Gymnasium env."""
    classes = wrappers.ClipActionWrapper, wrappers.RescaleActionWrapper
    if isinstance(env, gymnasium.Env):
        classes = gymnasium.wrappers.ClipAction, gymnasium.wrappers.RescaleAction
    for letter in order:
        env = classes[0](env) if letter == "C" else classes[1](env, *BOUNDS)
    return env


@pytest.mark.parametrize("order", ["C", "R", "RC"])
@quick_with_jit
def test_actions_are_changed_as_gymnasium_changes_them(order, mode):
    theirs, actions = bounded(GymDrift(), order), 4 * ACTIONS[:3]
    want = [(theirs.reset(), theirs.step(action)[0])[1] for action in actions.reshape(-1, 3)]
    inside, outside = stack(bounded(Drift(), order), "V", size=9), stack(Drift(), "V", size=9)
    for env in inside, bounded(outside, order):
        close(play(env, mode, 1, actions=[actions.reshape(-1, 3)]).obs[0], want)
    np.testing.assert_array_equal(inside.action_range, BOUNDS if "R" in order else (LOW, HIGH))


@pytest.mark.parametrize("order", ["RC", "CR"])
@pytest.mark.parametrize("dict_obs", [False, True])
def test_a_saved_policy_does_what_the_wrappers_did(order, dict_obs, tmp_path):
    bare = stack(Drift(dict_obs), "EAV", size=SIZE)
    env = normalized(bounded(bare, order), epsilon=0.1)
    state = trained(env)
    policy = rollouts.linear_policy(envs.get_environment("pendulum"), KEY, num_outputs=3)
    policy = policy.with_transforms(rollouts.ClipObs(-1, 1))
    loaded = rollouts.load(policy.with_wrappers(env, state).save(tmp_path / "policy.npz"))

    frozen = wrappers.NormalizeObservationWrapper(
        bounded(bare, order), 0.1, statistics=loaded.transforms[0], frozen=True
    )
    wrapped, alone = (
        rollouts.rollout(frozen, policy, KEY, 6),
        rollouts.rollout(bare, loaded, KEY, 6),
    )
    close(alone.reward, wrapped.reward)
    close(flat(loaded.transforms[0].mean), flat(env.obs_statistics(state).mean))
    resumed = wrappers.NormalizeRewardWrapper(bare, statistics=loaded.transforms[-1])
    assert resumed.return_statistics(resumed.reset(KEY)) == env.return_statistics(state)


class Unbounded(Drift):
    action_range = LOW, HIGH + np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wrappers.NormalizeObservationWrapper(Drift(), 0), "epsilon must be"),
        (lambda: wrappers.NormalizeRewardWrapper(Drift(), gamma=1.5), "gamma must be"),
        (lambda: normalized(Drift(), frozen=True), "needs statistics"),
        (lambda: normalized(Drift(), statistics={"mean": 0}), "must have count"),
        (lambda: normalized(Drift(), statistics=rollouts.NormalizeObs(4)).reset(KEY), r"\(4,\)"),
        (lambda: normalized(normalized(Drift())).reset(KEY), "has this wrapper already"),
        (lambda: normalized(Drift()).step(Drift().reset(KEY), LOW), "not from this env"),
        (lambda: wrappers.RescaleActionWrapper(Drift(), 1, 1), "below max_action"),
        (lambda: wrappers.RescaleActionWrapper(Drift(), [0, 0], 1), r"shape \(3,\)"),
        (lambda: wrappers.RescaleActionWrapper(Unbounded()), "finite action_range"),
        (lambda: bounded(Drift(), "C").step(Drift().reset(KEY), [1.0]), r"got \(1,\)"),
        (lambda: rollouts.random_policy(Drift()).with_wrappers(stacked("N")), "last state"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
