"""A kernel's report of why a simulation failed."""

import subprocess
import sys

import pytest

# The product makes JAX run the program on its own threads, and the script ends meanwhile.
LEAVING = """
import jax
import jax.numpy as jnp
from jumpylite import physics

body = '<body pos="0 0 {}"><joint type="slide"/>' + '<geom size=".1"/>' * 65 + "</body>"
sys = physics.load(f"<mujoco><worldbody>{body.format(0)}{body.format(5)}</worldbody></mujoco>")

def crowd(x):
    def step(_, state):
        return physics.step(sys, state.replace(q=jnp.array([(x @ x).sum(), -4.9])), jnp.zeros(0))

    return jax.lax.fori_loop(0, 300, step, physics.init(sys, jnp.zeros(2), jnp.zeros(2))).diverged

run, x = jax.jit(crowd), jnp.zeros((300, 300))
assert run(x) == 1
result = run(x)
"""


@pytest.mark.slow
def test_python_can_exit_while_simulations_fail():
    done = subprocess.run([sys.executable, "-c", LEAVING], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"diverged because it found more than 512 contacts") == 1
