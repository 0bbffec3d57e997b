"""Our `Batch` in lockstep with MuJoCo's."""

import ctypes

import mujoco
import mujoco.batch
import numpy as np
import pytest

from jumpylite.interop.mujoco import Batch, _fields, last_run
from jumpylite.physics import _variants
from tests.interop.mujoco.models import Stage, State, arm, assert_near, heavier

SIMS = 19
FAST = ("simd", None, ())


@pytest.fixture(autouse=True)
def _no_log_file_in_the_checkout(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


class Twins:
    """Does all to both batches, and compares them after each call."""

    def __init__(self, model=None, fields=("sensordata", "xpos"), sims=SIMS, **options):
        model = model or arm()
        self.both = [kind(model, sims, 2, **options) for kind in (Batch, mujoco.batch.Batch)]
        self.ours, self.theirs = self.both
        self.views = {x: [batch.bind(x) for batch in self.both] for x in fields}
        self.rng = np.random.default_rng(0)
        self.write("qpos", self.rng.uniform(-0.5, 1, (sims, 2)))
        self.write("ctrl", self.rng.uniform(-1.5, 1.5, (sims, 2)))

    def write(self, name, value, index=...):
        for batch in self.both:
            is_data = name in mujoco.batch.DATA_FIELDS
            (batch.bind(name) if is_data else batch.expand(name))[index] = value

    def call(self, method, *arguments, **options):
        results = [getattr(batch, method)(*arguments, **options) for batch in self.both]
        assert_near(self.ours.state, self.theirs.state, rtol=1e-6)
        np.testing.assert_array_equal(self.ours.warning, self.theirs.warning)
        for name, (ours, theirs) in self.views.items():
            assert ours.dtype == theirs.dtype and not ours.flags.writeable
            assert_near(ours, theirs, rtol=1e-6, err_msg=name)
        for item in results[1] or ():
            assert results[0][item].dtype == results[1][item].dtype
            assert_near(results[0][item], results[1][item], rtol=1e-6, err_msg=str(item))
        return results[0]

    def step(self, *arguments, **options):
        self.call("step", *arguments, **options)
        return last_run()


def test_partial_steps_and_resets_in_64_bits(width):
    twins, rng = Twins(), np.random.default_rng(1)
    for turn in range(12):
        mask = rng.random(SIMS) < 0.6
        twins.write("eq_active", rng.integers(0, 3, (SIMS, 1)) / 2)
        twins.write("mocap_pos", rng.uniform(0.1, 0.3, (SIMS, 1, 3)))
        before = twins.ours.state.copy()
        assert twins.step([None, mask, np.flatnonzero(mask)][turn % 3], 1 + turn) == FAST
        assert turn % 3 == 0 or (twins.ours.state[~mask] == before[~mask]).all()
        twins.call("reset", rng.random(SIMS) < 0.2, keyframe=0)
    assert twins.ours.qpos.dtype == np.float64


@pytest.mark.parametrize("option", ["", pytest.param('integrator="RK4"', marks=pytest.mark.slow)])
def test_each_field_lags_or_is_current_as_the_stage_says(option):
    # MuJoCo's own leaves in a field that a call did not compute what its thread saw last.
    twins = Twins(arm(option=option), _fields.STAGES, sims=1)
    twins.write("qpos", [0.72, 0.0])
    for stage in Stage.mjSTAGE_NONE, Stage.mjSTAGE_POS, Stage.mjSTAGE_VEL, Stage.mjSTAGE_ACC:
        assert twins.step(nstep=3, stage=stage) == FAST
        twins.write("qvel", twins.rng.normal(size=2))
        twins.write("qpos", twins.rng.uniform([0.7, -0.1], [0.75, 0.1]))
        twins.call("forward", stage=stage)
        assert last_run() == FAST
    assert twins.ours.ncon == 1


def test_an_applied_force_acts_from_the_step_after_it_is_written():
    twins = Twins()
    twins.step()
    twins.write("xfrc_applied", [1, 2, 3, 0.1, 0.2, 0.3], (3, 2))
    twins.write("qfrc_applied", 0.5, 4)
    assert twins.step(nstep=4) == FAST


def test_the_threads_change_no_bit():
    def ended(threads):
        batch = Batch(arm(), 200, threads)
        batch.qpos, _ = np.linspace(-1, 1, 400).reshape(200, 2), batch.sensordata
        return batch.rollout(200)["qpos"]

    np.testing.assert_array_equal(ended(1), ended(3))


def test_an_edit_to_the_model_reaches_no_batch_that_was_made_before_it():
    twins = Twins(model := arm())
    model.dof_damping[:] = 3
    assert twins.step(nstep=5) == FAST
    later = Twins(model)
    assert later.step(nstep=5) == FAST
    assert abs(later.ours.qvel - twins.ours.qvel).max() > 0.1


def test_expanded_fields_are_live_and_constants_follow_only_set_const():
    twins, models = Twins(), [heavier(x) for x in np.linspace(0.6, 2, SIMS)]
    for name in "body_mass", "body_iquat", "geom_friction":
        twins.write(name, [getattr(model, name) for model in models])
    twins.write("geom_rgba", 0.5)
    run = twins.step(nstep=10)
    assert run.backend == "mujoco" and "call set_const" in run.reason
    twins.call("set_const", np.arange(2, SIMS))
    assert twins.step(nstep=10)[::2] == ("simd", (0, 1))
    twins.call("set_const")
    twins.write("geom_friction", 0.1, (slice(5), ..., 0))
    assert twins.step(nstep=10) == FAST
    twins.write("body_mass", 3.0, (7, 2))
    assert twins.step([2, 7, 9], nstep=10).left_to_mujoco == (7,)


def test_the_fields_that_call_for_set_const_are_those_that_mujoco_names():
    roles = {x: _variants.role_of(arm(), x) for x in _variants._VARIABLE}
    sources = {name for name, role in roles.items() if role == "source"}
    assert sources == roles.keys() & mujoco.MjModel._setconst_inputs


def test_mujoco_runs_the_simulations_with_a_field_that_cannot_vary():
    twins = Twins()
    twins.write("opt.timestep", 0.001, 3)
    twins.write("jnt_axis", [1, 0, 0], (5, 0))
    twins.call("set_const")
    run = twins.step(nstep=5)
    assert run[::2] == ("simd", (3, 5)) and "opt.timestep" in run.reason
    twins.write("jnt_axis", [0, 1, 0], (5, 0))  # Its constants are still those of the other axis.
    assert twins.step(nstep=5).left_to_mujoco == (3, 5)
    twins.call("set_const")
    assert twins.step(nstep=5).left_to_mujoco == (3,)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dof_frictionloss", -0.1),
        ("geom_solref", [0.02, -1]),
        ("actuator_forcerange", [1, -1]),
        ("body_iquat", [1, 1, 0, 0]),
    ],
)
def test_mujoco_runs_values_that_the_equations_do_not_take(name, value):
    twins = Twins()
    twins.write(name, value, (slice(None), 1))
    twins.call("set_const")
    run = twins.step()
    assert run.backend == "mujoco" and name in run.reason


