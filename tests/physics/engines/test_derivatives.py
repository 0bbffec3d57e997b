"""The compiled engine's derivatives against central differences of plain MuJoCo."""

import copy
import functools
import gc
import weakref
from itertools import pairwise, product

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

from jumpylite import envs, physics
from jumpylite.physics._compiler.target import Target
from jumpylite.physics._engines import simd
from jumpylite.physics._equations.fields import DERIVED
from jumpylite.physics._model.system import VARIABLE
from tests.physics.engines.test_simd import arm, assert_same_bits, swing
from tests.physics.random_models import random_inputs, random_robot, random_xml

pytestmark = pytest.mark.usefixtures("x64")
FIELDS = (*sorted(DERIVED), "ctrl", "qfrc_applied", "xfrc_applied")
CONVERGED = {"opt.solver": int(mujoco.mjtSolver.mjSOL_NEWTON), "opt.tolerance": 1e-15}
STEPS = 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 3e-8
OTHER_TASKS = "reacher", "swimmer", "walker2d", "halfcheetah", "ant", "humanoid", "humanoidstandup"
RODS = """<mujoco><option integrator="RK4"/><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 .099"><freejoint/><geom type="capsule" size=".1 .2" zaxis="1 0 0"/></body>
  <body pos=".05 0 .298"><joint type="slide"/>
    <geom type="capsule" size=".1 .2" zaxis="1 0 0"/></body>
  <body pos="1 0 .299"><joint type="slide"/><joint axis="0 1 0"/>
    <geom type="capsule" size=".1 .2"/></body>
</worldbody></mujoco>"""
CRATE = """<mujoco><option {option}/><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 .1"><joint type="slide" frictionloss="1"/><joint axis=".2 1 0"/>
    <geom type="box" size=".2 .1 .1" pos=".01 0 0"/><site name="all" size="1" euler="10 20 30"/>
    <body pos=".2 0 .05"><joint name="a" axis="0 1 .2" range="-3 4" damping=".1" armature=".01"/>
      <geom size=".12" pos=".1 0 0"/></body></body>
</worldbody><actuator><position joint="a" kp="5" kv=".1" forcerange="-4 4"/></actuator>
<sensor><touch site="all"/><accelerometer site="all"/><torque site="all"/></sensor></mujoco>"""
SLED = """<mujoco><option {option}/><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 .099"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/>
  <geom size=".1" mass="2"/></body>
</worldbody><actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


def cases(quick, others):
    marked = [pytest.param(*x, marks=pytest.mark.exhaustive) for x in others]
    return [pytest.param(*x, marks=pytest.mark.slow) for x in quick] + marked


def field_of(model, name):
    return getattr(model.opt, name[4:]) if name.startswith("opt.") else getattr(model, name)


def ours(sys, fields, n_frames):
    """The fields after a step, from a dict of inputs and of the model's fields."""

    def run(values):
        varied = sys.tree_replace({k: x for k, x in values.items() if k in VARIABLE})
        state = physics.init(varied, values["qpos"], values["qvel"], fields=fields, backend="simd")
        state = state.replace(**{k: x for k, x in values.items() if k in state._fields})
        if n_frames:
            state = physics.step(varied, state, values["ctrl"], n_frames, "simd")
        else:
            state = physics.forward(varied, state, "simd")
        return {k: x for k, x in state._fields.items() if k != "diverged"}

    return run


def mujocos(model, names, n_frames, values):
    """The same from MuJoCo, and its number of constraint rows."""
    model = copy.copy(model)
    data = mujoco.MjData(model)
    if varied := values.keys() & VARIABLE:
        for name in varied:
            field_of(model, name)[...] = values[name]
        model.site_quat /= np.linalg.norm(model.site_quat, axis=1, keepdims=True)
        mujoco.mj_setConst(model, data)
    for name in values.keys() - varied:
        setattr(data, name, values[name])
    mujoco.mj_step(model, data, n_frames) if n_frames else mujoco.mj_forward(model, data)
    mujoco.mj_rnePostConstraint(model, data)
    return {name: np.array(getattr(data, name), float) for name in names}, data.nefc


def differences(model, names, n_frames, values, direction, step):
    ahead, behind = (
        mujocos(model, names, n_frames, {k: x + h * direction[k] for k, x in values.items()})[0]
        for h in (step, -step)
    )
    return {name: (ahead[name] - behind[name]) / (2 * step) for name in names}


