"""Meshes, cylinders, ellipsoids and height fields, and many pairs, against plain MuJoCo."""

import concurrent.futures
import copy
import ctypes
import gc
import itertools
import weakref

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import physics
from jumpylite.physics._engines.mujoco.c_api import library
from jumpylite.physics._engines.simd import kernel
from jumpylite.physics._equations import collision
from tests.physics.engines.test_simd import assert_same_bits, kernel_of
from tests.physics.random_models import random_xml

pytestmark = pytest.mark.usefixtures("x64")
SOLIDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
PAIRS = [
    *itertools.product(("plane", "hfield"), SOLIDS),
    *itertools.combinations_with_replacement(SOLIDS, 2),
]


def numbers(values):
    return " ".join(f"{x:.6g}" for x in np.ravel(values))


def assets(seed=0, vertices=40):
    rng = np.random.default_rng(seed)
    rock = rng.normal(size=(vertices, 3))
    rock *= [0.1, 0.13, 0.16] / np.linalg.norm(rock, axis=1, keepdims=True)
    return f"""<asset><mesh name="rock" vertex="{numbers(rock)}"/>
        <hfield name="hills" nrow="6" ncol="7" size=".5 .4 .1 .2"
            elevation="{numbers(rng.random(42))}"/></asset>"""


def geom(kind, more=""):
    own = {"mesh": 'mesh="rock"', "hfield": 'hfield="hills"'}.get(kind, 'size=".1 .13 .16"')
    return f'<geom type="{kind}" {own} {more}/>'


def scene(world, option="", flags="", seed=0):
    return mujoco.MjModel.from_xml_string(f"""<mujoco>{assets(seed)}
        <option tolerance="1e-15" {option}><flag {flags}/></option>
        <worldbody>{world}</worldbody></mujoco>""")


def racks(more="", **options):
    """Two free bodies with a row of all solids, so wide that any two geoms can meet alone."""
    floors = geom("plane", 'name="plane0" pos="0 0 -9" euler="10 5 0"')
    floors += geom("hfield", 'name="hfield0" pos="9 0 0" euler="-8 4 30"')
    rows = [
        "".join(
            geom(kind, f'name="{kind}{side}" pos="{0.6 * i} 0 0" euler="{20 * i} 7 40" {more}')
            for i, kind in enumerate(SOLIDS)
        )
        for side in (0, 1)
    ]
    bodies = "".join(f'<body pos="0 0 {i}"><freejoint/>{x}</body>' for i, x in enumerate(rows))
    return scene(floors + bodies, **options)


def meeting(model, first, second, rng):
    """A state of `racks` in which these two geoms are near each other."""
    data, reach = mujoco.MjData(model), {"plane": 0.08, "hfield": 0.14}.get(first, 0.22)
    data.qpos[3:7], data.qpos[10:] = rng.normal(size=(2, 4))
    mujoco.mj_kinematics(model, data)
    way = rng.normal(size=3) + np.array([0, 0, 4 * (first not in SOLIDS)])
    place = data.geom(f"{first}0").xpos + way / np.linalg.norm(way) * reach * rng.uniform(0.8, 1.3)
    data.qpos[7:10] += place - data.geom(f"{second}1").xpos
    return data.qpos.copy()


def meetings(model, count):
    rng = np.random.default_rng(0)
    q = np.array([meeting(model, *pair, rng) for pair in PAIRS for _ in range(count)])
    return q, rng.normal(size=(len(q), model.nv))


def by_mujoco(model, q, qd, n_frames=1):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = q, qd
    mujoco.mj_step(model, data, n_frames)
    return data


def advance(sys, q, qd, n_frames=1, backend="simd"):
    start = physics.init(sys, q, qd, backend=backend)
    return physics.step(sys, start, np.zeros(sys.nu), n_frames, backend)


