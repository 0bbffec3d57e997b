"""Every public name of `brax.jumpy` 0.1.2, called by that module's keywords."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jumpylite import jumpy, to_jax, to_numpy
from tests.core import cases
from tests.core.agreement import assert_agrees

KEY = "jax.random.PRNGKey(3)"
# The old call's arguments, and what it means. None means jax.numpy's, with the same values.
CALLS = {
    **dict.fromkeys(("abs", "ones_like", "zeros_like"), ("a=x", None)),
    **dict.fromkeys(("all", "any", "mean", "sum", "var"), ("a=m, axis=1", None)),
    **dict.fromkeys(("amax", "amin", "argmax", "argmin"), ("x=m, axis=0", None)),
    **dict.fromkeys(("arccos", "arcsin", "arctanh", "exp", "floor", "sign"), ("x=w/3", None)),
    **dict.fromkeys(("logical_not", "sqrt", "square", "tanh"), ("x=w", None)),
    **dict.fromkeys(("sin", "cos"), ("angle=x", None)),
    **dict.fromkeys(("arctan2", "logical_and", "logical_or", "matmul"), ("x1=x, x2=y", None)),
    **dict.fromkeys(("maximum", "minimum", "multiply"), ("x1=x, x2=y", None)),
    **dict.fromkeys(("cross", "dot"), ("x=u, y=v", None)),
    **dict.fromkeys(("concatenate", "stack"), ("x=[m,n], axis=1", None)),
    **dict.fromkeys(("ones", "zeros"), ("shape=(2,1), dtype=int", None)),
    **dict.fromkeys(("atleast_1d", "atleast_2d", "atleast_3d"), ("s", None)),
    "arange": ("start=1, stop=4", None),
    "array": ("object=[s,1], dtype=float", None),
    "clip": ("a=x, a_min=0, a_max=w", None),
    "diag": ("v=u, k=1", None),
    "expand_dims": ("x=u", "u[None]"),
    "eye": ("n=2", None),
    "meshgrid": ("u, v, indexing='ij'", "jnp.meshgrid(u, v, indexing='ij')"),
    "outer": ("a=u, b=v", None),
    "repeat": ("a=m, repeats=2, axis=0", None),
    "reshape": ("a=m, newshape=12", None),
    "roll": ("x=m, shift=1, axis=0", None),
    "tile": ("x=u, reps=2", None),
    "where": ("condition=b, x=x, y=y", None),
    "inv": ("a=q", "jnp.linalg.inv(q)"),
    **dict.fromkeys(("norm", "safe_norm"), ("x=m, axis=1", "jnp.linalg.norm(m, axis=1)")),
    "safe_arccos": ("x=w/3", "jnp.arccos(w/3)"),
    "safe_arcsin": ("x=w/3", "jnp.arcsin(w/3)"),
    "index_update": ("x=x, idx=i[:2], y=v[:2]", "x.at[i[:2]].set(v[:2])"),
    "take": ("tree={'m': m, 'q': q}, i=[0, 9], axis=1", "{'m': m[:, ::3], 'q': q[:, ::2]}"),
    "top_k": ("operand=m, k=2", "jax.lax.top_k(m, 2)"),
    "segment_sum": ("data=i, segment_ids=k, num_segments=2", "jnp.array([0, 1])"),
    "tree_map": ("abs, {'x': x}", "{'x': abs(x)}"),
    "cond": ("s < 9, lambda a, b: a - b, lambda a, b: a, x, y", "x - y"),
    "scan": (
        "lambda c, e: (c + e, c + e), 0.0, x, reverse=True",
        "x.sum(), x[::-1].cumsum()[::-1]",
    ),
    "fori_loop": ("lower=0, upper=3, body_fun=lambda i, a: a + i, init_val=x", "x + 3"),
    "while_loop": ("cond_fun=lambda a: a < 9, body_fun=lambda a: a * 2, init_val=p", "p * 8"),
    "vmap": ("fun=jumpy.dot, include=[True, False])(q, v", "q @ v"),
    "random_prngkey": ("seed=3", KEY),
    "random_split": ("rng=key, num=3", "jax.random.split(key, 3)"),
    "random_uniform": ("rng=key, shape=(2,), low=-1, high=3", "jax.random.uniform(key, 2) * 4 - 1"),
    "randint": ("rng=key, shape=(4,), low=2, high=9", "jax.random.randint(key, (4,), 2, 9)"),
    "choice": ("rng=key, a=x, shape=(2,), p=w", "jax.random.choice(key, x, (2,), p=w)"),
}
OTHER_NAMES = {"Carry", "F", "X", "Y", "float32", "inf", "int32", "ndarray", "pi"}
VALUES = to_numpy(cases.values("float32", "float32")) | {"key": jumpy.random_prngkey(3)}


def old(name, values):
    return eval(f"jumpy.{name}({CALLS[name][0]})", {"jumpy": jumpy, **values})


def meaning(name, values):
    arguments, expression = CALLS[name]
    positional = ", ".join(text.rpartition("=")[2] for text in arguments.split(", "))
    return eval(expression or f"jnp.{name}({positional})", {"jax": jax, "jnp": jnp, **values})


@pytest.fixture(scope="module")
def compiled():
    """Each call's result under `jit`, and what it should be."""
    run = jax.jit(lambda v: {name: (old(name, v), meaning(name, v)) for name in CALLS})
    return run(to_jax(VALUES))


def test_every_old_name_is_there():
    assert set(CALLS) | OTHER_NAMES == set(jumpy.__all__) <= set(dir(jumpy))


@pytest.mark.parametrize("name", CALLS)
def test_an_old_call_means_the_same_on_both_backends(name, compiled):
    traced, expected = compiled[name]
    assert_agrees(old(name, VALUES), expected)
    assert_agrees(to_numpy(traced), expected)


def test_a_bare_vmap_runs_jax():
    def draw(key):
        return jumpy.scan(lambda c, _: (c + jumpy.random_uniform(key), None), 0.0, None, 2)[0]

    keys = jumpy.random_split(VALUES["key"])
    assert_agrees(jumpy.vmap(draw)(keys), jax.vmap(draw)(keys))


def test_lists_stand_for_arrays():
    assert jumpy.dot([1, 2], np.array([3, 4])) == 11
    assert jumpy.concatenate([[0.0], jumpy.ones(1)]).tolist() == [0, 1]
    assert jumpy.index_update(np.zeros(3), [0, 2], [1.0, 2.0]).tolist() == [1, 0, 2]


def test_a_keyword_never_takes_the_place_of_a_missing_argument():
    with pytest.raises(TypeError, match="a_min"):
        jumpy.clip(jumpy.ones(2), a_max=0.5)


def test_array_and_take_hold_plain_objects():
    first, second = object(), object()
    things = jumpy.array([first, second])
    assert things[0] is first
    assert jumpy.take(things, 7) is second
    assert jumpy.array([1, None], object).tolist() == [1, None]
    rows = jumpy.take({"name": jumpy.array(["hip", "knee"]), "gear": jumpy.array([3, 4])}, [1])
    assert (rows["name"].tolist(), rows["gear"].tolist()) == (["knee"], [4])
