"""`interop.mjx` against plain MuJoCo, MJX and closed forms."""

import gc
import pickle
import sys
import threading
import weakref

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from mujoco import mjx as real
from numpy.testing import assert_allclose, assert_array_equal

from jumpylite import physics
from jumpylite.interop import mjx, playground
from tests.interop.mjx import rover
from tests.interop.playground.slider import Slider
from tests.modes import tiers

# From MJX's own code, on the newest NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:np.append converted:FutureWarning")
PUBLIC = sorted({x.name for x in real.Data.fields()} - {"_impl", "qfrc_inverse"})
IN_IMPL = ["cinert", "cfrc_ext", "ten_velocity", "actuator_velocity"]
PUCK = mujoco.MjModel.from_xml_string(rover.PUCK)


def assert_same(got, expected, names, tolerance=2e-5):
    for name in names:
        ours, theirs = np.asarray(getattr(got, name), float), getattr(expected, name)
        scale = tolerance * (1 + np.abs(theirs).max(initial=0))
        assert_allclose(ours.ravel(), np.ravel(theirs), atol=scale, rtol=0, err_msg=name)


@pytest.fixture(scope="module")
def puck():
    """A force of 1 on a mass of 2."""
    return mjx.put_model(PUCK), mjx.make_data(PUCK).replace(ctrl=np.ones(1))


def speed(m, d, steps=4):
    return jax.lax.scan(lambda d, _: (mjx.step(m, d), None), d, length=steps)[0].qvel[0]


def test_models_and_new_data_have_mjxs_fields():
    mj, _ = rover.moving()
    ours, theirs = mjx.put_model(mj), real.put_model(mj, impl="jax")
    data = mjx.make_data(ours, impl="warp", naconmax=9), real.make_data(mj, impl="jax")
    parts = "opt", "stat", "qfrc_inverse"
    for got, expected in (ours, theirs), (ours.opt, theirs.opt), (ours.stat, theirs.stat), data:
        for name in {x.name for x in expected.fields() if x.name[0] != "_"} - {*parts}:
            a, b = getattr(got, name), getattr(expected, name)
            assert isinstance(a, jax.Array) == isinstance(b, jax.Array), name
            assert np.shape(a) == np.shape(b) and np.asarray(a).dtype == np.asarray(b).dtype, name
            assert_array_equal(a, b, name)
    assert ours.opt.integrator is mjx.IntegratorType.EULER is real.IntegratorType.EULER
    assert mjx.id2name(ours, mujoco.mjtObj.mjOBJ_BODY, 2) == "ball"
    assert mjx.name2id(ours, mujoco.mjtObj.mjOBJ_JOINT, "bend") == 2
    assert jax.eval_shape(mjx.step, ours, data[0]).xmat.shape == (4, 3, 3)


@pytest.mark.parametrize("backend", tiers(["simd", "mujoco"], quick=["simd"]))
def test_every_field_is_mujocos(backend):
    mj, plain = rover.moving()
    m, d = mjx.put_model(mj, backend=backend), mjx.put_data(mj, plain)
    step = jax.jit(mjx.step)
    for active in (True, False):
        d, plain.eq_active = step(m, d.replace(eq_active=[active])), active
        mujoco.mj_step(mj, plain)
        mujoco.mj_rnePostConstraint(mj, plain)
        assert plain.ncon == 1
        assert_same(d, plain, PUBLIC)
        assert_same(d._impl, plain, IN_IMPL)
        assert_allclose(d.contact_pos[:1], plain.contact.pos, atol=1e-6)
    assert_same(mjx.put_data(mj, plain), plain, PUBLIC + IN_IMPL)
    assert_same(mjx.get_data(mj, d), plain, PUBLIC + IN_IMPL)
    batch = mjx.get_data(mj, jax.tree.map(lambda x: np.stack([0 * x, x]), d))
    assert not batch[0].qvel.any()
    assert_same(batch[1], plain, PUBLIC)


@pytest.mark.slow
def test_a_step_and_its_contacts_are_mjxs():
    mj, plain = rover.moving()
    mujoco.mj_forward(mj, plain)

    def run(x):
        m, d = x.put_model(mj, impl="jax"), x.put_data(mj, plain, impl="jax")
        assert_allclose(d._impl.contact.dist, plain.contact.dist, rtol=1e-6)
        return jax.jit(x.step)(m.tree_replace({"opt.gravity": jnp.array([1.0, 0, -5])}), d)

    ours, theirs = run(mjx), run(real)
    assert_same(ours, theirs, PUBLIC, 2e-4)
    assert_same(ours._impl, theirs._impl, IN_IMPL, 2e-4)
    assert_same(ours._impl.contact, theirs._impl.contact, ["dist", "pos", "geom", "geom1"])


