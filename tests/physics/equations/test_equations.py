"""The compiled equations against plain MuJoCo."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jumpylite import envs, physics
from jumpylite.physics._compiler import numbers
from jumpylite.physics._equations.fields import DERIVED
from jumpylite.physics._model.system import VARIABLE
from tests.modes import tiers
from tests.physics.random_models import random_inputs, random_robot, random_xml

pytestmark = pytest.mark.usefixtures("x64")
FIELDS = (*DERIVED, "ctrl", "qfrc_applied", "xfrc_applied")
CONVERGED = {"opt.solver": int(mujoco.mjtSolver.mjSOL_NEWTON), "opt.tolerance": 1e-15}
CONTACT_SENSORS = mujoco.mjtSensor.mjSENS_TOUCH, mujoco.mjtSensor.mjSENS_CONTACT
TASKS = ("reacher", "swimmer", "hopper", "walker2d", "halfcheetah", "ant", "humanoid")


def seeds(quick, count):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(count)]


def errors(sys, model, inputs, n_frames=1, fields=FIELDS):
    """The relative error of each field after a step, and MuJoCo's data."""
    state = physics.init(sys, inputs["qpos"], inputs["qvel"], fields=fields, backend="simd")
    state = state.replace(**{k: x for k, x in inputs.items() if np.size(x) and k in dir(state)})
    data = mujoco.MjData(model)
    for name, value in inputs.items():
        setattr(data, name, value)
    if n_frames:
        state = physics.step(sys, state, inputs["ctrl"], n_frames, "simd")
        mujoco.mj_step(model, data, n_frames)
    else:
        state = physics.forward(sys, state, "simd")
        mujoco.mj_forward(model, data)
    mujoco.mj_rnePostConstraint(model, data)
    assert not state.diverged
    found = {}
    for name in state._fields.keys() - {"diverged"}:
        expected = getattr(data, name)
        scale = 1 + np.abs(expected).max(initial=0)
        found[name] = np.abs(getattr(state, name) - expected).max(initial=0) / scale
    return found, data


def assert_agrees(*arguments, **options):
    found, data = errors(*arguments, **options)
    assert {name: error for name, error in found.items() if not error < 1e-8} == {}
    return data


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_every_field_of_a_random_model(seed):
    sys, rng = physics.load(random_xml(seed, option='tolerance="1e-15"')), np.random.default_rng(0)
    model, rows = sys.mj_model, 0
    for n_frames in (0, 1, 1, 1, 3) * 4:
        rows += assert_agrees(sys, model, random_inputs(model, rng), n_frames).nefc
    assert rows > 20


@pytest.mark.parametrize("seed", seeds(1, 6))
def test_every_field_and_sensor_of_a_random_robot(seed):
    model, rng = random_robot(seed, option='tolerance="1e-15"'), np.random.default_rng(0)
    sys, felt = physics.load(model), 0
    of_contacts = np.isin(model.sensor_type, [int(x) for x in CONTACT_SENSORS])
    for n_frames in (0, 1, 1, 1, 3) * 4:
        data = assert_agrees(sys, model, random_inputs(model, rng), n_frames)
        felt += np.count_nonzero(data.sensordata[model.sensor_adr[of_contacts]])
    assert felt > 20


@pytest.mark.parametrize(
    ("make", "seed"),
    [
        (random_xml, 0),
        *(pytest.param(random_xml, seed, marks=pytest.mark.slow) for seed in (1, 2)),
        *(pytest.param(random_robot, seed, marks=pytest.mark.slow) for seed in (0, 1)),
    ],
)
@pytest.mark.filterwarnings("ignore:.* has no effect")
def test_every_field_that_can_vary(make, seed):
    sys, rng = physics.load(make(seed, 1, 'tolerance="1e-15"')), np.random.default_rng(0)
    for _ in range(8):
        model, changes = copy.copy(sys.mj_model), {}
        for name in VARIABLE:
            value = model.opt.gravity if name == "opt.gravity" else getattr(model, name)
            value *= rng.uniform(0.7, 1.3, value.shape)
            value += 0.1 * (
                name in ("dof_frictionloss", "dof_damping", "dof_armature", "jnt_stiffness")
            )
            if name == "site_quat":
                value /= np.linalg.norm(value, axis=1, keepdims=True)
            changes[name] = value[None].copy()
        mujoco.mj_setConst(model, mujoco.MjData(model))
        # From a batch of one, because some fields would have a plain value compiled into the model.
        varied = jax.tree.map(lambda x: x[0], sys.tree_replace(changes))
        assert len(jax.tree.leaves(varied)) == len(VARIABLE)
        assert_agrees(varied, model, random_inputs(model, rng))


