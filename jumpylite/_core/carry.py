"""What the Python versions of control flow share: leaves, the carry's checks, and stacking."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jumpylite._core.array import Array, Weak, as_number, host, kind_of, wrap
from jumpylite._core.backend import (
    HOST_TYPES,
    NeedsJax,
    check_jax_allowed,
    is_jax,
    is_tracer,
    is_typed_key,
    jax_attribute,
    jax_function,
    tracer_errors,
    x64,
)
from jumpylite._core.crossing import to_jax, to_numpy
from jumpylite._core.dtypes import NARROWER, WEAK_TYPES, Rule, common_dtype
from jumpylite._core.tree import flatten, paths, tree_map

# A pytree's leaves, and its structure.
Flat = tuple[list[Any], Any]


def attempt(in_python: Callable[[], Any], name: str, *args: Any, **options: Any) -> Any:
    """Runs the Python version, and `jax.lax.<name>` with these arguments if that meets a tracer.

    A body may close over a tracer that no operand shows, and touch it only on a late iteration.
    """
    try:
        return in_python()
    except tracer_errors():
        pass
    return in_lax(name, *args, **options)


def in_lax(name: str, *args: Any, **options: Any) -> Any:
    """Calls `jax.lax.<name>`, whose operands may be the numbers of an enclosing Python loop."""
    checks_keys = jax_attribute("debug_key_reuse").value

    def operand(x: Any) -> Any:
        # A Python loop that met a tracer has used its keys, which JAX's check would call a reuse.
        used = checks_keys and is_typed_key(x) and not is_tracer(x)
        return jax_attribute("random.clone")(x) if used else as_number(x)

    if checks_keys or Weak in map(type, flatten(args)[0]):
        args = tree_map(operand, args)
    return jax_function(f"lax.{name}")(*args, **options)


def as_leaf(x: Any) -> Any:
    """The array that JAX would make of a leaf, on the leaf's own backend."""
    if type(x) is Array and (x.dtype not in NARROWER or x64()):
        return x
    if type(x) is Weak or is_jax(x):
        return x
    if type(x) in (int, float, complex):
        return host(x).view(Weak)
    leaf = host(x)
    if leaf.dtype.kind not in "biufcV":
        raise TypeError(
            f"Control flow carries arrays and numbers only, got {type(x).__name__}. Close over "
            "the value, or register its class with jax.tree_util."
        )
    return leaf.view(Array)


def concrete_leaves(tree: Any, name: str) -> Flat:
    """Flattens a tree into arrays. Raises `NeedsJax` at a tracer."""
    leaves, structure = flatten(tree)
    if not HOST_TYPES.issuperset(map(type, leaves)):
        if any(map(is_tracer, leaves)):
            raise NeedsJax
        if any(map(is_jax, leaves)):
            check_jax_allowed(f"jp.{name}")
    return [as_leaf(x) for x in leaves], structure


def finish(structure: Any, leaves: Sequence[Any], on_jax: bool) -> Any:
    """Rebuilds a result, with all its leaves on one backend."""
    if on_jax or any(map(is_jax, leaves)):
        return structure.unflatten(to_jax(list(leaves)))
    return structure.unflatten([x.view(Array) if type(x) is Weak else x for x in leaves])


def blank(x: Any, shape: tuple[int, ...]) -> Any:
    """Zeros with the dtype and backend of `x`."""
    if is_jax(x):
        return jax_attribute("numpy.zeros")(shape, x.dtype)
    return np.zeros(shape, x.dtype).view(Array)


def columns(results: Sequence[Flat], name: str) -> Flat:
    """Each leaf's values from every iteration, and the structure that the results share."""
    rows, (first, *others) = zip(*results, strict=True)
    for found in others:
        if found != first:
            raise TypeError(
                f"The function under {name} returned {first} and then {found}. "
                "Return one pytree structure every time."
            )
    return list(zip(*rows, strict=True)), first


def stack(items: Sequence[Any], size: int, axis: int = 0) -> Any:
    """Stacks one leaf's values from `size` iterations. With none, one item stands as a model."""
    if size == 0:
        return blank(items[0], np.moveaxis(np.empty((0, *items[0].shape)), 0, axis).shape)
    if any(map(is_jax, items)):
        if is_typed_key(items[0]):
            return jax_attribute("numpy.stack")(items, axis)
        # XLA would compile a stack of this many operands, at great length.
        return to_jax(stack([to_numpy(x) if is_jax(x) else x for x in items], size, axis))
    if any(x.shape != items[0].shape for x in items):
        shapes = sorted({x.shape for x in items})
        raise TypeError(
            f"An output has shapes {shapes} on different iterations. JAX needs shapes that do not "
            "depend on values: pad it to one shape, or mask with jp.where."
        )
    out = np.array(items, common_dtype(tuple({kind_of(x) for x in items}), Rule.COMMON, x64()))
    return wrap(np.moveaxis(out, 0, axis) if axis else out)


def _is_weak(x: Any) -> bool:
    return type(x) is Weak or getattr(x, "weak_type", False)


def _signature(x: Any) -> str:
    return f"{x.dtype}[{','.join(map(str, x.shape))}]"


class Carry:
    """A loop's state, which refuses the changes that `lax` refuses."""

    def __init__(self, init: Any, name: str) -> None:
        self.name = name
        self.leaves, self.structure = concrete_leaves(init, name)

    def get(self) -> Any:
        """The state in fresh containers, which the body may change in place."""
        return self.structure.unflatten(self.leaves)

    def set(self, value: Any) -> None:
        leaves, structure = concrete_leaves(value, self.name)
        if structure != self.structure:
            self._check_structure(value, structure)
        for index, (old, new) in enumerate(zip(self.leaves, leaves, strict=True)):
            if old.shape != new.shape or (old.dtype != new.dtype and not self._adapts(old, new)):
                raise TypeError(
                    f"The body of {self.name} must keep the carry's shapes and dtypes, but "
                    f"carry{paths(value)[index]} went in as {_signature(old)} and came out as "
                    f"{_signature(new)}. Start with a value like the one that the body returns."
                )
            if type(new) is Weak and not _is_weak(old):
                leaves[index] = new.view(Array)
        self.leaves = leaves

    @staticmethod
    def _adapts(old: Any, new: Any) -> bool:
        """Whether a carry that began as a Python number can take on the body's dtype."""
        if not _is_weak(old) or old.dtype.kind not in WEAK_TYPES:
            return False
        return (
            common_dtype((WEAK_TYPES[old.dtype.kind], new.dtype), Rule.COMMON, x64()) == new.dtype
        )

    def _check_structure(self, value: Any, structure: Any) -> None:
        # The body may have imported JAX, which changes how structures are represented.
        self.structure = flatten(self.get())[1]
        if structure == self.structure:
            return
        before, after = paths(self.get()), paths(value)
        changes = [f"carry{path} is gone" for path in before if path not in after]
        changes += [f"carry{path} is new" for path in after if path not in before]
        raise TypeError(
            f"The body of {self.name} must keep the carry's pytree structure, but "
            f"{', '.join(changes) or f'{self.structure} became {structure}'}. "
            "Start with a value like the one that the body returns."
        )