def gap(got, expected):
    """The largest error of a field, relative to that field's largest slope if that is over 1."""
    return max(
        (np.abs(got[k] - x).max(initial=0) / np.abs(x).max(initial=1), k)
        for k, x in expected.items()
    )


def assert_agrees(sys, fields, n_frames, points):
    """Both modes, at each of `points`, along a direction that moves all numbers but fixed zeros."""
    rng, run, model = np.random.default_rng(0), ours(sys, fields, n_frames), sys.mj_model
    batch = jax.tree.map(lambda *x: np.stack(x), *points)
    directions = {
        k: rng.normal(size=x.shape) * (x if k in VARIABLE else 1) for k, x in batch.items()
    }
    weights = {k: rng.normal(size=x.shape) for k, x in jax.eval_shape(jax.vmap(run), batch).items()}

    @jax.jit
    @jax.vmap
    def both_modes(values, direction, weight):
        return jax.jvp(run, (values,), (direction,))[1], jax.vjp(run, values)[1](weight)[0]

    found = jax.device_get((*both_modes(batch, directions, weights), directions, weights))
    smooth = rows = 0
    for index, values in enumerate(points):
        tangent, cotangent, direction, weight = jax.tree.map(lambda x, i=index: x[i], found)
        terms = np.concatenate([(tangent[k] * x).ravel() for k, x in weight.items()])
        back = sum((cotangent[k] * x).sum() for k, x in direction.items())
        assert abs(back - terms.sum()) < 1e-9 * np.abs(terms).sum()

        # Unless two step sizes agree, a contact or a limit is about to begin or to end.
        slopes = [differences(model, tangent, n_frames, values, direction, h) for h in STEPS]
        wide, narrow = min(pairwise(slopes), key=lambda pair: gap(*pair))
        if gap(wide, narrow)[0] < 5e-7:
            assert gap(tangent, narrow)[0] < 1e-6, gap(tangent, narrow)
            smooth, rows = smooth + 1, rows + mujocos(model, (), n_frames, values)[1]
    assert smooth >= 0.8 * len(points) and rows > 0


def scattered(sys, count):
    rng = np.random.default_rng(0)
    return [random_inputs(sys.mj_model, rng) for _ in range(count)]


def crate(seed, trees, option):
    """A small model, which compiles quickly, with each kind of row and some sensors."""
    return CRATE.format(option=option)


@pytest.mark.parametrize(
    ("make", "seed"),
    cases(
        [(random_xml, 0)], [*product([random_xml], range(1, 6)), *product([random_robot], [0, 1])]
    ),
)
def test_every_field_by_every_input(make, seed):
    sys = physics.load(make(seed, None, 'tolerance="1e-15"'))
    assert_agrees(sys, FIELDS, [2, 1, 0][seed % 5 % 3], scattered(sys, 12))


@pytest.mark.parametrize(
    ("make", "seed"), cases([(crate, 0)], [(random_xml, 0), (random_xml, 1), (random_robot, 0)])
)
@pytest.mark.filterwarnings("ignore:.* has no effect")
def test_by_every_field_that_can_vary(make, seed):
    sys, rng = physics.load(make(seed, 1, 'tolerance="1e-15"')), np.random.default_rng(1)
    points = scattered(sys, 12)
    for values in points:
        for name in VARIABLE:
            value = field_of(sys.mj_model, name)
            often_zero = name in ("dof_frictionloss", "dof_damping", "jnt_stiffness")
            values[name] = value * rng.uniform(0.8, 1.2, value.shape) + 0.1 * often_zero
    assert_agrees(sys, FIELDS, 2, points)


@pytest.mark.parametrize(("make", "seed"), cases([(crate, 1)], product([random_xml], range(5))))
def test_a_solver_that_is_cut_short_has_the_slopes_of_what_it_computed(make, seed):
    option = f'iterations="{1 + seed % 4}" ls_iterations="{[5, 3, 6, 50, 4][seed]}"'
    sys = physics.load(make(seed + 4, 1, option))
    assert_agrees(sys, FIELDS, 2, scattered(sys, 12))


@pytest.mark.parametrize("task", cases([["hopper"]], product(OTHER_TASKS)))
def test_the_tasks_as_they_flail(task):
    env, rng = envs.get_environment(task), np.random.default_rng(0)
    sys, points = env.sys.tree_replace(CONVERGED), []
    model = sys.mj_model
    data = mujoco.MjData(model)
    for _ in range(24):
        data.ctrl = rng.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, 30)
        points.append({name: getattr(data, name).copy() for name in ("qpos", "qvel", "ctrl")})
    assert_agrees(sys, ["cfrc_ext"], round(env.dt / model.opt.timestep), points)