def assert_agrees(sys, model, states, n_frames=1):
    """Returns the pairs of types that touched, in the states where MuJoCo agrees with itself."""
    rng, touched = np.random.default_rng(0), set()
    for q, qd in states:
        data, got = by_mujoco(model, q, qd, n_frames), advance(sys, q, qd, n_frames)
        assert not got.diverged
        scale = 1 + np.abs(data.qvel).max()
        if (error := np.abs(got.qvel - data.qvel).max() / scale) < 1e-8:
            touched |= {tuple(model.geom_type[x]) for x in data.contact.geom}
            continue
        nudged = (q + 1e-15 * rng.normal(size=q.shape) for _ in range(1000))
        others = (by_mujoco(model, x, qd, n_frames).qvel for x in nudged)
        assert any(np.abs(x - data.qvel).max() / scale > 0.1 * error for x in others)
    return touched


@pytest.fixture(scope="module")
def rack():
    return physics.load(racks())


def test_every_pair_of_shapes(rack):
    model = rack.mj_model
    assert len(assert_agrees(rack, model, zip(*meetings(model, 12), strict=True))) == len(PAIRS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"more": 'margin=".02" gap=".01"'},
        {"flags": 'multiccd="disable"', "option": 'ccd_tolerance="1e-3" ccd_iterations="9"'},
        pytest.param({"flags": 'nativeccd="disable"'}, marks=pytest.mark.exhaustive),
    ],
    ids=["margins", "rough", "libccd"],
)
def test_every_pair_of_shapes_under_other_options(options):
    model = racks(**options)
    states = zip(*meetings(model, 12), strict=True)
    assert len(assert_agrees(physics.load(model), model, states)) == len(PAIRS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* has no effect")
def test_sizes_and_places_that_vary(rack):
    rng, touched = np.random.default_rng(0), set()
    for _ in range(4):
        model = copy.copy(rack.mj_model)
        model.geom_size[np.isin(model.geom_type, range(2, 7))] *= rng.uniform(0.8, 1.6, (10, 3))
        model.geom_pos += 0.2 * rng.normal(size=model.geom_pos.shape)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        changes = {name: getattr(model, name)[None] for name in ("geom_size", "geom_pos")}
        varied = jax.tree.map(lambda x: x[0], rack.tree_replace(changes))
        touched |= assert_agrees(varied, model, zip(*meetings(model, 4), strict=True))
    assert len(touched) == len(PAIRS)


@pytest.mark.parametrize(
    "seed",
    [
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2)),
        *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 12)),
    ],
)
def test_a_random_model_of_mixed_shapes(seed):
    xml = random_xml(seed, 3, 'tolerance="1e-15"').replace(
        "<worldbody>", assets(seed) + "<worldbody>"
    )
    spec, rng = mujoco.MjSpec.from_string(xml), np.random.default_rng(seed)
    for each, kind in zip(spec.geoms[1:], itertools.cycle(rng.permutation(SOLIDS[1:]))):
        each.type = getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}")
        each.size, each.meshname = rng.uniform(0.05, 0.2, 3), "rock" * (kind == "mesh")
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname="hills")
    model = spec.compile()
    spreads = np.linspace(0.05, 0.5, 60)
    states = [(rng.normal(model.qpos0, x), rng.normal(size=model.nv)) for x in spreads]
    assert len(assert_agrees(physics.load(model), model, states)) > 4


