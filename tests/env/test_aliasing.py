"""No state or result changes when the caller goes on to change an array of their own."""

import copy

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv


class Storing:
    """Puts its key, its action and a table of its own into the state."""

    action_size = 1

    def __init__(self):
        self.table = np.ones(1, np.float32)

    def reset(self, rng):
        info = {"rng": rng, "action": jp.zeros(1), "table": self.table}
        return envs.State(None, jp.zeros(1), 0.0, 0.0, {"effort": jp.zeros(1)}, info)

    def step(self, state, action):
        info = {**state.info, "action": action}
        return state.replace(obs=action, metrics={"effort": action}, info=info)


class OurStoring(Storing, envs.Env):
    pass


class GuardedStoring(envs.Pendulum):
    def step(self, state, action):
        return super().step(state, action).replace(info={"action": action})


def scribble(tree):
    for x in jax.tree.leaves(tree):
        if type(x) is np.ndarray and x.dtype != object:
            x[...] = ~x if x.dtype == bool else x + 1


def assert_unmoved(result, *arrays):
    expected = copy.deepcopy(result)
    scribble(arrays)
    jax.tree.map(np.testing.assert_array_equal, result, expected)


@pytest.mark.parametrize(
    "make",
    [
        GuardedStoring,
        lambda: wrappers.EpisodeWrapper(Storing(), 5),
        lambda: wrappers.AutoResetWrapper(Storing(), "first"),
        lambda: envs.create("pendulum"),
    ],
    ids=["guarded", "limited", "replaying", "created"],
)
def test_a_state_shares_nothing_with_a_key_or_an_action(make):
    env, key, action = make(), np.array([0, 1], np.uint32), np.ones(1, np.float32)
    state = env.reset(key)
    assert_unmoved(state, key, getattr(env, "table", None))
    assert_unmoved(env.step(state, action), action)


@pytest.mark.parametrize("name", ["pendulum", "inverted_pendulum"])
def test_a_state_shares_nothing_with_a_pose(name):
    env = GymEnv(name, **({} if name == "pendulum" else {"backend": "mujoco"}))
    env.reset(seed=0)
    q, qd = (np.zeros_like(np.array(env.state.pipeline_state.q)) for _ in range(2))
    env.set_state(q, qd)
    assert_unmoved(env.state, q, qd)
    assert_unmoved(envs.Wrapper(env._view.env).reset_to(jp.random.PRNGKey(0), q, qd), q, qd)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GymEnv(OurStoring()),
        lambda: GymEnv(Storing()),
        lambda: GymVectorEnv(Storing(), 2, "SameStep", max_episode_steps=1),
    ],
    ids=["numpy", "jitted", "vector"],
)
def test_a_gymnasium_env_shares_nothing_with_what_it_takes_or_gives(make):
    env = make()

    def held():
        return env.state if isinstance(env, GymEnv) else (env._episodes, env._ended)

    first = env.reset(seed=0)
    assert_unmoved(held(), first)
    action = np.ones(env.action_space.shape, np.float32)
    result = env.step(action)
    assert_unmoved((held(), result), action)
    assert_unmoved(held(), result)
    if isinstance(env, GymVectorEnv):
        mask = np.array([True, False])
        result = env.reset(options={"reset_mask": mask})
        assert_unmoved((held(), result), mask)
