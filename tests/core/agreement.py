"""Compares what NumPy mode returned with what JAX returned."""

import jax
import numpy as np

from jumpylite._core import Array


def assert_agrees(found, expected, tolerance=None):
    """`found` is in NumPy mode, with the structure, shapes, dtypes and values of `expected`.

    Floats agree to `tolerance`, which defaults to a few hundred roundings; 0 demands equal bits.
    """
    assert isinstance(found, (tuple, list, dict)) == isinstance(expected, (tuple, list, dict))
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if not isinstance(theirs, jax.Array):
            assert np.array_equal(ours, theirs)
            continue
        assert isinstance(ours, Array)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if ours.dtype == jax.numpy.bfloat16 and tolerance != 0:
            np.testing.assert_allclose(ours.astype("f"), theirs.astype("f"), rtol=0.04, atol=0.04)
        elif ours.dtype.kind in "fc" and tolerance != 0:
            bound = tolerance or min(256 * np.finfo(ours.dtype).eps, 0.01)
            np.testing.assert_allclose(ours, theirs, rtol=bound, atol=bound)
        else:
            np.testing.assert_array_equal(ours, theirs)
