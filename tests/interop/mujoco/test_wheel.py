"""MuJoCo's own tests of `batch` and `rollout`, from the installed package, run on ours.

They ask for the bits of MuJoCo's C engine. Here, floats need only be near those.
"""

import importlib
import types
import unittest

import mujoco.batch
import numpy as np
import pytest

from jumpylite.interop.mujoco import Batch, _runs, rollout
from jumpylite.interop.mujoco._runs import Run


def nearly_equal(actual, expected, message=""):
    if np.asarray(actual).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10, err_msg=message)
    else:
        np.testing.assert_array_equal(actual, expected, message)


def changed(module, **names):
    return types.SimpleNamespace(**{x: getattr(module, x) for x in module.__all__} | names)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["batch_test", "rollout_test"])
def test_the_wheels_own_tests(name, monkeypatch, tmp_path):
    theirs, runs = importlib.import_module(f"mujoco.{name}"), []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mujoco.batch, "Batch", Batch)
    monkeypatch.setattr(theirs, "rollout", rollout)
    testing = changed(np.testing, assert_array_equal=nearly_equal)
    monkeypatch.setattr(theirs, "np", changed(np, testing=testing))
    monkeypatch.setattr(_runs, "Run", lambda *run: runs.append(run[0]) or Run(*run))
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromModule(theirs).run(result)
    assert result.wasSuccessful(), "\n".join(text for _, text in result.failures + result.errors)
    assert result.testsRun > 50 and runs.count("simd") > 50
