import warnings

import pytest

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
    import brax.envs  # noqa: F401

# What brax and Gymnasium say about themselves, whatever env they are given.
_THEIR_WARNINGS = (
    "Brax System, piplines and environments",
    "optax.global_norm is deprecated",
)


def pytest_itemcollected(item):
    for message in _THEIR_WARNINGS:
        item.add_marker(pytest.mark.filterwarnings(f"ignore:{message}"))
