"""The C engine behind `physics.init` and `physics.step`, against plain MuJoCo."""

import ctypes
import os

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import physics
from jumpylite.physics._engines import mujoco as c_engine
from jumpylite.physics._engines.mujoco import c_api

# A box with a motorised flap that carries a welded weight, and a marker. The flag is one that
# only the C engine has.
XML = """
<mujoco>
  <option><flag invdiscrete="enable"/></option>
  <worldbody>
    <geom type="plane" size="5 5 1"/>
    <body name="marker" mocap="true" pos="0 0 2"/>
    <body name="box" pos="0 0 .1">
      <freejoint/>
      <geom type="box" size=".1 .1 .1"/>
      <body name="flap" pos=".1 0 .1">
        <joint name="hinge" axis="0 1 0" damping=".1"/>
        <geom type="capsule" fromto="0 0 0 .3 0 0" size=".02"/>
        <body name="weight" pos=".3 0 0"><geom size=".03"/><site name="tip"/></body>
      </body>
    </body>
  </worldbody>
  <actuator><general joint="hinge" dyntype="filter" dynprm=".05" ctrlrange="-2 2"/></actuator>
  <sensor><accelerometer site="tip"/></sensor>
</mujoco>
"""
SYS = physics.load(XML)
SPIN = np.array([0.1, 0, 0, 0.5, 0, 1, 2])
FIELDS = ("sensordata", "site_xpos", "cfrc_ext", "subtree_linvel", "qfrc_constraint")


def plain(controls, n_frames=3, xml=XML):
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    data.qvel[:] = SPIN
    for control in controls:
        data.ctrl[:] = control
        mujoco.mj_step(model, data, n_frames)
    mujoco.mj_rnePostConstraint(model, data)
    mujoco.mj_subtreeVel(model, data)
    return model, data


def simulate(controls, sys=SYS, fields=()):
    state = physics.init(sys, SYS.init_q, SPIN, fields=fields)
    return jp.scan(lambda s, u: (physics.step(sys, s, u, 3), None), state, controls)[0]


def test_fields_match_plain_mujoco(mode, x64):
    controls = np.linspace(-1, 1, 8)[:, None]
    state = mode(lambda u: simulate(u, fields=FIELDS))(mode.values(controls))
    assert jp.backend_of(state) == mode.backend
    _, data = plain(controls)
    assert data.cfrc_ext.any()
    for name in ("time", "qpos", "qvel", "act", "xpos", "mocap_pos", *FIELDS):
        assert_allclose(getattr(state, name), getattr(data, name), atol=1e-12, err_msg=name)


@pytest.mark.parametrize("fields", [(), ("cfrc_ext",), ("nisland",), ("nidof",)])
def test_a_tumble_has_plain_mujocos_very_bits(fields, x64):
    controls = np.random.default_rng(0).uniform(-2, 2, (100, 1))
    state, (_, data) = simulate(controls, fields=fields), plain(controls)
    assert data.nisland == 1
    for name in ("qpos", "qvel", "qacc_warmstart", *fields):
        assert_array_equal(getattr(state, name), getattr(data, name), err_msg=name)


def test_mujocos_profiler_pauses_for_our_steps_alone():
    clocks, slot = [], ctypes.c_void_p.in_dll(c_api.library(), "mjcb_time")
    in_c = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    mujoco.set_mjcb_control(in_c(lambda model, data: clocks.append(slot.value)))
    try:
        physics.step(SYS, START, np.zeros(1))
    finally:
        mujoco.set_mjcb_control(None)
    assert clocks == [None]
    assert plain([0.0])[1].timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0


@pytest.mark.parametrize("fields", [(), ("cfrc_ext",)])
def test_a_callback_in_python_is_refused(fields):
    state = physics.init(SYS, SYS.init_q, SPIN, fields=fields, backend="mujoco")
    mujoco.set_mjcb_control(lambda model, data: None)
    try:
        with pytest.raises(ValueError, match=r"mujoco.set_mjcb_control\(None\)"):
            physics.step(SYS, state, np.zeros(1), backend="mujoco")
    finally:
        mujoco.set_mjcb_control(None)
    assert not physics.step(SYS, state, np.zeros(1), backend="mujoco").diverged


def test_a_users_own_clock_keeps_running():
    ticks = []
    mujoco.set_mjcb_time(ctypes.CFUNCTYPE(ctypes.c_double)(lambda: ticks.append(1) or 0.0))
    try:
        physics.step(SYS, START, np.zeros(1))
    finally:
        mujoco.set_mjcb_time(None)
    assert ticks


