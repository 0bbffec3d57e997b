"""Small envs and policies whose episodes can be worked out by hand."""

import contextlib

import jax

import jumpylite as jp
from jumpylite import wrappers
from jumpylite.protocol import Env, State
from jumpylite.rollouts import Policy

BACKENDS = ("numpy", "jax")


def key_for(backend, seed=0):
    return {"numpy": jp.random.PRNGKey, "jax": jax.random.PRNGKey, "typed": jax.random.key}[
        backend
    ](seed)


class Counter(Env):
    """Observes `[step, length, tag]`, and pays `step + action`.

    Each episode draws its length from `lengths`, and a tag in [0, 1) that tells it from others.
    """

    action_size = 1

    def __init__(self, *lengths, as_dict=False):
        self.lengths, self.as_dict = lengths, as_dict

    def reset(self, rng):
        tag = jp.random.uniform(rng)
        length = jp.array(self.lengths, float)[(tag * len(self.lengths)).astype(int)]
        return self._state(jp.stack([0 * tag, length, tag]), 0.0, 0.0)

    def step(self, state, action):
        x = state.pipeline_state + jp.array([1.0, 0.0, 0.0])
        new = self._state(x, x[0] + jp.sum(action), x[0] >= x[1])
        return new.replace(info=state.info)

    def _state(self, x, reward, done):
        obs = {"step": x[:1], "rest": {"a/b": x[1:]}} if self.as_dict else x
        return State(x, obs, reward, done, {"two": 2 * jp.ones_like(x[0])})


def wrapped(*lengths, limit=1000, batch=None, **options):
    env = wrappers.AutoResetWrapper(wrappers.EpisodeWrapper(Counter(*lengths, **options), limit))
    return wrappers.VmapWrapper(env, batch) if batch else env


def _batch(obs):
    return jax.tree.leaves(obs)[0].shape[:-1]


def idle(obs, key):
    return jp.zeros((*_batch(obs), 1))


def noisy(obs, key):
    action = jp.random.uniform(key, (*_batch(obs), 1))
    return action, {"double": 2 * action[..., 0]}


def _count(params, memory, obs, key):
    return params * memory[..., None], memory + 1, {"seen": memory}


def counting(gain=1.0):
    """Acts with `gain` times the number of steps that it remembers."""
    return Policy(_count, params=gain, memory=0.0)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that XLA compiles."""
    found = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            found.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
