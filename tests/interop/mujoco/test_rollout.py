"""Our `rollout` beside MuJoCo's."""

import concurrent.futures

import mujoco
import numpy as np
import pytest
from mujoco.rollout import rollout as mujocos

from jumpylite.interop.mujoco import last_run, rollout
from jumpylite.physics import _variants
from tests.interop.mujoco.models import XML, State, arm, assert_near, heavier

FAST = ("simd", None, ())


@pytest.fixture(autouse=True)
def _no_log_file_in_the_checkout(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def drawn(count=11, nstep=20, size=2):
    rng = np.random.default_rng(0)
    return rng.uniform(-0.5, 0.8, (count, 6)), rng.uniform(-1, 1, (count, nstep, size))


def compared(models, *arguments, threads=1, **options):
    """Run both, compare all that they return or leave behind, and tell which engine ran ours."""
    model = models[0] if isinstance(models, list) else models
    ours, theirs = ([mujoco.MjData(model) for _ in range(threads)] for _ in range(2))
    got = rollout(models, ours, *arguments, **options)
    for a, b in zip(got, mujocos(models, theirs, *arguments, **options), strict=True):
        assert a.dtype == np.float64
        assert_near(a, b)
    for name in ("time", "qpos", "ctrl", "xpos", "sensordata", "qacc") * (threads == 1):
        assert_near(getattr(ours[0], name), getattr(theirs[0], name), err_msg=name)
    return last_run()


@pytest.mark.parametrize(("count", "nstep", "threads"), [(1, 1, 1), (11, 20, 1), (150, 100, 3)])
def test_it_follows_mujocos_in_64_bits(count, nstep, threads, width):
    start, control = drawn(count, nstep)
    assert compared(arm(), start, control, threads=threads) == FAST
    assert compared(arm(), start[0], nstep=nstep) == FAST


def test_every_input_can_be_a_control():
    start, control = drawn(size=mujoco.mj_stateSize(arm(), State.mjSTATE_USER))
    assert compared(arm(), start, 0.3 * control.clip(0), control_spec=State.mjSTATE_USER) == FAST


def test_the_warm_start_decides_where_a_short_solver_stops():
    model, (start, control) = arm(option='iterations="1" ls_iterations="5"'), drawn(nstep=3)
    start[:, 1:3] = 0.75, 0.0
    data = mujoco.MjData(model)
    warm = (mujocos(arm(), data, start)[0][:, 0, 3:5] - start[:, 3:5]) / model.opt.timestep
    assert compared(model, start, control, initial_warmstart=warm) == FAST
    cold, warmed = (
        rollout(model, data, start, control, initial_warmstart=x)[0] for x in (None, warm)
    )
    assert abs(cold - warmed).max() > 1e-4


def test_a_list_of_models_has_one_kernel_and_is_read_at_each_call():
    models, (start, control) = [heavier(x) for x in np.linspace(0.5, 2, 11)], drawn()
    assert compared(models, start, control) == FAST
    models[3].geom_friction[:, 0] = 0.01
    assert compared(models, start, control) == FAST
    models[3].body_mass[2] *= 5
    assert "call mujoco.mj_setConst" in compared(models, start, control).reason
    mujoco.mj_setConst(models[3], mujoco.MjData(models[3]))
    assert compared(models, start, control) == FAST
    models[5].actuator_ctrlrange[0] = 0.1, 0.2
    assert "differ in actuator_ctrlrange" in compared(models, start, control).reason


@pytest.mark.slow
def test_each_model_starts_its_own_mocap_body():
    models = [arm() for _ in range(11)]
    for i, model in enumerate(models):
        model.eq_active0[:], model.body_pos[3, 1] = 1, 0.02 * i
        mujoco.mj_setConst(model, mujoco.MjData(model))
    assert compared(models, *drawn()) == FAST


@pytest.mark.slow
def test_a_model_that_keeps_changing_is_compiled_only_if_that_pays():
    model = mujoco.MjModel.from_xml_string(
        '<mujoco model="restless"><worldbody><body><joint axis="0 1 0"/>'
        '<geom size=".1" pos=".2 0 0"/></body></worldbody></mujoco>'
    )
    backends = []
    for timestep in np.linspace(0.001, 0.002, 6):
        model.opt.timestep = timestep
        backends.append(compared(model, np.zeros(3), nstep=10).backend)
    assert backends == ["simd"] * 3 + ["mujoco"] * 3 and "keeps changing" in last_run().reason
    assert compared(model, np.zeros((_variants.WORTH_A_KERNEL // 10, 3)), nstep=10) == FAST


@pytest.mark.parametrize("which", [2, 10])
def test_a_rollout_that_blows_up_stops_as_mujocos_does(which):
    start, control = drawn()
    control[which, 7, 1] = np.inf
    start[4, 3] = 1e9
    assert compared(arm(), start, control)[::2] == ("simd", tuple(sorted((4, which))))


def test_a_python_callback_is_called():
    model = arm()
    assert compared(model, *drawn()) == FAST
    try:
        mujoco.set_mjcb_control(lambda m, d: d.qfrc_applied.fill(0.5))
        assert "mjcb_control" in compared(model, *drawn()).reason
    finally:
        mujoco.set_mjcb_control(None)


def test_without_checks_an_output_may_be_left_out_and_a_wrong_size_is_refused():
    model, (start, control) = arm(), drawn()
    data, sensed = mujoco.MjData(model), np.empty((11, 20, model.nsensordata))
    arguments = [model] * 11, [data], start, control
    with rollout.Rollout() as pool:
        pool.rollout(*arguments, skip_checks=True, nstep=20, sensordata=sensed)
    assert last_run() == FAST
    assert_near(sensed, mujocos(model, data, start, control)[1])
    with pytest.raises(ValueError, match="size"):
        rollout.rollout(*arguments, skip_checks=True, nstep=21, sensordata=sensed)


def test_each_thread_has_its_own_last_run():
    compared(arm(), *drawn())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with pytest.raises(RuntimeError, match="has not called"):
            pool.submit(last_run).result()
        other = pool.submit(compared, arm(option='integrator="implicit"'), *drawn()).result()
    assert other.backend == "mujoco" and last_run() == FAST


@pytest.mark.slow
@pytest.mark.needs("tabulate")
def test_sysid_finds_a_damping_and_a_mass(monkeypatch):
    from mujoco import sysid

    def modify(spec, parameter):
        spec.joint("swing").damping[0], spec.geom("ball").mass = parameter.value

    spec, truth = mujoco.MjSpec.from_string(XML.format(name="arm", option="")), [0.2, 0.6]
    spec.joint("swing").range = -170, 170
    spec.geom("floor").pos = 0, 0, -1
    modify(real := spec.copy(), sysid.Parameter("truth", truth, [0, 0], [9, 9]))
    model, times = real.compile(), np.arange(150) * 0.002
    control = np.stack([np.sin(20 * times), np.cos(30 * times)], 1)
    start = sysid.create_initial_state(model, np.zeros(2), np.zeros(2), np.zeros(1))
    state, sensed = mujocos(model, mujoco.MjData(model), start, control[:-1])
    measured = sysid.TimeSeries.from_names(state[0, :, 0], sensed[0], model)
    sequences = sysid.ModelSequences(
        "arm", spec, "run", start, sysid.TimeSeries(times, control), measured
    )
    parameters = sysid.ParameterDict()
    parameters.add(sysid.Parameter("both", [0.1, 0.9], [0.01, 0.1], [1, 2], modifier=modify))
    runs = set()

    def watched(*arguments):
        result = rollout(*arguments)
        runs.add(last_run())
        return result

    monkeypatch.setattr(mujoco.rollout, "rollout", watched)
    residual = sysid.build_residual_fn(models_sequences=[sequences])
    found, _ = sysid.optimize(parameters, residual, verbose=False)
    np.testing.assert_allclose(found["both"].value, truth, rtol=1e-4)
    assert runs == {FAST}
