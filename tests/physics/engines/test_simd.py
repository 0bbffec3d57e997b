"""The compiled engine: what it accepts, that it has one result, and that it is freed."""

import concurrent.futures
import gc
import weakref

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite.physics._compiler.target import Target
from jumpylite.physics._engines import stepping
from jumpylite.physics._engines.simd import SimdEngine, narrow_phase, vertices, xla
from jumpylite.physics._engines.simd.batch import runner
from jumpylite.physics._equations import forces
from tests.physics.random_models import random_inputs, random_xml

ARM = """
<mujoco>
  <option timestep="{timestep}" {option}/>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 .25">
      <joint name="a" axis="0 1 0" stiffness="3" {joint}/>
      <geom type="capsule" fromto="0 0 0 .4 0 0" size=".05"/>
      <body pos=".4 0 0"><joint name="b"/><geom name="hand" size=".1" pos=".1 0 0" {geom}/></body>
    </body>
    {world}
  </worldbody>
  {extra}
</mujoco>
"""


def arm(timestep=0.002, option="", joint="", geom="", world="", extra=""):
    return physics.load(ARM.format(**locals()))


def swing(sys, backend="auto", q=(0.4, 0.1)):
    start = physics.init(sys, q, jp.ones(2), backend=backend)
    return physics.step(sys, start, jp.zeros(sys.nu), 5, backend)


def assert_same_bits(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes()


@pytest.mark.parametrize("name", sorted(set(envs.names()) - {"pendulum"}))
@pytest.mark.slow
def test_every_task_runs_on_it(name):
    expected = "analytic" if "pendulum" in name else "simd"
    assert envs.get_environment(name).backend == expected
    assert envs.get_environment(name, backend="simd").backend == "simd"


def test_a_model_that_was_edited_by_hand_needs_its_constants_set():
    model = arm().mj_model
    model.geom_size[1:] *= 2
    assert "mj_setConst" in physics.obstacles(physics.load(model))["simd"]
    mujoco.mj_setConst(model, mujoco.MjData(model))
    assert physics.engine_for(physics.load(model)).name == "simd"


@pytest.mark.parametrize("values", [jp.to_numpy, jp.to_jax])
def test_inputs_of_another_size_are_refused_before_native_code_reads_them(values):
    sys = arm()
    with pytest.raises(ValueError, match="model's shapes"):
        physics.engine_for(sys).run(stepping._plan(sys, (), 1), values({"qpos": jp.zeros(1)}))


def test_a_field_that_it_lacks_is_named():
    assert physics.obstacles(arm())["simd"] is None
    assert "'energy'" in physics.obstacles(arm(), fields=["energy"])["simd"]


@pytest.mark.parametrize(
    ("sensor", "reason"),
    [
        ('<rangefinder camera="eye"/>', "camera"),
        ('<force site="base"/>', "on the world"),
        ('<framepos objtype="camera" objname="eye"/>', "camera"),
        ('<contact geom1="hand"/>', "with a gap"),
    ],
)
def test_a_sensor_that_it_lacks_is_an_obstacle_only_if_sensors_are_read(sensor, reason):
    world = '<site name="base"/><camera name="eye"/>'
    sys = arm(world=world, geom='gap=".01"', extra=f"<sensor>{sensor}</sensor>")
    assert reason in physics.obstacles(sys, fields=["sensordata"])["simd"]
    assert physics.engine_for(sys).name == "simd"


def test_a_callback_of_mujocos_is_an_obstacle():
    def push(model, data):
        data.qfrc_passive[0] += 50

    sys = arm(0.0022)
    free = swing(sys)
    mujoco.set_mjcb_passive(push)
    try:
        assert "callback" in physics.obstacles(sys)["simd"]
    finally:
        mujoco.set_mjcb_passive(None)
    assert_same_bits(swing(sys), free)


@pytest.mark.parametrize("wrong", [False, True])
def test_the_check_tells_a_tie_in_every_state_from_a_fault(wrong, monkeypatch, own_kernels):
    """Rounding picks the contacts of a capsule that is kept level across a box."""
    springs = forces.springs
    monkeypatch.setattr(forces, "springs", lambda m, q: springs(m, q) * (1.0 + wrong))
    sys = physics.load(f"""<mujoco><default><geom condim="1"/></default>
        <worldbody><geom type="box" size="3 3 {3 + wrong}"/>
        <body pos="0 0 {2.9 + wrong}"><joint type="slide" axis="1 0 0" stiffness="1e5"/>
        <joint type="slide" axis="0 0 1"/>
        <geom type="capsule" size=".05" fromto="0 -9 0 0 9 0"/>
        <geom type="capsule" size=".05" fromto="0 9 -.01 0 -9 -.01"/></body>
        </worldbody></mujoco>""")
    reason = SimdEngine().obstacle(stepping._plan(sys, (), 1))
    assert "differs from" in reason if wrong else reason is None


def test_a_kernel_that_disagrees_with_mujoco_is_not_used(monkeypatch, own_kernels):
    springs = forces.springs
    monkeypatch.setattr(forces, "springs", lambda m, q: springs(m, q) * 1.01)
    sys = arm(0.0023)
    with pytest.raises(ValueError, match=r"backend='simd' cannot .*differs from that of MuJoCo"):
        swing(sys, "simd")
    with pytest.warns(UserWarning, match="failed its check"):
        assert_same_bits(swing(sys), swing(sys, "mujoco"))


@pytest.fixture(scope="module")
def crowd():
    """A model with contacts of every kind, and a batch of its states with one that is NaN."""
    sys, rng = physics.load(random_xml(4)), np.random.default_rng(0)
    states = [random_inputs(sys.mj_model, rng) for _ in range(203)]
    q, qd, ctrl = (np.float32([x[name] for x in states]) for name in ("qpos", "qvel", "ctrl"))
    qd[5, 0], qd[6] = np.nan, 1e-41

    def advance(q, qd, ctrl, backend="simd"):
        start = physics.init(sys, q, qd, fields=["cfrc_ext"], backend=backend)
        return physics.step(sys, start, ctrl, 3, backend)

    alone = jp.vmap(advance)(q, qd, ctrl)
    assert np.flatnonzero(alone.diverged).tolist() == [5]
    return advance, (q, qd, ctrl), alone


@pytest.mark.parametrize("threads", [1, 3])
def test_bits_depend_on_neither_mode_nor_neighbours_nor_threads(crowd, threads):
    advance, batch, alone = crowd
    physics.set_num_threads(threads)
    try:
        for members in (np.arange(203), np.random.default_rng(0).permutation(203)[:37], [7]):
            got = jax.jit(jax.vmap(advance))(*(x[members] for x in batch))
            assert_same_bits(got, jax.tree.map(lambda x, at=members: np.asarray(x)[at], alone))
    finally:
        physics.set_num_threads(None)


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.slow
def test_bits_do_not_depend_on_the_number_of_lanes(crowd, lanes):
    advance, batch, alone = crowd
    engine = SimdEngine(target=Target.native()._replace(lanes=lanes))
    assert_same_bits(jax.jit(jax.vmap(lambda *x: advance(*x, engine)))(*batch), alone)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_fields_of_every_size_reach_their_rows_in_the_callers_precision(lanes, x64):
    # Three joints, four bodies and one site give fields of 1, 3, 9, 12, 16, 24 and 40 numbers.
    sys, fields = envs.get_environment("inverted_double_pendulum").sys, ["site_xmat", "cinert"]
    q, qd = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 11, 3)).astype(np.float32)
    engine, mj = SimdEngine(target=Target.native()._replace(lanes=lanes)), sys.mj_model
    with jax.enable_x64(x64):
        start = jax.jit(jax.vmap(lambda *x: physics.init(sys, *x, fields=fields, backend=engine)))
        got = start(q, qd)
    for member in range(11):
        data = mujoco.MjData(mj)
        data.qpos, data.qvel = q[member], qd[member]
        mujoco.mj_forward(mj, data)
        for name in ("qpos", "qvel", "xpos", "xquat", "cvel", "subtree_com", *fields):
            ours = np.asarray(getattr(got, name))[member]
            np.testing.assert_allclose(ours, getattr(data, name), atol=1e-12 if x64 else 1e-6)