@pytest.mark.parametrize("seed", seeds(1, 7))
def test_a_solver_that_is_cut_short_stops_where_mujocos_does(seed):
    option = f'iterations="{1 + seed % 4}" ls_iterations="{[5, 3, 6, 50, 4][seed % 5]}"'
    sys, rng = physics.load(random_xml(seed + 4, 1, option)), np.random.default_rng(0)
    model, converged = sys.mj_model, copy.copy(sys.mj_model)
    converged.opt.iterations, converged.opt.ls_iterations = 100, 50
    shortfall = 0
    for _ in range(40):
        inputs = random_inputs(model, rng)
        assert_agrees(sys, model, inputs)
        shortfall = max(shortfall, errors(sys, converged, inputs)[0]["qvel"])
    assert shortfall > 1e-6


@pytest.mark.parametrize("seed", seeds(0, 2))
def test_each_island_of_a_solver_that_is_cut_short_stops_by_itself(seed):
    model, rng = random_robot(seed, 3, 'iterations="2" ls_iterations="5"'), np.random.default_rng(0)
    sys, as_one, islands, difference = physics.load(model), copy.copy(model), set(), 0
    as_one.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    for _ in range(30):
        inputs = random_inputs(model, rng)
        inputs["qpos"] += 0.3 * rng.normal(size=model.nq)
        islands.add(assert_agrees(sys, model, inputs).nisland)
        difference = max(difference, errors(sys, as_one, inputs)[0]["qvel"])
    assert len(islands) > 1
    assert difference > 1e-4


@pytest.mark.parametrize("searches", tiers([4, 5, 8], quick=[5]))
def test_a_search_among_rubbing_joints_differs_no_more_often_than_rounding_makes_mujocos(searches):
    link = (
        '<body pos="0 0 -.2"><joint axis="{}" frictionloss=".3" armature=".01"/><geom size=".05"/>'
    )
    chain = "".join(link.format(axis) for axis in ("1 0 0", "0 1 0") * 3) + "</body>" * 6
    sys = physics.load(f"""<mujoco><option iterations="2" ls_iterations="{searches}"/>
        <worldbody>{chain}</worldbody></mujoco>""")
    model, rng, ours, its_own = sys.mj_model, np.random.default_rng(0), 0, 0
    for _ in range(500):
        inputs = {"qpos": 0.05 * rng.normal(size=6), "qvel": 0.02 * rng.normal(size=6)}
        inputs |= {"ctrl": np.zeros(0), "qacc_warmstart": 5 * rng.normal(size=6)}
        found, data = errors(sys, model, inputs, fields=())
        nudged = errors(sys, model, {k: x * (1 + 1e-13) for k, x in inputs.items()}, fields=())[1]
        ours += found["qacc_warmstart"] > 1e-8
        its_own += not np.allclose(data.qacc, nudged.qacc, rtol=1e-8, atol=1e-8)
    assert ours <= 1.5 * its_own + 2


@pytest.mark.parametrize("name", tiers(TASKS, quick=["swimmer", "hopper", "ant"]))
def test_the_tasks_when_tumbling_fast_and_deep_in_the_floor(name):
    env = envs.get_environment(name, backend="mujoco")
    sys, rng = env.sys.tree_replace(CONVERGED), np.random.default_rng(0)
    model, deepest = sys.mj_model, 0
    height = {"ant": 2, "humanoid": 2}.get(name, 1)
    for speed in np.geomspace(0.1, 30, 40):
        q = model.qpos0 + 0.4 * rng.normal(size=model.nq)
        q[height] -= rng.uniform(0, 0.8)
        inputs = {"qpos": q, "qvel": speed * rng.normal(size=model.nv)}
        inputs["ctrl"] = rng.uniform(-1, 1, model.nu)
        data = assert_agrees(sys, model, inputs, fields=env._fields)
        deepest = max(deepest, -data.contact.dist.min(initial=0))
    assert deepest > 0.2 or name in ("reacher", "swimmer")


