"""What the array of NumPy mode does beyond computing: immutability, copying, refusals."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite._core import Array
from tests.core.agreement import assert_agrees


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.__setitem__(0, 1.0),
        lambda x: x.fill(1.0),
        lambda x: x.put(0, 1.0),
        lambda x: np.copyto(x, 1.0),
        lambda x: np.put(x, 0, 1.0),
        lambda x: np.putmask(x, x == 0, 1.0),
        lambda x: np.fill_diagonal(x[None], 1.0),
        lambda x: np.cumsum(np.ones(3), out=x),
    ],
)
def test_assignment_points_to_at(change):
    x = jp.zeros(3)
    with pytest.raises(TypeError, match=r"x\.at\[i\]\.set\(y\)"):
        change(x)
    assert not x.any()


def test_augmented_assignment_rebinds():
    x = before = jp.zeros(2, int)
    x += 0.5
    assert (before.tolist(), x.tolist()) == ([0, 0], [0.5, 0.5])


def test_at_serves_plain_and_jax_arrays():
    x = np.zeros(3)
    expected = jnp.array([2.0, 0.0, 1.0])
    assert_agrees(jp.at(x)[np.array([0, 0, 2])].add(1), expected)
    assert_agrees(jp.to_numpy(jax.jit(lambda v: jp.at(x)[::2].set(v))(expected[::2])), expected)
    assert isinstance(jp.at(expected)[0].set(1.0), jax.Array)
    assert not x.any()


def test_an_empty_array_drops_every_update():
    assert_agrees(jp.zeros(0).at[jp.array([0])].set(1.0), jnp.zeros(0).at[jnp.array([0])].set(1.0))


def test_a_numpy_scalar_on_the_left_does_not_widen():
    assert_agrees(divmod(np.float64(7), jp.array([2.0])), (jnp.array([3.0]), jnp.array([1.0])))


def test_an_update_that_loses_precision_warns_as_in_jax():
    for xp in (jnp, jp):
        with pytest.warns(FutureWarning, match="float32"):
            assert xp.zeros(2, int).at[0].set(1.5).tolist() == [1, 0]


@pytest.mark.parametrize("x", [jp.arange(3.0), jp.float32(2), jp.eye(2, dtype=bool).T])
def test_copies_are_arrays_again(x):
    pickles = [pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 5)]
    for twin in (*pickles, copy.copy(x), copy.deepcopy(x)):
        assert_agrees(twin, jnp.asarray(x))
        assert_agrees(twin * 2.0, jnp.asarray(x) * 2.0)


def test_functions_and_dtypes_pickle_by_name():
    for item in (jp.sin, jp.sum, jp.where, jp.linalg.norm, jp.random.split, jp.float32):
        assert pickle.loads(pickle.dumps(item)) is item


def test_numpys_own_functions_work_on_it():
    x = jp.array([3.0, 1.0, 2.0])
    assert np.median(x) == 2
    assert np.pad(x, 1).tolist() == [0, 3, 1, 2, 0]
    assert type(np.sin(x)) is Array
    np.array(x)[0] = 0
    assert x[0] == pytest.approx(3.0)
    assert (f"{x[1]:.1f}", repr(x)) == ("1.0", "Array([3., 1., 2.], dtype=float32)")


def test_dtypes_serve_numpy_and_jax():
    assert jp.float32 == np.float32 == jnp.zeros(1, jp.float32).dtype
    assert jp.float32 == jnp.float32
    assert jp.float32 != jp.int32
    assert isinstance(np.float32(1), jp.float32)
    assert jnp.issubdtype(jp.int32, jnp.integer)
    assert jp.issubdtype(jax.random.key(0).dtype, jax.dtypes.prng_key)
    assert (jp.ones(2, jnp.bfloat16) * 2.0).dtype == jnp.bfloat16
    assert jp.finfo(jnp.bfloat16).eps == 2.0**-7
    assert (jp.finfo(jp.ones(1)).bits, jp.iinfo(jp.ones(1, jp.int8)).max) == (32, 127)


def test_the_sign_of_a_zero_constant_is_kept():
    x = jp.ones(1)
    signs = [jp.signbit(y).item() for y in (x * 0.0, x * -0.0, jp.where(x > 0, -0.0, 1.0))]
    assert signs == [False, True, True]


@pytest.mark.parametrize("size", [8, 500])
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_are_stable(size, descending):
    x = np.random.default_rng(0).choice(np.float32([-0.0, 0.0, 1.0, -1.0]), size)
    order = sorted(range(size), key=lambda i: x[i], reverse=descending)
    assert jp.argsort(x, descending=descending).tolist() == order
    assert jp.sort(x, descending=descending).tobytes() == x[order].tobytes()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda xp, x: xp.sum([1.0, 2.0]), TypeError, r"jp\.array"),
        (lambda xp, x: xp.sin([x]), TypeError, r"jp\.array"),
        (lambda xp, x: xp.take(x, [0]), TypeError, r"jp\.array"),
        (lambda xp, x: x + [1.0, 2.0], TypeError, r"jp\.array"),  # noqa: RUF005
        (lambda xp, x: x[[0]], TypeError, "no list as an index"),
        (lambda xp, x: xp.array(["text"]), TypeError, "got str"),
        (lambda xp, x: xp.clip(x, a_min=0), TypeError, "a_min"),
        (lambda xp, x: xp.sum(x, axes=0), TypeError, "no keyword 'axes'. It takes a, axis"),
        (lambda xp, x: xp.sum(x, 0, axis=0), TypeError, "axis"),
        (lambda xp, x: xp.reshape(x), TypeError, "needs the argument 'shape'"),
        (lambda xp, x: xp.sum(x, out=x), NotImplementedError, "immutable"),
        (lambda xp, x: xp.put(x, 0, 1.0), ValueError, "inplace=False"),
        (lambda xp, x: xp.where(x > 0, x), TypeError, "both x and y"),
        (lambda xp, x: xp.sort(x, kind="quicksort"), TypeError, "kind"),
        (lambda xp, x: x.at[0].set(1.0, mode="wrap"), ValueError, "'clip'"),
        (lambda xp, x: x.at[:].set(x[None]), ValueError, "dimensions"),
        (lambda xp, x: list(x[0]), TypeError, r"shape \(\)"),
        (lambda xp, x: xp.fromiter([1], int), NotImplementedError, "np.fromiter"),
        (lambda xp, x: xp.fromfile("x"), NotImplementedError, "np.fromfile"),
    ],
)
def test_what_jax_refuses_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error):
        call(jnp, jnp.ones(2))
    with pytest.raises(error, match=message):
        call(jp, jp.ones(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda lax, x: lax.select(x > 0, x, x[0]), TypeError, "does not broadcast"),
        (lambda lax, x: lax.select(x > 0, x, x.astype(int)), TypeError, "does not promote"),
        (lambda lax, x: lax.top_k(x, 3), ValueError, "top 3"),
        (lambda lax, x: lax.dynamic_slice(x, (0,), (3,)), TypeError, "does not fit"),
        (lambda lax, x: lax.dynamic_slice(x, (0.5,), (1,)), TypeError, "integers"),
    ],
)
def test_what_lax_refuses_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error):
        call(jax.lax, jnp.ones(2))
    with pytest.raises(error, match=message):
        call(jp.lax, jp.ones(2))


def test_the_documented_differences():
    assert jnp.arange(3)[7] == 2
    with pytest.raises(IndexError):
        jp.arange(3)[7]
    assert jnp.isnan(jnp.log(-1.0))
    with pytest.warns(RuntimeWarning):
        assert jp.isnan(jp.log(-1.0))
    assert not jnp.isfinite(jnp.linalg.inv(jnp.zeros((2, 2)))).any()
    with pytest.raises(np.linalg.LinAlgError):
        jp.linalg.inv(jp.zeros((2, 2)))
    assert (jnp.array(1) // 0, jnp.array(3e10).astype(int), jnp.int8(1) + 300) == (
        -2,
        2**31 - 1,
        45,
    )
    with pytest.warns(RuntimeWarning):
        assert jp.array(1) // 0 == 0
    with pytest.warns(RuntimeWarning):
        jp.array(3e10).astype(int)
    with pytest.raises(OverflowError):
        jp.int8(1) + 300
    assert (jnp.array(1.0) * jnp.ones(1, "float16")).dtype == np.float16
    assert (jp.array(1.0) * jp.ones(1, "float16")).dtype == np.float32


def test_files_hold_what_jax_reads(tmp_path):
    jp.save(tmp_path / "x.npy", np.arange(3.0))
    jp.savez(tmp_path / "x.npz", x=jp.arange(3))
    assert_agrees(jp.load(tmp_path / "x.npy"), jnp.load(tmp_path / "x.npy"))
    with jp.load(tmp_path / "x.npz") as archive:
        assert archive["x"].tolist() == [0, 1, 2]


def test_print_options_apply():
    with jp.printoptions():
        jp.set_printoptions(precision=2)
        assert str(jp.array([jp.pi])) == "[3.14]"