def test_the_callers_models_are_read_at_each_call():
    twins, models = Twins(), [heavier(x) for x in np.linspace(0.6, 2, SIMS)]
    twins.call("set_models", models)
    assert twins.step(nstep=10) == FAST
    models[4].geom_friction[:, 0] = 0.01
    assert twins.step([1, 4, 6], nstep=10) == FAST
    models[4].opt.timestep = 0.001
    assert "differ in opt.timestep" in twins.step().reason
    twins.call("set_models", models[0])
    assert twins.step() == FAST
    models[0].body_mass[2] *= 3
    assert "mj_setConst" in twins.step().reason
    twins.call("set_models", None)
    assert twins.step() == FAST


@pytest.mark.parametrize(
    ("name", "value"), [("qvel", np.inf), ("qpos", np.nan), ("ctrl", np.nan), ("qvel", 1e9)]
)
def test_a_simulation_that_blows_up_is_reset_and_counted_as_in_mujoco(name, value):
    twins = Twins()
    twins.write(name, value, (3, 1))
    run = twins.step([1, 3, 4], nstep=4)
    assert run[::2] == ("simd", (3,)) and "blew up" in run.reason
    assert np.flatnonzero(twins.ours.warning[..., 1].sum(1)).tolist() == [3]


def test_an_error_names_its_simulations_and_the_others_run():
    batch = Batch(arm(), SIMS)
    batch.eq_active, _ = 1, batch.sensordata
    batch.expand("eq_type")[6] = 99
    with pytest.raises(mujoco.batch.SimulationError, match=rf"1 of {SIMS} simulations \(6\)"):
        batch.step()
    assert np.flatnonzero(batch.time == 0).tolist() == [6]
    batch.expand("eq_type")[6] = 0
    batch.step()
    assert not batch.status.any() and not batch.error(6)


