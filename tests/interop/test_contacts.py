"""The contacts of adapted envs, against those of MJX and of brax."""

import brax.envs
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from brax.io import mjcf
from brax.mjx import pipeline
from mujoco import mjx
from numpy.testing import assert_allclose, assert_array_equal

from jumpylite import physics
from jumpylite.interop import brax as our_brax
from jumpylite.interop import mjx as our_mjx
from jumpylite.interop import playground
from tests.interop.playground.slider import XML, Slider

# From MJX's own kinematics, on the newest NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:np.append converted:FutureWarning")
KEY = jax.random.PRNGKey(0)
RODS = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 .05"><freejoint/><geom type="capsule" size=".06 .1" euler="90 0 0"/></body>
  <body pos=".1 0 .05"><freejoint/>
    <geom size=".06" condim="1"/><geom size=".05" pos="0 .1 0"/>
  </body>
</worldbody></mujoco>"""
HOVERING = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 .3"><freejoint/><geom size=".1"/></body>
  <body pos="2 0 .5"><freejoint/><geom type="box" size=".1 .1 .1"/></body>
</worldbody></mujoco>"""


class Rods(brax.envs.PipelineEnv):
    def __init__(self, debug=False):
        super().__init__(mjcf.loads(RODS), "mjx", debug=debug)

    def reset(self, rng):
        data = self.pipeline_init(self.sys.qpos0, jnp.zeros(12))
        return brax.envs.State(data, data.q, jnp.zeros(()), jnp.zeros(()))

    def step(self, state, action):
        return state.replace(pipeline_state=self.pipeline_step(state.pipeline_state, action))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Accessing .* directly from:DeprecationWarning")
def test_each_contact_is_in_the_slot_that_brax_has_for_it():
    env, spread = Rods(debug=True), np.tile([0.03] * 3 + [0.3] * 4, 2)
    q = env.sys.qpos0 + spread * np.random.default_rng(0).normal(size=(40, 14))
    adapted, qd = our_brax.adapt(env, "mujoco"), jnp.zeros(12)
    got = jax.jit(jax.vmap(lambda q: adapted.pipeline_init(q, qd)))(q).contact
    expected = jax.jit(jax.vmap(lambda q: pipeline.init(env.sys, q, qd).contact))(q)
    touches = np.asarray(expected.dist < 0)
    assert touches.any(axis=0).all() and not touches.all(axis=0).any()
    for name in ("geom", "geom1", "geom2", "link_idx"):
        assert_array_equal(getattr(got, name), getattr(expected, name))
    assert_allclose(got.dist, expected.dist, atol=1e-5)
    assert_allclose(got.pos, expected.pos, atol=1e-5)
    assert_allclose(got.frame[..., 0, :], expected.frame[..., 0, :], atol=1e-3)


@pytest.mark.slow
def test_the_distance_of_geoms_that_are_apart_follows_their_sizes():
    mj = mujoco.MjModel.from_xml_string(HOVERING)
    model, radii = our_mjx.put_model(mj, backend="mujoco"), np.array([0.1, 0.2, 0.35])

    def gaps(radius):
        own = model.replace(geom_size=model.geom_size.at[1, 0].set(radius))
        data, _ = jax.lax.scan(
            lambda d, _: (our_mjx.step(own, d), None), our_mjx.make_data(model), length=1
        )
        return data.contact

    got = jax.jit(jax.vmap(gaps))(radii)
    pairs = got.geom[0].tolist()
    assert_allclose(got.dist[:, pairs.index([0, 1])], 0.3 - radii, atol=1e-6)
    assert_allclose(got.dist[:, pairs.index([0, 2])], 0.4, atol=1e-6)
    assert_array_equal(got.dist[:, pairs.index([1, 2])], 1)  # As in MJX, for a ball and a box.


@pytest.mark.slow
def test_a_list_that_is_too_short_ends_the_episode():
    for field, done in ("contact:2", 1), ("contact", 0):
        env = our_brax.adapt(Rods(), "mujoco", fields=[field])
        state = jax.jit(lambda key, env=env: env.step(env.reset(key), jnp.zeros(0)))(KEY)
        assert state.done == state.info["diverged"] == done


@pytest.mark.slow
@pytest.mark.parametrize(
    ("read", "custom", "rows"),
    [
        (lambda data: data._impl.contact, "", 2),
        (lambda data: data.contact, '<numeric name="max_contact_points" data="1"/>', 16),
    ],
    ids=["fixed slots", "nearest pairs"],
)
def test_a_playground_env_that_reads_contacts_gets_them(read, custom, rows):
    class Touching(Slider):
        def reward(self, data):
            return read(data).dist.min()

    env = Touching(XML.replace("<worldbody>", f"<custom>{custom}</custom><worldbody>"))
    adapted = playground.adapt(env, "mujoco")
    start = jax.jit(adapted.reset)(KEY)
    theirs = mjx.make_data(env.mjx_model).replace(qpos=start.data.qpos)
    collide = jax.jit(lambda d: mjx.collision(env.mjx_model, mjx.kinematics(env.mjx_model, d)))
    expected = collide(theirs)._impl.contact.dist
    assert expected.min() < 0 and start.data._impl.ncon == rows
    assert_allclose(read(start.data).dist.min(), expected.min(), atol=1e-6)
    after = jax.jit(adapted.step)(start, jnp.zeros(2))
    assert after.reward == after.data.contact_dist.min()
    assert physics.forward(adapted.sys, after.data, "mujoco").ncon > 0
    assert jax.tree.structure(after.data) == jax.tree.structure(start.data)
