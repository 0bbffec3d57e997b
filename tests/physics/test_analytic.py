"""The closed-form engine against Gymnasium and MuJoCo's C engine."""

import importlib.resources

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics, wrappers
from jumpylite.physics._analytic import scalars

SINGLE, DOUBLE = "inverted_pendulum", "inverted_double_pendulum"
GYMNASIUM = {SINGLE: "InvertedPendulum-v5", DOUBLE: "InvertedDoublePendulum-v5"}
FIELDS = ("site_xpos", "qfrc_constraint", "ctrl")
both_tasks = pytest.mark.parametrize("name", [SINGLE, DOUBLE])


def model_text(name, *edits):
    path = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets" / f"{name}.xml"
    text = path.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def assert_same_state(got, expected, tolerance=1e-7):
    for (path, a), b in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), path
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=str(path))


def assert_follows_the_c_engine(sys, cases=60):
    """Compare every field from starts all over the range, and return where limits pushed."""
    # By default MuJoCo's solver stops up to 1e-6 short of the solution.
    sys = sys.tree_replace({"opt.tolerance": 1e-15})
    rng, pushed = np.random.default_rng(0), set()
    for _ in range(cases):
        q = rng.uniform(-1, 1, sys.nq) * [1.2, 2.0, 2.0][: sys.nq]
        qd, action = rng.normal(size=sys.nv) * 2, rng.uniform(-4, 4, 1)
        start = physics.init(sys, q, qd, ctrl=action, fields=FIELDS, backend="mujoco")
        got = physics.init(sys, q, qd, ctrl=action, fields=FIELDS, backend="analytic")
        assert_same_state(got, start)
        after = physics.step(sys, start, action, 2, "mujoco")
        assert_same_state(physics.step(sys, start, action, 2, "analytic"), after)
        pushed.add(tuple(np.flatnonzero(start.qfrc_constraint)))
    return pushed


@both_tasks
@pytest.mark.parametrize("compiled", [False, True])
def test_twenty_steps_match_gymnasium(name, compiled, x64):
    env, oracle = envs.get_environment(name), gymnasium.make(GYMNASIUM[name]).unwrapped
    assert env.backend == "analytic"
    step = jax.jit(env.step) if compiled else env.step
    rng, nq, stopped = np.random.default_rng(0), env.sys.nq, np.zeros(env.sys.nq, bool)
    # Upright in mid-rail, then driven into each end of the rail, where the poles fall over.
    for cart, bias in ((0.0, 0.0), (0.9, 0.6), (-0.95, -0.6)):
        q, qd = rng.uniform(-0.05, 0.05, (2, nq))
        q[0] = cart
        oracle.reset(seed=0)
        oracle.set_state(q, qd)
        state = env.reset(jp.random.PRNGKey(0)).replace(pipeline_state=env.pipeline_init(q, qd))
        for action in (bias + rng.uniform(-0.5, 0.5, (20, 1))) * oracle.action_space.high:
            state = step(state, action)
            obs, reward, terminated, _, _ = oracle.step(action)
            np.testing.assert_allclose(state.obs, obs, rtol=0, atol=1e-6)
            assert state.reward == pytest.approx(reward, rel=0, abs=1e-6)
            assert state.done == terminated
            stopped |= oracle.data.qfrc_constraint != 0
    assert stopped.tolist() == ([True, True] if name == SINGLE else [True, False, False])


def test_every_field_matches_the_c_engine_on_either_limit_and_on_both(x64):
    pushed = assert_follows_the_c_engine(physics.load(model_text(SINGLE)), 200)
    assert pushed == {(), (0,), (1,), (0, 1)}


def test_the_constants_come_from_the_model(x64):
    text = model_text(
        DOUBLE,
        ('gravity="1e-5 0 -9.81"', 'gravity="2 1 -6"'),
        ('timestep="0.01"', 'timestep="0.015"'),
        ('name="cart" pos="0 0 0">', 'name="cart" pos=".1 .2 .3"><site pos=".1 .2 .3"/>'),
        ('name="pole" pos="0 0 0"', 'name="pole" pos=".05 -.1 .2"'),
        ('name="pole2" pos="0 0 0.6"', 'name="pole2" pos=".2 .1 .5"'),
        ('fromto="0 0 0 0 0 0.6" name="cpole2"', 'fromto="0 .1 0 .3 -.2 .4" name="cpole2"'),
        (
            'name="hinge2"',
            'name="hinge2" range="-40 70" solreflimit=".1 .7" solimplimit=".5 .9 .8 .3 2.5"',
        ),
        ('ctrllimited="true" ctrlrange="-1 1" gear="500"', 'gear="-70"'),
        ("<worldbody>", '<worldbody><site pos="1 2 3"/>'),
    )
    assert assert_follows_the_c_engine(physics.load(text)) == {(), (0,), (2,), (0, 2)}


