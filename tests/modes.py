"""The ways to run an env, behind one interface."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import pytest

import jumpylite as jp


class Mode:
    """`mode(fn)` is `fn` run in NumPy, in eager JAX, under `jit` or under a bare `vmap`."""

    NAMES = ("numpy", "eager", "jit", "vmap")

    def __init__(self, name):
        self.name = name
        self.backend = "numpy" if name == "numpy" else "jax"

    def key(self, seed):
        return (jp if self.name == "numpy" else jax).random.PRNGKey(seed)

    def values(self, tree):
        return jp.to_numpy(tree) if self.name == "numpy" else jp.to_jax(tree)

    def __call__(self, fn):
        if self.name == "jit":
            return jax.jit(fn)
        if self.name == "vmap":
            return functools.partial(_second_of_two, fn)
        return fn


@contextlib.contextmanager
def configured(name, value):
    """Change one of JAX's settings for a block."""
    before = getattr(jax.config, name)
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def tiers(cases, quick=(), slow=None):
    """Parameters of which few are quick. The rest are slow, or exhaustive if not among `slow`."""
    assert all(case in cases for case in (*quick, *(slow or ())))

    def marks(case):
        if case in quick:
            return ()
        return pytest.mark.slow if slow is None or case in slow else pytest.mark.exhaustive

    return [pytest.param(*(x if isinstance(x, tuple) else (x,)), marks=marks(x)) for x in cases]


# For a test that is long in JAX: without `jit`, XLA compiles a program for each operation.
quick_with_jit = pytest.mark.parametrize("mode", tiers(Mode.NAMES, ["numpy", "jit"]), indirect=True)


def _second_of_two(fn, *args):
    pairs = jax.tree.map(lambda x: jnp.stack([x, x]), args)
    return jax.tree.map(lambda x: x[1], jax.vmap(fn)(*pairs))
