"""MJX against MuJoCo's C engine. These tests also run on an accelerator, if there is one."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite.physics._engines.mjx import model as mjx_model
from jumpylite.physics._engines.mjx import stepping
from jumpylite.physics._model.system import VARIABLE
from tests.modes import tiers

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
TASKS = [name for name in envs.names() if name != "pendulum"]

PUCK = """
<mujoco>
  <option {option}/>
  <worldbody>
    <body><joint name="x" type="slide" range="-1 1" {joint}/><geom size=".1"/></body>
  </worldbody>
  <actuator><motor joint="x"/></actuator>
</mujoco>
"""
# Every kind of joint, a contact, a limit, a tendon, an equality, a filter and a sensor.
MENAGERIE = """
<mujoco>
  <option solver="PGS" iterations="5000" tolerance="0"/>
  <default><geom size=".1" contype="0"/></default>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 .09"><freejoint/><geom contype="1" conaffinity="0"/><site name="imu"/></body>
    <body pos="1 0 1">
      <joint name="hip" axis="0 1 0" range="-1 1"/><geom pos=".1 0 .1"/>
      <body pos=".3 0 0"><joint type="ball"/><geom type="box" size=".1 .2 .3" pos="0 .1 0"/></body>
    </body>
    <body pos="2 0 1"><joint name="lift" type="slide" armature=".5"/><geom/></body>
    <body pos="3 0 1"><joint name="rail" type="slide" axis="1 0 0"/><geom/></body>
    <body mocap="true" pos="4 0 1"/>
  </worldbody>
  <tendon>
    <fixed name="rope"><joint joint="hip" coef="1"/><joint joint="lift" coef="2"/></fixed>
  </tendon>
  <equality><tendon tendon1="rope"/></equality>
  <actuator>
    <general joint="hip" dyntype="filter" dynprm=".1" biastype="affine" biasprm="1 -2 -.3"/>
  </actuator>
  <sensor><accelerometer site="imu"/><jointpos joint="hip"/></sensor>