@pytest.mark.slow
def test_finite_at_rest_with_parallel_and_upright_capsules():
    sys = physics.load(RODS)
    values = {"qpos": sys.qpos0, "qvel": np.zeros(sys.nv), "ctrl": np.zeros(0)}
    run = ours(sys, ["cfrc_ext"], 2)
    assert run(values)["cfrc_ext"][1:].any(axis=1).all()

    @jax.jit
    def both_modes(values):
        after, pull = jax.vjp(run, values)
        ones = functools.partial(jax.tree.map, jnp.ones_like)
        return jax.jvp(run, (values,), (ones(values),))[1], pull(ones(after))[0]

    for slopes in both_modes(values):
        assert all(np.isfinite(x).all() for x in slopes.values()) and slopes["qpos"].any()


def sled(option=""):
    return physics.load(SLED.format(option=option))


def speed(sys, q, qd, action, n_frames=3):
    start = physics.init(sys, q, qd, backend="simd")
    return physics.step(sys, start, action, n_frames, "simd").qd[0]


def test_a_start_that_is_already_the_optimum_still_answers_to_a_push():
    sys = sled('iterations="1" gravity="0 0 0"')
    slope = jax.grad(speed, 3)(sys, np.array([0.0, 1.0]), np.zeros(2), np.zeros(1))
    assert_allclose(slope, [3 * 0.002 / 2])


def test_a_control_at_the_end_of_its_range_counts_by_half():
    slope = jax.vmap(jax.grad(lambda u: speed(sled(), np.array([0.0, 1.0]), np.zeros(2), u[None])))
    assert_allclose(slope(np.array([0.5, 1.0, 1.5])), np.array([1, 0.5, 0]) * 3 * 0.002 / 2)


@pytest.fixture(scope="module")
def sleds():
    """A function of a batch of sleds that slide, stick or fly, and its arguments."""
    rng = np.random.default_rng(0)
    q, qd = rng.normal(size=(2, 10, 2)) * [[[0.002]], [[0.05]]]
    return jax.tree_util.Partial(speed, sled()), (q, qd, rng.uniform(-1, 1, (10, 1)))


def test_a_member_that_diverged_leaves_the_others_gradients_as_they_were(sleds):
    run, (q, qd, action) = sleds
    gradient = jax.jit(jax.vmap(jax.grad(run, (0, 1, 2))))
    spoilt_qd, spoilt_action = qd.copy(), action.copy()
    spoilt_qd[1], spoilt_qd[2], spoilt_action[5] = np.nan, [1e9, -1e9], np.inf
    others = np.array([0, 3, 4, 6, 7, 8, 9])
    got = gradient(q, spoilt_qd, spoilt_action)
    assert all(np.isfinite(x).all() for x in got)
    assert_array_equal(got[1][5], [1, 0])  # It kept the state that it had.
    for x, y in zip(got, gradient(q[others], qd[others], action[others]), strict=True):
        assert_array_equal(x[others], y)


def test_values_have_the_same_bits_and_transformations_agree(sleds):
    run, batch = sleds
    values = jax.jit(jax.vmap(run))(*batch)
    same, expected = jax.jit(jax.vmap(jax.value_and_grad(run)))(*batch)
    assert_same_bits(same, values)
    assert_same_bits(jax.jvp(jax.vmap(run), batch, batch)[0], values)

    def total(function):
        return jax.grad(lambda *x: function(*x).sum())

    def scanned(*batch):
        return jax.lax.scan(lambda _, x: (None, jax.checkpoint(run)(*x)), None, batch)[1]

    def nested(*batch):
        return jax.vmap(jax.vmap(run, 1))(*(x.reshape(2, 5, -1).swapaxes(1, 2) for x in batch))

    mesh = jax.make_mesh((2,), "x", (jax.sharding.AxisType.Auto,))
    split = PartitionSpec("x")
    sharded = jax.shard_map(jax.vmap(run), mesh=mesh, in_specs=split, out_specs=split)
    for way in (total(scanned), total(nested), total(sharded), jax.vmap(jax.jacfwd(run))):
        assert_allclose(jax.jit(way)(*batch), expected, rtol=1e-10, atol=1e-14)


