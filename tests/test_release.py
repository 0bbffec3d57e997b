"""Programs written against the latest release keep working, and get the same numbers."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import release

RECORD = json.loads((Path(__file__).parent / "data" / "release.json").read_text())
RUNS = {key[4:]: value for key, value in RECORD.items() if key.startswith("run ")}


def test_released_names_take_the_released_arguments():
    now = release.surface()
    for name, text in RECORD.items():
        if name.startswith("run "):
            continue
        old, new = text.split(), now[name].split()
        positional = [p.strip("=") for p in old if p[0] != "*"]
        assert [p.strip("=") for p in new[: len(positional)]] == positional, name
        optional = {p.strip("*=") for p in new if p[-1] == "="}
        assert {p.strip("*=") for p in old} <= {p.strip("*=") for p in new}, name
        assert {p.strip("*=") for p in new} - optional <= {p.strip("*") for p in old}, name


@pytest.mark.parametrize("name", RUNS)
def test_seeded_trajectories_are_the_released_ones(name):
    got, want = release.trajectory(name), RUNS[name]
    assert (got["metrics"], got["info"]) == (want["metrics"], want["info"])
    np.testing.assert_allclose(got["rows"], want["rows"], rtol=1e-4, atol=1e-4)
