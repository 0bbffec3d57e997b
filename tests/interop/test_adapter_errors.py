"""The errors of adapted envs name the true cause, and their advice works."""

import brax.envs
import gymnasium
import jax
import numpy as np
import pytest
from brax.mjx import pipeline
from mujoco import mjx
from mujoco_playground._src import mjx_env

from jumpylite import envs, physics, wrappers
from jumpylite.interop import brax as our_brax
from jumpylite.interop import playground
from tests.envs.carts import XML, Cart
from tests.interop.playground.slider import Slider
from tests.interop.test_changed_models import KEY, PEERS, PUSH, BraxCart, PlaygroundCart, pushed

ADAPTERS = [our_brax.adapt, playground.adapt]


def wrapped(env):
    return wrappers.EpisodeWrapper(env, 9)


@pytest.mark.parametrize(
    ("adapters", "make", "advice", "follow"),
    [
        (ADAPTERS[:1], PlaygroundCart, r"interop\.playground\.adapt", playground.adapt),
        (ADAPTERS[1:], BraxCart, r"interop\.brax\.adapt", our_brax.adapt),
        (ADAPTERS, Cart, "use it as it is", wrapped),
        (ADAPTERS, lambda: brax.envs.get_environment("fast"), "use it as it is", wrapped),
        (
            ADAPTERS,
            lambda: gymnasium.make("Hopper-v5"),
            r"Gymnasium env.*envs\.create\('Hopper-v5'\)",
            lambda _: envs.create("Hopper-v5"),
        ),
        (ADAPTERS, lambda: BraxCart, "Make the env first", lambda cls: our_brax.adapt(cls())),
    ],
)
def test_an_env_of_another_kind_is_sent_to_what_takes_it(adapters, make, advice, follow):
    for adapt in adapters:
        with pytest.raises(TypeError, match=advice):
            adapt(make())
    env = follow(make())
    assert jax.eval_shape(lambda: pushed(env, push=np.zeros(env.action_size))).reward.shape == ()


@pytest.mark.parametrize("peer", PEERS)
def test_missing_fields_can_be_asked_for_one_after_another(peer):
    make, adapt, _ = PEERS[peer]

    def data_of(env):
        state = env.reset(KEY)
        return state.pipeline_state if peer == "brax" else state.data

    env = adapt(make(), "mujoco")
    for name in ("cinert", "geom_xpos"):
        with pytest.raises(AttributeError, match=rf"adapt\(env, fields=\['{name}'\]\)"):
            getattr(data_of(env), name)
        env = adapt(env, "mujoco", fields=[name])
    assert data_of(env).cinert.shape == (2, 10) and data_of(env).geom_xpos.shape == (1, 3)
    with pytest.raises(AttributeError, match="only the arrays of MjData that a step computes"):
        _ = data_of(env).qfrc_inverse


@pytest.mark.parametrize(
    "advance",
    [
        lambda env, data, action: mjx.step(env.sys, data),
        lambda env, data, action: pipeline.step(env.sys, data, action),
        lambda env, data, action: env._pipeline.step(env.sys, data, action),
    ],
)
def test_a_brax_env_that_steps_mjx_itself_is_told_what_to_call(advance):
    env = BraxCart(lambda env: (lambda data, action: advance(env, data, action), lambda x: x))
    with pytest.raises(AttributeError, match="own pipeline_init and pipeline_step"):
        our_brax.adapt(env)


def test_a_model_that_is_an_argument_of_jit_is_named_as_the_cause():
    class Passing(PlaygroundCart):
        def pipeline_step(self, data, action):
            return jax.jit(lambda m, d: mjx_env.step(m, d, action, 5))(self.mjx_model, data)

    class Reading(PlaygroundCart):
        def pipeline_step(self, data, action):
            return jax.jit(lambda d: mjx_env.step(self.mjx_model, d, action, 5))(data)

    with pytest.raises(ValueError, match=r"argument of jit.*read self\.mjx_model"):
        pushed(playground.adapt(Passing(), "mujoco"))
    np.testing.assert_allclose(pushed(playground.adapt(Reading(), "mujoco")).obs, 0.01, rtol=1e-6)


@pytest.mark.slow
def test_the_advice_for_mjx_forward_outside_the_env_works():
    class Tilted(Slider):
        def step(self, state, action):
            return super().step(state, action).replace(reward=state.data.site_xmat[0][2, 2])

    env = playground.adapt(Tilted(), "mujoco")
    state = env.reset(KEY)
    data = state.data.replace(qpos=np.array([0, np.pi / 3]))
    with pytest.raises(AttributeError, match=r"physics\.forward\(env\.sys, data\)"):
        mjx.forward(env.mjx_model, data)
    state = state.replace(data=physics.forward(env.sys, data, "mujoco"))
    np.testing.assert_allclose(env.step(state, np.zeros(2)).reward, 0.5, rtol=1e-6)


@pytest.mark.parametrize("peer", PEERS)
def test_the_advice_for_an_obstacle_works(peer):
    make, adapt, _ = PEERS[peer]
    env = make(xml=XML.replace("</mujoco>", '<option noslip_iterations="1"/></mujoco>'))
    with pytest.raises(ValueError, match=r"(?s)noslip.*backend='mujoco'"):
        adapt(env, backend="analytic")
    assert pushed(adapt(env, backend="mujoco"), push=PUSH).obs[0] == pytest.approx(0.01)


def test_a_model_with_other_parts_is_refused():
    with pytest.raises(ValueError, match="has other parts or names"):
        playground.adapt(Slider(), "mujoco").sys = physics.load(XML)
