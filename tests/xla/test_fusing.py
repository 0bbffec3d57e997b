from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from numpy.testing import assert_allclose, assert_array_equal

from jumpylite import envs
from jumpylite._xla import fusing
from tests.modes import tiers

ODD = np.float32([0.0, -0.0, 1.5, -3e38, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    "same",
    [
        fusing.computed_once,
        lambda x: fusing.computed_together([x, x * 2], x)[0],
    ],
)
@pytest.mark.optimized
def test_no_float_changes(same):
    result = np.asarray(jax.jit(same)(ODD))
    assert_array_equal(result, ODD)
    assert_array_equal(np.signbit(result[:-1]), np.signbit(ODD[:-1]))


def three(x, y):
    return -x, y * y, x / y


@pytest.mark.parametrize("used", [(0,), (2,), (0, 2), (1, 2)])
@pytest.mark.optimized
def test_results_and_derivatives_are_right_whichever_are_used(used):
    def some(function, x, y):
        return sum(function(x, y)[i] for i in used)

    def joined(x, y):
        return fusing.computed_together(three(x, y), x)

    x, y = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    for transform in (lambda f: f, lambda f: jax.grad(f, (0, 1))):
        got, expected = (
            jax.jit(jax.vmap(transform(partial(some, f))))(x, y) for f in (joined, three)
        )
        assert_allclose(got, expected, rtol=1e-6)


@pytest.mark.parametrize("name", tiers(["inverted_pendulum", "reacher"], quick=["reacher"]))
def test_counts_and_flags_stay_out_of_derivatives(name):
    env = envs.create(name, auto_reset=False)
    start = jax.jit(env.reset)(jax.random.PRNGKey(0))

    def logged(action):
        state = env.step(start, action)
        flags = jnp.stack([state.info["steps"], state.info["diverged"], state.done])
        # A callback has no derivative, so this raises if any flag has one.
        return state.obs[0] * jax.pure_callback(np.sum, jax.ShapeDtypeStruct((), "f"), flags)

    slope = jax.jit(jax.grad(logged))(jnp.zeros(env.action_size))
    assert slope[0] != 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("reacher", AxisType.Auto),
        pytest.param("inverted_pendulum", AxisType.Auto, marks=pytest.mark.slow),
        pytest.param("inverted_pendulum", AxisType.Explicit, marks=pytest.mark.slow),
        pytest.param("hopper", AxisType.Explicit, marks=pytest.mark.slow),
    ],
)
def test_a_sharded_batch_steps_as_a_whole_one(name, kind):
    env = envs.create(name, auto_reset=False)
    keys, actions = jax.random.split(jax.random.PRNGKey(0), 4), np.ones((4, env.action_size), "f")
    run = jax.jit(jax.vmap(lambda key, action: env.step(env.reset(key), action).obs))
    expected = run(keys, actions)
    with jax.set_mesh(jax.make_mesh((2,), ("envs",), (kind,))):
        assert_allclose(run(*jax.device_put((keys, actions), jax.P("envs"))), expected, atol=1e-6)
