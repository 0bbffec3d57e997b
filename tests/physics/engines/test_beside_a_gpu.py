"""A program on an accelerator gets the physics that a CPU gets.

Where JAX has only a CPU, it is told that it has a GPU, which makes the program call the host.
"""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics, wrappers
from jumpylite.physics._engines.stepping import _plan

BALL = """<mujoco><option timestep="{}"/><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 .099"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/>
  <joint axis="0 1 0"/><geom size=".1"/></body></worldbody>
  <actuator><motor joint="x"/></actuator></mujoco>"""


@pytest.fixture
def beside_a_gpu(monkeypatch):
    """Call it to move. What was traced for one device is not used for the other."""

    def move():
        jax.clear_caches()
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    yield move
    jax.clear_caches()


def assert_same_bits(got, expected):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), got, expected)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_auto_makes_the_same_choice(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    chosen = {"hopper": "simd", "inverted_pendulum": "analytic", "pusher": "simd"}
    assert {name: envs.get_environment(name).backend for name in chosen} == chosen


@pytest.mark.slow
@pytest.mark.parametrize("name", ["halfcheetah", "inverted_double_pendulum", "reacher", "pusher"])
def test_a_compiled_batch_has_the_bits_of_numpy(name, beside_a_gpu):
    beside_a_gpu()
    env = wrappers.wrap(envs.get_environment(name), episode_length=3)
    actions = np.random.default_rng(0).uniform(-1, 1, (5, 3, env.action_size)).astype("f")
    actions[1, 2] = np.nan
    keys = jp.random.split(jp.random.PRNGKey(0), 3)

    def step(state, action):
        state = env.step(state, action)
        return state, (state.pipeline_state, state.info["diverged"])

    def run(keys):
        return jp.lax.scan(step, env.reset(keys), actions)[1]

    expected = run(keys)
    assert expected[1].sum() == 1
    assert_same_bits(jax.jit(run)(keys), expected)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["simd", "analytic", "mujoco"])
def test_derivatives_are_those_of_a_cpu(backend, beside_a_gpu, width):
    model = physics.load(BALL.format(0.002))
    if backend == "analytic":  # Contacts would take long to compile.
        model = model.replace(geom_contype=np.zeros(2, int))

    def speeds(mass, force):
        heavy = model.replace(body_mass=mass * model.body_mass)
        start = physics.init(heavy, jnp.zeros(3), jnp.ones(3), backend=backend)
        return physics.step(heavy, start, force, 3, backend).qd

    def derivatives():
        masses, force = jnp.array([1.0, 2.0]), jnp.ones(1)
        modes = (jax.vmap(mode(speeds, (0, 1)), (0, None)) for mode in (jax.jacfwd, jax.jacrev))
        return [jax.jit(each)(masses, force) for each in modes]

    expected = derivatives()
    assert all(np.any(x) for x in jax.tree.leaves(expected))
    beside_a_gpu()
    assert_same_bits(derivatives(), expected)


def test_a_program_for_a_gpu_calls_the_host_once_a_step_and_no_cpu_kernel(beside_a_gpu):
    beside_a_gpu()
    model = physics.load(BALL.format(0.002))
    start = physics.init(model, np.zeros(3), np.zeros(3), backend="simd")
    step = jax.vmap(jax.vmap(lambda action: physics.step(model, start, action).qd[0]))
    actions = jnp.ones((2, 3, 1))
    for function, calls in (step, 1), (jax.grad(lambda x: (step(x) ** 2).sum()), 2):
        text = jax.jit(function).lower(actions).as_text()
        assert text.count("stablehlo.custom_call") == text.count("@xla_ffi_python_") == calls


def test_threads_and_devices_change_no_bit(beside_a_gpu):
    model = physics.load(BALL.format(0.002))

    def run(qd):
        return physics.step(model, physics.init(model, jnp.zeros(3), qd), jnp.ones(1), 100)

    speeds = np.random.default_rng(0).normal(size=(402, 3)).astype("f")
    expected = jax.jit(jax.vmap(run))(speeds)
    beside_a_gpu()
    mesh, rows = jax.sharding.Mesh(jax.devices(), "envs"), jax.P("envs")
    sharded = jax.shard_map(jax.vmap(run), mesh=mesh, in_specs=rows, out_specs=rows)
    for function in jax.vmap(run), sharded:
        assert_same_bits(jax.jit(function)(speeds), expected)


def test_a_model_is_freed(beside_a_gpu):
    beside_a_gpu()

    def run(timestep):
        model = physics.load(BALL.format(timestep))
        jax.block_until_ready(physics.init(model, jnp.zeros(3), jnp.zeros(3)))
        return weakref.ref(physics.engine_for(model).kernel(_plan(model, (), 1)))

    kernels = [run(0.00301 + 1e-5 * i) for i in range(3)]
    gc.collect(), gc.collect()
    assert sum(kernel() is not None for kernel in kernels) <= 1


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_64_bits_that_hold_only_in_the_tracing_thread(backend, beside_a_gpu):
    model = physics.load(BALL.format(0.002))

    def run(qd):
        start = physics.init(model, jnp.zeros(3), qd, backend=backend)
        return physics.step(model, start, jnp.ones(1), 5, backend).qd

    with jax.enable_x64(True):
        speeds = jnp.arange(6.0).reshape(2, 3) / 7
        expected = np.asarray(jax.jit(jax.vmap(run))(speeds))
        beside_a_gpu()
        compiled = jax.jit(jax.vmap(run)).lower(speeds).compile()
    assert expected.dtype == np.float64
    assert_same_bits(np.asarray(compiled(speeds)), expected)
