import collections
import dataclasses
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.rollouts import Policy, random_policy, rollout
from tests.modes import quick_with_jit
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

SINGLE = wrapped(3)
BARE = Counter(3)
BATCH = wrapped(3, 7, limit=5, batch=4)


def assert_same(a, b, atol=0):
    pairs = jp.to_numpy((a, b))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=atol, strict=True), *pairs)


@quick_with_jit
def test_steps_counted_by_hand(mode):
    traj = mode(lambda key: rollout(SINGLE, counting(), key, 7))(mode.key(0))
    assert jp.backend_of(traj) == mode.backend
    np.testing.assert_array_equal(traj.obs[:, 0], [0, 1, 2, 0, 1, 2, 0])
    np.testing.assert_array_equal(traj.next_obs[:, 0], [1, 2, 3, 1, 2, 3, 1])
    np.testing.assert_array_equal(traj.next_obs[:, 2], traj.obs[:, 2])
    np.testing.assert_array_equal(traj.action[:, 0], [0, 1, 2, 0, 1, 2, 0])
    np.testing.assert_array_equal(traj.reward, [1, 3, 5, 1, 3, 5, 1])
    np.testing.assert_array_equal(traj.terminated, [0, 0, 1, 0, 0, 1, 0])
    assert not traj.truncated.any() and traj.states is None
    assert traj.final_state.obs[0] == traj.final_memory == 1


@pytest.mark.parametrize("backend", ["numpy", "typed"])
def test_a_batch_equals_a_loop_written_out(backend):
    traj = jp.to_numpy(rollout(BATCH, noisy, key_for(backend), 12))
    assert_same(traj, rollout(BATCH, noisy, key_for("numpy"), 12), atol=1e-6)
    assert len(np.unique(traj.action)) == 12 * 4
    assert traj.terminated.any() and traj.truncated.any()
    state = BATCH.reset(key_for("numpy"))
    for t, action in enumerate(traj.action):
        assert_same(traj.obs[t], state.obs)
        state = BATCH.step(state, action)
        assert_same((traj.reward[t], traj.next_obs[t]), (state.reward, state.info["final_obs"]))
        np.testing.assert_array_equal(traj.done[t], state.done)
        np.testing.assert_array_equal(traj.truncated[t], state.info["truncation"])
    assert_same(traj.extras["double"], 2 * traj.action[..., 0])


@pytest.mark.slow
def test_a_task_gives_the_same_episode_in_both_modes():
    env = envs.create("hopper", batch_size=2, episode_length=4)
    numpy, compiled = (rollout(env, random_policy(env), key_for(b), 10) for b in BACKENDS)
    assert_same((numpy.next_obs, numpy.done), (compiled.next_obs, compiled.done), atol=1e-3)


