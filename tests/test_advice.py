"""An error's advice works: each case makes a mistake, and runs the words that the error gives."""

import re

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import base, envs, physics, rollouts, training, wrappers
from jumpylite.interop.gymnasium import GymEnv, GymVectorEnv
from tests.wrappers.gymnasium_twin import Drift

BEAD = """<mujoco><worldbody><body name="bead">
  <joint name="x" type="slide"/><geom size=".1"/>
</body></worldbody><actuator><motor joint="x"/></actuator></mujoco>"""
KEY = jp.random.PRNGKey(0)

# What is set up and the mistake; a pattern for the advice; the cure, with `@` for what it caught.
CASES = {
    "a function of jax": (
        "x = jp.zeros(2); jp.erf(x)",
        r"write (jp.*?\))",
        "assert jp.backend_of(@) == 'numpy'",
    ),
    "assigning to an array": (
        "x, i, y = jp.ones(2), 0, 5; x[i] = y",
        r"write `(.*?)`",
        "@; assert x.tolist() == [5, 1]",
    ),
    "a list as an index": (
        "x, i = jp.arange(3), [2, 0]; x[i]",
        r"Write (\S+) or",
        "assert @.tolist() == [2, 0]",
    ),
    "a seed as a key": (
        "seed = 3; envs.create('pendulum').reset(seed)",
        r"with (jp\S+) for",
        "assert envs.create('pendulum').reset(@).obs.shape == (3,)",
    ),
    "the shape of a choice": (
        "jp.random.choice(key, 5, 3)",
        r"Pass (.*)\.",
        "assert len(jp.random.choice(key, 5, @)) == 3",
    ),
    "the shape of a draw": (
        "jp.random.bernoulli(key, jp.ones((2, 1)), (3,))",
        r"Pass (.*)\.",
        "assert jp.random.bernoulli(key, jp.ones((2, 1)), @).all()",
    ),
    "a point for a frame": (
        "point, Transform = jp.ones(3), base.Transform; Transform.zero().do(point)",
        r"pass (.*)\.",
        "assert base.Transform.zero().do(@).pos.tolist() == [1, 1, 1]",
    ),
    "many keys for one env": (
        "keys = jp.random.split(key, 3); envs.create('pendulum').reset(keys)",
        r"pass (\S+) to",
        "assert envs.create('pendulum', @).reset(keys).obs.shape == (3, 3)",
    ),
    "one key for a batch": (
        "N, env = 2, wrappers.wrap(envs.Pendulum()); env.reset(key)",
        r"Pass (.*?\)),",
        "assert env.reset(@).done.shape == (2,)",
    ),
    "another version of a task": (
        "envs.create('InvertedPendulum-v2')",
        r"Use (.*)\.",
        "assert envs.create(@, backend='mujoco').action_size == 1",
    ),
    "a backend of brax": (
        "envs.create('inverted_pendulum', backend='spring')",
        r"Use (\S+),",
        "assert envs.create('inverted_pendulum', @).action_size == 1",
    ),
    "assigning to a model": (
        "value = 2 * sys.body_mass; sys.body_mass = value",
        r"Use (.*)\.",
        "assert @.body_mass[1] == value[1]",
    ),
    "assigning to a model's options": (
        "value = 0.25; sys.opt.timestep = value",
        r"Use (.*)\.",
        "assert @.opt.timestep == 0.25",
    ),
    "assigning to a physics state": (
        "state, value = rest, jp.ones(1); state.qd = value",
        r"Use (.*)\.",
        "assert @.qvel == 1",
    ),
    "assigning to a link's frame": (
        "state, q, qd = rest, jp.ones(1), jp.ones(1); state.x = state.x",
        r"Use (.*)\.",
        "assert @.x.pos[0, 2] == 1",
    ),
    "replacing a link's velocity": (
        "state, q, qd = rest, jp.ones(1), jp.ones(1); state.replace(xd=state.xd)",
        r"Use (.*)\.",
        "assert @.xd.vel[0, 2] == 1",
    ),
    "a stale pose": (
        "env = envs.InvertedPendulum(backend='mujoco'); state = env.reset(key)\n"
        "pipeline_state = state.pipeline_state.replace(q=jp.ones(2))\n"
        "state.replace(pipeline_state=pipeline_state)",
        r"through (.*)\.",
        "assert state.replace(pipeline_state=@).pipeline_state.x.pos[0, 0] == 1",
    ),
    "a field that a task lacks": (
        "envs.create('inverted_pendulum', backend='mujoco').reset(key).pipeline_state.xipos",
        r"with (fields=\S+),",
        "env = envs.create('inverted_pendulum', backend='mujoco', @)\n"
        "assert env.reset(key).pipeline_state.xipos.shape == (3, 3)",
    ),
    "a class for an env": (
        "Pendulum = envs.Pendulum; training.ppo(Pendulum, key, steps=1)",
        r"Make one with (.*)\.",
        "assert @.action_size == 1",
    ),
    "a class for a name": (
        "name, cls = 'pendulum', envs.Pendulum; envs.create(cls)",
        r"call (.*)\.",
        "@; assert envs.create(name).action_size == 1",
    ),
    "a reward without a name": (
        "class Bare(envs.Hopper):\n  def rewards(self, data, action, report): return data.q[2]\n"
        "Bare(backend='mujoco')",
        r"such as (.*), got",
        "Bare.rewards = lambda self, data, action, report: @\n"
        "assert 'height' in Bare(backend='mujoco').reset(key).metrics",
    ),
    "a start without velocities": (
        "class Still(envs.Hopper):\n  def start(self, rng): return self.sys.qpos0\n"
        "env = Still(backend='mujoco'); q = env.sys.qpos0; env.reset(key)",
        r"`return (.*)`",
        "Still.start = lambda self, rng: (@); assert env.reset(key).obs[0] == 1.25",
    ),
    "a policy of one env": (
        "env = envs.create('pendulum', batch_size=4); policy = lambda obs, key: jp.ones(1)\n"
        "rollouts.rollout(env, policy, key, 2)",
        r"use (lambda .*)\.",
        "assert rollouts.rollout(env, @, key, 2).action.shape == (2, 4, 1)",
    ),
    "a policy of one env that observes a dict": (
        "env = wrappers.VmapWrapper(Drift(True), 4); policy = lambda obs, key: jp.ones(3)\n"
        "rollouts.rollout(env, policy, key, 2)",
        r"use (lambda .*)\.",
        "assert rollouts.rollout(env, @, key, 2).action.shape == (2, 4, 3)",
    ),
    "a traced number of steps": (
        "env, rollout = envs.create('pendulum'), rollouts.rollout\n"
        "arguments = env, rollouts.random_policy(env), key, 2; jax.jit(rollout)(*arguments)",
        r"as in (.*)\.",
        "assert @(*arguments).reward.shape == (2,)",
    ),
    "freezing no statistics": (
        "env = wrappers.NormalizeObservationWrapper(Drift()); state = env.reset(key)\n"
        "wrappers.NormalizeObservationWrapper(Drift(), frozen=True)",
        r"Pass (\S+) or",
        "frozen = wrappers.NormalizeObservationWrapper(Drift(), frozen=True, @)\n"
        "np.testing.assert_allclose(frozen.reset(key).obs, state.obs)",
    ),
    "wrappers without their state": (
        "env = wrappers.NormalizeObservationWrapper(envs.Pendulum()); state = env.reset(key)\n"
        "policy = rollouts.random_policy(env); policy.with_wrappers(env)",
        r": (policy.*)\.",
        "assert @.transforms[0].count.round() == 1",
    ),
    "a batch for Gymnasium": (
        "env, num_envs = envs.create('pendulum'), 2; GymEnv(envs.create('pendulum', batch_size=2))",
        r"as in (.*)\.",
        "assert @.reset()[0].shape == (2, 3)",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_following_the_advice_mends_the_mistake(name):
    mistake, pattern, cure = CASES[name]
    sys = physics.load(BEAD)
    scope = {"key": KEY, "sys": sys, "rest": physics.init(sys, [0.0], [0.0], backend="mujoco")}
    modules = base, envs, physics, rollouts, training, wrappers
    scope |= {x.__name__.rpartition(".")[2]: x for x in modules}
    scope |= {x.__name__: x for x in (jax, Drift, GymEnv, GymVectorEnv)} | {"jp": jp, "np": np}
    with pytest.raises((AttributeError, TypeError, ValueError, UserWarning)) as caught:
        exec(mistake, scope)
    advice = re.search(pattern, str(caught.value))
    assert advice, caught.value
    exec(cure.replace("@", advice[1]), scope)
