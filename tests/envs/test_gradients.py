"""JAX's derivatives against finite differences of the envs in NumPy mode."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite.physics._engines.mujoco import differences
from jumpylite.rollouts import Policy, rollout
from tests.envs.tasks import TASKS
from tests.modes import tiers

pytestmark = pytest.mark.usefixtures("x64")


def slope(fn, x, direction, step=1e-6):
    ahead, behind = (fn(jp.asarray(x + sign * step * direction)) for sign in (1, -1))
    return (ahead - behind) / (2 * step)


def settled(env, steps):
    state = env.reset(jp.random.PRNGKey(0))
    for _ in range(steps):
        state = env.step(state, np.zeros(env.action_size))
    return state


@pytest.mark.parametrize(
    "name",
    tiers(
        TASKS,
        slow=["pendulum", "inverted_pendulum", "reacher", "pusher", "hopper", "ant", "humanoid"],
    ),
)
def test_a_step_in_contact_by_action_and_state(name):
    env = envs.get_environment(name)
    state, rng = settled(env, 20), np.random.default_rng(0)
    data = state.pipeline_state
    weights = rng.normal(size=state.obs.shape)

    def score(x):
        q, qd, action = x[: len(data.q)], x[len(data.q) : -env.action_size], x[-env.action_size :]
        after = env.step(env.reset_to(jp.random.PRNGKey(0), q, qd), action)
        return after.reward + after.obs @ weights

    x = np.concatenate([data.q, data.qd, np.zeros(env.action_size)])
    gradient = jax.jit(jax.grad(score))(x)
    # The humanoids' solver stops short of convergence, so their steps have many tiny jumps.
    step = 1e-9 if name.startswith("humanoid") else 1e-7
    for direction in rng.normal(size=(3, len(x))):
        assert_allclose(gradient @ direction, slope(score, x, direction, step), rtol=1e-3)


@pytest.mark.parametrize("way", tiers(["reverse", "forward", "eager"], quick=["reverse"]))
def test_thirty_hopper_steps(way):
    env = envs.create("hopper", terminate_when_unhealthy=False)
    start = env.reset(jp.random.PRNGKey(0))

    def total(action):
        step = lambda state, _: (new := env.step(state, action), new.reward)  # noqa: E731
        return jp.scan(step, start, None, length=30)[1].sum()

    action = np.array([0.1, -0.2, 0.05])
    expected = [slope(total, action, direction) for direction in np.eye(3)]
    if way == "eager":
        assert_allclose(jax.jvp(total, (action,), (np.ones(3),))[1], sum(expected), rtol=1e-3)
    else:
        derivative = jax.grad if way == "reverse" else jax.jacfwd
        assert_allclose(jax.jit(derivative(total))(action), expected, rtol=1e-3)


@pytest.mark.slow
def test_a_rollout_by_its_policy_under_checkpoint():
    env = envs.create("hopper", batch_size=3)

    def total(weight):
        policy = Policy(lambda weight, obs, key: jp.tanh(obs @ weight), weight)
        return rollout(env, policy, jp.random.PRNGKey(0), 20).reward.sum()

    weight, direction = 0.05 * np.random.default_rng(0).normal(size=(2, 11, 3))
    gradient = jax.jit(jax.grad(jax.checkpoint(total)))(weight)
    assert_allclose((gradient * direction).sum(), slope(total, weight, direction), rtol=1e-6)


@pytest.mark.slow
def test_a_batch_across_a_reset():
    env = envs.create("ant", episode_length=3, batch_size=2)
    start = env.reset(jp.random.PRNGKey(0))

    def total(actions):
        return jp.scan(lambda s, a: (new := env.step(s, a), new.reward), start, actions)[1].sum()

    actions, direction = 0.3 * np.random.default_rng(0).normal(size=(2, 5, 2, 8))
    gradient = jax.jit(jax.grad(total))(actions)
    assert_allclose((gradient * direction).sum(), slope(total, actions, direction), rtol=1e-3)


@pytest.mark.parametrize("name", ["reacher", "swimmer", "ant"])
@pytest.mark.slow
def test_finite_at_rest_on_the_origin(name):
    env = envs.get_environment(name)
    state = env.reset(jp.random.PRNGKey(0))

    def everything(q, qd, action):
        after = env.step(state.replace(pipeline_state=env.pipeline_init(q, qd)), action)
        return after.obs.sum() + after.reward + sum(after.metrics.values())

    rest = np.array(env.sys.qpos0), np.zeros(env.sys.nv), np.zeros(env.action_size)
    gradient = np.concatenate(jax.jit(jax.grad(everything, (0, 1, 2)))(*rest))
    assert np.isfinite(gradient).all() and gradient.any()


def test_no_differences_are_taken_unless_asked_for(monkeypatch):
    monkeypatch.delattr(differences, "_jacobians")
    env = envs.get_environment("hopper", frame_skip=7, backend="mujoco")
    state = env.reset(jp.random.PRNGKey(0))
    reward = lambda action: env.step(state, action).reward  # noqa: E731
    assert_allclose(jax.jit(reward)(np.zeros(3)), reward(np.zeros(3)))
    with pytest.raises(NameError, match="_jacobians"):
        jax.grad(reward)(np.zeros(3))


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_a_contact_that_is_about_to_begin_puts_no_spike_in_the_gradient(backend):
    sys = physics.load(
        """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 .5"><joint type="slide"/><geom size=".5"/></body></worldbody></mujoco>"""
    )

    def speed(height):
        start = physics.init(sys, height[None], -np.ones(1))
        return physics.step(sys, start, np.zeros(0), 1, backend).qd[0]

    assert speed(jp.array(-1e-9)) - speed(jp.array(1e-9)) > 0.1
    assert jax.grad(speed)(1e-9) == 0  # Still in free fall.


@pytest.mark.parametrize("field", ["geom_friction", "body_ipos", "body_mass"])
def test_differences_by_a_field_of_the_model(field):
    env = envs.get_environment("ant")
    data, value = settled(env, 20).pipeline_state, getattr(env.sys, field)
    direction = value if field == "geom_friction" else jp.zeros_like(value).at[1].set(1.0)

    def speed(amount):
        sys = env.sys.tree_replace({field: value + amount * direction})
        return physics.step(sys, data, np.full(8, 0.5), 5, "mujoco").qd[0]

    expected = slope(speed, 0.0, 1.0, 1e-4)
    assert abs(expected) > 1e-4
    assert_allclose(jax.jit(jax.grad(speed))(0.0), expected, rtol=1e-3)
