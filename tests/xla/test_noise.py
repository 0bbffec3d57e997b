import jax
import numpy as np
import pytest

from jumpylite._xla import noise
from tests.modes import quick_with_jit


@pytest.mark.parametrize("count", [5, 300])
@pytest.mark.optimized
@quick_with_jit
def test_the_stream_is_that_of_jax_random(mode, count):
    key = jax.random.PRNGKey(7)
    first, rest = mode(lambda key: noise.uniform(key, 2, count - 2))(mode.key(7))
    draws = np.concatenate([first, rest])
    assert len(first) == 2
    np.testing.assert_allclose(draws, jax.random.uniform(key, (count,)), rtol=0, atol=2.0**-23)
    folded = mode(lambda key: noise.fold_in(key, count))(mode.key(7))
    np.testing.assert_array_equal(folded, jax.random.fold_in(key, count))
    keys = mode(lambda key: noise.split(key, count))(mode.key(7))
    np.testing.assert_array_equal(keys, jax.random.split(key, count))


@pytest.mark.parametrize("partitionable", [True, False])
@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_typed_keys_split_as_in_jax_random(impl, partitionable):
    key = jax.random.key(7, impl=impl)
    with jax.threefry_partitionable(partitionable):
        assert (noise.split(key, 3) == jax.random.split(key, 3)).all()
