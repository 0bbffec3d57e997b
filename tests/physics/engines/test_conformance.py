"""What every engine must do, checked against plain MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite.physics._engines.analytic import AnalyticEngine
from tests.modes import Mode

CART = """
<mujoco>
  <option integrator="RK4" timestep="0.01"/>
  <default><geom contype="0" type="capsule" size=".05"/><joint damping=".1"/></default>
  <worldbody>
    <body>
      <joint name="rail" type="slide" axis="1 0 0" range="-1 1"/><geom fromto="-.1 0 0 .1 0 0"/>
      <body><joint axis="0 1 0"/><geom fromto="0 0 0 0 0 .6"/></body>
    </body>
  </worldbody>
  <actuator><motor joint="rail" gear="20" ctrlrange="-1 1"/></actuator>
</mujoco>
"""
PADDLE = """
<mujoco>
  <worldbody>
    <body mocap="true" pos="0 0 -1"><geom size=".1"/></body>
    <body><joint name="up" type="slide"/><joint axis="0 1 0"/><geom size=".1" pos=".1 0 0"/></body>
  </worldbody>
  <actuator><motor joint="up"/></actuator>
</mujoco>
"""
# Past the end of the rail, so that a constraint acts.
Q, QD, ACTION = np.array([1.01, 0.3]), np.array([0.5, -1.0]), np.array([0.4])
STANDARD = ("time", "qpos", "qvel", "xpos", "xquat", "cvel", "subtree_com")


class PlainMujoco(physics.Engine):
    """An engine as a user would write one."""

    name = "plain"

    def obstacle(self, plan):
        return "it varies nothing" if plan.varied else None

    def derivatives(self, plan):
        return "differences"

    def run(self, plan, inputs):
        dtype = jax.dtypes.canonicalize_dtype(float)

        def simulate(inputs):
            data = mujoco.MjData(plan.mj)
            diverged = not all(np.isfinite(value).all() for value in inputs.values())
            for name, value in {} if diverged else inputs.items():
                setattr(data, name, value)
            mujoco.mj_forward(plan.mj, data)
            mujoco.mj_step(plan.mj, data, plan.n_frames)
            diverged |= any(warning.number for warning in data.warning)
            if not plan.starts:
                mujoco.mj_rnePostConstraint(plan.mj, data)
            outputs = {name: np.array(getattr(data, name), dtype) for name in plan.shapes}
            return {**outputs, "diverged": np.array(diverged, dtype)}

        if jp.backend_of(inputs) == "numpy":
            return simulate(inputs)
        shapes = {**plan.shapes, "diverged": ()}
        results = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
        return jax.pure_callback(simulate, results, inputs, vmap_method="sequential")


class Traced(AnalyticEngine):
    """Takes its values from tracers too, and not from a kernel."""

    name = "traced"
    advance = physics.Engine.advance


NAMES = ("simd", "simd32", "mujoco", "mjx", "analytic")
SLOW = ("mjx", "traced")
ENGINES = [
    *(engine for name in NAMES for engine in physics.engines(name)),
    Traced(),
    PlainMujoco(),
]


def marks(engine, slow=SLOW, repeats=False):
    """MJX takes a long time to compile, so a case that only repeats others is exhaustive on it."""
    if engine.name == "mjx" and repeats:
        return pytest.mark.exhaustive
    return pytest.mark.slow if engine.name in slow else ()


def each_engine_in(ways, repeats, slow=SLOW):
    return [
        pytest.param(x, way, id=f"{x.name}-{way}", marks=marks(x, slow, way in repeats))
        for x in ENGINES
        for way in ways
    ]


@pytest.fixture(params=[pytest.param(x, id=x.name, marks=marks(x)) for x in ENGINES])
def engine(request):
    return request.param


def reference(xml, **inputs):
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    for name, value in inputs.items():
        setattr(data, name, value)
    mujoco.mj_forward(model, data)
    return model, data


def assert_matches(state, data, names=STANDARD):
    for name in names:
        want = getattr(data, name)
        np.testing.assert_allclose(getattr(state, name), want, 2e-5, 2e-5, err_msg=name)


def stepped(engine, q=Q, action=ACTION):
    sys = physics.load(CART)
    return physics.step(sys, physics.init(sys, q, QD, backend=engine), action, 3, engine)


# Other tests step each engine eagerly and under a bare `vmap`.
@pytest.mark.parametrize(
    ("engine", "mode"), each_engine_in(Mode.NAMES, ["eager", "vmap"]), indirect=True
)
def test_init_and_step_match_mujoco(engine, mode):
    q = mode.values(Q)
    model, data = reference(CART, qpos=Q, qvel=QD, ctrl=ACTION)
    assert_matches(mode(lambda q: physics.init(physics.load(CART), q, QD, backend=engine))(q), data)
    mujoco.mj_step(model, data, 3)
    state = mode(lambda q: stepped(engine, q))(q)
    assert_matches(state, data)
    assert jp.backend_of(state) == mode.backend
    assert {leaf.dtype for leaf in jax.tree.leaves(state)} == {np.dtype("float32")}


def test_forward_updates_the_derived_fields_and_nothing_else(engine, mode):
    moved = stepped("mujoco").replace(q=jp.array([0.2, -0.7]))
    state = mode(lambda state: physics.forward(physics.load(CART), state, engine))(
        mode.values(moved)
    )
    assert_matches(state, reference(CART, qpos=moved.q, qvel=moved.qd, time=moved.time)[1])
    np.testing.assert_array_equal(state.qacc_warmstart, moved.qacc_warmstart)


def test_forward_reads_mocap_poses_controls_and_applied_forces(engine, x64):
    inputs = {
        "mocap_pos": [[0.1, 0, -0.19]],
        "ctrl": [3.0],
        "qfrc_applied": [1.0, -2.0],
        "xfrc_applied": [[0] * 6, [0] * 6, [1, 2, -30, 0, 0.5, 0]],
    }
    sys, derived = physics.load(PADDLE), ("qacc", "cfrc_ext")
    state = physics.init(sys, [0, 0], [0, 1], fields=[*inputs, *derived])
    state = state.replace(**{name: jnp.array(value, float) for name, value in inputs.items()})
    model, data = reference(PADDLE, qvel=[0, 1], **inputs)
    mujoco.mj_rnePostConstraint(model, data)
    assert data.ncon == 1
    assert_matches(physics.forward(sys, state, engine), data, (*STANDARD, *derived))


def test_a_diverged_simulation_stands_still_and_spares_its_neighbours(engine):
    sys, start = physics.load(CART), stepped("mujoco")
    step = jax.vmap(lambda state, action: physics.step(sys, state, action, 3, engine))
    starts = jax.tree.map(lambda x: jnp.stack([x, x]), start)
    once = step(starts, jnp.array([[np.nan], [0.4]]))
    twice = step(once, jnp.array([[0.4], [0.4]]))
    np.testing.assert_array_equal(twice.diverged, [1, 0])
    np.testing.assert_array_equal(twice.qpos[0], start.qpos)
    np.testing.assert_allclose(once.qvel[1], physics.step(sys, start, ACTION, 3).qvel, 1e-4)


def test_gradients_match_differences_of_mujoco(engine):
    def speed(action):
        model, data = reference(CART, qpos=Q, qvel=QD, ctrl=action)
        mujoco.mj_step(model, data, 3)
        return data.qvel[1]

    slope = jax.grad(lambda action: stepped(engine, action=action).qvel[1])(jnp.array(ACTION))
    np.testing.assert_allclose(slope, (speed(ACTION + 1e-5) - speed(ACTION - 1e-5)) / 2e-5, 1e-3)


@pytest.mark.parametrize(
    ("engine", "way"), each_engine_in(["jacrev", "jacfwd"], ["jacfwd"], slow=[*SLOW, "analytic"])
)
def test_a_diverged_simulation_adds_nothing_to_the_gradient_of_another(engine, way):
    sys, mode = physics.load(CART), getattr(jax, way)

    def speeds(action, qd):
        start = physics.init(sys, Q, qd, backend=engine)
        state = physics.step(sys, start, action, 3, engine)
        return state.qvel[1], state.diverged

    # The second blows up within the step, and the others before it.
    wild = jnp.array([QD, [0, 5e9], [np.inf, 0], [0, np.nan]])
    slopes, diverged = jax.jit(mode(jax.vmap(speeds, (None, 0)), has_aux=True))(ACTION, wild)
    alone = jax.jacfwd(lambda action: stepped("mujoco", action=action).qvel[1])(ACTION)
    np.testing.assert_array_equal(diverged, [0, 1, 1, 1])
    np.testing.assert_allclose(slopes, [alone, [0], [0], [0]], 1e-3)


def test_one_engine_is_asked_for_its_obstacle_and_no_other(monkeypatch):
    found = physics.obstacles(physics.load(CART), fields=["energy"])
    with monkeypatch.context() as patch:
        patch.setattr(*physics.engines("mjx"), "obstacle", None)
        assert "energy" in found["simd"] and "mjx" in found
    assert [name for name, reason in found.items() if not reason] == ["mujoco"]
    assert repr(found) == repr(dict(found))


def test_an_env_takes_an_engine_and_reports_its_obstacle():
    env = envs.get_environment("hopper", backend=ENGINES[-1])
    key, action = jp.random.PRNGKey(0), jp.ones(3)
    stock = envs.get_environment("hopper", backend="mujoco")
    assert env.backend == "plain"
    np.testing.assert_allclose(*(e.step(e.reset(key), action).obs for e in (env, stock)), 1e-5)
    heavy = env.sys.replace(body_mass=2 * env.sys.body_mass)
    with pytest.raises(ValueError, match=r"backend='plain' cannot .*it varies nothing"):
        physics.init(heavy, heavy.qpos0, jp.zeros(6), backend=ENGINES[-1])


def test_auto_prefers_by_model_and_not_by_task():
    assert physics.engine_for(physics.load(CART)).name == "analytic"
    assert physics.engine_for(physics.load(CART), fields=["energy"]).name == "mujoco"
    with pytest.raises(ValueError, match=r"instance of physics\.Engine"):
        physics.engines(PlainMujoco)
