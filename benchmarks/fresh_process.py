"""Measurements that need a process of their own: start-up time and memory.

python benchmarks/fresh_process.py FUNCTION [ARGUMENT ...]
"""

import gc
import json
import resource
import subprocess
import sys
import time
import warnings

import jax
import numpy as np

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import random_policy, rollout


def measure(function, *arguments):
    """Return `function(*arguments)`, called in a new interpreter."""
    command = [sys.executable, __file__, function.__name__, *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def _first_step(make, wrap, key, batch):
    start = time.perf_counter()
    env = make()
    state = wrap(env.reset)(key)
    jax.block_until_ready(wrap(env.step)(state, np.zeros((*batch, env.action_size), np.float32)))
    return time.perf_counter() - start


def _jitted_start(make):
    return _first_step(make, jax.jit, jax.random.PRNGKey(0), (256,))


def jitted_start(task):
    return _jitted_start(lambda: envs.create(task, batch_size=256))


def brax_start(task):
    warnings.simplefilter("ignore")
    import brax.envs

    return _jitted_start(lambda: brax.envs.create(task, backend="mjx", batch_size=256))


def numpy_start(task):
    return _first_step(lambda: envs.create(task), lambda f: f, jp.random.PRNGKey(0), ())


def _resident_mib():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20


def _stepper(task, size):
    env = envs.create(task, batch_size=size)
    state, step = jax.jit(env.reset)(jax.random.PRNGKey(0)), jax.jit(env.step)
    action = np.zeros((size, env.action_size), np.float32)
    while True:
        state = jax.block_until_ready(step(state, action))
        yield state


def memory_of_a_batch(task, size):
    """MiB resident after ten steps, and MiB in one state."""
    states = _stepper(task, int(size))
    for _ in range(10):
        state = next(states)
    return _resident_mib(), sum(x.nbytes for x in jax.tree.leaves(state)) / 2**20


def memory_over_steps():
    """MiB resident after each quarter of 100,000 jitted steps of two hoppers."""
    states = _stepper("hopper", 2)
    return [_resident_mib() for i in range(1, 100_001) if next(states) and i % 25_000 == 0]


def memory_over_envs():
    """MiB resident after each quarter of 200 batch sizes, by turns jitted and rolled out."""
    sizes = []
    for size in range(1, 201):
        if size % 2:
            next(_stepper("hopper", size))
        else:
            env = envs.create("hopper", batch_size=size)
            jax.block_until_ready(rollout(env, random_policy(env), jax.random.PRNGKey(0), 2))
        sizes.append(_resident_mib())
    return sizes[49::50]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
