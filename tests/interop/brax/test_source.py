"""The source of brax's envs on our stack."""

import importlib.resources
import inspect

import brax.envs
import jax
import numpy as np
import pytest
from brax import kinematics
from brax.io import mjcf

import jumpylite as jp
from jumpylite import physics
from jumpylite.interop.brax import adapt
from tests.modes import tiers

ASSETS = importlib.resources.files("brax") / "envs" / "assets"
PORT = {
    "from brax.envs.base import": "from jumpylite.envs import",
    "from jax import numpy as jp": "import jumpylite as jp",
    "from brax.io import mjcf": "from jumpylite import physics",
    "mjcf.load": "physics.load",
    "jax.random": "jp.random",
    "from brax import": "from jumpylite import",
}


def ported(env):
    """The class of `env`, from its installed source with the changes that the manual lists."""
    source = inspect.getsource(inspect.getmodule(env))
    for old, new in PORT.items():
        source = source.replace(old, new)
    assert "from brax" not in source
    module = {"__name__": "ported"}
    exec(source, module)
    return module[type(env).__name__]


def three_steps(env, key, call=lambda f: f):
    state, step = call(env.reset)(key), call(env.step)
    for action in (0.5, -1.0, 0.3):
        state = step(state, jp.full(env.action_size, action))
    return state.obs, state.reward, state.done, state.metrics


PORTED = ["hopper", "ant", "reacher", "inverted_double_pendulum"]
ALIKE = ["inverted_pendulum", "walker2d", "halfcheetah"]


@pytest.mark.parametrize("name", tiers(PORTED + ALIKE, quick=["hopper"], slow=PORTED))
def test_a_ported_env_runs_in_numpy_and_under_jit_as_the_original_does(name):
    original = brax.envs.get_environment(name)
    expected = three_steps(adapt(original), jax.random.PRNGKey(1), jax.jit)
    env = ported(original)(backend="auto")
    with jp.numpy_only():
        in_numpy = three_steps(env, jp.random.PRNGKey(1))
    assert jp.backend_of(in_numpy) == "numpy"
    for result in (in_numpy, three_steps(env, jax.random.PRNGKey(1), jax.jit)):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), result, expected)


@pytest.mark.parametrize("backend", ["generalized", "spring", "positional"])
def test_braxs_backend_names_say_what_to_use(backend):
    with pytest.raises(ValueError, match="Use backend='auto'"):
        ported(brax.envs.get_environment("hopper"))(backend=backend)


@pytest.mark.parametrize(
    "model", tiers(["ant", "hopper", "humanoid", "pusher", "reacher"], quick=["hopper"])
)
def test_sys_has_braxs_meanings(model):
    ours, theirs = physics.load(ASSETS / f"{model}.xml"), mjcf.load(ASSETS / f"{model}.xml")
    assert ours.link_names == theirs.link_names
    for size in ("q_size", "qd_size", "act_size", "num_links"):
        assert getattr(ours, size)() == getattr(theirs, size)()
    np.testing.assert_allclose(ours.init_q, theirs.init_q)
    np.testing.assert_allclose(ours.actuator.ctrl_range, theirs.actuator.ctrl_range)
    np.testing.assert_allclose(ours.opt.timestep, theirs.opt.timestep)


@pytest.mark.parametrize("model", tiers(["ant", "pusher"], slow=["ant"]))
def test_x_and_xd_match_braxs_kinematics(model):
    ours, theirs = physics.load(ASSETS / f"{model}.xml"), mjcf.load(ASSETS / f"{model}.xml")
    rng = np.random.default_rng(0)
    q, qd = rng.normal(size=ours.q_size()), rng.normal(size=ours.qd_size())
    if model == "ant":
        q[3:7] /= np.linalg.norm(q[3:7])
    state = physics.init(ours, q, qd)
    x, xd = jax.jit(lambda q, qd: kinematics.forward(theirs, q, qd))(q, qd)
    np.testing.assert_allclose(state.x.pos, x.pos, atol=1e-5)
    np.testing.assert_allclose(state.x.rot, x.rot, atol=1e-5)
    np.testing.assert_allclose(state.xd.ang, xd.ang, atol=1e-5)
    np.testing.assert_allclose(state.xd.vel, xd.vel, atol=1e-5)
