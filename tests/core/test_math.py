"""`jumpylite.math` and `jumpylite.base` against brax's."""

import inspect

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import base, math
from tests.core import cases
from tests.core.agreement import assert_agrees
from tests.modes import quick_with_jit

brax_math, brax_base = (pytest.importorskip(f"brax.{name}") for name in ("math", "base"))

# Unit vectors u, v and w, unit quaternions p and q, a number s, a positive definite matrix m.
CALLS = cases.parse("""
rotate inv_rotate vec_quat_mul: u, q | 3 * u, 2 * q
quat_mul relative_quat: p, q
quat_mul_ang: q, u
quat_inv quat_to_euler quat_to_3x3: q
quat_to_3x3: 2 * q
ang_to_quat orthogonals safe_norm normalize: u | 0 * u
safe_norm normalize: m
euler_to_quat: 170 * u
quat_rot_axis: u, s
signed_angle: u, v, w
from_to: u, v | u, u
safe_arccos safe_arcsin: u
inv_3x3: m
inv_approximate: m, xp.linalg.inv(m) * 1.01, 2
solve_pgs: m, u, 1 | m, u, 4
""")
ONE_AT_A_TIME = {"inv_approximate", "solve_pgs", "safe_norm", "normalize"}


def values(seed):
    rng = np.random.default_rng(seed)
    vectors = {name: rng.normal(size=4 if name in "pq" else 3) for name in "uvwpq"}
    units = {name: x / np.linalg.norm(x) for name, x in vectors.items()}
    root = rng.normal(size=(3, 3))
    return jp.to_numpy(units | {"s": rng.normal(), "m": root @ root.T + np.eye(3)})


def call(module, name, expression):
    return lambda given: eval(expression, {**given, "f": getattr(module, name), "xp": jp})


def test_every_function_of_braxs_has_a_case_and_its_parameters():
    theirs = {
        name: x
        for name, x in vars(brax_math).items()
        if getattr(x, "__module__", "") == "brax.math"
    }
    public = {name for name in theirs if name[0] != "_"}
    assert public == set(math.__all__) == {name for name, _ in CALLS} | {"rotate_np", "quat_mul_np"}
    for name in public:
        old, new = (list(inspect.signature(f).parameters) for f in (theirs[name], vars(math)[name]))
        assert new[: len(old)] == old


@pytest.mark.parametrize(("name", "expression"), CALLS)
def test_both_modes_give_braxs_result(name, expression):
    ours, theirs = call(math, name, expression), call(brax_math, name, expression)
    both = jax.jit(lambda x: (ours(x), theirs(x)))
    members, results = [values(seed) for seed in range(8)], []
    for given in members:
        with jp.numpy_only():
            results.append(ours(given))
        for expected in both(given):
            assert_agrees(results[-1], expected)
    if name not in ONE_AT_A_TIME:
        batch, expected = (jax.tree.map(lambda *x: np.stack(x), *xs) for xs in (members, results))
        assert_agrees(ours(batch), jp.to_jax(expected))


def test_the_numpy_names_give_braxs_result():
    u, p, q = (np.array(values(0)[name]) for name in "upq")
    np.testing.assert_allclose(math.rotate_np(u, q), brax_math.rotate_np(u, q), atol=1e-6)
    np.testing.assert_allclose(math.quat_mul_np(p, q), brax_math.quat_mul_np(p, q), atol=1e-6)


UP, UPRIGHT = np.eye(3, dtype="f")[2], np.full(4, 0.5, "f")


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (math.safe_norm, 0 * UP),
        (lambda x: math.normalize(x, 1)[0], np.stack([UP, 0 * UP])),
        (lambda x: math.orthogonals(x)[1], 0 * UP),
        (lambda x: math.signed_angle(UP, UP, x), 0 * UP),
        (lambda x: math.from_to(UP, x), -UP),
        (math.quat_to_euler, UPRIGHT),
        (math.safe_arccos, UP),
        (math.safe_arcsin, -UP),
    ],
)
def test_values_and_gradients_are_finite_at_singular_points(function, x):
    with np.errstate(all="raise"):
        assert np.isfinite(function(x)).all()
    assert np.isfinite(jax.jit(jax.jacrev(function))(x)).all()


def test_where_brax_is_loose_the_result_is_the_closed_form():
    rows = jp.array([[3.0, 4.0], [0.0, 2.0]])
    np.testing.assert_allclose(math.normalize(rows, 1)[0], [[0.6, 0.8], [0, 1]])
    assert math.normalize(rows, 1)[1].tolist() == math.safe_norm(rows, 1).tolist() == [5, 2]
    np.testing.assert_allclose(math.inv_3x3(1e-4 * jp.eye(3)), 1e4 * np.eye(3), rtol=1e-6)
    u, m = values(0)["u"], values(0)["m"]
    np.testing.assert_allclose(math.inv_approximate(m, m, 30), np.linalg.inv(m), atol=1e-6)
    np.testing.assert_allclose(math.rotate(u, math.from_to(u, -u)), -u, atol=1e-6)


def test_swapped_arguments_are_refused():
    with pytest.raises(ValueError, match=r"a vector of shape \(\.\.\., 3\), got \(4,\)"):
        math.rotate(UPRIGHT, UP)
    with pytest.raises(TypeError, match=r"Transform\.create\(pos=point\)"):
        base.Transform.zero().do(UP)


def spatial_algebra(base, x):
    frames = base.Transform(jp.stack([x["u"], x["v"]]), jp.stack([x["p"], x["q"]]))
    motions = base.Motion(jp.stack([x["v"], x["w"]]), jp.stack([x["w"], x["u"]]))
    first, last, motion = frames.take(0), frames.take(-1), motions.take(3)
    return [
        first.do(last),
        first.to_local(last),
        last.do(motion),
        last.inv_do(motion),
        first.do(base.Transform.create(pos=x["w"])),
        base.Transform.create(rot=frames.rot),
        base.Motion.create(vel=x["u"]),
        frames.take(jp.array([1, 1, 0])),
        motions.take(2, axis=1),
        base.Transform.zero((2,)),
        base.Motion.zero(),
    ]


@quick_with_jit
def test_transforms_and_motions_give_braxs_results(mode):
    found = mode(lambda x: spatial_algebra(base, x))(mode.values(values(0)))
    assert jp.backend_of(found) == mode.backend
    expected = jax.jit(lambda x: spatial_algebra(brax_base, x))(values(0))
    assert_agrees(jp.to_numpy(found), expected)
