"""The equations on floats and on tracers, against Gymnasium and MuJoCo's C engine."""

import bdb
import importlib.resources

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite.physics._engines import stepping
from jumpylite.physics._equations import solver
from tests.physics.random_models import random_inputs, random_xml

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
    "edit",
    [
        ('integrator="RK4"', 'integrator="Euler" viscosity="1"'),
        ('armature="0"', 'armature="0.1" stiffness="1" ref="0.1" solreflimit="-100 -1"'),
        ('armature="0"', 'frictionloss="0.1"'),
        ('axis="0 1 0"', 'axis="1 0 0"'),
        ('joint="slider"', 'joint="hinge" forcerange="-1 1"'),
    ],
)
def test_other_models_follow_the_c_engine(edit, x64):
    assert_follows_the_c_engine(physics.load(model_text(SINGLE, edit)), 10)


def test_auto_takes_it_for_small_models_alone():
    rubbing = physics.load(model_text(SINGLE, ('armature="0"', 'frictionloss="0.1"')))
    assert physics.engine_for(rubbing).name == "simd"
    ball = '<body><joint type="ball"/><geom size="1"/></body>'
    ball = f"<mujoco><worldbody>{ball}</worldbody></mujoco>"
    assert physics.engine_for(physics.load(ball)).name == "simd"
    assert envs.get_environment("hopper", backend="analytic").backend == "analytic"


def test_another_field_falls_back_or_is_refused():
    env = envs.get_environment(SINGLE, fields=["qfrc_damper"])
    state = env.step(env.reset(jp.random.PRNGKey(0)), [0.5])
    assert state.pipeline_state.qfrc_damper[0] < 0
    with pytest.raises(ValueError, match="does not compute the field 'qfrc_damper'"):
        envs.get_environment(SINGLE, fields=["qfrc_damper"], backend="analytic")


def test_a_solver_that_is_cut_short_is_refused():
    sys = physics.load(model_text(SINGLE)).tree_replace({"opt.iterations": 1})
    assert "cut short" in physics.obstacles(sys)["analytic"]
    assert physics.engine_for(sys).name == "simd"


@pytest.mark.parametrize("option", [{"iterations": 10}, {"ls_iterations": 5}, {"tolerance": 1e-5}])
def test_two_limits_need_little_of_the_solver(option):
    sys = physics.load(model_text(SINGLE)).tree_replace({f"opt.{k}": x for k, x in option.items()})
    assert physics.engine_for(sys).name == "analytic"


@pytest.mark.slow
def test_the_slope_at_a_controls_bound_is_half_and_that_of_a_turn_from_rest_is_whole():
    sys = physics.load(model_text(SINGLE))
    start = physics.init(sys, [0, 0], [0, 0])
    slope = jax.jit(jax.grad(lambda u: physics.step(sys, start, u).qd[0]))
    np.testing.assert_allclose(slope(jnp.full(1, 3.0)), slope(jnp.full(1, 2.999)) / 2, rtol=1e-3)

    body = '<body><freejoint/><geom size="1"/></body>'
    ball = physics.load(f"<mujoco><worldbody>{body}</worldbody></mujoco>")

    def turned(qd):
        start = physics.init(ball, ball.qpos0, qd, backend="analytic")
        return physics.step(ball, start, jnp.zeros(0), 1, "analytic").q[4]

    np.testing.assert_allclose(jax.grad(turned)(jnp.zeros(6)), [0, 0, 0, 0.001, 0, 0], atol=1e-9)


class Debugger(bdb.Bdb):
    """Goes on from a breakpoint in the solver, and notes the torques that it saw there."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def user_line(self, frame):
        if frame.f_code is solver.solve.__code__:
            self.seen.append(frame.f_locals["p"].torques)
        self.set_continue()


@pytest.mark.parametrize("model", [SINGLE, 1, 2])
def test_a_debugger_sees_floats_and_the_kernels_very_bits(model, x64):
    sys = physics.load(model_text(model) if model == SINGLE else random_xml(model, 1))
    inputs = random_inputs(sys.mj_model, np.random.default_rng(0))

    def advance():
        start = physics.init(sys, inputs["qpos"], inputs["qvel"], fields=FIELDS, backend="analytic")
        return physics.step(sys, start, inputs["ctrl"], 2, "analytic")

    compiled, debugger, code = advance(), Debugger(), solver.solve.__code__
    debugger.set_break(code.co_filename, code.co_firstlineno, funcname="solve")
    try:
        followed = debugger.runcall(advance)
    finally:
        debugger.clear_all_breaks()
    assert {type(x) for torques in debugger.seen for x in torques} == {float}
    assert_same_state(followed, compiled, 0)


@pytest.mark.slow
def test_second_derivatives_match_differences_of_the_first(x64):
    sys = physics.load(model_text(SINGLE))

    def angle(q):
        start = physics.init(sys, q, jnp.ones(2), backend="analytic")
        return physics.step(sys, start, jnp.ones(1), 2, "analytic").qd[1]

    q, slope = np.array([1.0003, 0.4]), jax.jit(jax.grad(angle))
    expected = [(slope(q + h) - slope(q - h)) / 2e-7 for h in 1e-7 * np.eye(2)]
    np.testing.assert_allclose(jax.jit(jax.hessian(angle))(q), expected, rtol=1e-5, atol=1e-6)


PUCK = """
<mujoco>
  <option tolerance="1e-15"/>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body><joint type="slide" axis="1 0 0"/><joint type="slide"/><geom size=".1"/></body>
  </worldbody>
</mujoco>
"""


@pytest.mark.slow
def test_on_tracers_it_has_the_values_and_the_slopes_of_a_contact(x64):
    sys, (engine,) = physics.load(PUCK), physics.engines("analytic")
    start = physics.init(sys, [0.0, 0.0995], [1.0, -0.1])
    plan, inputs = stepping._resumed(sys, start, 2)

    def speeds(qd):
        return physics.step(sys, start.replace(qd=qd), np.zeros(0), 2, "mujoco").qd

    traced = jax.jit(lambda qd: engine.run(plan, {**jp.to_jax(inputs), "qvel": qd})["qvel"])
    expected = [(speeds(start.qd + h) - speeds(start.qd - h)) / 2e-7 for h in 1e-7 * np.eye(2)]
    np.testing.assert_allclose(traced(start.qd), speeds(start.qd), rtol=1e-10)
    np.testing.assert_allclose(jax.jacrev(traced)(start.qd).T, expected, rtol=1e-6)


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


@pytest.mark.slow
def test_a_joint_without_friction_has_a_slope_by_it():
    sys = physics.load("""<mujoco><option gravity="0 0 0"/><worldbody>
      <body><joint type="slide"/><geom size=".1" mass="4"/></body></worldbody></mujoco>""")

    def speed(friction):
        start = physics.init(sys, [0.0], [2.0])
        return physics.step(sys.replace(dof_frictionloss=friction), start, [], 3, "analytic").qd[0]

    np.testing.assert_allclose(jax.grad(speed)(np.zeros(1)), [-3 * 0.002 / 4], 1e-5)
