import math
import tracemalloc

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.rollouts import (
    ClipAction,
    ClipObs,
    collect,
    random_policy,
    replay_policy,
    rollout,
)
from tests.modes import tiers
from tests.rollouts.counters import (
    BACKENDS,
    Counter,
    compilations,
    counting,
    idle,
    key_for,
    noisy,
    wrapped,
)

BATCH = wrapped(3, 7, batch=4)
SINGLE = wrapped(3, 7)
STACKS = {
    "bare": Counter(3, 7),
    "batch without auto-reset": wrappers.VmapWrapper(wrappers.EpisodeWrapper(Counter(3, 7), 9), 4),
    "batch": BATCH,
    "auto-reset outside": wrappers.AutoResetWrapper(wrappers.VmapWrapper(Counter(3, 7), 4)),
    "one key per env": wrappers.wrap(Counter(3, 7)),
}


def assert_whole(episodes, cut=math.inf):
    """Every episode of `counting()` in `Counter` has all its own steps, and no others."""
    for episode in episodes:
        length, tag = episode.obs[0, 1:]
        steps = np.arange(min(length, cut))
        np.testing.assert_array_equal(episode.obs, [[t, length, tag] for t in [*steps, len(steps)]])
        np.testing.assert_array_equal(episode.action[:, 0], steps)
        np.testing.assert_array_equal(episode.reward, 2 * steps + 1)
        np.testing.assert_array_equal(episode.memory, steps)
        np.testing.assert_array_equal(episode.extras["seen"], steps)
        assert (episode.terminated, episode.truncated) == (length <= cut, length > cut)
        assert jp.random.uniform(episode.key) == tag


def tags(episodes):
    return [float(episode.obs[0, 2]) for episode in episodes]


