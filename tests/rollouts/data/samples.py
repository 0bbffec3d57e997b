"""Episodes whose every value is known by counting."""

import jax
import numpy as np

from jumpylite.rollouts import Episodes


def counting_episodes(lengths, first=0):
    """Rewards count the steps from `first`, and observations count their rows."""
    count, steps = len(lengths), sum(lengths)
    reward = np.arange(first, first + steps, dtype=np.float32)
    return Episodes(
        offsets=np.cumsum([0, *lengths]),
        obs=np.arange(steps + count, dtype=np.float32)[:, None],
        action=10 * reward[:, None],
        reward=reward,
        extras={"log_prob": -reward},
        memory=None,
        terminated=np.arange(count) % 2 == 0,
        truncated=np.arange(count) % 2 == 1,
        diverged=np.zeros(count, bool),
        key=np.arange(2 * count, dtype=np.uint32).reshape(count, 2),
    )


def assert_same_episodes(actual, expected):
    for name in vars(expected).keys() - {"aborted", "timing"}:
        a, b = getattr(actual, name), getattr(expected, name)
        jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), a, b)
