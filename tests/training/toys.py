"""Small envs whose best policies and values are known."""

import jumpylite as jp
from jumpylite import envs

SMALL = {"num_envs": 16, "unroll": 8, "minibatch": 32, "hidden": (16,), "learning_rate": 0.01}


class Aim(envs.Env):
    """Each step shows a goal from 10 to 14, and pays `-weight` times the action's squared miss.

    The critic's entry has the number of steps too, and `info['level']` counts them for ever.
    """

    action_size = 1
    actor_critic_obs = "state", "privileged_state"
    default_episode_length = 5

    def __init__(self, weight=1.0):
        self.weight, self.action_range = weight, (jp.full(1, 9.0), jp.full(1, 15.0))

    def _showing(self, key, count):
        key, other = jp.random.split(key)
        seen = jp.stack([jp.random.uniform(other, minval=10, maxval=14), jp.asarray(0.1)])
        return key, {"state": seen, "privileged_state": jp.append(seen, count)}

    def reset(self, rng):
        zero = jp.zeros(())
        return envs.State(*self._showing(rng, zero), zero, zero, info={"level": zero})

    def step(self, state, action):
        key, obs = self._showing(state.pipeline_state, state.obs["privileged_state"][2] + 1)
        reward = -self.weight * (action[0] - state.obs["state"][0]) ** 2
        info = {**state.info, "level": state.info["level"] + 1}
        return state.replace(pipeline_state=key, obs=obs, reward=reward, info=info)