def randomized(sys, key):
    names = ("body_mass", "body_inertia", "dof_damping", "actuator_gear", "geom_friction")
    keys = jp.random.split(key, len(names) + 2)
    changes = {}
    for name, k in zip(names, keys[2:], strict=True):
        value = getattr(sys, name)
        changes[name] = value * jp.random.uniform(k, value.shape, minval=0.7, maxval=1.4)
    changes["body_ipos"] = sys.body_ipos.at[2:].add(0.1 * jp.random.normal(keys[0], (3,)))
    changes["opt.gravity"] = sys.opt.gravity + jp.random.normal(keys[1], (3,))
    return sys.tree_replace(changes)


@both_tasks
def test_varied_fields_match_the_c_engine(name, x64):
    assert_follows_the_c_engine(randomized(physics.load(model_text(name)), jp.random.PRNGKey(0)))


@pytest.mark.slow
def test_a_batch_of_models_matches_the_c_engine(x64):
    sys = physics.load(model_text(SINGLE))

    def advance(key, backend):
        model = randomized(sys, key)
        start = physics.init(model, jp.array([1.01, 0.3]), jp.ones(2), backend=backend)
        return physics.step(model, start, jp.ones(1), 2, backend)

    keys = jax.random.split(jax.random.key(0), 3)
    got = jax.jit(jax.vmap(lambda key: advance(key, "analytic")))(keys)
    expected = jp.vmap(lambda key: advance(key, "mujoco"))(np.asarray(jax.random.key_data(keys)))
    assert_same_state(got, expected)


def test_32_bit_results_are_close_to_the_c_engine_in_every_mode(mode):
    sys = physics.load(model_text(SINGLE))
    start = physics.init(sys, [1.01, 0.1], [0.5, -1.0], fields=FIELDS)
    action = np.float32([2.0])
    got = mode(lambda s, a: physics.step(sys, s, a, 2, "analytic"))(*mode.values((start, action)))
    assert jp.backend_of(got) == mode.backend
    assert_same_state(got, physics.step(sys, start, action, 2, "mujoco"), 1e-4)


@pytest.mark.parametrize(
    ("name", "starts"),
    [(SINGLE, [[0, 0], [1.02, 1.6]]), (DOUBLE, [[0, 0, 0], [0.995, 0.2, -0.3]])],
)
@pytest.mark.slow
def test_gradients_match_differences_of_the_c_engine(name, starts, x64):
    sys = physics.load(model_text(name))
    n = sys.nq

    def loss(x, backend):
        model = sys.tree_replace({"body_mass": sys.body_mass * (1 + x[-1])})
        state = physics.init(model, x[:n], x[n : 2 * n], backend=backend)
        state = physics.step(model, state, x[2 * n : -1], 6, backend)
        return (jp.arange(1, n + 1) * (state.q + state.qd)).sum() + state.xpos[-1, 0]

    gradient = jax.jit(jax.grad(lambda x: loss(x, "analytic")))
    for q in starts:  # At rest, and against the limits.
        x = np.concatenate([q, np.zeros(n), [0.5 * any(q), 0]])
        steps = 1e-6 * np.eye(len(x))
        expected = [(loss(x + h, "mujoco") - loss(x - h, "mujoco")) / 2e-6 for h in steps]
        np.testing.assert_allclose(gradient(x), expected, rtol=1e-6, atol=1e-6)


@both_tasks
@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_action_or_a_blow_up_is_contained(name, compiled):
    sys = physics.load(model_text(name))
    values = jp.to_jax if compiled else jp.to_numpy
    start = physics.init(sys, np.full(sys.nq, 0.1), np.zeros(sys.nv))
    spinning = start.replace(qd=jp.full(sys.nv, 1e9))
    for state, action in ((start, np.nan), (start, np.inf), (spinning, 0.0)):
        expected = physics.step(sys, state, [action], 5, "mujoco")
        assert expected.diverged
        assert_same_state(physics.step(sys, values(state), [action], 5, "analytic"), expected, 0)
    bad = physics.init(sys, values(np.full(sys.nq, np.nan)), start.qd, backend="analytic")
    assert_same_state(bad, physics.init(sys, np.full(sys.nq, np.nan), start.qd), 1e-6)


def test_a_nan_action_leaves_the_gradient_finite():
    sys = physics.load(model_text(SINGLE))

    def position(q):
        start = physics.init(sys, q, jnp.zeros(2), backend="analytic")
        return physics.step(sys, start, jnp.array([jnp.nan]), 1, "analytic").q[0]

    assert jax.jit(jax.grad(position))(jnp.ones(2)).tolist() == [1, 0]


