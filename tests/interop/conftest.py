import jax
import pytest


@pytest.fixture(scope="package", autouse=True)
def quick_compiles():
    """These tests compile much and run little, so XLA's optimizer costs more than it saves."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()  # Other tests compare with optimized kernels to the last bit.
