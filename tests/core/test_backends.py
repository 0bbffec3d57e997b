"""Which backend runs, moving between them, and what the package shows to tools."""

import collections
import pydoc
import re
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from tests.core.agreement import assert_agrees

WITHOUT_JAX = """
import collections, sys, warnings
import numpy as np
import jumpylite as jp
from jumpylite import jumpy, math
from tests.core import cases

warnings.simplefilter("ignore")
values = jp.to_numpy(cases.values("float32", "float32"))
tables = {"NUMPY": jp, "LINALG": jp.linalg, "FFT": jp.fft, "LAX": jp.lax, "OPS": jp, "ARRAY": None}
for table, module in (tables | {"NN": jp.nn}).items():
    for name, call in cases.parse(getattr(cases, table)):
        if name not in ("einsum_path", "dot_product_attention"):
            eval(call, {**values, "f": getattr(module, name, None), "xp": jp, "np": np})

double = jp.custom_jvp(lambda x: 2 * x)
double.defjvps(lambda dx, out, x: dx)
math.rotate(double(values["u"]), math.from_to(values["u"], values["v"]))

Pair = collections.namedtuple("Pair", "total extras")
body = lambda s, key: (Pair(s.total + jp.random.normal(key), s.extras), jp.safe_arccos(s.total))
keys = jp.random.split(jumpy.random_prngkey(0), 3)
with jp.numpy_only():
    last, _ = jp.scan(body, Pair(0.0, {"b": [1], "a": None}), keys)
    rows = jp.vmap(lambda d: d["x"] * d["k"], ({"x": 0, "k": None},))({"x": jp.arange(2), "k": 3})
assert (last.extras, rows.tolist(), jp.backend_of(last)) == ({"a": None, "b": [1]}, [0, 3], "numpy")
try:
    jp.fori_loop(0, 1, lambda i, s: s._replace(total=jp.ones(2)), last)
except TypeError as error:
    assert "carry.total" in str(error)
    assert "jax" not in sys.modules
    print(last.total.dtype, last.total)
"""


@pytest.mark.parametrize(("setting", "dtype"), [("0", "float32"), ("1", "float64")])
def test_numpy_mode_never_imports_jax(setting, dtype, monkeypatch, pytestconfig):
    monkeypatch.setenv("JAX_ENABLE_X64", setting)
    command = [sys.executable, "-c", WITHOUT_JAX]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.stderr == ""
    with jax.enable_x64(setting == "1"):
        total = jax.vmap(jax.random.normal)(jax.random.split(jax.random.PRNGKey(0), 3)).sum()
    assert result.stdout.split()[0] == dtype
    assert float(result.stdout.split()[1]) == pytest.approx(float(total), abs=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: jp.array([[1.0, 2.0], [3.0, t]]),
        lambda t: jp.vstack([np.ones(2), (t * np.ones(2))]),
        lambda t: jp.clip(np.arange(3.0), max=t),
        lambda t: jp.where(np.array([True, False]), 0.0, t),
        lambda t: jp.stack(collections.deque([t, t])),
        lambda t: jp.full(2, t),
        lambda t: jp.linspace(0, t, 3),
        lambda t: jp.zeros(3).at[0].set(t),
        lambda t: jp.eye(3)[1:, t.astype(int)],
        lambda t: jp.pad(np.ones(2), 1, constant_values=((t, 0.0),)),
        lambda t: jp.pad(np.ones(2), 1, lambda row, *_: row * t),
        lambda t: jp.mask_indices(2, lambda m, k: jp.triu(m, k) * t, size=3),
        lambda t: jp.apply_along_axis(lambda row: row * t, 0, np.eye(2)),
        lambda t: jp.vectorize(lambda x: x * t)(np.ones(2)),
        lambda t: jp.piecewise(np.ones(2), [np.array([True, False])], [lambda x: x * t]),
        lambda t: jp.segment_sum(t * np.ones(3), np.array([0, 2, 2])),
        lambda t: jp.int32(t),
    ],
)
def test_one_tracer_anywhere_runs_jax(call):
    assert_agrees(call(jp.float32(1.5)), jax.jit(call)(np.float32(1.5)))


