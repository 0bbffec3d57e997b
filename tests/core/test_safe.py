import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from tests.core.agreement import assert_agrees

ROWS = np.array([[3, 4], [0, 0], [1e-9, 0]], np.float32)


def test_safe_norm_is_the_norm(mode):
    found = mode(lambda x: jp.safe_norm(x, axis=1))(mode.values(ROWS))
    assert jp.backend_of(found) == mode.backend
    np.testing.assert_allclose(found, [5, 0, 1e-9], rtol=1e-6)


def test_safe_norm_has_no_gradient_at_a_row_of_zeros():
    gradient = jax.grad(lambda x: jp.safe_norm(x, axis=1).sum())(ROWS)
    np.testing.assert_allclose(gradient, [[0.6, 0.8], [0, 0], [1, 0]], rtol=1e-6)


@pytest.mark.parametrize(("name", "sign"), [("arccos", -1), ("arcsin", 1)])
def test_inverse_functions_keep_their_value_and_a_finite_slope(name, sign, width):
    safe, x = getattr(jp, f"safe_{name}"), jp.array([-1.001, -1, -0.6, 0, 1, 1.001])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(safe)))(x)
    assert_agrees(safe(x), getattr(jnp, name)(x.clip(-1, 1)))
    assert_agrees(safe(x), values)
    np.testing.assert_allclose(slopes[2:4], [sign * 1.25, sign], rtol=1e-6)
    assert np.isfinite(slopes).all()
    assert (sign * slopes > 0).all()
    assert np.isfinite(jax.hessian(safe)(1.0))


def test_stop_gradient_stops_it():
    assert jax.grad(lambda x: x * jp.lax.stop_gradient({"x": x})["x"])(3.0) == 3