def trained_states(env, steps=150, directions=32):
    """The states and actions of a linear policy trained for speed, and its gain on idling."""
    start, rng = jax.jit(env.reset)(jax.random.PRNGKey(0)), np.random.default_rng(0)

    @jax.jit
    @jax.vmap
    def run(weights):
        def step(carry, _):
            state, alive = carry
            action = jnp.tanh(weights @ jnp.append(jnp.tanh(state.obs[:27]), 1))
            after = env.step(state, action)
            seen = state.pipeline_state, action, alive * (1 + after.metrics["x_velocity"])
            return (after, alive * (1 - after.done)), seen

        return jax.lax.scan(step, (start, 1.0), length=steps)[1]

    weights = np.zeros((env.action_size, min(env.observation_size, 27) + 1))
    returns = []
    for _ in range(15):
        trials = weights + 0.1 * rng.normal(size=(directions, *weights.shape))
        trials[0] = weights
        states, actions, rewards = run(trials)
        returns.append(np.asarray(rewards.sum(axis=1)))
        weights = trials[returns[-1].argmax()]
    best = jax.tree.map(lambda x: np.asarray(x[returns[-1].argmax()]), (states, actions))
    return *best, returns[-1].max() / abs(returns[0][0])


@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah", "ant", "humanoid"])
@pytest.mark.slow
@pytest.mark.optimized
def test_the_tasks_in_the_states_of_a_trained_policy(name):
    env = envs.get_environment(name)
    states, actions, gain = trained_states(env)
    sys = env.sys.tree_replace(CONVERGED)
    assert gain > 1.3
    for q, qd, action in zip(states.q, states.qd, actions, strict=True):
        inputs = {"qpos": q, "qvel": qd, "ctrl": action}
        assert_agrees(sys, sys.mj_model, inputs, env.frame_skip, fields=env._fields)


