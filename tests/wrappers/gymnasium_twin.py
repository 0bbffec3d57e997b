"""One small task, written for us and for Gymnasium, whose wrappers are then the oracle."""

import gymnasium
import numpy as np

import jumpylite as jp
from jumpylite import wrappers
from jumpylite.envs import State
from tests.wrappers.counter import stack

LIMIT, SIZE = 4, 3
START = np.array([5.0, -2.0, 0.5], np.float32)  # As many entries as a batch has envs.
LOW, HIGH = np.array([-2.0, 0.0, -1.0], np.float32), np.array([2.0, 3.0, 5.0], np.float32)
# Env 0 falls on its second step, env 1 on the step of its time limit, and env 2 never does.
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (9, SIZE, 3)).astype(np.float32)
ACTIONS[1, 0, 0] = ACTIONS[3, 1, 0] = 1.5


class Drift:
    """Adds each action to its last observation, and falls when an action starts above 1.25."""

    action_size = 3
    action_range = LOW, HIGH

    def __init__(self, dict_obs=False):
        self.dict_obs = dict_obs

    def reset(self, rng):
        return State(None, self._observe(jp.asarray(START)), 0.0, 0.0)

    def step(self, state, action):
        x = flat(state.obs) + action
        return state.replace(obs=self._observe(x), reward=x[0] * x[1], done=action[0] > 1.25)

    def _observe(self, x):
        return {"a": x[:2], "b": {"c": x[2]}} if self.dict_obs else x


def flat(obs):
    if isinstance(obs, dict):
        return jp.concatenate([obs["a"], obs["b"]["c"][..., None]], axis=-1)
    return obs


class GymDrift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(LOW, HIGH)

    def reset(self, *, seed=None, options=None):
        self.x, self.steps = START, 0
        return self.x, {}

    def step(self, action):
        self.x, self.steps = self.x + action, self.steps + 1
        fell = bool(action[0] > 1.25)
        return self.x, self.x[0] * self.x[1], fell, self.steps == LIMIT and not fell, {}


def normalized(env, **options):
    env = wrappers.NormalizeObservationWrapper(env, **options)
    return wrappers.NormalizeRewardWrapper(env, gamma=0.9)


def stacked(order, dict_obs=False):
    """As `counter.stack`, where `N` stands for both wrappers that normalize."""
    inside, outside = order.split("N")
    env = normalized(stack(Drift(dict_obs), inside, LIMIT, size=SIZE))
    return stack(env, outside, LIMIT, size=SIZE)


def expected(shared, actions=ACTIONS):
    """What Gymnasium's wrappers give: the first `obs`, then each `obs`, `final_obs` and reward."""
    if not shared:
        runs = [expected(True, actions[:, [i]]) for i in range(actions.shape[1])]
        first, *others = zip(*runs, strict=True)
        return np.concatenate(first), *(np.concatenate(x, axis=1) for x in others)
    envs = gymnasium.vector.SyncVectorEnv([GymDrift] * actions.shape[1])
    observing = gymnasium.wrappers.vector.NormalizeObservation(envs)
    paying = gymnasium.wrappers.vector.NormalizeReward(observing, gamma=0.9)
    first, rows = paying.reset()[0], []
    for action in actions:
        observing.update_running_mean = True
        final, reward, fell, timed_out, _ = paying.step(action)
        # These wrappers expect a step of its own for a reset. Ours takes none, and is not counted.
        done = fell | timed_out
        observing.update_running_mean = False
        obs = (
            observing.observations(envs.reset(options={"reset_mask": done})[0])
            if done.any()
            else final
        )
        paying.accumulated_reward[done], paying._prev_dones[:] = 0, 0
        rows.append((obs, final, reward))
    return first, *map(np.stack, zip(*rows, strict=True))


def close(got, want):
    # In 32 bits, the first few values lose digits: their spread is a hundredth of their size.
    np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)
