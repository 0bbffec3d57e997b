"""Values that few models have: an engine follows MuJoCo, or says all that is in its way."""

import copy
import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jumpylite import physics
from jumpylite.physics._engines.mjx import support
from jumpylite.physics._engines.mjx.model import put

FLOOR = '<geom name="floor" type="plane" size="1 1 1"/>'


def xml(world, rest=""):
    return f"<mujoco><worldbody>{world}</worldbody>{rest}</mujoco>"


def stepped(mj, q, qd):
    data = mujoco.MjData(mj)
    data.qpos, data.qvel = q, qd
    mujoco.mj_step(mj, data)
    return data.qvel


@pytest.mark.parametrize("listed", [False, True])
def test_a_negative_gap_hides_a_contact(listed):
    gap = 'gap="-.003"'
    ball = f'<body pos="0 0 .099"><joint type="slide"/><geom name="ball" size=".1" {gap}/></body>'
    pair = f'<contact><pair name="ball" geom1="floor" geom2="ball" {gap}/></contact>'
    model = physics.load(xml(FLOOR + ball, pair * listed))
    state = physics.step(model, physics.init(model, np.zeros(1), np.zeros(1)), np.zeros(0))
    np.testing.assert_allclose(state.qd, -9.81 * 0.002, rtol=1e-6)
    for engine in "simd", "mjx":
        where = "pair 'ball'" if listed else "geom 'ball'"
        assert physics.obstacles(model)[engine] == f"it has no negative gap ({where})"


@pytest.mark.parametrize(
    "field", ["actuator_forcerange", "actuator_ctrlrange", "jnt_actfrcrange", "tendon_lengthspring"]
)
def test_a_range_that_is_backwards_is_an_obstacle(field):
    model = physics.load(
        xml(
            '<body><joint name="it" actuatorfrcrange="-1 1"/><geom size=".1"/></body>',
            """<tendon><fixed name="it" stiffness="1" springlength="-1 1">
            <joint joint="it" coef="1"/></fixed></tendon>
            <actuator><motor joint="it" ctrlrange="-1 1" forcerange="-1 1"/></actuator>""",
        )
    )
    backwards = model.tree_replace({field: np.array([[1.0, -1.0]])})
    assert "comes first" in physics.obstacles(backwards)["simd"]


def test_a_solver_that_is_cut_short_stops_where_mujocos_does_without_friction(x64):
    ball = '<body pos="0 0 .1"><freejoint/><geom size=".1"/></body>'
    rest = '<option iterations="1" ls_iterations="6"/><default><geom friction="0"/></default>'
    model, rng = physics.load(xml(FLOOR + ball, rest)), np.random.default_rng(0)
    for _ in range(20):
        q, qd = model.mj_model.qpos0 + 0.01 * rng.normal(size=7), rng.normal(size=6)
        state = physics.step(model, physics.init(model, q, qd), np.zeros(0), backend="simd")
        np.testing.assert_allclose(state.qd, stepped(model.mj_model, q, qd), atol=1e-6)


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_a_negative_inertia_diverges_and_spoils_no_gradient(backend):
    model = physics.load(
        xml("""<body><joint axis="0 1 0" range="-50 50"/><geom size=".1" pos=".3 0 0"/>
        <body pos=".3 0 0"><joint axis="1 0 1"/><geom size=".1" pos=".3 .1 0"/></body></body>""")
    )

    def speed(scale, added):
        heavy = model.replace(body_mass=scale * model.body_mass + added)
        start = physics.init(heavy, jnp.ones(2), jnp.ones(2), backend=backend)
        end = physics.step(heavy, start, jnp.zeros(0), 6, backend)
        return end.qd.sum(), end.diverged

    slopes, diverged = jax.vmap(jax.grad(speed, has_aux=True), (None, 0))(1.0, jnp.array([0, -1e3]))
    assert diverged.tolist() == [0, 1]
    assert np.isfinite(slopes[0]) and slopes[1] == 0


@pytest.mark.parametrize("shape", ['size=".1"', 'type="cylinder" size=".1 .2"'])
def test_the_slope_by_the_place_of_a_centred_geom_that_a_tether_wraps(shape, x64):
    model = physics.load(
        xml(
            f"""<site name="left" pos="-.3 .03 0"/><site name="right" pos=".3 .03 0"/>
            <body simple="false"><joint type="slide" axis="0 1 0"/><geom name="reel" {shape}/>
            <site name="side" pos="0 .2 0"/></body>""",
            """<tendon><spatial range="0 .6"><site site="left"/><geom geom="reel" sidesite="side"/>
            <site site="right"/></spatial></tendon>""",
        )
    )

    def speed(place):
        moved = model.replace(geom_pos=place)
        return physics.step(moved, physics.init(moved, jnp.zeros(1), jnp.zeros(1)), jnp.zeros(0)).qd

    def mujocos(shift):
        mj = copy.copy(model.mj_model)
        mj.geom_pos[0, 1] = shift
        mujoco.mj_setConst(mj, mujoco.MjData(mj))
        return stepped(mj, 0, 0)

    expected = (mujocos(1e-5) - mujocos(-1e-5)) / 2e-5
    np.testing.assert_allclose(jax.jacfwd(speed)(jnp.zeros((1, 3)))[:, 0, 1], expected, rtol=1e-4)


MESH = '<mesh name="rock" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/>'
ASSETS = f'<asset>{MESH}<hfield name="hill" nrow="2" ncol="2" size="1 1 1 1"/></asset>'


def geom(kind, more=""):
    own = {"mesh": 'mesh="rock"', "hfield": 'hfield="hill"'}.get(kind, 'size=".1 .2 .3"')
    return f'<geom type="{kind}" {own} {more}/>'


def test_mjx_gives_all_its_obstacles_at_once():
    parts = geom("cylinder", 'name="can"') + geom("ellipsoid", 'name="egg"')
    parts += geom("mesh", 'name="stone" margin=".01"')
    rest = ASSETS + '<option integrator="implicitfast" density="1" noslip_iterations="1"/>'
    text = physics.obstacles(physics.load(xml(f"{geom('box')}<body><joint/>{parts}</body>", rest)))
    for words in "noslip", "density", "a box (geom 'can')", "a box (geom 'egg')", "'stone'":
        assert words in text["mjx"]


@pytest.mark.slow
def test_the_shapes_that_mjx_takes_together():
    kinds = "plane hfield sphere capsule ellipsoid cylinder box mesh".split()  # noqa: SIM905
    for a, b in itertools.combinations_with_replacement(range(len(kinds)), 2):
        if kinds[b] in ("plane", "hfield"):  # These cannot move.
            continue
        world = f"{geom(kinds[a])}<body><joint/>{geom(kinds[b])}</body>"
        mj = mujoco.MjModel.from_xml_string(xml(world, ASSETS))
        if (a, b) in support.MEET:
            put(mj, {})
        else:
            with pytest.raises(NotImplementedError, match="collisions"):
                put(mj, {})
