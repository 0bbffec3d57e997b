"""A small env whose every number can be checked by hand."""

import itertools

import jax
import numpy as np

import jumpylite as jp
from jumpylite import wrappers
from jumpylite.envs import State, Wrapper


class Counter:
    """Observes its step count, pays 1 a step, and falls when an action is 1 or at `falls_at`.

    Like brax's envs, it has no base class of ours, and it updates `info` and `metrics` in place.
    """

    action_size = 1

    def __init__(self, falls_at=-1, dict_obs=False, info=()):
        self.falls_at, self.dict_obs, self.extra_info = falls_at, dict_obs, dict(info)

    def reset(self, rng):
        start = jp.random.uniform(rng)
        data = {"count": jp.zeros(()), "start": start}
        info = {"ticks": 0, "total": 0.0, **self.extra_info}
        return State(data, self._observe(data), 0.0, 0.0, {"effort": 0.0}, info)

    def step(self, state, action):
        data = {**state.pipeline_state, "count": state.pipeline_state["count"] + 1}
        state.info.update(ticks=state.info["ticks"] + 1, total=state.info["total"] + 1)
        state.metrics.update(effort=2.0)
        done = (data["count"] == self.falls_at) | (action[0] == 1)
        return state.replace(pipeline_state=data, obs=self._observe(data), reward=1.0, done=done)

    def _observe(self, data):
        return dict(data) if self.dict_obs else data["count"][None]


class EndsAtTwo(Wrapper):
    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(done=state.pipeline_state["count"] >= 2)


ORDERS = ["".join(order) for order in itertools.permutations("EAV")]


def stack(env, order, limit=4, repeat=1, size=2, **auto_reset):
    """Wrap `env`, innermost first, in Episode, AutoReset and Vmap wrappers."""
    for letter in order:
        if letter == "E":
            env = wrappers.EpisodeWrapper(env, limit, repeat)
        elif letter == "A":
            env = wrappers.AutoResetWrapper(env, **auto_reset)
        else:
            env = wrappers.VmapWrapper(env, size)
    return env


def play(env, mode, steps, seed=0, actions=None):
    """The states after each step, stacked on a first axis, as NumPy arrays."""
    state, step = mode(env.reset)(mode.key(seed)), mode(env.step)
    states = []
    for action in np.zeros((steps, *np.shape(state.done), 1)) if actions is None else actions:
        state = step(state, mode.values(action))
        assert jp.backend_of(state) == mode.backend
        states.append(jp.to_numpy(state))
    return jax.tree.map(lambda *xs: np.stack(xs), *states)
