"""Code that needs more than jax.numpy can stay in NumPy mode."""

import functools
import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import jumpylite as jp
from tests.core.agreement import assert_agrees

X = np.array([-0.5, 0.25, 2.0], np.float32)


def test_call_jax_returns_the_mode_of_its_arguments(mode):
    out = mode(lambda x: jp.call_jax(jax.scipy.special.erf, x))(mode.values(X))
    assert jp.backend_of(out) == mode.backend
    np.testing.assert_allclose(out, scipy.special.erf(X), rtol=1e-6)


def test_call_jax_takes_keys_trees_and_static_options_inside_numpy_only():
    def draw(key, *, given, shape):
        gamma = jax.random.gamma(key, given["a"].at[0].set(1.0), shape)
        return {"gamma": jp.sqrt(gamma), "shape": shape}

    with jp.numpy_only():
        found = jp.call_jax(draw, jp.random.PRNGKey(2), given={"a": abs(X)}, shape=(2, 3))
        with pytest.raises(TypeError, match=r"jp\.call_jax met a JAX value.*jp\.to_numpy"):
            jp.call_jax(jnp.sin, jnp.ones(1))
    expected = draw(jax.random.PRNGKey(2), given={"a": jnp.abs(X)}, shape=(2, 3))
    assert_agrees(found, expected, 0)
    assert type(found["shape"][0]) is int


def test_call_jax_runs_a_flax_layer():
    layer = pytest.importorskip("flax.linen").Dense(2)
    with jp.numpy_only():
        weights = jp.call_jax(layer.init, jp.random.PRNGKey(0), X)
        out = jp.call_jax(layer.apply, weights, X)
    assert jp.backend_of(weights, out) == "numpy"
    np.testing.assert_allclose(out, X @ weights["params"]["kernel"], rtol=1e-5)


def test_call_jax_lets_a_tracer_in_a_closure_through():
    slope = jax.grad(lambda scale: jp.call_jax(lambda x: jnp.sum(x * scale), X))
    assert slope(3.0) == jax.jit(slope)(3.0) == X.sum()


def test_call_jax_keeps_the_nan_trap_armed():
    assert np.isnan(jp.call_jax(jnp.sqrt, X)[0])
    with np.errstate(invalid="raise"):
        assert np.isnan(jp.call_jax(jnp.sqrt, np.array(np.nan)))  # That NaN began elsewhere.
        with pytest.raises(FloatingPointError, match="in sqrt"):
            jp.call_jax(jnp.sqrt, X)
        with pytest.raises(FloatingPointError, match="in log"):
            jp.log(jp.call_jax(jax.scipy.special.erf, X))


def test_call_jax_refuses_a_result_in_place_of_a_function():
    with pytest.raises(TypeError, match=r"jp\.call_jax\(f, x\)"):
        jp.call_jax(jnp.sin(X))


@pytest.mark.parametrize("path", ["scipy", "lax.erf", "random.gamma", "nn.scaled_matmul"])
def test_a_missing_name_points_to_a_function_that_exists(path):
    with pytest.raises(AttributeError, match=r"jp\.call_jax") as caught:
        eval(f"jp.{path}")
    advised = re.search(r"jp\.call_jax\((jax[\w.]+),", str(caught.value))[1]
    assert path in advised and eval(advised)


def test_nn_has_jaxs_signatures():
    for name in set(jp.nn.__all__) - {"dot_product_attention", "tanh"}:
        ours, theirs = (inspect.signature(getattr(x, name)).parameters for x in (jp.nn, jax.nn))
        assert {(x.name, x.kind, x.default) for x in ours.values()} <= {
            (x.name, x.kind, x.default) for x in theirs.values()
        }, name


@pytest.mark.parametrize(
    "name",
    sorted(set(jp.nn.__all__) - {"dot_product_attention", "log1mexp", "one_hot"}),
)
def test_nn_does_not_spring_the_nan_trap_on_large_values(name):
    x = np.array([-1e15, -200.0, 0.0, 1.0, 200.0, 1e15], np.float32)
    with np.errstate(all="raise", under="ignore"):
        assert np.isfinite(getattr(jp.nn, name)(x)).all()


