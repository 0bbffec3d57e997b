"""An env for sweeps, whose returns follow from its options."""

import jumpylite as jp
from jumpylite import envs


class Dial(envs.Env):
    """Each of `length` steps pays `pay` plus the action, and `noise` times a draw made at reset."""

    action_size = 1

    def __init__(self, pay=1.0, length=3, noise=0.0, note=None, seed=None):
        if pay < 0:
            raise ValueError(f"pay is {pay},\nwhich is negative")
        self.pay, self.length, self.noise = pay, length, noise

    def reset(self, rng):
        return envs.State(jp.random.uniform(rng), jp.zeros(1), jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        obs = state.obs + 1
        reward = self.pay + action[0] + self.noise * state.pipeline_state
        return state.replace(obs=obs, reward=reward, done=(obs[0] >= self.length).astype(float))


def still(obs, key):
    return 0 * obs
