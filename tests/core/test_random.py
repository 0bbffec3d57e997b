import subprocess
import sys

import jax
import numpy as np
import pytest

import jumpylite as jp
from tests.core.agreement import assert_agrees
from tests.modes import configured, tiers

TABLE = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
LOGITS = np.sin(TABLE)
WEIGHTS = np.array([0.1, 0.0, 0.5, 0.15, 0.25], np.float32)

# More than 256 elements take another path through the cipher.
EXACT = {
    "split": lambda r, k: [r.split(k), r.split(k, 300), r.split(k, (2, 3)), r.split(k, 0)],
    "fold_in": lambda r, k: [r.fold_in(k, 7), r.fold_in(k, np.uint32(2**32 - 1))],
    "bits": lambda r, k: [r.bits(k), r.bits(k, (20, 15)), r.bits(k, (3,), np.uint8)],
    "uniform": lambda r, k: [
        r.uniform(k),
        r.uniform(k, (300,), minval=-0.1, maxval=0.7),
        r.uniform(k, (2, 3), np.float32, TABLE[0, 0], 9),
    ],
    "randint": lambda r, k: [
        r.randint(k, (), 0, 10),
        r.randint(k, (300,), -(2**31), 2**31 - 1),
        r.randint(k, (2, 3), np.array([-5, 3, 90000]), np.array([[3], [200000]])),
        r.randint(k, (9,), -3, 256, np.uint8),
        r.randint(k, (9,), 5, 3_000_001, np.uint32),
    ],
    "bernoulli": lambda r, k: [r.bernoulli(k, 0.3, (50,)), r.bernoulli(k, WEIGHTS)],
    "categorical": lambda r, k: [
        r.categorical(k, LOGITS),
        r.categorical(k, LOGITS, 1, (5, 2, 3)),
        r.categorical(k, LOGITS, 1, (3, 2, 3), replace=False),
    ],
    "choice": lambda r, k: [
        r.choice(k, 5),
        r.choice(k, 5, (2, 2), replace=False),
        r.choice(k, 5, (40,), p=WEIGHTS),
        r.choice(k, WEIGHTS, (3,), False, WEIGHTS),
        r.choice(k, TABLE, (2, 1), replace=False, axis=1),
    ],
    "permutation": lambda r, k: [
        r.permutation(k, 2000),
        r.permutation(k, TABLE, 1),
        r.permutation(k, TABLE, -1, independent=True),
    ],
}
ROUNDED = {
    "normal": lambda r, k: [r.normal(k), r.normal(k, (300,))],
    "truncated_normal": lambda r, k: [
        r.truncated_normal(k, -1, 2.0, (50,)),
        r.truncated_normal(k, WEIGHTS, np.inf),
    ],
    "gumbel": lambda r, k: [r.gumbel(k, (50,))],
    "exponential": lambda r, k: [r.exponential(k, (50,))],
}


def test_every_sampler_has_a_case():
    assert {"PRNGKey", *EXACT, *ROUNDED} == set(jp.random.__all__)


@pytest.mark.parametrize("seed", [0, -1, 2**31 + 5, 2**40 + 3, np.int32(-7), np.uint32(9)])
def test_a_seed_gives_jaxs_key(seed, width):
    assert_agrees(jp.random.PRNGKey(seed), jax.random.PRNGKey(seed))


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in EXACT if name != "uniform"),
        *(pytest.param(name, marks=pytest.mark.optimized) for name in ("uniform", *ROUNDED)),
    ],
)
@pytest.mark.parametrize("width", tiers(["x32", "x64"], quick=["x32"]), indirect=True)
def test_a_key_gives_jaxs_draw(name, width):
    draw = (EXACT | ROUNDED)[name]
    in_jax = jax.jit(lambda key: draw(jax.random, key))
    for seed in range(8):
        found = draw(jp.random, jp.random.PRNGKey(seed))
        assert_agrees(found, in_jax(jax.random.PRNGKey(seed)), 0 if name in EXACT else None)


@pytest.mark.parametrize(
    ("name", "make"),
    [("split", jax.random.PRNGKey), *[(name, jax.random.key) for name in EXACT | ROUNDED]],
)
def test_a_traced_key_runs_jax(name, make):
    draw = (EXACT | ROUNDED)[name]
    ours, theirs = (
        jax.make_jaxpr(lambda k, r=r: draw(r, k))(make(0)) for r in (jp.random, jax.random)
    )
    assert str(ours) == str(theirs)