def test_memory_resets_in_each_env_when_its_episode_ends():
    traj = rollout(BATCH, counting(), key_for("jax"), 12)
    assert not traj.done.all(axis=1).any()
    np.testing.assert_array_equal(traj.extras["seen"], traj.obs[..., 0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_pieces_equal_one_long_rollout(backend):
    def remember(memory, obs, key):
        return noisy(obs, key)[0] + memory[:, None], memory + 1

    policy, key = Policy(remember, memory=0.0), key_for(backend)
    whole = rollout(BATCH, policy, key_for("numpy"), 8)
    first = rollout(BATCH, policy, key, 4)
    with compilations() as found:
        options = {"state": first.final_state, "memory": first.final_memory, "first_step": 4}
        second = rollout(BATCH, policy, key, 4, **options)
    assert len(found) <= 1  # The scan is reused.
    assert_same(whole.action, np.concatenate([first.action, second.action]))
    assert_same((whole.final_state, whole.final_memory), (second.final_state, second.final_memory))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_bare_env_steps_on_from_the_callers_state(backend):
    env = Counter(2, as_dict=True)
    state = env.reset(key_for("numpy", 5))
    traj = rollout(env, idle, key_for(backend), 4, state=state, keep_states=True)
    assert jp.backend_of(traj) == backend
    np.testing.assert_array_equal(traj.next_obs["step"][:, 0], [1, 2, 3, 4])
    np.testing.assert_array_equal(traj.terminated, [0, 1, 1, 1])
    np.testing.assert_array_equal(traj.states.pipeline_state[:, 0], [0, 1, 2, 3])
    np.testing.assert_array_equal(traj.states.pipeline_state[0], state.pipeline_state)


def test_numpy_mode_calls_python_once_a_step_and_compiles_nothing():
    seen = []

    def policy(obs, key):
        seen.append(int(obs[0]))
        return [0.5] if obs[0] > 0 else np.zeros(1)

    with compilations() as found, jp.numpy_only():
        traj = rollout(SINGLE, policy, key_for("numpy"), 5)
    assert seen == [0, 1, 2, 0, 1] and not found
    assert traj.action.dtype == np.float32 and traj.action[:, 0].tolist() == [0, 0.5, 0.5, 0, 0.5]


def test_a_jax_policy_leaves_the_env_in_numpy_mode():
    traj = rollout(SINGLE, lambda obs, key: jnp.ones(1), key_for("numpy"), 3)
    assert jp.backend_of(traj) == "numpy"


@dataclasses.dataclass
class Agent:  # With __eq__ and without __hash__.
    def act(self, obs, key):
        return idle(obs, key)

    __call__ = act


def scaled(gain, obs, key):
    return gain * obs[:1]


def test_later_calls_and_new_values_compile_nothing():
    agent, keys = Agent(), [key_for("jax", seed) for seed in range(3)]
    gains = [1.0, np.float64(2), jnp.float32(3)]

    def run(gain, key):
        policies = (counting(gain), jax.tree_util.Partial(scaled, gain), agent, agent.act)
        return [np.asarray(rollout(BARE, p, key, 3).action)[2, 0] for p in policies]

    with compilations() as first:
        assert run(gains[0], keys[0]) == [2, 2, 0, 0]
    jnp.asarray(gains[1])
    with compilations() as later:
        assert run(gains[1], keys[1]) == [4, 4, 0, 0]
        assert run(gains[2], keys[2]) == [6, 6, 0, 0]
    assert first and not later


def test_envs_and_policies_cross_jit_as_arguments():
    jitted = jax.jit(rollout, static_argnames="num_steps")
    assert jitted(BARE, counting(1.0), key_for("jax"), num_steps=5).action[2] == 2
    key = key_for("jax")
    with compilations() as found:
        traj = jitted(BARE, counting(4.0), key, num_steps=5)
    assert traj.action[2] == 8 and not found
    with pytest.raises(TypeError, match="static_argnames"):
        jax.jit(rollout)(SINGLE, Policy(idle), key, 5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_gradients_reach_parameters_and_closures(backend):
    def total(policy):
        return rollout(BARE, policy, key_for(backend), 3).reward.sum()

    assert jax.grad(total)(counting()).params == 0 + 1 + 2
    assert jax.grad(lambda gain: total(lambda obs, key: scaled(gain, obs, key)))(1.0) == 0 + 1 + 2


def test_shard_map_gives_each_device_its_own_rollout():
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
    spec, keys = jax.P("i"), jax.random.split(key_for("jax"), 2)

    def run(keys):
        return rollout(SINGLE, counting(), keys[0], 4).next_obs[None]

    sharded = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=spec, out_specs=spec))(keys)
    assert_same(np.asarray(sharded)[1:], run(jp.to_numpy(keys[1:])))


def test_64_bit(x64):
    numpy, compiled = (rollout(BARE, noisy, key_for(b), 4) for b in BACKENDS)
    assert numpy.reward.dtype == np.float64
    assert_same(numpy, compiled, atol=1e-14)


def test_a_dropped_env_is_freed():
    env = wrappers.EpisodeWrapper(Counter(3), 2)
    alive = weakref.ref(env)
    rollout(env, idle, key_for("jax"), 2)
    del env
    gc.collect()
    assert alive() is None


def test_policies_that_hold_their_env_keep_a_bounded_number_alive():
    def use_once(key):
        env = Counter(3)
        with pytest.raises(ValueError, match="over the limit"):  # Traced, never compiled.
            rollout(env, lambda *_: jp.zeros(env.action_size), key, 2, max_bytes=1)
        return weakref.ref(env)

    alive = []
    jax.eval_shape(lambda key: alive.extend(use_once(key) for _ in range(40)), key_for("jax"))
    gc.collect()
    assert sum(ref() is not None for ref in alive) <= 32


def test_an_env_and_a_state_that_are_named_tuples():
    state = collections.namedtuple("state", "obs reward done metrics info")
    env = collections.namedtuple("env", "reset step")(
        lambda key: state(0, 0, False, {}, {}), lambda s, a: state(s.obs + 1, a, s.obs > 0, {}, {})
    )
    for backend in BACKENDS:
        traj = rollout(env, lambda obs, key: (2.0 * obs, {"constant": 1}), key_for(backend), 3)
        assert (traj.reward.tolist(), traj.terminated.tolist()) == ([0, 2, 4], [False, True, True])


@pytest.mark.parametrize("backend", BACKENDS)
def test_too_large_a_rollout_is_refused_with_its_size(backend):
    # A step of one env has 3 + 1 + 1 + 3 floats and 3 flags.
    with pytest.raises(ValueError, match=r"1,000,000,000 steps needs 130\.4 GiB.*4\.0 GiB"):
        rollout(BATCH, idle, key_for(backend), 10**9)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"env": "hopper"}, TypeError, "envs.create"),
        ({"env": Counter}, TypeError, r"Make one with Counter\(\)"),
        ({"env": wrappers.wrap(Counter(3))}, ValueError, "one key per env"),
        ({"policy": None}, TypeError, "A policy is a function"),
        ({"policy": lambda obs, key: None}, TypeError, r"must return action or \(action, extras"),
        ({"policy": lambda obs, key: jp.zeros(1)}, ValueError, "sees the whole batch"),
        ({"policy": Policy(lambda *_: jp.zeros((4, 1)), memory=0)}, TypeError, "action, memory"),
        ({"policy": counting(), "memory": 0.0}, ValueError, r"memory of shape \(4,\), got \(\)"),
        ({"key": 0}, ValueError, "Expected a random key"),
        ({"num_steps": 0}, ValueError, "num_steps must be"),
        ({"first_step": -1}, ValueError, "first_step must be"),
    ],
)
def test_bad_arguments(changes, error, message):
    arguments = {"env": BATCH, "policy": idle, "key": key_for("numpy"), "num_steps": 4}
    with pytest.raises(error, match=message):
        rollout(**arguments | changes)
