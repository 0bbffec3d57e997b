"""States to and from `MjData`, and read by name, beside plain MuJoCo."""

import copy
import pickle

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics
from tests.modes import tiers

# With one iteration of the solver, a step depends on its warm start.
MODEL = """<mujoco><option iterations="1"/><size nuserdata="2"/>
  <default><geom solref=".2 1"/></default><worldbody>
  <geom name="floor" type="plane" size="1 1 1"/>
  <body name="target" mocap="true" pos="0 0 1"/>
  <body name="trunk" pos="0 0 .04"><freejoint name="root"/><geom name="shell" size=".1"/>
    <body name="leg" pos=".2 0 .1">
      <joint name="knee" axis="0 1 0"/><geom size=".05" pos=".1 0 0" contype="0" conaffinity="0"/>
      <site name="toe" pos=".2 0 0" euler="10 20 30"/>
    </body>
  </body></worldbody>
  <equality><joint joint1="knee" active="false"/></equality>
  <actuator>
    <general name="slow" joint="knee" dyntype="filter" dynprm=".1"/>
    <motor name="quick" joint="knee" {}/>
  </actuator></mujoco>"""
SYS = physics.load(MODEL.format(""))
# What only the C engine has: delays, a plastic joint, and an actuator of several controls.
RARE = physics.load(
    MODEL.format('delay=".006" nsample="6"')
    .replace('axis="0 1 0"', 'axis="0 1 0" stiffness="9" springyield=".001"')
    .replace(
        "</worldbody>",
        '<body pos="0 0 3"><joint name="b" type="ball"/><geom size=".1"/></body></worldbody>',
    )
    .replace("<actuator>", '<actuator><orientation name="turn" joint="b" kp="1"/>')
)
FIELDS = "ctrl site_xpos site_xmat geom_xpos geom_xmat actuator_force actuator_length cdof xaxis"
FIELDS = FIELDS.split()
KINDS = {
    "body": "nbody",
    "joint": "njnt",
    "site": "nsite",
    "geom": "ngeom",
    "actuator": "nactuator",
}


def running(sys, seed=0):
    """An `MjData` in which nothing that a step reads is as it starts."""
    data, rng = mujoco.MjData(sys.mj_model), np.random.default_rng(seed)
    for name in "qvel", "qfrc_applied", "xfrc_applied", "mocap_pos", "userdata":
        setattr(data, name, rng.normal(size=getattr(data, name).shape))
    data.eq_active, data.mocap_quat = 1, [0, 1, 0, 0]
    for data.ctrl in rng.normal(size=(7, sys.nu)):
        mujoco.mj_step(sys.mj_model, data)
    return data


def whole_state(data):
    spec = mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(data.model, spec))
    mujoco.mj_getState(data.model, data, state, spec)
    return state


CASES = [(backend, mode) for backend in ("simd", "mujoco") for mode in ("numpy", "jit", "vmap")]
QUICK = [("simd", "numpy"), ("simd", "jit"), ("mujoco", "numpy"), ("mujoco", "vmap")]
ON_BOTH = pytest.mark.parametrize(("backend", "mode"), tiers(CASES, QUICK), indirect=["mode"])


@ON_BOTH
def test_a_state_goes_on_as_its_data_does_and_comes_back(backend, mode, x64):
    data = running(SYS)
    state = physics.from_data(SYS, data, FIELDS, backend=backend)
    assert_array_equal(whole_state(physics.to_data(SYS, state)), whole_state(data))

    after = mode(lambda x: physics.step(SYS, x, jp.ones(2), 3, backend))(mode.values(state))
    back = physics.to_data(SYS, after)
    data.ctrl = 1
    mujoco.mj_step(SYS.mj_model, data, 3)
    tolerance = 1e-7 if backend == "simd" else 0
    assert_allclose(whole_state(back), whole_state(data), rtol=tolerance, atol=tolerance)
    mujoco.mj_forward(SYS.mj_model, data)
    assert back.ncon == data.ncon == 1
    assert_allclose(back.xpos, data.xpos, atol=1e-9)


def test_delays_keep_their_times_and_joints_their_bend(width):
    data = running(RARE)
    state = physics.from_data(RARE, data, "ctrl")
    back = physics.to_data(RARE, state)
    assert data.plastic.any() and back.time == data.time
    assert_array_equal(back.history, data.history)
    assert_allclose(whole_state(back), whole_state(data), rtol=1e-7)
    mujoco.mj_step(RARE.mj_model, back, 5)
    assert_array_equal(physics.step(RARE, state, state.ctrl, 5).qd, back.qvel.astype(state.q.dtype))