def test_a_stage_computes_its_own_fields_and_no_others():
    mj, plain = rover.moving()
    m, d = mjx.put_model(mj, backend="mujoco"), mjx.put_data(mj, plain)
    for ours, theirs in [
        (mjx.kinematics, mujoco.mj_kinematics),
        (mjx.com_pos, mujoco.mj_comPos),
        (mjx.camlight, mujoco.mj_camlight),
        (mjx.com_vel, mujoco.mj_comVel),
        (mjx.collision, mujoco.mj_collision),
    ]:
        d = ours(m, d)
        theirs(mj, plain)
        assert_same(d, plain, [*PUBLIC, "cinert"])
    assert_allclose(d.contact_dist[: plain.ncon], plain.contact.dist, rtol=1e-5)
    mujoco.mj_forward(mj, plain)
    assert_same(mjx.forward(m, d), plain, PUBLIC)


@pytest.mark.slow
def test_rays_jacobians_and_state_vectors_are_mujocos():
    mj, plain = rover.moving()
    mujoco.mj_forward(mj, plain)
    m, d = mjx.put_model(mj), mjx.put_data(mj, plain)
    start, down, hits = np.array([0, 0, 0.21]), np.array([0, 0, -1.0]), []
    for groups, static, body in ((), True, -1), ((1, 0, 0, 0, 0, 0), True, -1), ((), False, 2):
        geom, flags = np.zeros(1, np.int32), np.array(groups or [1] * 6, np.uint8)
        expected = mujoco.mj_ray(mj, plain, start, down, flags, static, body, geom)
        assert_allclose(mjx.ray(m, d, start, down, groups, static, body), (expected, *geom), 1e-5)
        hits += [*geom]
    assert hits == [2, 0, -1]
    slides, turns = np.zeros((2, 3, mj.nv))
    mujoco.mj_jac(mj, plain, slides, turns, start, 3)
    assert_allclose(jax.jit(mjx.jac)(m, d, start, 3), (slides.T, turns.T), atol=1e-6)
    mujoco.mj_getState(mj, plain, state := np.zeros(mjx.state_size(m, 15)), 15)
    assert_allclose(
        mjx.get_state(m, mjx.set_state(m, mjx.make_data(m), state, 15), 15), state, 1e-6
    )


def test_a_program_computes_only_the_fields_that_it_uses():
    class Watched(physics.Engine):
        name = "watched"

        def run(self, plan, inputs):
            asked.append(set(plan.shapes))
            return physics.engines("analytic")[0].run(plan, inputs)

    m, d, asked = mjx.put_model(PUCK, backend=Watched()), mjx.make_data(PUCK), []

    def cost(m, ctrl):
        def advance(d, _):
            return (d := jax.jit(mjx.step)(m, d.replace(ctrl=ctrl))), d

        return jax.lax.scan(advance, d, length=3)[1].site_xpos.sum()

    for function in cost, jax.grad(cost, 1):
        asked.clear()
        jax.jit(jax.vmap(function, (None, 0))).lower(m, np.ones((2, 1), np.float32))
        everything = set().union(*asked)
        assert "site_xpos" in everything and not everything & {"sensordata", "xmat", "ncon"}


def test_a_batch_of_models_and_of_data(puck):
    m, d = puck
    masses, forces = np.array([[0, 1.0], [0, 4.0]]), np.array([[1.0], [2.0], [3.0]])
    expected = 0.04 * forces.T / masses[:, 1:]
    data = jax.vmap(lambda ctrl: d.replace(ctrl=ctrl))(forces)
    axes = jax.tree.map(lambda _: None, m).tree_replace({"body_mass": 0})
    run = jax.vmap(speed, (None, 0))
    assert_allclose(
        jax.jit(jax.vmap(run, (axes, None)))(m.replace(body_mass=masses), data), expected, 1e-6
    )
    mapped = jax.vmap(lambda mass: m.replace(body_mass=mass))(masses)
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *(m.replace(body_mass=x) for x in masses))
    run = jax.jit(jax.vmap(run, (0, None)))
    for models in mapped, stacked:
        assert models.geom_size.shape == (2, 1, 3) and models.opt.timestep.shape == (2,)
        assert_allclose(models.body_subtreemass, [[1, 1], [4, 4]])
        assert_allclose(run(models, data), expected, 1e-6)
    assert data[1].ctrl == d.where(True, data[1]).ctrl == 2