def test_a_masked_softmax_does_not_spring_the_nan_trap():
    logits, mask = jp.array([[1.0, np.nan], [2.0, 3.0]]), jp.array([[True, False], [False, False]])
    with np.errstate(all="raise"):
        assert jp.nn.softmax(logits, where=mask).tolist() == [[1, 0], [0, 0]]
        assert jp.nn.logsumexp(logits, 1, where=mask).tolist() == [1, -np.inf]


def test_clamp_refuses_what_lax_refuses():
    for low, cure in ((0, "astype"), (np.zeros(1, np.float32), r"jp\.clip")):
        with pytest.raises(TypeError):
            jax.lax.clamp(low, X, 1.0)
        with pytest.raises(TypeError, match=cure):
            jp.lax.clamp(low, X, 1.0)


def with_rules(custom_jvp, xp):
    """A sum of three functions, whose rules are far from their true derivatives."""
    rounded = custom_jvp(lambda x: xp.round(x))
    rounded.defjvp(lambda primals, tangents: (rounded(*primals), 3 * tangents[0]))

    @functools.partial(custom_jvp, nondiff_argnums=(0,))
    def applied(function, tree):
        return function(tree["x"])

    @applied.defjvp
    def _(function, primals, tangents):
        return function(primals[0]["x"]), xp.cos(primals[0]["x"]) * tangents[0]["x"]

    product = custom_jvp(lambda x, y: x * y)
    product.defjvps(None, lambda dy, out, x, y: 5 * dy)
    return lambda x: xp.sum(rounded(x) + applied(xp.exp, {"x": x}) + product(x, y=x))


def test_custom_jvp_stays_in_numpy_and_gives_jaxs_derivatives():
    ours, theirs = with_rules(jp.custom_jvp, jp), with_rules(jax.custom_jvp, jnp)
    with jp.numpy_only():
        found = ours(jp.asarray(X))
    assert_agrees(found, theirs(jnp.asarray(X)))
    np.testing.assert_allclose(jax.jit(jax.grad(ours))(X), 8 + np.cos(X), rtol=1e-6)
    np.testing.assert_allclose(jax.hessian(ours)(X), jax.hessian(theirs)(X), rtol=1e-6)


def test_custom_jvp_without_a_rule_is_refused_in_numpy_too():
    with pytest.raises(AttributeError, match=r"sin has no derivative rule.*defjvp"):
        jp.custom_jvp(jp.sin)(X)


def test_nn_has_every_name_of_jaxs_that_runs_on_a_cpu():
    def missing(ours, theirs):
        return {x for x in dir(theirs) if x[0] != "_" and not hasattr(ours, x)}

    assert missing(jp.nn, jax.nn) == {"scaled_matmul"}
    assert not missing(jp.nn.initializers, jax.nn.initializers)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.ones,
        lambda m: m.constant(np.arange(2.0)),
        lambda m: m.kaiming_uniform(in_axis=1),
        lambda m: m.variance_scaling(0.5, "fan_avg", "normal"),
    ],
)
def test_an_initializer_gives_jaxs_weights_in_the_mode_of_its_key(make):
    ours, key = make(jp.nn.initializers), jax.random.PRNGKey(3)
    expected = make(jax.nn.initializers)(key, (3, 2), jnp.float16)
    with jp.numpy_only():
        plain = ours(jp.random.PRNGKey(3), (3, 2), dtype=jp.float16)
    compiled = jax.jit(lambda key: ours(key, (3, 2), jp.float16))(key)
    assert jp.backend_of(plain) == "numpy"
    np.testing.assert_array_equal(plain, expected, strict=True)
    np.testing.assert_allclose(compiled, expected, rtol=2e-3)


def test_scaled_dot_general_stays_in_numpy():
    a = jp.arange(6.0).reshape(2, 3)
    product = jp.nn.scaled_dot_general(a, a, (((1,), (1,)), ((), ())))
    assert jp.backend_of(product) == "numpy" and product.tolist() == [[5, 14], [14, 50]]
    assert jp.nn.get_scaled_dot_general_config("mxfp8").block_size == 32
