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


def _jitted_start(make):
    """Seconds to the first step, those of them spent tracing and compiling, and the kernels."""
    key, seconds, programs = jax.random.PRNGKey(0), np.zeros(2), []

    def jit_call(function, *arguments):
        began = time.perf_counter()
        lowered = jax.jit(function).lower(*arguments)
        traced = time.perf_counter()
        programs.append(lowered.compile())
        seconds[:] += traced - began, time.perf_counter() - traced
        return programs[-1](*arguments)

    start = time.perf_counter()
    env = make()
    action = np.zeros((256, env.action_size), np.float32)
    jax.block_until_ready(jit_call(env.step, jit_call(env.reset, key), action))
    total = time.perf_counter() - start
    return total, *seconds, sum(program.as_text().count(" fusion(") for program in programs)


def jitted_start(task):
    return _jitted_start(lambda: envs.create(task, batch_size=256))


def one_kernel():
    """Seconds to the first result of the least that XLA can compile."""
    zeros = jax.numpy.zeros(256)
    start = time.perf_counter()
    jax.jit(lambda x: x + 1)(zeros).block_until_ready()
    return time.perf_counter() - start


def brax_start(task):
    warnings.simplefilter("ignore")
    import brax.envs

    return _jitted_start(lambda: brax.envs.create(task, backend="mjx", batch_size=256))


def numpy_start(task):
    key, start = jp.random.PRNGKey(0), time.perf_counter()
    env = envs.create(task)
    env.step(env.reset(key), np.zeros(env.action_size, np.float32))
    return time.perf_counter() - start


def making(name):
    """Seconds to make a task, or to adapt an env of Playground's, with its kernel."""
    if name in envs.names():
        make, source = envs.get_environment, name
    else:
        from playground_models import load

        from jumpylite.interop.playground import adapt

        make, source = adapt, load(name)
    start = time.perf_counter()
    assert make(source).backend != "mujoco"
    return time.perf_counter() - start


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