@pytest.mark.optimized
def test_a_traced_parameter_runs_jax_on_a_numpy_key():
    key = jp.random.PRNGKey(3)
    traced = jax.jit(lambda high: jp.random.uniform(key, (3,), maxval=high))(2.5)
    assert_agrees(jp.random.uniform(key, (3,), maxval=2.5), traced, 0)


def test_other_streams_and_dtypes_still_give_jaxs_draw():
    key = jp.random.PRNGKey(1)
    assert_agrees(jp.random.uniform(key, (3,), np.float16), jax.random.uniform(key, (3,), "f2"), 0)
    default = jp.random.split(key)
    with jax.threefry_partitionable(False):
        assert_agrees(jp.random.split(key), jax.random.split(key))
        assert not np.array_equal(jp.random.split(key), default)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda r, k: r.normal(0), TypeError, "PRNGKey"),
        (lambda r, k: r.normal(r.split(k)), ValueError, r"batch of shape \(2, 2\)"),
        (lambda r, k: r.PRNGKey(0.5), TypeError, "one integer"),
        (lambda r, k: r.PRNGKey(2**70), OverflowError, "seed must lie between"),
        (lambda r, k: r.fold_in(k, -1), OverflowError, "between 0 and 4294967295"),
        (lambda r, k: r.randint(k, (), 0, 2**32), OverflowError, "and 2147483647"),
        (lambda r, k: r.uniform(k, (2,), minval=[0.0, 0.5]), TypeError, r"jp\.array"),
        (lambda r, k: r.bernoulli(k, [0.5]), TypeError, r"jp\.array"),
        (lambda r, k: r.uniform(k, (2,), minval=WEIGHTS), ValueError, "broadcast"),
        (lambda r, k: r.uniform(k, (), -1, 1), TypeError, "minval="),
        (lambda r, k: r.uniform(k, (-1,)), ValueError, "negative"),
        (lambda r, k: r.uniform(k, low=1.0), TypeError, "low"),
        (lambda r, k: r.randint(k, (), 0, 2, float), TypeError, "uniform"),
        (lambda r, k: r.bernoulli(k, 1), TypeError, "float"),
        (lambda r, k: r.choice(k, 3, (4,), replace=False), ValueError, "4 of 3"),
        (lambda r, k: r.choice(k, 3, p=WEIGHTS), ValueError, r"\(3,\)"),
        (lambda r, k: r.choice(k, 0), ValueError, "nothing to choose"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(jp.random, jp.random.PRNGKey(0))


@pytest.fixture(
    params=[
        pytest.param(("jax_default_prng_impl", "rbg"), marks=pytest.mark.slow),
        pytest.param(("jax_debug_key_reuse", True), marks=pytest.mark.slow),
        ("jax_random_seed_offset", 5),
    ],
    ids=lambda pair: pair[0],
)
def setting(request):
    with configured(*request.param):
        yield


def walk(r, scan, key, scale=1.0):
    def step(key, _):
        key, draw = r.split(key)
        return key, scale * r.normal(r.fold_in(draw, 1))

    return scan(step, key, length=3)[1]


def test_jaxs_random_settings_hold_in_both_modes(setting):
    expected = walk(jax.random, jax.lax.scan, jax.random.key(3))
    with jp.numpy_only():
        key = jp.random.PRNGKey(3)
        found = walk(jp.random, jp.scan, key)
    assert_agrees((key, found), (jax.random.PRNGKey(3), expected))
    # The Python loop uses the key before it meets the tracer and starts over.
    slopes = jax.jacfwd(lambda scale: walk(jp.random, jp.scan, jax.random.key(3), scale))(1.0)
    assert_agrees(found, slopes)


def test_a_real_reuse_of_a_key_is_still_caught():
    with jax.debug_key_reuse(True), pytest.raises(jax.errors.KeyReuseError):
        key = jax.random.key(0)
        jp.scan(lambda key, _: (key, jp.random.normal(key)), key, length=2)


@pytest.mark.parametrize("variable", ["JAX_RANDOM_SEED_OFFSET=5", "JAX_DEFAULT_PRNG_IMPL=rbg"])
@pytest.mark.slow
def test_a_setting_in_the_environment_holds_before_jax_is_imported(variable, monkeypatch):
    monkeypatch.setenv(*variable.split("="))
    code = """import jumpylite as jp
ours = jp.random.uniform(jp.random.PRNGKey(0))
import jax
assert ours == jax.random.uniform(jax.random.key(0))"""
    subprocess.run([sys.executable, "-c", code], check=True)
