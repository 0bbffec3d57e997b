"""Wrappers of the user's that sit outside the auto-reset, where it cannot see them."""

from typing import ClassVar

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.rollouts import collect, evaluate, replay, rollout
from tests.modes import Mode
from tests.wrappers.counter import Counter, EndsAtTwo, stack


def still(obs, key):
    return jp.zeros_like(obs)


class Scaled(envs.Wrapper):
    def changed(self, obs):
        return 100 * obs

    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(obs=self.changed(state.obs))

    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(obs=self.changed(state.obs), reward=state.obs[..., 2])


class Widened(Scaled):
    def changed(self, obs):
        return jp.concatenate([obs, 2 * obs], -1)


class Timed(Scaled):
    """Ends an episode by a count of its own."""

    info_axes: ClassVar = {"age": 0}

    def reset(self, rng):
        state = super().reset(rng)
        return state.replace(info={**state.info, "age": jp.zeros_like(state.done)})

    def step(self, state, action):
        new, age = super().step(state, action), state.info["age"] + 1
        return new.replace(done=jp.maximum(new.done, age >= 2), info={**new.info, "age": age})


class Impatient(Scaled):
    """Adds nothing to `info`, which Playground's auto-reset would not take."""

    def step(self, state, action):
        new = super().step(state, action)
        return new.replace(done=jp.maximum(new.done, new.info["steps"] >= 2))


class Summed(envs.Wrapper):
    """Written for its place: it sees to `final_obs`, and counts the steps of all episodes."""

    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(info={**state.info, "total": jp.zeros_like(state.done)})

    def step(self, state, action):
        new = self.env.step(state, action)
        last = state.obs + new.info["final_obs"]
        info = {**new.info, "final_obs": last, "total": state.info["total"] + 1}
        return new.replace(obs=jp.where(new.done[..., None], new.obs, last), info=info)


def push(obs, key):
    return jp.ones((*obs.shape[:-1], 1))


def pendulums(mode="fresh"):
    env = wrappers.EpisodeWrapper(envs.get_environment("pendulum"), 3)
    return wrappers.VmapWrapper(wrappers.AutoResetWrapper(env, mode), 2)


def by_hand(wrap, starts):
    """`obs`, `next_obs`, `reward` and `done` of one env, which is reset from each key in turn."""
    env, rows = wrap(envs.create("pendulum", 3, auto_reset=False)), []
    for key in starts:
        state = env.reset(jp.to_numpy(key))
        while not state.done:
            obs, state = state.obs, env.step(state, jp.ones(1))
            rows.append((obs, state.obs, state.reward, state.done))
    return map(np.array, zip(*rows, strict=True))


STACKS = {
    "scaled": Scaled,
    "widened": Widened,
    "timed": Timed,
    "among ours": lambda env: Scaled(wrappers.HistoryWrapper(Scaled(env), 2)),
    "inside ours": lambda env: wrappers.HistoryWrapper(Timed(env), 2),
    "two": lambda env: Widened(Timed(env)),
}


