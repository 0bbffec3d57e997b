"""A stack of policies runs under `vmap`, and elsewhere is called what it is."""

import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, rollouts
from jumpylite.interop.brax import to_policy
from tests.rollouts.data.released import FOLDER

KEY = jp.random.PRNGKey(0)
# As many envs as policies and as entries of an observation, so that every shape broadcasts.
ENV = envs.create("pendulum", batch_size=3, episode_length=2)
HEAD = {"weight": jp.ones((3, 1)), "bias": jp.zeros(1)}
ACTOR = {
    "obs_mean": jp.zeros(3),
    "obs_std": jp.ones(3),
    "layers": [],
    "centre": HEAD,
    "spread": HEAD,
}
POLICIES = {
    "linear": rollouts.linear_policy(ENV, KEY),
    "mlp": rollouts.mlp_policy(ENV, KEY, (4,), sampling="gaussian"),
    "random": rollouts.random_policy(ENV),
    "replay": rollouts.replay_policy(np.ones((2, 1))),
    "actor": rollouts._Actor("relu", None, "exp", True).policy(ACTOR, 0),
    "normalized": rollouts.Policy(lambda obs, key: obs[..., :1]).with_transforms(
        rollouts.NormalizeObs(3)
    ),
}


def stacked(policy):
    return jax.tree.map(lambda x: np.stack([x] * 3), policy)


@pytest.mark.parametrize("name", POLICIES)
def test_a_stack_is_named_wherever_one_policy_is_needed(name):
    stack = stacked(POLICIES[name])
    for use in (
        lambda: stack(jp.ones(3), KEY),
        lambda: stack.updated(jp.ones((3, 3))),
        lambda: rollouts.rollout(ENV, stack, jax.random.key(0), 2),
        lambda: rollouts.evaluate(ENV, stack, KEY, 2),
        lambda: rollouts.sweep("pendulum", stack, KEY),
    ):
        with pytest.raises(ValueError, match=r"stack of policies.*\(3,\)"):
            use()
    first = jax.tree.map(lambda x: x[0], stack)
    wanted, got = (rollouts.rollout(ENV, x, KEY, 2).action for x in (POLICIES[name], first))
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.slow
def test_a_saved_stack_runs_under_vmap_with_a_temperature_for_each_or_for_all(tmp_path):
    policy, key = POLICIES["mlp"], jax.random.PRNGKey(0)
    stack = rollouts.load(stacked(policy).save(tmp_path / "stack.npz"))
    run = jax.jit(jax.vmap(lambda policy: rollouts.rollout(ENV, policy, key, 2).action))
    for given, each in [(0, [0, 0, 0]), (jnp.array([0, 1, 2.0]), [0, 1, 2])]:
        wanted = [rollouts.rollout(ENV, policy.replace(temperature=x), KEY, 2).action for x in each]
        np.testing.assert_allclose(run(stack.replace(temperature=given)), wanted, atol=1e-5)


def test_stacked_params_of_brax_are_named():
    normalizer = types.SimpleNamespace(mean=np.zeros((2, 3)), std=np.ones((2, 3)))
    network = {"params": {"hidden_0": {"kernel": np.ones((2, 3, 2)), "bias": np.ones((2, 2))}}}
    with pytest.raises(ValueError, match=r"stack of networks.*\(2,\)"):
        to_policy(None, (normalizer, network))


def test_jit_gives_no_policy_the_task_or_the_options_of_another():
    made_for = [None, "pendulum", "hopper", envs.Pendulum(g=2.0), envs.Pendulum(g=3.0)]
    recorded = [(None, {}), ("pendulum", {}), ("hopper", {})]
    recorded += [("pendulum", {"g": 2.0}), ("pendulum", {"g": 3.0})]
    for pair in itertools.permutations(zip(made_for, recorded, strict=True), 2):
        same = jax.jit(lambda x: x)
        for env, expected in pair:
            policy = same(POLICIES["linear"].replace(made_for=env))
            assert (policy.made_for, policy._env_options()) == expected


def test_an_env_without_options_is_as_good_as_its_name(tmp_path):
    named, made = (POLICIES["linear"].replace(made_for=x) for x in ("pendulum", envs.Pendulum()))
    loaded = rollouts.load(made.save(tmp_path / "policy.npz"))
    assert jax.tree.map(lambda *x: np.stack(x), named, made, loaded).made_for == "pendulum"


@pytest.mark.parametrize("task", [None, "halfcheetah"])
def test_the_advice_for_combining_policies_of_two_tasks_works(task):
    old = rollouts.load(FOLDER / "policies" / "network.npz").replace(made_for=task)
    pair = old, jax.tree.map(lambda x: x + 1, old).replace(made_for="pendulum")
    with pytest.raises(ValueError, match=r"replace\(made_for=None\)"):
        jax.tree.map(np.subtract, *pair)
    gap = jax.tree.map(np.subtract, *(x.replace(made_for=None) for x in pair))
    for x in jax.tree.leaves(gap):
        np.testing.assert_allclose(x, -1, atol=1e-5)
