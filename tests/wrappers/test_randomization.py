import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jumpylite as jp
from jumpylite import envs, wrappers
from tests.modes import Mode, tiers

FIELDS = ("body_mass", "geom_friction", "dof_damping", "actuator_gear", "opt.gravity")


def scaled(sys, factors):
    values = {f: sys.opt.gravity if f == "opt.gravity" else getattr(sys, f) for f in FIELDS}
    return sys.tree_replace({f: values[f] * factors[i] for i, f in enumerate(FIELDS)})


def sample(sys, key):
    return scaled(sys, jp.random.uniform(key, (5,), minval=0.5, maxval=2.0))


def plain_mujoco(env, sys, data, action, steps):
    """The joint positions that MuJoCo alone reaches on a model with the values of `sys`."""
    model = env.sys.mj_model.__copy__()
    for field in FIELDS[:-1]:
        getattr(model, field)[:] = getattr(sys, field)
    model.opt.gravity[:] = sys.opt.gravity
    sim = mujoco.MjData(model)
    mujoco.mj_setConst(model, sim)
    sim.qpos[:], sim.qvel[:], sim.ctrl[:] = data.q, data.qd, action
    mujoco.mj_step(model, sim, steps * env.frame_skip)
    return sim.qpos


@pytest.mark.parametrize("mode_name", tiers(["numpy", "jit"], ["numpy"]))
def test_each_env_steps_on_its_own_draw(mode_name, x64):
    mode, action = Mode(mode_name), np.full((3, 3), 0.1)
    inner = envs.create("hopper", batch_size=3, terminate_when_unhealthy=False)
    env = wrappers.RandomizeWrapper(inner, sample)
    state = first = mode(env.reset)(mode.key(0))
    step = mode(env.step)
    for _ in range(25):
        state = step(state, action)
    for i in range(3):
        sys, data = jax.tree.map(lambda x: x[i], (first.info["sys"], first.pipeline_state))  # noqa: B023
        expected = plain_mujoco(inner, sys, data, action[i], 25)
        assert_allclose(state.pipeline_state.q[i], expected, atol=1e-8)
    assert not jax.tree.leaves(inner.sys)


@pytest.mark.slow
def test_each_episode_has_a_new_draw_without_a_new_trace():
    env = wrappers.RandomizeWrapper(envs.create("hopper", episode_length=2, batch_size=3), sample)
    traces, masses = [], []

    @jax.jit
    def step(state):
        traces.append(None)
        return env.step(state, np.zeros((3, 3)))

    state = jax.jit(env.reset)(jax.random.PRNGKey(0))
    for _ in range(8):
        masses.append(state.info["sys"].body_mass[:, 1])
        state = step(state)
    assert len(traces) == 1
    assert_allclose(masses[0::2], masses[1::2], rtol=0)
    assert len(np.unique(masses)) == 12


@pytest.mark.slow
def test_domain_randomization_gives_each_env_a_fixed_model(x64):
    bare = envs.get_environment("hopper", terminate_when_unhealthy=False)
    masses = jax.numpy.asarray(bare.sys.body_mass) * np.array([[1.0], [2.0]])

    def randomization_fn(sys):
        in_axes = jax.tree.map(lambda _: None, sys).tree_replace({"body_mass": 0})
        return sys.tree_replace({"body_mass": masses}), in_axes

    env = wrappers.wrap(bare, randomization_fn=randomization_fn)
    action = np.full((2, 3), 0.1)
    for mode in (Mode("numpy"), Mode("jit")):
        state = first = mode(env.reset)(jp.random.split(mode.key(0)))
        step = mode(env.step)
        for _ in range(25):
            state = step(state, action)
        assert jp.backend_of(state) == mode.backend
        heavy = bare.sys.tree_replace({"body_mass": masses[1]})
        start = jax.tree.map(lambda x: x[1], first.pipeline_state)
        expected = plain_mujoco(bare, heavy, start, action[1], 25)
        assert_allclose(state.pipeline_state.q[1], expected, atol=1e-8)


def test_what_cannot_be_randomized_is_named():
    def pad(sys, key):
        return sys.tree_replace({"geom_margin": sys.geom_margin * jp.random.uniform(key)})

    with pytest.raises(ValueError, match="'geom_margin' cannot vary"):
        wrappers.RandomizeWrapper(envs.create("hopper"), pad)
    with pytest.raises(TypeError, match="Pendulum has none"):
        wrappers.RandomizeWrapper(envs.create("pendulum"), sample)
    with pytest.raises(TypeError, match=r"must return sys\.tree_replace"):
        wrappers.RandomizeWrapper(envs.create("hopper"), lambda sys, key: {})
    with pytest.raises(ValueError, match=r"'body_ipos' cannot vary for the body 'target'"):
        wrappers.RandomizeWrapper(envs.create("reacher"), shift)
    with pytest.raises(ValueError, match="already"):
        wrappers.RandomizeWrapper(wrappers.RandomizeWrapper(envs.create("ant"), sample), shift)


def shift(sys, key):
    return sys.tree_replace({"body_ipos": sys.body_ipos + 0.01 * jax.random.uniform(key)})


def test_a_sample_written_in_jax_keeps_numpy_mode():
    env = envs.create("ant")
    env.unwrapped.env = "lab"  # An attribute of this name does not make a wrapper of it.
    env = wrappers.RandomizeWrapper(env, shift)
    assert jp.backend_of(env.step(env.reset(jp.random.PRNGKey(0)), jp.zeros(8))) == "numpy"