</mujoco>
"""


def puck(option="", joint=""):
    return physics.load(PUCK.format(option=option, joint=joint))


def assert_close(got, expected, tolerance):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for (path, a), b in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), path
        scale = max(1, np.abs(b).max(initial=0))
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, err_msg=str(path))


def varied(model):
    """`model` with every variable field changed."""
    rng, changes = np.random.default_rng(0), {}
    for name in VARIABLE:
        value = np.asarray(getattr(*model._model.owner(name)))
        changes[name] = value * rng.uniform(0.7, 1.4, value.shape)
    changes["qpos0"] = model.qpos0.at[-1].add(0.1)
    for name in ("dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness"):
        changes[name] += 0.1 * (np.arange(len(changes[name])) % 2)
    return model.tree_replace(changes)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=slow if n == "halfcheetah" else exhaustive) for n in TASKS],
)
def test_a_task_agrees_with_the_c_engine(name, x64):
    host, mjx = (envs.get_environment(name, backend=b) for b in ("mujoco", "mjx"))
    # MJX has no PGS, and the humanoids' 50 iterations of it stop short of the solution.
    host.sys = host.sys.tree_replace({"opt.solver": int(mujoco.mjtSolver.mjSOL_NEWTON)})
    if name == "ant":
        # The engines turn the friction pyramid under its feet differently. A cone has no turn.
        for env in (host, mjx):
            env.sys = env.sys.tree_replace({"opt.cone": int(mujoco.mjtCone.mjCONE_ELLIPTIC)})
    state = host.reset(jp.random.PRNGKey(0))
    assert_close(jax.jit(mjx.reset)(jax.random.PRNGKey(0)), state, 1e-9)

    actions = np.random.default_rng(0).uniform(*host.action_range, (30, host.action_size))
    states = [state]
    for action in actions:
        states.append(host.step(states[-1], action))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
    before = jax.tree.map(lambda x: x[:-1], stacked)
    after = jax.tree.map(lambda x: x[1:], stacked)
    assert_close(jax.jit(jax.vmap(mjx.step))(before, actions), after, 1e-5)


@exhaustive
def test_every_field_and_every_varied_field_agrees_with_the_c_engine(x64):
    model = varied(physics.load(MENAGERIE))
    fields = stepping._FIELDS - {"history", "plastic", "plugin_state"}
    rng = np.random.default_rng(0)
    q, qd = model.qpos0 + 0.005 * rng.normal(size=model.nq), 0.1 * rng.normal(size=model.nv)
    q = q.at[2].set(model.geom_size[1, 0] - 0.01)  # The ball is a centimetre into the floor.
    push = rng.normal(size=(model.nbody, 6))

    def simulate(model, q, backend):
        start = physics.init(model, q, qd, [0.2], [0.3], fields=fields, backend=backend)
        pushed = start.replace(xfrc_applied=push, qfrc_applied=qd)
        return start, physics.step(model, pushed, [1.0], 3, backend)

    expected = simulate(model, q, "mujoco")
    assert expected[1].cfrc_ext[1, 5] > 10
    assert_close(jax.jit(simulate, static_argnums=2)(model, q, "mjx"), expected, 1e-6)


@pytest.mark.parametrize(
    "name",
    [pytest.param("menagerie", marks=slow), *(pytest.param(n, marks=exhaustive) for n in TASKS)],
)
def test_derived_constants_are_those_of_mj_set_const(name, x64):
    model = physics.load(MENAGERIE) if name == "menagerie" else envs.get_environment(name).sys
    changes = varied(model)._varied
    expected = model._model.edited(changes).mj
    names = """body_subtreemass body_invweight0 dof_invweight0 tendon_invweight0 tendon_length0
        actuator_acc0""".split()  # noqa: SIM905

    @jax.jit
    def constants(changes):
        put, _ = mjx_model.put(model.mj_model, changes)
        return {name: getattr(put, name) for name in names}

    for name, value in constants(changes).items():
        np.testing.assert_allclose(value, getattr(expected, name), 1e-8, 1e-12, err_msg=name)


PULLEY = """<mujoco><worldbody><site name="hook" pos="-1 0 0"/>
  <geom name="wheel" size=".3" pos="0 0 -.1" contype="0" conaffinity="0"/>
  <body pos="1 0 0"><joint type="slide"/><geom size=".1"/><site name="eye"/></body></worldbody>
  <tendon><spatial range="0 2"><site site="hook"/><geom geom="wheel"/><site site="eye"/></spatial>
  </tendon></mujoco>"""


@slow
def test_the_constants_of_a_tendon_follow_the_geom_that_it_wraps():
    mj = mujoco.MjModel.from_xml_string(PULLEY)
    sizes = 2 * mj.geom_size
    got = jax.jit(lambda x: mjx_model.put(mj, {"geom_size": x})[0])(sizes)
    mj.geom_size = sizes
    mujoco.mj_setConst(mj, mujoco.MjData(mj))
    for name in "tendon_length0", "tendon_invweight0":
        np.testing.assert_allclose(getattr(got, name), getattr(mj, name), 1e-4, err_msg=name)


@slow
def test_divergence_is_contained_to_its_env_and_no_tracer_leaks():
    model = puck()
    start = physics.init(model, [0.5], [0.0])
    speeds, actions = np.float32([[0], [0], [9e9], [1]]), np.float32([[np.nan], [1e11], [0], [1]])

    def step(backend):
        return lambda qd, action: physics.step(model, start.replace(qd=qd), action, 2, backend)

    with jax.checking_leaks():
        got = jax.jit(jax.vmap(step("mjx")))(speeds, actions)
    assert got.diverged.tolist() == [True, True, True, False]
    assert_close(got, jp.vmap(step("mujoco"))(speeds, actions), 1e-6)


@pytest.mark.parametrize("iterations", tiers([100, 1], slow=[100]))
def test_gradients_are_those_of_a_free_fall(iterations):
    model = puck(f'iterations="{iterations}"')
    mass, dt = float(model.body_mass[1]), model.opt.timestep

    def speed(qd, force):
        start = physics.init(model, jnp.zeros(1), qd, backend="mjx")
        return physics.step(model, start, force, 3, "mjx").qd[0]

    gradient = jax.jit(jax.grad(speed, (0, 1))).trace(jnp.zeros(1), jnp.ones(1))
    assert ("callback" in str(gradient.jaxpr)) == (iterations > 1)
    got = gradient.lower().compile()(jnp.zeros(1), jnp.ones(1))
    np.testing.assert_allclose(np.ravel(got), [1, 3 * dt / mass], rtol=1e-5)


@slow
def test_a_batch_has_mjxs_own_gradient_and_a_start_that_is_not_finite_spoils_nothing():
    model = puck('iterations="1"')

    def speed(force, qd):
        start = physics.init(model, jnp.zeros(1), qd, backend="mjx")
        return physics.step(model, start, force, 1, "mjx").qd[0], start

    slopes, starts = jax.jit(jax.jacrev(jax.vmap(speed, (None, 0)), has_aux=True))(
        jnp.ones(1), jnp.array([[0], [np.nan], [np.inf]])
    )
    assert starts.diverged.tolist() == [0, 1, 1]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(starts))
    np.testing.assert_allclose(slopes[:, 0], [model.opt.timestep / model.body_mass[1], 0, 0], 1e-5)


@exhaustive
def test_a_batch_runs_across_devices():
    model, count = puck(), jax.device_count()
    q = np.linspace(0.5, 1.01, count, dtype=np.float32)[:, None]

    def step(backend):
        return lambda q: physics.step(
            model, physics.init(model, q, q, backend=backend), q, 2, backend
        )

    expected = jp.vmap(step("mujoco"))(q)
    assert_close(jax.pmap(step("mjx"))(q), expected, 1e-5)
    mesh, rows = jax.sharding.Mesh(jax.devices(), "envs"), jax.P("envs")
    sharded = jax.shard_map(
        jax.vmap(step("mjx")), mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False
    )
    assert_close(jax.jit(sharded)(q), expected, 1e-5)


@pytest.mark.parametrize(
    ("model", "fields", "reason"),
    [
        ({"option": 'integrator="implicit"'}, (), 'integrator="implicit"'),
        ({"option": 'noslip_iterations="3"'}, (), "noslip_iterations"),
        ({"joint": 'damping="1 2"'}, (), "damping of more than one number.*'x'"),
        ({}, ("qfrc_fluid",), "does not compute the field 'qfrc_fluid'"),
    ],
)
def test_what_mjx_cannot_do_is_refused(model, fields, reason):
    with pytest.raises(ValueError, match=f"backend='mjx' cannot .*{reason}.*backend='mujoco'"):
        physics.init(puck(**model), jnp.zeros(1), jnp.zeros(1), fields=fields, backend="mjx")


def test_numpy_values_run_the_c_engine():
    def first_step(backend):
        env = envs.get_environment("hopper", backend=backend)
        return env.step(env.reset(jp.random.PRNGKey(0)), jp.ones(3))

    with jp.numpy_only():
        assert_close(first_step("mjx"), first_step("mujoco"), 0)


@slow
def test_a_ball_that_lands_needs_the_whole_line_search(x64):
    model = physics.load("""<mujoco><option cone="elliptic" impratio="50"/><worldbody>
      <geom type="plane" size="1 1 1"/><body pos="0 0 .199"><freejoint/><geom size=".2"/></body>
    </worldbody></mujoco>""")
    start = physics.init(model, model.qpos0, [0.04, 0, -0.1, 0, 0, 0])
    got, expected = (physics.step(model, start, jnp.zeros(0), 1, x).qd for x in ("mjx", "mujoco"))
    np.testing.assert_allclose(got, expected, atol=1e-5)


@slow
def test_loading_mjx_prints_nothing():
    command = [sys.executable, "-c", "import jumpylite.physics._engines.mjx.model"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout + done.stderr == ""
