"""A network that reads one entry of a dict observation."""

import types

import numpy as np
import pytest

import jumpylite as jp
from jumpylite.rollouts import linear_policy, load, mlp_policy
from jumpylite.rollouts._sweeps.digest import digest

ENV = types.SimpleNamespace(observation_size={"state": (2,), "privileged": (3,)}, action_size=1)
KEY = jp.random.PRNGKey(0)
OBS = {"state": np.array([[1.0, 2.0]]), "privileged": np.array([[3.0, 4.0, 5.0]])}


def test_only_that_entry_is_read_also_after_loading(tmp_path):
    policy = linear_policy(ENV, KEY, obs_key="state")
    want = OBS["state"] @ policy.params["layers"][0]["weight"]
    for each in (policy, load(policy.save(tmp_path / "policy.npz"))):
        for obs in (OBS, {"state": OBS["state"]}):
            np.testing.assert_allclose(each(obs, KEY)[0], want, rtol=1e-6)


def test_without_it_a_policy_is_what_it_was_in_the_release():
    policy = linear_policy(ENV, KEY)
    want = np.array([[3.0, 4, 5, 1, 2]]) @ policy.params["layers"][0]["weight"]
    np.testing.assert_allclose(policy(OBS, KEY)[0], want, rtol=1e-6)
    assert digest(policy._rule) == "945d39210d58a1b6"  # By which a stored sweep knows it.


def test_a_missing_entry_is_named():
    with pytest.raises(ValueError, match=r"obs\['stat'\].*\['state', 'privileged'\]"):
        mlp_policy(ENV, obs_key="stat")
    with pytest.raises(ValueError, match="is not a dict"):
        mlp_policy(ENV, obs_key="state")(OBS["state"], KEY)