@pytest.mark.parametrize(
    ("name", "starts", "mode_name"),
    [
        *((name, starts, "numpy") for name in STACKS for starts in ("fresh", "first")),
        ("two", "fresh", "jit"),
        pytest.param("among ours", "first", "jit", marks=pytest.mark.slow),
    ],
)
def test_episodes_are_those_of_a_single_env_that_is_reset_by_hand(name, starts, mode_name):
    wrap, key = STACKS[name], Mode(mode_name).key(0)
    env = wrap(pendulums(starts))
    traj = rollout(env, push, key, 6, keep_states=True)
    keys = [jp.random.split(key, 2)[1]] * int(traj.done[:, 1].sum())
    if starts == "fresh":
        keys[1:] = traj.states.info["reset_key"][1:, 1][traj.done[:-1, 1]]
        assert len(np.unique(keys, axis=0)) == len(keys)
    got = traj.obs, traj.next_obs, traj.reward, traj.done
    for column, expected in zip(got, by_hand(wrap, keys), strict=True):
        np.testing.assert_allclose(column[:, 1], expected, atol=1e-3)
    assert env.step(traj.final_state, jp.ones((2, 1))).info.keys() == env.reset(key).info.keys()

    episodes = collect(env, push, key, n_trajectories=4)
    _, next_obs, rewards, _ = by_hand(wrap, [episodes[3].key])
    np.testing.assert_allclose(episodes[3].obs[1:], next_obs, atol=1e-3)
    if mode_name == "numpy":
        assert evaluate(env, push, key, n_episodes=4).returns[3] == pytest.approx(rewards.sum())
        moments = replay(env, push, key, 6, member=1)
        np.testing.assert_array_equal([x.state.obs for x in moments], traj.obs[:, 1])


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_one_that_is_written_for_its_place_gives_what_its_own_steps_do(mode_name):
    env, key = Summed(pendulums()), jp.random.PRNGKey(0)
    traj, state = rollout(env, push, Mode(mode_name).key(0), 7), env.reset(key)
    for next_obs in traj.next_obs:
        state = env.step(state, jp.ones((2, 1)))
        np.testing.assert_allclose(next_obs, state.info["final_obs"], atol=1e-4)
    np.testing.assert_array_equal(traj.final_state.info["total"], [7, 7])


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [Scaled, Impatient])
@pytest.mark.parametrize("peer", ["brax", "playground", "playground's full reset"])
def test_outside_the_auto_reset_of_a_peer(peer, wrap):
    from brax.envs.wrappers import training
    from mujoco_playground import wrapper

    from tests.rollouts.collection.test_full_reset import Tagged

    if peer == "brax":
        env = training.wrap(task := envs.get_environment("pendulum"), 3)
    else:
        env = wrapper.wrap_for_brax_training(task := Tagged(), 3, full_reset="full" in peer)
    bare = wrappers.EpisodeWrapper(task, 3)
    keys = jax.random.split(jax.random.PRNGKey(0), 2)
    episodes = collect(wrap(env), push, keys, n_trajectories=6)
    for episode in episodes:
        again = rollout(wrap(bare), push, episode.key, len(episode))
        assert again.done[-1] and not again.done[:-1].any()
        # `Tagged` also observes a count that outlasts an episode.
        np.testing.assert_allclose(episode.obs[1:, :2], again.next_obs[:, :2], atol=1e-3)


class Noisy(Impatient):
    """Its `reset` takes only one key."""

    def reset(self, rng):
        rng, own = jp.random.split(rng)
        state = super().reset(rng)
        return state.replace(obs=state.obs.at[:, 0].set(jp.random.uniform(own, state.done.shape)))


class OwnBatch(envs.Wrapper):
    wrapper_role = "batch"

    def reset(self, rng):
        return jp.vmap(self.env.reset)(jp.random.split(rng, 2))

    def step(self, state, action):
        return jp.vmap(self.env.step)(state, action)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_one_that_splits_the_key_of_a_batch_gets_a_new_one_at_each_restart(mode_name):
    traj = rollout(Noisy(pendulums()), push, Mode(mode_name).key(0), 6, keep_states=True)
    assert len(np.unique(traj.obs[::2, :, 0])) == 6
    _, next_obs, _, _ = by_hand(Impatient, traj.states.info["reset_key"][::2, 1])
    np.testing.assert_allclose(traj.next_obs[:, 1], next_obs, atol=1e-3)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
@pytest.mark.parametrize("auto_reset", ["inside", "outside"])
def test_each_restart_of_a_batch_that_takes_one_key_is_a_new_start(auto_reset, mode_name):
    env = wrappers.EpisodeWrapper(envs.get_environment("pendulum"), 3)
    if auto_reset == "inside":
        env = OwnBatch(wrappers.AutoResetWrapper(env))
    else:
        env = wrappers.AutoResetWrapper(OwnBatch(env))
    traj = rollout(Impatient(env), push, Mode(mode_name).key(0), 8)
    assert traj.done[1::2].all() and len(np.unique(traj.obs[::2, :, 2])) == 8


