"""What `keep` names outlives an episode, whoever starts the next one."""

import gymnasium
import jax
import numpy as np
import pytest
from brax.envs.wrappers import training as brax_wrappers
from gymnasium.vector import AutoresetMode
from mujoco_playground import wrapper as playground_wrappers
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, rollouts, wrappers
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from tests.modes import Mode, tiers
from tests.wrappers.counter import ORDERS, Counter, play, stack

KEEPS = pytest.mark.parametrize("keep", [True, ["total"]], ids=["all", "named"])


class Tally(Counter):
    """Pays the number of steps that its `info` has counted."""

    def step(self, state, action):
        state = super().step(state, action)
        return state.replace(reward=state.info["total"], done=jp.asarray(state.done, float))


class OurTally(Tally, envs.Env):
    pass


def idle(obs, key):
    return jp.zeros((*obs.shape[:-1], 1))


@pytest.mark.parametrize("mode_name", tiers(["fresh", "first"], ["fresh"]))
def test_all_of_the_info_goes_on_as_under_brax(mode_name):
    env = Tally(info={"time_out": 1.0, "nested": {"flags": np.ones(3)}})
    theirs, ours = brax_wrappers.wrap(env, 3), wrappers.wrap(env, 3, keep=True)
    if mode_name == "first":
        ours = wrappers.AutoResetWrapper(ours.env, "first", keep=True)
    keys = jax.random.split(jax.random.PRNGKey(0), 2)
    actions = np.float32(np.random.default_rng(0).random((12, 2, 1)) < 0.3)

    def run(env):
        def step(state, action):
            state = env.step(state, action)
            return state, state

        return jax.jit(lambda: jax.lax.scan(step, env.reset(keys), actions)[1])()

    got, expected = run(ours), run(theirs)
    assert 4 < got.done.sum() < 20 and got.info["truncation"].any()
    for name in expected.info.keys() - {"first_obs", "first_pipeline_state", "episode_metrics"}:
        jax.tree.map(assert_array_equal, got.info[name], expected.info[name])
    assert_array_equal([got.obs[..., 0], got.reward], [expected.obs[..., 0], expected.reward])
    starts = [np.unique(x.pipeline_state["start"]).size for x in (got, expected)]
    assert starts[0] == starts[1] if mode_name == "first" else starts[0] > starts[1]


@pytest.mark.parametrize(("order", "mode_name"), [("VEA", "jit"), *((x, "numpy") for x in ORDERS)])
def test_all_of_it_lasts_in_any_order_of_wrappers(order, mode_name):
    states = play(stack(Counter(), order, limit=2, keep=True), Mode(mode_name), 5)
    assert_array_equal(states.info["ticks"][:, 1], [1, 2, 3, 4, 5])
    assert_array_equal(states.info["steps"][:, 1], [1, 2, 1, 2, 1])


def test_what_our_wrappers_record_belongs_to_the_new_episode_all_the_same():
    def heavier(sys, key):
        return sys.replace(body_mass=sys.body_mass * jp.random.uniform(key, minval=1, maxval=2))

    env = wrappers.RandomizeWrapper(envs.InvertedPendulum(backend="mujoco"), heavier)
    env = wrappers.NormalizeRewardWrapper(wrappers.NormalizeObservationWrapper(env))
    results = []
    for keep in (False, True):
        batch = wrappers.wrap(env, 2, keep=keep)
        state = batch.reset(jp.random.split(jp.random.PRNGKey(0), 2))
        for _ in range(4):
            state = batch.step(state, jp.ones((2, 1)))
        results.append(state)
    jax.tree.map(assert_array_equal, *results)


@pytest.mark.parametrize(
    ("keep", "order", "library"),
    [(True, "EAV", jax), (["total"], "VEA", jp), *((True, x, jp) for x in ("AV", "VA", *ORDERS))],
)
def test_an_episode_that_is_cut_short_keeps_it(keep, order, library):
    env, key = stack(Tally(), order, limit=9, keep=keep), library.random.PRNGKey(0)
    env = wrappers.NormalizeObservationWrapper(env)
    report = rollouts.evaluate(env, idle, key, 6, max_timestep=2, chunk_steps=6)
    assert_array_equal(report.returns, np.repeat([1 + 2, 3 + 4, 5 + 6], 2))
    assert_array_equal(report.lengths, 2)


