import ast
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, wrappers
from tests.envs.tasks import TASKS


class Drift(envs.Env):
    """A sound env, until `fault` has had its way with each step's result."""

    action_size = 2

    def __init__(self, fault):
        self.fault = fault

    def reset(self, rng):
        zero = jp.zeros(())
        return envs.State(None, jp.random.normal(rng, (2,)), zero, zero, {}, {"count": zero})

    def step(self, state, action):
        return self.fault(state.replace(obs=state.obs + action, reward=action.sum()))


def in_place(state):
    state.info["count"] = state.info["count"] + 1
    return state


calls = itertools.count()
FAULTS = {
    r"info\['new'\] is missing after reset": lambda s: s.replace(info={**s.info, "new": s.done}),
    r"done is float32 .* but bool": lambda s: s.replace(done=s.reward > 9),
    r"obs is .* shape \(2,\) .* shape \(1,\)": lambda s: s.replace(obs=s.obs[:1]),
    r"reward has shape \(1,\)": lambda s: s.replace(reward=s.reward[None]),
    r"state.info is .* same containers": lambda s: s.replace(info={**s.info, "new": None}),
    r"step changes state.info\['count'\]": in_place,
    r"JAX array as state.obs": lambda s: s.replace(obs=jnp.tanh(s.obs)),
    r"step fails in NumPy mode.*numpy_only": lambda s: s.replace(obs=jp.sin(jnp.tanh(s.obs))),
    r"not finite in state.reward": lambda s: s.replace(reward=s.reward + np.inf),
    r"state.reward is .* in NumPy mode, but": lambda s: s.replace(reward=s.reward + next(calls)),
    r"step fails in jit.*Tracer": lambda s: s if s.reward > 0 else s.replace(reward=-s.reward),
}


@pytest.mark.parametrize("says", FAULTS)
def test_a_fault_is_named(says):
    envs.check_env(Drift(lambda state: state))
    with pytest.raises(ValueError, match=says):
        envs.check_env(Drift(FAULTS[says]))


@pytest.mark.parametrize("then", [lambda x: x, jp.sin], ids=["returned", "used"])
def test_the_advice_for_a_jax_function_works(then):
    def through(function):
        return Drift(lambda state: state.replace(obs=then(function(state.obs))))

    with pytest.raises(ValueError, match=r"jp\.nn.*jp\.call_jax\(f, x\)"):
        envs.check_env(through(jax.nn.sigmoid))
    envs.check_env(through(jp.nn.sigmoid))
    envs.check_env(through(lambda x: jp.call_jax(jax.nn.sigmoid, x)))


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize(
    "change",
    [lambda x: jp.tile(x, 2), lambda x: {"near": x, "far": x[:1]}, lambda x: jp.zeros((2, 5))],
    ids=["longer", "dict", "picture"],
)
def test_a_wrong_observation_size_is_named_and_the_advice_works(change, batch):
    class Changed(envs.Wrapper):
        def reset(self, rng):
            state = self.env.reset(rng)
            return state.replace(obs=change(state.obs))

        def step(self, state, action):
            return state

    def check():
        env = Changed(Drift(None))
        envs.check_env(wrappers.VmapWrapper(env, batch) if batch else env, steps=1)

    with pytest.raises(ValueError, match="observation_size is 2") as caught:
        check()
    Changed.observation_size = ast.literal_eval(re.search("= (.*)`", str(caught.value))[1])
    check()


@pytest.mark.parametrize("change", [lambda x: (x, x[:1]), lambda x: {"state": x, "camera": None}])
def test_an_observation_may_be_any_pytree(change):
    class Nested(envs.Env):
        action_size = 1

        def reset(self, rng):
            return envs.State(None, change(jp.zeros(2)), jp.zeros(()), jp.zeros(()))

        def step(self, state, action):
            return state

    assert envs.check_env(Nested(), steps=1) is None


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.slow
def test_our_tasks_pass(name):
    assert envs.check_env(envs.create(name, episode_length=4, batch_size=2)) is None