def test_a_callback_that_comes_later_is_called():
    twins, calls = Twins(), []
    assert twins.step() == FAST
    in_c = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda m, d: calls.append(1))
    try:
        mujoco.set_mjcb_passive(in_c)
        assert "mjcb_passive" in twins.step().reason
    finally:
        mujoco.set_mjcb_passive(None)
    assert len(calls) == 2 * SIMS and twins.step() == FAST


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"persistent": True}, "persistent"),
        ({"fields": ["cfrc_ext"]}, "cfrc_ext"),
        ({"model": arm(option='integrator="implicit"')}, "implicit"),
    ],
)
def test_what_the_fast_engine_lacks_has_mujocos_bits(options, words):
    twins = Twins(**options)
    run = twins.step(nstep=5)
    assert run.backend == "mujoco" and words in run.reason
    np.testing.assert_array_equal(twins.ours.state, twins.theirs.state)


def test_a_rollout_records_and_goes_on_as_mujocos():
    twins, ids = Twins(), [0, 2, 3, 11]
    control = twins.rng.uniform(0, 0.4, (4, 9, mujoco.mj_stateSize(arm(), State.mjSTATE_USER)))
    control[2, 5, 0] = np.nan
    record = "qpos", "sensordata", "eq_active", State.mjSTATE_INTEGRATION
    twins.call("rollout", 9, control, State.mjSTATE_USER, record, ids)
    assert last_run()[::2] == ("simd", (3,))
    twins.write("ctrl", 0.3)
    given = np.empty((SIMS, 5, 2))
    twins.theirs.rollout(5, record=["qvel"], out={"qvel": (expected := given.copy())})
    assert twins.ours.rollout(5, record=["qvel"], out={"qvel": given})["qvel"] is given
    assert last_run() == FAST
    assert_near(given, expected)


def test_the_names_of_mjbatch():
    batch = Batch(arm(), num_sims=3, num_threads=2, forward=True)
    theirs = mujoco.batch.Batch(arm(), 3)
    assert (batch.num_sims, batch.num_threads) == (3, 2)
    assert batch.bind("warning") is batch.warning and batch.bind("state") is batch.state
    spin, expected = batch.sensor("spin"), theirs.sensor("spin").data
    batch.step(nstep=4)
    theirs.step(nstep=4, stage=Stage.mjSTAGE_ACC)
    assert expected.any() and spin.name == "spin"
    for got in (
        spin.data,
        spin[:, :3],
        np.concatenate([spin], 1, dtype=float),
        spin.copy(),
        1 * spin,
    ):
        assert_near(got, expected)
    assert last_run() == FAST and len(spin) == 3
    np.testing.assert_array_equal(spin == spin.data, np.ones((3, 3), bool), strict=True)
    with pytest.raises(TypeError, match="nsim or num_sims"):
        Batch(arm(), 3, num_sims=4)


BALL = """<mujoco><size nuserdata="{}"/><worldbody>
<body><freejoint/><geom type="box" size=".1 .2 .3"/></body></worldbody></mujoco>"""


def test_models_that_differ_only_in_the_size_of_userdata():
    for size in 5, 1:
        batch = Batch(mujoco.MjModel.from_xml_string(BALL.format(size)), SIMS)
        batch.userdata = values = np.arange(SIMS * size).reshape(SIMS, size)
        batch.step(nstep=2)
        assert last_run() == FAST and (batch.userdata == values).all()
        assert_near(batch.qvel[:, 2], -9.81 * 0.004)


@pytest.mark.parametrize(
    ("name", "value"), [("body_ipos", [0.1, 0, 0]), ("body_iquat", [0.6, 0.8, 0, 0])]
)
def test_mujoco_judges_an_inertia_that_a_simple_body_cannot_have(name, value):
    model = mujoco.MjModel.from_xml_string(BALL.format(1))
    ours, theirs = both = Batch(model, 1), mujoco.batch.Batch(model, 1)
    for batch in both:
        batch.qvel, batch.expand(name)[0, 1] = np.arange(6), value
        with pytest.raises(mujoco.batch.SimulationError, match="simple"):
            batch.set_const()
        batch.step(nstep=5)
        batch.step(nstep=5)
    np.testing.assert_array_equal(ours.state, theirs.state)