@pytest.fixture(scope="module")
def crowd(rack):
    """States of which one is NaN, and what each gives alone."""
    with jax.enable_x64(True):
        q, qd = (np.random.default_rng(0).permutation(x) for x in meetings(rack.mj_model, 3))
        q[5, 11] = np.nan
        alone = jp.vmap(lambda *x: advance(rack, *x, 3))(q, qd)
    assert np.flatnonzero(alone.diverged).tolist() == [5]
    return q, qd, alone


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_bits_depend_on_neither_mode_nor_neighbours_nor_threads(rack, crowd, device, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: device)
    run, (q, qd, alone) = jax.jit(jax.vmap(lambda *x: advance(rack, *x, 3))), crowd
    orders = [np.random.default_rng(seed).permutation(len(q)) for seed in range(4)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for order, got in zip(orders, pool.map(lambda x: run(q[x], qd[x]), orders), strict=True):
            assert_same_bits(got, jax.tree.map(lambda x, at=order: np.asarray(x)[at], alone))


def test_an_error_in_mujoco_ends_only_the_simulation_that_it_is_in(rack, crowd, caplog):
    model, (q, qd, alone) = rack.mj_model, crowd
    table = (ctypes.c_void_p * 81).in_dll(library(), "mjCOLLISIONFUNC")
    own, sound = table[place := 7 * 9 + 7], np.isfinite(q).all(axis=1)
    # As the test of two meshes, this takes the first bytes of the model for its message.
    table[place] = ctypes.cast(library().mju_error, ctypes.c_void_p).value
    try:
        got = jax.jit(jax.vmap(lambda *x: advance(rack, *x, 3)))(q, qd)
        failed = np.asarray(got.diverged) > 0
    finally:
        table[place] = own
    geoms = [by_mujoco(model, *x).contact.geom for x in zip(q[sound], qd[sound], strict=True)]
    meshes = np.array([(model.geom_type[x] == 7).all(axis=1).any() for x in geoms])
    assert meshes.any()
    assert failed[sound][meshes].all()
    assert failed.mean() < 0.2
    assert caplog.text.count("diverged because MuJoCo failed in its search") == 1
    assert_same_bits(np.asarray(got.qvel)[~failed], alone.qvel[~failed])
    assert_same_bits(jp.vmap(lambda *x: advance(rack, *x, 3))(q, qd), alone)


def rock_on_hills(seed=0):
    rock = f'<body pos="0 0 .13"><freejoint/>{geom("ellipsoid")}</body>'
    return physics.load(scene(geom("hfield") + rock, seed=seed))


def test_another_terrain_compiles_no_kernel_and_has_its_own_heights(monkeypatch):
    def check(sys):
        got = jax.jit(lambda q: advance(sys, q, np.ones(6)))(sys.qpos0)
        data = by_mujoco(sys.mj_model, sys.qpos0, np.ones(6))
        assert data.ncon
        np.testing.assert_allclose(got.qvel, data.qvel, atol=1e-7)
        ray = np.array([0.3, 0.2, 1]), np.array([0, 0, -1.0])
        expected = mujoco.mj_ray(sys.mj_model, data, *ray, None, True, -1, None)
        np.testing.assert_allclose(physics.ray(sys, got, *ray)[0], expected, atol=1e-12)

    check(rock_on_hills(1))
    gc.collect()
    monkeypatch.setattr(kernel.Kernel, "_compile", None)
    check(rock_on_hills(1).replace(hfield_data=np.random.default_rng(0).random(42)))


def test_geoms_that_barely_touch_the_cells_of_two_height_fields():
    """The bound from the heights under a geom must drop no contact, at a spike or at a rim."""
    rng, kinds = np.random.default_rng(0), ("capsule", "box", "mesh")
    spikes = numbers((rng.random(30 * 20) < 0.02) * rng.random(30 * 20))
    apart = 'conaffinity="0"'
    bodies = "".join(f"<body><freejoint/>{geom(x, apart)}</body>" for x in kinds)
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>{assets()}<option tolerance="1e-15"/>
        <asset><hfield name="spikes" nrow="30" ncol="20" size="1 .8 .4 .1" elevation="{spikes}"/>
        </asset><worldbody>{geom("hfield", 'pos="0 0 -5"')}
        <geom type="hfield" hfield="spikes" euler="10 20 30" margin=".01"/>{bodies}</worldbody>
        </mujoco>""")
    data, states = mujoco.MjData(model), []
    for _ in range(25):
        data.qpos = np.hstack(
            [rng.uniform(-1, 1, (3, 2)), np.ones((3, 1)), rng.random((3, 4))]
        ).flat
        for body in list(range(3)) * 200:  # Each comes down until it touches.
            mujoco.mj_fwdPosition(model, data)
            data.qpos[7 * body + 2] -= 0.007 * (body + 2 not in data.contact.geom)
        states.append((data.qpos.copy(), -np.ones(18)))
    assert len(assert_agrees(physics.load(model), model, states)) == 3


def test_the_scratch_goes_with_the_model():
    sys = rock_on_hills(3)
    advance(sys, sys.qpos0, np.ones(6))
    routine = weakref.ref(kernel_of(sys).memory[2][0])
    del sys
    gc.collect()
    assert routine() is None


def test_the_analytic_engine_names_the_shapes_that_it_lacks():
    assert "between an hfield and an ellipsoid" in physics.obstacles(rock_on_hills())["analytic"]


def heap(count):
    """Four free bodies of so many small geoms each, spread over a disc, among obstacles."""
    rng = np.random.default_rng(0)
    kinds = itertools.cycle(("sphere", "cylinder", "ellipsoid"))
    bodies = (
        "".join(
            f'<geom type="{kind}" size=".04 .05 .03" pos="{numbers(rng.normal(size=2) * 0.13)} 0"/>'
            for kind in itertools.islice(kinds, count)
        )
        for _ in range(4)
    )
    placed = (f'<body pos="0 0 {i / 4}"><freejoint/>{x}</body>' for i, x in enumerate(bodies))
    walls = geom("box", 'pos=".3 0 .3" euler="5 10 20"') + geom("capsule", 'pos="-.3 0 .4"')
    return scene(geom("plane") + walls + "".join(placed))


@pytest.mark.slow
def test_thousands_of_pairs_and_more_contacts_than_there_is_room_for(caplog):
    sys, rng = physics.load(model := heap(40)), np.random.default_rng(0)
    q = model.qpos0 + 0.15 * rng.normal(size=(12, model.nq))
    assert len(assert_agrees(sys, model, [(x, np.ones(24)) for x in q])) == 15

    # One pose with too many contacts, and then a different one of nearly as many in each lane.
    q = np.tile(model.qpos0, (9, 1))
    q[:, 2::7] = np.outer(np.linspace(0.01, 0.09, 9), range(4)) + 1
    counts = np.array([by_mujoco(model, x, np.ones(24)).ncon for x in q])
    run = jax.vmap(lambda q: advance(sys, q, np.ones(24)))
    assert not caplog.text
    got = jax.jit(run)(q)
    np.testing.assert_array_equal(got.diverged, counts > collision.ROOM)
    assert caplog.text.count("diverged because it found more than 512 contacts") == 1
    assert 0 < got.diverged.sum() < 8
    assert_same_bits(got, jp.vmap(lambda q: advance(sys, q, np.ones(24)))(q))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* has no effect")
def test_derivatives_through_every_pair_of_shapes():
    """By the pose and by the sizes, wherever two differences of MuJoCo's steps agree."""
    precise = 'ccd_tolerance="1e-15" ccd_iterations="200"'
    model, rng = racks(option=precise), np.random.default_rng(0)
    sys, (q, qd) = physics.load(model), meetings(model, 10)
    ways = rng.normal(size=q.shape), 0.3 * rng.normal(size=(len(q), model.ngeom, 3))
    weights = rng.normal(size=model.nv)

    def ours(q, sizes, qd):
        return advance(sys.replace(geom_size=sizes), q, qd).qvel @ weights

    def difference(state, nudge):
        found = []
        for x in (nudge, -nudge):
            moved = copy.copy(model)
            moved.geom_size += x * ways[1][state]
            mujoco.mj_setConst(moved, mujoco.MjData(moved))
            found.append(by_mujoco(moved, q[state] + x * ways[0][state], qd[state]).qvel @ weights)
        return (found[0] - found[1]) / (2 * nudge)

    slopes = jax.jit(jax.vmap(jax.grad(ours, (0, 1)), (0, None, 0)))(q, model.geom_size, qd)
    got = np.sum(slopes[0] * ways[0], axis=1) + np.sum(slopes[1] * ways[1], axis=(1, 2))
    errors, touched = [], set()
    for state in range(len(q)):
        coarse, fine = difference(state, 1e-4), difference(state, 3e-5)
        if abs(coarse - fine) < 1e-3 * abs(fine):
            data = by_mujoco(model, q[state], qd[state])
            touched |= {tuple(model.geom_type[x]) for x in data.contact.geom}
            errors.append(abs(got[state] - fine) / (1 + abs(fine)))
    assert len(touched) == len(PAIRS)
    assert np.median(errors) < 1e-4
    assert max(errors) < 2e-2


@pytest.mark.slow
def test_a_cylinder_that_stands_on_a_box_is_pushed_out_harder_the_deeper_it_is():
    """MuJoCo's points of contact jump about here, but their depth has a slope."""
    can = f'<body pos="0 0 .289"><freejoint/>{geom("cylinder")}</body>'
    sys = physics.load(model := scene(geom("box") + can))
    lift = np.eye(7)[2]
    slope = jax.jvp(lambda q: advance(sys, q, jnp.zeros(6)).qvel[2], (model.qpos0,), (lift,))[1]
    ahead, behind = (by_mujoco(model, model.qpos0 + x * lift, 0).qvel[2] for x in (1e-6, -1e-6))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-3)


