"""The list of contacts, the contact sensor and `subtreeangmom`, against plain MuJoCo."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics
from tests.modes import tiers

pytestmark = pytest.mark.usefixtures("x64")
ENGINES = pytest.mark.parametrize("backend", ["simd", "mujoco"])
EACH = "found force torque dist pos normal tangent"
SENSORS = f"""
  <contact data="{EACH} linvel angvel" num="5"/>
  <contact body1="a" data="{EACH} linvel angvel" num="3" reduce="maxforce"/>
  <contact subtree2="b" data="force dist normal" num="2" reduce="mindist"/>
  <contact subtree1="b" body2="a" data="found tangent angvel" num="2"/>
  <contact subtree1="b" geom2="floor" data="{EACH}" num="2" reduce="netforce"/>
  <contact site="zone" data="found pos" num="2" reduce="mindist"/>
  <contact site="zone" body2="a" data="{EACH}" reduce="netforce"/>
  <subtreeangmom body="b"/><subtreeangmom body="world"/>"""
HINGE = '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
SCENES = {
    "round": {},
    "boxes": {"a": "box", "b": "box", "sensors": '<contact data="force pos" num="12"/>'},
    "meshes": {"a": "cylinder", "b": "ellipsoid", "option": 'cone="elliptic"'},
    "rk4": {"a": "box", "option": 'integrator="RK4"', "flag": 'midphase="disable"'},
    "cut short": {"option": 'iterations="2" ls_iterations="5"'},
}


@functools.cache
def scene(a="capsule", b="sphere", option="", flag="", sensors=SENSORS, gap=0):
    """The ball on the mocap body is the second geom of its pairs, though it is never pushed."""
    return physics.load(f"""<mujoco>
      <option tolerance="1e-15" {option}><flag {flag}/></option>
      <worldbody>
        <geom name="floor" type="plane" size="1 1 1" gap="{gap}"/>
        <body name="a" pos="0 0 .06"><freejoint/>
          <geom type="{a}" size=".08 .1 .07" condim="6" friction=".8 .02 .01"/>
          <geom name="knob" size=".06" pos=".1 0 0" margin=".02"/>
          <site name="zone" type="capsule" size=".1 .06" pos=".04 0 0"/>
        </body>
        <body name="b" pos=".1 .1 .08"><freejoint/><geom type="{b}" size=".09 .08 .1"/>
          <body pos=".1 0 0"><joint axis="0 1 0" armature=".01"/>
            <geom name="toe" size=".07" pos=".05 -.05 0" condim="1" priority="1"/>
          </body>
        </body>
        <body mocap="true" pos=".05 -.1 .05"><geom size=".07"/></body>
      </worldbody>
      <contact><pair geom1="toe" geom2="knob" margin=".05" condim="4"/></contact>
      <sensor>{sensors}</sensor></mujoco>""")


def scattered(sys, count):
    rng = np.random.default_rng(0)
    spread = np.tile([0.04] * 3 + [0.6] * 4, 3)[: sys.nq]
    q = sys.mj_model.qpos0 + spread * rng.normal(size=(count, sys.nq))
    return q, rng.normal(size=(count, sys.nv))


def stepped(sys, q, qd, n_frames=1, fields=("contact:20", "sensordata"), backend="simd"):
    state = physics.init(sys, q, qd, fields=fields, backend=backend)
    return physics.step(sys, state, np.zeros(0), n_frames, backend) if n_frames else state


def by_mujoco(sys, q, qd, n_frames=1):
    model = sys.mj_model
    data = mujoco.MjData(model)
    data.qpos, data.qvel = q, qd
    mujoco.mj_step(model, data, n_frames) if n_frames else mujoco.mj_forward(model, data)
    forces = np.zeros((data.ncon, 6))
    for index, force in enumerate(forces):
        mujoco.mj_contactForce(model, data, index, force)
    contact = data.contact
    return data, (contact.dist, contact.pos, contact.frame, contact.geom, forces)


def assert_close(got, expected):
    assert_allclose(got, expected, 0, 1e-7 * (1 + np.abs(expected).max(initial=0)))


@ENGINES
@pytest.mark.parametrize("name", tiers(list(SCENES), quick=["round"]))
def test_the_list_and_the_sensors_are_mujocos(name, backend):
    sys, counts = scene(**SCENES[name]), set()
    for index, start in enumerate(zip(*scattered(sys, 30), strict=True)):
        state = stepped(sys, *start, index % 3, backend=backend)
        data, expected = by_mujoco(sys, *start, index % 3)
        assert state.ncon == data.ncon and not state.diverged
        for got, column in zip(state.contact, expected, strict=True):
            assert_close(got[: data.ncon], column[:20])
        assert_close(state.sensordata, data.sensordata)
        dist, pos, frame, geom, force = (x[data.ncon :] for x in state.contact)
        assert (dist == 1).all() and (geom == -1).all() and geom.dtype.kind == "i"
        assert not (pos.any() or frame.any() or force.any())
        counts.add(data.ncon)
    assert len(counts) > 4


@pytest.mark.slow
def test_two_boxes_have_mujocos_contacts_in_some_order():
    sys, several = scene(**SCENES["boxes"]), 0
    for start in zip(*scattered(sys, 30), strict=True):
        got = np.column_stack(stepped(sys, *start, fields=["contact"]).contact)
        expected = np.column_stack(by_mujoco(sys, *start)[1])
        assert_array_equal(got[: len(expected), 13:15], expected[:, 13:15])
        assert_close(got[np.abs(got[:, :4] - expected[:, None, :4]).sum(-1).argmin(1)], expected)
        several += (expected[:, 13:15] == [1, 3]).all(1).sum() > 1
    assert several > 2


@ENGINES
def test_a_member_of_a_batch_has_the_bits_that_it_has_alone(backend):
    sys = scene()
    q, qd = scattered(sys, 11)
    q[3, 2] = q[3, 9] = 5.0
    batch = jax.jit(jax.vmap(lambda q, qd: stepped(sys, q, qd, backend=backend)))(q, qd)
    assert batch.contact.frame.shape == (11, 20, 9)
    for index in range(11):
        alone = stepped(sys, q[index], qd[index], backend=backend)
        for got, expected in zip(jax.tree.leaves(batch), jax.tree.leaves(alone), strict=True):
            assert np.asarray(got[index]).tobytes() == expected.tobytes()


@pytest.mark.parametrize("backend", tiers(["simd", "mujoco"], quick=["mujoco"]))
def test_more_contacts_than_rows_show_in_the_count(backend):
    sys = scene()
    for start in zip(*scattered(sys, 4), strict=True):
        state = stepped(sys, *start, fields=["contact", "contact:2"], backend=backend)
        data, expected = by_mujoco(sys, *start)
        assert state.ncon == data.ncon > 2 and not state.diverged
        for got, column in zip(state.contact, expected, strict=True):
            assert_close(got, column[:2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "derivative"), [("simd", jax.jacfwd), ("simd", jax.jacrev), ("mujoco", jax.jacfwd)]
)
def test_derivatives_are_those_of_mujocos_list_and_sensors(backend, derivative):
    sys = scene()
    q, qd = (x[0] for x in scattered(sys, 1))

    def ours(x):
        state = stepped(sys, x[: sys.nq], x[sys.nq :], backend=backend)
        return jnp.concatenate([*(x[:count].ravel() for x in state.contact), state.sensordata])

    def mujocos(x):
        data, columns = by_mujoco(sys, x[: sys.nq], x[sys.nq :])
        return np.concatenate([*map(np.ravel, columns), data.sensordata])

    count, x = by_mujoco(sys, q, qd)[0].ncon, np.concatenate([q, qd])
    expected = np.stack([mujocos(x + h) - mujocos(x - h) for h in 1e-6 * np.eye(len(x))], 1) / 2e-6
    scale = 1 + np.abs(expected).max(axis=1, keepdims=True)
    assert_allclose(jax.jit(derivative(ours))(x) / scale, expected / scale, 0, 1e-4)


@pytest.mark.slow
def test_the_forces_on_a_task_at_rest_add_up_to_its_weight():
    env = envs.create("halfcheetah", fields=["contact"])
    state = env.reset(jp.random.PRNGKey(0))
    for _ in range(100):
        state = env.step(state, jp.zeros(6))
    contact = state.pipeline_state.contact
    total = np.einsum("ci,cij->j", contact.force[:, :3], contact.frame.reshape(-1, 3, 3))
    assert_allclose(total, -env.sys.opt.gravity * env.sys.body_mass.sum(), atol=0.5)


def test_an_engine_that_lacks_the_list_says_so():
    assert "no list of contacts" in physics.obstacles(scene(), fields=["contact"])["analytic"]
    assert "single contacts" in physics.obstacles(scene(), fields=["sensordata"])["analytic"]
    assert "with a gap" in physics.obstacles(scene(gap=0.01), fields=["contact"])["simd"]


@pytest.mark.slow
def test_mjx_names_the_list_as_an_obstacle():
    obstacles = physics.obstacles(physics.load(HINGE), fields=["contact"])
    assert obstacles["mjx"] == "it does not compute the field 'contact'"


def test_a_model_in_which_nothing_can_touch_has_an_empty_list():
    sys = physics.load(HINGE)
    state = stepped(sys, np.zeros(1), np.ones(1), fields=["contact"], backend="auto")
    assert state.ncon == 0 and state.contact.dist.tolist() == [1] * 16
    with pytest.raises(AttributeError, match="contacts follow from q"):
        state.replace(contact=state.contact)


@pytest.mark.parametrize("field", ["contact:0", "contact:-1", "contact:many", "contact:5000"])
def test_a_bad_size_is_refused(field):
    with pytest.raises(ValueError, match=r"from 1 to 1024 rows.*contact:16"):
        physics.engine_for(scene(), fields=[field])


@pytest.mark.parametrize("backend", tiers(["simd", "mujoco"], quick=["mujoco"]))
def test_a_list_of_the_default_length_is_whole_or_the_simulation_diverges(backend):
    floors = '<geom type="plane" size="1 1 1"/>' * 3
    slabs = '<geom type="box" size=".1 .1 .1"/>' * 3
    sys = physics.load(f"""<mujoco><worldbody>{floors}
      <body><joint type="slide"/>{slabs}</body></worldbody></mujoco>""")

    def landed(fields, height):
        state = physics.init(sys, height, -np.ones(1), fields=fields, backend=backend)
        for _ in range(2):
            state = physics.step(sys, state, np.zeros(0), 2, backend)
        return state

    # Three boxes have 36 corners on three floors, and six geoms get 24 rows.
    heights = np.array([[0.105], [1.0]])
    batch = jax.jit(jax.vmap(functools.partial(landed, ["contact"])))(heights)
    assert batch.diverged.tolist() == [1, 0] and batch.ncon.tolist() == [0, 0]
    alone = landed(["contact"], heights[0])
    assert alone.diverged and alone.q == batch.q[0] and alone.time == 0.004
    assert physics.init(sys, [0.09], [0.0], fields=["contact"], backend=backend).diverged

    limited = landed(["contact:24"], heights[0])
    assert limited.contact.dist.shape == alone.contact.dist.shape
    assert limited.ncon == 36 and not limited.diverged


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_a_list_that_is_too_short_is_logged_once(backend, caplog):
    sys = physics.load(f"""<mujoco model="{backend}"><worldbody><geom type="plane" size="1 1 1"/>
      <body><joint type="slide"/><geom type="box" size=".1 .1 .1"/></body></worldbody></mujoco>""")
    for height, ncon, logged in (1.0, 0, 0), (0.09, 4, 1), (0.08, 4, 1):
        state = stepped(sys, np.array([height]), np.zeros(1), 1, ["contact:3"], backend)
        assert state.ncon == ncon and not state.diverged
        assert caplog.text.count("more contacts than its list has rows") == logged
