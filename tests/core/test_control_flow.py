"""Control flow against `lax`: on NumPy values, and under every transformation."""

import collections
import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec

import jumpylite as jp
from tests.core.agreement import assert_agrees
from tests.modes import tiers

NAMES = ("scan", "while_loop", "fori_loop", "cond", "switch", "map")
THEIRS = types.SimpleNamespace(vmap=jax.vmap, **{name: getattr(lax, name) for name in NAMES})
OURS = types.SimpleNamespace(vmap=jp.vmap, **{name: getattr(jp.lax, name) for name in NAMES})
XS = np.array([0.5, -1.0, 2.0], np.float32)
GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
Pair = collections.namedtuple("Pair", "a b")

# Each takes a scalar as an operand, and another that only its body sees.
CONSTRUCTS = {
    "scan": lambda c, a, k: c.scan(lambda s, x: (s * k + x, s), a, XS, reverse=True)[1].sum(),
    "while_loop": lambda c, a, k: c.while_loop(
        lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * k), (0, a)
    )[1],
    "fori_loop": lambda c, a, k: c.fori_loop(1, 4, lambda i, s: s * k + i, a),
    "cond": lambda c, a, k: c.cond(a > 0, lambda x: x * k, lambda x: x - k, a),
    "switch": lambda c, a, k: c.switch((a > 0) + 5, [lambda x: x - k, lambda x: x * k], a),
    "map": lambda c, a, k: c.map(lambda x: x * k, a * XS).sum(),
    "vmap": lambda c, a, k: c.vmap(lambda x, y: x * y * k, (0, None))(XS, a).sum(),
}


def _through_custom_vjp(f, x):
    g = jax.custom_vjp(f)
    g.defvjp(lambda x: (f(x), x), lambda x, ct: (ct * f(x),))
    return jax.value_and_grad(g)(x)


def _sharded(f, x):
    mesh, spec = Mesh(jax.devices()[:2], ("d",)), PartitionSpec("d")
    # The carry starts the same on every device and then varies, which the check would refuse.
    sharded = jax.shard_map(
        lambda x: f(x[0])[None], mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
    )
    return jax.jit(sharded)(jnp.stack([x, -x]))


def _without_jit(f, x):
    with jax.disable_jit():
        return f(x), jax.jvp(f, (x,), (x,))


TRANSFORMATIONS = {
    "jit": lambda f, x: jax.jit(f)(x),
    "vmap": lambda f, x: jax.vmap(f)(jnp.stack([x, -x])),
    "grad": lambda f, x: jax.grad(f)(x),
    "jvp": lambda f, x: jax.jvp(f, (x,), (x,)),
    "checkpoint": lambda f, x: jax.checkpoint(f)(x),
    "eval_shape": lambda f, x: jnp.zeros_like(jax.eval_shape(f, x)),
    "custom_vjp": _through_custom_vjp,
    "shard_map": _sharded,
    "disable_jit": _without_jit,
    "jit_vmap_jvp": lambda f, x: jax.jit(jax.vmap(jax.jacfwd(f)))(jnp.stack([x, -x])),
    "grad_checkpoint": lambda f, x: jax.grad(jax.checkpoint(f))(x),
}
# The same functions in closed form, which cost nothing to compile.
CLOSED_FORMS = {
    "scan": lambda a, k: a + (a * k + 2) + ((a * k + 2) * k - 1),
    "while_loop": lambda a, k: a * k * k * k,
    "fori_loop": lambda a, k: ((a * k + 1) * k + 2) * k + 3,
    "cond": lambda a, k: jnp.where(a > 0, a * k, a - k),
    "switch": lambda a, k: a * k,
    "map": lambda a, k: 1.5 * a * k,
    "vmap": lambda a, k: 1.5 * a * k,
}


@pytest.mark.parametrize("where", ["operand", "closure"])
@pytest.mark.parametrize(
    "transformation", tiers(TRANSFORMATIONS, quick=["jit", "vmap", "grad", "eval_shape"])
)
@pytest.mark.parametrize("name", CONSTRUCTS)
def test_a_tracer_counts_wherever_it_sits(name, transformation, where):
    other = jp.float32(0.75)

    def run(function):
        f = (lambda x: function(x, other)) if where == "operand" else lambda x: function(other, x)
        return TRANSFORMATIONS[transformation](f, jnp.float32(1.5))

    def ours(a, k):
        return CONSTRUCTS[name](OURS, a, k)

    if name == "while_loop" and transformation.startswith("grad"):
        with pytest.raises(ValueError, match="Reverse-mode differentiation does not work"):
            run(ours)  # As for lax.while_loop.
    else:
        assert_agrees(jp.to_numpy(run(ours)), run(CLOSED_FORMS[name]))