def test_backend_of_looks_at_every_leaf():
    assert jp.backend_of() == jp.backend_of({"a": [jp.ones(1), 2, "text"]}, None) == "numpy"
    assert jp.backend_of(1.0, {"a": [np.ones(1), jax.random.key(0)]}) == "jax"
    assert jax.vmap(lambda x: x + (jp.backend_of([x]) == "jax"))(jnp.zeros(1)) == 1


def test_a_tree_moves_between_the_modes():
    source = np.ones(2)
    tree = jp.to_jax({"x": source, "n": 3, "name": "ant", "key": jax.random.key(7)})
    source[:] = 0
    assert tree.pop("name") == "ant"
    expected = {"x": jnp.ones(2), "n": jnp.int32(3), "key": jax.random.PRNGKey(7)}
    assert all(isinstance(x, jax.Array) for x in tree.values())
    assert_agrees(jp.to_numpy(tree), expected)
    with pytest.raises(TypeError, match="tracer"):
        jax.jit(jp.to_numpy)(1.0)


@pytest.mark.parametrize(
    "call",
    [
        jp.sin,
        jp.sum,
        jp.to_jax,
        jp.add.reduce,
        jp.safe_arccos,
        lambda x: jp.ones(2) * x,
        lambda x: jp.ones(2)[x],
        lambda x: jp.ones(2).at[0].set(x[0]),
        lambda x: jp.r_[x, x],
        lambda x: jp.random.normal(x),
        lambda x: jp.lax.top_k(x, 1),
        lambda x: jp.scan(lambda s, _: (s, x), 0, length=1),
        lambda x: jp.cond(True, abs, abs, x),
        lambda x: jp.cond(True, lambda: x, lambda: x),
        lambda x: jp.vmap(abs)(x),
    ],
)
def test_numpy_only_stops_at_the_first_jax_value(call):
    x = jax.random.PRNGKey(0)
    with jp.numpy_only(), pytest.raises(TypeError, match="numpy_only"):
        call(x)
    assert jp.backend_of(jax.eval_shape(call, x), call(x)) == "jax"


def test_numpy_only_holds_for_one_thread():
    results = []
    with jp.numpy_only():
        thread = threading.Thread(target=lambda: results.append(jp.negative(jnp.ones(()))))
        thread.start()
        thread.join()
    assert results == [-1]


def test_help_shows_signatures():
    text = pydoc.render_doc(jp.sum, renderer=pydoc.plaintext)
    assert "sum(a, axis=None, dtype=None" in text
    assert "jax.numpy.sum" in text
    assert {"sum", "scan", "float32"} <= set(dir(jp))


def test_the_version_is_that_of_the_installed_package(tmp_path, monkeypatch):
    (tmp_path / "jumpylite-7.1.dist-info").mkdir()
    (tmp_path / "jumpylite-7.1.dist-info/METADATA").write_text("Name: jumpylite\nVersion: 7.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert jp.__version__ == "7.1"


USERS_CODE = """
import jumpylite as jp

x: jp.ndarray = jp.sum(jp.ones(3), axis=0).at[0].set(jp.linalg.norm(jp.ones(3)))
carry, ys = jp.scan(lambda c, x: (c, x), 0, jp.random.split(jp.random.PRNGKey(0)))
version: str = jp.__version__
jp.sum(x, axes=0)
jp.summ(x)
jp.scan(lambda c, x: (c, x))
jp.random.split()
jp.lax.top_k(x, "2")
jp.fft.fft(x, length=2)
"""


@pytest.mark.slow
def test_a_users_mypy_sees_the_signatures(tmp_path, pytestconfig):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USERS_CODE)
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    report = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    lines = re.findall(r"user\.py:(\d+): error", report.stdout)
    assert set(map(int, lines)) == set(range(7, 13)), report.stdout