def test_a_step_leaves_the_state_that_it_writes_over_to_its_other_readers():
    sys = arm()
    start = jax.vmap(lambda q: physics.init(sys, q, q))(jnp.linspace(0, 1, 22).reshape(11, 2))
    copy = jax.tree.map(np.array, start)
    step = jax.vmap(lambda state: physics.step(sys, state, np.zeros(0), 3))
    expected = jp.vmap(lambda state: physics.step(sys, state, np.zeros(0), 3))(jp.to_numpy(copy))

    first, second, before = jax.jit(lambda state: (step(state), step(state), state))(start)
    closed_over = jax.jit(lambda: step(start))
    for got in (first, second, step(start), closed_over(), closed_over()):
        assert_same_bits(got, expected)
    for kept in (before, start):
        assert_same_bits(kept, copy)


def test_threads_that_miss_a_cache_together_get_the_one_code_that_lasts():
    def addresses(_):
        work, _ = runner.__wrapped__(Target.native())
        return work, narrow_phase._shared.__wrapped__()[0], vertices._code.__wrapped__()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(addresses, range(2))
    assert first == second


def test_nested_and_empty_batches_and_callers_on_other_threads(crowd):
    advance, batch, alone = crowd
    nested = jax.jit(jax.vmap(jax.vmap(advance)))
    shaped = [x.reshape(7, 29, -1) for x in batch]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for got in pool.map(lambda _: nested(*shaped), range(6)):
            assert_same_bits(got, alone)
    assert jax.vmap(advance)(*(jnp.asarray(x[:0]) for x in batch)).q.shape[0] == 0


def test_a_jitted_step_has_no_python_in_it():
    text = jax.jit(lambda q: swing(arm(), q=q)).lower(jnp.zeros(2)).as_text()
    assert "jumpylite_step" in text
    assert "callback" not in text


def test_a_state_of_another_shape_is_refused_before_native_code_reads_it():
    sys = arm()
    state = swing(sys).replace(xpos=jnp.zeros(2))
    with pytest.raises(ValueError, match="xpos must have shape"):
        physics.step(sys, state, jnp.zeros(0))


def kernel_of(sys):
    return physics.engine_for(sys).kernel(stepping._plan(sys, (), 1))


def test_a_kernel_goes_with_its_model_and_its_programs():
    sys = arm(0.0024)
    kernel, key = weakref.ref(kernel_of(sys)), kernel_of(sys).key
    program = jax.jit(lambda q, sys=sys: swing(sys, q=q).q).lower(jnp.zeros(2)).compile()
    expected = swing(sys, q=np.zeros(2)).q
    del sys
    gc.collect()
    swing(arm(0.0025), q=jnp.zeros(2))
    assert_array_equal(program(jnp.zeros(2)), expected)

    del program
    gc.collect()
    assert kernel() is None
    swing(arm(0.0026), q=jnp.zeros(2))
    assert key not in xla._registry()._memory
    assert_array_equal(swing(arm(0.0024), q=jnp.zeros(2)).q, expected)
