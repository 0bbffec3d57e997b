"""A cart whose speed after one push is known in closed form, and ways to keep its step."""

import collections
import dataclasses
import functools
import types
import weakref

import jax

import jumpylite as jp
from jumpylite import envs, physics

XML = """<mujoco>
  <worldbody>
    <camera name="above" pos="0 0 3"/><light pos="0 0 3"/>
    <body><joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/></body>
  </worldbody>
  <actuator><motor joint="x" ctrlrange="-1 1"/></actuator>
</mujoco>"""


class Cart(envs.PipelineEnv):
    """It observes its speed, which is 0.01 / mass after a push of 1. `keep` stores its step."""

    def __init__(self, keep=None):
        super().__init__(physics.load(XML), "mujoco", n_frames=5)
        self.kept, self.use = keep(self) if keep else (None, None)

    def reset(self, rng):
        data = self.pipeline_init(jp.zeros(1), jp.zeros(1))
        return envs.State(data, data.qd, jp.zeros(()), jp.zeros(()))

    def step(self, state, action):
        advance = self.use(self.kept) if self.use else self.pipeline_step
        data = advance(state.pipeline_state, action)
        return state.replace(pipeline_state=data, obs=data.qd)


def with_mass(sys, mass):
    return sys.tree_replace({"body_mass": mass * jp.array([0.0, 1.0])})


def heavier(sys, key):
    return with_mass(sys, jp.random.uniform(key, minval=2.0, maxval=9.0))


def batched(field, values):
    def randomization_fn(sys):
        in_axes = jax.tree.map(lambda _: None, sys).tree_replace({field: 0})
        return sys.tree_replace({field: jp.array(values)}), in_axes

    return randomization_fn


class Driver:
    def __init__(self, env):
        self.env, self.itself = env, [self]

    def drive(self, data, action):
        return self.itself[0].env.pipeline_step(data, action)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    advance: object


def _recursive(env):
    def advance(data, action, again=True):
        return advance(data, action, False) if again else env.pipeline_step(data, action)

    return advance


def _vmapped(env):
    many = jax.vmap(env.pipeline_step, (None, 0))
    return lambda data, action: jax.tree.map(lambda x: x[0], many(data, action[None]))


def _with_slope(env):
    advance = jp.custom_jvp(env.pipeline_step)
    advance.defjvp(lambda primals, tangents: (advance(*primals), tangents[0]))
    return advance


def _global(env):
    return eval("lambda data, action: env.pipeline_step(data, action)", {"env": env})


def _itself(kept):
    return kept


# For each way, a function of the env that gives what to keep, and how to get the step from that.
WAYS = {
    "method": lambda env: (env.pipeline_step, _itself),
    "jit": lambda env: (jax.jit(env.pipeline_step), _itself),
    "checkpoint": lambda env: (jax.checkpoint(env.pipeline_step), _itself),
    "vmap": lambda env: (_vmapped(env), _itself),
    "partial": lambda env: (
        jax.jit(functools.partial(lambda e, *x: e.pipeline_step(*x), env)),
        _itself,
    ),
    "closure": lambda env: (_recursive(env), _itself),
    "default": lambda env: (lambda data, action, env=env: env.pipeline_step(data, action), _itself),
    "global": lambda env: (_global(env), _itself),
    "containers": lambda env: ({"a": [(jax.jit(env.pipeline_step),)]}, lambda x: x["a"][0][0]),
    "helper": lambda env: (Driver(env), lambda x: x.drive),
    "custom_jvp": lambda env: (_with_slope(env), _itself),
    "weak reference": lambda env: (weakref.ref(env), lambda x: x().pipeline_step),
    "weak proxy": lambda env: (weakref.proxy(env), lambda x: x.pipeline_step),
    "mappings": lambda env: (
        types.MappingProxyType({"a": collections.UserDict(b=env.pipeline_step)}),
        lambda x: x["a"]["b"],
    ),
    "among data": lambda env: ([*range(5000), env.pipeline_step], lambda x: x[-1]),
    "slots": lambda env: (
        types.SimpleNamespace(a=Slotted(env.pipeline_step)),
        lambda x: x.a.advance,
    ),
}
