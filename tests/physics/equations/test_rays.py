"""`physics.ray` and the rangefinder, against `mj_ray` and plain MuJoCo's sensors."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jumpylite as jp
from jumpylite import physics
from tests.modes import quick_with_jit
from tests.physics.engines.test_simd import assert_same_bits
from tests.physics.equations.test_shapes import SOLIDS, advance, assets, by_mujoco, geom, numbers

DOWN = np.array([0, 0, -1.0])


def yard(sensors="", option=""):
    """Every shape, both fixed and on a free body, beside mocap, hidden and transparent geoms."""
    fixed, carried = (
        "".join(
            geom(kind, f'pos="{0.35 * i - 0.9} {y} .1" euler="{20 * i} 7 40" group="{i + 1}"')
            for i, kind in enumerate(SOLIDS)
        )
        for y in (0.5, 0)
    )
    sites = "".join(
        f'<site name="s{i}" pos="{numbers(x[:3] * 0.4)}" zaxis="{numbers(x[3:])}"/>'
        for i, x in enumerate(np.random.default_rng(0).normal(size=(12, 6)))
    )
    return mujoco.MjModel.from_xml_string(f"""<mujoco>{assets()}<option {option}/>
      <asset><material name="glass" rgba="1 1 1 0"/><material name="paint"/></asset>
      <default><geom contype="0" conaffinity="0"/></default>
      <worldbody>
        <geom type="plane" size="1.2 0 1" pos="0 0 -.6" euler="10 5 0"/>
        {geom("hfield", 'pos="0 -.6 -.2" euler="-8 4 30"')}
        <geom size=".5" rgba="1 1 1 0"/><geom size=".6" material="glass"/>
        <site name="eye" pos=".1 0 2" zaxis="0 0 -1"/>
        <body pos="0 .1 0" euler="0 0 9"><body name="shelf" euler="5 0 0">{fixed}</body></body>
        <body mocap="true" pos=".6 -.4 .5"><body>
          <geom size=".2" pos="0 0 .01" material="paint"/><inertial mass="1" pos="0 0 0"
            diaginertia="1 1 1"/></body></body>
        <body name="rack" pos="0 0 .4"><freejoint/>{carried}{sites}</body>
      </worldbody><sensor>{sensors}</sensor></mujoco>""")


MODEL = yard()
SYS = physics.load(MODEL)
Q = np.array([0.1, -0.1, 0.45, 0.9, 0.1, 0.2, -0.3])


def posed(model, q=Q):
    data = mujoco.MjData(model)
    data.qpos = q
    mujoco.mj_forward(model, data)
    return data


def start(sys=SYS, q=Q, backend="mujoco"):
    return physics.init(sys, q, np.zeros(sys.nv), backend=backend)


def by_mj_ray(model, data, origins, directions, body=-1, groups=range(6)):
    found, hit, mask = [], np.zeros(1, np.int32), np.isin(range(6), groups).astype(np.uint8)
    for ray in zip(*np.broadcast_arrays(np.float64(origins), np.float64(directions)), strict=True):
        found.append((mujoco.mj_ray(model, data, *ray, mask, True, body, hit), hit[0]))
    return np.transpose(found)


def scattered(count, seed=0):
    """Rays of all lengths. Some start inside geoms, and a quarter run along an axis."""
    rng = np.random.default_rng(seed)
    origins, directions = rng.normal(size=(2, count, 3))
    directions[::4] = np.eye(3)[rng.integers(3, size=count)][::4] * directions[::4]
    return origins * [0.6, 0.5, 0.3], directions


def assert_agrees(got, expected, tolerance=1e-9):
    assert_array_equal(got[1], expected[1])
    assert_allclose(got[0], expected[0], tolerance, tolerance)


@pytest.mark.parametrize("backend", ["mujoco", "simd"])
def test_every_shape_from_outside_and_inside(backend, x64):
    state, data = start(backend=backend), posed(MODEL)
    data.mocap_pos += 0.1
    mujoco.mj_forward(MODEL, data)
    state = physics.forward(SYS, state.replace(mocap_pos=data.mocap_pos), backend)
    rays = scattered(5000)
    assert_agrees(got := physics.ray(SYS, state, *rays), by_mj_ray(MODEL, data, *rays))
    assert set(got[1].tolist()) == {-1, *range(MODEL.ngeom)} - {2, 3}


def test_narrow_beams_lose_no_geom(x64):
    """Rays that are alike rule most geoms out together."""
    rng = np.random.default_rng(0)
    spread = rng.choice([0, 0.01, 0.1], (2, 300, 1, 1)) * rng.normal(size=(2, 300, 32, 3))
    rays = (np.array(scattered(300))[:, :, None] + spread).reshape(2, -1, 3)
    assert_agrees(physics.ray(SYS, start(), *rays), by_mj_ray(MODEL, posed(MODEL), *rays))


def test_straight_rays_on_a_height_field_and_on_many_steps(x64):
    """Some start within the field, under it, or beside it. The slopes are MuJoCo's normals."""
    rng = np.random.default_rng(0)
    places = np.mgrid[0.7:2:7j, -0.6:0.6:5j, 0:0:1j].reshape(3, -1).T + rng.normal(0, 0.03, (35, 3))
    steps = "".join(f'<geom type="box" size=".1 .1 .1" pos="{numbers(x)}"/>' for x in places)
    first = '<asset><hfield name="first" nrow="2" ncol="3" size="1 1 1 1"/></asset>'
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>{first}{assets()}<worldbody>
        {geom("hfield", 'euler="0 0 20"')}{steps}</worldbody></mujoco>""")
    sys, data, normal = physics.load(model), posed(model, []), np.zeros(3)
    origins = np.mgrid[-0.7:2.2:61j, -0.7:0.7:32j, 0:0:1j].reshape(3, -1).T
    origins[:, 2], state = rng.uniform(-0.3, 0.6, len(origins)), start(sys, np.zeros(0))
    for way in (-2 * DOWN, 2 * DOWN):
        got = physics.ray(sys, state, origins, way)
        assert_agrees(got, by_mj_ray(model, data, origins, way))
    slopes = jax.grad(lambda x: physics.ray(sys, state, x, way)[0].sum())(origins)
    for origin, slope in zip(origins[got[1] == 0], np.asarray(slopes)[got[1] == 0], strict=True):
        mujoco.mj_rayHfield(model, data, 0, origin, way, normal)
        assert_allclose(slope, -normal / (normal @ way), atol=1e-9)


def test_bodies_and_groups_are_left_out(x64):
    rays, data, body = scattered(500), posed(MODEL), MODEL.body("rack").id
    got = physics.ray(SYS, start(), *rays, exclude="rack", groups=[1, 5])
    assert_agrees(got, by_mj_ray(MODEL, data, *rays, body, [1, 5]))
    assert MODEL.geom_group[got[1].max()] == 6  # It counts as the last group.
    nothing = physics.ray(SYS, start(), *rays, exclude=range(MODEL.nbody))
    assert_array_equal(nothing, -1)


@quick_with_jit
def test_each_mode_gives_the_same_bits(mode):
    state, (origins, _) = start(), np.float32(scattered(70))
    expected = physics.ray(SYS, state, origins.reshape(7, 10, 3), DOWN)
    assert_agrees(
        np.reshape(expected, (2, 70)), by_mj_ray(MODEL, posed(MODEL), origins, DOWN), 1e-5
    )
    got = mode(lambda *x: physics.ray(SYS, *x, DOWN))(*mode.values((state, origins)))
    assert jp.backend_of(got) == mode.backend
    assert (got[0].dtype, got[1].dtype, expected[0].shape) == (np.float32, np.int32, (7, 10))
    assert_same_bits(got, expected)


def changed(changes):
    model = copy.copy(MODEL)
    for name, value in changes.items():
        setattr(model, name, value)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def nudges(rng, count):
    """For each field that moves or scales a geom, so many directions in which it may change."""
    solid = np.isin(MODEL.geom_type, range(2, 7))[:, None]
    return {
        "geom_size": rng.uniform(-1, 1, (count, MODEL.ngeom, 3)) * MODEL.geom_size * solid,
        "geom_pos": rng.normal(size=(count, MODEL.ngeom, 3)),
        "body_pos": rng.normal(size=(count, MODEL.nbody, 3)) * (MODEL.body_parentid > 0)[:, None],
    }


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_batch_of_randomized_models(device, monkeypatch, x64):
    rng, rays = np.random.default_rng(0), scattered(300)
    fields = {name: getattr(MODEL, name) + 0.3 * x for name, x in nudges(rng, 3).items()}
    q = Q + 0.2 * rng.normal(size=(3, 7))
    monkeypatch.setattr(jax, "default_backend", lambda: device)

    def cast(changes, q):
        sys = SYS.tree_replace(changes)
        return physics.ray(sys, start(sys, q), *rays)

    got = np.array(jax.jit(jax.vmap(cast))(fields, q))
    for member in range(3):
        model = changed({name: x[member] for name, x in fields.items()})
        assert_agrees(got[:, member], by_mj_ray(model, posed(model, q[member]), *rays))


@pytest.mark.slow
def test_derivatives_by_the_rays_the_pose_and_the_geoms(x64):
    rng, rays = np.random.default_rng(0), np.array(scattered(1500))
    ways = {name: x[0] for name, x in nudges(rng, 1).items()}
    point = {name: getattr(MODEL, name) for name in ways}, Q, rays
    way = ways, rng.normal(size=7), rng.normal(size=rays.shape)

    def ours(changes, q, rays):
        sys = SYS.tree_replace(changes)
        return physics.ray(sys, start(sys, q, "simd"), *rays)[0]

    def mujocos(nudge):
        changes, q, rays = jax.tree.map(lambda x, y: x + nudge * y, point, way)
        return by_mj_ray(model := changed(changes), posed(model, q), *rays)

    (ahead, geoms), (behind, same) = mujocos(1e-7), mujocos(-1e-7)
    smooth = (geoms == same) & (np.abs(ahead - behind) < 2e-4)
    assert len(set(geoms[smooth])) == MODEL.ngeom - 1
    slopes = np.asarray(jax.jvp(ours, point, way)[1])
    assert_allclose(slopes[smooth], (ahead - behind)[smooth] / 2e-7, 1e-4, 1e-5)
    back = jax.grad(lambda *x: ours(*x) @ smooth, (0, 1, 2))(*point)
    along = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, back, way)))
    assert_allclose(along, slopes @ smooth, 1e-9)
    with pytest.raises(NotImplementedError, match="only first derivatives"):
        jax.hessian(lambda x: physics.ray(SYS, start(), x, DOWN)[0])(jnp.ones(3))


def test_a_ray_that_is_not_finite_or_has_no_direction_spoils_only_itself(x64):
    origins, directions = scattered(32)
    expected = by_mj_ray(MODEL, posed(MODEL), origins, directions)
    origins[0, 0], origins[1, 1], directions[2], directions[3, 2] = np.nan, np.inf, 0, np.nan
    expected[:, :4] = [[np.nan], [-1]]
    assert_agrees(physics.ray(SYS, start(), origins, directions), expected)
    broken = start().replace(xpos=np.full((MODEL.nbody, 3), np.nan))
    assert np.isnan(physics.ray(SYS, broken, origins, directions)[0]).all()


def test_no_ray_falls_between_two_steps_and_one_ray_or_none_is_enough():
    steps = "".join(f'<geom type="box" size=".25 1 {x + 1}" pos="{x / 2} 0 0"/>' for x in range(3))
    sys = physics.load(f"<mujoco><worldbody>{steps}</worldbody></mujoco>")
    state = start(sys, np.zeros(0))
    assert physics.ray(sys, state, [0.25, 1, 5], [0, 0, -1]) == (3, 1)
    for values in (jp.to_numpy, jp.to_jax):
        assert physics.ray(sys, state, values(np.zeros((0, 3))), DOWN)[0].shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"origins": np.zeros((4, 2))}, r"shapes \(..., 3\)"),
        ({"directions": np.ones((5, 3))}, "that broadcast"),
        ({"exclude": "rock"}, "no body 'rock'.*'rack'"),
        ({"exclude": [1, 99]}, "no body 99"),
        ({"groups": [1, 0, 0, 0, 0, 0]}, "not a flag for each group"),
        ({"groups": 6}, "from 0 to 5"),
        ({"state": lambda x: x.replace(q=Q + 1)}, r"physics\.forward"),
        ({"state": lambda x: jax.tree.map(lambda y: y[None], x)}, "use jax.vmap"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    given = {"origins": np.zeros((4, 3)), "directions": DOWN, "state": lambda x: x} | arguments
    with pytest.raises(ValueError, match=message):
        physics.ray(SYS, given.pop("state")(start()), **given)


def test_a_geom_that_rays_would_get_wrong_is_refused_until_it_is_left_out():
    world = geom("mesh", 'contype="0" conaffinity="0"') + '<geom size=".5" group="1"/>'
    rock = '<mesh name="rock" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1" face="0 2 1 0 1 3 0 3 2 1 2 3"/>'
    xml = f"<mujoco><asset>{rock}</asset><worldbody>{world}</worldbody></mujoco>"
    grown = physics.load(xml)
    grown = grown.replace(mesh_vert=2 * grown.mesh_vert)
    sdf = physics.load(xml.replace('type="mesh"', 'type="sdf"'))
    for sys, message in (grown, "vertices were changed"), (sdf, "an sdf"):
        state = start(sys, np.zeros(0))
        with pytest.raises((ValueError, NotImplementedError), match=message):
            physics.ray(sys, state, -DOWN, DOWN)
        assert physics.ray(sys, state, -DOWN, DOWN, groups=1) == (0.5, 1)


@pytest.mark.slow
def test_derivatives_of_rangefinders(x64):
    model = yard("".join(f'<rangefinder site="s{i}" data="dist normal"/>' for i in range(12)))
    sys, (q, ways) = physics.load(model), np.random.default_rng(0).normal(0, 0.4, (2, 30, 7))

    def read(q):
        return physics.init(sys, q, np.zeros(6), fields=["sensordata"], backend="simd").sensordata

    got = np.einsum("nij,nj->ni", jax.vmap(jax.jacrev(read))(q), ways)
    ahead, behind = ([posed(model, x).sensordata for x in q + h * ways] for h in (1e-7, -1e-7))
    assert_allclose(got, np.subtract(ahead, behind) / 2e-7, 1e-4, 1e-5)


@pytest.mark.parametrize("integrator", ["Euler", pytest.param("RK4", marks=pytest.mark.slow)])
def test_rangefinders_with_all_their_data(integrator, x64):
    every = 'data="dist dir origin point normal depth"'
    sensors = "".join(f'<rangefinder site="s{i}" {every}/>' for i in range(12))
    sensors += '<rangefinder site="s0" cutoff=".5"/><rangefinder site="eye" data="dist normal"/>'
    model, rng = yard(sensors, f'integrator="{integrator}"'), np.random.default_rng(0)
    sys, qd = physics.load(model), np.ones(6)
    for q in rng.normal(0, 0.4, (150, 7)):
        state = physics.init(sys, q, qd, fields=["sensordata"], backend="simd")
        got = physics.step(sys, state, np.zeros(0), 2, "simd").sensordata
        assert_allclose(got, by_mujoco(model, q, qd, 2).sensordata, 1e-8, 1e-8)
    assert "rangefinder" in physics.obstacles(sys, fields=["sensordata"])["analytic"]


@pytest.mark.parametrize(("wide", "tolerance"), [(True, 1e-7), (False, 2e-3)])
def test_a_body_lands_on_a_far_tile_of_a_large_terrain(wide, tolerance):
    """The terrain is 400 m wide. Its rays place the body, and see it after its fall."""
    spec = mujoco.MjSpec.from_string(f"""<mujoco><option tolerance="1e-15"/><worldbody>
        <body name="ball"><freejoint/>{geom("sphere")}</body></worldbody></mujoco>""")
    heights = np.random.default_rng(0).random(401 * 401)
    spec.add_hfield(name="land", nrow=401, ncol=401, size=[200, 200, 0.3, 1], userdata=heights)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname="land")
    sys, rest = physics.load(model := spec.compile()), np.array([0, 0, 0, 1, 0, 0, 0.0])
    above = np.array([[190.25, -180.5, 1], [-150.5, 199.25, 1], [0.25, 0.5, 1]])

    def fall(above):
        drop, _ = physics.ray(sys, start(sys, rest, "simd"), above, DOWN, exclude="ball")
        q = jnp.concatenate([above + DOWN * (drop - 0.11), rest[3:]])
        state = advance(sys, q, np.zeros(6), 60)
        return q, state.q, physics.ray(sys, state, above, DOWN)

    with jax.enable_x64(wide):
        found = jax.tree.map(np.float64, jax.jit(jax.vmap(fall))(above))
    for origin, q, after, *got in zip(above, *found[:2], *found[2], strict=True):
        data = by_mujoco(model, q, 0, 60)
        assert data.ncon
        assert_allclose(after, data.qpos, atol=tolerance)
        assert_agrees(got, by_mj_ray(model, data, [origin], DOWN)[:, 0], tolerance)