@pytest.mark.parametrize("sizes", [(3, 5, 7), (2, 1, 2500)])
def test_an_input_may_be_shared_along_any_axes_of_a_batch(puck, sizes):
    (m, d), rng = puck, np.random.default_rng(0)

    def after(ctrl, push, pull, start):
        forces = {"ctrl": ctrl, "qfrc_applied": push, "xfrc_applied": jnp.eye(2, 6, -1) * pull}
        return mjx.step(m, d.replace(qvel=start, **forces)).qvel

    for masks in ("000 100 110 111", "010 001 101 100", "111 011 000 000"):
        mapped, run = np.array([list(x) for x in masks.split()]) == "1", after
        for flags in mapped.T[::-1]:
            run = jax.vmap(run, [0 if flag else None for flag in flags])
        values = [rng.normal(size=(*np.where(x, sizes, 1), 1)) for x in mapped]
        given = [x.squeeze(tuple(np.flatnonzero(~y))) for x, y in zip(values, mapped, strict=True)]
        assert_allclose(jax.jit(run)(*given), values[3] + 0.005 * sum(values[:3]), atol=1e-6)


@pytest.mark.parametrize("backend", tiers(["auto", "simd", "mujoco"], quick=["auto"]))
def test_derivatives_by_the_model_and_the_data(puck, backend):
    m, d = mjx.put_model(PUCK, backend=backend), puck[1]
    by_model, by_data = jax.jit(jax.grad(speed, (0, 1), allow_int=True))(
        m.replace(body_mass=m.body_mass), d
    )
    assert_allclose([by_model.body_mass[1], *by_data.ctrl, *by_data.qvel], [-0.01, 0.02, 1], 1e-4)
    with pytest.raises(ValueError, match=r"'dof_damping' is not a leaf.*make it a leaf first"):
        _ = by_model.dof_damping
    sensed = jax.jit(jax.jacfwd(lambda ctrl: mjx.forward(m, d.replace(ctrl=ctrl)).sensordata))
    assert_allclose(sensed(jnp.ones(1))[:, 0], [0.5, 0, 0], atol=1e-4)


@pytest.mark.exhaustive
def test_other_transformations(puck):
    m, d = puck
    forces, mesh = jnp.array([[1.0], [2.0]]), jax.sharding.Mesh(jax.devices()[:2], "i")
    split = jax.sharding.PartitionSpec("i")

    def run(ctrl):
        start = jax.tree.map(lambda x: jnp.where(ctrl[0] > 0, x, x), d)  # It varies by device.
        return speed(m, start.replace(ctrl=ctrl))

    for function in (
        jax.pmap(run),
        jax.shard_map(jax.vmap(run), mesh=mesh, in_specs=split, out_specs=split),
    ):
        assert_allclose(function(forces), [0.02, 0.04], 1e-6)
    assert_allclose(jax.grad(jax.checkpoint(run))(forces[0]), 0.02, 1e-5)
    assert_allclose(jax.jit(jax.hessian(lambda x: run(x) ** 2))(forces[0]), 2 * 0.02**2, 1e-5)
    end = jax.lax.while_loop(lambda d: d.time < 0.025, lambda d: mjx.step(m, d), d)
    end = jax.tree.map(jnp.copy, end)
    assert_allclose(jax.jit(mjx.step, donate_argnums=1)(m, end).qvel, 0.02, 1e-6)


@pytest.mark.parametrize("backend", tiers(["mujoco", "simd"], quick=["mujoco"]))
def test_a_batch_on_the_explicit_axes_of_a_mesh(backend):
    m, model = mjx.put_model(PUCK, backend=backend), physics.load(PUCK)

    def through_physics(ctrl):
        start = physics.init(model, jnp.zeros(1), jnp.zeros(1), backend=backend)
        return physics.step(model, start, ctrl, 4, backend).qvel[0]

    with jax.set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,))):
        d, forces = mjx.make_data(m), jax.device_put(np.float32([[1], [2], [3], [4]]), jax.P("i"))
        for run in through_physics, lambda ctrl: speed(m, d.replace(ctrl=ctrl)):
            speeds, slopes = jax.jit(jax.vmap(jax.value_and_grad(run)))(forces)
            assert speeds.sharding.spec == jax.P("i")
            assert_allclose(speeds, [0.02, 0.04, 0.06, 0.08], 1e-6)
            assert_allclose(slopes, 0.02, 1e-4)