def test_a_cut_keeps_all_of_it_under_braxs_auto_reset():
    keys = jax.random.split(jax.random.PRNGKey(0), 2)
    env = brax_wrappers.wrap(Tally(), 9)
    cut = rollouts.collect(env, idle, keys, n_trajectories=6, max_timestep=2)
    assert [x.reward.tolist() for x in cut][::2] == [[1, 2], [3, 4], [5, 6]]


@KEEPS
def test_reset_after_keeps_it_beneath_the_wrappers_that_read_it(keep):
    class Showing(envs.Wrapper):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(obs=state.info["total"][None])

    env, key = Showing(stack(Tally(), "EA", keep=keep)), jp.random.PRNGKey(0)
    state = wrappers.reset_after(env, env.step(env.reset(key), jp.zeros(1)), key)
    assert (state.obs[0], state.info["steps"], state.info["ticks"]) == (1, 0, keep is True)


@KEEPS
@pytest.mark.parametrize("cls", [Tally, OurTally], ids=["jitted", "numpy"])
def test_a_gymnasium_env_keeps_it_until_it_is_seeded(keep, cls):
    env = GymEnv(stack(cls(), "EA", limit=2, keep=keep))
    rewards = []
    for seed in (0, None, None, 0):
        env.reset(seed=seed)
        (_, first, _, early, _), (_, second, _, late, _) = env.step([0]), env.step([0])
        rewards += [first, second]
        assert (early, late) == (False, True)
    assert rewards == [1, 2, 3, 4, 5, 6, 1, 2]


@pytest.mark.parametrize(
    ("autoreset", "keep"), list(zip(AutoresetMode, (True, ["total"], True), strict=True))
)
def test_a_vector_env_keeps_it_as_gymnasiums_own_does(keep, autoreset):
    env = stack(OurTally(), "EA", limit=3, keep=keep)
    ours = GymVectorEnv(env, 2, autoreset)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: GymEnv(env)] * 2, autoreset_mode=autoreset)
    rewards = []
    for batch in (ours, theirs):
        rewards.append([])
        for seed in (0, None, [None, 1]):
            batch.reset(seed=seed)
            for action in ([0, 0], [1, 0], [0, 0], [0, 0], [0, 0]):
                _, reward, terminated, truncated, _ = batch.step(np.array(action)[:, None])
                rewards[-1].append(reward)
                if autoreset is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
                    batch.reset(options={"reset_mask": ended})
    assert_array_equal(*rewards)
    paid = [[x for x in column if x] for column in np.transpose(rewards[0])]
    assert paid[0] == list(range(1, len(paid[0]) + 1)) and len(paid[0]) > 10
    assert paid[1].count(1) == 2


def test_a_gymnasium_env_keeps_what_playgrounds_auto_reset_preserves():
    name = "AutoResetWrapper_preserve_info"

    class Preserving(Tally):
        def step(self, state, action):
            state.info[name] += 1
            return super().step(state, action).replace(reward=state.info[name])

    env = GymEnv(playground_wrappers.BraxAutoResetWrapper(Preserving(info={name: 0.0}), True))
    assert [(env.reset(), env.step([0]))[1][1] for _ in range(3)] == [1, 2, 3]
    assert env.state.info["total"] == 1


@KEEPS
@pytest.mark.needs("gymnax")
def test_a_gymnax_env_keeps_it(keep):
    from jumpylite.interop import gymnax

    env, params = gymnax.make(stack(Tally(), "EA", limit=2, keep=keep))
    key, seen = jax.random.PRNGKey(0), []
    _, state = env.reset(key, params)
    for _ in range(5):
        _, state, reward, done, _ = env.step(key, state, np.zeros(1), params)
        seen.append([reward, done])
    assert_allclose(seen, [[1, 0], [2, 1], [3, 0], [4, 1], [5, 0]])


@pytest.mark.parametrize("adapter", [GymEnv, GymVectorEnv])
def test_an_adapter_refuses_a_key_that_the_env_lacks(adapter):
    with pytest.raises(ValueError, match="keep names 'totl'"):
        adapter(stack(Tally(), "A", keep=["totl"]))


@pytest.mark.parametrize("keep", [None, 1, [True]])
def test_keep_takes_keys_or_a_flag(keep):
    with pytest.raises(TypeError, match="or True for all"):
        wrappers.wrap(Tally(), keep=keep)