CALLS = {
    **{name: lambda c, f=f: f(c, np.float32(-1.5), 0.75) for name, f in CONSTRUCTS.items()},
    "scan without xs": lambda c: c.scan(lambda s, _: (s + 1, {"y": s * GRID}), 0, None, 2),
    "scan of pytrees": lambda c: c.scan(
        lambda s, x: (Pair(s.b, s.a + x["u"].sum()), (x["v"] > 0, None, 1.0)),
        Pair(*XS[:2]),
        {"u": GRID.T[:3], "v": XS},
    ),
    "scan of length 0": lambda c: c.scan(lambda s, x: (s + x.sum(), x.T), 0, GRID[:0]),
    "a Python 0 becomes a float": lambda c: c.scan(lambda s, x: (s + x, None), 0, XS),
    "so does y in a scan of one step": lambda c: c.scan(lambda s, x: (s + x, s), 0, XS[:1]),
    "so does y in a scan of no steps": lambda c: c.scan(lambda s, x: (s + x, s), 0, XS[:0]),
    "an index promotes weakly": lambda c: c.fori_loop(0, 3, lambda i, s: s + i, np.int8(1)),
    "no iterations": lambda c: c.fori_loop(3, 1, lambda i, s: s + 1, XS),
    "false at once": lambda c: c.while_loop(lambda s: s < 0, lambda s: s + 1, 2),
    "cond on a number": lambda c: c.cond(2, lambda: 1.0, lambda: 2.0),
    "cond with operand=": lambda c: c.cond(False, abs, lambda x: -x, operand=XS),
    "switch below 0": lambda c: c.switch(-4, [lambda: 1, lambda: 2]),
    "map in batches": lambda c: c.map(lambda x: x["a"].T, {"a": GRID}, batch_size=2),
    "vmap's axes": lambda c: c.vmap(
        lambda x, d: (x * d["k"], {"s": x.sum(), "k": d["k"]}),
        (-2, {"k": None}),
        (2, {"s": 0, "k": None}),
    )(GRID, {"k": XS[0]}),
    "vmap of keywords": lambda c: c.vmap(lambda x, y: x - y)(XS, y=XS[::-1]),
    "vmap of nothing": lambda c: c.vmap(lambda x: x.T, out_axes=1)(GRID[:0]),
    "vmap by size": lambda c: c.vmap(lambda: 1.0, axis_size=2)(),
    "nested vmap": lambda c: c.vmap(c.vmap(lambda x: x.sum(), 1), 2)(GRID),
}


@pytest.mark.parametrize("name", CALLS)
def test_numpy_values_give_laxs_result(name, width):
    with jp.numpy_only():
        found = CALLS[name](OURS)
    assert_agrees(found, jax.jit(lambda: CALLS[name](THEIRS))())


@pytest.mark.parametrize("first_use", [0, 700])
def test_a_long_scan_that_closes_over_a_tracer_is_one_equation(first_use):
    def total(k):
        def body(s, i):
            return jp.cond(i >= first_use, lambda: s + k, lambda: s + 1.0), None

        return jp.scan(body, 0.0, jp.arange(1000))[0]

    names = [equation.primitive.name for equation in jax.make_jaxpr(total)(2.0).eqns]
    assert names.count("scan") == 1
    assert len(names) < 6
    assert jax.jit(total)(2.0) == first_use + 2 * (1000 - first_use)


NUMBER_MEETS_JAX = {
    "on the left": lambda c, h: c.scan(lambda s, x: (s + x, s), 0.0, jnp.stack([h, h])),
    "on the right": lambda c, h: c.cond(True, lambda a: h * a, lambda a: h, 2.0),
    "in a function": lambda c, h: c.cond(True, lambda a: jp.clip(h, max=a), lambda a: h, 1.0),
    "as an index": lambda c, h: c.fori_loop(0, 3, lambda i, s: s + i, h.astype(jnp.int8)),
    "in an inner loop": lambda c, h: c.fori_loop(
        0, 2, lambda _, s: c.while_loop(lambda t: t < h, lambda t: t + h, s), 0
    ),
}


@pytest.mark.parametrize("name", NUMBER_MEETS_JAX)
def test_a_python_number_stays_weak_when_it_meets_a_jax_value(name):
    call, half = NUMBER_MEETS_JAX[name], jnp.float16(1.5)
    expected = jax.jit(lambda h: call(THEIRS, h))(half)
    assert_agrees(jp.to_numpy(call(OURS, half)), expected)
    layout = jax.eval_shape(lambda h: call(OURS, h), half)
    assert jax.tree.map(lambda x: x.dtype, layout) == jax.tree.map(lambda x: x.dtype, expected)