def test_a_massless_model_diverges():
    sys = physics.load(model_text(SINGLE))
    start = physics.init(sys, [1.1, 2.0], [0.0, 0.0])
    massless = sys.tree_replace({"body_mass": np.zeros(3), "body_inertia": np.zeros((3, 3))})
    assert physics.step(massless, start, [1.0], 2, "analytic").diverged


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (('integrator="RK4"', 'integrator="Euler"'), "integrator"),
        (('integrator="RK4"', 'integrator="RK4" solver="PGS"'), "solver"),
        (('integrator="RK4"', 'integrator="RK4" viscosity="1"'), "opt.viscosity"),
        (('armature="0"', 'armature="0.1"'), "dof_armature"),
        (('armature="0"', 'frictionloss="0.1"'), "dof_frictionloss"),
        (('armature="0"', 'stiffness="1"'), "jnt_stiffness"),
        (('armature="0"', 'ref="0.1"'), "qpos0"),
        (('armature="0"', 'solreflimit="-100 -1"'), "solref"),
        (('contype="0"', 'contype="1"'), "geom_contype"),
        (('axis="0 1 0"', 'axis="1 0 0"'), "not a cart"),
        (('name="pole" ', 'name="pole" euler="0 10 0" '), "not a cart"),
        (('joint="slider"', 'joint="hinge"'), "one motor on the cart"),
        (('gear="100"', 'gear="100" forcerange="-1 1"'), "actuator_forcelimited"),
    ],
)
def test_another_model_falls_back_or_is_refused(edit, reason, tmp_path):
    path = tmp_path / "model.xml"
    path.write_text(model_text(SINGLE, edit))
    env = envs.get_environment(SINGLE, xml_file=path)
    assert env.backend != "analytic"
    assert env.step(env.reset(jp.random.PRNGKey(0)), [1.0]).pipeline_state.time > 0
    with pytest.raises(ValueError, match=f"backend='analytic' cannot .*{reason}.*backend='auto'"):
        envs.get_environment(SINGLE, xml_file=path, backend="analytic")


def test_another_field_falls_back_or_is_refused():
    env = envs.get_environment(SINGLE, fields=["qfrc_actuator"])
    state = env.step(env.reset(jp.random.PRNGKey(0)), [0.5])
    assert state.pipeline_state.qfrc_actuator.tolist() == [50, 0]
    with pytest.raises(ValueError, match="does not compute the field 'qfrc_actuator'"):
        envs.get_environment(SINGLE, fields=["qfrc_actuator"], backend="analytic")


def test_other_randomization_falls_back_or_is_refused():
    def sample(sys, key):
        return sys.tree_replace({"dof_armature": 5 + jp.random.uniform(key, (2,))})

    def first_step(backend):
        env = wrappers.RandomizeWrapper(envs.get_environment(SINGLE, backend=backend), sample)
        return env.step(env.reset(jp.random.PRNGKey(0)), jp.ones(1)).obs

    np.testing.assert_array_equal(first_step("auto"), first_step("mujoco"))
    with pytest.raises(ValueError, match="cannot vary 'dof_armature'"):
        first_step("analytic")


def test_another_task_is_refused():
    with pytest.raises(ValueError, match="not a cart"):
        envs.get_environment("hopper", backend="analytic").reset(jp.random.PRNGKey(0))


def test_a_batch_runs_across_devices():
    sys, count = physics.load(model_text(SINGLE)), jax.device_count()
    q = np.linspace(-1.1, 0.5, 2 * count, dtype=np.float32).reshape(count, 2)

    def step(q, backend="analytic"):
        return physics.step(sys, physics.init(sys, q, q, backend=backend), q[:1], 2, backend)

    expected = jp.vmap(lambda q: step(q, "mujoco"))(q)
    mesh, rows = jax.sharding.Mesh(jax.devices(), "envs"), jax.P("envs")
    sharded = jax.shard_map(jax.vmap(step), mesh=mesh, in_specs=rows, out_specs=rows)
    assert_same_state(jax.jit(sharded)(q), expected, 1e-4)
    placed = jax.device_put(q, jax.NamedSharding(mesh, rows))
    assert_same_state(jax.jit(jax.vmap(step))(placed), expected, 1e-4)


def test_the_quick_sine_and_its_slope_are_right_to_rounding():
    quarter_turns = np.pi / 2 * np.arange(-8, 9)
    angles = np.float32(
        np.r_[np.linspace(-7, 7, 20001), quarter_turns, np.linspace(-300, 300, 999)]
    )
    both = jax.jit(lambda x: jax.jvp(scalars.quick_sin_cos, (x,), (np.ones_like(angles),)))
    values, slopes = both(angles)
    sin, cos = np.sin(angles.astype(float)), np.cos(angles.astype(float))
    np.testing.assert_allclose(values, [sin, cos], rtol=0, atol=4 * 2.0**-23)
    np.testing.assert_allclose(slopes, [cos, -sin], rtol=0, atol=8 * 2.0**-23)
    small = np.float32([1e-3, -1e-10])
    np.testing.assert_allclose(scalars.quick_sin_cos(small)[0], np.sin(small), rtol=3e-7)