def test_links_have_braxs_meaning(x64):
    state, (model, data) = simulate(np.ones((4, 1))), plain(np.ones(4))
    assert SYS.link_names == ["box", "flap"]
    assert (SYS.q_size(), SYS.qd_size(), SYS.act_size()) == (8, 7, 1)
    assert_array_equal(SYS.actuator.ctrl_range, [[-2, 2]])
    for link, name in enumerate(SYS.link_names):
        body, velocity = data.body(name), np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body.id, velocity, 0)
        assert_allclose(np.r_[state.x.pos[link], state.x.rot[link]], np.r_[body.xpos, body.xquat])
        assert_allclose(np.r_[state.xd.ang[link], state.xd.vel[link]], velocity, atol=1e-12)


def test_an_applied_force_acts(x64):
    state = physics.init(SYS, SYS.init_q.at[2].set(1.0), np.zeros(7), fields=["xfrc_applied"])
    weights = np.zeros((5, 6))
    weights[:, 2] = 9.81 * SYS.body_mass
    state = physics.step(SYS, state.replace(xfrc_applied=weights), np.zeros(1), 50)
    assert_allclose(state.qd, 0, atol=1e-9)


def test_a_replaced_value_acts_as_one_compiled_in(x64):
    controls = np.ones((20, 1))
    xml = XML.replace("<mujoco>", '<mujoco><default><geom density="2000"/></default>')
    xml = xml.replace("<worldbody>", '<option timestep=".001"/><worldbody>')
    doubled = {"body_mass": 2 * SYS.body_mass, "body_inertia": 2 * SYS.body_inertia}
    sys = SYS.tree_replace({**doubled, "opt.timestep": 0.001})
    expected = plain(controls, xml=xml)[1].qpos
    assert_allclose(simulate(controls, sys).q, expected, atol=1e-10)
    assert_allclose(jax.jit(simulate)(controls, sys).q, expected, atol=1e-10)
    assert SYS.opt.timestep == 0.002


def test_nested_vmaps_make_one_call(monkeypatch):
    sizes, simulate_piece = [], c_engine._simulate
    monkeypatch.setattr(
        c_engine, "_simulate", lambda *a, **k: sizes.append(a[3]) or simulate_piece(*a, **k)
    )
    state = physics.init(SYS, SYS.init_q, SPIN)
    step = jax.vmap(jax.vmap(jax.vmap(lambda u: physics.step(SYS, state, u).act)))
    controls = np.linspace(0, 1, 24, dtype=np.float32).reshape(2, 3, 4, 1)
    assert_allclose(step(controls), controls * 0.002 / 0.05, rtol=1e-6)
    assert sizes == [1, 24]


@pytest.mark.parametrize("fields", [(), ("cfrc_ext",)])
def test_results_depend_on_neither_threads_nor_batch_size(fields):
    controls = np.random.default_rng(0).normal(size=(300, 2, 1)).astype(np.float32)
    run = jax.jit(jax.vmap(lambda u: simulate(u, fields=fields)))
    alone = jp.vmap(lambda u: simulate(u, fields=fields))(controls)
    try:
        for threads in (1, 3):
            physics.set_num_threads(threads)
            jax.tree.map(assert_array_equal, jp.to_numpy(run(controls)), alone)
    finally:
        physics.set_num_threads(None)


def test_every_source_of_a_model(tmp_path):
    model = mujoco.MjModel.from_xml_string(XML)
    path = tmp_path / "modèle 1.xml"
    path.write_text(XML.replace("\n", "\r\n"), encoding="utf-8-sig")
    loaded = [physics.load(source) for source in (path, os.fspath(path), model)]
    model.body_mass[:] = 1
    for sys in loaded:
        assert_array_equal(sys.body_mass, SYS.body_mass)


START = physics.init(SYS, SYS.init_q, SPIN)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: physics.load("nowhere.xml"), "no model file at .*nowhere.xml"),
        (lambda: physics.load("<mujoco><bodie/></mujoco>"), "(?s)cannot load.*bodie"),
        (lambda: physics.load(3), "path, XML text, an MjModel or an MjSpec"),
        (lambda: physics.init(SYS, SPIN, SPIN), r"q must have shape \(8,\)"),
        (lambda: physics.init(SYS, SYS.init_q, SPIN, fields=["sensor"]), "'sensordata'"),
        (lambda: jax.jit(physics.step)(SYS, START, np.zeros((4, 1))), "use jax.vmap"),
        (lambda: physics.step(SYS, START, np.zeros(1), backend="spring"), "backend='auto'"),
        (lambda: physics.set_num_threads(0), "at least 1"),
        (lambda: START.sensordata, r"fields=\['sensordata'\]"),
        (lambda: SYS.tree_replace({"body_masses": 1}), "Did you mean 'body_mass'"),
        (lambda: SYS.tree_replace({"body_mass": np.ones(2)}), r"has shape \(5,\)"),
    ],
)
def test_bad_input(call, says):
    with pytest.raises((ValueError, TypeError, AttributeError, FileNotFoundError), match=says):
        call()
