"""`minmax` and `top_k`, against the functions that every supported JAX has."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from tests.core.agreement import assert_agrees

TABLE = np.array([[2, 5, -1, 5], [3, -7, -7, 4], [8, 0, 1, -3]])
EDGES = [0.0, -0.0, np.nan, 1, -np.nan, -np.inf, -0.0, np.inf, -2, 0.0, -1]
OPERANDS = [TABLE.astype(dtype) for dtype in ("float32", "int32", "uint8", "bool")]
OPERANDS += [np.array([0, -128, 127, -128], np.int8)]
OPERANDS += [np.array(EDGES, dtype) for dtype in ("float32", "float16", jnp.bfloat16)]


def check(function, x, expected):
    with jp.numpy_only():
        on_host = function(x)
    assert jp.backend_of(on_host) == "numpy"
    assert_agrees(on_host, expected)
    assert_agrees(jp.to_numpy(jax.jit(function)(x)), expected)


@pytest.mark.parametrize("options", [{}, {"axis": 1, "keepdims": True}, {"axis": (0, 1)}])
@pytest.mark.parametrize("dtype", ["float64", "int32", "bool"])
def test_minmax_is_min_and_max(dtype, options):
    x = TABLE.astype(dtype)
    check(lambda x: jp.minmax(x, **options), x, (jnp.min(x, **options), jnp.max(x, **options)))


@pytest.mark.parametrize(
    ("initial", "low", "high"),
    [(3, [2, 3, 1], [5, 4, 8]), ((2, 6), [2, 2, 1], [6, 6, 8])],
)
def test_minmax_takes_one_start_or_two(initial, low, high):
    expected = jnp.array(low), jnp.array(high)
    check(lambda x: jp.minmax(x, 1, initial=initial, where=x > 0), TABLE, expected)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("x", OPERANDS, ids=lambda x: f"{x.dtype}{x.shape}")
def test_the_largest_are_those_of_lax(x, axis):
    for k in (0, 2, x.shape[axis]):
        expected = jax.lax.top_k(x, k, axis=axis % x.ndim)
        check(lambda x, k=k: jp.top_k(x, k, axis=axis), x, tuple(expected))
        assert_agrees(list(jp.lax.top_k(x, k, axis=axis)), list(expected))


@pytest.mark.parametrize("x", OPERANDS[:5], ids=lambda x: str(x.dtype))
def test_the_smallest_begin_a_stable_sort(x):
    expected = jnp.sort(x)[..., :3], jnp.argsort(x)[..., :3]
    check(lambda x: jp.top_k(x, 3, mode="smallest", sorted=False), x, expected)


def test_zeros_and_nans_are_ordered_by_their_signs():
    x, order = np.array(EDGES, np.float32), jnp.array([4, 5, 8, 10, 1, 6, 0, 9, 3, 7, 2])
    check(lambda x: jp.top_k(x, len(x), mode="smallest"), x, (jnp.asarray(x)[order], order))


def test_the_gradient_reaches_the_chosen_entries():
    least_two = jax.grad(lambda x: jp.top_k(x, 2, mode="smallest")[0].sum())
    assert least_two(jnp.array([3.0, -1.0, 7.0, 0.5])).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("convert", [jp.to_numpy, jp.to_jax])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jp.top_k(x, 1, mode="least"), "'largest' or 'smallest'"),
        (lambda x: jp.top_k(x, 5), "top"),
        (lambda x: jp.top_k(x, 1, axis=2), "axis 2"),
        (lambda x: jp.top_k(x * 1j, 1), "complex"),
    ],
)
def test_bad_arguments_are_refused(call, message, convert):
    with pytest.raises(ValueError, match=message):
        call(convert(TABLE))
