"""Adapted envs against brax's MJX backend."""

import jax
import numpy as np
import pytest

from benchmarks.brax_drift import NAMES, on_mjx, paired_steps, with_full_solver
from tests.modes import tiers

pytestmark = pytest.mark.filterwarnings("ignore:Accessing `.*` directly from `Data`")  # brax does.


def visible(state):
    data = state.pipeline_state
    return data.q, data.qd, data.x, data.xd, state.obs, state.reward, state.done, state.metrics


@pytest.mark.parametrize("name", tiers(NAMES, slow=["inverted_pendulum"]))
def test_one_step_agrees_with_brax_on_mjx(name, x64):
    env = on_mjx(name)
    if env.sys.opt.iterations == 1:  # Stopped that early, the two solvers are at different points.
        env = with_full_solver(env)
    for ours, theirs in paired_steps(env, 100):
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=1e-8),
            visible(ours),
            visible(theirs),
        )
