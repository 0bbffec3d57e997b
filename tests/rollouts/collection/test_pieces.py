"""Compiled steps run in short calls, so that Ctrl-C is heard. The results must not show it."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from jumpylite import envs
from jumpylite._xla import compiled
from jumpylite.rollouts import collect, evaluate, find_first, mlp_policy, rollout
from tests.modes import tiers
from tests.rollouts.counters import Counter, key_for, noisy, wrapped


@pytest.mark.parametrize("seconds", tiers([0, 1e9], [0]))
def test_pieces_of_any_length_equal_one_scan(monkeypatch, seconds):
    monkeypatch.setattr(compiled, "_CALL_SECONDS", seconds)
    env, key = wrapped(2, 7, batch=5), key_for("typed")
    scanned = jax.jit(lambda key: rollout(env, noisy, key, 600))(key)
    pieces = rollout(env, noisy, key, 600)
    for name in ("obs", "action", "next_obs", "terminated"):
        np.testing.assert_array_equal(getattr(pieces, name), getattr(scanned, name))
    first = collect(env, noisy, key, n_trajectories=200)
    found = set(np.asarray(scanned.action).ravel())
    assert set(first.action.ravel()) <= found and len(set(first.action.ravel())) > 400


@pytest.mark.slow
def test_a_batch_on_two_devices_runs_in_pieces_and_stays_spread(monkeypatch):
    calls, call = [], compiled.Pace.call
    monkeypatch.setattr(compiled, "_CALL_SECONDS", 0)
    monkeypatch.setattr(compiled.Pace, "call", lambda *args: calls.append(None) or call(*args))
    env, keys = wrapped(2, 7, batch=4), jax.random.split(key_for("jax"), 4)
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
    spread = rollout(env, noisy, jax.device_put(keys, jax.NamedSharding(mesh, jax.P("i"))), 20)
    assert len(calls) > 1
    assert {x.data.shape for x in spread.obs.addressable_shards} == {(20, 2, 3)}
    np.testing.assert_array_equal(spread.next_obs, rollout(env, noisy, keys, 20).next_obs)


@pytest.mark.parametrize("kind", ["jax", "typed"])
def test_keys_on_explicit_axes_are_refused_with_the_cure(kind):
    env, keys = wrapped(2, 7, batch=4), jax.random.split(key_for(kind), 4)
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,))
    keys = jax.device_put(keys, jax.NamedSharding(mesh, jax.P("i")))
    for run in (rollout, jax.jit(rollout, static_argnums=(1, 3)), evaluate, find_first):
        with pytest.raises(ValueError, match=r"Explicit axes.*AxisType\.Auto"):
            run(env, noisy, keys, 3)


def test_a_policy_may_close_over_a_tracer():
    def total(gain):
        return rollout(Counter(9), lambda obs, key: gain * obs[:1], key_for("jax"), 4).reward.sum()

    assert jax.grad(total)(1.0) == 0 + 1 + 2 + 3
    assert jax.vmap(total)(np.array([0.0, 1.0])).tolist() == [10, 16]


@pytest.mark.slow
@pytest.mark.optimized
def test_pieces_round_as_one_scan_does():
    env, key = envs.create("halfcheetah", batch_size=3), key_for("jax")
    policy = mlp_policy(env, key, hidden=(16,), sampling="gaussian")
    scanned = jax.jit(rollout, static_argnums=3)(env, policy, key, 300)
    np.testing.assert_array_equal(rollout(env, policy, key, 300).obs, scanned.obs)


# Each call would take hours. The child sends itself Ctrl-C, and must then exit without the rest.
ENDLESS = """
import signal, threading, jax
from jumpylite import envs, rollouts

signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.

def policy(obs, key):
    return jax.lax.fori_loop(0, 1_000_000, lambda _, x: jax.numpy.cos(x), obs[:1])

env, key = envs.create("pendulum", episode_length=10**6), jax.random.PRNGKey(0)
for name, run in {
    "rollout": lambda: rollouts.rollout(env, policy, key, 10**6).reward.block_until_ready(),
    "evaluate": lambda: rollouts.evaluate(env, policy, key, 1, chunk_steps=10**6),
    "find_first": lambda: rollouts.find_first(env, policy, key, 10**6),
}.items():
    threading.Timer(4, signal.raise_signal, [signal.SIGINT]).start()
    try:
        run()
    except KeyboardInterrupt:
        print(name)
"""


@pytest.mark.slow
def test_ctrl_c_ends_a_long_run():
    done = subprocess.run(
        [sys.executable, "-c", ENDLESS],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout.split() == ["rollout", "evaluate", "find_first"], done.stderr