@pytest.mark.parametrize("flag", ["CONTACT", "LIMIT", "FRICTIONLOSS", "GRAVITY", "FILTERPARENT"])
@pytest.mark.slow
def test_a_flag(flag):
    bits = ("CLAMPCTRL", "REFSAFE", "EULERDAMP", "WARMSTART") * (flag == "GRAVITY") + (flag,)
    off = sum(int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{bit}")) for bit in bits)
    sys = physics.load(random_xml(6, 1)).tree_replace({**CONVERGED, "opt.disableflags": off})
    rng = np.random.default_rng(0)
    for _ in range(10):
        assert_agrees(sys, sys.mj_model, random_inputs(sys.mj_model, rng))


RODS = """
<mujoco>
  <option tolerance="1e-15"/>
  <worldbody>
    <body name="a"><freejoint/><geom type="capsule" size=".1 .2"/></body>
    <body name="b"><freejoint/><geom type="capsule" size=".1 {}"/></body>
    <body name="c" pos="0 .1 0"><freejoint/><geom size=".1"/></body>
  </worldbody>
  <contact><exclude body1="a" body2="c"/><exclude body1="b" body2="c"/></contact>
</mujoco>
"""


@pytest.mark.parametrize("half_length", [0.15, 0.5])
def test_parallel_capsules_and_excluded_pairs(half_length):
    sys, counts = physics.load(RODS.format(half_length)), set()
    for along in np.linspace(-0.9, 0.9, 31) + 1e-3:
        for tilt, upside_down in ((0, 0), (2e-5, 0), (1e-3, 0), (0, 1)):
            q = sys.mj_model.qpos0.copy()
            q[7:14] = 0.13, 0.02, along, 1 - upside_down, upside_down, tilt, 0
            inputs = {"qpos": q, "qvel": np.linspace(0, 1, 18), "ctrl": np.zeros(0)}
            counts.add(assert_agrees(sys, sys.mj_model, inputs).ncon)
    assert counts == {0, 1, 2}


SIZES = {"plane": "1 1 1", "sphere": ".1", "capsule": ".05 .25", "cylinder": ".1 .15"}
SIZES |= {"box": ".1 .15 .2", "plate": ".3 .25 .05"}


def nearly_square_turn(rng):
    """Quarter turns, then any turn about one axis, then a little more about another."""
    quat, turn = np.array([1.0, 0, 0, 0]), np.zeros(4)
    for angle in (*rng.integers(4, size=2) * np.pi / 2, rng.uniform(0, 6) * rng.integers(2)):
        mujoco.mju_axisAngle2Quat(turn, np.eye(3)[rng.integers(3)], angle)
        mujoco.mju_mulQuat(quat, quat.copy(), turn)
    return quat + rng.normal(size=4) * 10 ** rng.uniform(-6, -1)


@pytest.mark.parametrize(
    ("first", "second", "most"),
    [
        ("plane", "box", 4),
        ("plane", "cylinder", 4),
        ("sphere", "box", 1),
        ("capsule", "box", 2),
        pytest.param("capsule", "plate", 2, marks=pytest.mark.slow),
        ("box", "box", 6),
        pytest.param("box", "plate", 6, marks=pytest.mark.slow),
    ],
)
def test_two_shapes_at_any_angle_and_nearly_square(first, second, most):
    a, b = (f'type="{x.replace("plate", "box")}" size="{SIZES[x]}"' for x in (first, second))
    one = f"<geom {a}/>" if first == "plane" else f"<body><freejoint/><geom {a}/></body>"
    sys = physics.load(f"""<mujoco><option tolerance="1e-15"/>
        <worldbody>{one}<body><freejoint/><geom margin=".01" {b}/></body></worldbody>
        <sensor><contact/></sensor></mujoco>""")
    model, rng, counts = sys.mj_model, np.random.default_rng(0), set()
    for trial in range(400):
        q = model.qpos0.copy()
        q[-7:-4] = rng.normal(size=3) * 0.15
        q[-4:] = nearly_square_turn(rng) if trial % 2 else rng.normal(size=4)
        inputs = {"qpos": q, "qvel": rng.normal(size=model.nv), "ctrl": np.zeros(0)}
        counts.add(assert_agrees(sys, model, inputs, fields=["sensordata"]).ncon)
    assert counts >= {0, 1, most}


def test_equal_boxes_in_a_stack_and_a_ball_that_just_touches():
    sys = physics.load("""<mujoco><option tolerance="1e-15"/><worldbody>
        <geom type="plane" size="1 1 1"/>
        <body pos="0 0 .12"><freejoint/><geom type="box" size=".25 .5 .125"/></body>
        <body pos="0 0 .36"><freejoint/><geom type="box" size=".25 .5 .125"/></body>
        <body pos="2 0 .5"><freejoint/><geom size=".5"/></body>
        </worldbody><sensor><contact/></sensor></mujoco>""")
    inputs = {"qpos": sys.mj_model.qpos0, "qvel": np.zeros(18), "ctrl": np.zeros(0)}
    assert assert_agrees(sys, sys.mj_model, inputs).sensordata == [9]


def test_both_limits_of_a_joint_at_once_and_a_wheel_that_cannot_reach_the_floor():
    sys = physics.load("""<mujoco><option tolerance="1e-15"/><worldbody>
        <geom type="plane" size="1 1 1"/>
        <body pos="0 0 1"><joint axis="0 1 0" range="0 1" margin=".1"/><geom size=".3"/></body>
        </worldbody></mujoco>""")
    inputs = {"qpos": np.array([0.01]), "qvel": np.ones(1), "ctrl": np.zeros(0)}
    assert assert_agrees(sys, sys.mj_model, inputs).nefc == 2


@pytest.mark.parametrize("slope", [0, 20, 90])
def test_a_capsule_that_stands_on_a_slope(slope):
    sys = physics.load(f"""<mujoco><option tolerance="1e-15"/><worldbody>
        <frame euler="0 {slope} 0"><geom type="plane" size="1 1 1"/>
        <body pos="0 0 .29"><freejoint/><geom type="capsule" size=".1 .2"/></body>
        </frame></worldbody></mujoco>""")
    inputs = {"qpos": sys.mj_model.qpos0, "qvel": np.linspace(-1, 0.3, 6), "ctrl": np.zeros(0)}
    assert assert_agrees(sys, sys.mj_model, inputs).ncon == 1


def test_the_spring_of_a_free_joint_at_any_angle_and_negative_damping():
    sys = physics.load("""<mujoco><worldbody><body euler="10 50 0">
        <joint type="free" stiffness="30" damping="-1"/><geom type="box" size=".1 .2 .3"/>
        </body></worldbody></mujoco>""")
    for q in (sys.mj_model.qpos0, *np.random.default_rng(0).normal(size=(30, 7))):
        assert_agrees(sys, sys.mj_model, {"qpos": q, "qvel": np.ones(6), "ctrl": np.zeros(0)})


def test_the_sine_and_cosine_are_right_to_rounding():
    angles = np.r_[np.linspace(-7, 7, 5001), np.pi / 2 * np.arange(-8, 9), np.geomspace(1, 1e7, 99)]
    got = np.array([numbers.sin_cos(angle) for angle in angles.tolist()])
    np.testing.assert_allclose(got.T, [np.sin(angles), np.cos(angles)], rtol=0, atol=5e-16)
    assert numbers.sine(1e-10) == 1e-10