def test_a_state_from_data_is_a_copy_that_fits_an_env():
    env = envs.create("hopper", backend="mujoco")
    start, data = env.reset(jp.random.PRNGKey(0)), mujoco.MjData(env.sys.mj_model)
    data.qpos[1] = 2  # As from a robot's sensors, with no mj_forward.
    state = physics.from_data(env.sys, data, backend="mujoco")
    assert not data.xpos.any()
    data.qpos[1] = 3
    assert state.q[1] == state.body("torso").xpos[2] == 2
    assert jax.tree.structure(state) == jax.tree.structure(start.pipeline_state)


def test_data_is_of_the_changed_model():
    heavy = SYS.replace(body_mass=2 * SYS.body_mass)
    data = physics.to_data(heavy, physics.from_data(heavy, running(SYS), backend="mujoco"))
    assert_allclose(data.model.body_mass, 2 * SYS.body_mass)


def test_what_does_not_fit_is_refused():
    state = physics.from_data(SYS, running(SYS), backend="mujoco")
    batch = jax.tree.map(lambda x: jp.stack([x, x]), state)
    for call, error, words in (
        (lambda: physics.from_data(SYS, running(RARE)), ValueError, "nq = 12"),
        (lambda: physics.from_data(SYS, state), TypeError, "MjData, got a State"),
        (lambda: physics.to_data(RARE, state), ValueError, "must have shape"),
        (lambda: physics.to_data(SYS, batch), ValueError, "member"),
        (lambda: physics.to_data(SYS.replace(qpos0=batch.q), state), ValueError, "member"),
        (lambda: physics.to_data(SYS, running(SYS)), TypeError, "pipeline_state"),
        (lambda: jax.jit(physics.to_data)(SYS, state), TypeError, "outside jit"),
        (lambda: state.body("trunc"), ValueError, "Did you mean 'trunk'"),
        (lambda: state.geom(""), ValueError, "no geom ''"),
        (lambda: state.joint(2), ValueError, "below 2"),
        (lambda: state.body("leg").pos, AttributeError, "xpos"),
        (lambda: state.site("toe").xpos, AttributeError, r"fields=\['site_xpos'\]"),
        (lambda: setattr(state.body("leg"), "xpos", 0), AttributeError, "immutable"),
        (lambda: physics.State({"qpos": 0}).body(0), ValueError, "no model"),
    ):
        with pytest.raises(error, match=words):
            call()


def readings(source, sys, state):
    """All that `state` can tell of each part, read from `source`."""
    return {
        (kind, index, name): getattr(getattr(source, kind)(part.name or index), name)
        for kind, count in KINDS.items()
        for index in range(getattr(sys, count))
        for part in [getattr(state, kind)(index)]
        for name in dir(part)
        if name != "name" and hasattr(part, name)
    }


def assert_reads_as(data, got, sys, state):
    mujoco.mj_forward(sys.mj_model, data := copy.copy(data))
    expected = readings(data, sys, state)
    assert {key[0] for key in expected if key[2] != "id"} == KINDS.keys()
    for key, value in expected.items():
        assert np.shape(got[key]) == np.shape(value), key
        assert_allclose(got[key], value, atol=1e-8, err_msg=str(key))


@ON_BOTH
def test_parts_read_as_on_mjdata(backend, mode, x64):
    state = physics.from_data(SYS, data := running(SYS), FIELDS, backend=backend)
    got = mode(lambda x: readings(x, SYS, state))(mode.values(state))
    assert_reads_as(data, got, SYS, state)


def test_every_attribute_of_mujocos_reads_from_a_pickled_batch(x64):
    data = running(RARE)
    names = {kind: set(dir(getattr(data, kind)(0))) for kind in KINDS}
    prefixed = {f"{kind}_{x}" for kind in KINDS for x in names[kind]}
    fields = prefixed.union(*names.values()) & mujoco.batch.DATA_FIELDS - {"qfrc_inverse"}
    state = physics.from_data(RARE, data, fields)
    batch = pickle.loads(pickle.dumps(jax.tree.map(lambda x: jp.stack([0 * x, x]), state)))
    assert jax.tree.structure(batch) == jax.tree.structure(state)
    got = {k: x[1] if np.ndim(x) else x for k, x in readings(batch, RARE, state).items()}
    lacking = {x for kind in KINDS for x in names[kind] if (kind, 0, x) not in got and x[0] != "_"}
    assert lacking == {"name", "moment", "qfrc_inverse"}
    mujoco.mj_forward(RARE.mj_model, data)
    mujoco.mj_rnePostConstraint(RARE.mj_model, data)
    mujoco.mj_subtreeVel(RARE.mj_model, data)
    assert_reads_as(data, got, RARE, state)


def test_a_list_of_contacts_comes_along(x64):
    data = running(SYS)
    state = physics.from_data(SYS, data, ["contact"], backend="mujoco")
    mujoco.mj_forward(SYS.mj_model, data)
    assert (
        state.contact.dist[0] == data.contact.dist[0] == physics.to_data(SYS, state).contact.dist[0]
    )