@pytest.mark.parametrize("starts", ["fresh", "first"])
def test_a_batch_that_takes_a_key_for_each_env_goes_on_from_a_state_with_one_key(starts):
    env, key = Timed(pendulums(starts)), jax.random.PRNGKey(0)
    env.batch_size = None
    traj = rollout(env, push, key, 4, state=env.reset(jax.random.split(key, 2)))
    np.testing.assert_array_equal(traj.done[:, 0], [0, 1, 0, 1])


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_what_an_auto_reset_of_the_users_does_to_the_last_step_is_kept(mode_name):
    class Fined(wrappers.AutoResetWrapper):
        def step(self, state, action):
            new = super().step(state, action)
            return new.replace(reward=-100 * new.done)

    env = Summed(Fined(envs.create("pendulum", 3, auto_reset=False)))
    traj = rollout(env, push, Mode(mode_name).key(0), 6)
    np.testing.assert_array_equal(traj.reward, [0, 0, -100] * 2)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_one_that_clears_done_leaves_the_next_episode_its_whole_length(mode_name):
    class Endless(envs.Wrapper):
        def step(self, state, action):
            new = self.env.step(state, action)
            return new.replace(done=jp.zeros_like(new.done))

    traj = rollout(Endless(pendulums()), push, Mode(mode_name).key(0), 7, keep_states=True)
    np.testing.assert_array_equal(traj.states.info["steps"][:, 0], [0, 1, 2, 3, 1, 2, 3])


def test_a_time_limit_further_out_gets_the_changed_observation():
    env = wrappers.EpisodeWrapper(Scaled(envs.create("pendulum", None)), 2)
    traj = rollout(env, push, jp.random.PRNGKey(0), 4, keep_states=True)
    keys = traj.states.info["reset_key"][::2]
    _, next_obs, _, _ = by_hand(Scaled, keys)
    np.testing.assert_allclose(traj.next_obs, next_obs[[0, 1, 3, 4]], atol=1e-3)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
@pytest.mark.parametrize("run", [rollout, lambda *args: collect(*args[:3], n_trajectories=4)])
def test_a_restart_needs_to_know_which_values_have_rows(run, mode_name):
    class Undeclared(Timed):
        info_axes: ClassVar = {}

    with pytest.raises(ValueError, match="info_axes"):
        run(Undeclared(pendulums()), push, Mode(mode_name).key(0), 4)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_collect_restarts_an_episode_that_one_of_them_ends(mode_name):
    env = EndsAtTwo(stack(Counter(), "EAV", limit=9))
    episodes = collect(env, still, Mode(mode_name).key(0), n_trajectories=6)
    np.testing.assert_array_equal(episodes.lengths, [2] * 6)


def test_an_undeclared_auto_reset_is_refused_when_a_state_is_given_too():
    class Restarts(envs.Wrapper):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(info={**state.info, "final_obs": state.obs})

    env, key = Restarts(Counter()), jp.random.PRNGKey(0)
    with pytest.raises(ValueError, match="wrapper_role = 'auto_reset'"):
        rollout(env, still, key, 2, state=env.reset(key))
    # A state may bring the key from another stack.
    assert len(rollout(env.env, still, key, 2, state=env.reset(key)).reward) == 2


class Stacked(envs.Wrapper):
    """Written for its place: two frames, which it refills on `done`. An end costs 100."""

    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(obs=jp.concatenate([state.obs, state.obs], -1))

    def step(self, state, action):
        new = self.env.step(state.replace(obs=state.obs[..., 3:]), action)
        earlier = jp.where(new.done[..., None], new.obs, state.obs[..., 3:])
        obs = jp.concatenate([earlier, new.obs], -1)
        return new.replace(obs=obs, reward=new.reward - 100 * new.done)


@pytest.mark.parametrize("mode_name", ["numpy", "jit"])
def test_frames_that_are_refilled_on_done_end_with_the_episodes_own(mode_name):
    key = Mode(mode_name).key(0)
    traj, plain = (rollout(x, push, key, 6) for x in (Stacked(pendulums()), pendulums()))
    assert plain.done.sum() == 4
    expected = np.concatenate([plain.obs, plain.next_obs], -1)
    np.testing.assert_allclose(traj.next_obs, expected, atol=1e-5)
    np.testing.assert_allclose(traj.obs[3], np.tile(plain.obs[3], 2), atol=1e-5)
    np.testing.assert_allclose(traj.reward, plain.reward - 100 * plain.done, atol=1e-4)


class Masked(Scaled):
    """Written for its place: its `final_obs` is zero but for the end of an episode."""

    def step(self, state, action):
        new = super().step(state, action)
        last = jp.where(new.done[..., None], self.changed(new.info["final_obs"]), 0)
        return new.replace(info={**new.info, "final_obs": last})


def test_a_final_obs_that_is_written_only_on_done_is_the_episodes_own():
    key = Mode("numpy").key(0)
    traj, plain = (rollout(x, push, key, 6) for x in (Masked(pendulums()), pendulums()))
    np.testing.assert_allclose(traj.next_obs, 100 * plain.next_obs, atol=1e-3)