def test_a_body_that_changes_its_carry_in_place_counts_once():
    init = {"n": 0.0}

    def body(carry, _):
        carry["n"] += 1
        return carry, k_box[0] * carry["n"]

    k_box = []
    found = jax.jit(lambda k: k_box.append(k) or jp.scan(body, init, length=3))(2.0)
    assert (found[0]["n"], found[1].tolist(), init) == (3, [2, 4, 6], {"n": 0.0})


def test_a_tracer_may_index_a_plain_table_in_a_body():
    pick = jax.jit(lambda i: jp.scan(lambda s, row: (s + row[i], None), 0.0, GRID[0])[0])
    assert pick(1) == 1 + 5 + 9


@pytest.mark.parametrize("name", CONSTRUCTS)
def test_concrete_jax_values_give_jax_results_and_compile_no_loop(name, caplog):
    a, k = jnp.float32(1.5), jnp.float32(0.75)
    for arguments in ((a, 0.75), (np.float32(1.5), k)):
        CONSTRUCTS[name](OURS, *arguments)  # JAX compiles each eager operation once.
        with jax.log_compiles():
            found = CONSTRUCTS[name](OURS, *arguments)
        assert not caplog.records
        assert isinstance(found, jax.Array)
        assert found == pytest.approx(float(CLOSED_FORMS[name](a, k)))


def test_typed_keys_pass_through_a_concrete_scan():
    def body(key, _):
        return tuple(jax.random.split(key))

    ours, theirs = (c.scan(body, jax.random.key(0), length=3) for c in (OURS, THEIRS))
    assert_agrees(jp.to_numpy(ours), jax.tree.map(jax.random.key_data, theirs))


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Body:
    mass: object
    size: object


def test_in_axes_may_be_a_custom_pytree_with_none_leaves():
    found = jp.vmap(lambda body: body.mass * body.size, (Body(0, None),))(Body(XS, GRID[0, 0]))
    assert_agrees(found, jnp.outer(XS, GRID[0, 0]))


CHANGES = {
    "dtype": (lambda s: s | {"n": s["n"] + 0.5}, r"carry\['n'\] went in as int32\[\].*float32"),
    "shape": (lambda s: s | {"x": s["x"][1:]}, r"carry\['x'\].*\[3\].*\[2\]"),
    "new leaf": (lambda s: s | {"y": 1}, r"carry\['y'\] is new"),
    "lost leaf": (lambda s: {"n": s["n"]}, r"carry\['x'\] is gone"),
}
LOOPS = {
    "scan": lambda c, body, init: c.scan(lambda s, _: (body(s), None), init, length=2),
    "fori_loop": lambda c, body, init: c.fori_loop(0, 2, lambda _, s: body(s), init),
    "while_loop": lambda c, body, init: c.while_loop(lambda s: s["n"] < 1, body, init),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("loop", LOOPS)
def test_a_carry_that_changes_is_refused_as_by_lax(loop, change):
    (body, message), init = CHANGES[change], {"n": np.int32(0), "x": XS}
    with pytest.raises(TypeError):
        LOOPS[loop](THEIRS, body, init)
    with pytest.raises(TypeError, match=message):
        LOOPS[loop](OURS, body, init)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.scan(lambda s, x: (s, x), 0), ValueError, "`xs` or `length`"),
        (lambda c: c.scan(lambda s, x: (s, x), 0, XS, 2), ValueError, "length is 2"),
        (lambda c: c.scan(lambda s, x: s, 0, XS), TypeError, "must return a pair"),
        (lambda c: c.scan(lambda s, x: (s, x), "a", XS), TypeError, "got str"),
        (lambda c: c.while_loop(lambda s: s, lambda s: s, 0), TypeError, "one boolean"),
        (lambda c: c.fori_loop(0, 2.0, lambda i, s: s, 0), TypeError, "integers"),
        (lambda c: c.cond(XS > 0, lambda: 0, lambda: 1), TypeError, "jp.where"),
        (lambda c: c.switch(0.0, [lambda: 0, lambda: 1]), TypeError, "integer"),
        (lambda c: c.switch(0, []), ValueError, "no branches"),
        (lambda c: c.vmap(lambda x, y: x)(XS, GRID), ValueError, r"args\[1\] with shape"),
        (lambda c: c.vmap(lambda x: x, (0, 0))(XS), ValueError, "in_axes"),
        (lambda c: c.vmap(lambda x: x, 0, None)(XS), ValueError, "out_axes"),
    ],
)
def test_what_jax_refuses_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error):
        call(THEIRS)
    with pytest.raises(error, match=message):
        call(OURS)