def test_the_linear_map_can_be_differentiated_and_transposed_again(sleds):
    run, (q, qd, action) = sleds
    expected = jax.grad(run)(q[0], qd[0], action[0])
    _, pull = jax.vjp(lambda q: run(q, qd[0], action[0]), q[0])
    assert_allclose(jax.jacfwd(pull)(1.0)[0], expected)
    assert_allclose(jax.jacrev(pull)(1.0)[0], expected)


def test_calls_that_outgrow_the_last_ones_tape_or_are_taken_in_pieces():
    sys, q, qd = sled(), np.zeros(2), np.array([0.02, 0.0])

    def place(action, n_frames):
        return physics.step(sys, physics.init(sys, q, qd), action, n_frames, "simd").q[0]

    values = {"qpos": q, "qvel": qd, "ctrl": np.array([0.5])}
    direction = {"qpos": 0, "qvel": 0, "ctrl": 1}
    for n_frames in (1, 60, 2, 150):
        expected = differences(sys.mj_model, ["qpos"], n_frames, values, direction, 1e-5)["qpos"]
        assert_allclose(jax.grad(place)(values["ctrl"], n_frames), expected[0], rtol=1e-6)


def test_two_geoms_of_equal_friction_share_its_slope():
    sys, start = sled(), (np.zeros(2), np.array([3.0, 0.0]), np.zeros(1))
    slopes = jax.grad(lambda x: speed(sys.tree_replace({"geom_friction": x}), *start))
    values = {"qpos": start[0], "qvel": start[1], "geom_friction": sys.geom_friction}
    both = {"qpos": 0, "qvel": 0, "geom_friction": 1}
    expected = differences(sys.mj_model, ["qvel"], 3, values, both, 1e-6)["qvel"][0]
    assert abs(expected) > 0.01
    assert_allclose(slopes(sys.geom_friction), [[expected / 2, 0, 0]] * 2, rtol=1e-6)


@pytest.mark.parametrize("lanes", [2, 8])
def test_the_number_of_lanes_changes_nothing(sleds, lanes):
    run, batch = sleds

    engine = simd.SimdEngine(target=Target.native()._replace(lanes=lanes))

    def other(q, qd, action):
        start = physics.init(sled(), q, qd, backend=engine)
        return physics.step(sled(), start, action, 3, engine).qd[0]

    assert_array_equal(*(jax.jit(jax.vmap(jax.grad(f)))(*batch) for f in (run, other)))


def test_a_kernel_is_compiled_when_its_mode_is_first_used_and_goes_with_its_model(monkeypatch):
    made, kernel = {}, simd.Kernel

    def recording(plan, fused, target, mode):
        made[mode] = weakref.ref(new := kernel(plan, fused, target, mode))
        return new

    monkeypatch.setattr(simd, "Kernel", recording)
    sys = arm(0.0027)

    def height(q, sys=sys):
        return swing(sys, q=q).xpos[-1, 2]

    jax.jit(height)(jnp.ones(2))
    assert list(made) == ["values"]
    program = jax.jit(jax.grad(height)).lower(jnp.ones(2)).compile()
    assert list(made) == ["values", "reverse"]
    expected = jax.jacfwd(height)(jnp.ones(2))
    assert list(made) == ["values", "reverse", "forward"]

    del sys, height
    gc.collect()
    swing(arm(0.0028), q=jnp.zeros(2))
    assert_allclose(program(jnp.ones(2)), expected)
    del program
    gc.collect()
    assert [ref() for ref in list(made.values())[1:]] == [None, None]


def test_reverse_mode_keeps_states_and_no_jacobians():
    sys = physics.load(RODS)
    start = physics.init(sys, sys.qpos0, np.zeros(sys.nv))

    def kept(state):
        return jax.vjp(lambda state: physics.step(sys, state, np.zeros(0), 5), state)[1]

    def size(tree):
        return sum(x.size for x in jax.tree.leaves(tree))

    assert 0 < size(jax.eval_shape(kept, start)) < 2 * size(start)


def test_the_slope_by_a_damping_of_zero_is_that_of_a_small_one():
    sys = physics.load(SLED.format(option='gravity="0 0 0"'))

    def speed(damping):
        damped = sys.replace(dof_damping=jnp.array([damping, 0]))
        start = physics.init(damped, jnp.array([0, 1.0]), jnp.zeros(2))
        return physics.step(damped, start, jnp.ones(1)).qd[0]

    assert_allclose(jax.grad(speed)(0.0), -(0.002**2) / 2**2)  # Of h f / (m + h b).