@pytest.mark.parametrize("limit", ["", 'maxhullvert="30"'])
def test_a_hull_of_many_vertices_that_barely_touches(limit):
    """The tests before MuJoCo's must drop no contact, however shallow."""
    xml = f"""<mujoco>{assets(1, 900).replace("<mesh", f"<mesh {limit}")}<option tolerance="1e-15"/>
        <worldbody>{geom("mesh")}<body><freejoint/>{geom("mesh")}</body></worldbody></mujoco>"""
    sys, rng, states = physics.load(xml), np.random.default_rng(0), []
    data = mujoco.MjData(model := sys.mj_model)
    for way in rng.normal(size=(60, 7)):
        data.qpos, line = 0.4 * way / np.linalg.norm(way[:3]), np.zeros(6)
        mujoco.mj_kinematics(model, data)
        gap = mujoco.mj_geomDistance(model, data, 0, 1, 1.0, line)
        data.qpos[:3] += (line[:3] - line[3:]) * (1 + 1e-5 / gap)
        assert by_mujoco(model, data.qpos, 0).ncon
        states.append((data.qpos.copy(), np.zeros(6)))
    assert assert_agrees(sys, model, states, 3)


@pytest.mark.slow
def test_derivatives_of_a_mesh_that_lies_flat_on_another_and_on_a_plane():
    corners = numbers(list(itertools.product((-0.1, 0.1), (-0.15, 0.15), (-0.05, 0.05))))
    brick = '<body pos="{}" euler="0 0 {}"><freejoint/><geom type="mesh" mesh="brick"/></body>'
    sys = physics.load(f"""<mujoco><asset><mesh name="brick" vertex="{corners}"/></asset>
        <option tolerance="1e-15"/><worldbody>{geom("plane")}{brick.format("0 0 .0499", 0)}
        {brick.format(".06 .07 .1498", 10)}</worldbody></mujoco>""")
    model, rng = sys.mj_model, np.random.default_rng(0)
    q, qd = model.qpos0 + 1e-5 * rng.normal(size=14), 0.01 * rng.normal(size=12)
    assert by_mujoco(model, q, qd).ncon == 8
    sides = np.array(
        [[by_mujoco(model, q + x * e, qd).qvel for e in np.eye(14)] for x in (1e-8, -1e-8)]
    )
    got = jax.jacfwd(lambda q: advance(sys, q, qd).qvel)(q)
    np.testing.assert_allclose(got.T, (sides[0] - sides[1]) / 2e-8, atol=1e-4)
