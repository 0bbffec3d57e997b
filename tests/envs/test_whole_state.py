"""A gradient by a whole `pipeline_state` is complete, or says what to call."""

import jax
import pytest

import jumpylite as jp
from jumpylite import envs, physics


def trace_gradient(env, prepare, transform=lambda f: f):
    state = env.reset(jp.random.PRNGKey(0))

    def total(data):
        step = lambda s, _: (new := env.step(s, jp.zeros(env.action_size)), new.reward)  # noqa: E731
        return jp.scan(step, state.replace(pipeline_state=prepare(data)), length=2)[1].sum()

    return jax.eval_shape(jax.grad(transform(total)), state.pipeline_state)


class Centred(envs.InvertedPendulum):
    """As ant and humanoid do, it measures its speed by a derived field."""

    def report(self, before, after):
        return {"speed": after.x.pos[0, 0] - before.x.pos[0, 0]}


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_it_warns_where_the_step_reads_a_derived_field(transform):
    with pytest.warns(UserWarning, match="whole pipeline_state.*reset_to"):
        trace_gradient(Centred(backend="mujoco"), lambda data: data, transform)


def test_it_is_silent_where_the_gradient_is_complete():
    trace_gradient(envs.create("hopper", backend="mujoco"), lambda data: data)


@pytest.mark.slow
def test_it_is_silent_on_the_ant_only_after_a_forward():
    env = envs.create("ant", backend="mujoco", action_repeat=2)
    rest = env.reset(jp.random.PRNGKey(0)).pipeline_state
    trace_gradient(env, lambda data: physics.forward(env.sys, rest.replace(q=data.q), "mujoco"))
    with pytest.warns(UserWarning, match="whole pipeline_state"):
        trace_gradient(env, lambda data: data)
