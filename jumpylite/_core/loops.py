"""`scan`, `while_loop`, `fori_loop` and `map`: Python on concrete values, `lax` on tracers."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jumpylite._core.backend import is_jax
from jumpylite._core.carry import (
    Carry,
    Flat,
    as_leaf,
    attempt,
    blank,
    columns,
    concrete_leaves,
    finish,
    stack,
)
from jumpylite._core.tree import flatten, paths


def _scan_length(xs: Any, leaves: list[Any], length: Any) -> int:
    sizes = {x.shape[0] if x.ndim else None for x in leaves}
    if length is not None:
        sizes.add(operator.index(length))
    if not sizes:
        raise ValueError("scan has nothing to count its steps by. Pass `xs` or `length`.")
    size = sizes.pop()
    if sizes or size is None or size < 0:
        found = [f"xs{path} has shape {x.shape}" for path, x in zip(paths(xs), leaves, strict=True)]
        found += [] if length is None else [f"length is {length}"]
        raise ValueError(
            f"scan needs one number of steps, but {', '.join(found)}. Give every leaf of xs a "
            "leading axis of that size."
        )
    return size


def _python_scan(f: Callable[..., Any], init: Any, xs: Any, length: Any, reverse: bool) -> Any:
    carry = Carry(init, "scan")
    inputs, input_structure = concrete_leaves(xs, "scan")
    length = _scan_length(xs, inputs, length)
    on_jax = any(map(is_jax, carry.leaves + inputs))

    def step(x: list[Any]) -> Flat:
        result = f(carry.get(), input_structure.unflatten(x))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                f"The body of scan must return a pair (carry, y), got {flatten(result)[1]}. "
                "With nothing to stack, return (carry, None)."
            )
        outputs = concrete_leaves(result[1], "scan")
        carry.set(result[0])
        return outputs

    if length > 1:
        order = slice(None, None, -1 if reverse else 1)
        results = [step([x[index] for x in inputs]) for index in range(length)[order]][order]
    else:
        # Only the body knows the shapes of its outputs, so with no step it runs once on zeros.
        first = [x[0] if length else blank(x, x.shape[1:]) for x in inputs]
        start = carry.leaves
        with np.errstate(all=None if length else "ignore"):
            results = [step(first)]
            pairs = list(zip(start, carry.leaves, strict=True))
            if any(old.dtype != new.dtype for old, new in pairs):
                # A Python number took on the body's dtype, which no later step will show in y.
                start = carry.leaves = [as_leaf(old.astype(new.dtype)) for old, new in pairs]
                results = [step(first)]
        carry.leaves = carry.leaves if length else start
    outputs, structure = columns(results, "scan")
    ys = [stack(column, length) for column in outputs]
    on_jax = on_jax or any(map(is_jax, carry.leaves + ys))
    return finish(carry.structure, carry.leaves, on_jax), finish(structure, ys, on_jax)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` along the leading axis of `xs`, as `jax.lax.scan` does.

    Leaves of `xs` have shape (length, ...). Returns the last carry, and the `y`s stacked to shape
    (length, ...). `f` must be pure: if it closes over a tracer, `lax.scan` starts over with it.
    """
    args = f, init, xs, length, reverse
    return attempt(lambda: _python_scan(*args), "scan", *args, unroll)


def map_leading(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Applies `f` along the leading axis of `xs`, as `jax.lax.map` does: (n, ...) to (n, ...)."""

    def in_python() -> Any:
        return _python_scan(lambda _, x: (None, f(x)), None, xs, None, False)[1]

    return attempt(in_python, "map", f, xs, batch_size=batch_size)


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Runs `val = body_fun(val)` while `cond_fun(val)`, as `jax.lax.while_loop` does.

    `cond_fun` returns a boolean of shape (). `body_fun` keeps the structure, shapes and dtypes of
    `val`. Both must be pure: if one closes over a tracer, `lax.while_loop` starts over with it.
    """

    def in_python() -> Any:
        carry = Carry(init_val, "while_loop")
        on_jax = any(map(is_jax, carry.leaves))
        while True:
            go = cond_fun(carry.get())
            leaves, _ = concrete_leaves(go, "while_loop")
            if isinstance(go, (tuple, list, dict)) or [(x.shape, x.dtype) for x in leaves] != [
                ((), bool)
            ]:
                raise TypeError(
                    f"cond_fun must return one boolean of shape (), got {go!r}. Compare, and "
                    "reduce an array with jp.any or jp.all."
                )
            on_jax = on_jax or is_jax(go)
            if not go:
                return finish(carry.structure, carry.leaves, on_jax)
            carry.set(body_fun(carry.get()))

    return attempt(in_python, "while_loop", cond_fun, body_fun, init_val)


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Runs `val = body_fun(i, val)` for `lower <= i < upper`, as `jax.lax.fori_loop` does.

    The bounds are integers of shape (). `body_fun` keeps the structure, shapes and dtypes of `val`,
    and must be pure: if it closes over a tracer, `lax.fori_loop` starts over with it.
    """

    def in_python() -> Any:
        bounds, _ = concrete_leaves((lower, upper), "fori_loop")
        if [(x.shape, x.dtype.kind in "iu") for x in bounds] != [((), True)] * 2:
            raise TypeError(
                f"The bounds of fori_loop must be integers of shape (), got {lower!r} and "
                f"{upper!r}. Convert them with int() or .astype(int)."
            )
        carry = Carry(init_val, "fori_loop")
        steps = range(int(lower), int(upper))
        on_jax = any(is_jax(x) for x in carry.leaves + bounds)
        typed = [x.dtype.type for x in (lower, upper) if hasattr(x, "dtype")]
        for i in steps:
            carry.set(body_fun(as_leaf(typed[0](i) if typed else i), carry.get()))
        return finish(carry.structure, carry.leaves, on_jax)

    return attempt(in_python, "fori_loop", lower, upper, body_fun, init_val, unroll=unroll)
