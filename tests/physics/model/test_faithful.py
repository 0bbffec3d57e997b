"""A change to a model acts or raises, and the physics is MuJoCo's or says that it is not."""

import os
import signal
import threading

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import physics
from tests.modes import quick_with_jit, tiers

WHEEL = """
<mujoco>
  <option timestep=".003"/>
  <worldbody>
    <body name="wheel"><joint name="axle" damping=".1"/><geom name="tyre" size=".2"/></body>
    <body name="ball" pos="1 0 0"><joint name="loose" type="free"/><geom size=".1"/></body>
  </worldbody>
  <keyframe><key name="tilted" qpos=".5 1 0 0 1 0 0 0"/></keyframe>
  {}
</mujoco>
"""
MOTOR = '<actuator><motor joint="axle" {}/></actuator>'
SYS = physics.load(WHEEL.format(MOTOR.format("")))


def at_rest(sys, **options):
    return physics.init(sys, sys.qpos0, jp.zeros(sys.nv), **options)


def test_named_access_shows_replaced_values_even_traced_or_batched():
    changes = {
        "body_mass": SYS.body_mass + 1,
        "dof_damping": jp.arange(7.0),
        "qpos0": SYS.qpos0 + 2,
    }
    sys = SYS.tree_replace({**changes, "geom_size": SYS.geom_size * 2})
    assert_array_equal(sys.body("ball").mass, SYS.body_mass[2:] + 1)
    assert_array_equal(sys.joint("loose").damping, [1, 2, 3, 4, 5, 6])
    assert_array_equal(sys.joint(name="axle").qpos0, [2])
    assert_allclose(sys.geom("tyre").size, [0.4, 0, 0])
    assert (sys.geom(0).name, sys.body("ball").id) == ("tyre", 2)
    assert_array_equal(sys.mj_model.body_mass, sys.body_mass)
    assert_allclose([sys.body_subtreemass[2], *sys.body("ball").subtreemass], sys.body_mass[2])

    inertias = jnp.arange(18.0).reshape(2, 3, 3)
    traced = jax.vmap(lambda x: SYS.replace(body_inertia=x).body("ball").inertia)(inertias)
    assert_array_equal(traced, inertias[:, 2])
    assert_array_equal(SYS.replace(body_inertia=inertias).body("ball").inertia, inertias[:, 2])


@pytest.mark.parametrize(
    "write",
    [
        lambda sys: sys.key("tilted").qpos.fill(9),
        lambda sys: sys.body("ball").mass.fill(9),
        lambda sys: setattr(sys.body("ball"), "mass", 9),
        lambda sys: setattr(sys.opt, "timestep", 9),
        lambda sys: setattr(sys.actuator, "gear", 9),
    ],
)
def test_writing_into_a_system_raises(write):
    with pytest.raises((AttributeError, ValueError)):
        write(SYS)


def test_the_settings_for_pictures_are_each_systems_own():
    one, other = (physics.load(WHEEL.format("")) for _ in range(2))
    one.vis.global_.fovy = 10
    assert (one.mj_model.vis.global_.fovy, other.vis.global_.fovy) == (10, 45)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"opt.timestep": 0}, "timestep must be positive"),
        ({"opt.timestep": np.nan}, "timestep must be positive"),
        ({"opt.iterations": 2.5}, "whole numbers"),
        ({"opt.enableflags": int(mujoco.mjtEnableBit.mjENBL_SLEEP)}, "enables sleep"),
        ({"dof_invweight0": np.ones(7)}, "derives 'dof_invweight0'"),
    ],
)
def test_a_change_that_could_not_act_raises(changes, says):
    with pytest.raises(ValueError, match=says):
        SYS.tree_replace(changes)


@pytest.mark.parametrize(
    ("option", "says"),
    [('<option timestep="-1"/>', "timestep"), ('<option><flag sleep="enable"/></option>', "sleep")],
)
def test_a_model_that_cannot_be_stepped_is_refused_on_loading(option, says):
    with pytest.raises(ValueError, match=says):
        physics.load(WHEEL.format(option))


def test_a_path_may_hold_angle_brackets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("<new> wheel.xml", "a<b.xml"):
        (tmp_path / name).write_text(WHEEL.format(""))
        assert physics.load(name).nv == 7
    with pytest.raises(FileNotFoundError, match="c<d"):
        physics.load("c<d.xml")


