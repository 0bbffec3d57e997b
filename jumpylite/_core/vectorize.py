"""`vmap`: a Python loop on host values, `jax.vmap` on JAX values."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jumpylite._core.backend import NeedsJax, is_jax, jax_function, tracer_errors
from jumpylite._core.carry import Flat, as_leaf, blank, columns, concrete_leaves, finish, stack
from jumpylite._core.tree import flatten, paths

_jax_vmap = jax_function("vmap")
# Positional and keyword arguments.
_Call = tuple[tuple[Any, ...], dict[str, Any]]


def _axis_per_leaf(axes: Any, tree: Any, name: str) -> list[int | None]:
    """Spreads `axes`, a prefix of the tree, over the tree's leaves."""
    given, prefix = flatten(axes, lambda axis: axis is None)
    if any(axis is not None and type(axis) is not int for axis in given):
        raise TypeError(f"vmap's {name} may hold only integers and None, got {axes!r}.")
    try:
        subtrees = prefix.flatten_up_to(tree)
    except ValueError:
        raise ValueError(
            f"vmap's {name} must be an integer, None or a prefix of the values' pytree "
            f"{flatten(tree)[1]}, got {axes!r}."
        ) from None
    return [axis for axis, sub in zip(given, subtrees, strict=True) for _ in flatten(sub)[0]]


def _batch_size(inputs: _Call, leaves: list[Any], axes: list[Any], axis_size: int | None) -> int:
    mapped = [(i, leaves[i], axis) for i, axis in enumerate(axes) if axis is not None]
    sizes = {x.shape[axis] if -x.ndim <= axis < x.ndim else None for _, x, axis in mapped}
    sizes |= set() if axis_size is None else {axis_size}
    if not sizes:
        raise ValueError("vmap has nothing to map over. Map an argument, or pass axis_size.")
    size = sizes.pop()
    if sizes or size is None:
        names = ["args" + path for path in paths(inputs[0])] + [
            "kwargs" + p for p in paths(inputs[1])
        ]
        found = [f"axis {axis} of {names[i]} with shape {x.shape}" for i, x, axis in mapped]
        found += [] if axis_size is None else [f"axis_size={axis_size}"]
        raise ValueError(
            f"vmap needs mapped axes that exist and have one size, got {', '.join(found)}. "
            "Give None in in_axes for an argument that the batch shares."
        )
    return size


def _gather(column: Sequence[Any], axis: int | None, size: int) -> Any:
    first = column[0]
    if axis is None:
        if not all(np.array_equal(x, first, equal_nan=True) for x in column[1:] if x is not first):
            raise ValueError(
                "An output of vmap has None in out_axes but differs along the batch. "
                "Give it an integer axis."
            )
        return first
    return stack(column, size, axis)


def _split(inputs: _Call, in_axes: Any, size: int | None) -> tuple[int, Iterator[_Call]]:
    """The size of the batch, and the arguments for each element."""
    leaves, structure = flatten(inputs)
    if any(map(is_jax, leaves)):
        raise NeedsJax
    axes = _axis_per_leaf(in_axes, inputs[0], "in_axes")
    axes += [0] * (len(leaves) - len(axes))  # Keyword arguments are mapped along their first axis.
    leaves = [
        as_leaf(x) if axis is not None or type(x) is np.ndarray else x
        for x, axis in zip(leaves, axes, strict=True)
    ]
    size = _batch_size(inputs, leaves, axes, size)
    mapped = {
        i: np.moveaxis(leaves[i], a, 0) if a else leaves[i]
        for i, a in enumerate(axes)
        if a is not None
    }

    def element(index: int) -> _Call:
        for i, x in mapped.items():
            leaves[i] = as_leaf(x[index]) if size else blank(x, x.shape[1:])
        return structure.unflatten(leaves)

    # Only the function knows the shapes of its outputs, so an empty batch runs it once on zeros.
    return size, map(element, range(max(size, 1)))


def _join(results: list[Flat], out_axes: Any, size: int) -> Any:
    """Stacks the results of all elements."""
    outputs, structure = columns(results, "vmap")
    axes = _axis_per_leaf(out_axes, structure.unflatten(results[0][0]), "out_axes")
    pairs = zip(outputs, axes, strict=True)
    return finish(structure, [_gather(column, axis, size) for column, axis in pairs], False)


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Any = None,
    axis_size: int | None = None,
    **options: Any,
) -> Callable[..., Any]:
    """Maps `fun` over an axis of its arguments, as `jax.vmap` does: (n, ...) to (n, ...).

    `in_axes` and `out_axes` are integers, None, or pytree prefixes of them. On NumPy values `fun`
    runs once for each element, in order. It must be pure: if it closes over a tracer, `jax.vmap`
    starts over with it. An `axis_name` or any further option of `jax.vmap` always runs JAX.
    """
    if not callable(fun):
        raise TypeError(f"vmap takes a function, got {type(fun).__name__}. Write vmap(f)(x).")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if axis_name is None and not options:
            # The loop stands here, so that a debugger shows one frame between the caller and `fun`.
            try:
                size, elements = _split((args, kwargs), in_axes, axis_size)
                results = []
                with np.errstate(all=None if size else "ignore"):
                    for own_args, own_kwargs in elements:
                        results.append(concrete_leaves(fun(*own_args, **own_kwargs), "vmap"))
                return _join(results, out_axes, size)
            except tracer_errors():
                pass
        return _jax_vmap(fun, in_axes, out_axes, axis_name, axis_size, **options)(*args, **kwargs)

    return mapped