@pytest.mark.parametrize("name", tiers(list(STACKS), ["bare", "batch"]))
def test_whole_episodes_from_any_stack_of_wrappers_agree_across_modes(name):
    found = []
    for backend in ("numpy", "typed" if "batch" in name else "jax"):
        key = key_for(backend)
        key = jp.random.split(key, 3) if name == "one key per env" else key
        episodes = collect(STACKS[name], counting(), key, n_trajectories=21, max_timestep=5)
        assert len(episodes) == len(set(tags(episodes))) == 21
        assert set(episodes.lengths) == {3, 5} and not episodes.aborted
        np.testing.assert_array_equal(episodes.returns, episodes.lengths**2)
        assert_whole(episodes, cut=5)
        found.append(tags(episodes))
    assert found[0] == found[1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_episodes_come_in_the_order_in_which_they_start_in_a_rollout(backend):
    episodes = collect(BATCH, counting(), key_for(backend), n_trajectories=30)
    obs = np.asarray(rollout(BATCH, counting(), key_for("numpy"), 60).obs)
    assert tags(episodes) == obs[obs[..., 0] == 0][:30, 2].tolist()
    assert_whole(episodes)


@pytest.mark.parametrize("chunk_steps", [2, None])
@pytest.mark.parametrize("n", [1, 3, 4, 11, 40])
def test_n_observations_takes_the_fewest_first_episodes_that_reach_it(n, chunk_steps):
    key = key_for("jax", 3)
    first = collect(BATCH, counting(), key, n_trajectories=20)
    needed = int(np.argmax(np.cumsum(first.lengths) >= n)) + 1
    episodes = collect(BATCH, counting(), key, n_observations=n, chunk_steps=chunk_steps)
    assert tags(episodes) == tags(first)[:needed]
    assert_whole(episodes)


def test_a_fall_on_the_step_of_max_timestep_is_a_termination():
    episodes = collect(SINGLE, counting(), key_for("numpy"), n_trajectories=9, max_timestep=3)
    assert episodes.terminated.any() and episodes.truncated.any()
    assert_whole(episodes, cut=3)


def test_the_envs_own_time_limit_marks_episodes_truncated():
    assert_whole(collect(wrapped(3, 7, limit=4), counting(), key_for("numpy"), n_trajectories=9), 4)


def test_a_cut_respects_the_options_of_auto_reset():
    class Lifetime(Counter):
        def reset(self, rng):
            return super().reset(rng).replace(info={"life": 0.0})

        def step(self, state, action):
            life = state.info["life"] + 1
            return super().step(state, action).replace(reward=life, info={"life": life})

    env = wrappers.AutoResetWrapper(Lifetime(9), mode="first", keep=["life"])
    episodes = collect(env, idle, key_for("numpy"), n_trajectories=3, max_timestep=2)
    np.testing.assert_array_equal(episodes.reward, [1, 2, 3, 4, 5, 6])
    assert len(set(tags(episodes))) == 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("request_", [{"n_trajectories": 99}, {"n_observations": 500}])
def test_abort_returns_the_episodes_that_had_begun(backend, request_):
    answers = iter([False, True])
    options = {"abort_fn": lambda: next(answers), "chunk_steps": 2, **request_}
    episodes = collect(BATCH, counting(), key_for(backend), **options)
    starts = BATCH.reset(key_for("numpy")).obs
    # NumPy's first chunk is one step. In JAX's fourth, a second episode follows each short one.
    later = np.sum(starts[:, 1] == 3) if backend == "jax" else 0
    assert episodes.aborted and len(episodes) == len(starts) + later
    assert tags(episodes)[: len(starts)] == starts[:, 2].tolist()
    assert_whole(episodes)


def test_no_room_for_the_first_episode_gives_none():
    with pytest.warns(UserWarning, match="stopped early"):
        episodes = collect(Counter(99), noisy, key_for("numpy"), n_trajectories=2, max_bytes=512)
    assert episodes.aborted and len(episodes) == 0
    assert (episodes.obs.shape, episodes.returns.shape) == ((0, 3), (0,))


def test_progress_rises_to_the_total(capsys):
    seen = []
    key = key_for("numpy")
    collect(SINGLE, idle, key, n_observations=30, progress=lambda *pair: seen.append(pair))
    assert seen == sorted(seen) and seen[0] == (0, 30) and seen[-1] == (30, 30)
    assert capsys.readouterr() == ("", "")
    collect(SINGLE, idle, key, n_trajectories=3, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_timing_has_the_parts_of_each_mode():
    policy = counting().with_transforms(ClipObs(-9, 9), ClipAction(-9, 9))
    timing = collect(SINGLE, policy, key_for("numpy"), n_trajectories=3).timing
    parts = ["policy", "env", "transforms[0] ClipObs", "transforms[1] ClipAction"]
    assert set(timing) == {"compile", "simulate", "assemble", *parts}
    assert timing.pop("compile") == 0 and min(timing.values()) > 0
    assert sum(timing[name] for name in parts) < timing["simulate"]
    timing = collect(BATCH, counting(), key_for("jax"), n_trajectories=3).timing
    assert set(timing) == {"compile", "simulate", "assemble"} and min(timing.values()) > 0


def test_collect_compiles_its_scan_once():
    env = wrappers.VmapWrapper(Counter(3, 7), 2)
    key, other = key_for("jax"), key_for("jax", 1)
    collect(BATCH, counting(), key, n_trajectories=3)
    with compilations() as first:
        collect(env, counting(1.0), key, n_trajectories=300, max_timestep=5)
    with compilations() as later:
        collect(env, counting(2.0), other, n_observations=50, max_timestep=4)
    assert (len(first), len(later)) == (2, 0)  # The reset and the scan.


def test_dict_observations_keep_their_structure():
    env = wrapped(3, batch=2, as_dict=True)
    episodes = collect(env, counting(), key_for("jax"), n_trajectories=3, keep_memory=False)
    np.testing.assert_array_equal(episodes.obs["step"][:, 0], [0, 1, 2, 3] * 3)
    assert episodes[1].obs["rest"]["a/b"].shape == (4, 2) and episodes.memory is None


@pytest.mark.slow
def test_replaying_an_episode_of_a_batch_reproduces_it():
    env = envs.create("hopper", batch_size=3)
    episodes = collect(env, random_policy(env), key_for("jax"), n_trajectories=7)
    single = envs.create("hopper")
    for episode in (episodes[1], episodes[-1]):
        again = rollout(single, replay_policy(episode.action), episode.key, len(episode))
        np.testing.assert_allclose(again.reward, episode.reward, atol=1e-4)
        assert again.terminated.tolist() == [False] * (len(episode) - 1) + [True]


def test_a_diverged_episode_is_marked():
    env = envs.create("hopper")
    episodes = collect(env, lambda *_: np.full(3, np.nan), key_for("numpy"), n_trajectories=2)
    assert episodes.diverged.tolist() == [True, True] and episodes.lengths.tolist() == [1, 1]


def test_a_bare_task_is_cut_at_its_default_length():
    env = envs.get_environment("pendulum")
    episodes = collect(env, idle, key_for("numpy"), n_trajectories=1)
    assert episodes.lengths.tolist() == [200] and episodes.truncated.all()


def test_an_endless_episode_is_an_error():
    with pytest.raises(ValueError, match=r"not ended after 100,000 steps.*max_timestep"):
        collect(Counter(1e9), idle, key_for("jax"), n_trajectories=1, chunk_steps=50_001)


@pytest.mark.parametrize("backend", BACKENDS)
def test_too_large_a_request_is_refused_with_its_size(backend):
    key = key_for(backend)
    # A step has 3 + 1 + 1 + 1 + 1 floats; an end has 3 floats, 3 flags, a key and an offset.
    with pytest.raises(ValueError, match=r"1,000,000 episodes of 1,000 steps.* 26\.1 GiB.*4\.0 Gi"):
        collect(BATCH, counting(), key, n_trajectories=10**6)
    with pytest.raises(ValueError, match=r"need at least 54\.7 KiB, over the limit of 1\.0 KiB"):
        collect(BATCH, counting(), key, n_observations=1000, max_bytes=1024)


def test_reaching_the_limit_on_the_way_keeps_the_finished_episodes():
    with pytest.warns(UserWarning, match="stopped early at the limit of 1.0 KiB") as caught:
        episodes = collect(
            Counter(7), counting(), key_for("numpy"), n_trajectories=10, max_bytes=1024
        )
    assert episodes.aborted and 0 < len(episodes) < 10 and caught[0].filename == __file__
    assert_whole(episodes)


@pytest.mark.slow
def test_steps_of_episodes_that_turn_out_unneeded_do_not_pile_up():
    # All 1,024 episodes start together, and only the first 50 are needed in the end.
    env = wrappers.VmapWrapper(Counter(4000), 1024)
    collect(env, idle, key_for("jax"), n_trajectories=1, max_timestep=1)
    tracemalloc.start()
    try:
        episodes = collect(env, idle, key_for("jax"), n_observations=200_000, max_timestep=4000)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(episodes) == 50 and peak < 2.5 * held


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of n_trajectories and n_observations, got neither"),
        ({"n_trajectories": 1, "n_observations": 1}, "got both"),
        ({"n_trajectories": 0}, "n_trajectories must be a whole number"),
        ({"n_observations": 2.5}, "n_observations must be a whole number"),
        ({"n_trajectories": 1, "max_timestep": 0}, "max_timestep must be"),
        ({"n_trajectories": 1, "chunk_steps": -1}, "chunk_steps must be"),
        ({"n_trajectories": 1, "max_bytes": "1GB"}, "max_bytes must be"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        collect(SINGLE, idle, key_for("numpy"), **options)


def test_collect_under_jit_points_to_rollout():
    with pytest.raises(TypeError, match="use rollout"):
        jax.jit(lambda key: collect(SINGLE, idle, key, n_trajectories=1))(key_for("jax"))