@pytest.mark.parametrize("backend", tiers(["simd", "mujoco"], quick=["simd"]))
@pytest.mark.optimized
def test_the_clock_keeps_time_in_32_bit_with_the_same_bits_in_both_modes(backend):
    def step(state, _):
        state = physics.step(SYS, state, jp.zeros(1), 3, backend)
        return state, state.time

    late = at_rest(SYS).replace(time=jp.float32(3000.0))
    _, times = jp.scan(step, late, length=300)
    assert_allclose(times, 3000 + 0.009 * np.arange(1, 301), rtol=2e-7)
    assert_array_equal(jax.lax.scan(step, jp.to_jax(late), length=300)[1], times)
    assert step(late.replace(time=jp.float32(0.001)), None)[1] == pytest.approx(0.01)
    assert jax.grad(lambda t: step(late.replace(time=t), None)[1])(0.03) == pytest.approx(1, 1e-4)


@pytest.mark.parametrize("timing", ['delay=".009" nsample="5"', 'delay=".0151" nsample="9"'])
@pytest.mark.optimized
@quick_with_jit
def test_a_delay_acts_at_mujocos_very_step_in_32_bit(timing, mode):
    sys = physics.load(WHEEL.format(MOTOR.format(timing)))
    controls = np.random.default_rng(0).uniform(-1, 1, (200, 1)).astype(np.float32)
    data, expected = mujoco.MjData(sys.mj_model), []
    for data.ctrl in controls:
        mujoco.mj_step(sys.mj_model, data)
        expected.append(data.actuator_force.copy())

    def step(state, control):
        state = physics.step(sys, state, control)
        return state, state.actuator_force

    start = at_rest(sys, fields=["actuator_force"])
    assert_array_equal(mode(lambda u: jp.scan(step, start, u)[1])(mode.values(controls)), expected)


def test_a_new_time_takes_the_remainder_of_the_old_one_away():
    sys = physics.load(WHEEL.format(MOTOR.format('delay=".009" nsample="5"')))
    state = physics.step(sys, at_rest(sys), jp.ones(1), 7)
    assert state.remainder[:, 0].any()
    assert not state.replace(time=jp.zeros(())).remainder[:, 0].any()


def test_a_full_arena_counts_as_divergence(caplog):
    crates = "".join(
        f'<body pos="{i} 0 .09"><freejoint/><geom type="box" size=".1 .1 .1"/></body>'
        for i in range(25)
    )
    xml = f'<worldbody><geom type="plane" size="1 1 1"/>{crates}</worldbody>'
    for memory, diverged in (("100K", 1), ("10M", 0)):
        sys = physics.load(f'<mujoco><size memory="{memory}"/>{xml}</mujoco>')
        assert physics.step(sys, at_rest(sys), jp.zeros(0), 5).diverged == diverged
    assert "size memory" in caplog.text


@pytest.mark.parametrize(
    ("extra", "says"),
    [
        ('<option integrator="implicitfast"/>', "spinning free body"),
        (
            '<option integrator="implicitfast"/>'
            '<actuator><position joint="axle" kv="1" forcerange="-1 1"/></actuator>',
            "servo",
        ),
        ('<equality><connect body1="wheel" body2="ball" anchor="1 0 0"/></equality>', "connect"),
    ],
)
@pytest.mark.slow
def test_mjx_warns_where_it_differs(extra, says):
    sys = physics.load(WHEEL.format(extra))
    with pytest.warns(UserWarning, match=f"MJX differs.*{says}"):
        jax.eval_shape(lambda u: physics.step(sys, at_rest(sys), u, 1, "mjx"), jnp.zeros(sys.nu))


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_a_second_derivative_of_differences_says_what_to_do(backend):
    def speed(action):
        return physics.step(SYS, at_rest(SYS), action, 1, backend).qd[0]

    with pytest.raises(NotImplementedError, match="backend='analytic'"):
        jax.hessian(speed)(jnp.zeros(1))


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_ctrl_c_in_a_jitted_step_comes_out_as_itself(backend):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    step = jax.jit(lambda state: physics.step(SYS, state, jnp.zeros(1), 200, backend))
    state = jax.block_until_ready(step(at_rest(SYS)))
    for delay in np.linspace(0.02, 0.03, 8):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
            for _ in range(100_000):
                step(state).q.block_until_ready()


def test_a_replaced_field_does_not_follow_the_array_that_it_came_from():
    gravity = np.array([0.0, 0.0, -1.0])
    changed = physics.load("<mujoco/>").tree_replace({"opt.gravity": gravity})
    gravity[2] = 1
    assert changed.opt.gravity.tolist() == [0, 0, -1]