def test_a_change_to_the_model_acts_or_is_refused(puck):
    m, d = mjx.put_model(PUCK, backend="mujoco"), puck[1]
    run = jax.jit(lambda m: speed(m, d, 1))
    off = m.opt.disableflags | mjx.DisableBit.ACTUATION
    for changed, expected in [
        (m.replace(opt=m.opt.replace(timestep=0.02, gravity=jnp.array([1.0, 0, 0]))), 0.03),
        (m.tree_replace({"opt.disableflags": off}), 0),
        (m.replace(jnt_axis=jnp.array([[0, 0, 1.0]])), 0.01 * (0.5 - 9.81)),
        (pickle.loads(pickle.dumps(m.replace(actuator_gear=3 * m.actuator_gear))), 0.015),
    ]:
        assert_allclose(run(changed), expected, 1e-6)
    doubled = jax.tree.map(lambda x: 2 * x, m)
    assert np.isnan(run(doubled))
    for call, text in [
        (lambda: mjx.step(doubled, d), "mapped over its leaves"),
        (
            lambda: jax.vmap(lambda x: m.replace(jnt_margin=x))(np.ones((2, 1))),
            "'jnt_margin' cannot",
        ),
        (lambda: m.replace(jnt_type=np.array([3])), "'jnt_type' cannot change"),
        (lambda: m.replace(dof_invweight0=np.array([7.0])), "derives 'dof_invweight0'"),
        (lambda: m.replace(body_mas=0), "body_mass"),
        (lambda: m.jnt_type.fill(3), "read-only"),
        (lambda: mjx.step(m, d.replace(qpos=np.zeros((5, 1)))), "qpos must have shape.*vmap"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()


def test_a_stage_is_not_spoilt_by_what_it_does_not_read(puck):
    m, d = mjx.put_model(PUCK, backend="mujoco"), puck[1].replace(qpos=[3], ctrl=[np.nan])
    assert_allclose(mjx.kinematics(m, d.replace(qvel=[np.nan])).site_xpos, [[3, 0, 1]])
    assert_allclose(mjx.com_vel(m, d.replace(qvel=[2])).cvel[1], [0, 0, 0, 2, 0, 0])


@pytest.mark.parametrize("backend", tiers(["simd", "simd32", "mujoco"], quick=["simd"]))
def test_a_member_that_diverges_is_nan_and_leaves_the_others_alone(puck, backend):
    m, d = mjx.put_model(PUCK, backend=backend), puck[1]
    run = jax.value_and_grad(lambda ctrl: speed(m, d.replace(ctrl=ctrl)))
    speeds, slopes = jax.jit(jax.vmap(run))(np.array([[1], [np.nan], [3]], np.float32))
    assert_allclose(speeds, [0.02, np.nan, 0.06], 1e-5)
    assert_allclose(slopes[:, 0], [0.02, 0, 0.02], 1e-3)


@pytest.mark.parametrize("backend", tiers(["auto", "simd", "mujoco"], quick=["auto"]))
def test_a_step_that_diverges_gives_nan_and_a_new_pose_recovers(puck, backend):
    m, d = mjx.put_model(PUCK, backend=backend), puck[1]
    step = jax.jit(mjx.step)
    bad = step(m, step(m, d).replace(ctrl=[np.nan]))
    for name in ("qpos", "qvel", "xpos", "site_xmat", "sensordata"):
        assert np.isnan(getattr(bad, name)).all(), name
    assert_array_equal(bad.qacc_warmstart, [0])
    again = step(m, bad.replace(qpos=[0], qvel=[0], ctrl=[1]))
    assert_allclose(
        [bad.diverged, again.diverged, again.time, *again.qvel], [1, 0, 0.03, 0.005], 1e-6
    )


@pytest.mark.slow
def test_contacts_that_do_not_fit_are_nan_and_a_model_that_mjx_lacks_has_them():
    xml = """<mujoco><worldbody><geom type="box" size="1 1 1"/><body pos="0 0 1.09">
      <freejoint/><geom type="cylinder" size=".1 .1"/></body></worldbody>
      <option solver="PGS"/></mujoco>"""
    mj = mujoco.MjModel.from_xml_string(xml)
    m, plain = mjx.put_model(mj, backend="mujoco"), mujoco.MjData(mj)
    mujoco.mj_step(mj, plain)
    short, whole = (mjx.step(m, mjx.make_data(m, contacts=rows)) for rows in (1, plain.ncon))
    assert np.isnan(short.contact.dist).all()
    assert_allclose(whole.contact.dist, plain.contact.dist, 1e-4)
    assert_same(short, plain, ["qvel"])


def test_what_we_lack_is_named(puck):
    m, d = puck
    theirs = real.put_model(PUCK, impl="jax")
    for call, error, text in [
        (lambda: mjx.inverse(m, d), NotImplementedError, r"no mjx\.inverse"),
        (lambda: mjx.rne_postconstraint(m, d), NotImplementedError, "no mjx.rne_postconstraint"),
        (lambda: d.qfrc_inverse, AttributeError, "no 'qfrc_inverse'"),
        (lambda: d._impl.efc_force, AttributeError, r"no '_impl\.efc_force'"),
        (lambda: d.replace(cacc=0), AttributeError, "no 'cacc'"),
        (lambda: d.replace(contact=0), AttributeError, "cannot be replaced"),
        (lambda: real.full_m(m, d), AttributeError, "MJX's own functions"),
        (lambda: mjx.step(theirs, d), TypeError, "make the model inside the block"),
        (lambda: mjx.step(m, real.make_data(theirs)), TypeError, "make the data inside the block"),
        (lambda: mjx.stepp, AttributeError, "stepp"),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_redirect_reaches_earlier_imports_and_leaves_all_as_it_was(monkeypatch):
    monkeypatch.setitem(sys.modules, "late", late := type(sys)("late"))
    usual, names, seen = real.step, dict(vars(rover)), []
    start = jax.jit(lambda: real.make_data(PUCK, impl="jax"))
    start()
    with pytest.raises(NotImplementedError, match="inverse"), mjx.redirect("mujoco"):
        with mjx.redirect():
            exec("from mujoco.mjx import step", vars(late))
        end = rover.push(PUCK)
        assert isinstance(start(), mjx.Data)
        thread = threading.Thread(target=lambda: seen.append(rover.make_data(PUCK, impl="jax")))
        thread.start()
        thread.join()
        real.inverse(None, None)
    assert_allclose(end.qvel, 0.01, 1e-6)
    assert isinstance(end, mjx.Data) and not isinstance(end, real.Data)
    assert type(seen[0]) is type(start()) is real.Data
    assert real.step is late.step is usual and type(real) is type(jax.random) is type(sys)
    assert all(vars(rover)[name] is value for name, value in names.items())


@pytest.mark.slow
def test_the_mjx_engine_is_still_mjx_within_redirect():
    with mjx.redirect():
        start = jax.jit(lambda q: physics.init(physics.load(PUCK), q, q, backend="mjx"))
        assert_allclose(start(jnp.ones(1)).xpos[1], [1, 0, 0])


@pytest.mark.slow
def test_a_playground_env_runs_alike_redirected_and_adapted():
    class Staged(Slider):
        def reward(self, data):
            data = real.kinematics(self.mjx_model, data)
            return real.ray(
                self.mjx_model, data, data.site_xpos[0], jnp.array([0, 0, -1.0]), (), True, 3
            )[0]

    def run(env):
        return jax.jit(lambda key: env.step(env.reset(key), jnp.ones(2)))(jax.random.PRNGKey(0))

    with mjx.redirect("mujoco"):
        redirected = run(env := Staged())
    adapted = run(playground.adapt(Staged(), "mujoco"))
    plain = mjx.get_data(env.mj_model, adapted.data)
    mujoco.mj_kinematics(env.mj_model, plain)
    assert_allclose([redirected.reward, adapted.reward], plain.site_xpos[0, 2], 1e-4)
    assert_same(redirected.data, adapted.data, ["qpos", "qvel", "sensordata", "site_xmat"])
    with pytest.raises(ValueError, match="on our engines already"):
        playground.adapt(env)


@pytest.mark.slow
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_model_that_is_dropped_is_freed(is_argument):
    def run():
        mj = mujoco.MjModel.from_xml_string(rover.PUCK.replace('mass="2"', 'mass="2.5"'))
        m, d = mjx.put_model(mj), mjx.make_data(mj)
        jitted = jax.jit(lambda given, d: speed(given or m, d))
        jax.block_until_ready(jitted(m if is_argument else None, mjx.step(m, d)))
        return weakref.ref(m._sys._model.shelf), weakref.ref(m._sys._model.planned.shelf)

    shelves = run()
    for _ in range(3):
        gc.collect()
    assert [x() for x in shelves] == [None, None]


def test_a_model_outlives_its_maker_in_the_structure_of_a_pytree():
    mj = mujoco.MjModel.from_xml_string(rover.PUCK.replace('mass="2"', 'mass="4"'))
    leaves, structure = jax.tree.flatten(mjx.put_model(mj, backend="mujoco"))
    gc.collect()
    for each in structure, pickle.loads(pickle.dumps(structure)):
        assert each == structure and each.unflatten(leaves).body_mass[1] == 4
    d = mjx.make_data(mj).replace(ctrl=jnp.ones(1))
    assert_allclose(mjx.step(structure.unflatten(leaves), d).qvel, mj.opt.timestep / 4, 1e-6)
