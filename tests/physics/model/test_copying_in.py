"""Values that a caller puts into a state: they are copied, and times keep all their digits."""

import jax
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics
from tests.modes import quick_with_jit

WHEEL = """<mujoco><option timestep=".002"/><worldbody><body>
  <joint name="axle"/><geom size=".3" contype="0"/>
</body></worldbody><actuator><motor joint="axle" {}/></actuator>
<keyframe><key time="0.7"/></keyframe></mujoco>"""
PLAIN = physics.load(WHEEL.format(""))
DELAYED = physics.load(WHEEL.format('delay=".006" nsample="6"'))


def buffer(dtype=np.float32):
    """An array `(1,)` that is aligned, so that JAX may adopt its memory."""
    memory = np.zeros(64, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:1]


def assert_unmoved(state, *arrays):
    before = jax.tree.map(np.array, state)
    for x in arrays:
        x += 1
    jax.tree.map(np.testing.assert_array_equal, state, before)


@pytest.mark.parametrize("give", [lambda x: x, jp.asarray], ids=["plain", "viewed"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_replace_copies_and_keeps_the_states_precision(dtype, give, width):
    x = buffer(dtype)
    state = physics.init(PLAIN, [0.0], [0.0], fields=["ctrl"], backend="mujoco")
    new = state.replace(q=give(x), qd=give(x), ctrl=give(x), time=give(x.reshape(())))
    assert {leaf.dtype for leaf in jax.tree.leaves(new)} == {state.q.dtype}
    assert_unmoved(new, x)


@pytest.mark.parametrize("backend", ["mujoco", "analytic", "simd"])
def test_init_and_step_keep_nothing_of_their_arguments(backend):
    x = buffer()
    state = physics.init(PLAIN, x, x, ctrl=x, fields=["ctrl"], backend=backend)
    assert_unmoved([state, physics.step(PLAIN, state, x, backend=backend)], x)


def test_replace_still_takes_the_axes_of_a_vmap():
    state = physics.init(DELAYED, [0.0], [0.0])
    axes = jax.tree.map(lambda _: None, state).replace(qd=0, time=0)
    assert jax.tree.leaves(axes) == [0, 0]


def running(steps):
    data = mujoco.MjData(DELAYED.mj_model)
    for data.ctrl in np.float32(np.sin(np.arange(steps))):
        mujoco.mj_step(DELAYED.mj_model, data)
    return data


def assert_goes_on_as(data, state, mode=lambda f: f):
    step = mode(lambda state, u: physics.step(DELAYED, state, u))
    for control in np.cos(np.arange(8, dtype="f"))[:, None]:
        data.ctrl, state = control, step(state, control)
        mujoco.mj_step(DELAYED.mj_model, data)
        np.testing.assert_array_equal(state.actuator_force, data.actuator_force)


START = physics.step(
    DELAYED, physics.init(DELAYED, [0.0], [0.0], fields=["actuator_force"]), [1.0], 11
)


@pytest.mark.parametrize("steps", [1, 7, 30, 501, 4097])
def test_a_delay_acts_at_mujocos_very_step_after_its_times_are_copied_in(steps):
    data = running(steps)
    assert_goes_on_as(data, START.replace(time=data.time).replace(history=data.history))


@quick_with_jit
def test_copied_times_hold_in_every_mode_and_width(mode, width):
    data = running(30)
    start = mode.values(physics.init(DELAYED, [0.0], [0.0], fields=["actuator_force"]))
    assert_goes_on_as(data, start.replace(time=data.time, history=data.history), mode)


def test_the_times_of_a_batch_can_be_copied_in():
    robots = [running(steps) for steps in (13, 30)]
    batch = jax.tree.map(lambda x: jp.stack([x, x]), START).replace(
        time=np.array([x.time for x in robots]), history=np.stack([x.history for x in robots])
    )
    for i, data in enumerate(robots):
        assert_goes_on_as(data, jax.tree.map(lambda x, i=i: x[i], batch))


def test_entries_of_the_history_that_stay_keep_their_digits():
    data = running(30)
    state = START.replace(time=data.time, history=data.history)
    data.history[-1] = 0.25
    edit = jax.jit(lambda state: state.replace(history=state.history.at[-1].set(0.25)))
    assert_goes_on_as(data, edit(state))


class Wheel(envs.Task):
    xml_file = WHEEL.format("")
    frame_skip = 1

    def start(self, rng):
        return jp.zeros(1), jp.zeros(1)

    def observe(self, data):
        return data.qd

    def rewards(self, data, action, report):
        return {"speed": data.qd[0]}


def test_the_time_of_a_keyframe_is_exact():
    state = Wheel(xml_file=DELAYED.mj_model).pipeline_init(keyframe=0)
    assert sum(map(float, [state.time, *state.remainder[:, 0]])) == 0.7


@pytest.mark.parametrize("give", [lambda spec: spec, mujoco.MjSpec.compile], ids=["spec", "model"])
def test_a_task_copies_an_edited_model(give):
    spec = mujoco.MjSpec.from_string(WHEEL.format(""))
    spec.option.timestep = 0.125

    class Edited(Wheel):
        xml_file = give(spec)

    made = [Edited(backend="mujoco"), Wheel(xml_file=give(spec), backend="mujoco")]
    spec.option.timestep = 1
    assert [env.dt for env in made] == [0.125, 0.125]


def test_the_advice_for_a_system_as_a_tasks_model_works():
    with pytest.raises(TypeError, match="an MjModel or an MjSpec, got a System"):
        Wheel(xml_file=PLAIN)
    assert Wheel(xml_file=PLAIN.mj_model).dt == 0.002


class Remembering(Wheel):
    def step(self, state, action):
        state = super().step(state, action)
        return state.replace(info={**state.info, "last_action": action})


@pytest.mark.parametrize("library", [jp, jax])
@pytest.mark.parametrize("make", [envs.Pendulum, Remembering])
def test_an_envs_state_keeps_nothing_of_a_pose_or_an_action(make, library):
    x, env = buffer(), make(backend="analytic")
    state = env.reset_to(library.random.PRNGKey(0), x, x)
    assert_unmoved([state, env.step(state, x)], x)
